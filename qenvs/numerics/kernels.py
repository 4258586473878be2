"""The array operations that a step is made of."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from jax.typing import ArrayLike
from scipy import sparse

from qenvs.numerics.batch_last import batch_last, to_last, unfused
from qenvs.numerics.derivatives import differentiated_as
from qenvs.operators.tensor import Sparse

_UNROLLED_SIDE = 10  # up to here a library call costs more than the arithmetic
BATCH_LAST_SIDE = 20  # the same, with the episodes of a batch along the last axis
_VECTOR_WIDTH = 8  # episodes; fewer gain nothing from a loop of their own
_UNROLLED_WIDTH = 64
_WRITTEN_OUT_TERMS, _WRITTEN_OUT_ROWS = 12, 4  # so few are quicker in the loop that reads them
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


def weighted_sum(weights: np.ndarray | float, values: Array) -> Array:
    """Σ weights ∘ values, for constant weights. XLA's own sum is ten times slower on short axes."""
    row = np.broadcast_to(weights, values.shape).ravel()
    if np.count_nonzero(row) <= _WRITTEN_OUT_TERMS:
        return LinearMap(1.0 * row[None])(values.reshape(-1, 1))[0, 0]
    return dot(values.ravel(), constant(row))


def combined(matrices: np.ndarray, weights: Array) -> Array:
    """Σ weights[k] matrices[k]. A second axis of `weights` is a batch, and stays the last."""
    flat = matrices.reshape(len(matrices), -1)
    total = dot(weights, constant(flat)) if weights.ndim == 1 else dot(constant(flat.T), weights)
    return total.reshape(*matrices.shape[1:], *weights.shape[1:])


def clip(value: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Keeps NaN, and unlike `jnp.clip` has the full gradient at a limit."""
    return jnp.where(value < low, low, jnp.where(value > high, high, value))


def added(terms: Sequence[Array]) -> Array:
    return sum(terms[1:], terms[0])


def column_sums(values: Array) -> Array:
    return added(list(values)) if len(values) <= _UNROLLED_SIDE else values.sum(axis=0)


def written_out(
    matrices: np.ndarray, vector: Sequence[Array] | Array, index: Array | int = 0
) -> list[Array]:
    """`matrices`[`index`] times a list of numbers, term by term, so that it fuses with its uses."""
    entries = matrices[0].tolist() if len(matrices) == 1 else constant(matrices)[index]
    rows = [
        [entries[row][column] * vector[column] for column in np.flatnonzero(used).tolist()]
        for row, used in enumerate(abs(matrices).max(axis=0))
    ]
    return [added(terms) if terms else jnp.zeros_like(vector[0]) for terms in rows]


def real_product(left: Array, right: Array) -> Array:
    """A product of two matrices that both differ between episodes. A third axis is a batch."""
    return _product(left, right, is_complex=False)


def complex_product(left: Array, right: Array) -> Array:
    """The same for complex matrices, each stored as its real part above its imaginary part."""
    return _product(left, right, is_complex=True)


def _product(left: Array, right: Array, *, is_complex: bool) -> Array:
    is_small = left.ndim == 2 and len(left) <= BATCH_LAST_SIDE and right.size <= _UNROLLED_SIDE**2
    # The primitive promotes no types, nor the axes that a value varies over under `shard_map`.
    if is_small and jax.typeof(left).update(shape=right.shape) == jax.typeof(right):
        return _small_product.bind(left, right, is_complex=is_complex)
    return _multiplied(left, right, is_complex=is_complex)


def _multiplied(left: Array, right: Array, *, is_complex: bool) -> Array:
    if is_complex:
        left = jnp.concatenate([left, times_i(left)], axis=1)
    if left.ndim == 2 and left.shape[1] > _UNROLLED_SIDE:
        return dot(left, right)
    return added([left[:, k, None] * right[None, k] for k in range(left.shape[1])])


def _lowered(left: Array, right: Array, *, is_complex: bool) -> Array:
    multiplied = functools.partial(_multiplied, is_complex=is_complex)
    is_few = math.prod(left.shape[2:]) < _VECTOR_WIDTH
    return multiplied(left, right) if is_few else unfused(multiplied, left, right)


def _batched(
    _: object, arrays: Sequence[Array], axes: Sequence[int | None], **kind: bool
) -> tuple[Array, int | None]:
    if all(axis is None for axis in axes):
        return _small_product.bind(*arrays, **kind), None
    left, right = map(to_last, arrays, axes)
    batch = np.broadcast_shapes(left.shape[2:], right.shape[2:])
    whole = (jnp.broadcast_to(side, (*side.shape[:2], *batch)) for side in (left, right))
    return _small_product.bind(*whole, **kind), left.ndim - 1


def _adjoint(matrix: Array, *, is_complex: bool) -> Array:
    def conjugated(stacked: Array) -> Array:
        real, imag = jnp.split(stacked.swapaxes(0, 1), 2, axis=1)
        return jnp.concatenate([real, -imag])

    return batch_last(conjugated)(matrix) if is_complex else matrix.swapaxes(0, 1)


# As a primitive, its gradients are such products too, and under `vmap` their batch comes last.
_small_product = core.Primitive("small_product")
_small_product.def_impl(_lowered)
_small_product.def_abstract_eval(lambda a, b, **_: b.update(shape=(a.shape[0], *b.shape[1:])))
mlir.register_lowering(_small_product, mlir.lower_fun(_lowered, multiple_results=False))
batching.fancy_primitive_batchers[_small_product] = _batched
ad.defbilinear(
    _small_product,
    lambda g, _, right, **kind: _small_product.bind(g, _adjoint(right, **kind), **kind),
    lambda g, left, _, **kind: _small_product.bind(_adjoint(left, **kind), g, **kind),
)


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


def pruned(matrix: sparse.sparray | np.ndarray) -> Sparse:
    result = Sparse(matrix, copy=True)
    result.sum_duplicates()
    result.eliminate_zeros()
    return result


class LinearMap:
    """A constant real sparse matrix, applied to the columns of an array.

    Its empty rows take no memory, so it can place a few entries in a huge space.
    """

    def __init__(self, matrix: sparse.sparray | np.ndarray) -> None:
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
        height, length = self.matrix.shape
        is_small = height <= _WRITTEN_OUT_ROWS and length <= _SMALL_MATRIX
        if is_small and 0 < self.matrix.nnz <= _WRITTEN_OUT_TERMS:
            return differentiated_as(self._by_products, self._by_terms)(columns)
        return self._by_products(columns)

    def _by_terms(self, columns: Array) -> Array:
        return jnp.stack(written_out(self.matrix.toarray()[None], columns))

    def _by_products(self, columns: Array) -> Array:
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
