"""Replaying the readings of `measure` stages."""

from typing import Any

import jax
import numpy as np

from qenvs.testing import enumeration, needs, staged_setups
from qenvs.testing.dense.work import TooMuchWork
from qenvs.testing.property import holds
from qenvs.testing.task_under_test import (
    Pulse,
    TaskUnderTest,
    assert_close,
    assert_same,
    at,
    episode_keys,
    to_numpy,
)

_STEPS = 4  # of which all records are listed, unless they are too many
_few_records = staged_setups.affordable(
    "one step has too many records to list",
    lambda tested, step, _: step.records(enumeration.most_records(tested)),
)


def _pulse_and_seed(tested: TaskUnderTest, *_: Any) -> dict[str, Any]:
    return {k: v for k, v in staged_setups.examples(tested).items() if k != "step"}


@holds(
    "replay",
    _pulse_and_seed,
    needs=[needs.measure_stages, needs.a_dense_state],
    at="drawn",
    effort=staged_setups.effort,
)
def replay(tested: TaskUnderTest, pulse: Pulse, seed: int) -> None:
    """A replayed record gives the states, rewards and log-probability of the episode that drew
    it, whatever the key."""
    (states, timesteps), actions = tested.play(pulse, seed), tested.actions(pulse)
    before, after = at(states, slice(-1)), at(states, slice(1, None))
    record = {s.name: after.record.outcomes[s.name] for s in staged_setups.measures(tested)}
    if not tested.task.model.monitors:  # which are still drawn from the key
        before = staged_setups.with_fields(before, key=episode_keys(seed + 1, len(actions)))
    again, shown = staged_setups.stepped(tested, before, actions, record)
    assert_same(_course(again), _course(after), "In a replay, ", 1e-9)
    assert_same(shown, at(timesteps, slice(1, None)), "In a replay, the timestep", 1e-9)
    # Along a whole episode rounding may grow, and a monitor's clicks may move with it.
    if tested.steps == tested.env.horizon and not tested.task.model.monitors:
        key, draws = jax.random.PRNGKey(1), tested.env.draws(at(states, 0))
        last, rewards = to_numpy(tested.env.rollout(actions, key, record, draws))
        found = _course(last) | {"rewards": rewards}
        expected = _course(at(states, -1)) | {"rewards": timesteps.reward[1:]}
        assert_same(found, expected, "In rollout(outcomes=...), ", 1e-8)


@holds(
    "total-probability",
    staged_setups.examples,
    needs=[needs.measure_stages, needs.dense_operators, enumeration.unwatched, _few_records],
    at="drawn",
    effort=staged_setups.effort,
)
@staged_setups.within_bounds
def total_probability(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int) -> None:
    """The probabilities of all records of a few steps sum to 1; weak readings are integrated."""
    start, most = (
        staged_setups.start_at(tested, pulse, step, seed),
        enumeration.most_records(tested),
    )
    if not (found := enumeration.listed(tested, start.state, start.actions[:_STEPS], most)):
        raise TooMuchWork
    for count, records in enumerate(found, 1):
        total = enumeration.chances(start.state, records.states, records.volumes).sum()
        steps = f"steps {start.step + 1} to {start.step + count}"
        assert_close(total, 1, 1e-8, f"The total probability of the records of {steps}")


def _course(states: Any) -> dict[str, np.ndarray]:
    record = states.record
    found = {"state": states.stored.values, "t": states.t, "outcomes": record.outcomes}
    return found | {"log_probability": record.log_probability}
