"""Operators and kets: sums of sparse matrices with deferred coefficients."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy import sparse

from qenvs.expressions import deferred
from qenvs.expressions.deferred import Deferred, Symbol, is_scalar
from qenvs.expressions.evaluation import NUMPY, Backend, Bindings, evaluate
from qenvs.operators import dense
from qenvs.operators.sites import Sites, dimension, joined, names, without
from qenvs.support import limits

Kind = Literal["operator", "ket", "bra"]
Sparse: TypeAlias = sparse.csr_array
_SUMMED_UP_TO = 100_000  # entries of all terms together, when each is made dense
# In a larger space, a product of unitaries whose rows would be wider stays a product.
_MULTIPLIED_UP_TO, _WIDEST_ROW = 1_024, 16
_ADJOINT: dict[Kind, Kind] = {"operator": "operator", "ket": "bra", "bra": "ket"}
_PRODUCT: dict[tuple[Kind, Kind], Kind] = {
    ("operator", "operator"): "operator",
    ("operator", "ket"): "ket",
    ("bra", "operator"): "bra",
    ("ket", "bra"): "operator",
    ("bra", "ket"): "operator",
}


@dataclass(frozen=True, eq=False)
class Tensor:
    """An operator, ket or bra.

    It is stored on the `sites` it touches, and an operator is the identity on the rest of `space`;
    a plain matrix has no sites. Its value is the sum of coefficient × matrix over `terms` (the
    key None stands for 1), or else `opaque`: a dense array whose structure is unknown ahead.
    """

    kind: Kind
    size: int
    terms: Mapping[Deferred | None, Sparse] = field(default_factory=dict)
    sites: Sites = ()
    space: Sites = ()
    opaque: Deferred | None = None
    rounding: float = float(np.finfo(float).eps)  # of the numbers that it was made from
    # How an opaque value came about, as far as that can show it to be unitary.
    factors: tuple[Tensor, ...] = ()
    exponent: Tensor | None = None
    summands: tuple[Tensor, ...] = ()  # of a sum of terms on different sites, each on its own

    __array_ufunc__ = None

    @staticmethod
    def of(matrix: Any, kind: Kind = "operator", sites: Sites = (), space: Sites = ()) -> Tensor:
        stored = Sparse(matrix, dtype=complex)
        stored.eliminate_zeros()
        return Tensor(kind, max(stored.shape), {None: stored}, sites, space or sites)

    @property
    def shape(self) -> tuple[int, int]:
        return (1 if self.kind == "bra" else self.size, 1 if self.kind == "ket" else self.size)

    @property
    def symbols(self) -> frozenset[Symbol]:
        return deferred.symbols_of(self.opaque, *self.terms)

    @property
    def is_constant(self) -> bool:
        return self.opaque is None and all(atom is None for atom in self.terms)

    @property
    def matrix(self) -> Sparse:
        """The value of a constant tensor, on its own sites."""
        if not self.is_constant:
            raise TypeError(f"This must be constant, but it holds {self.as_node()!r}.")
        return self.at({})

    def at(self, bindings: Bindings) -> Sparse:
        """The value for the given symbols."""
        if self.opaque is not None:
            return Sparse(evaluate([self.opaque], bindings)[0])
        weights = evaluate([1 if atom is None else atom for atom in self.terms], bindings)
        scaled = [complex(w) * m for w, m in zip(weights, self.terms.values(), strict=True)]
        return functools.reduce(operator.add, scaled) if scaled else self._zero()

    def _zero(self) -> Sparse:
        return Sparse(self.shape, dtype=complex)

    def as_node(self) -> Deferred:
        """The dense value, as one deferred array."""
        if self.opaque is not None:
            return self.opaque
        atoms = tuple(atom for atom in self.terms if atom is not None)

        def summed(backend: Backend, *weights: Any) -> Any:
            dense.refuse_dense(min(self.shape))
            if len(atoms) > 2 and len(atoms) * math.prod(self.shape) > _SUMMED_UP_TO:
                return self._gathered(backend, weights)
            total = backend.xp.asarray(self.terms.get(None, self._zero()).toarray())
            for atom, weight in zip(atoms, weights, strict=True):
                total = total + weight * backend.xp.asarray(self.terms[atom].toarray())
            return total

        parts = self.terms.get(None, self._zero()), tuple(self.terms[atom] for atom in atoms)
        return deferred.node("array", atoms, dense.Combined(*parts, summed))

    def as_opaque(self) -> Tensor:
        if self.opaque is not None:
            return self
        return self.with_terms([], opaque=self.as_node(), factors=(self,))

    def _gathered(self, backend: Backend, weights: Iterable[Any]) -> Any:
        """The dense value, without a dense constant for each term."""
        xp, remaining = backend.xp, iter(weights)
        factors = xp.stack([1.0 if atom is None else next(remaining) for atom in self.terms])
        rows = sparse.vstack([m.reshape(1, -1) for m in self.terms.values()], format="csr")
        used, columns = np.unique(rows.indices, return_inverse=True)
        table = Sparse((rows.data, columns, rows.indptr), (len(factors), len(used) + 1)).toarray()
        places = np.full(rows.shape[1], len(used))
        places[used] = np.arange(len(used))
        return (factors[:, None] * table).sum(axis=0)[places.reshape(self.shape)]

    def through(self, function: Callable[..., Any], *others: Any, **changes: Any) -> Tensor:
        """`function(backend, own dense value, *others)`: now if all are constant, else later."""
        args = [
            value.as_node() if isinstance(value, Tensor) else value for value in (self, *others)
        ]
        if self.is_constant and all(map(_is_constant, others)):
            value = Sparse(function(NUMPY, *evaluate(args, {})), dtype=complex)
            return self.with_terms([(1, value)], **changes)
        result = deferred.node("array", deferred.apply("arguments", *args).args, function)
        return self.with_terms([], opaque=result, **changes)

    def with_terms(self, weighted: Iterable[tuple[Any, Sparse]], **changes: Any) -> Tensor:
        """The sum of coefficient × matrix over `weighted`, placed like this tensor."""
        terms: dict[Deferred | None, Sparse] = {}
        for coefficient, matrix in weighted:
            for atom, weight in deferred.parts(coefficient).items():
                if weight != 0:
                    scaled = matrix if weight == 1 else matrix * complex(weight)
                    terms[atom] = terms[atom] + scaled if atom in terms else scaled
        limits.refuse_above(len(terms), limits.OPERATOR_TERMS, "This operator has {} terms")
        changes = {"factors": (), "exponent": None, "summands": ()} | changes
        return replace(self, terms={a: m for a, m in terms.items() if m.nnz}, **changes)

    def weighted(self) -> list[tuple[Any, Sparse]]:
        return [(1 if atom is None else atom, matrix) for atom, matrix in self.terms.items()]

    def local_summands(self) -> tuple[Tensor, ...]:
        """Operators on few sites that add up to this one."""
        return self.summands or (self,)

    def on(self, sites: Sites) -> Tensor:
        """The same value, stored on `sites` in their order."""
        if sites == self.sites:
            return self
        size = dimension(sites)
        if not self.sites:
            if self.size != size:
                raise ValueError(
                    f"A {self.shape[0]} × {self.shape[1]} matrix does not fit {names(sites)}, "
                    f"with {size} states."
                )
            return replace(self, sites=sites, space=sites, summands=())
        if extra := without(self.sites, sites):
            raise ValueError(
                f"This involves {names(extra)}, but must live on {names(sites)} alone."
            )
        rest = without(sites, self.sites)
        if rest and self.kind != "operator":
            raise ValueError(
                f"This state leaves {names(rest)} undetermined (as a degenerate eigenstate would). "
                "Join one state per system with tensor(...)."
            )
        placing = dense.Placed(self.sites, sites, replace(self, size=size).shape)
        placed = {"size": size, "sites": sites, "space": joined(sites, self.space)}
        if self.opaque is not None:
            return self.through(placing, factors=(self,), **placed)
        refuse_entries(dimension(rest) * sum(matrix.nnz for matrix in self.terms.values()))
        identity, (rows, columns) = sparse.eye_array(dimension(rest)), placing.order()
        spread = ((c, sparse.kron(m, identity, format="csr")) for c, m in self.weighted())
        terms = ((c, m[rows][:, columns]) for c, m in spread)
        return self.with_terms(terms, summands=self.local_summands() if rest else (), **placed)

    def substituted(self, replacements: Mapping[Symbol, Deferred]) -> Tensor:
        terms = ((deferred.substituted(c, replacements), m) for c, m in self.weighted())
        return self.with_terms(terms, opaque=deferred.substituted(self.opaque, replacements))

    def identity(self) -> Tensor:
        unit = sparse.eye_array(self.size, dtype=complex, format="csr")
        return self.with_terms([(1, unit)], opaque=None)

    def dag(self) -> Tensor:
        kind = _ADJOINT[self.kind]
        if self.opaque is not None:
            return self.through(dense.adjoint, kind=kind, factors=(self,))
        flipped = ((deferred.conjugate(a), m.conj().T.tocsr()) for a, m in self.terms.items())
        return self.with_terms(flipped, kind=kind, summands=tuple(s.dag() for s in self.summands))

    def trace(self) -> Any:
        """The trace over its own sites."""
        if self.opaque is not None:
            return deferred.node("array", (self.opaque,), lambda b, m: b.xp.trace(m))
        return deferred.combination((complex(m.trace()), c) for c, m in self.weighted())

    def __add__(self, other: Any) -> Any:
        if is_scalar(other) and self.kind == "operator":
            other = self.identity() * other
        elif isinstance(other, int | float) and other == 0:
            return self
        if not isinstance(other, Tensor) or other.kind != self.kind:
            hint = " dm(ket) makes an operator of a ket." if isinstance(other, Tensor) else ""
            raise TypeError(f"Cannot add {describe(self)} and {describe(other)}.{hint}")
        left, right = _aligned(self, other)
        if left.opaque is not None or right.opaque is not None:
            return left.through(dense.added, right)
        is_local = self.kind == "operator" and bool(self.sites) and bool(other.sites)
        summands = (*self.local_summands(), *other.local_summands()) if is_local else ()
        return left.with_terms(left.weighted() + right.weighted(), summands=_gathered(summands))

    def __mul__(self, other: Any) -> Any:
        if is_scalar(other):
            if self.opaque is not None:
                return self.through(dense.scaled, other)
            scaled = ((c * other, m) for c, m in self.weighted())
            return self.with_terms(scaled, summands=tuple(s * other for s in self.summands))
        if not isinstance(other, Tensor) or (self.kind, other.kind) not in _PRODUCT:
            hint = " Join states with tensor(a, b)." if self.kind == "ket" else ""
            raise TypeError(f"Cannot multiply {describe(self)} by {describe(other)}.{hint}")
        if (kept_apart := _kept_apart(self, other)) is not None:
            return kept_apart
        left, right = _aligned(self, other)
        is_number = (left.kind, right.kind) == ("bra", "ket")
        result = {"kind": _PRODUCT[left.kind, right.kind], "size": 1 if is_number else left.size}
        if multiplies_densely(left, right):
            function = dense.multiplied_out if left.kind == "ket" else dense.multiplied
            product = left.through(function, right, factors=(left, right), **result)
        else:
            pairs = _meeting(left, right)
            limits.refuse_above(len(pairs), 10 * limits.OPERATOR_TERMS, "This product has {} terms")
            product = left.with_terms(
                ((c * d, _product(a, b)) for (c, a), (d, b) in pairs), **result
            )
        return product.trace() if is_number else product

    def __pow__(self, exponent: Any) -> Any:
        is_whole = isinstance(exponent, int | float) and exponent >= 0 and exponent % 1 == 0
        if self.kind != "operator" or not is_whole:
            raise TypeError(
                f"Cannot raise {describe(self)} to {describe(exponent)}: "
                "an operator takes whole powers from 0."
            )
        limits.refuse_above(exponent, limits.POWER, "An operator is raised to the power {}")
        return functools.reduce(operator.mul, [self] * int(exponent), self.identity())

    def __truediv__(self, other: Any) -> Any:
        if not is_scalar(other):
            raise TypeError(f"Cannot divide by {describe(other)}; only by a number.")
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> Any:
        raise TypeError(f"Cannot divide by {describe(self)}; only by a number.")

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __bool__(self) -> bool:
        raise TypeError(f"A condition cannot be {describe(self)}.")

    __radd__ = __add__
    __rmul__ = __mul__


def describe(value: Any) -> str:
    """`value` in a few words, for a message."""
    if isinstance(value, Tensor):
        return "an operator" if value.kind == "operator" else f"a {value.kind}"
    if isinstance(value, list | tuple | range):
        return "a list"
    return repr(value)[:80]


def refuse_entries(count: float) -> None:
    limits.refuse_above(count, limits.OPERATOR_ENTRIES, "This operator would have {} entries")


def multiplies_densely(left: Tensor, right: Tensor) -> bool:
    """Whether their product is opaque. Drawing a parameter must not make a valid task too large."""
    if left.opaque is not None or right.opaque is not None:
        return True
    is_drawn = any(s.role in deferred.FIXED_ROLES for s in left.symbols | right.symbols)
    return is_drawn and len(left.terms) * len(right.terms) > limits.OPERATOR_TERMS


def _gathered(summands: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Those on the same sites as one; none, if that leaves only one."""
    by_sites: dict[Sites, Tensor] = {}
    for each in summands:
        earlier = by_sites[each.sites].weighted() if each.sites in by_sites else None
        by_sites[each.sites] = each.with_terms(earlier + each.weighted()) if earlier else each
    return tuple(by_sites.values()) if len(by_sites) > 1 else ()


