"""Operators on a few systems, laid out on the basis states that an episode can populate."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.reach import pattern
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.numerics import kernels
from qenvs.numerics.backend import JAX, dense
from qenvs.numerics.kernels import GATHER_COST, LinearMap, constant, dot, to_complex, to_stacked
from qenvs.operators.sites import Sites, reindex, without
from qenvs.operators.tensor import Sparse, Tensor, refuse_entries

_WRITTEN_OUT = 4  # entries of a row; with more, a matrix product can be quicker


class Entries:
    """Several operators on the same sites. Row i of each has entries in the `columns[:, i]`.

    Rows are padded to one width, with entries that are 0.
    """

    def __init__(self, operators: Sequence[Tensor], sites: Sites, states: np.ndarray) -> None:
        self.operators, own = operators, operators[0].sites
        local = Sparse(functools.reduce(lambda a, b: a + b, map(pattern, operators)))
        self._local = local.nonzero()
        numbered = Sparse((np.arange(1, local.nnz + 1), self._local), shape=local.shape)
        whole = _spread(numbered, own, sites, states)
        self.width = max(1, int(np.diff(whole.indptr).max()))
        places = whole.indptr[:-1] + np.arange(self.width)[:, None]
        places = np.where(places < whole.indptr[1:], places, whole.nnz)
        self.columns = np.append(whole.indices, 0)[places]
        self._numbers = np.append(whole.data, 0)[places]
        self._whole = whole
        self._is_dense = self.width > _WRITTEN_OUT and len(states) <= GATHER_COST * self.width

    def values(self, bindings: Bindings) -> Array:
        """For each operator a 0, then its local entries."""
        if all(operator.is_constant for operator in self.operators):
            return constant(np.stack([self._listed(o.matrix) for o in self.operators]))
        return jnp.stack([self._values(operator, bindings) for operator in self.operators])

    def rows(self, values: Array) -> Array:
        """One operator's entries, shaped like `columns`."""
        return values[kernels.indices(self._numbers)]

    def times(self, values: Array, matrix: Array) -> Array:
        """One operator times a complex matrix with a row for each state."""
        if self._is_dense:
            return dot(values[self._whole.toarray()], matrix)
        products = self.rows(values)[..., None] * matrix[kernels.indices(self.columns)]
        return kernels.added(list(products)) if self.width <= 64 else products.sum(axis=0)

    def restricted(self, operator: Tensor) -> Sparse:
        """A constant one of them."""
        whole = self._whole
        data = self._listed(operator.matrix)[whole.data]
        return kernels.pruned(Sparse((data, whole.indices, whole.indptr), shape=whole.shape))

    def _listed(self, matrix: Sparse) -> np.ndarray:
        return np.append(0j, matrix[self._local] if len(self._local[0]) else [])

    def _values(self, operator: Tensor, bindings: Bindings) -> Array:
        if operator.opaque is not None:  # so the pattern is full
            return jnp.append(constant(0j), dense(operator, bindings).ravel())
        if not operator.terms:
            return constant(np.zeros(1 + len(self._local[0]), complex))
        coefficients, matrices = zip(*operator.weighted(), strict=True)
        table = sparse.vstack([Sparse(self._listed(matrix)[None]) for matrix in matrices]).T
        weights = jnp.stack([constant(w + 0j) for w in evaluate(coefficients, bindings, JAX)])
        return to_complex(LinearMap(kernels.real_form(table))(to_stacked(weights[:, None])))[:, 0]


def _spread(local: Sparse, own: Sites, sites: Sites, states: np.ndarray) -> Sparse:
    """`local` ⊗ 1 between `states`, without ever listing the whole space."""
    inner = reindex(states, sites, own)
    code = reindex(states, sites, without(sites, own)) * local.shape[0]
    refuse_entries(np.diff(local.indptr)[inner].sum())
    picked, order = local[inner].tocoo(), np.argsort(code + inner)
    known, wanted = (code + inner)[order], code[picked.row] + picked.col
    found = np.minimum(np.searchsorted(known, wanted), len(states) - 1)
    inside = known[found] == wanted
    at = (picked.row[inside], order[found[inside]])
    return Sparse((picked.data[inside], at), shape=(len(states),) * 2)
