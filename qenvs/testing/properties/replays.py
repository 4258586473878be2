"""Replaying the readings of `measure` stages."""

import functools
from typing import Any

from qenvs.definition.stages import EvolveStage, SetStage
from qenvs.envs.episode import EpisodeState
from qenvs.expressions.deferred import TIME, Symbol
from qenvs.testing import needs, single_steps
from qenvs.testing.budget import TooMuchWork, compiled
from qenvs.testing.dense.walk import read_by
from qenvs.testing.properties import circuit_states
from qenvs.testing.property import drawing, holds, playing
from qenvs.testing.pytrees import assert_close, assert_same, at, with_fields
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, episode_keys

_STEPS = 4  # of which all records are listed, unless they are too many
_replaying = functools.partial(holds, at="drawn", effort=lambda _: 1 / 3, work=playing(3))


def _can_be_listed(tested: TaskUnderTest) -> str | None:
    deciding = read_by(single_steps.measures(tested))
    if any(key.role == "variable" for key in deciding):
        deciding |= read_by(s for s in tested.task.stages if isinstance(s, SetStage))
    if TIME in deciding:
        deciding |= read_by(s for s in tested.task.stages if isinstance(s, EvolveStage))
    for monitor in tested.task.model.monitors:
        if Symbol("outcome", monitor.name) in deciding:
            return f"a measurement depends on the monitor {monitor.name}, which is not replayed"
    is_few = single_steps.has_few_records(tested, single_steps.most_records(tested))
    return None if is_few else "one step has too many records to list"


@_replaying(
    "replay",
    drawing("pulse", "seed"),
    needs=[needs.measure_stages, needs.no_hidden_draws, needs.a_dense_state],
)
def replay(tested: TaskUnderTest, pulse: Pulse, seed: int) -> None:
    """A replayed record gives the states, rewards and log-probability of the episode that drew
    it, whatever the key."""
    (states, timesteps), actions, env = tested.play(pulse, seed), tested.actions(pulse), tested.env
    before, after = at(states, slice(-1)), at(states, slice(1, None))
    read = env.outcomes(after)
    record = {s.name: read[s.name] for s in single_steps.measures(tested)}
    if not tested.task.model.monitors:  # which are still drawn from the key
        before = with_fields(before, key=episode_keys(seed + 1, len(actions)))
    again, shown = single_steps.stepped(tested, before, actions, record)
    assert_same(_course(again), _course(after), "In a replay, ", 1e-9)
    assert_same(shown, at(timesteps, slice(1, None)), "In a replay, the timestep", 1e-9)
    # Along a whole episode rounding may grow, and a monitor's clicks may move with it.
    if tested.steps == env.horizon and not tested.task.model.monitors:
        rollout = tested.once("rollout", lambda: compiled(env.rollout, playing(1)(tested)))
        key, draws = episode_keys(seed + 1, 1)[0], env.draws(at(states, 0))
        last, rewards = rollout(actions, key, record, draws)
        found = _course(last) | {"rewards": rewards}
        expected = _course(at(states, -1)) | {"rewards": timesteps.reward[1:]}
        assert_same(found, expected, "In rollout(outcomes=...), ", 1e-8)


@_replaying(
    "total-probability",
    drawing("pulse", "step", "seed"),
    needs=[needs.measure_stages, needs.dense_operators, _can_be_listed],
    on_a_tableau=circuit_states.total_probability,
)
def total_probability(tested: TaskUnderTest, pulse: Pulse, step: int, seed: int) -> None:
    """The probabilities of all records of a few steps sum to 1; weak readings are integrated."""
    start, most = single_steps.midway(tested, pulse, step, seed), single_steps.most_records(tested)
    if not (found := single_steps.listed(tested, start.state, start.actions[:_STEPS], most)):
        raise TooMuchWork
    for last, records in enumerate(found, start.step + 1):
        what = f"The total probability of the records of steps {start.step + 1} to {last}"
        assert_close(records.chances(start.state).sum(), 1, 1e-8, what)


def _course(states: EpisodeState) -> dict[str, Any]:
    found = {"state": states.stored, "t": states.t, "outcomes": states.record.outcomes}
    return found | {"log_probability": states.record.log_probability}
