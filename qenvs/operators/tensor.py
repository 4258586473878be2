"""Operators and kets: sums of sparse matrices with deferred coefficients."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qenvs.expressions import deferred
from qenvs.expressions.deferred import Deferred, Scalar, Symbol, is_scalar
from qenvs.expressions.evaluation import NUMPY, Backend, Bindings, evaluate
from qenvs.operators import dense
from qenvs.operators.sites import Sites, dimension, joined, names, without
from qenvs.support import limits

Kind = Literal["operator", "ket", "bra"]
Sparse: TypeAlias = sparse.csr_array
Term: TypeAlias = tuple[Scalar, Sparse]  # a coefficient and its matrix
_SUMMED_UP_TO = 100_000  # entries of all terms together, when each is made dense
_SPREAD_UP_TO = 1_024  # states; on more, a sum is kept as its local summands
_ALL_PAIRS_UP_TO = 64  # of the terms in a product
_REMEMBERED_UP_TO = 16  # states
_Method = TypeVar("_Method", bound=Callable[..., Any])
_ADJOINT: dict[Kind, Kind] = {"operator": "operator", "ket": "bra", "bra": "ket"}
_PRODUCT: dict[tuple[Kind, Kind], Kind] = {
    ("operator", "operator"): "operator",
    ("operator", "ket"): "ket",
    ("bra", "operator"): "bra",
    ("ket", "bra"): "operator",
    ("bra", "ket"): "operator",
}


def _remembered(method: _Method) -> _Method:
    """A long circuit on a few qubits asks for the same small sums and products over and over."""
    cached = functools.lru_cache(maxsize=2**13, typed=True)(method)

    def is_small(value: object) -> bool:
        if type(value) is Tensor:
            return value.size <= _REMEMBERED_UP_TO and value.is_constant
        return type(value) in (int, float, complex)

    @functools.wraps(method)
    def remembering(self: Tensor, other: object) -> object:
        return (cached if is_small(self) and is_small(other) else method)(self, other)

    return cast(_Method, remembering)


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
    # How it was written, as far as its terms do not show that.
    summands: tuple[Tensor, ...] = ()  # of a sum of terms on different sites, each on its own
    choice: tuple[Deferred, tuple[Tensor, ...]] | None = None  # an index from 0, and the options

    __array_ufunc__ = None

    @staticmethod
    def of(
        matrix: Sparse | np.ndarray, kind: Kind = "operator", sites: Sites = (), space: Sites = ()
    ) -> Tensor:
        stored = Sparse(matrix, dtype=complex)
        stored.eliminate_zeros()
        return Tensor(kind, max(stored.shape), {None: stored}, sites, space or sites)

    @property
    def shape(self) -> tuple[int, int]:
        return (1 if self.kind == "bra" else self.size, 1 if self.kind == "ket" else self.size)

    @property
    def atoms(self) -> tuple[Deferred, ...]:
        """The deferred values that it is made of."""
        return tuple(each for each in (*self.terms, self.opaque) if each is not None)

    @property
    def symbols(self) -> frozenset[Symbol]:
        return deferred.symbols_of(*self.atoms)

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
        return self.as_choice() if self.is_large_choice else self.as_combination()

    @property
    def is_large_choice(self) -> bool:
        """Whether it is an entry of a list, on so many states that the others are left aside."""
        return self.choice is not None and bool(self.sites) and self.size > dense.SMALL_SIDE

    def as_choice(self) -> Deferred:
        assert self.choice is not None
        index, options = self.choice
        placed = (option.as_opaque().on(self.sites).as_node() for option in options)
        return deferred.node("array", (index, *placed), dense.chosen)

    def as_combination(self) -> Deferred:
        atoms = tuple(atom for atom in self.terms if atom is not None)

        def summed(backend: Backend, *weights: NDArray) -> NDArray:
            dense.refuse_dense(min(self.shape))
            if len(atoms) > 2 and len(atoms) * math.prod(self.shape) > _SUMMED_UP_TO:
                return self._from_table(backend, weights)
            total = backend.xp.asarray(self.terms.get(None, self._zero()).toarray())
            for atom, weight in zip(atoms, weights, strict=True):
                total = total + weight * backend.xp.asarray(self.terms[atom].toarray())
            return total

        parts = self.terms.get(None, self._zero()), tuple(self.terms[atom] for atom in atoms)
        return deferred.node("array", atoms, dense.Combined(*parts, summed))

    def as_opaque(self) -> Tensor:
        if self.opaque is not None:
            return self
        return self.with_terms([], opaque=self.as_node())

    def _from_table(self, backend: Backend, weights: Iterable[NDArray]) -> NDArray:
        """The dense value, without a dense constant for each term."""
        xp, remaining = backend.xp, iter(weights)
        factors = xp.stack([1.0 if atom is None else next(remaining) for atom in self.terms])
        rows = sparse.vstack([m.reshape(1, -1) for m in self.terms.values()], format="csr")
        used, columns = np.unique(rows.indices, return_inverse=True)
        table = Sparse((rows.data, columns, rows.indptr), (len(factors), len(used) + 1)).toarray()
        places = np.full(rows.shape[1], len(used))
        places[used] = np.arange(len(used))
        return (factors[:, None] * table).sum(axis=0)[places.reshape(self.shape)]

    def through(
        self, function: Callable[..., object], *others: Tensor | Scalar, **changes: Any
    ) -> Tensor:
        """`function(backend, own dense value, *others)`: now if all are constant, else later."""
        args = [
            value.as_node() if isinstance(value, Tensor) else value for value in (self, *others)
        ]
        if self.is_constant and all(map(_is_constant, others)):
            value = Sparse(function(NUMPY, *evaluate(args, {})), dtype=complex)
            return self.with_terms([(1, value)], **changes)
        result = deferred.node("array", deferred.apply("arguments", *args).args, function)
        return self.with_terms([], opaque=result, **changes)

    def with_terms(self, weighted: Iterable[Term], **changes: Any) -> Tensor:
        """The sum of coefficient × matrix over `weighted`, placed like this tensor."""
        terms: dict[Deferred | None, Sparse] = {}
        for coefficient, matrix in weighted:
            for atom, weight in deferred.parts(coefficient).items():
                if weight != 0:
                    scaled = matrix if weight == 1 else matrix * complex(weight)
                    terms[atom] = terms[atom] + scaled if atom in terms else scaled
        limits.refuse_above(len(terms), limits.OPERATOR_TERMS, "This operator has {} terms")
        changes = {"summands": (), "choice": None} | changes
        return replace(self, terms={a: m for a, m in terms.items() if m.nnz}, **changes)

    def weighted(self) -> list[Term]:
        return [(1 if atom is None else atom, matrix) for atom, matrix in self.terms.items()]

    def local_summands(self) -> tuple[Tensor, ...]:
        """Operators on few sites that add up to this one."""
        return self.summands or (self,)

    def stored_parts(self) -> tuple[Tensor, ...]:
        """Operators that add up to this one, and whose matrices exist already."""
        return self.summands if self.is_postponed else (self,)

    @property
    def is_postponed(self) -> bool:
        return isinstance(self.terms, _PostponedTerms) and self.terms.sites == self.sites

    def as_sum_of(self, summands: tuple[Tensor, ...]) -> Tensor:
        terms = _PostponedTerms(summands, self.sites)
        limits.refuse_above(len(terms), limits.OPERATOR_TERMS, "This operator has {} terms")
        return replace(self, terms=terms, summands=summands, choice=None)

    def _mapped(
        self, function: Callable[[Tensor], Tensor], of_terms: Callable[[], Tensor]
    ) -> Tensor:
        """A linear `function` of it, which passes into its summands and its options."""
        summands = tuple(map(function, self.summands))
        result = self.as_sum_of(summands) if self.is_postponed else of_terms()
        choice = self.choice and (self.choice[0], tuple(map(function, self.choice[1])))
        return replace(result, summands=summands, choice=choice)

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
            return self.with_terms(self.weighted(), sites=sites, space=sites)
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
        if rest and self.opaque is None and size > _SPREAD_UP_TO:
            placed = replace(self, size=size, sites=sites, space=joined(sites, self.space))
            return placed.as_sum_of(self.local_summands())
        return self._spread(sites)

    def _spread(self, sites: Sites) -> Tensor:
        size, rest = dimension(sites), without(sites, self.sites)
        placing = dense.Placed(self.sites, sites, replace(self, size=size).shape)
        placed = {"size": size, "sites": sites, "space": joined(sites, self.space)}
        if self.opaque is not None:
            return self.through(placing, **placed)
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
            return self.through(dense.adjoint, kind=kind)

        def flipped() -> Tensor:
            terms = ((deferred.conjugate(a), m.conj().T.tocsr()) for a, m in self.terms.items())
            return self.with_terms(terms, kind=kind)

        return self._mapped(Tensor.dag, flipped)

    def trace(self) -> Scalar:
        """The trace over its own sites."""
        if self.opaque is not None:
            return deferred.node("array", (self.opaque,), lambda b, m: b.xp.trace(m))
        return deferred.combination((complex(m.trace()), c) for c, m in self.weighted())

    @_remembered
    def __add__(self, other: Tensor | Scalar) -> Tensor:
        if is_scalar(other) and self.kind == "operator":
            other = self.stored_parts()[0].identity() * other
        elif isinstance(other, int | float) and other == 0:
            return self
        if not isinstance(other, Tensor) or other.kind != self.kind:
            hint = " dm(ket) makes an operator of a ket." if isinstance(other, Tensor) else ""
            raise TypeError(f"Cannot add {describe(self)} and {describe(other)}.{hint}")
        left, right = _aligned(self, other)
        if left.opaque is not None or right.opaque is not None:
            return left.through(dense.added, right)
        is_local = self.kind == "operator" and bool(self.sites) and bool(other.sites)
        summands = _by_sites(self.local_summands() + other.local_summands()) if is_local else ()
        if len(summands) > 1 and left.size > _SPREAD_UP_TO:
            return left.as_sum_of(summands)
        terms = left.weighted() + right.weighted()
        return left.with_terms(terms, summands=summands if len(summands) > 1 else ())

    @overload
    def __mul__(self, other: Scalar) -> Tensor: ...
    @overload
    def __mul__(self, other: Tensor) -> Any: ...  # a number if they are a bra and a ket
    @_remembered
    def __mul__(self, other: Tensor | Scalar) -> Tensor | Scalar:
        if not isinstance(other, Tensor) and is_scalar(other):
            if self.opaque is not None:
                return self.through(dense.scaled, other)
            return self._mapped(
                lambda part: part * other,
                lambda: self.with_terms((c * other, m) for c, m in self.weighted()),
            )
        if not isinstance(other, Tensor) or (self.kind, other.kind) not in _PRODUCT:
            hint = " Join states with tensor(a, b)." if self.kind == "ket" else ""
            raise TypeError(f"Cannot multiply {describe(self)} by {describe(other)}.{hint}")
        from qenvs.operators.layers import layered  # which needs this class's arithmetic

        if (product := layered(self, other)) is not None:
            return product
        left, right = _aligned(self, other)
        is_number = (left.kind, right.kind) == ("bra", "ket")
        result = {"kind": _PRODUCT[left.kind, right.kind], "size": 1 if is_number else left.size}
        if multiplies_densely(left, right):
            function = dense.multiplied_out if left.kind == "ket" else dense.multiplied
            product = left.through(function, right, **result)
        else:
            pairs = _meeting(left, right)
            limits.refuse_above(len(pairs), 10 * limits.OPERATOR_TERMS, "This product has {} terms")
            product = left.with_terms(
                ((c * d, _product(a, b)) for (c, a), (d, b) in pairs), **result
            )
        return product.trace() if is_number else product

    def __pow__(self, exponent: float) -> Tensor:
        is_whole = isinstance(exponent, int | float) and exponent >= 0 and exponent % 1 == 0
        if self.kind != "operator" or not is_whole:
            raise TypeError(
                f"Cannot raise {describe(self)} to {describe(exponent)}: "
                "an operator takes whole powers from 0."
            )
        limits.refuse_above(exponent, limits.POWER, "An operator is raised to the power {}")
        return functools.reduce(operator.mul, [self] * int(exponent), self.identity())

    def __truediv__(self, other: Scalar) -> Tensor:
        if not is_scalar(other):
            raise TypeError(f"Cannot divide by {describe(other)}; only by a number.")
        return self * (1 / other)

    def __rtruediv__(self, other: Scalar) -> NoReturn:
        raise TypeError(f"Cannot divide by {describe(self)}; only by a number.")

    def __sub__(self, other: Tensor | Scalar) -> Tensor:
        return self + -other

    def __rsub__(self, other: Tensor | Scalar) -> Tensor:
        return -self + other

    def __neg__(self) -> Tensor:
        return self * -1

    def __pos__(self) -> Tensor:
        return self

    def __bool__(self) -> bool:
        raise TypeError(f"A condition cannot be {describe(self)}.")

    __radd__ = __add__
    __rmul__ = __mul__


class _PostponedTerms(Mapping[Deferred | None, Sparse]):
    """Those of a sum on many states. Its matrices on `sites` are formed when one is first read."""

    def __init__(self, summands: tuple[Tensor, ...], sites: Sites) -> None:
        self.summands, self.sites = summands, sites
        self._atoms = dict.fromkeys(atom for each in summands for atom in each.terms)

    def __iter__(self) -> Iterator[Deferred | None]:
        return iter(self._atoms)

    def __len__(self) -> int:
        return len(self._atoms)

    def __getitem__(self, atom: Deferred | None) -> Sparse:
        return self._matrices[atom]

    @functools.cached_property
    def _matrices(self) -> dict[Deferred | None, Sparse]:
        def added(left: Tensor, right: Tensor) -> Tensor:
            sites = joined(left.sites, right.sites)
            left, right = (e if e.sites == sites else e._spread(sites) for e in (left, right))
            return left.with_terms(left.weighted() + right.weighted())

        # In this order most of the partial sums stay small.
        total = functools.reduce(added, sorted(self.summands, key=lambda each: max(each.sites)))
        total = total if total.sites == self.sites else total._spread(self.sites)
        return {atom: total.terms.get(atom, total._zero()) for atom in self._atoms}


def describe(value: object) -> str:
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


def _by_sites(summands: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Those on the same sites as one."""
    by_sites: dict[Sites, Tensor] = {}
    for each in summands:
        earlier = by_sites[each.sites].weighted() if each.sites in by_sites else None
        by_sites[each.sites] = each.with_terms(earlier + each.weighted()) if earlier else each
    return tuple(by_sites.values())


def _meeting(left: Tensor, right: Tensor) -> list[tuple[Term, Term]]:
    """The pairs of their terms whose matrices can have a product other than 0."""
    firsts, seconds = left.weighted(), right.weighted()
    if len(firsts) * len(seconds) <= _ALL_PAIRS_UP_TO:
        return list(itertools.product(firsts, seconds))
    columns = sparse.vstack([Sparse(abs(m).sum(axis=0)[None] > 0) for _, m in firsts])
    rows = sparse.vstack([Sparse(abs(m).sum(axis=1)[None] > 0) for _, m in seconds])
    return [(firsts[i], seconds[j]) for i, j in zip(*(columns @ rows.T).nonzero(), strict=True)]


def _is_constant(value: object) -> bool:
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
