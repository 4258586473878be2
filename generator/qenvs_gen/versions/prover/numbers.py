"""The language's functions of numbers, on normal forms."""

import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

from qenvs.expressions.deferred import FIXED_ROLES
from qenvs.expressions.functions import FUNCTIONS
from qenvs.expressions.spans import Interval
from qenvs_gen.versions.prover.complex_typed import ComplexTyped, as_written, causes_of
from qenvs_gen.versions.prover.forms import (
    IMAGINARY,
    ONE,
    ZERO,
    Atom,
    Form,
    Monomial,
    free_in,
    product,
    total,
)

I, PI = Form.of(IMAGINARY), Form.of(Atom("pi"))  # noqa: E741
_NEVER_NEGATIVE = {"pi", "prime", "positive", "abs"}
_REAL = {*_NEVER_NEGATIVE, "symbol", "min", "max", "nominal", "purity", "entropy", "eigenvalue"}
_REAL |= {name for name, row in FUNCTIONS.items() if row.is_real or not row.of_rectangle}
RUNNING = {"control", "previous", "time", "step", "measured", "before", "outcome", "draw"}
RUNNING |= {"variable", "former"}
_MOST_EXPANDED = 64  # whole power
_SMALLEST = Fraction(math.ulp(0.0))


def symbol(role: str, name: Hashable) -> Form:
    return Form.of(Atom("symbol", role, name))


def number(value: complex) -> Form:
    """As it is written, so 0.1 is one tenth."""
    real, imag = (Fraction(repr(part + 0)) for part in (value.real, value.imag))
    form = Form.of(real) + I * imag
    return as_written(form, repr(value)) if isinstance(value, complex) else form


def is_running(value: Any) -> bool:
    """Whether it waits for an episode."""
    return any(atom.parts[0] in RUNNING for atom in free_in(value))


def _has_only_real_roots(value: Any) -> bool:
    """The root of a negative parameter or draw is complex; that of a control has no value."""
    roles = {atom.parts[0] for atom in free_in(value)}
    return not roles.difference(FIXED_ROLES).isdisjoint(RUNNING)


