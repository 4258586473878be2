"""Systems, their operators and their states, on normal forms."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from qenvs.operators.matrices import gates
from qenvs_gen.versions.prover.forms import (
    LONGEST_WORD,
    ONE,
    ZERO,
    Atom,
    Form,
    Support,
    Unprovable,
    Word,
    commute,
    dyad,
    product,
    total,
)
from qenvs_gen.versions.prover.numbers import I, Numbers
from qenvs_gen.versions.prover.values import Loop, Repeated, SystemForm, is_listed

_WRITTEN_OUT = 6  # levels; up to here a system's operators are matrices, and all identities hold
_HALF = Fraction(1, 2)
_ADJOINT = {"a": "adag", "adag": "a", "jm": "jp", "jp": "jm", "jz": "jz"}
_KETS = {"coherent", "dressed", "eigenstate", "kets", "HaarKet", "stabilized"}  # surely kets
_OPERATORS = {"member", "expm", "gibbs", "thermal", "kron", "diag", "HaarUnitary"}


class Operators:
    def __init__(self, numbers: Numbers) -> None:
        self.numbers = numbers
        self._members: dict[SystemForm, dict[str, Form]] = {}

    def element(self, array: SystemForm, index: Form) -> SystemForm:
        numbers, count = self.numbers, array.count
        assert count is not None
        if numbers.sign(-index) > 0:
            index = index + count
            numbers.assume(index)
        elif numbers.sign(index) < 0:  # counted from either end, it may be any member
            index = index.atom("either end", count)
        numbers.assume(count - index - 1)
        site = Support(array.site.system, index)
        return SystemForm(site, array.size, array.is_spin, array.level_names, None)

    def member(self, system: SystemForm, name: str) -> Form | Callable[..., Form]:
        match name:
            case "op":
                return lambda row, column: self._dyad(system, row, column)
            case "proj":
                return lambda level: self._dyad(system, level, level)
            case "ket":
                return lambda level: self.ket(system, level)
            case "coherent" | "thermal":
                return lambda value: self._named(system, name, value)
            case "x" | "y" | "z":
                self.numbers.need(ONE - self.numbers.nonzero(system.size - 2))
        if name == "jz":
            return self._height(system)
        if system not in self._members:
            self._members[system] = self._of_ladders(system)
        return self._members[system][name]

    def _of_ladders(self, system: SystemForm) -> dict[str, Form]:
        down, up = (self._ladder(system, each) for each in (-1, 1))
        return {
            **dict.fromkeys(["a", "jm"], down),
            **dict.fromkeys(["adag", "jp"], up),
            "n": up * down,
            "x": down + up,
            "y": I * (up - down),
            "z": ONE - up * down * 2,
            "jx": (down + up) * _HALF,
            "jy": I * (down - up) * _HALF,
        }

    def ket(self, system: SystemForm, level: Any) -> Form:
        if system.count is None:
            return self._dyad(system, level, None)
        count = system.count.rational
        if (
            count is None
            or count > LONGEST_WORD
            or (isinstance(level, tuple) and not is_listed(level))
        ):
            return self._named(system, "kets", level)
        levels = level if isinstance(level, tuple) else [level] * int(count)
        members = (self.element(system, Form.of(k)) for k in range(int(count)))
        return product(self.ket(*pair) for pair in zip(members, levels, strict=True))

    def matrix(self, rows: Sequence[Sequence[Form]]) -> Form:
        """A plain matrix acts on all systems at once."""
        places = ((i, j, entry) for i, row in enumerate(rows) for j, entry in enumerate(row))
        # Its size must stay in sight, even where it is a multiple of the identity.
        return total(e * Form.of(Atom("entry", len(rows), i, j, sites=())) for i, j, e in places)

    def gate(self, name: str) -> Form:
        def part(value: float) -> Form:
            root = self.numbers.sqrt(Form.of(Fraction(value**2).limit_denominator(8)))
            return root if value > 0 else -root

        rows = getattr(gates, name).matrix.toarray()
        return self.matrix([[part(z.real) + I * part(z.imag) for z in row] for row in rows])

    def dag(self, value: Form) -> Form:
        return total(
            self.numbers.conjugate(number) * product(map(self._adjoint, reversed(word)))
            for number, word in value.each()
        )

    def kind(self, value: Form) -> str | None:
        """It is a "ket" or an "operator", which includes a number; None if that is not known."""
        kinds = {self._kind(word) for _, word in value.each()}
        return kinds.pop() if len(kinds) == 1 else None

    def density(self, state: Form) -> Form:
        kind = self.kind(state)
        return state * self.dag(state) if kind == "ket" else state if kind else state.atom("dm")

    def on_both_sides(self, operator: Form) -> Form:
        """The map ρ → A ρ A†, to which the phase of A is nothing."""
        return total(
            a * self.numbers.conjugate(b) * Form.of(Atom("jump", v, w, sites=()))
            for a, v in operator.each()
            for b, w in operator.each()
        )

    def unit(self, state: Form) -> Form:
        square = self.dag(state) * state
        if self.kind(state) == "ket" and square.is_number:
            return state * self.numbers.power(square, Form.of(-_HALF))
        self.numbers.defined("unit", state)
        return Form.of(Atom("unit", state, sites=()))

    def tensor(self, *states: Form) -> Form:
        if all(self.kind(state) == "ket" for state in states):
            return product(states)
        return Form.of(Atom("tensor", *states, sites=()))

    def summed(self, run: Repeated) -> Form:
        body = run.condition * run.value
        for loop in reversed(run.loops):
            body = self._summed(loop, body)
        return body

    def _summed(self, loop: Loop, body: Form) -> Form:
        """With all that does not vary taken out of the sum."""
        index, span, terms = loop.index, loop.span, []
        for (monomial, word), weight in body.terms.items():
            inner = frozenset(each for each in monomial if index in each[0].free)
            before, varying, after = _parted(word, index)
            sites = tuple(sorted({Support(s.system) for a in varying for s in a.sites or ()}))
            is_everywhere = not all(letter.sites for letter in varying)
            own = Form([((inner, varying), Fraction(1))])
            placed = None if not varying else () if is_everywhere else sites
            atom = Form.of(Atom("sum", index, span, own, sites=placed))
            if own == ONE and span.stride == ONE:
                atom = self.numbers.extreme("max", [ZERO, span.stop - span.start])
            outer = Form([((monomial - inner, ()), weight)])
            terms.append(product([outer, *map(Form.of, before), atom, *map(Form.of, after)]))
        return total(terms)

    def _kind(self, word: Word) -> str | None:
        kinds = {self._kind_of_letter(letter) for letter in word} - {"operator"}
        return "operator" if not kinds else "ket" if kinds == {"ket"} else None

    def _kind_of_letter(self, letter: Atom) -> str | None:
        if letter.name == "dyad":
            _, row, column = letter.parts
            return None if row is None else "ket" if column is None else "operator"
        if letter.name in ("sum", "unit"):
            return self.kind(letter.parts[-1])
        is_operator = letter.name in _OPERATORS or letter.name == "entry"
        return "ket" if letter.name in _KETS else "operator" if is_operator else None

    def _adjoint(self, letter: Atom) -> Form:
        match letter.name, letter.parts:
            case "dyad", (size, row, column):
                return dyad(letter.sites or (), size, column, row)
            case "entry", (size, row, column):
                return Form.of(Atom("entry", size, column, row, sites=()))
            case "member", (name,):
                return Form.of(Atom("member", _ADJOINT[name], sites=letter.sites))
            case "sum", (index, span, body):
                return self._summed(Loop(index, span), self.dag(body))
            case "expm", (exponent,):
                return Form.of(Atom("expm", self.dag(exponent), sites=letter.sites))
            case "dag", (inner,):
                return Form.of(inner)
        return Form.of(Atom("dag", letter, sites=letter.sites))

    def _dyad(self, system: SystemForm, row: Any, column: Any) -> Form:
        levels = [None if level is None else self._level(system, level) for level in (row, column)]
        return dyad((system.site,), _small_size(system), *levels)

    def _level(self, system: SystemForm, level: Any) -> Form:
        if isinstance(level, str):
            if level not in system.level_names:
                raise Unprovable(f"there is no level {level!r}")
            return Form.of(system.level_names.index(level))
        if level.rational is None:
            self.numbers.defined("whole", level)
        self.numbers.assume(level)
        self.numbers.assume(system.size - level - 1)
        return level

    def _named(self, system: SystemForm, name: str, value: Any) -> Form:
        self.numbers.defined(name, system.site, value)
        return Form.of(Atom(name, system.level_names, value, sites=(system.site,)))

    def _ladder(self, system: SystemForm, way: int) -> Form:
        """A truncated ladder has no commutation rule, so a large one is just two letters."""
        size = _small_size(system)
        if size is None:
            name = ("jm", "jp") if system.is_spin else ("a", "adag")
            return Form.of(Atom("member", name[way > 0], sites=(system.site,)))
        return total(
            self.numbers.sqrt(Form.of(k * (size - k) if system.is_spin else k))
            * self._dyad(system, *[Form.of(k), Form.of(k - 1)][::way])
            for k in range(1, size)
        )

    def _height(self, system: SystemForm) -> Form:
        size = _small_size(system)
        if size is None:
            return Form.of(Atom("member", "jz", sites=(system.site,)))
        levels = map(Form.of, range(size))
        return total((k - (system.size - 1) * _HALF) * self._dyad(system, k, k) for k in levels)


def _small_size(system: SystemForm) -> int | None:
    size = system.size.rational
    return int(size) if size is not None and size <= _WRITTEN_OUT else None


def _parted(word: Word, index: Atom) -> tuple[Word, Word, Word]:
    """The letters that can stand before a sum over `index`, those inside it, and those after."""
    before: list[Atom] = []
    inside: list[Atom] = []
    for letter in word:
        is_free = index not in letter.free and all(commute(letter, other) for other in inside)
        (before if is_free else inside).append(letter)
    last = max((k + 1 for k, letter in enumerate(inside) if index in letter.free), default=0)
    return tuple(before), tuple(inside[:last]), tuple(inside[last:])
