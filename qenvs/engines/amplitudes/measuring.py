"""The outcomes of a measurement with back-action, and the state that each leaves."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.operations import RESOLUTION, Spectrum
from qenvs.definition.schedule import Scheduled
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.kraus import KrausMaps, kraus_maps
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.narrowing import moved
from qenvs.engines.base import Branches, Evolved, Measure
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
# Of a density matrix's rounding in float64. That of float32 is as large as chances that matter.
_RESIDUE = 4 * 2.0**-52
# The outcomes' values and chances, and the unnormalised state for a weight on each outcome.
_Outcomes = tuple[Array, Array, Callable[[Array], Array]]


def branches(listed: Scheduled, before: Layout, own: Layout, after: Layout) -> Measure[Array]:
    is_weak, is_density = listed.noise is not None, isinstance(own, Densities)
    if listed.observable is None:
        outcomes = _by_kraus_operators(listed.kraus, own)
    else:
        is_grouped = listed.observable.is_constant or not is_weak
        spectrum = listed.spectrum if is_grouped else None
        outcomes = _Eigenbasis(listed.observable, spectrum, own, is_weak).outcomes

    def measure(x: Array, bindings: Bindings, key: Array) -> Branches[Array]:
        x = moved(x, before, own)
        values, chances, weighed = outcomes(x, bindings)

        def conditioned(weights: Array, chance: Array) -> Evolved[Array]:
            safe = jnp.where(chance == 0, 1, chance)
            # A weight is a probability only for a density matrix and a sharp outcome.
            normalised = weighed(weights / (safe if is_density and not is_weak else jnp.sqrt(safe)))
            return Evolved(moved(jnp.where(chance == 0, x, normalised), own, after))

        if is_weak:
            return Branches(values, jnp.where(chances < 0, 0, chances), conditioned)
        # What is left by rounding, as after a pi pulse, is no chance at all.
        floor = max((16 * float(jnp.finfo(x.dtype).eps)) ** 2, _RESIDUE if is_density else 0)
        return Branches(values, jnp.where(chances <= floor, 0, chances), conditioned)

    return measure


def _by_kraus_operators(
    operators: Sequence[Tensor], layout: Layout
) -> Callable[[Array, Bindings], _Outcomes]:
    maps = kraus_maps(operators, layout)

    def outcomes(x: Array, bindings: Bindings) -> _Outcomes:
        return constant(np.arange(len(operators))), *maps.outcomes(x, bindings)

    return outcomes


class _Eigenbasis:
    """In the eigenbasis of a measured operator, a measurement only weighs entries.

    Eigenvectors are grouped as in `spectrum`. Without one, each is a group of its own.
    """

    def __init__(
        self, observable: Tensor, spectrum: Spectrum | None, layout: Layout, is_weak: bool
    ) -> None:
        self.is_weak = is_weak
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

    def outcomes(self, x: Array, bindings: Bindings) -> _Outcomes:
        levels = constant(() if self.spectrum is None else self.spectrum.values)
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
        return levels, populations, lambda w: self._out_of.summed(self._factors(w) * x, bindings)

    def _factors(self, weights: Array) -> Array:
        factors = weights[kernels.indices(self._left)]
        if isinstance(self.layout, Densities) and self.is_weak:
            factors = factors * weights[kernels.indices(self._right)]
        elif isinstance(self.layout, Densities):  # no coherence is left between groups
            factors = factors * constant(self._left == self._right)
        return factors[:, None]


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
