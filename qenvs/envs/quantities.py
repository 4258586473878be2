"""A battery's charge, and the purity and entropy of a part, from what any engine can read."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import observables
from qenvs.definition.targets import BatteryTarget
from qenvs.engines.base import Engine, Readings, State
from qenvs.expressions.deferred import TIME, Symbol
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.numerics.backend import JAX, dense
from qenvs.numerics.kernels import constant
from qenvs.operators.scaling import Scales
from qenvs.operators.spectra import block_eigh
from qenvs.operators.systems import Space


def of_battery(
    target: BatteryTarget, space: Space, engine: Engine[State], scales: Scales
) -> Readings[State]:
    own, purity = scales.rescaled(target.placed(space)), engine.purity(space.sites)
    stored, populations = engine.expectation(own), engine.spectrum(own.sites)
    levels = np.sort(block_eigh(own.matrix)[0]) if own.is_constant else None

    def read(x: State, bindings: Bindings) -> dict[str, Array]:
        energy = stored(x, bindings)
        if target.reduce is not None:
            reduced = target.reduce(
                engine.storage.qarray(x),
                lambda v: evaluate([*map(scales.rescaled, v)], bindings, JAX),
            )
            ergotropy = observables.ergotropy(*reduced)
        else:
            rising = (
                jnp.linalg.eigvalsh(dense(own, bindings)) if levels is None else constant(levels)
            )
            ergotropy = energy - observables.passive_energy(populations(x), rising)
        return {
            "energy": energy,
            "ergotropy": ergotropy,
            "power": power(energy, bindings[TIME]),
            "purity": purity(x),
        }

    return read


def power(energy: Array, t: Array) -> Array:
    return jnp.where(t > 0, energy / jnp.where(t > 0, t, 1), 0)


def of_reduced_state(key: Symbol, space: Space, engine: Engine[State]) -> Callable[[State], Array]:
    """Read the purity or the entropy that `key` stands for."""
    function, _, listed = key.name.removesuffix(")").partition("(")
    kept = tuple(site for site in space.sites if site.name in listed.split(", "))
    if function == "purity":
        return engine.purity(kept)
    spectrum = engine.spectrum(kept)

    def entropy(x: State) -> Array:
        weights = spectrum(x)
        return -(weights * jnp.log(jnp.where(weights <= 0, 1, weights))).sum()

    return entropy
