"""A structured operator on a stored state: K ψ, or K ρ K†."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.reach import refuse_state
from qenvs.engines.amplitudes.structured.actions import Apply, action
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import dot
from qenvs.numerics.split_complex import Split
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
        moved = self._on_kets(apply, Split(*jnp.split(x, 2)).map(jnp.transpose))
        return jnp.concatenate(moved.map(jnp.transpose))

    def _on_kets(self, apply: Apply, kets: Split) -> Split:
        """Each row holds the amplitudes of one ket, on the states of its layout."""
        source, target, count = self.source, self.target, kets.shape[0]
        if len(source.states) < source.dimension:
            zeros = jnp.zeros((count, source.dimension), kets.real.dtype)
            kets = kets.map(lambda part: zeros.at[:, _index(source.states)].set(part))
        moved = apply(kets.reshape(count, *(site.size for site in source.sites))).reshape(count, -1)
        return moved.map(lambda part: part[:, _index(target.states)])

    def _sandwich(self, apply: Apply, x: Array) -> Array:
        assert isinstance(self.source, Densities) and isinstance(self.target, Densities)
        density = self.source.matrix(x)
        before, after = len(self.source.states), len(self.target.states)
        if self.action.cost * self.source.dimension <= 4 * before**2 + 2 * before * after:
            half = self._on_kets(apply, density.conj())  # its rows are the columns of K ρ
            whole = self._on_kets(apply, half.map(jnp.transpose).conj())
            return self.target.from_matrix(whole.real - whole.imag)
        # Working out K once, and multiplying by it twice, costs less.
        columns = self._on_kets(apply, Split.of(np.eye(before)))
        half = columns.map(jnp.transpose).times(density, dot)
        summed = dot(half.real + half.imag, columns.real) + dot(half.imag - half.real, columns.imag)
        return self.target.from_matrix(summed)


def _index(states: np.ndarray) -> slice | np.ndarray:
    is_run = states[-1] - states[0] + 1 == len(states)
    return slice(int(states[0]), int(states[-1]) + 1) if is_run else states.copy()
