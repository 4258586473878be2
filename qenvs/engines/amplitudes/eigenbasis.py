"""A state in the eigenbasis of a measured operator, where a measurement only weighs entries."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.operations import RESOLUTION, Spectrum
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.kraus import KrausMaps
from qenvs.engines.amplitudes.layout import Layout
from qenvs.expressions.deferred import Symbol, symbol
from qenvs.expressions.evaluation import Backend, Bindings, evaluate
from qenvs.numerics import kernels
from qenvs.numerics.backend import JAX
from qenvs.numerics.kernels import LinearMap, constant, dot
from qenvs.operators.eigen import Hermitian, Precise
from qenvs.operators.sites import reindex
from qenvs.operators.spectra import block_eigh
from qenvs.operators.tensor import Sparse, Tensor

_VECTORS = Symbol("traced", "the eigenvectors of a measured operator")


class Turned(NamedTuple):
    x: Array
    levels: Array  # one for each group of eigenvectors
    populations: Array  # of the groups
    back: Callable[[Array], Array]


class Eigenbasis:
    """Eigenvectors are grouped as in `spectrum`. Without one, each is a group of its own."""

    def __init__(self, observable: Tensor, spectrum: Spectrum | None, layout: Layout) -> None:
        self.observable, self.spectrum, self.layout = observable, spectrum, layout
        self._groups = np.arange(observable.size) if spectrum is None else spectrum.labels
        if observable.is_constant:
            assert spectrum is not None
            # In this order each vector stays in its block, and so the state in its layout.
            levels, vectors = block_eigh(observable.matrix)
            self._groups = spectrum.labels[np.argsort(np.argsort(levels, kind="stable"))]
            basis = observable.with_terms([(1, vectors)])
        else:
            basis = replace(observable, terms={}, opaque=symbol(_VECTORS))
        self._into, self._out_of = KrausMaps([basis.dag()], layout), KrausMaps([basis], layout)
        of_states = self._groups[reindex(layout.states, layout.sites, observable.sites)]
        if isinstance(layout, Densities):
            self._left, self._right = (of_states[side] for side in layout.places_in_states)
            counted = np.flatnonzero(layout.rows == layout.cols)
        else:
            self._left, counted = np.tile(of_states, 2), np.arange(layout.size)
        at, shape = (self._left[counted], counted), (self._groups.max() + 1, layout.size)
        self._populations = LinearMap(Sparse((np.ones(len(counted)), at), shape=shape))

    def turned(self, x: Array, bindings: Bindings) -> Turned:
        levels: Any = None if self.spectrum is None else constant(self.spectrum.values)
        if not self.observable.is_constant:
            spectrum = Precise(_eigh, self.observable).as_node()
            ((found, rounded, vectors),) = evaluate([spectrum], bindings, JAX)
            bindings = {**bindings, _VECTORS: vectors}
            if self.spectrum is None:
                levels = found
            elif any(key.role == "parameter" for key in self.observable.symbols):
                levels = rounded[np.unique(self._groups, return_index=True)[1]]
        x = self._into.summed(x, bindings)
        populations = self._populations(x if isinstance(self.layout, Densities) else x * x)[:, 0]
        return Turned(x, levels, populations, lambda y: self._out_of.summed(y, bindings))

    def weighed(self, x: Array, amplitudes: Array) -> Array:
        """After the operator that multiplies each group by its real amplitude."""
        factors = amplitudes[kernels.indices(self._left)]
        if isinstance(self.layout, Densities):
            factors = factors * amplitudes[kernels.indices(self._right)]
        return factors[:, None] * x

    def mixed(self, x: Array, weights: Array) -> Array:
        """Σ weights[k] P_k ρ P_k, for the groups' projectors. A ket takes only 0 and 1."""
        factors = weights[kernels.indices(self._left)]
        if isinstance(self.layout, Densities):
            factors = factors * constant(self._left == self._right)
        return factors[:, None] * x


def _eigh(_: Backend, operator: Hermitian) -> tuple[Array, Array, Array]:
    """Its derivative leaves out turns among equal eigenvalues, which no measurement shows."""
    matrix, fixed = operator.matrix, jax.lax.stop_gradient(operator.matrix)
    levels, vectors = jnp.linalg.eigh(fixed)
    change = dot(vectors.conj().T, dot(matrix - fixed, vectors))
    gaps = levels[None, :] - levels[:, None]
    apart = abs(gaps) > RESOLUTION * abs(levels).max()
    turn = jnp.where(apart, change / jnp.where(apart, gaps, 1), 0)
    return levels + change.diagonal().real, _rounded(levels), vectors + dot(vectors, turn)


def _rounded(levels: Array) -> Array:
    """As `Spectrum` rounds them."""
    scale = jnp.where(abs(levels).max() > 0, abs(levels).max(), 1)
    per_unit = 10 ** -jnp.floor(jnp.log10(RESOLUTION * scale))
    return jnp.round(levels * per_unit) / per_unit
