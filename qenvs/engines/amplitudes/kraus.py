"""Applying Kraus operators to a stored state or map. A gate is a single one."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.entries import Entries
from qenvs.engines.amplitudes.kets import Kets
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.structured.maps import StructuredMap
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics import kernels
from qenvs.numerics.kernels import GATHER_COST, LinearMap, dot, to_complex, to_stacked
from qenvs.numerics.split_complex import Split
from qenvs.operators import trees
from qenvs.operators.dense import SMALL_SIDE
from qenvs.operators.tensor import Sparse, Tensor

# The chance of each operator, and the unnormalised state for a weight on each.
Outcomes = tuple[Array, Callable[[Array], Array]]
_MOST_PLANNED = 2_000_000  # products of two entries that are listed ahead
_SMALL_SPACE = 64  # states up to which entries are listed
_THIN_UP_TO = 2_048  # the same, for a constant operator with one entry in a row
_BANDED_FROM = 400  # coordinates
_MANY = 8  # terms of a diagonal operator


def keeps_structure(operator: Tensor, layout: Layout) -> bool:
    """Whether it is applied as a tree on the axes of its systems, and not entry by entry."""
    # Its dense matrix takes size³ operations, and the axes take size for each state of the space.
    if operator.opaque is not None and operator.size > max(SMALL_SIDE, layout.dimension**0.5 - 1):
        return True
    side = len(layout.states)
    if 8 * side < layout.dimension:  # the axes would hold mostly zeros
        return False
    if len(operator.terms) > _MANY and trees.is_surely_diagonal(operator):
        return True
    is_filled = not isinstance(layout, Densities) or 4 * layout.size >= side**2
    is_thin = side <= _THIN_UP_TO and operator.is_constant and operator.matrix.nnz <= operator.size
    return side > _SMALL_SPACE and is_filled and not is_thin


def kraus_maps(
    operators: Sequence[Tensor], layout: Layout
) -> "KrausMaps | StructuredMaps | DiagonalMaps":
    if not any(keeps_structure(operator, layout) for operator in operators):
        return KrausMaps(operators, layout)
    written = list(map(trees.tree_of, operators))
    is_diagonal = all(map(trees.is_diagonal, written))
    return (DiagonalMaps if is_diagonal else StructuredMaps)(written, layout)


class DiagonalMaps:
    """As `KrausMaps`, for diagonal operators. Any mixture of them is one pass over the state."""

    def __init__(self, operators: Sequence[trees.Tree], layout: Layout) -> None:
        kets = Kets(layout.sites, layout.states, 1, "ket")
        self.layout, self.maps = layout, [StructuredMap(tree, kets, kets) for tree in operators]
        self.is_real = all(map(_is_real, operators))

    def outcomes(self, x: Array, bindings: Bindings) -> Outcomes:
        layout, diagonals = self.layout, self._diagonals(bindings)
        if isinstance(layout, Densities):
            populations = x[np.flatnonzero(layout.rows == layout.cols), 0]
        else:
            populations = kernels.added([part[:, 0] ** 2 for part in jnp.split(x, 2)])
        squares = diagonals.real**2 if self.is_real else diagonals.real**2 + diagonals.imag**2
        chances = dot(squares, populations)
        return chances, functools.partial(self._mixed, diagonals, x)

    def summed(self, x: Array, bindings: Bindings) -> Array:
        return self._mixed(self._diagonals(bindings), x, kernels.constant(np.ones(len(self.maps))))

    def _diagonals(self, bindings: Bindings) -> Split:
        ones = Split.of(np.ones((1, len(self.layout.states))))
        rows = [each.on_kets(each.action.at(bindings), ones) for each in self.maps]
        return Split(*map(jnp.concatenate, zip(*rows, strict=True))).stored()

    def _mixed(self, diagonals: Split, x: Array, weights: Array) -> Array:
        layout = self.layout
        if not isinstance(layout, Densities):
            factors = diagonals.map(lambda part: dot(weights, part)[:, None])
            if self.is_real:
                return factors.map(lambda part: jnp.concatenate([part, part])).stored().real * x
            return jnp.concatenate(factors.times(Split(*jnp.split(x, 2))))
        # The entry (i, j) is multiplied by Σ w K[i] K[j]*, which mixes its two coordinates.
        (rows, columns), side = layout.places_in_states, len(layout.states)
        weighed = diagonals.map(lambda part: dot(jnp.diag(weights), part))

        def paired(left: Array, right: Array) -> Array:
            if layout.size == side**2:
                return dot(left.T, right).reshape(-1, 1)
            return kernels.column_sums(left[:, rows] * right[:, columns])[:, None]

        if self.is_real:
            return paired(weighed.real, diagonals.real) * x
        factors = weighed.times(diagonals.conj(), paired)
        return factors.real * x - factors.imag * x[layout.stored_at(columns, rows)]


def _is_real(tree: trees.Tree) -> bool:
    if not isinstance(tree, trees.Leaf):
        return False
    terms = tree.operator.weighted()
    return not any(getattr(c, "is_complex", False) or m.data.imag.any() for c, m in terms)


class StructuredMaps:
    """As `KrausMaps`, for operators that keep their structure."""

    def __init__(self, operators: Sequence[trees.Tree], layout: Layout) -> None:
        self.layout, self.maps = layout, [StructuredMap(tree, layout, layout) for tree in operators]

    def outcomes(self, x: Array, bindings: Bindings) -> Outcomes:
        return _outcomes(jnp.stack([apply(x, bindings) for apply in self.maps]), self.layout)

    def summed(self, x: Array, bindings: Bindings) -> Array:
        return kernels.added([apply(x, bindings) for apply in self.maps])


def _outcomes(branches: Array, layout: Layout) -> Outcomes:
    trace = layout.expectation(sparse.eye_array(layout.dimension, format="csr"))
    return jax.vmap(trace)(branches), lambda w: kernels.column_sums(w[:, None, None] * branches)


class KrausMaps:
    """ψ ↦ K ψ, or ρ ↦ K ρ K†, for each of `operators`. They are stored on the same sites."""

    def __init__(self, operators: Sequence[Tensor], layout: Layout) -> None:
        self.layout, self.operators = layout, operators
        self.entries = Entries(operators, layout.sites, layout.states)
        self._matrices = self._constant_maps()

    def outcomes(self, x: Array, bindings: Bindings) -> Outcomes:
        return _outcomes(self.each(x, bindings), self.layout)

    def each(self, x: Array, bindings: Bindings) -> Array:
        """Unnormalised, and stacked on a first axis."""
        if self._matrices is not None:
            return self._stacked(x).reshape(len(self.operators), *x.shape)
        return jax.vmap(self._apply, (0, None))(self.entries.values(bindings), x)

    def summed(self, x: Array, bindings: Bindings) -> Array:
        if self._matrices is not None:
            return self._summed(x)
        branches = self.each(x, bindings)
        return branches[0] if len(branches) == 1 else branches.sum(axis=0)

    @functools.cached_property
    def _stacked(self) -> LinearMap:
        return LinearMap(sparse.vstack(self._matrices))

    @functools.cached_property
    def _summed(self) -> Callable[[Array], Array]:
        assert self._matrices is not None
        return _by_bands(sum(self._matrices[1:], self._matrices[0]))

    def _constant_maps(self) -> list[Sparse] | None:
        """Real matrices on the coordinates, unless products at run time cost less."""
        layout = self.layout
        if not all(operator.is_constant for operator in self.operators):
            return None
        restricted = [self.entries.restricted(operator) for operator in self.operators]
        if not isinstance(layout, Densities):
            return [kernels.real_form(matrix) for matrix in restricted]
        rows, cols = layout.places_in_states
        heights = [np.diff(matrix.tocsc().indptr).astype(float) for matrix in restricted]
        products = sum(height[rows] @ height[cols] for height in heights)
        if products > min(_MOST_PLANNED, len(restricted) * self._two_sided_cost):
            return None
        place = sparse.eye_array(layout.dimension, format="csc")[:, layout.states]
        whole = (Sparse(place @ matrix @ place.T) for matrix in restricted)
        return [kernels.pruned(layout.sandwich(matrix, matrix).real) for matrix in whole]

    @property
    def _two_sided_cost(self) -> float:
        """Of K ρ K† as two products, in gathered entries."""
        side = len(self.layout.states)
        return max(256, 2 * side**2 * (1 + min(self.entries.width, side / GATHER_COST)))

    def _apply(self, values: Array, x: Array) -> Array:
        layout = self.layout
        if not isinstance(layout, Densities):
            return to_stacked(self.entries.times(values, to_complex(x)))
        products = layout.size * self.entries.width**2
        few = products <= min(_MOST_PLANNED, self._two_sided_cost)
        sandwich: Callable[[Array, Array], Array] = self._by_pairs if few else self._by_sides
        moved = jax.vmap(sandwich, (None, 1), 1)(values, layout.entries(x))
        return layout.from_entries(moved)

    def _by_pairs(self, values: Array, entries: Array) -> Array:
        """Entry (i, j) is Σ K[i, a] ρ[a, b] K[j, b]*, over the stored entries alone."""
        assert isinstance(self.layout, Densities)
        (i, j), columns = self.layout.places_in_states, self.entries.columns
        rows, padded = self.entries.rows(values), jnp.append(entries, 0)
        left, right = rows[:, i], rows[:, j].conj()
        sources = padded[self.layout.stored_at(columns[:, None, i], columns[None, :, j])]
        inner = kernels.added([right[b, None] * sources[:, b] for b in range(len(right))])
        return kernels.added(list(left * inner))

    def _by_sides(self, values: Array, entries: Array) -> Array:
        assert isinstance(self.layout, Densities)
        every = np.arange(len(self.layout.states))
        density = jnp.append(entries, 0)[self.layout.stored_at(every[:, None], every)]
        half = self.entries.times(values, density)
        return self.entries.times(values, half.conj().T)[self.layout.places_in_states]


def _by_bands(matrix: Sparse) -> Callable[[Array], Array]:
    """With few diagonals, as in the loss of photons, shifted copies take the place of gathers."""
    general, entries, size = LinearMap(matrix), matrix.tocoo(), matrix.shape[0]
    offsets, band = np.unique(entries.col - entries.row, return_inverse=True)
    if len(offsets) > 2 * general.width or size < _BANDED_FROM:
        return general
    bands = Sparse((entries.data, (band, entries.row)), (len(offsets), size)).toarray()[..., None]

    def banded(x: Array) -> Array:
        padded = jnp.pad(x, ((size, size), (0, 0)))
        shifted = (padded[size + offset : 2 * size + offset] for offset in offsets.tolist())
        return kernels.added([kernels.constant(b) * s for b, s in zip(bands, shifted, strict=True)])

    return banded
