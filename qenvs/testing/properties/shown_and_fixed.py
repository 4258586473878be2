"""Where a draw shows, and what fixing it does."""

import functools
from typing import Any

import jax
import numpy as np
from hypothesis import strategies as st
from jax import Array

from qenvs.envs.loop import prepended, run_steps
from qenvs.envs.replay import replaying
from qenvs.testing import constant_twin, needs, noisy_setups, reference, staged_setups, strategies
from qenvs.testing.property import Profile, holds
from qenvs.testing.task_under_test import (
    Pulse,
    Record,
    TaskUnderTest,
    assert_close,
    assert_same,
    at,
    episode_keys,
    quick_jit,
    to_numpy,
)
from qenvs.wrappers import ObservationModel

_EPISODES, _HISTORY = 8, 2
_TOLERANCE = 1e-9  # for each step, as against the dense reference


def _pulse_and_seed(tested: TaskUnderTest, *_: Any) -> dict[str, st.SearchStrategy]:
    return noisy_setups.a_pulse(tested) | {"seed": strategies.seeds()}


def _modes(tested: TaskUnderTest) -> dict[str, tuple[Any, int]]:
    """In each mode the environment, and how many entries stand before t / T."""
    env, task = tested.env, tested.task
    recorded = _HISTORY * (len(task.outcome_names) + env.action_dim)
    modes: dict[str, tuple[Any, int]] = {
        "time": (ObservationModel(env, "time"), 0),
        "record": (ObservationModel(env, "record", history=_HISTORY), recorded),
    }
    if needs.a_dense_state(tested) is None:
        modes["state"] = env, tested.entries
    if names := noisy_setups.measured(tested)[:1]:
        options: dict[str, Any] = {"observables": names, "probes": noisy_setups.probes(tested)}
        measuring = {"expectations": names, "correlations": [*names, *task.model.correlations]}
        for mode, listed in measuring.items():
            is_new = mode == "expectations" or len(listed) > 1
            if is_new and noisy_setups.distinct(tested, listed) == listed:
                size = len(listed) * noisy_setups.inputs(tested)
                modes[mode] = ObservationModel(env, mode, **options), size
    return modes


def _first_step(modes: dict[str, tuple[Any, int]], action: Array, key: Array) -> dict[str, Any]:
    """All but the state and its measurements, which then need not be compiled."""
    found = {}
    for mode, (env, before) in modes.items():
        state, first = env.reset(key)
        both = [first, env.step(state, action)[1]]
        info = [dict.fromkeys(each.info, 0) if mode == "state" else each.info for each in both]
        found[mode] = env.draws(state), [each.observation[before:] for each in both], info
    return found


@holds("shown", _pulse_and_seed, needs=[needs.draws], at="defaults")
def shown(tested: TaskUnderTest, pulse: Pulse, seed: int) -> None:
    """In every mode the observation ends with the shown draws, as they were drawn. No other draw
    has an entry there or in `info`."""
    modes, draws = tested.once("modes", lambda: _modes(tested)), tested.task.draws
    each = jax.vmap(functools.partial(_first_step, modes), (None, 0))
    program = tested.once("shown", lambda: quick_jit(each))
    found = to_numpy(program(tested.actions(pulse)[0], episode_keys(seed, _EPISODES)))
    common = 1 + sum(bool(channel.lowpass) for channel in tested.task.channels)  # t / T, filters
    for mode, (values, observations, infos) in found.items():
        listed = [values[name].reshape(_EPISODES, -1) for name in draws if draws[name].shown]
        parts = (part for v in listed for part in ([v.real, v.imag] if np.iscomplexobj(v) else [v]))
        last, where = np.hstack([np.zeros((_EPISODES, 0)), *parts]), f"In the mode {mode}, "
        names = set(tested.task.info_names) if mode == "state" else {"shots_used"}
        for seen, info in zip(observations, infos, strict=True):
            if seen.shape[1] != common + last.shape[1]:
                raise AssertionError(
                    f"{where}{seen.shape[1] - 1} entries follow t / T, and not "
                    f"{common - 1 + last.shape[1]}."
                )
            scale = np.where(last == 0, 1, abs(last).max(axis=0))
            assert_close((seen[:, common:] - last) / scale, 0, 1e-13, f"{where}a shown draw")
            if extra := sorted(info.keys() - names):
                raise AssertionError(f"{where}info holds {extra[0]}.")
            rest = {"observation": seen[:, :common], "info": info}
            assert_same(at(rest, slice(1, None)), at(rest, slice(-1)), f"{where}with other draws, ")


