"""Σ K†K for operators that hold exponentials, worked out without any large matrix.

Each K is expanded into terms A w, where A is sparse and the word w is a product of unitaries on
other systems. In K†K a unitary then cancels against its adjoint.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from qenvs.expressions.deferred import Deferred, symbols_of
from qenvs.expressions.evaluation import evaluate
from qenvs.operators import matrices, trees
from qenvs.operators.adjoints import is_unitary_tree
from qenvs.operators.scalars import only_where
from qenvs.operators.sites import Sites
from qenvs.operators.tensor import Sparse, Tensor

Coefficient = Tensor | Deferred | complex
_MOST_TERMS = 64


class _Unitary(NamedTuple):
    name: Hashable
    adjoint: Hashable  # the name of that
    sites: Sites


_Word = tuple[_Unitary, ...]
_Terms = list[tuple[Coefficient, _Word]]


class _Entangled(Exception):
    """A sparse factor would have to pass a unitary on the same systems."""


def excesses(kraus: Sequence[Tensor]) -> list[Coefficient] | None:
    """Σ K†K is the identity wherever all these are 0. None if it cannot be expanded."""
    total: dict[_Word, Coefficient] = {(): -1}
    try:
        for operator in kraus:
            terms = _expanded(_without_outer_unitaries(trees.tree_of(operator)))
            for a, left in terms:
                for b, right in terms:
                    _require_apart(a, left + right)
                    _require_apart(b, left)
                    word = _joined(_adjoint(left), right)
                    product = (a.dag() if isinstance(a, Tensor) else a.conjugate()) * b
                    total[word] = total.get(word, 0) + product
    except _Entangled:
        return None
    return list(total.values())


def _without_outer_unitaries(tree: trees.Tree) -> trees.Tree:
    """A unitary that acts last drops out of K†K."""
    factors = list(trees.product(tree).factors)
    while len(factors) > 1 and is_unitary_tree(factors[0]):
        factors.pop(0)
    return trees.Product(tuple(factors))


def _expanded(tree: trees.Tree) -> _Terms:
    match tree:
        case trees.Exponential(exponent) if is_unitary_tree(tree):
            return [(1, (_Unitary(_name(exponent), _name(-exponent), exponent.sites),))]
        case trees.Leaf(operator) if operator.opaque is None:
            return [(operator, ())]
        case trees.Sum(parts):
            return [term for part in parts for term in _expanded(part)]
        case trees.Scaled(factor, inner, is_choice):
            weight = factor if symbols_of(factor) else complex(evaluate([factor], {})[0])
            return [
                (only_where(weight, a) if is_choice else weight * a, word)
                for a, word in _expanded(inner)
            ]
        case trees.Product(parts):
            terms: _Terms = [(1, ())]
            for following in map(_expanded, parts):
                if len(terms) * len(following) > _MOST_TERMS:
                    raise _Entangled
                terms = [_times(first, second) for first in terms for second in following]
            return terms
    raise _Entangled


def _times(
    first: tuple[Coefficient, _Word], second: tuple[Coefficient, _Word]
) -> tuple[Coefficient, _Word]:
    _require_apart(second[0], first[1])
    return first[0] * second[0], _joined(first[1], second[1])


def _require_apart(coefficient: Coefficient, word: _Word) -> None:
    touched = matrices.trimmed(coefficient) if word and isinstance(coefficient, Tensor) else None
    if touched is None or _is_number(touched):
        return
    if any(site in unitary.sites for unitary in word for site in touched.sites):
        raise _Entangled


def _is_number(operator: Tensor) -> bool:
    """Whether it is a multiple of the identity."""
    diagonals = (matrix.diagonal() for matrix in operator.terms.values())
    return trees.is_surely_diagonal(operator) and all((d == d[0]).all() for d in diagonals)


def _name(exponent: Tensor) -> Hashable:
    """Equal for equal exponents, however often they are written."""

    def entries(matrix: Sparse) -> bytes:
        tidy = matrix.sorted_indices()
        return b"".join(part.tobytes() for part in (tidy.indptr, tidy.indices, tidy.data + 0.0))

    return exponent.sites, frozenset((id(a), entries(m)) for a, m in exponent.terms.items())


def _adjoint(word: _Word) -> _Word:
    return tuple(_Unitary(each.adjoint, each.name, each.sites) for each in reversed(word))


def _joined(left: _Word, right: _Word) -> _Word:
    while left and right and left[-1].adjoint == right[0].name:
        left, right = left[:-1], right[1:]
    return left + right
