"""The state and the operators as complex matrices, on the basis states that can be populated.

A matrix is stored as its real part above its imaginary part, with the episodes along a third axis.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.generator import real_terms
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.monitored.ensemble import Ensemble
from qenvs.engines.amplitudes.monitored.variates import total
from qenvs.engines.amplitudes.reach import refuse_state
from qenvs.expressions.deferred import Deferred
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import dense
from qenvs.numerics.kernels import (
    LinearMap,
    added,
    complex_product,
    constant,
    dot,
    pruned,
    real_form,
    to_stacked,
)
from qenvs.operators.tensor import Sparse, Tensor

Product = Callable[[Array], Array]  # multiplies by one matrix from the left
ROUNDING = 1e-12
_SMALL_SIDE = 8  # states; up to here a product is written out, or dense
_MOST_GATHERS = 2  # entries in a row


class Frame:
    def __init__(self, layout: Layout) -> None:
        self.side, self.states = len(layout.states), layout.states
        self.is_ket = not isinstance(layout, Densities)
        if isinstance(layout, Densities):
            refuse_state(self.side**2)
            (row, column), entries = layout.places_in_states, layout.basis.tocoo()
            at = ((row * self.side + column)[entries.row], entries.col)
            placed = sparse.coo_array((entries.data, at), (self.side**2, layout.size))
            spread = sparse.vstack([placed.real, placed.imag])
            self._spread, self._gather = _by_real(spread), _by_real(spread.T)

    def matrix(self, x: Array) -> Array:
        """The ket as a column, or the density matrix."""
        return (x if self.is_ket else self._spread(x)).reshape(2 * self.side, -1, x.shape[-1])

    def coordinates(self, matrix: Array) -> Array:
        """The inverse of `matrix`."""
        return _flat(matrix) if self.is_ket else self._gather(_flat(matrix))

    def transformed(self, product: Product, matrix: Array) -> Array:
        """A ψ or A ρ A†, where `product` multiplies by A."""
        return product(matrix) if self.is_ket else product(adjoint(product(matrix)))

    def populations(self, matrix: Array) -> Array:
        if self.is_ket:
            return added(jnp.split(_flat(matrix) ** 2, 2))
        return _flat(matrix)[: self.side**2 : self.side + 1]

    def normalised(self, matrix: Array) -> Array:
        trace = total(self.populations(matrix))
        return matrix * (1 / (jnp.sqrt(trace) if self.is_ket else trace))[None]

    def expectations(self, operators: Array, matrix: Array) -> Array:
        """The means of Hermitian operators, each of which is given as a row of its entries."""
        density = _flat(by_dense(matrix)(adjoint(matrix)) if self.is_ket else matrix)
        if operators.shape[2] == 1:
            return dot(operators[:, :, 0], density)
        return (operators * density[None]).sum(axis=1)

    def chances(self, bras: Sequence[Sparse]) -> Callable[[Array], Array]:
        """The state ↦ tr B ρ B† for each B of `bras`, which all have one shape."""
        if self.is_ket:
            rotate = _by_real(sparse.vstack([real_form(each) for each in bras]))
            ones = np.ones((1, 2 * bras[0].shape[0]))
            add = _by_real(sparse.kron(sparse.eye_array(len(bras)), ones))
            return lambda matrix: add(rotate(_flat(matrix)) ** 2)
        effects = sparse.vstack([(each.conj().T @ each).reshape((1, -1)) for each in bras])
        weigh = _by_real(sparse.hstack([effects.real, effects.imag]))
        return lambda matrix: weigh(_flat(matrix))


class Operator:
    """Σ `coefficients`[k] `matrices`[k] with real coefficients, unless it `is_opaque`."""

    def __init__(self, tensor: Tensor, frame: Frame) -> None:
        self.tensor, self.frame, self.is_opaque = tensor, frame, tensor.opaque is not None
        states = frame.states
        terms = real_terms([(c, pruned(m[states][:, states])) for c, m in tensor.weighted()])
        self.coefficients = [c if isinstance(c, Deferred) else 1.0 for c, _ in terms]
        self.matrices: list[Sparse] = [m if isinstance(c, Deferred) else c * m for c, m in terms]
        self.is_zero = not self.is_opaque and not terms

    def dense(self, bindings: Bindings) -> Array:
        return dense(self.tensor, bindings)[np.ix_(self.frame.states, self.frame.states)]

    def product(self, ensemble: Ensemble) -> Product:
        if self.is_opaque:
            return by_dense(ensemble.map(lambda inputs: to_stacked(self.dense(inputs.bindings))))
        terms = list(zip(map(ensemble.number, self.coefficients), self._products, strict=True))
        return lambda m: added([weight[None] * product(m) for weight, product in terms])

    def commutes_with(self, other: "Operator") -> bool:
        """Whether it commutes with `other` and with its adjoint, whatever the coefficients."""
        if self.is_opaque or other.is_opaque:
            return False
        return all(
            abs(a @ c - c @ a).max() <= ROUNDING * abs(a).max() * abs(c).max()
            for a in self.matrices
            for b in other.matrices
            for c in (b, b.conj().T)
        )

    @cached_property
    def _products(self) -> list[Product]:
        return [by_sparse(matrix) for matrix in self.matrices]


def by_sparse(matrix: Sparse) -> Product:
    """The product with a constant matrix."""
    side = matrix.shape[0]
    if (matrix != sparse.eye_array(side)).nnz == 0:
        return lambda m: m
    if matrix.nnz > side**2 / 2 and side > _SMALL_SIDE and not matrix.data.imag.any():
        twice = np.stack([matrix.real.toarray()] * 2)  # the real form would be half zeros
        return lambda m: dot(constant(twice), m.reshape(2, side, -1)).reshape(m.shape)
    return _by_real(real_form(matrix))


def by_diagonal(real: Array, imag: Array | None = None) -> Product:
    def product(m: Array) -> Array:
        scaled = real[None, :, None] * _halves(m)
        scaled += 0 if imag is None else imag[None, :, None] * _signed(-1, _halves(m)[::-1])
        return scaled.reshape(len(m), *scaled.shape[2:])

    return product


def by_dense(matrix: Array) -> Product:
    def product(m: Array) -> Array:
        if len(m) > 2 * _SMALL_SIDE:
            episodes = max(matrix.shape[2], m.shape[2])
            sides = (jnp.broadcast_to(side, (*side.shape[:2], episodes)) for side in (matrix, m))
            return jax.vmap(complex_product, 2, 2)(*sides)
        left, (real, imag) = _halves(matrix)[:, :, :, None], _halves(m)[:, :, None, None]
        turned = _signed(-1, left[::-1])
        terms = [left[:, :, k] * real[k] + turned[:, :, k] * imag[k] for k in range(len(real))]
        return added(terms).reshape(len(matrix), *terms[0].shape[2:])

    return product


def adjoint(matrix: Array) -> Array:
    return _signed(1, _halves(matrix).swapaxes(1, 2)).reshape(
        2 * matrix.shape[1], len(matrix) // 2, -1
    )


def _halves(matrix: Array) -> Array:
    """The real and the imaginary part, on a new axis. XLA's loops over a concatenation are slow."""
    return matrix.reshape(2, -1, *matrix.shape[1:])


def _signed(sign: int, halves: Array) -> Array:
    return constant([sign, -sign]).reshape(2, *[1] * (halves.ndim - 1)) * halves


def _flat(matrix: Array) -> Array:
    return matrix.reshape(-1, matrix.shape[-1])


def _by_real(matrix: Sparse) -> Product:
    """As a `LinearMap`, but short rows are all gathered, since placing some of them is slow."""
    linear = LinearMap(matrix)
    if linear.width > _MOST_GATHERS or max(matrix.shape) <= 2 * _SMALL_SIDE:
        return lambda m: linear(m.reshape(len(m), -1)).reshape(-1, *m.shape[1:])
    rows = list(zip(*linear.by_rows(), strict=True))

    def product(m: Array) -> Array:
        gathered = [(w, m.at[at].get(mode="promise_in_bounds")) for at, w in rows]
        return added([jax.lax.broadcast_in_dim(constant(w), g.shape, [0]) * g for w, g in gathered])

    return product
