"""A structured operator on a stored state: K ψ, K ρ K†, or ⟨ψ|A|ψ⟩."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.kets import Kets
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.reach import refuse_state
from qenvs.engines.amplitudes.structured.actions import action
from qenvs.engines.amplitudes.structured.axes import Apply, joined_axes, mean, taken
from qenvs.engines.amplitudes.structured.grouping import grouped
from qenvs.engines.amplitudes.structured.leaves import entries_at
from qenvs.engines.base import Reading
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import added, dot, weighted_sum
from qenvs.numerics.split_complex import Split
from qenvs.operators import trees
from qenvs.operators.dense import SMALL_SIDE
from qenvs.operators.trees import Tree


class StructuredMap:
    """From the coordinates of `source` to those of `target`."""

    def __init__(self, tree: Tree, source: Layout, target: Layout) -> None:
        self.action, self.source, self.target = action(tree, source.sites), source, target
        if isinstance(source, Densities):
            refuse_state(len(target.states) * source.dimension / 4)

    def __call__(self, x: Array, bindings: Bindings) -> Array:
        apply = self.action.at(bindings)
        if isinstance(self.source, Densities):
            return jax.vmap(lambda column: self._sandwich(apply, column), 1, 1)(x)
        moved = self.on_kets(apply, Split(*jnp.split(x, 2)).map(jnp.transpose))
        return jnp.concatenate(moved.map(jnp.transpose))

    def on_kets(self, apply: Apply, kets: Split) -> Split:
        """Each row holds the amplitudes of one ket, on the states of its layout."""
        moved = apply(_on_the_whole_space(kets, self.source)).reshape(kets.shape[0], -1)
        return moved.map(lambda part: part[:, _index(self.target.states)])

    def _sandwich(self, apply: Apply, x: Array) -> Array:
        assert isinstance(self.source, Densities) and isinstance(self.target, Densities)
        density = self.source.matrix(x)
        before, after = len(self.source.states), len(self.target.states)
        if self.action.cost * self.source.dimension <= 4 * before**2 + 2 * before * after:
            half = self.on_kets(apply, density.conj())  # its rows are the columns of K ρ
            whole = self.on_kets(apply, half.map(jnp.transpose).conj())
            return self.target.from_matrix(whole.real - whole.imag)
        # Working out K once, and multiplying by it twice, costs less.
        columns = self.on_kets(apply, Split.of(np.eye(before)))
        half = columns.map(jnp.transpose).times(density, dot)
        summed = dot(half.real + half.imag, columns.real) + dot(half.imag - half.real, columns.imag)
        return self.target.from_matrix(summed)


def structured_expectation(tree: Tree, layout: Kets) -> Reading[Array]:
    """Of a Hermitian operator. A term on a few systems needs only their reduced state."""
    small, others = [], []
    for term in grouped(tree, layout.sites) if type(tree) is trees.Sum else [tree]:
        own = term.operator if isinstance(term, trees.Leaf) else None
        is_small = own is not None and own.opaque is None and own.size <= SMALL_SIDE
        if own is not None and is_small and not trees.is_diagonal(term):
            small.append((entries_at(own, *np.indices(own.shape)), own.sites))
        else:
            others.append(term)
    rest = action(trees.Sum(tuple(others)), layout.sites) if others else None

    def read(x: Array, bindings: Bindings) -> Array:
        kets = _on_the_whole_space(Split(*jnp.split(x, 2)).map(jnp.transpose), layout)
        values = [mean(m(bindings), joined_axes(kets, own, layout.sites)[0]) for m, own in small]
        if rest is not None:
            values.append(weighted_sum(1, kets.conj().times(rest.at(bindings)(kets)).real))
        return added(values)

    return read


def _on_the_whole_space(kets: Split, layout: Layout) -> Split:
    """Rows of amplitudes on the states of `layout`, with an axis for each system."""
    if isinstance(run := _index(layout.states), slice):
        whole = kets.map(lambda p: jnp.pad(p, ((0, 0), (run.start, layout.dimension - run.stop))))
    else:
        places = np.full(layout.dimension, len(layout.states))
        places[layout.states] = np.arange(len(layout.states))
        whole = taken(kets.map(lambda part: jnp.pad(part, ((0, 0), (0, 1)))), places)
    return whole.reshape(-1, *(site.size for site in layout.sites))


def _index(states: np.ndarray) -> slice | np.ndarray:
    is_run = states[-1] - states[0] + 1 == len(states)
    return slice(int(states[0]), int(states[-1]) + 1) if is_run else states.copy()
