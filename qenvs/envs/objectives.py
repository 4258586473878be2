"""Reading observables, a state's fidelity and a battery's charge off the stored state."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs import observables
from qenvs.definition.targets import BatteryTarget, StateTarget
from qenvs.engines.amplitudes.generator import hermitian_terms
from qenvs.engines.amplitudes.layout import Layout, Readout
from qenvs.envs.base import Packed
from qenvs.expressions.deferred import TIME, Symbol
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.numerics.backend import JAX, dense
from qenvs.numerics.kernels import constant
from qenvs.operators.eigen import Precise
from qenvs.operators.scaling import Scales
from qenvs.operators.sites import dimension, reindex, without
from qenvs.operators.spectra import block_eigh, factor
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Sparse, Tensor

Reading = Callable[[Array, Bindings], Array]
Objective = Callable[[Array, Bindings], dict[str, Array]]


def expectation(operator: Tensor, layout: Layout) -> Reading:
    """Of a Hermitian operator on the whole space, which may depend on drawn parameters."""
    if operator.opaque is not None:
        return lambda x, bindings: sum(
            (observables.energy(state, dense(operator, bindings)) for state in layout.unpack(x)),
            constant(0),
        )
    terms = [(c, layout.expectation(matrix)) for c, matrix in hermitian_terms(operator)]

    def read(x: Array, bindings: Bindings) -> Array:
        weights = evaluate([c for c, _ in terms], bindings, JAX)
        values = [w * term(x) for w, (_, term) in zip(weights, terms, strict=True)]
        return sum(values[1:], values[0]) if values else 0 * x[0, 0]

    return read


def state_objective(target: StateTarget, space: Space, layout: Layout) -> Objective:
    goal = target.placed(space)
    columns = None
    if goal.is_constant:
        columns = goal.matrix if goal.kind == "ket" else factor(goal.matrix, goal.rounding)
        if columns.shape[1] == 1:
            bras = local_bras(columns.conj().T, goal, space)
            overlap = layout.probabilities(bras, np.zeros(bras.shape[0], int))[1]
            return lambda x, _: {"fidelity": overlap(x).sum() + 0 * x[0, 0]}
    elif goal.kind == "ket":
        with_goal = layout.overlap(goal.sites)
        return lambda x, bindings: {"fidelity": with_goal(x, dense(goal, bindings))}
    root_fidelity = layout.root_fidelity(goal.sites)
    # Taken before the matrix is rounded, its root keeps the small weights of a thermal tail.
    factored = Precise(lambda _, density: observables.square_root_factor(density.matrix), goal)

    def read(x: Array, bindings: Bindings) -> dict[str, Array]:
        if columns is None:
            (root,) = evaluate([factored.as_node()], bindings, JAX)
        else:
            root = constant(columns.toarray())
        return {"fidelity": root_fidelity(x, root) ** 2}

    return read


def battery_objective(
    target: BatteryTarget, space: Space, layout: Layout, scales: Scales
) -> Objective:
    own = scales.rescaled(target.placed(space))
    stored, populations = expectation(own.on(space.sites), layout), layout.spectrum(own.sites)
    levels = np.sort(block_eigh(own.matrix)[0]) if own.is_constant else None

    def read(x: Array, bindings: Bindings) -> dict[str, Array]:
        energy, t = stored(x, bindings), bindings[TIME]
        if target.reduce is not None:
            reduced = target.reduce(
                Packed(x, layout).qarray(),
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
            "power": power(energy, t),
            "purity": layout.purity(x),
        }

    return read


def of_reduced_state(key: Symbol, layout: Layout) -> Readout:
    """The purity or the entropy that `key` stands for."""
    function, _, listed = key.name.removesuffix(")").partition("(")
    kept = tuple(site for site in layout.sites if site.name in listed.split(", "))
    if function == "purity":
        return layout.reduced_purity(kept)
    spectrum = layout.spectrum(kept)

    def entropy(x: Array) -> Array:
        weights = spectrum(x)
        return -(weights * jnp.log(jnp.where(weights <= 0, 1, weights))).sum()

    return entropy


def power(energy: Array, t: Array) -> Array:
    return jnp.where(t > 0, energy / jnp.where(t > 0, t, 1), 0)


def local_bras(bras: Any, like: Tensor, space: Space) -> Sparse:
    """Bras on the sites of `like`, each joined with every basis bra of the other systems."""
    rest = without(space.sites, like.sites)
    order = reindex(np.arange(space.size), space.sites, like.sites + rest)
    return sparse.kron(bras, sparse.eye_array(dimension(rest)), format="csr")[:, order]
