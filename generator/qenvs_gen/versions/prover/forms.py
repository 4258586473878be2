"""Normal forms: exact polynomials in atoms, some of which do not commute.

Whatever has no rule here becomes an atom named by its function and its arguments' forms. So equal
forms always mean equal values, while equal values may still have different forms.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

_MOST_PRODUCTS = 40_000  # of terms; a larger product stays unexpanded
LONGEST_WORD = 64  # letters; so does a longer one
_SHORT_WORD, _MOST_LONG_PRODUCTS = 6, 64  # each X of a Pauli product doubles its terms
_serials = itertools.count()


class Unprovable(Exception):
    """The spec does something that has no normal form here."""


class Support(NamedTuple):
    """Where a letter acts. `member` counts from 0, and None stands for the whole system."""

    system: int
    member: Form | None = None


class Atom:
    """`name(*parts)`. With `sites` it is a letter: an operator or a state, which may not commute.

    An empty tuple of sites stands for all of them. Equal atoms are one object.
    """

    __slots__ = ("free", "name", "parts", "serial", "sites")
    _known: dict[Hashable, Atom] = {}
    name: str
    parts: tuple[Any, ...]
    sites: tuple[Support, ...] | None
    free: frozenset[Atom]  # the symbols that it depends on
    serial: int

    def __new__(cls, name: str, *parts: Any, sites: tuple[Support, ...] | None = None) -> Atom:
        if (key := (name, parts, sites)) not in cls._known:
            made = cls._known[key] = super().__new__(cls)
            made.name, made.parts, made.sites, made.serial = name, parts, sites, next(_serials)
            made.free = frozenset([made]) if name == "symbol" else free_in((parts, sites))
            if name == "sum":
                made.free -= {parts[0]}
        return cls._known[key]


Monomial = frozenset[tuple[Atom, Fraction]]  # numbers and their powers
Word = tuple[Atom, ...]  # letters, in the order of their product
Term = tuple[Monomial, Word]


class Form:
    """A sum of weight × monomial × word."""

    __slots__ = ("_hash", "terms")

    def __init__(self, weighted: Iterable[tuple[Term, Fraction]] = ()) -> None:
        total: dict[Term, Fraction] = {}
        for term, weight in weighted:
            total[term] = total.get(term, 0) + weight
        self.terms = {term: weight for term, weight in total.items() if weight}
        self._hash = hash(frozenset(self.terms.items()))

    @staticmethod
    def of(value: Atom | Fraction | int, power: Fraction | int = 1) -> Form:
        if not isinstance(value, Atom):
            return Form([((frozenset(), ()), Fraction(value))])
        if value.sites is not None:
            return Form([((frozenset(), (value,)), Fraction(1))])
        return reduced({value: Fraction(power)})

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Form) and self.terms == other.terms

    def __add__(self, other: Form | int) -> Form:
        other = other if isinstance(other, Form) else Form.of(other)
        return Form([*self.terms.items(), *other.terms.items()])

    def __neg__(self) -> Form:
        return self * -1

    def __sub__(self, other: Form | int) -> Form:
        return self + -other

    def __mul__(self, other: Form | Fraction | int) -> Form:
        if not isinstance(other, Form):
            return Form((term, weight * other) for term, weight in self.terms.items())
        if _is_too_large(self, other):
            return self.atom("product", other)
        pairs = itertools.product(self.terms.items(), other.terms.items())
        return Form(
            ((monomial, word), a * b * c * d)
            for ((m, v), a), ((n, w), b) in pairs
            for (monomial, _), c in _product(m, n).terms.items()
            for word, d in _ordered(v + w)
        )

    def atom(self, name: str, *others: Any) -> Form:
        """An unknown function of it; unless all are numbers, a letter that commutes with none."""
        is_number = all(isinstance(x, Form) and x.is_number for x in (self, *others))
        return Form.of(Atom(name, self, *others, sites=None if is_number else ()))

    def each(self) -> Iterator[tuple[Form, Word]]:
        """Each term, as a number and a word."""
        return ((Form([((m, ()), weight)]), word) for (m, word), weight in self.terms.items())

    @property
    def is_number(self) -> bool:
        return not any(word for _, word in self.terms)

    @property
    def rational(self) -> Fraction | None:
        if self.terms.keys() <= {(frozenset(), ())}:
            return sum(self.terms.values(), Fraction(0))
        return None

    @property
    def leading(self) -> Fraction:
        """The weight of a term that is chosen alike in all its multiples."""

        def order(term: Term) -> Any:
            return sorted((atom.serial, power) for atom, power in term[0])

        return self.terms[max(self.terms, key=order)]

    @property
    def normalised(self) -> Form:
        """The one form that stands for all its positive multiples."""
        return self * (1 / abs(self.leading))

    @property
    def atoms(self) -> Iterator[Atom]:
        for monomial, word in self.terms:
            yield from (*(atom for atom, _ in monomial), *word)


def _is_too_large(left: Form, right: Form) -> bool:
    """Whether their product is better left unexpanded."""
    pairs = len(left.terms) * len(right.terms)
    if pairs > _MOST_PRODUCTS or left.is_number or right.is_number:
        return pairs > _MOST_PRODUCTS
    words = [max((word for _, word in side.terms), key=len) for side in (left, right)]
    if any(letter.name == "product" for word in words for letter in word):
        return True
    length = len(words[0]) + len(words[1])
    return length > LONGEST_WORD or (length > _SHORT_WORD and pairs > _MOST_LONG_PRODUCTS)


def total(forms: Iterable[Form]) -> Form:
    return Form(term for form in forms for term in form.terms.items())


def product(forms: Iterable[Form]) -> Form:
    return functools.reduce(Form.__mul__, forms, ONE)


def free_in(value: Any) -> frozenset[Atom]:
    if isinstance(value, Atom):
        return value.free
    if isinstance(value, Form):
        value = tuple(value.atoms)
    elif dataclasses.is_dataclass(value):
        value = tuple(vars(value).values())
    return frozenset().union(*map(free_in, value if isinstance(value, tuple) else ()))


def reduced(powers: dict[Atom, Fraction]) -> Form:
    """A product of powers of numbers, with what is known of each kind of atom worked in."""
    kept, factors = {}, []
    for atom, power in powers.items():
        if atom is IMAGINARY:
            factors.append(Form.of((-1) ** (power // 2 % 2)))
            power %= 2
        elif atom.name == "positive" and power:  # 1 or 0
            if powers.get(Atom("positive", -atom.parts[0])):
                return ZERO
            power = Fraction(1)
        elif atom.name == "prime":
            factors.append(Form.of(Fraction(atom.parts[0]) ** (power // 1)))
            power %= 1
        elif atom.name == "base" and power >= 1:
            factors += [atom.parts[0]] * (power // 1)
            power %= 1
        if power:
            kept[atom] = power
    return functools.reduce(
        Form.__mul__, factors, Form([((frozenset(kept.items()), ()), Fraction(1))])
    )


@functools.lru_cache(maxsize=2**16)
def _product(left: Monomial, right: Monomial) -> Form:
    if not left or not right:
        return Form([((left | right, ()), Fraction(1))])
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers.get(atom, 0) + power
    return reduced(powers)


@functools.lru_cache(maxsize=2**16)
def commute(first: Atom, second: Atom) -> bool:
    """Whether two letters surely do."""
    if first.name == second.name == "member" and first.parts == second.parts:
        return True  # the same operator, be it of one system or of two
    if not first.sites or not second.sites:
        return False
    return all(_are_apart(a, b) for a in first.sites for b in second.sites)


def _are_apart(first: Support, second: Support) -> bool:
    if first.system != second.system:
        return True
    if first.member is None or second.member is None:
        return False
    return bool((first.member - second.member).rational)


@functools.lru_cache(maxsize=2**16)
def _ordered(word: Word) -> tuple[tuple[Word, Fraction], ...]:
    """With |i⟩⟨j| of one site multiplied out, and commuting letters in a fixed order."""
    for k, letter in enumerate(word):
        blocker = next((j for j in range(k + 1, len(word)) if not commute(letter, word[j])), None)
        if blocker is not None and (joined := _joined(letter, word[blocker])) is not None:
            before, after = word[:k] + word[k + 1 : blocker], word[blocker + 1 :]
            parts = joined.terms.items()
            found = ((w, c * d) for (_, m), c in parts for w, d in _ordered(before + m + after))
            return tuple(found)
    left, made = list(word), []
    while left:
        ready = [a for k, a in enumerate(left) if all(commute(b, a) for b in left[:k])]
        made.append(min(ready, key=lambda letter: letter.serial))
        left.remove(made[-1])
    return ((tuple(made), Fraction(1)),)


def dyad(sites: tuple[Support, ...], size: int | None, row: Any, column: Any) -> Form:
    """|row⟩⟨column|, where a ket has no column and a bra no row. `size` is None unless small."""
    if row is None and column is None:
        return ONE
    if size and row == column == ZERO:  # the projectors add up to 1, so one of them is spare
        return ONE - total(dyad(sites, size, Form.of(k), Form.of(k)) for k in range(1, size))
    return Form.of(Atom("dyad", size, row, column, sites=sites))


def _joined(first: Atom, second: Atom) -> Form | None:
    if not first.name == second.name == "dyad" or first.sites != second.sites:
        return None
    (size, row, inner), (other_size, other, column) = first.parts, second.parts
    if size != other_size or (inner is None) != (other is None):
        return None
    gap = 0 if inner is None else (inner - other).rational
    if gap is None:
        return None
    return ZERO if gap else dyad(first.sites or (), size, row, column)


IMAGINARY, ZERO, ONE = Atom("i"), Form.of(0), Form.of(1)
