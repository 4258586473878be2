"""Where a draw shows, and what fixing it does."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from hypothesis import strategies as st
from jax import Array

from qenvs.definition.bound import BoundDefinition
from qenvs.definition.parameters import Parameters
from qenvs.definition.random import Draw, HaarKet
from qenvs.definition.task import Task
from qenvs.envs.episode import Episode
from qenvs.operators.tensor import Tensor
from qenvs.testing import needs, reference, set_ups, single_steps
from qenvs.testing.budget import compiled
from qenvs.testing.dense.walk import read_by
from qenvs.testing.properties import circuit_states
from qenvs.testing.property import Profile, drawing, holds, playing
from qenvs.testing.pytrees import assert_close, assert_same, at, require, to_numpy
from qenvs.testing.task_under_test import (
    Named,
    Played,
    Pulse,
    TaskUnderTest,
    episode_keys,
    per_task,
)

_EPISODES, _HISTORY = 8, 2
_TOLERANCE = 1e-9  # for each step, as against the dense reference


@per_task
def _first_steps(tested: TaskUnderTest) -> Callable[..., dict[str, tuple]]:
    """In each mode, it gives the draws, the observations from t / T on, and `info`."""
    task = tested.task
    recorded = _HISTORY * (len(task.outcome_names) + tested.env.action_dim)
    modes: dict[str, tuple[int, dict]] = {} if needs.the_time_mode(tested) else {"time": (0, {})}
    modes["record"] = recorded, {"history": _HISTORY}
    if names := set_ups.measured(tested)[:1]:
        inputs, every = set_ups.inputs(tested), [*names, *task.model.correlations]
        modes["expectations"] = inputs, {"observables": names}
        if len(every) > 1 and set_ups.distinct(tested, every) == every:
            modes["correlations"] = inputs * len(every), {"observables": names}
    envs = {
        mode: (before, set_ups.wrapped(tested, ["observation"], {"observation": mode, **options}))
        for mode, (before, options) in modes.items()
    }
    if needs.a_dense_state(tested) is None:
        envs["state"] = tested.entries, tested.env

    def first_step(action: Array, key: Array) -> dict[str, tuple]:
        """It leaves out the state and its measurements, which then need not be compiled."""
        found = {}
        for mode, (before, env) in envs.items():
            state, first = env.reset(key)
            both = [first, env.step(state, action)[1]]
            info = [dict.fromkeys(each.info, 0) if mode == "state" else each.info for each in both]
            found[mode] = env.draws(state), [each.observation[before:] for each in both], info
        return found

    return compiled(jax.vmap(first_step, (None, 0)))


@holds("shown", drawing("pulse", "seed"), needs=[needs.draws], at="defaults")
def shown(tested: TaskUnderTest, pulse: Pulse, seed: int) -> None:
    """In every mode the observation ends with the shown draws, as they were drawn, and the shown
    variables. No other draw has an entry there or in `info`, or changes a shown variable."""
    draws = tested.task.draws
    kept = sum(variable.size for variable in tested.task.variables.values() if variable.shown)
    if kept:
        _compare_shown_variables(tested, pulse, seed, kept)
    found = _first_steps(tested)(tested.actions(pulse)[0], episode_keys(seed, _EPISODES))
    common = 1 + sum(bool(channel.lowpass) for channel in tested.task.channels)  # t / T, filters
    for mode, (values, observations, infos) in found.items():
        listed = [values[name].reshape(_EPISODES, -1) for name in draws if draws[name].shown]
        parts = (part for v in listed for part in ([v.real, v.imag] if np.iscomplexobj(v) else [v]))
        last, where = np.hstack([np.zeros((_EPISODES, 0)), *parts]), f"In the mode {mode}, "
        names = set(tested.task.info_names) if mode == "state" else {"shots_used"}
        for seen, info in zip(observations, infos, strict=True):
            count, due = seen.shape[1] - 1, common - 1 + last.shape[1] + kept
            require(count == due, f"{where}{count} entries follow t / T, and not {due}.")
            scale = np.where(last == 0, 1, abs(last).max(axis=0))
            assert_close(
                (seen[:, common : seen.shape[1] - kept] - last) / scale,
                0,
                1e-13,
                f"{where}a shown draw",
            )
            if extra := sorted(info.keys() - names):
                raise AssertionError(f"{where}info holds {extra[0]}.")
            rest = {"observation": seen[:, :common], "info": info}
            assert_same(at(rest, slice(1, None)), at(rest, slice(-1)), f"{where}with other draws, ")


def _compare_shown_variables(tested: TaskUnderTest, pulse: Pulse, seed: int, size: int) -> None:
    """Two episodes with the same actions, shown draws and outcomes, but other hidden draws."""
    env, task, one = tested.env, tested.task, tested.play(pulse, seed)
    shown = {n: v for n, v in env.draws(at(one.states, 0)).items() if task.draws[n].shown}
    outcomes = env.outcomes(one.states)
    record = {stage.name: outcomes[stage.name][1:] for stage in single_steps.measures(tested)}
    if tested.hides_draws:  # nothing is replayed, so the same key has to give the outcomes
        drawn = env.draws(at(tested.play(pulse, seed + 1).states, 0))
        other = tested.play(pulse, seed, drawn | shown)
    else:
        other = tested.play(pulse, seed + 1, shown, record)
    # A hidden draw may end an episode or skip a measurement, and a monitor is not replayed.
    is_alike = one.states.step == other.states.step
    others = env.outcomes(other.states)
    for key in (key for key in read_by(task.stages) if key.role == "outcome"):
        is_alike &= np.isclose(outcomes[key.name], others[key.name], 1e-12, 0)
    steps = np.logical_and.accumulate(is_alike)
    found, expected = (each.timesteps.observation[steps, -size:] for each in (other, one))
    assert_same(found, expected, "With other hidden draws, a shown variable", 1e-9)


class _Constants(Parameters):
    """It gives a constant in the place of each draw."""

    def __init__(self, arguments: Named, draws: Named) -> None:
        super().__init__(arguments)
        self._constants = draws

    def draw(self, name: str, form: Draw) -> Any:
        value = self._constants[name]
        if isinstance(form, HaarKet):
            return Tensor.of(value[:, None], "ket", form.sites)
        return Tensor.of(value) if form.shape else float(value)


@per_task
def _with_constants(tested: TaskUnderTest, seed: int) -> tuple[Named, BoundDefinition[Task]]:
    env, own = tested.env, tested.episode.recipe
    draws = to_numpy(env.draws(env.reset(episode_keys(seed, 1)[0])[0]))
    constants = _Constants(own.arguments, draws)
    return draws, BoundDefinition(own.owner, lambda _: own.define(constants), {})


@per_task
def _twin(tested: TaskUnderTest, seed: int) -> TaskUnderTest:
    old, (_, recipe) = tested.episode, _with_constants(tested, seed)
    episode = Episode(recipe, old.model, old.reward, old.method, None, old.tolerance)
    twin = TaskUnderTest(lambda: tested.env.from_episode(episode), {})
    twin.steps = tested.steps
    return twin


def _replaceable(tested: TaskUnderTest) -> str | None:
    if tested.task.model.monitors:
        return "a signal depends on how its step is planned; `mean-state` tests a monitor's draws"
    left = _with_constants(tested, 0)[1].built.draws
    return "the draws are not declared with the task's own parameters" if left else None


def _sets_of_values(_: TaskUnderTest, profile: Profile, seed: int) -> st.SearchStrategy[int]:
    """Each is compiled, so the seed picks few."""
    return st.sampled_from(range(seed, seed + 1 + profile.is_thorough))


@holds(
    "fixed-draws",
    drawing("pulse", "seed", drawn_by=_sets_of_values),
    needs=[needs.draws, needs.a_dense_state, _replaceable],
    at="drawn",
    effort=lambda _: 1 / 2,
    work=playing(2),
    on_a_tableau=circuit_states.fixed_draws,
)
def fixed_draws(tested: TaskUnderTest, pulse: Pulse, seed: int, drawn_by: int) -> None:
    """With its draws fixed, a task gives the states, rewards and `info` of the same task with
    those constants in their places."""
    env, twin, (draws, _) = tested.env, _twin(tested, drawn_by), _with_constants(tested, drawn_by)
    own_seed = drawn_by + 1 + seed  # its key would draw other values
    found = tested.play(pulse, own_seed, draws)
    assert_same(env.draws(at(found.states, -1)), draws, "The fixed draw ", 1e-13)
    read = env.outcomes(at(found.states, slice(1, None)))
    record = {stage.name: read[stage.name] for stage in single_steps.measures(tested)}
    expected = twin.play(pulse, own_seed, readings=record)
    tolerance, what = _TOLERANCE * max(tested.steps, 10), "Against constants, "
    for index in np.unique(np.linspace(0, tested.steps, 5).astype(int)):
        ours, theirs = (_state(*pair, index, seed) for pair in [(tested, found), (twin, expected)])
        if ours.shape != theirs.shape:  # a rate or an error may be drawn as 0
            ours, theirs = reference.density(ours), reference.density(theirs)
        assert_close(ours, theirs, tolerance, f"{what}the state after {index} steps")
    # A root or a logarithm of a small eigenvalue magnifies rounding.
    assert_same(_results(tested, found), _results(twin, expected), what, max(tolerance, 1e-6))


def _state(tested: TaskUnderTest, episode: Played, index: int, seed: int) -> np.ndarray:
    value, size = tested.dense(episode.timesteps.observation[index]), tested.space.size
    return reference.mapped(value, reference.random_ket(size, seed)) if tested.is_map else value


def _results(tested: TaskUnderTest, episode: Played) -> dict[str, Any]:
    states, timesteps = episode
    found = {"t": states.t, "reward": timesteps.reward, "done": timesteps.done}
    return found | {"info": timesteps.info, "log_probability": tested.env.log_probability(states)}
