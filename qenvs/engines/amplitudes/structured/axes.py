"""Products with the axes of a few systems, in an array of kets of the shape (kets, *levels)."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.numerics.kernels import added, constant
from qenvs.numerics.split_complex import Split
from qenvs.operators.sites import Sites
from qenvs.operators.spectra import block_labels
from qenvs.operators.tensor import Sparse

Local = Callable[[Split], Split]  # of an array of the shape (before, states, after)
_WRITTEN_OUT_UP_TO = 2  # states
_WORTH_BLOCKS = 3  # times fewer products, which pay for two gathers


def on_axes(function: Local, x: Split, own: Sites, every: Sites) -> Split:
    """`function`, with the axes of `own` joined in the middle. Those of `x` belong to `every`."""
    axes, shape = [1 + every.index(site) for site in own], x.shape
    first, side = min(axes), math.prod(shape[axis] for axis in axes)
    if axes == list(range(first, first + len(axes))):
        return function(x.reshape(math.prod(shape[:first]), side, -1)).reshape(*shape)
    last = range(-len(axes), 0)
    moved = x.map(lambda part: jnp.moveaxis(part, axes, last))
    result = function(moved.reshape(-1, side, 1)).reshape(*moved.shape)
    return result.map(lambda part: jnp.moveaxis(part, last, axes))


def by_entries(factors: Split, x: Split) -> Split:
    """Times a diagonal matrix."""
    return x.times(factors.reshape(1, -1, 1))


def by_matrix(matrix: Split, x: Split) -> Split:
    if x.shape[1] > _WRITTEN_OUT_UP_TO:
        real_form = jnp.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])
        return Split(*jnp.split(_contracted(real_form, jnp.concatenate(x, axis=1)), 2, axis=1))
    return matrix.times(
        x, lambda m, v: added([m[None, :, k, None] * v[:, k, None] for k in range(len(m))])
    )


def _contracted(matrix: Array, x: Array) -> Array:
    return jnp.einsum("ij,ajb->aib", matrix, x, precision=jax.lax.Precision.HIGHEST)


class Basis:
    """Orthonormal vectors. Where they fall into blocks, each block has a product of its own.

    `columns` has the vector at each place of the result, and −1 where that is padding.
    """

    def __init__(self, vectors: Sparse) -> None:
        side, labels = (
            vectors.shape[0],
            block_labels(abs(vectors) + sparse.eye_array(vectors.shape[0])),
        )
        places = _packed(labels)
        if _WORTH_BLOCKS * places.size * places.shape[1] > side**2:
            places = np.arange(side)[None]
        self.columns, self._places = places.ravel(), places
        is_used = (places[:, :, None] >= 0) & (places[:, None, :] >= 0)
        self._blocks = np.stack([vectors[row][:, row].toarray() for row in places]) * is_used
        self._order = np.argsort(self.columns)[-side:]
        self.cost = places.shape[1] * (4 if self._blocks.imag.any() else 2)  # per amplitude

    def into(self, x: Split) -> Split:
        if len(self._places) > 1:
            x = x.map(lambda part: part[:, np.maximum(self.columns, 0)])
        return self._times(self._blocks.conj().swapaxes(1, 2), x)

    def out_of(self, x: Split) -> Split:
        x = self._times(self._blocks, x)
        return x.map(lambda part: part[:, self._order.copy()]) if len(self._places) > 1 else x

    def _times(self, blocks: np.ndarray, x: Split) -> Split:
        def product(matrices: Array, part: Array) -> Array:
            if len(matrices) == 1:
                return _contracted(matrices[0], part)
            split = part.reshape(len(part), *self._places.shape, -1)
            return jax.vmap(_contracted, (0, 1), 1)(matrices, split).reshape(part.shape)

        if blocks.imag.any():
            return Split.of(blocks).times(x, product)
        return x.map(lambda part: product(constant(blocks.real), part))


def _packed(labels: np.ndarray) -> np.ndarray:
    """Rows as long as the largest block, each with the members of whole blocks and then −1."""
    sizes = np.bincount(labels)
    members = np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1])
    waiting, rows = sorted(members, key=len), []
    while waiting:
        row = waiting.pop()
        while waiting and len(row) + len(waiting[0]) <= sizes.max():
            row = np.concatenate([row, waiting.pop(0)])
        rows.append(np.pad(row, (0, sizes.max() - len(row)), constant_values=-1))
    return np.array(rows)