class Numbers:
    """Functions that use what is `known` never to be negative, and list what they rely on.

    A condition is a form that is 1 where it holds, and 0 elsewhere.
    """

    def __init__(self, known: frozenset[Form] = frozenset()) -> None:
        self.known = known
        self.guard = ONE  # the condition under which the present expression is evaluated
        self.needs: set[tuple[Form, Form]] = set()  # conditions, each with its guard
        self.facts: set[Form] = set()  # what a valid task never has below 0
        # A function of the table that is not listed here is an atom, equal only to itself.
        self.identities: dict[str, Callable[[Form], Form]] = {
            **{name: getattr(self, name) for name in ("sqrt", "exp", "sin", "cos", "abs", "floor")},
            "sign": lambda value: self.positive(value) - self.positive(-value),
            "conj": self.conjugate,
        }

    @contextmanager
    def guarded(self, condition: Form) -> Iterator[None]:
        """What is evaluated meanwhile is evaluated only where `condition` holds."""
        outer, self.guard = self.guard, self.guard * condition
        yield
        self.guard = outer

    def need(self, condition: Form) -> None:
        if condition != ONE and self.guard != ZERO:
            self.needs.add((self.guard, condition))

    def assume(self, value: Form, strictly: bool = False) -> None:
        """That it is not negative, without which the task is refused."""
        if (known := value.rational) is not None and known >= 0 and (known or not strictly):
            return
        # A variable has another value in each stage, so what holds in one is no fact.
        is_steady = all(atom.parts[0] != "variable" for atom in free_in(value))
        if self.guard == ONE and value.rational is None and is_steady:
            # What is above 0 is at least the smallest float.
            self.facts.add(value.normalised - Form.of(_SMALLEST if strictly else 0))
        self.need(self.positive(value) if strictly else ONE - self.positive(-value))

    def defined(self, name: str, *arguments: Any) -> None:
        """That a function has a value for these arguments; constants have been tried by `check`."""
        if free_in(arguments) or self.guard != ONE:
            self.need(Form.of(Atom("defined", name, *arguments)))

    def ordered(self, value: Form) -> Form:
        """What an operation on real numbers reads of it.

        A plain number must be of real type, and of a running one the real part counts.
        """
        if not (causes := causes_of(value)):
            return value
        for cause in () if is_running(value) else causes:
            self.need(ONE - cause)
        return (value + self.conjugate(value)) * Fraction(1, 2)

    def beside_cuts(self, value: Form, domain: Interval) -> Form:
        """The argument of a function that has branch cuts on the real axis outside `domain`."""
        if not (causes := causes_of(value)):
            return value
        ends = [(end, way) for end, way in zip(domain, (1, -1), strict=True) if math.isfinite(end)]
        if all(self.sign((value - number(end)) * way) >= 0 for end, way in ends):
            return value
        return Form.of(Atom("complex", value, *causes))

    def sign(self, value: Form) -> int:
        """1 if it is surely above 0, 0 if surely not below, and else −1."""
        if (known := value.rational) is not None:
            return (known > 0) - (known < 0)
        if signs := self._signs_by_facts(value.normalised):
            return max(signs)
        if len(value.terms) == 1 and not any(m for m, _ in value.terms):
            return 1 if value.leading > 0 else -1
        signs = [self._sign_of(m) if w > 0 else -1 for (m, _), w in value.terms.items()]
        return -1 if min(signs) < 0 else max(signs)

    def _signs_by_facts(self, value: Form) -> list[int]:
        constant = ONE.terms.keys()
        alike = (fact for fact in self.known if fact.terms.keys() ^ value.terms.keys() <= constant)
        gaps = [(value - fact).rational for fact in alike]
        return [int(gap > 0) for gap in gaps if gap is not None and gap >= 0]

    def _sign_of(self, monomial: Monomial) -> int:
        signs = [1]
        for atom, power in monomial:
            own = self._sign_of_atom(atom)
            signs.append(0 if own < 0 and power % 2 == 0 and self._is_real(atom) else own)
        return min(signs)

    def _sign_of_atom(self, atom: Atom) -> int:
        if atom.name in ("pi", "prime") or (atom.name == "exp" and self.is_real(atom.parts[0])):
            return 1
        if atom.name == "base":
            return self.sign(atom.parts[0])
        signs = self._signs_by_facts(Form.of(atom))
        if atom.name == "max":
            signs += map(self.sign, atom.parts)
        return max([0 if atom.name in _NEVER_NEGATIVE else -1, *signs])

    def positive(self, value: Form) -> Form:
        """The condition value > 0."""
        if self.sign(value) > 0:
            return ONE
        if self.sign(-value) >= 0:
            return ZERO
        atoms = list(value.atoms)
        if len(atoms) == 1 and atoms[0].name == "positive":  # it takes just two values
            base = value.terms.get((frozenset(), ()), Fraction(0))
            flag, step = Form.of(atoms[0]), sum(value.terms.values())
            return flag * int(step > 0) + (ONE - flag) * int(base > 0)
        return Form.of(Atom("positive", value.normalised))

    def nonzero(self, value: Form) -> Form:
        if all(atom.name == "positive" for atom in value.atoms) and value * value == value:
            return value
        if self.is_real(value):
            return self.positive(value) + self.positive(-value)
        return self.positive(self.abs(value))

    def is_real(self, value: Form) -> bool:
        return self.conjugate(value) == value

    def _is_real(self, atom: Atom) -> bool:
        return self._conjugate(atom, Fraction(1)) == Form.of(atom)

    def conjugate(self, value: Form) -> Form:
        terms = value.terms.items()
        return total(product(self._conjugate(*each) for each in m) * w for (m, _), w in terms)

    def _conjugate(self, atom: Atom, power: Fraction) -> Form:
        own = Form.of(atom, power)
        if atom is IMAGINARY:
            return -own
        if atom.name == "exp":
            return self.exp(self.conjugate(atom.parts[0]) * power)
        if atom.name == "conjugate" and power.denominator == 1:
            return self._whole_power(atom.parts[0], int(power))
        is_real = atom.name in _REAL
        if not is_real and atom.name in ("base", "sum", *FUNCTIONS):
            is_real = self.is_real(atom.parts[-1])
        if is_real and (
            power.denominator == 1 or _has_only_real_roots(atom) or self._sign_of_atom(atom) >= 0
        ):
            return own
        return Form.of(Atom("conjugate", own))

    def power(self, base: Form, exponent: Form) -> Form:
        if exponent.rational is not None and exponent.rational.denominator == 1:
            return self._power(base, exponent)
        base = self.beside_cuts(base, FUNCTIONS["sqrt"].domain)
        result = self._power(base, exponent)
        is_real = self.sign(base) >= 0 or _has_only_real_roots(base)
        return result if is_real else ComplexTyped(result, [self.positive(-base)])

    def _power(self, base: Form, exponent: Form) -> Form:
        value = exponent.rational
        if value is None or abs(value) > _MOST_EXPANDED:
            self.defined("power", base, exponent)
            return base.atom("power", exponent)
        if value < 0:
            for factor in self._factors(base):
                self.need(self.nonzero(factor))
        if value.denominator == 1:
            return self._whole_power(base, int(value))
        if base == ZERO:
            return ZERO
        size, plain, rest = self._split(base, only_positive=True)
        if rest != ONE and _has_only_real_roots(rest):
            self.need(ONE - self.positive(-rest))
        primes = [Form.of(Atom("prime", p), k * value) for p, k in _primes(size).items()]
        powers = [Form.of(atom, k * value) for atom, k in plain.items()]
        return product([*primes, *powers, self._root(rest, value)])

    def _root(self, base: Form, power: Fraction) -> Form:
        if base == ONE or (base == -ONE and power.denominator == 2):
            return base if base == ONE else Form.of(IMAGINARY, 2 * power)
        atoms = list(base.atoms)
        if len(atoms) == 1 and base == Form.of(atoms[0]) and atoms[0].name == "symbol":
            return Form.of(atoms[0], power)
        return Form.of(Atom("base", base), power)

    def _whole_power(self, base: Form, power: int) -> Form:
        if power >= 0:
            return product([base] * power)
        if base == ZERO:  # in a branch that is never taken, or else the task is not valid
            return Form.of(Atom("base", base), power)
        size, plain, rest = self._split(base, only_positive=False)
        if rest.leading < 0:
            size, rest = -size, -rest
        powers = [Form.of(atom, k * power) for atom, k in plain.items()]
        inverse = ONE if rest == ONE else Form.of(Atom("base", rest), power)
        return product([*powers, inverse]) * size**power

    def _factors(self, value: Form) -> list[Form]:
        if value == ZERO:
            return [value]
        _, plain, rest = self._split(value, only_positive=False)
        return [rest, *(Form.of(atom) for atom, power in plain.items() if power > 0)]

    def _split(
        self, value: Form, only_positive: bool
    ) -> tuple[Fraction, dict[Atom, Fraction], Form]:
        """A number above 0, powers of atoms that all terms share, and the rest."""
        monomials = [dict(monomial) for monomial, _ in value.terms]
        plain = {
            atom: least
            for atom in set(value.atoms)
            if (least := min(monomial.get(atom, Fraction(0)) for monomial in monomials))
            and atom.name != "positive"
            and (not only_positive or self._sign_of_atom(atom) >= 0)
            and (atom.name != "base" or len(monomials) == 1)
        }
        rest = Form(((_divided(m, plain), ()), weight) for (m, _), weight in value.terms.items())
        return abs(rest.leading), plain, rest.normalised

    def exp(self, value: Form) -> Form:
        """A product of powers of exp(term), so that the rules of powers are those of exp."""
        factors = []
        for (monomial, _), weight in value.terms.items():
            unit = Form([((monomial, ()), Fraction(1))])
            if unit == I * PI and (2 * weight).denominator == 1:
                factors.append(Form.of(IMAGINARY, 2 * weight))
            else:
                factors.append(Form.of(Atom("exp", unit), weight))
        return product(factors)

    def sqrt(self, value: Form) -> Form:
        return self.power(value, Form.of(Fraction(1, 2)))

    def cos(self, value: Form) -> Form:
        return (self.exp(I * value) + self.exp(-I * value)) * Fraction(1, 2)

    def sin(self, value: Form) -> Form:
        return (self.exp(-I * value) - self.exp(I * value)) * I * Fraction(1, 2)

    def abs(self, value: Form) -> Form:
        if self.sign(value) >= 0 or self.sign(-value) >= 0:
            return value * (1 if self.sign(value) >= 0 else -1)  # a new form, of real type
        return (value * (1 / value.leading)).atom("abs") * abs(value.leading)

    def floor(self, value: Form) -> Form:
        return value.atom("floor") if value.rational is None else Form.of(value.rational // 1)

    def extreme(self, name: str, values: list[Form]) -> Form:
        """`name` is "min" or "max"."""
        way, kept = 1 if name == "max" else -1, list[Form]()
        for value in map(self.ordered, values):
            if not any(self.sign((other - value) * way) >= 0 for other in kept):
                kept = [o for o in kept if self.sign((value - o) * way) < 0] + [value]
        return kept[0] if len(kept) == 1 else Form.of(Atom(name, *sorted(kept, key=hash)))


def _divided(monomial: Monomial, taken: dict[Atom, Fraction]) -> Monomial:
    powers = dict.fromkeys(taken, Fraction(0)) | dict(monomial)
    return frozenset((a, k - taken.get(a, 0)) for a, k in powers.items() if k != taken.get(a, 0))


def _primes(value: Fraction) -> dict[int, int]:
    """Its factors and their powers; what has no small factor counts as one."""
    found: dict[int, int] = {}
    for whole, sign in ((value.numerator, 1), (value.denominator, -1)):
        for factor in range(2, 1_000):
            while whole % factor == 0:
                found[factor], whole = found.get(factor, 0) + sign, whole // factor
        if (root := math.isqrt(whole)) > 1:
            found |= {root: 2 * sign} if root * root == whole else {whole: sign}
    return found
