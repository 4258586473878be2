"""Products that are not multiplied out: a layer of gates, and such a layer on a known ket."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qenvs.operators import trees
from qenvs.operators.adjoints import is_surely_unitary
from qenvs.operators.sites import Sites, dimension
from qenvs.operators.tensor import Sparse, Tensor

DIAGONAL_SIDE = 1_024  # states up to which diagonal factors are joined
_LARGE_SPACE = 1_024  # states
# Of a product of unitaries that is multiplied out.
_MOST_TERMS, _MOST_TERMS_IF_LARGE, _WIDEST_ROW_IF_LARGE = 256, 16, 16


def layered(left: Tensor, right: Tensor) -> Tensor | None:
    """Their product, or None if it is best multiplied out."""
    if left.kind != "operator" or not (left.sites and right.sites):
        return None
    if right.kind == "ket":
        return _on_a_ket(left, right)
    if left.opaque is not None or right.opaque is not None or not _grows(left, right):
        return None
    # A Hamiltonian needs its terms, and is no product of unitaries.
    if not all(is_surely_unitary(factor, 1e-13) for factor in (left, right)):
        return None
    return left.as_opaque() * right.as_opaque()


def _grows(left: Tensor, right: Tensor) -> bool:
    terms = len(left.terms) * len(right.terms)
    if left.is_large_choice or right.is_large_choice:
        return terms > _MOST_TERMS_IF_LARGE
    if left.sites == right.sites:
        return False
    if dimension(left.space) <= _LARGE_SPACE:
        return terms > _MOST_TERMS
    row = math.prod(map(_entries_in_a_row, (left, right)))
    return terms > _MOST_TERMS_IF_LARGE or row > _WIDEST_ROW_IF_LARGE


def _entries_in_a_row(operator: Tensor) -> float:
    return sum(m.nnz / part.size for part in operator.stored_parts() for m in part.terms.values())


def _on_a_ket(operator: Tensor, ket: Tensor) -> Tensor | None:
    is_known = not operator.symbols and ket.is_constant and set(operator.sites) <= set(ket.sites)
    if not is_known or operator.opaque is None:
        return None
    amplitudes = ket.matrix.toarray().ravel()
    for factor in reversed(trees.product(trees.tree_of(operator)).factors):
        if not isinstance(factor, trees.Leaf) or not factor.operator.is_constant:
            return None
        own = factor.operator
        amplitudes = on_sites(own.matrix.dot, amplitudes, own.sites, ket.sites)
    result = ket.with_terms([(1, Sparse(amplitudes[:, None]))])
    return replace(result, rounding=max(operator.rounding, ket.rounding))


def on_sites(
    function: Callable[[np.ndarray], np.ndarray], vector: np.ndarray, own: Sites, every: Sites
) -> np.ndarray:
    """`function` of a vector on `every`, seen as a matrix with a row for each state of `own`."""
    axes, front = [every.index(site) for site in own], range(len(own))
    moved = np.moveaxis(vector.reshape([site.size for site in every]), axes, front)
    result = function(moved.reshape(dimension(own), -1)).reshape(moved.shape)
    return np.moveaxis(result, front, axes).ravel()
