"""Applying Kraus operators to a stored state or map. A gate is a single one."""

from collections.abc import Callable, Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.entries import Entries
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.structured.maps import StructuredMap
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics import kernels
from qenvs.numerics.kernels import GATHER_COST, LinearMap, to_complex, to_stacked
from qenvs.operators.tensor import Sparse, Tensor
from qenvs.operators.trees import tree_of

_MOST_PLANNED = 2_000_000  # products of two entries that are listed ahead
_SMALL_SPACE, _SMALL_OPAQUE = 64, 16  # states up to which entries are listed


def keeps_structure(operator: Tensor, layout: Layout) -> bool:
    """Whether it is applied as a tree on the axes of its systems, and not entry by entry."""
    # Its dense matrix takes size³ operations, and the axes take size for each state of the space.
    if operator.opaque is not None and operator.size**2 >= max(
        _SMALL_OPAQUE**2 + 1, layout.dimension
    ):
        return True
    side = len(layout.states)
    is_filled = 4 * side >= layout.dimension and (
        not isinstance(layout, Densities) or 4 * layout.size >= side**2
    )
    is_thin = operator.is_constant and operator.matrix.nnz <= operator.size
    return side > _SMALL_SPACE and is_filled and not is_thin


def kraus_maps(operators: Sequence[Tensor], layout: Layout) -> "KrausMaps | StructuredMaps":
    is_structured = any(keeps_structure(operator, layout) for operator in operators)
    return (StructuredMaps if is_structured else KrausMaps)(operators, layout)


class StructuredMaps:
    """As `KrausMaps`, for operators that keep their structure."""

    def __init__(self, operators: Sequence[Tensor], layout: Layout) -> None:
        self.maps = [StructuredMap(tree_of(operator), layout, layout) for operator in operators]

    def each(self, x: Array, bindings: Bindings) -> Array:
        return jnp.stack([apply(x, bindings) for apply in self.maps])

    def summed(self, x: Array, bindings: Bindings) -> Array:
        return kernels.added([apply(x, bindings) for apply in self.maps])


class KrausMaps:
    """ψ ↦ K ψ, or ρ ↦ K ρ K†, for each of `operators`. They are stored on the same sites."""

    def __init__(self, operators: Sequence[Tensor], layout: Layout) -> None:
        self.layout, self.operators = layout, operators
        self.entries = Entries(operators, layout.sites, layout.states)
        self._matrices = self._constant_maps()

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

    @cached_property
    def _stacked(self) -> LinearMap:
        return LinearMap(sparse.vstack(self._matrices))

    @cached_property
    def _summed(self) -> LinearMap:
        assert self._matrices is not None
        return LinearMap(sum(self._matrices[1:], self._matrices[0]))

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
