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
from qenvs.measurement.outcomes import are_same
from qenvs.testing import reference, strategies
from qenvs.testing.bench import Bench, Pulse, Record, episode_keys, quick_jit, record, to_numpy
from qenvs.testing.property import Profile
from qenvs.wrappers import ControlErrors, ObservationModel, ParameterRandomization

BATCH = 3
_MOST_STEPS = 6


def distinct(bench: Bench, names: Sequence[str]) -> list[str]:
    """Without repeats of one operator, which a measurement refuses."""
    declared = bench.task.all_observables | dict(bench.task.model.correlations)
    operators = {name: bench.space.local_operator(declared[name]) for name in names}
    kept: list[str] = []
    for name, operator in operators.items():
        kept += [] if any(are_same(operator, operators[other]) for other in kept) else [name]
    return kept


def measured(bench: Bench) -> list[str]:
    names = bench.task.default_observables or tuple(bench.task.all_observables)
    return bench.once("measured", lambda: distinct(bench, names))


def spectrum(bench: Bench, name: str) -> reference.Spectrum:
    operator = (bench.task.all_observables | dict(bench.task.model.correlations))[name]
    return bench.once(
        ("spectrum", name), lambda: reference.Spectrum(bench.space.operator(operator))
    )


def probes(bench: Bench) -> list[np.ndarray] | None:
    """Two input states, for a gate."""
    if not bench.episode.plan.is_map:
        return None
    subspace = bench.task.target.basis(bench.space)  # type: ignore[union-attr]
    return [subspace[:, :1], subspace @ reference.random_ket(subspace.shape[1], 0)]


def inputs(bench: Bench) -> int:
    """On how many states each observable is measured."""
    return 2 if bench.episode.plan.is_map else 1


def noise(bench: Bench) -> Noise:
    """The task's own noise, with small errors where it has none."""

    def choose() -> Noise:
        own, model = bench.task.noise(), bench.env.model
        parameters: dict[str, Distribution] = dict(own.parameters)
        for name, spec in () if parameters else model.parameter_specs().items():
            low, high = (end - float(model.parameter_values()[name]) for end in spec.support)
            width = spec.w_ref or 0.01
            # Half the room, so that rounding cannot take a draw past a limit.
            with contextlib.suppress(ValueError):  # a requirement rules this one out
                drawn = {name: TruncatedNormal(width, max(low / 2, -width), min(high / 2, width))}
                if bench.env.with_draws(drawn).episode.layout.form == bench.episode.layout.form:
                    parameters = {**drawn}
                    break
        errors = {"amplitude_scale": Normal(0.05), "step_noise": Normal(0.05)}
        errors["offset"] = Normal(0.02 * bench.env.action_bound)
        return Noise(parameters=parameters, controls=errors | dict(own.controls))

    return bench.once("noise", choose)


def wrapped(bench: Bench, order: Sequence[str], **observing: Any) -> Environment:
    return bench.once(("env", *order, repr(observing)), lambda: _wrapped(bench, order, **observing))


def _wrapped(bench: Bench, order: Sequence[str], **observing: Any) -> Environment:
    errors: Any = noise(bench).controls
    layers: dict[str, Callable[[Environment], Environment]] = {
        "parameters": lambda env: ParameterRandomization(env, noise(bench).parameters),
        "controls": lambda env: ControlErrors(env, **errors),
        "observation": lambda env: ObservationModel(env, **observing),
    }
    if observing.get("observation") == "expectations":
        observing["probes"] = probes(bench)
    env: Environment = bench.env
    for name in order:
        env = layers[name](env)
    return env


def play(
    bench: Bench,
    order: Sequence[str],
    observing: dict[str, Any],
    pulse: Pulse,
    keys: np.ndarray,
    start: np.ndarray | None = None,
) -> Record:
    """`BATCH` episodes, on the axis before time; from the stored values `start` if given."""

    def prepare() -> tuple[Any, np.ndarray]:
        env: Any = wrapped(bench, order, **observing)
        layout = env.episode.layout
        program = quick_jit(jax.vmap(functools.partial(record, env), (None, 0, 0)))
        return program, np.full((BATCH, layout.size, layout.columns), np.nan)

    program, usual = bench.once(("wrapped", *order, repr(observing)), prepare)
    return to_numpy(program(actions(bench, pulse), keys, usual if start is None else start))


def actions(bench: Bench, pulse: Pulse) -> np.ndarray:
    return strategies.stretched(pulse, min(bench.steps, _MOST_STEPS))


def batch_keys(seed: int) -> np.ndarray:
    return episode_keys(seed, BATCH)


def with_shots(bench: Bench, shots: int) -> dict[str, Any]:
    return {"observation": "expectations", "shots": shots, "observables": measured(bench)}


def a_pulse(bench: Bench, *_: Any) -> dict[str, st.SearchStrategy]:
    return {"pulse": strategies.pulses(bench.env)}


def set_ups(bench: Bench, _: Profile, seed: int) -> dict[str, st.SearchStrategy]:
    """Each order and number of shots is compiled, so the seed picks one for each bench."""
    generator = np.random.default_rng([seed, bench.entries, len(str(bench.arguments))])
    order = generator.permutation(strategies.WRAPPERS).tolist()
    return {
        # Few shots keep the lattice of their means small enough to list.
        "set_up": st.just({"order": order, "shots": int(generator.integers(1, 3))}),
        "pulse": strategies.pulses(bench.env),
        "seed": strategies.seeds(),
    }
