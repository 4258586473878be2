"""The array operations that a step is made of."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.operators.tensor import Sparse

_UNROLLED_SIDE = 10  # up to here a library call costs more than the arithmetic
BATCH_LAST_SIDE = 20  # the same, with episodes side by side in a vector unit
_UNROLLED_WIDTH = 64
_SMALL_MATRIX = 256  # entries; one product then beats a gather and a scatter
GATHER_COST = 12  # multiply-adds of a dense product that one gathered entry costs


def real_dtype() -> np.dtype:
    """float64 if JAX's x64 mode is on, else float32."""
    return np.dtype(jnp.result_type(float))


def constant(values: Any) -> Array:
    """`values` in the working precision."""
    is_complex = np.iscomplexobj(values)
    return jnp.asarray(values, jnp.result_type(complex) if is_complex else real_dtype())


def indices(values: np.ndarray) -> np.ndarray:
    """A new array each time: JAX remembers the type that an array had in the other precision."""
    return values.copy()


def dot(left: Array, right: Array) -> Array:
    # A GPU would otherwise multiply float32 in TF32, with three digits.
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def weighted_sum(weights: Any, values: Array) -> Array:
    """Σ weights ∘ values, for constant weights. XLA's own sum is ten times slower on short axes."""
    return dot(values.ravel(), constant(np.broadcast_to(weights, values.shape).ravel()))


def combined(matrices: np.ndarray, weights: Array) -> Array:
    """Σ weights[k] matrices[k]. A second axis of `weights` holds lanes, and stays the last."""
    flat = matrices.reshape(len(matrices), -1)
    total = dot(weights, constant(flat)) if weights.ndim == 1 else dot(constant(flat.T), weights)
    return total.reshape(*matrices.shape[1:], *weights.shape[1:])


def clip(value: Array, low: Any, high: Any) -> Array:
    """Keeps NaN, and unlike `jnp.clip` has the full gradient at a limit."""
    return jnp.where(value < low, low, jnp.where(value > high, high, value))


def added(terms: Sequence[Array]) -> Array:
    return sum(terms[1:], terms[0])


def column_sums(values: Array) -> Array:
    return added(list(values)) if len(values) <= _UNROLLED_SIDE else values.sum(axis=0)


def written_out(matrices: np.ndarray, vector: Sequence[Array], index: Any = 0) -> list[Array]:
    """`matrices`[`index`] times a list of numbers, term by term, so that it fuses with its uses."""
    entries = matrices[0].tolist() if len(matrices) == 1 else constant(matrices)[index]
    rows = [
        [entries[row][column] * vector[column] for column in np.flatnonzero(used).tolist()]
        for row, used in enumerate(abs(matrices).max(axis=0))
    ]
    return [added(terms) if terms else jnp.zeros_like(vector[0]) for terms in rows]


def real_product(left: Array, right: Array) -> Array:
    """A product of two matrices that both differ between episodes; a third axis holds lanes."""
    if left.ndim == 2 and left.shape[1] > _UNROLLED_SIDE:
        return dot(left, right)
    if left.ndim == 2:
        return _small_product(left, right)
    return added([left[:, k, None] * right[None, k] for k in range(left.shape[1])])


@functools.partial(jax.checkpoint, prevent_cse=False)
def _small_product(left: Array, right: Array) -> Array:
    """With stacks in place of broadcasts, whose gradients would be XLA's own slow sums."""
    lefts, rights = jnp.stack([left] * right.shape[1], axis=2), jnp.stack([right] * len(left))
    return added(jnp.unstack(lefts * rights, axis=1))


def complex_product(left: Array, right: Array) -> Array:
    """The same for complex matrices, each stored as its real part above its imaginary part."""
    return real_product(jnp.concatenate([left, times_i(left)], axis=1), right)


def times_i(stacked: Array) -> Array:
    real, imag = jnp.split(stacked, 2)
    return jnp.concatenate([-imag, real])


def to_complex(stacked: Array) -> Array:
    return jax.lax.complex(*jnp.split(stacked, 2))


def to_stacked(values: Array) -> Array:
    return jnp.concatenate([values.real, values.imag])


def real_form(matrix: Sparse) -> Sparse:
    """The real matrix that acts on stacked parts as `matrix` acts on complex vectors."""
    return pruned(sparse.block_array([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]]))


def pruned(matrix: Any) -> Sparse:
    result = Sparse(matrix, copy=True)
    result.sum_duplicates()
    result.eliminate_zeros()
    return result


class LinearMap:
    """A constant real sparse matrix, applied to the columns of an array.

    Its empty rows take no memory, so it can place a few entries in a huge space.
    """

    def __init__(self, matrix: Any) -> None:
        entries = sparse.coo_array(matrix, copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        self.matrix, (height, length) = entries, entries.shape
        self._filled, rows = np.unique(entries.row, return_inverse=True)
        self._rows = Sparse((entries.data, (rows, entries.col)), (len(self._filled), length))
        self.width = int(np.diff(self._rows.indptr).max(initial=0))
        dense_cost, gather_cost = (
            len(self._filled) * length,
            GATHER_COST * len(self._filled) * self.width,
        )
        self._is_dense = dense_cost <= gather_cost
        self._is_identity = height == length == entries.nnz and (entries.diagonal() == 1).all()
        self.cost = min(dense_cost, gather_cost)  # multiply-adds per column

    def __call__(self, columns: Array) -> Array:
        if self._is_identity:
            return columns
        if self.matrix.shape[0] * self.matrix.shape[1] <= _SMALL_MATRIX:
            return dot(constant(self.matrix.toarray()), columns)
        filled = self._filled_rows(columns)
        if len(filled) == self.matrix.shape[0]:
            return filled
        result = jnp.zeros((self.matrix.shape[0], columns.shape[1]), columns.dtype)
        return result.at[indices(self._filled)].set(
            filled, indices_are_sorted=True, unique_indices=True
        )

    def by_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The column and the value of each row's first entry, then of its second, and so on."""
        shape = (self.width, self.matrix.shape[0])
        sources, weights = np.zeros(shape, np.int32), np.zeros(shape)
        sources[:, self._filled], weights[:, self._filled] = self._padded_rows
        return sources, weights

    def _filled_rows(self, columns: Array) -> Array:
        if self._is_dense:
            return dot(constant(self._rows.toarray()), columns)
        sources, weights = self._padded_rows
        gathered = columns.at[sources].get(mode="promise_in_bounds")
        products = constant(weights[..., None]) * gathered
        return added(list(products)) if len(products) <= _UNROLLED_WIDTH else products.sum(axis=0)

    @functools.cached_property
    def _padded_rows(self) -> tuple[np.ndarray, np.ndarray]:
        starts, ends = self._rows.indptr[:-1], self._rows.indptr[1:]
        places = starts + np.arange(self.width)[:, None]
        inside = places < ends
        places = np.where(inside, places, starts)
        return self._rows.indices[places].astype(np.int32), self._rows.data[places] * inside