def _kept_apart(left: Tensor, right: Tensor) -> Tensor | None:
    """A product that is not multiplied out: a layer of gates, or such a layer on a known ket."""
    from qenvs.operators import adjoints, trees

    if left.kind != "operator" or not (left.sites and right.sites):
        return None
    if right.kind == "ket" and left.opaque is not None and not left.symbols and right.is_constant:
        factors = trees.product(trees.tree_of(left)).factors
        operators = [each.operator for each in factors if isinstance(each, trees.Leaf)]
        if len(operators) == len(factors) and all(each.is_constant for each in operators):
            return functools.reduce(lambda ket, each: each * ket, reversed(operators), right)
    if right.kind != "operator" or dimension(left.space) <= _MULTIPLIED_UP_TO:
        return None
    if left.opaque is not None or right.opaque is not None:
        return None
    entries = [sum(m.nnz for m in each.terms.values()) / each.size for each in (left, right)]
    is_large = math.prod(entries) > _WIDEST_ROW and left.sites != right.sites
    if not is_large or not all(adjoints.is_surely_unitary(f, 1e-13) for f in (left, right)):
        return None
    # As opaque values, so that neither is spread over the other's sites.
    left, right = _aligned(*(each.as_opaque() for each in (left, right)))
    return left.through(dense.multiplied, right, factors=(left, right))


