"""Which factors of a product, or terms of a sum, are applied as one."""

import functools
import operator
from dataclasses import dataclass

import numpy as np

from qenvs.operators import trees
from qenvs.operators.layers import DIAGONAL_SIDE
from qenvs.operators.sites import Site, Sites, dimension, joined
from qenvs.operators.tensor import Tensor
from qenvs.operators.trees import Tree

_JOINED_UP_TO = 9  # states; a larger matrix costs more than the pass over the state that it saves


@dataclass(frozen=True)
class _Group:
    parts: tuple[Tree, ...]  # in the order of acting
    sites: frozenset[Site]
    is_diagonal: bool
    is_permutation: bool  # constant, with one entry in each row

    def __add__(self, other: "_Group") -> "_Group":
        return _Group(
            self.parts + other.parts,
            self.sites | other.sites,
            self.is_diagonal and other.is_diagonal,
            self.is_permutation and other.is_permutation,
        )

    def commutes_with(self, other: "_Group") -> bool:
        return self.sites.isdisjoint(other.sites) or (self.is_diagonal and other.is_diagonal)

    def can_take(self, other: "_Group", every: Sites) -> bool:
        both = self + other
        if both.is_permutation or (both.is_diagonal and dimension(both.sites) <= DIAGONAL_SIDE):
            return True
        places = [every.index(site) for site in both.sites]
        are_neighbours = max(places) - min(places) < len(places)
        is_compact = are_neighbours or both.sites in (self.sites, other.sites)
        return is_compact and dimension(both.sites) <= _JOINED_UP_TO


def grouped(tree: trees.Product | trees.Sum, every: Sites) -> list[Tree]:
    """Fewer factors in the order of acting, or fewer terms. Each joins the first that it can."""
    is_product = isinstance(tree, trees.Product)
    parts = tree.factors[::-1] if isinstance(tree, trees.Product) else tree.terms
    groups: list[_Group] = []
    for part in parts:
        is_permutation = is_product and _is_permutation(part)
        own = _Group(
            (part,), frozenset(trees.support(part)), trees.is_diagonal(part), is_permutation
        )
        barriers = [k for k, g in enumerate(groups) if is_product and not g.commutes_with(own)]
        for k in range(max(barriers, default=0), len(groups)):
            if groups[k].can_take(own, every):
                groups[k] += own
                break
        else:
            groups.append(own)
    merged = [_as_one(group.parts, is_product) for group in groups]
    return list(parts) if len(merged) == 1 and not isinstance(merged[0], trees.Leaf) else merged


def _is_permutation(tree: Tree) -> bool:
    if not isinstance(tree, trees.Leaf) or not tree.operator.is_constant:
        return False
    return np.diff(tree.operator.matrix.indptr).max() <= 1


def _as_one(parts: tuple[Tree, ...], is_product: bool) -> Tree:
    """Constant parts are added or multiplied ahead."""
    if len(parts) == 1:
        return parts[0]
    known = [p.operator for p in parts if isinstance(p, trees.Leaf) and p.operator.is_constant]
    if len(known) == len(parts):
        return trees.Leaf(functools.reduce(_followed_by if is_product else operator.add, known))
    return trees.Product(parts[::-1]) if is_product else trees.Sum(parts)


def _followed_by(first: Tensor, second: Tensor) -> Tensor:
    sites = joined(first.sites, second.sites)
    return second.on(sites) * first.on(sites)
