"""The array operations that a step is made of."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.algebra.tensor import Sparse

_UNROLLED_SIDE = 10  # up to here a library call costs more than the arithmetic
_GATHER_COST = 12  # multiply-adds of a dense product that one gathered entry costs


def real_dtype() -> np.dtype:
    """float64 if JAX's x64 mode is on, else float32."""
    return np.dtype(jnp.result_type(float))


def constant(values: Any) -> Array:
    """`values` in the working precision."""
    is_complex = np.iscomplexobj(values)
    return jnp.asarray(values, jnp.result_type(complex) if is_complex else real_dtype())


def dot(left: Array, right: Array) -> Array:
    # A GPU would otherwise multiply float32 in TF32, with three digits.
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def real_product(left: Array, right: Array) -> Array:
    """A product of two matrices that both differ between episodes."""
    if left.shape[1] > _UNROLLED_SIDE:
        return dot(left, right)
    terms = [left[:, k, None] * right[None, k] for k in range(left.shape[1])]
    return sum(terms[1:], terms[0])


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
    """A constant real sparse matrix, applied to the columns of an array."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = pruned(matrix)
        counts = np.diff(self.matrix.indptr)
        self._filled, self._width = np.flatnonzero(counts), int(counts.max(initial=0))
        dense_cost = self.matrix.shape[0] * self.matrix.shape[1]
        gather_cost = _GATHER_COST * len(self._filled) * self._width + self.matrix.shape[0]
        self._is_dense = dense_cost <= gather_cost
        self.cost = min(dense_cost, gather_cost)  # multiply-adds per column

    def __call__(self, columns: Array) -> Array:
        if self._is_dense:
            return dot(constant(self.matrix.toarray()), columns)
        sources, weights = self._padded_rows
        gathered = columns.at[sources].get(mode="promise_in_bounds")
        filled = (constant(weights[..., None]) * gathered).sum(axis=0)
        if len(self._filled) == self.matrix.shape[0]:
            return filled
        result = jnp.zeros((self.matrix.shape[0], columns.shape[1]), columns.dtype)
        return result.at[self._filled].set(filled, indices_are_sorted=True, unique_indices=True)

    @cached_property
    def _padded_rows(self) -> tuple[np.ndarray, np.ndarray]:
        starts, ends = self.matrix.indptr[self._filled], self.matrix.indptr[self._filled + 1]
        places = starts + np.arange(self._width)[:, None]
        inside = places < ends
        places = np.where(inside, places, starts)
        return self.matrix.indices[places].astype(np.int32), self.matrix.data[places] * inside