def _meeting(left: Tensor, right: Tensor) -> list[tuple[tuple[Any, Sparse], tuple[Any, Sparse]]]:
    """The pairs of their terms whose matrices can have a product other than 0."""
    firsts, seconds = left.weighted(), right.weighted()
    if len(firsts) * len(seconds) <= _MULTIPLIED_UP_TO // 16:
        return list(itertools.product(firsts, seconds))
    columns = sparse.vstack([Sparse(abs(m).sum(axis=0)[None] > 0) for _, m in firsts])
    rows = sparse.vstack([Sparse(abs(m).sum(axis=1)[None] > 0) for _, m in seconds])
    return [(firsts[i], seconds[j]) for i, j in zip(*(columns @ rows.T).nonzero(), strict=True)]


def _is_constant(value: Any) -> bool:
    return value.is_constant if isinstance(value, Tensor) else not isinstance(value, Deferred)


def _product(left: Sparse, right: Sparse) -> Sparse:
    work = int(np.diff(right.indptr)[left.indices].sum(dtype=np.int64))
    refuse_entries(min(work, left.shape[0] * right.shape[1]))
    if work > limits.OPERATOR_ENTRIES and left.shape[1] <= limits.DENSE_DIMENSION:
        return Sparse(left.toarray() @ right.toarray())
    return left @ right


def _aligned(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Both on the same sites; the left one also carries what the result inherits."""
    states = [value for value in (left, right) if value.kind != "operator" and value.sites]
    if states:
        sites = space = functools.reduce(joined, (state.sites for state in states))
    elif left.sites and right.sites:
        sites, space = joined(left.sites, right.sites), joined(left.space, right.space)
    else:
        sites = space = left.space or right.space
        if not sites and left.size != right.size:
            raise ValueError(f"The sizes {left.size} and {right.size} of these matrices differ.")
    rounding = max(left.rounding, right.rounding)
    if left.kind == right.kind == "operator" and not (left.opaque is right.opaque is None):
        left, right = left.as_opaque(), right.as_opaque()  # which keeps each on its own sites
    return replace(left.on(sites), space=space, rounding=rounding), right.on(sites)
