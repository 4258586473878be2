"""What a partial observation must not reveal."""

from typing import Any

import numpy as np

from qenvs.testing import needs, noisy_setups, reference
from qenvs.testing.property import holds
from qenvs.testing.task_under_test import (
    Pulse,
    Record,
    TaskUnderTest,
    assert_close,
    assert_same,
    at,
)

_BLIND = {"observation": "time"}
_EXACT = {"observation": "state", "diagnostics": True}


def _from_two_states(
    tested: TaskUnderTest, order: list[str], observing: dict[str, Any], pulse: Pulse, seed: int
) -> tuple[Record, Record, np.ndarray]:
    """The same keys and actions, from the initial state and from another; and where both run."""
    keys, env = noisy_setups.batch_keys(seed), tested.env
    stirring = np.random.default_rng(seed).uniform(
        env.action_low, env.action_high, (3, env.action_dim)
    )
    elsewhere = noisy_setups.play(
        tested, order, observing, stirring.tolist(), keys
    ).states.stored.values
    usual = noisy_setups.play(tested, order, observing, pulse, keys)
    other = noisy_setups.play(tested, order, observing, pulse, keys, elsewhere[:, -1])
    # An early end depends on the state, and `done` is meant to show it.
    running = (usual.states.step == other.states.step) & (
        usual.states.step == np.arange(usual.states.step.shape[1])
    )
    return usual, other, running


@holds("time-mode", noisy_setups.set_ups, at="defaults")
def time_mode(tested: TaskUnderTest, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """In the "time" mode, different states give identical observations and `info`."""
    usual, other, running = _from_two_states(tested, set_up["order"], _BLIND, pulse, seed)
    assert_same(at(_shown(other), running), at(_shown(usual), running), "From another state, ")


@holds("record-mode", noisy_setups.set_ups, needs=[needs.outcomes], at="defaults")
def record_mode(tested: TaskUnderTest, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """In the "record" mode, the observation and `info` depend on the state only through the
    outcomes that have arrived, which stand where `history` and `delay` put them."""
    order, names, history = set_up["order"], tested.task.outcome_names, set_up["history"]
    observing: Any = noisy_setups.partial_view(tested, set_up)
    *records, running = _from_two_states(tested, order, observing, pulse, seed)
    commands = reference.commands(tested.task, noisy_setups.actions(tested, pulse))
    width, rest = len(names) + tested.env.action_dim, []
    for states, timesteps in records:
        seen = np.array(timesteps.observation)
        for block in range(history):
            first = block * width
            for column, name in enumerate(names, first):
                arrived = _earlier(states.record.outcomes[name], block + set_up["delay"])
                what = f"{name} in block {block} of the observation"
                assert_close(seen[..., column][running], arrived[running], 0, what)
                seen[..., column] = 0
            # Control errors outside the observer change what it is commanded.
            if order.index("controls") < order.index("observation"):
                for column, given in enumerate(commands.T, first + len(names)):
                    expected = np.broadcast_to(_earlier(np.append(0, given), block), running.shape)
                    what = f"A command in block {block} of the observation"
                    assert_close(seen[..., column][running], expected[running], 0, what)
        rest.append(at({"observation": seen, "info": timesteps.info}, running))
    assert_same(rest[1], rest[0], "From another state, and apart from the outcomes, ")


@holds("info", noisy_setups.set_ups, needs=[needs.shots], at="defaults")
def info(tested: TaskUnderTest, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """With shots, nothing in `info` depends on the state, and `shots_used` is the cost."""
    observing = noisy_setups.shots_of(tested, set_up)
    usual, other, running = _from_two_states(tested, set_up["order"], observing, pulse, seed)
    found, expected = at(other.outcomes.info, running), at(usual.outcomes.info, running)
    assert_same(found, expected, "From another state, info")
    cost = set_up["shots"] * len(observing["observables"]) * noisy_setups.inputs(tested)
    assert_close(usual.outcomes.info["shots_used"][running], cost, 0, "shots_used")


@holds("lattice", noisy_setups.set_ups, needs=[needs.shots, needs.dense_operators], at="defaults")
def lattice(tested: TaskUnderTest, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """With shots, each entry of the observation is a mean of that many eigenvalues."""
    shots, keys = set_up["shots"], noisy_setups.batch_keys(seed)
    observing = noisy_setups.with_shots(tested, shots)
    seen = noisy_setups.play(tested, set_up["order"], observing, pulse, keys).outcomes.observation
    names = observing["observables"] * noisy_setups.inputs(tested)
    for column, name in enumerate(names):
        spectrum, sums = noisy_setups.spectrum(tested, name), np.zeros(1)
        for _ in range(shots):
            sums = np.unique(np.add.outer(sums, spectrum.values))
        for value in np.unique(seen[..., column]):
            distance = abs(sums / shots - value).min()
            if not distance <= spectrum.resolution:
                raise AssertionError(f"{name} = {value!r} is no mean of eigenvalues.")


@holds("modes", noisy_setups.set_ups, needs=[needs.a_dense_state], at="defaults")
def modes(tested: TaskUnderTest, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """The mode changes neither the dynamics nor the reward, and `diagnostics` are exact."""
    order, keys = set_up["order"], noisy_setups.batch_keys(seed)
    exact = noisy_setups.play(tested, order, _EXACT, pulse, keys)
    for observing in filter(None, [_BLIND, noisy_setups.partial_view(tested, set_up)]):
        found = noisy_setups.play(tested, order, observing, pulse, keys)
        what = f"In the mode {observing['observation']}, "
        assert_same(_course(found), _course(exact), what, 1e-11)
    reported = {name: exact.outcomes.info[name] for name in tested.task.info_names}
    assert_same(exact.outcomes.info["diagnostics"], reported, "diagnostics", 1e-11)


def _shown(record: Record) -> dict[str, Any]:
    return {"observation": record.outcomes.observation, "info": record.outcomes.info}


def _earlier(values: np.ndarray, steps: int) -> np.ndarray:
    """With time on the last axis; what precedes the episode is 0."""
    before = np.zeros((*values.shape[:-1], steps))
    return np.concatenate([before, values], axis=-1)[..., : values.shape[-1]]


def _course(record: Record) -> dict[str, Any]:
    states, outcomes = record
    course = {"state": states.stored.values, "reward": outcomes.reward, "done": outcomes.done}
    return course | ({"outcomes": states.record.outcomes} if "record" in states.carries else {})
