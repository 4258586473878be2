"""The state and the operators as complex matrices, on the basis states that can be populated.

A complex matrix is stored as its real part above its imaginary part.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.generator import real_terms
from qenvs.engines.amplitudes.kets import Kets
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.reach import refuse_state
from qenvs.expressions.deferred import Deferred
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import dense, numbers
from qenvs.numerics.kernels import (
    LinearMap,
    complex_product,
    pruned,
    real_form,
    times_i,
    to_stacked,
    weighted_sum,
)
from qenvs.operators.tensor import Sparse, Tensor

Action = Callable[[Array], Array]
_ROUNDING = 1e-12


class Frame:
    def __init__(self, layout: Layout) -> None:
        assert isinstance(layout, Kets | Densities)
        self.layout, self.is_ket = layout, isinstance(layout, Kets)
        self.states = layout.states if isinstance(layout, Kets) else np.unique(layout.rows)
        self.side = len(self.states)

    def matrix(self, x: Array) -> Array:
        """The ket as a column, or the density matrix."""
        return x if self.is_ket else self._spread(x).reshape(-1, self.side)

    def coordinates(self, matrix: Array) -> Array:
        """The inverse of `matrix`."""
        return matrix if self.is_ket else LinearMap(self._spread.matrix.T)(matrix.reshape(-1, 1))

    def placed(self, matrix: np.ndarray) -> Sparse:
        """An operator on the frame's states, in the whole space."""
        place = sparse.eye_array(self.layout.dimension, format="csc")[:, self.states]
        return pruned(place @ Sparse(matrix) @ place.T)

    def transformed(self, action: Action, matrix: Array) -> Array:
        """A ψ or A ρ A†, where `action` multiplies by A."""
        return action(matrix) if self.is_ket else action(adjoint(action(matrix)))

    def scaled(self, real: Array, imag: Array | None, matrix: Array) -> Array:
        """The same for a diagonal A."""

        def action(m: Array) -> Array:
            total = jnp.tile(real, 2)[:, None] * m
            return total if imag is None else total + jnp.tile(imag, 2)[:, None] * times_i(m)

        return self.transformed(action, matrix)

    def populations(self, matrix: Array) -> Array:
        real, imag = jnp.split(matrix, 2)
        return (real**2 + imag**2)[:, 0] if self.is_ket else jnp.diagonal(real)

    def trace(self, x: Array) -> Array:
        if isinstance(self.layout, Densities):
            return weighted_sum((self.layout.rows == self.layout.cols)[:, None], x)
        return weighted_sum(1, x * x)

    def normalised(self, x: Array) -> Array:
        trace = self.trace(x)
        return x * (1 / (jnp.sqrt(trace) if self.is_ket else trace))

    @cached_property
    def _spread(self) -> LinearMap:
        layout = self.layout
        assert isinstance(layout, Densities)
        refuse_state(self.side**2)
        row, column = np.searchsorted(self.states, [layout.rows, layout.cols])
        entries = layout.basis.tocoo()
        at = ((row * self.side + column)[entries.row], entries.col)
        placed = sparse.coo_array((entries.data, at), (self.side**2, layout.size))
        return LinearMap(sparse.vstack([placed.real, placed.imag]))


class Operator:
    """Σ `coefficients`[k] `matrices`[k] with real coefficients, unless it `is_opaque`."""

    def __init__(self, tensor: Tensor, frame: Frame) -> None:
        self.tensor, self.frame, self.is_opaque = tensor, frame, tensor.opaque is not None
        states = frame.states
        terms = real_terms([(c, pruned(m[states][:, states])) for c, m in tensor.weighted()])
        self.coefficients: list[Any] = [c if isinstance(c, Deferred) else 1.0 for c, _ in terms]
        self.matrices: list[Sparse] = [m if isinstance(c, Deferred) else c * m for c, m in terms]

    def dense(self, bindings: Bindings) -> Array:
        return dense(self.tensor, bindings)[np.ix_(self.frame.states, self.frame.states)]

    def action(self, bindings: Bindings) -> Action:
        if self.is_opaque:
            matrix = to_stacked(self.dense(bindings))
            return lambda m: complex_product(matrix, m)
        if not self.matrices:
            return jnp.zeros_like
        weights = numbers(self.coefficients, bindings)
        return lambda m: self._combine(jnp.concatenate([weight * m for weight in weights]))

    def commutes_with(self, other: "Operator") -> bool:
        """And with its adjoint, whatever the coefficients."""
        if self.is_opaque or other.is_opaque:
            return False
        return all(
            abs(a @ c - c @ a).max() <= _ROUNDING * abs(a).max() * abs(c).max()
            for a in self.matrices
            for b in other.matrices
            for c in (b, b.conj().T)
        )

    @cached_property
    def _combine(self) -> LinearMap:
        return LinearMap(sparse.hstack([real_form(matrix) for matrix in self.matrices]))


def adjoint(matrix: Array) -> Array:
    real, imag = jnp.split(matrix, 2)
    return jnp.concatenate([real.T, -imag.T])
