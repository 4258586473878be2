"""What a partial observation must not reveal."""

from typing import Any

import numpy as np

from qenvs.testing import apparatus, needs
from qenvs.testing.bench import Bench, Pulse, Record, assert_close, assert_same, at
from qenvs.testing.property import holds

_BLIND = {"observation": "time"}
_EXACT = {"observation": "state", "diagnostics": True}


def _from_two_states(
    bench: Bench, order: list[str], observing: dict[str, Any], pulse: Pulse, seed: int
) -> tuple[Record, Record, np.ndarray]:
    """The same keys and actions, from the initial state and from another; and where both run."""
    keys, env = apparatus.batch_keys(seed), bench.env
    stirring = np.random.default_rng(seed).uniform(
        env.action_low, env.action_high, (3, env.action_dim)
    )
    elsewhere = apparatus.play(
        bench, order, observing, stirring.tolist(), keys
    ).states.stored.values
    usual = apparatus.play(bench, order, observing, pulse, keys)
    other = apparatus.play(bench, order, observing, pulse, keys, elsewhere[:, -1])
    # An early end depends on the state, and `done` is meant to show it.
    running = (usual.states.step == other.states.step) & (
        usual.states.step == np.arange(usual.states.step.shape[1])
    )
    return usual, other, running


@holds("time-mode", apparatus.set_ups, at="defaults")
def time_mode(bench: Bench, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """In the "time" mode, different states give identical observations and `info`."""
    usual, other, running = _from_two_states(bench, set_up["order"], _BLIND, pulse, seed)
    assert_same(at(_shown(other), running), at(_shown(usual), running), "From another state, ")


@holds("info", apparatus.set_ups, needs=[needs.observables], at="defaults")
def info(bench: Bench, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """With shots, nothing in `info` depends on the state, and `shots_used` is the cost."""
    observing = apparatus.with_shots(bench, set_up["shots"])
    usual, other, running = _from_two_states(bench, set_up["order"], observing, pulse, seed)
    found, expected = at(other.outcomes.info, running), at(usual.outcomes.info, running)
    assert_same(found, expected, "From another state, info")
    cost = set_up["shots"] * len(observing["observables"]) * apparatus.inputs(bench)
    assert_close(usual.outcomes.info["shots_used"][running], cost, 0, "shots_used")


@holds(
    "lattice", apparatus.set_ups, needs=[needs.observables, needs.dense_operators], at="defaults"
)
def lattice(bench: Bench, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """With shots, each entry of the observation is a mean of that many eigenvalues."""
    shots, keys = set_up["shots"], apparatus.batch_keys(seed)
    observing = apparatus.with_shots(bench, shots)
    seen = apparatus.play(bench, set_up["order"], observing, pulse, keys).outcomes.observation
    names = observing["observables"] * apparatus.inputs(bench)
    for column, name in enumerate(names):
        spectrum, sums = apparatus.spectrum(bench, name), np.zeros(1)
        for _ in range(shots):
            sums = np.unique(np.add.outer(sums, spectrum.values))
        for value in np.unique(seen[..., column]):
            distance = abs(sums / shots - value).min()
            if not distance <= spectrum.resolution:
                raise AssertionError(f"{name} = {value!r} is no mean of eigenvalues.")


@holds("modes", apparatus.set_ups, needs=[needs.a_dense_state], at="defaults")
def modes(bench: Bench, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """The mode changes neither the dynamics nor the reward, and `diagnostics` are exact."""
    order, keys = set_up["order"], apparatus.batch_keys(seed)
    exact = apparatus.play(bench, order, _EXACT, pulse, keys)
    partial = [_BLIND, apparatus.with_shots(bench, set_up["shots"])]
    for observing in partial[: 1 + bool(apparatus.measured(bench))]:
        found = apparatus.play(bench, order, observing, pulse, keys)
        what = f"In the mode {observing['observation']}, "
        assert_same(_course(found), _course(exact), what, 1e-11)
    reported = {name: exact.outcomes.info[name] for name in bench.task.info_names}
    assert_same(exact.outcomes.info["diagnostics"], reported, "diagnostics", 1e-11)


def _shown(record: Record) -> dict[str, Any]:
    return {"observation": record.outcomes.observation, "info": record.outcomes.info}


def _course(record: Record) -> dict[str, Any]:
    states, outcomes = record
    return {"state": states.stored.values, "reward": outcomes.reward, "done": outcomes.done}
