"""Products with the axes of a few systems, in an array of kets of the shape (kets, *levels).

A function that is given no sites takes the shape (before, states, after), as `on_axes` makes it.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import added
from qenvs.numerics.split_complex import Split
from qenvs.operators.dense import SMALL_SIDE
from qenvs.operators.sites import Sites
from qenvs.operators.spectra import block_labels
from qenvs.operators.tensor import Sparse

Apply = Callable[[Split], Split]
_WRITTEN_OUT_UP_TO = 2  # states
_WORTH_BLOCKS = 3  # times fewer products, which pay for two gathers


class KetMap(NamedTuple):
    """`at` works out what the bindings decide, and gives the function that applies it."""

    at: Callable[[Bindings], Apply]
    cost: float  # real multiply-adds for each amplitude


def on_axes(function: Apply, x: Split, own: Sites, every: Sites) -> Split:
    """`function`, with the axes of `own` joined in the middle. Those of `x` belong to `every`."""
    joined, restored = joined_axes(x, own, every)
    return restored(function(joined))


def joined_axes(x: Split, own: Sites, every: Sites) -> tuple[Split, Apply]:
    """`x` in the shape (before, states of `own`, after), and the way back."""
    axes, shape = [1 + every.index(site) for site in own], x.shape
    first, side = min(axes), math.prod(shape[axis] for axis in axes)
    if axes == list(range(first, first + len(axes))):
        return x.reshape(math.prod(shape[:first]), side, -1), lambda y: y.reshape(*shape)
    last = range(-len(axes), 0)
    moved = x.map(lambda part: jnp.moveaxis(part, axes, last))
    return (
        moved.reshape(-1, side, 1),
        lambda y: y.reshape(*moved.shape).map(lambda part: jnp.moveaxis(part, last, axes)),
    )


def by_diagonal(factors: Split, x: Split, own: Sites, every: Sites) -> Split:
    """Times a diagonal matrix on `own`, which needs no axis to be moved."""
    order = sorted(range(len(own)), key=lambda k: every.index(own[k]))
    factors = factors.reshape(*(site.size for site in own)).map(lambda p: p.transpose(order))
    # Neighbouring axes are joined, since short loops do not use the vector unit.
    axes = zip(x.shape, (False, *(site in own for site in every)), strict=True)
    runs = itertools.groupby(axes, lambda axis: axis[1])
    joined = [(math.prod(size for size, _ in run), is_own) for is_own, run in runs]
    factors = factors.reshape(*(size if is_own else 1 for size, is_own in joined))
    return x.reshape(*(size for size, _ in joined)).times(factors).reshape(*x.shape)


def by_entries(factors: Split, x: Split) -> Split:
    """Times a diagonal matrix."""
    return x.times(factors.reshape(1, -1, 1))


def by_rows(entries: Split, columns: np.ndarray | Array, x: Split) -> Split:
    """Times the matrix whose row i has `entries[k, i]` in the column `columns[k, i]`."""
    terms = [by_entries(entries.at(k), taken(x, own)) for k, own in enumerate(columns)]
    return Split(*map(added, zip(*terms, strict=True)))


def taken(x: Split, states: np.ndarray | Array) -> Split:
    places = states.astype(np.int32)
    return x.stored().map(lambda part: jnp.take(part, places, axis=1, mode="clip")).stored()


def by_matrix(matrix: Split, x: Split) -> Split:
    if x.shape[1] > _WRITTEN_OUT_UP_TO:
        return Split(*_contracted("cdij,dajb->caib", _real_form(matrix), jnp.stack(x)))
    return matrix.times(
        x, lambda m, v: added([m[None, :, k, None] * v[:, k, None] for k in range(len(m))])
    )


def mean(matrix: Split, x: Split) -> Array:
    """The sum of ⟨x|`matrix`|x⟩ over the outer axes, by way of the reduced state."""
    both = jnp.stack(x)
    return (_real_form(matrix) * _contracted("caib,dajb->cdij", both, both)).sum()


def _real_form(matrix: Split) -> Array:
    return jnp.array([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])


def _contracted(indices: str, matrix: Array, x: Array) -> Array:
    return jnp.einsum(indices, matrix, x, precision=jax.lax.Precision.HIGHEST)


class Blocks:
    """The states that a matrix joins, packed into blocks of one size that each have a product.

    `states` has the state at each place, and −1 where that is padding. `rows` and `columns` are
    those of the blocks' entries.
    """

    def __init__(self, pattern: Sparse) -> None:
        side, places = pattern.shape[0], _packed(block_labels(pattern))
        if side <= SMALL_SIDE or _WORTH_BLOCKS * places.size * places.shape[1] > side**2:
            places = np.arange(side)[None]
        self.states, (self.count, self.side) = places.ravel(), places.shape
        self.rows, self.columns = np.broadcast_arrays(places[:, :, None], places[:, None, :])

    def packed(self, x: Split) -> Split:
        return x if self.count == 1 else taken(x, np.maximum(self.states, 0))

    def unpacked(self, x: Split) -> Split:
        order = np.argsort(self.states)[np.count_nonzero(self.states < 0) :]
        return x if self.count == 1 else taken(x, order)

    def times(self, blocks: Split | Array, x: Split) -> Split:
        """Of packed states. Real blocks take half the work."""

        def product(matrices: Array, part: Array) -> Array:
            if self.count == 1:
                return _contracted("ij,ajb->aib", matrices[0], part)
            split = part.reshape(len(part), self.count, self.side, -1)
            return _contracted("kij,akjb->akib", matrices, split).reshape(part.shape)

        if not isinstance(blocks, Split):
            return x.map(lambda part: product(blocks, part))
        return by_matrix(blocks.at(0), x) if self.count == 1 else blocks.times(x, product)

    def applied(self, blocks: Split, x: Split) -> Split:
        return self.unpacked(self.times(blocks, self.packed(x)))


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
