"""Every draw has a key of its own."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.testing import needs, noisy_setups, strategies
from qenvs.testing.property import holds
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, assert_same, at, quick_jit, record
from qenvs.wrappers import ObservationModel

_MOST_STEPS, _MOST_STAGES = 1_000, 100


@holds("keys", lambda *_: {"seed": strategies.seeds()}, at="fixed")
def distinct_keys(tested: TaskUnderTest, seed: int) -> None:
    """The leaf keys of an episode, and of the next one, are all distinct."""

    def every(run: Array) -> Array:
        return jax.vmap(lambda i: _leaves(tested, keys.episode_key(run, i)))(jnp.arange(2))

    program = tested.once("keys", lambda: quick_jit(every))
    # Two of n keys agree by chance with a probability of n² / 2^65, but not in two runs.
    runs = [np.asarray(program(run)).reshape(-1, 2) for run in noisy_setups.batch_keys(seed)[:2]]
    repeats = min(len(found) - len(np.unique(found, axis=0)) for found in runs)
    if repeats:
        raise AssertionError(f"{repeats} of {len(runs[0])} leaf keys repeat another one.")


def _leaves(tested: TaskUnderTest, key: Array) -> Array:
    instrument, probes = None, noisy_setups.probes(tested)
    if names := noisy_setups.measured(tested):
        env = ObservationModel(tested.env, "expectations", observables=names, probes=probes)
        instrument = env.instrument

    places = jnp.arange(min(len(tested.task.stages), _MOST_STAGES))

    def of_step(t: Array) -> Array:
        found = [keys.step_noise_key(key, t), keys.policy_key(key, t), keys.reward_key(key, t, 0)]
        for probe in () if instrument is None else [None] if probes is None else range(len(probes)):
            found += instrument.leaves(key, t, probe)  # type: ignore[union-attr, arg-type]
        for leaf in (keys.outcome_key, keys.monitor_key) if tested.task.outcome_names else ():
            found.append(jax.vmap(leaf, (None, None, 0))(key, t, places))
        found += [keys.drift_key(key, name, t) for name in tested.noise]
        return jnp.vstack(found)

    once = [keys.parameter_key(key, name) for name in tested.env.model.parameter_specs()]
    once += [keys.calibration_key(key, which) for which in (keys.GAIN, keys.OFFSET)]
    once += [keys.draw_key(key, name) for name in tested.task.draws]
    steps = jnp.arange(min(tested.env.horizon, _MOST_STEPS) + 1)
    return jnp.vstack([*once, jax.vmap(of_step)(steps).reshape(-1, 2)])


@holds("draws", noisy_setups.set_ups, needs=[needs.shots], at="defaults")
def draws(tested: TaskUnderTest, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """Each draw is unchanged, bit for bit, by other shots, observables and wrappers."""
    order, batch = set_up["order"], noisy_setups.batch_keys(seed)
    every = noisy_setups.shots_of(tested, set_up)
    names = every["observables"]
    some = every | {"observables": names[::-2]}
    full = noisy_setups.play(tested, order, every, pulse, batch)
    part = noisy_setups.play(tested, order[::-1], some, pulse, batch)
    assert_same(
        _draws(tested, order[::-1], {"observation": "time"}, pulse, batch),
        _draws(tested, order, every, pulse, batch),
        "With no measurement and another order, the draw of ",
    )
    for probe in range(noisy_setups.inputs(tested)):
        for place, name in enumerate(some["observables"]):
            assert_same(
                part.outcomes.observation[..., probe * len(some["observables"]) + place],
                full.outcomes.observation[..., probe * len(names) + names.index(name)],
                f"With other observables and another order, the estimate of {name}",
            )


@holds("batch", noisy_setups.set_ups, at="defaults")
def batch(tested: TaskUnderTest, set_up: dict[str, Any], pulse: Pulse, seed: int) -> None:
    """An episode depends neither on its place in a batch nor on the others there."""
    observing = noisy_setups.partial_view(tested, set_up) or {"observation": "time"}
    first, second = noisy_setups.batch_keys(seed), noisy_setups.batch_keys(seed + 1)
    second[-1] = first[0]
    one, other = (
        noisy_setups.play(tested, set_up["order"], observing, pulse, k) for k in (first, second)
    )
    assert_same(at(_noise(other.states), -1), at(_noise(one.states), 0), "The draw of ")
    assert_same(at(other.outcomes, -1), at(one.outcomes, 0), "In another batch: ", 1e-11)


def _draws(
    tested: TaskUnderTest,
    order: list[str],
    observing: dict[str, Any],
    pulse: Pulse,
    batch: np.ndarray,
) -> dict[str, Any]:
    """From a program that returns nothing else: how XLA rounds depends on what it fuses."""

    def prepare() -> Any:
        env = noisy_setups.wrapped(tested, order, **observing)
        return quick_jit(jax.vmap(lambda u, key: _noise(record(env, u, key).states), (None, 0)))

    program = tested.once(("draws", *order, repr(observing)), prepare)
    return program(noisy_setups.actions(tested, pulse), batch)


def _noise(states: Any) -> dict[str, Any]:
    # A ket or a unitary is orthogonalised, and how that rounds depends on the program.
    numbers = {n: v for n, v in states.carries.get("draws", {}).items() if v.dtype.kind != "c"}
    found = {"parameters": states.offsets, "calibration": states.own, "controls": states.applied}
    return found | {"random": numbers}
