"""Every draw has a key of its own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.testing import apparatus, needs, strategies
from qenvs.testing.bench import Bench, Pulse, assert_same, at, quick_jit, record
from qenvs.testing.property import holds
from qenvs.wrappers import ObservationModel

_MOST_STEPS = 1_000


@holds("keys", lambda *_: {"seed": strategies.seeds()}, at="fixed")
def distinct_keys(bench: Bench, seed: int) -> None:
    """The leaf keys of an episode, and of the next one, are all distinct."""

    def every(run: Array) -> Array:
        return jax.vmap(lambda i: _leaves(bench, keys.episode_key(run, i)))(jnp.arange(2))

    program = bench.once("keys", lambda: quick_jit(every))
    # Two of n keys agree by chance with a probability of n² / 2^65, but not in two runs.
    runs = [np.asarray(program(run)).reshape(-1, 2) for run in apparatus.batch_keys(seed)[:2]]
    repeats = min(len(found) - len(np.unique(found, axis=0)) for found in runs)
    if repeats:
        raise AssertionError(f"{repeats} of {len(runs[0])} leaf keys repeat another one.")


def _leaves(bench: Bench, key: Array) -> Array:
    instrument, probes = None, apparatus.probes(bench)
    if names := apparatus.measured(bench):
        env = ObservationModel(bench.env, "expectations", observables=names, probes=probes)
        instrument = env.instrument

    def of_step(t: Array) -> Array:
        found = [keys.step_noise_key(key, t), keys.policy_key(key, t), keys.reward_key(key, t, 0)]
        for probe in () if instrument is None else [None] if probes is None else range(len(probes)):
            found += instrument.leaves(key, t, probe)  # type: ignore[union-attr, arg-type]
        return jnp.vstack(found)

    once = [keys.parameter_key(key, name) for name in bench.env.model.parameter_specs()]
    once += [keys.calibration_key(key, which) for which in (keys.GAIN, keys.OFFSET)]
    steps = jnp.arange(min(bench.env.horizon, _MOST_STEPS) + 1)
    return jnp.vstack([*once, jax.vmap(of_step)(steps).reshape(-1, 2)])


@holds("draws", apparatus.set_ups, needs=[needs.observables], at="defaults")
def draws(bench: Bench, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """Each draw is unchanged, bit for bit, by other shots, observables and wrappers."""
    order, batch = set_up["order"], apparatus.batch_keys(seed)
    every = apparatus.with_shots(bench, set_up["shots"])
    names = every["observables"]
    some = every | {"observables": names[::-2]}
    full = apparatus.play(bench, order, every, pulse, batch)
    part = apparatus.play(bench, order[::-1], some, pulse, batch)
    assert_same(
        _draws(bench, order[::-1], {"observation": "time"}, pulse, batch),
        _draws(bench, order, every, pulse, batch),
        "With no measurement and another order, the draw of ",
    )
    for probe in range(apparatus.inputs(bench)):
        for place, name in enumerate(some["observables"]):
            assert_same(
                part.outcomes.observation[..., probe * len(some["observables"]) + place],
                full.outcomes.observation[..., probe * len(names) + names.index(name)],
                f"With other observables and another order, the estimate of {name}",
            )


@holds("batch", apparatus.set_ups, at="defaults")
def batch(bench: Bench, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """An episode depends neither on its place in a batch nor on the others there."""
    observing: dict[str, Any] = {"observation": "time"}
    if apparatus.measured(bench):
        observing = apparatus.with_shots(bench, set_up["shots"])
    first, second = apparatus.batch_keys(seed), apparatus.batch_keys(seed + 1)
    second[-1] = first[0]
    one, other = (
        apparatus.play(bench, set_up["order"], observing, pulse, k) for k in (first, second)
    )
    assert_same(at(_noise(other.states), -1), at(_noise(one.states), 0), "The draw of ")
    assert_same(at(other.outcomes, -1), at(one.outcomes, 0), "In another batch: ", 1e-11)


def _draws(
    bench: Bench, order: list[str], observing: dict[str, Any], pulse: Pulse, batch: np.ndarray
) -> dict[str, Any]:
    """From a program that returns nothing else: how XLA rounds depends on what it fuses."""

    def prepare() -> Any:
        env = apparatus.wrapped(bench, order, **observing)
        return quick_jit(jax.vmap(lambda u, key: _noise(record(env, u, key).states), (None, 0)))

    program = bench.once(("draws", *order, repr(observing)), prepare)
    return program(apparatus.actions(bench, pulse), batch)


def _noise(states: Any) -> dict[str, Any]:
    return {"parameters": states.offsets, "calibration": states.own, "controls": states.applied}
