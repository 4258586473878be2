"""A task under noise and measurement, in a drawn order of wrappers."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from hypothesis import strategies as st

from qenvs.definition.task import Noise
from qenvs.distributions import Distribution, Normal, TruncatedNormal
from qenvs.envs import Environment
from qenvs.measurement.multinomial import SAMPLERS
from qenvs.measurement.outcomes import are_same
from qenvs.testing import reference, strategies
from qenvs.testing.property import Profile
from qenvs.testing.task_under_test import (
    Pulse,
    Record,
    TaskUnderTest,
    episode_keys,
    quick_jit,
    record,
    to_numpy,
)
from qenvs.wrappers import ControlErrors, ObservationModel, ParameterRandomization

BATCH = 3
_MOST_STEPS = 6


def distinct(tested: TaskUnderTest, names: Sequence[str]) -> list[str]:
    """Without repeats of one operator, or those that read a draw: shots refuse both."""
    declared = tested.task.all_observables | dict(tested.task.model.correlations)
    operators = {name: tested.space.local_operator(declared[name]) for name in names}
    kept: list[str] = []
    for name, operator in operators.items():
        if operator.is_constant and not any(are_same(operator, operators[k]) for k in kept):
            kept.append(name)
    return kept


def measured(tested: TaskUnderTest) -> list[str]:
    usual, every = tested.task.default_observables, tuple(tested.task.all_observables)
    return tested.once("measured", lambda: distinct(tested, usual) or distinct(tested, every))


def spectrum(tested: TaskUnderTest, name: str) -> reference.Spectrum:
    operator = (tested.task.all_observables | dict(tested.task.model.correlations))[name]
    return tested.once(
        ("spectrum", name), lambda: reference.Spectrum(tested.space.operator(operator))
    )


def probes(tested: TaskUnderTest) -> list[np.ndarray] | None:
    """Two input states, for a gate."""
    if not tested.episode.engine.is_map:
        return None
    kets = tested.task.target.kets(tested.space)  # type: ignore[union-attr]
    subspace = np.hstack([ket.at(tested.typical).toarray() for ket in kets])
    return [subspace[:, :1], subspace @ reference.random_ket(subspace.shape[1], 0)]


def inputs(tested: TaskUnderTest) -> int:
    """On how many states each observable is measured."""
    return 2 if tested.episode.engine.is_map else 1


def noise(tested: TaskUnderTest) -> Noise:
    """The task's own noise, with small errors where it has none."""

    def choose() -> Noise:
        own, model = tested.task.noise(), tested.env.model
        parameters: dict[str, Distribution] = dict(own.parameters)
        for name, spec in () if parameters else model.parameter_specs().items():
            low, high = (end - float(model.parameter_values()[name]) for end in spec.support)
            width = spec.w_ref or 0.01
            # Half the room, so that rounding cannot take a draw past a limit.
            with contextlib.suppress(ValueError):  # a requirement rules this one out
                drawn = {name: TruncatedNormal(width, max(low / 2, -width), min(high / 2, width))}
                if (
                    tested.env.with_draws(drawn).episode.engine.storage.form
                    == tested.episode.engine.storage.form
                ):
                    parameters = {**drawn}
                    break
        errors: dict[str, Any] = {"amplitude_scale": Normal(0.05), "step_noise": Normal(0.05)}
        errors["offset"] = Normal(0.02 * tested.env.action_bound)
        errors |= own.controls
        try:
            ControlErrors(tested.env, **errors)
        except ValueError:  # they reach nothing, or break a rule
            errors = dict(own.controls)
        return Noise(parameters=parameters, controls=errors)

    return tested.once("noise", choose)


def wrapped(tested: TaskUnderTest, order: Sequence[str], **observing: Any) -> Environment:
    return tested.once(
        ("env", *order, repr(observing)), lambda: _wrapped(tested, order, **observing)
    )


def _wrapped(tested: TaskUnderTest, order: Sequence[str], **observing: Any) -> Environment:
    errors: Any = noise(tested).controls
    layers: dict[str, Callable[[Environment], Environment]] = {
        "parameters": lambda env: ParameterRandomization(env, noise(tested).parameters),
        "controls": lambda env: ControlErrors(env, **errors),
        "observation": lambda env: ObservationModel(env, **observing),
    }
    if observing.get("observation") == "expectations":
        observing["probes"] = probes(tested)
    env: Environment = tested.env
    for name in order:
        env = layers[name](env)
    return env


def play(
    tested: TaskUnderTest,
    order: Sequence[str],
    observing: dict[str, Any],
    pulse: Pulse,
    keys: np.ndarray,
    start: np.ndarray | None = None,
) -> Record:
    """`BATCH` episodes, on the axis before time; from the stored values `start` if given."""

    def prepare() -> tuple[Any, np.ndarray]:
        env: Any = wrapped(tested, order, **observing)
        layout = env.episode.engine.storage
        program = quick_jit(jax.vmap(functools.partial(record, env), (None, 0, 0)))
        return program, np.full((BATCH, layout.size, layout.columns), np.nan)

    program, usual = tested.once(("wrapped", *order, repr(observing)), prepare)
    return to_numpy(program(actions(tested, pulse), keys, usual if start is None else start))


def actions(tested: TaskUnderTest, pulse: Pulse) -> np.ndarray:
    return strategies.stretched(pulse, min(tested.steps, _MOST_STEPS))


def batch_keys(seed: int) -> np.ndarray:
    return episode_keys(seed, BATCH)


def samplers(profile: Profile) -> st.SearchStrategy:
    """Each is compiled, so only a thorough run has the second."""
    return st.sampled_from(SAMPLERS[: 1 + profile.is_thorough])


def with_shots(tested: TaskUnderTest, shots: int, sampler: str = "default") -> dict[str, Any]:
    observing = {"observation": "expectations", "observables": measured(tested)}
    return observing | {"shots": shots, "sampler": sampler}


def shots_of(tested: TaskUnderTest, set_up: dict[str, Any]) -> dict[str, Any]:
    return with_shots(tested, set_up["shots"], set_up.get("sampler", "default"))


def partial_view(tested: TaskUnderTest, set_up: dict[str, Any]) -> dict[str, Any] | None:
    """What an experiment sees: the record of a task that measures, and else shots."""
    if tested.task.outcome_names:
        return {"observation": "record", "history": set_up["history"], "delay": set_up["delay"]}
    return shots_of(tested, set_up) if measured(tested) else None


def a_pulse(tested: TaskUnderTest, *_: Any) -> dict[str, st.SearchStrategy]:
    return {"pulse": strategies.pulses(tested.env)}


def set_ups(tested: TaskUnderTest, profile: Profile, seed: int) -> dict[str, st.SearchStrategy]:
    """Each order, number of shots and history is compiled, so the seed picks one of each."""
    generator = np.random.default_rng([seed, tested.entries, len(str(tested.arguments))])
    order = generator.permutation(strategies.WRAPPERS).tolist()
    # Few shots keep the lattice of their means small enough to list.
    set_ups = [{"order": order, "shots": int(generator.integers(1, 3))}]
    if profile.is_thorough:
        set_ups.append(set_ups[0] | {"sampler": "fast"})
    if tested.task.outcome_names:
        history, delay = generator.integers([2, 1], [4, 3]).tolist()
        pasts = [(history, delay), (1, 0)][: 1 + profile.is_thorough]
        set_ups = [{"order": order, "history": h, "delay": d} for h, d in pasts]
    return {
        "set_up": st.sampled_from(set_ups),
        "pulse": strategies.pulses(tested.env),
        "seed": strategies.seeds(),
    }