def _not_monitored(tested: TaskUnderTest) -> str | None:
    reason = "a signal depends on how its step is planned; `mean-state` tests a monitor's draws"
    return reason if tested.task.model.monitors else None


def _replaceable(tested: TaskUnderTest) -> str | None:
    values = {key.name: value for key, value in tested.typical.items()}
    left = tested.once(
        "irreplaceable", lambda: constant_twin.recipe(tested.episode, values).built.draws
    )
    return "the draws are not declared with the task's own parameters" if left else None


def _fixed_examples(tested: TaskUnderTest, profile: Profile, seed: int) -> dict[str, Any]:
    """Each set of values is compiled, so the seed picks few."""
    sets = [seed + k for k in range(1 + profile.is_thorough)]
    return _pulse_and_seed(tested) | {"drawn_by": st.sampled_from(sets)}


def _played(env: Any, actions: Array, key: Array, draws: Any, readings: Any) -> Record:
    state, first = env.reset(key, draws)
    start = replaying(state, readings), first
    run = run_steps(env, actions, key, lambda s: (replaying(s.state, {}), s.timestep), start=start)
    return Record(*prepended((state, first), run.records))


@holds(
    "fixed-draws",
    _fixed_examples,
    needs=[needs.draws, needs.a_dense_state, _not_monitored, _replaceable],
    at="drawn",
    effort=lambda _: 1 / 2,
)
def fixed_draws(tested: TaskUnderTest, pulse: Pulse, seed: int, drawn_by: int) -> None:
    """With its draws fixed, a task gives the states, rewards and `info` of the same task with
    those constants in their places."""
    env, actions, key = tested.env, tested.actions(pulse), episode_keys(seed + 1, 2)[1]

    def prepare() -> tuple[dict[str, Any], TaskUnderTest]:
        draws = to_numpy(env.draws(env.reset(episode_keys(drawn_by, 1)[0])[0]))
        return draws, TaskUnderTest(lambda: constant_twin.environment(tested.episode, draws), {})

    def play(task: TaskUnderTest, *given: Any) -> Record:
        program = task.once("fixed", lambda: quick_jit(functools.partial(_played, task.env)))
        return to_numpy(program(actions, key, *given))

    draws, twin = tested.once(("twin", drawn_by), prepare)
    found = play(tested, draws, {})
    assert_same(_real(env.draws(at(found.states, -1))), _real(draws), "The fixed draw ", 1e-13)
    read = env.outcomes(at(found.states, slice(1, None)))
    expected = play(twin, None, {s.name: read[s.name] for s in staged_setups.measures(tested)})
    tolerance, what = _TOLERANCE * max(len(actions), 10), "Against constants, "
    for index in np.unique(np.linspace(0, len(actions), 5).astype(int)):
        ours, theirs = (_state(*pair, index, seed) for pair in [(tested, found), (twin, expected)])
        if ours.shape != theirs.shape:  # a rate or an error may be drawn as 0
            ours, theirs = reference.density(ours), reference.density(theirs)
        assert_close(ours, theirs, tolerance, f"{what}the state after {index} steps")
    # A root or a logarithm of a small eigenvalue magnifies rounding.
    assert_same(_results(tested, found), _results(twin, expected), what, max(tolerance, 1e-6))


def _real(values: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.stack([np.real(value), np.imag(value)]) for name, value in values.items()}


def _state(tested: TaskUnderTest, record: Record, index: int, seed: int) -> np.ndarray:
    value, size = tested.dense(record.outcomes.observation[index]), tested.space.size
    is_map = tested.episode.engine.is_map
    return reference.mapped(value, reference.random_ket(size, seed)) if is_map else value


def _results(tested: TaskUnderTest, record: Record) -> dict[str, Any]:
    states, timesteps = record
    found = {"t": states.t, "reward": timesteps.reward, "done": timesteps.done}
    return found | {"info": timesteps.info, "log_probability": tested.env.log_probability(states)}
