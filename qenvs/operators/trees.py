"""An operator read as the tree that it was written as: products and sums of local parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from qenvs.expressions.deferred import Deferred, in_order
from qenvs.expressions.functions import ops_where
from qenvs.operators import dense
from qenvs.operators.scalars import only_where
from qenvs.operators.sites import Sites, dimension
from qenvs.operators.tensor import Tensor, Term

_PARTIAL = {"divide", "power", "index", *ops_where(lambda row: row.breaks in ("poles", "cuts"))}


@dataclass(frozen=True, eq=False)
class Leaf:
    """A sum of sparse terms, or an opaque operator that cannot be read."""

    operator: Tensor


@dataclass(frozen=True, eq=False)
class Exponential:
    exponent: Tensor  # a sum of sparse terms


@dataclass(frozen=True, eq=False)
class Product:
    factors: tuple["Tree", ...]  # as written, so the last one acts first


@dataclass(frozen=True, eq=False)
class Sum:
    terms: tuple["Tree", ...]


@dataclass(frozen=True, eq=False)
class Scaled:
    """If `is_choice`, the factor is 1 or 0, and 0 also hides a NaN."""

    factor: Deferred
    tree: "Tree"
    is_choice: bool = False


@dataclass(frozen=True, eq=False)
class Selection(Sum):
    """The option at the place `index`. As a sum, it has each option where that is the chosen."""

    index: Deferred
    options: tuple["Tree", ...]


Tree = Leaf | Exponential | Product | Sum | Scaled


def tree_of(operator: Tensor) -> Tree:
    if operator.opaque is not None or operator.is_large_choice:
        return _read(operator.as_node(), operator.with_terms([], opaque=None), False)
    first, *others = map(Leaf, operator.stored_parts())
    return Sum((first, *others)) if others else first


def choice(index: Deferred, options: Sequence[Tree]) -> Selection:
    terms = (Scaled(index == k, option, True) for k, option in enumerate(options))
    return Selection(tuple(terms), index, tuple(options))


def product(*trees: Tree) -> Product:
    nested = (each.factors if isinstance(each, Product) else (each,) for each in trees)
    return Product(tuple(factor for factors in nested for factor in factors))


def _read(value: Deferred, like: Tensor, is_adjoint: bool) -> Tree:
    """`like` is the zero operator on the sites of `value`."""
    function = value.data if value.op == "array" else None

    def read(place: int) -> Tree:
        return _read(value.args[place], like, is_adjoint)

    if isinstance(function, dense.Combined | dense.Exponentiated):
        weighted: list[Term] = [(1, function.constant)]
        weighted += zip(value.args, function.matrices, strict=True)
        linear = like.with_terms(weighted).dag() if is_adjoint else like.with_terms(weighted)
        return Leaf(linear) if isinstance(function, dense.Combined) else Exponential(linear)
    if isinstance(function, dense.Placed) and function.onto == like.sites:
        inner = replace(like, size=dimension(function.sites), sites=function.sites)
        return _read(value.args[0], inner, is_adjoint)
    if function is dense.adjoint:
        return _read(value.args[0], like, not is_adjoint)
    if function is dense.chosen:
        return choice(value.args[0], [read(place) for place in range(1, len(value.args))])
    if function is dense.multiplied:
        return product(read(1), read(0)) if is_adjoint else product(read(0), read(1))
    if function is dense.added:
        nested = (each.terms if type(each) is Sum else (each,) for each in (read(0), read(1)))
        return Sum(tuple(term for terms in nested for term in terms))
    if function in (dense.scaled, dense.kept_if):
        factor = value.args[1].conjugate() if is_adjoint else value.args[1]
        return Scaled(factor, read(0), function is dense.kept_if)
    unread = replace(like, opaque=value)
    return Leaf(unread.dag() if is_adjoint else unread)


def leaves(tree: Tree) -> Iterator[Leaf | Exponential]:
    match tree:
        case Product(parts) | Sum(parts):
            yield from (leaf for part in parts for leaf in leaves(part))
        case Scaled():
            yield from leaves(tree.tree)
        case _:
            yield tree


def written(leaf: Leaf | Exponential) -> Tensor:
    """The operator in a leaf, or the exponent."""
    return leaf.operator if isinstance(leaf, Leaf) else leaf.exponent


def support(tree: Tree) -> Sites:
    """The systems on which it acts, in the order of the space."""
    return tuple(sorted({site for leaf in leaves(tree) for site in written(leaf).sites}))


def is_diagonal(tree: Tree) -> bool:
    return all(is_surely_diagonal(written(leaf)) for leaf in leaves(tree))


def is_surely_diagonal(operator: Tensor) -> bool:
    matrices = (matrix for part in operator.stored_parts() for matrix in part.terms.values())
    return operator.opaque is None and all(
        matrix.count_nonzero() == np.count_nonzero(matrix.diagonal()) for matrix in matrices
    )


def may_be_undefined(*values: Deferred | Tensor | None) -> bool:
    """Whether they hold a function that is not finite everywhere, as a division is."""
    tensors = [value for value in values if isinstance(value, Tensor)]
    nodes = in_order([*values, *(node for each in tensors for node in (each.opaque, *each.terms))])
    return any(n.op in _PARTIAL or (n.op == "whole_power" and n.data < 0) for n in nodes)


def numbers_in(tree: Tree) -> Iterator[Deferred | Tensor]:
    """All that has to be finite for the operator to be, leaving out what a choice hides."""
    match tree:
        case Product(parts) | Sum(parts):
            yield from (number for part in parts for number in numbers_in(part))
        case Scaled(factor, inner, is_choice=True):
            yield from (only_where(factor, number) for number in numbers_in(inner))
        case Scaled(factor, inner):
            yield from (factor, *numbers_in(inner))
        case _:
            yield written(tree)
