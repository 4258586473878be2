"""Running a lowered spec on normal forms."""

import functools
from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import Any

from qenvs_gen.analysis import ir
from qenvs_gen.syntax.tree import Expr
from qenvs_gen.versions.prover.arrays import ArrayForm, entrywise, has_array
from qenvs_gen.versions.prover.complex_typed import typed
from qenvs_gen.versions.prover.forms import ONE, ZERO, Atom, Form, Unprovable, product
from qenvs_gen.versions.prover.library import Library
from qenvs_gen.versions.prover.numbers import Numbers, number, symbol
from qenvs_gen.versions.prover.operators import Operators
from qenvs_gen.versions.prover.values import (
    Construct,
    Loop,
    PickedList,
    Range,
    Repeated,
    SpaceForm,
    SystemForm,
    are_numbers,
    construct,
    is_listed,
    leaves,
    opaque,
)

Variables = ChainMap[str, Any]
_UNROLLED = 256  # rounds of a loop whose length is known
_UNROLLED_IN_ALL = 1_024  # with those of the loops around it
_FEW_ROUNDS = 8  # so many are unrolled anywhere
_MOST_STEPS = 300_000
_MOST_FACTORS = 8  # of an operator's power that is multiplied out


class Symbolic:
    """`given` stands in for `Parameters`."""

    def __init__(self, spec: ir.Task, given: Any, numbers: Numbers) -> None:
        self.spec, self.numbers, self.operators = spec, numbers, Operators(numbers)
        self.library = Library(self.operators, spec.model.controls + spec.controls)
        self.variables: Variables = ChainMap({"given": given})
        self._depth, self._steps, self._rounds_around = 0, 0, 1

    def task(self) -> Construct:
        for each in self.spec.program:
            if each.arguments is None:
                self.variables[each.variable or ""] = self.value(each.value, self.variables)
            else:
                self.variables[each.variable or ""] = functools.partial(self._call, each)
        return self.value(self.spec.result, self.variables)

    def value(self, expr: Expr, variables: Variables) -> Any:
        def child(place: int) -> Any:
            return self.value(expr.children[place], variables)

        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Unprovable("it is too long")
        count = len(expr.children)
        match expr.form:
            case "literal":
                return expr.value if isinstance(expr.value, str | None) else number(expr.value)
            case "name":
                return variables[expr.value]
            case "library":
                return self.library[expr.value]
            case "list":
                return tuple(map(child, range(count)))
            case "field":
                return child(0)
            case "sum" | "product" | "power":
                result = child(0)
                for place, sign in enumerate(expr.value or "^", 1):
                    operands = result, child(place)
                    result = typed(self._calculate(sign, *operands), sign, *operands)
                return result
            case "unary" if expr.value == "not":
                return ONE - self._truth(child(0))
            case "unary":
                operand = child(0)
                if has_array([operand]) and expr.value == "-":
                    return self._calculate("*", -ONE, operand)
                return typed(-operand, "-", operand) if expr.value == "-" else operand
            case "compare":
                return self._compare(expr.value, child(0), child, 1)
            case "logic":
                return self._logic(expr.value, child(0), child, range(1, count))
            case "if":
                return self._where(child(0), lambda: child(1), lambda: child(2))
            case "call":
                return child(0)(*map(child, range(1, count)))
            case "construct":
                fields = [(expr.children[k].value.keyword, child(k)) for k in range(1, count)]
                return child(0)(*(v for k, v in fields if not k), **{k: v for k, v in fields if k})
            case "format":
                return _joined(tuple(map(child, range(count))))
            case "member":
                return self._member(child(0), expr.value)
            case "index":
                return self._entry(child(0), child(1))
            case "lambda" if expr.value:  # it is compared by its value at a symbol
                bound = {expr.value: symbol("argument", 0)}
                return self.value(expr.children[0], variables.new_child(bound))
            case "lambda":
                return lambda: child(0)
            case "comprehension":
                return tuple(self._rounds(expr.children[1:], variables, expr.children[0]))
            case "entries" | "mapping":
                return tuple(self._entries(expr, variables))
        raise Unprovable(f"it holds a {expr.form}")

    def _call(self, function: ir.Statement, *arguments: Any) -> Any:
        bound = dict(zip(function.arguments or (), arguments, strict=True))
        return self.value(function.value, self.variables.new_child(bound))

    def _entries(self, expr: Expr, variables: Variables) -> Iterator[Any]:
        count = 2 if expr.form == "mapping" else 1
        for entry in expr.children:
            parts, clauses = entry.children[:count], entry.children[count:]
            each = Expr("list", None, parts) if count == 2 else parts[0]
            yield from self._rounds(clauses, variables, each)

    def _rounds(self, clauses: tuple[Expr, ...], variables: Variables, each: Expr) -> list[Any]:
        if not clauses:
            return [self.value(each, variables)]
        clause, rest = clauses[0], clauses[1:]
        source = self.value(clause.children[0], variables)
        if clause.form == "filter":
            condition = self._truth(source)
            with self.numbers.guarded(condition):
                found = [] if condition == ZERO else self._rounds(rest, variables, each)
            return (
                found
                if condition == ONE
                else [Repeated.of(entry, (), condition) for entry in found]
            )

        def body(index: Form) -> list[Any]:
            entry = index if isinstance(source, Range) else self._entry(source, index)
            return self._rounds(rest, variables.new_child({clause.value: entry}), each)

        if isinstance(source, SystemForm):
            return self._looped(Range(ZERO, source.count or ZERO, ONE), body)
        if isinstance(source, Range):
            return self._looped(source, body)
        if isinstance(source, ArrayForm):
            return self._looped(Range(ZERO, source.length, ONE), body)
        length = (
            Form.of(len(source)) if is_listed(source) else opaque("len", source, is_number=True)
        )
        return self._looped(Range(ZERO, length, ONE), body)

    def _looped(self, span: Range, body: Callable[[Form], list[Any]]) -> list[Any]:
        numbers, ends = self.numbers, [end.rational for end in vars(span).values()]
        whole = [int(end) for end in ends if end is not None and end.denominator == 1]
        most, around = min(_UNROLLED, _UNROLLED_IN_ALL // self._rounds_around), self._rounds_around
        if len(whole) == len(ends) and len(rounds := range(*whole)) <= max(most, _FEW_ROUNDS):
            self._rounds_around *= len(rounds) or 1
            found = [entry for k in rounds for entry in body(Form.of(k))]
            self._rounds_around = around
            return found
        index, known = Atom("symbol", "index", self._depth, span), numbers.known
        if numbers.sign(span.stride) > 0:
            above = [Form.of(index) - span.start, span.stop - Form.of(index) - 1]
            above += [Form.of(index)] if numbers.sign(span.start) >= 0 else []
            numbers.known |= {each.normalised for each in above}
        self._depth += 1
        with self.numbers.guarded(Loop(index, span).is_running):
            found = body(Form.of(index))
        self._depth, numbers.known = self._depth - 1, known
        return [Repeated.of(entry, (Loop(index, span, len(found)),)) for entry in found]

    def _truth(self, value: Any) -> Form:
        if isinstance(value, Form) and value.is_number:
            return self.numbers.nonzero(value)
        if isinstance(value, str | None):
            return Form.of(int(bool(value)))
        raise Unprovable("a condition is not surely a number")

    def _where(self, condition: Any, chosen: Callable[[], Any], other: Callable[[], Any]) -> Any:
        holds = self._truth(condition)
        if holds in (ONE, ZERO):
            return chosen() if holds == ONE else other()
        with self.numbers.guarded(holds):
            first = chosen()
        with self.numbers.guarded(ONE - holds):
            second = other()
        if isinstance(first, Form) and isinstance(second, Form):
            return typed(holds * first + (ONE - holds) * second, "if", holds, first, second)
        if has_array([first, second]):
            if getattr(first, "length", None) != getattr(second, "length", None):
                raise Unprovable("a number decides between values of two shapes")
            return entrywise(
                self.numbers, "if", lambda c, a, b: c * a + (ONE - c) * b, holds, first, second
            )
        if not (isinstance(first, tuple) and isinstance(second, tuple)):
            raise Unprovable("a number decides between texts, systems or None")
        ways = ((first, holds), (second, ONE - holds))
        return tuple(Repeated.of(entry, (), taken) for entries, taken in ways for entry in entries)

    def _logic(self, word: str, first: Any, child: Callable[[int], Any], places: range) -> Any:
        for place in places:
            ways = (functools.partial(child, place), lambda kept=first: kept)
            first = self._where(first, *(ways if word == "and" else ways[::-1]))
        return first

    def _compare(
        self, signs: tuple[str, ...], left: Any, child: Callable[[int], Any], place: int
    ) -> Any:
        right, sign = child(place), signs[place - 1]
        if has_array([left, right]) and len(signs) == 1 and not sign.startswith("is"):
            return entrywise(
                self.numbers,
                sign,
                lambda a, b: self._compare(signs, a, lambda _: b, 1),
                left,
                right,
            )
        if isinstance(left, str | None) or isinstance(right, str | None):
            holds = Form.of(int((left == right) == (sign in ("==", "is"))))
        elif not (isinstance(left, Form) and isinstance(right, Form) and (left - right).is_number):
            raise Unprovable("it compares what are not surely numbers")
        elif sign in ("==", "!="):
            differs = self.numbers.nonzero(left - right)
            holds = differs if sign == "!=" else ONE - differs
        else:
            gap = self.numbers.ordered(left) - self.numbers.ordered(right)
            exceeds = self.numbers.positive(gap if sign in (">", "<=") else -gap)
            holds = exceeds if sign in ("<", ">") else ONE - exceeds
        if place == len(signs):
            return holds
        return self._where(
            holds, lambda: self._compare(signs, right, child, place + 1), lambda: ZERO
        )

    def _calculate(self, sign: str, left: Any, right: Any) -> Any:
        numbers = self.numbers
        if has_array([left, right]):
            return entrywise(numbers, sign, functools.partial(self._calculate, sign), left, right)
        if not (isinstance(left, Form) and isinstance(right, Form)):
            return self._of_lists(sign, left, right)
        if sign in "+-*":
            return left + right if sign == "+" else left - right if sign == "-" else left * right
        if not right.is_number or (not left.is_number and sign in ("//", "%")):
            return opaque(sign, left, right)
        if sign == "^" and not left.is_number:
            whole = right.rational
            is_small = whole is not None and whole in range(_MOST_FACTORS + 1)
            return product([left] * int(whole or 0)) if is_small else left.atom("power", right)
        if sign == "^":
            return numbers.power(left, right)
        quotient = left * numbers.power(right, -ONE)
        if sign == "/":
            return quotient
        floor = numbers.floor(numbers.ordered(typed(quotient, "/", left, right)))
        return floor if sign == "//" else left - right * floor

    def _of_lists(self, sign: str, left: Any, right: Any) -> tuple[Any, ...]:
        entries, other = (left, right) if isinstance(left, tuple) else (right, left)
        if sign == "+" and isinstance(other, tuple):
            return left + right
        if sign == "*" and isinstance(entries, tuple) and isinstance(other, Form):
            return tuple(self._looped(Range(ZERO, other, ONE), lambda _: list(entries)))
        raise Unprovable("it calculates with None or with text")

    def _entry(self, container: Any, index: Any) -> Any:
        if isinstance(container, SpaceForm):
            return self.library.systems[index]
        if isinstance(container, SystemForm):
            return self.operators.element(container, index)
        if isinstance(index, str):
            return container[index]
        container = getattr(container, "listed", ()) or container
        if is_listed(container) and index.rational in range(-len(container), len(container)):
            return container[int(index.rational)]
        is_table = is_listed(container) and all(map(is_listed, container))
        if is_table and len(set(map(len, container))) == 1:
            return tuple(self._entry(column, index) for column in zip(*container, strict=True))
        found = () if isinstance(container, Range | ArrayForm) else tuple(leaves(container))
        entries, depths = tuple(entry for entry, _ in found), {depth for _, depth in found}
        if len(depths) > 1 or not all(isinstance(entry, Form) for entry in entries):
            raise Unprovable("a parameter picks from a list of uneven lists, texts or systems")
        self.numbers.defined("index", container, index)
        if depths - {1}:
            return PickedList(container, index)
        picked = opaque("index", container, index, is_number=are_numbers(entries))
        return typed(picked, "index", container, index)

    def _member(self, owner: Any, name: str) -> Any:
        if isinstance(owner, SystemForm):
            return self.operators.member(owner, name)
        if isinstance(owner, SpaceForm) and name == "only":
            return SpaceForm
        if isinstance(owner, SpaceForm):
            pairs = functools.partial(zip, owner.systems, strict=True)
            return lambda *levels: product(self.operators.ket(*pair) for pair in pairs(levels))
        if isinstance(owner, functools.partial):  # a class of the runtime
            return functools.partial(construct, f"{owner.args[0]}.{name}")
        return owner(name) if callable(owner) else getattr(owner, name)


def _joined(parts: tuple[Any, ...]) -> Any:
    """A name, if its holes are known."""
    known = [part.rational if isinstance(part, Form) else part for part in parts]
    is_known = all(isinstance(p, str) or (p is not None and p.denominator == 1) for p in known)
    return "".join(map(str, known)) if is_known else parts
