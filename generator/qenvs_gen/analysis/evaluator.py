"""Evaluating a checked expression with the runtime's own algebra, within a budget."""

import cmath
import operator
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from qenvs import language
from qenvs.expressions.deferred import is_scalar
from qenvs.operators.arrays import Vector, entry_of
from qenvs.operators.qubits.forms import PauliChoice, PauliProduct, PauliSum, WithoutMatrix
from qenvs.operators.tensor import Tensor, describe
from qenvs.support import limits as physical_limits
from qenvs_gen.syntax import limits
from qenvs_gen.syntax.diagnostics import SpecError, fault
from qenvs_gen.syntax.tree import Expr

Variables = ChainMap[str, Any]
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "^": operator.pow,
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le,
    ">": operator.gt, ">=": operator.ge, "is": operator.is_, "is not": operator.is_not,
}  # fmt: skip
_UNARY: dict[str, Callable[[Any], Any]] = {
    "-": operator.neg,
    "+": operator.pos,
    "not": language.negation,
}
_OPERATOR_WORK = 50
_EXACT = 2**53
_MULTIPLIED_OUT = 4_096  # pairs of Pauli products; far longer sums stay factors


class Unavailable(Exception):
    """The value rests on something whose fault is already reported."""


class Evaluator:
    def __init__(self) -> None:
        self.work, self._has_complained = 0, False
        self.allowed = limits.WORK  # it grows with a circuit's qubits and stages
        self._longest = physical_limits.LOOP  # of a list; one that becomes an array may be longer

    def evaluate(self, expr: Expr, variables: Variables) -> Any:
        """The value; a failure is a `SpecError` at the innermost part that failed."""
        if self._has_complained:
            raise Unavailable
        try:
            value = self._value(expr, variables)
            if isinstance(value, list) and expr.form not in ("name", "index"):
                self._count_inner_lists(value)
            return self._counted(value)
        except SpecError:
            raise
        except KeyError:  # of a parameter that has failed
            raise Unavailable from None
        except ZeroDivisionError:
            message = "This divides by zero, so it is not a finite number."
        except OverflowError:
            message = "This is too large to be a finite number; the limit is about 1e308."
        except RecursionError:
            message = "Functions call each other more deeply than the limit, about 100 levels."
        except TypeError as error:
            message = str(error)[:1].upper() + str(error)[1:]
        except (ValueError, AttributeError, IndexError) as error:
            message = str(error)
        raise fault(expr.at, message) if expr.source else ValueError(message)

    def spend(self, work: int) -> None:
        """Count work that is done outside an expression."""
        self.work += work
        self._counted(None)

    def iterations(self, clauses: tuple[Expr, ...], variables: Variables) -> Iterator[Variables]:
        if not clauses:
            yield variables
            return
        clause, rest = clauses[0], clauses[1:]
        if clause.form == "broken":
            raise Unavailable
        value = self.evaluate(clause.children[0], variables)
        inner: Iterable[Variables]
        try:
            if clause.form == "filter":
                inner = [variables] if value else []
            elif isinstance(value, str) or not hasattr(type(value), "__iter__"):
                raise TypeError(f"A loop runs over range(n) or a list, not {describe(value)}.")
            else:
                inner = (variables.new_child({clause.value: entry}) for entry in value)
        except TypeError as error:
            raise fault(clause.children[0].at, str(error)) from None
        for bound in inner:
            yield from self.iterations(rest, bound)

    def _value(self, expr: Expr, variables: Variables) -> Any:
        def child(place: int) -> Any:
            return self.evaluate(expr.children[place], variables)

        count = len(expr.children)
        match expr.form:
            case "literal":
                return expr.value
            case "name" if expr.value in variables:
                return variables[expr.value]
            case "library":
                return getattr(language, expr.value)
            case "list":
                return [child(place) for place in range(count)]
            case "sum" | "product" | "power":
                total = child(0)
                for place, sign in enumerate(expr.value or "^", 1):
                    total = self._calculated(sign, total, child(place))
                return total
            case "unary":
                return _UNARY[expr.value](child(0) if expr.value == "not" else _operand(child(0)))
            case "compare":
                return self._compare(expr.value, child(0), child, 1)
            case "logic":
                combine, total = language.both if expr.value == "and" else language.either, child(0)
                for place in range(1, count):
                    total = combine(total, lambda: child(place))  # noqa: B023
                return total
            case "if":
                return language.where(child(0), lambda: child(1), lambda: child(2))
            case "call" if expr.children[0] == Expr("library", "array"):
                outer, self._longest = self._longest, physical_limits.ARRAY_ENTRIES
                try:
                    return language.array(child(1))
                finally:
                    self._longest = outer
            case "call":
                return self._call(child(0), [child(place) for place in range(1, count)])
            case "member":
                return _member(child(0), expr.value)
            case "index":
                return _entry(child(0), child(1), may_wait=bool(expr.value))
            case "comprehension":
                rounds = self.iterations(expr.children[1:], variables)
                return [self.evaluate(expr.children[0], bound) for bound in rounds]
        raise Unavailable

    def _call(self, function: Any, arguments: list[Any]) -> Any:
        entries = arguments[0] if len(arguments) == 1 else arguments
        if function in (language.min, language.max) and isinstance(entries, list):
            _require_real(*entries)
        if function is language.stabilized and isinstance(entries, list):
            self.spend(len(entries) ** 2 // 20)
        elif function is language.expm and isinstance(entries, PauliSum):
            self.spend(len(entries.words) ** 2 // 20)
        if function not in (language.sum, language.prod):
            return function(*arguments)
        entries, *start = arguments
        is_reduced = function is language.sum and isinstance(entries, Vector)
        if is_reduced or isinstance(entries, str) or not isinstance(entries, Iterable):
            return function(*arguments)
        # Term by term, so that the limits hold on the way as in a written-out sum.
        sign, total = ("*", 1) if function is language.prod else ("+", start[0] if start else 0)
        for entry in entries:
            total = self._calculated(sign, total, entry)
        return total

    def _calculated(self, sign: str, left: Any, right: Any) -> Any:
        if isinstance(left, WithoutMatrix) or isinstance(right, WithoutMatrix):
            self.spend(_pauli_work(sign, left, right))
        return self._counted(_calculate(sign, left, right, self._longest))

    def _compare(
        self, signs: tuple[str, ...], left: Any, child: Callable[[int], Any], place: int
    ) -> Any:
        right = child(place)
        if signs[place - 1][0] in "<>":
            _require_real(left, right)
        holds = _BINARY[signs[place - 1]](left, right)
        if place == len(signs):
            return holds
        return language.both(holds, lambda: self._compare(signs, right, child, place + 1))

    def _count_inner_lists(self, entries: list[Any]) -> None:
        """Repeating a list of lists is cheap, but whatever reads it pays for every entry."""
        pending = [entries]
        while pending and self.work <= self.allowed:
            inner = [entry for entry in pending.pop() if isinstance(entry, list | range)]
            self.work += sum(1 + len(entry) // 10 for entry in inner)
            pending += [entry for entry in inner if isinstance(entry, list)]

    def _counted(self, value: Any) -> Any:
        self.work += 1
        if type(value) is int and -_EXACT < value < _EXACT:
            pass  # by far the most common
        elif isinstance(value, WithoutMatrix):
            self.work += _size(value) // 100
        elif isinstance(value, Tensor):
            stored = (m.nnz // 500 for part in value.stored_parts() for m in part.terms.values())
            self.work += _OPERATOR_WORK // 5 * len(value.terms) + sum(stored)
        elif isinstance(value, list | range):
            self.work += len(value) // 10
        elif isinstance(value, Vector) and not value.symbols:
            self.work += value.length // 500
        elif isinstance(value, int | float | complex) and not cmath.isfinite(value):
            raise OverflowError
        if self._has_complained:
            raise Unavailable
        if self.work > self.allowed:
            self._has_complained = True
            raise ValueError(
                f"Evaluating this spec takes more than the limit of {limits.WORK:,} steps. "
                "Shorten its loops, and name repeated values under `let`."
            )
        return value


def _size(value: object) -> int:
    """The Pauli products that it stores; a factor or a generator counts as one."""
    if isinstance(value, PauliChoice):
        return len(value.options) * _size(value.options[0])
    parts = ("factors", "generators", "words") if isinstance(value, WithoutMatrix) else ()
    return next((len(vars(value)[name]) for name in parts if name in vars(value)), 1)


def _pauli_work(sign: str, left: object, right: object) -> int:
    """Of going through their terms. Copying them, which is far quicker, is counted apart."""
    if sign in "+-":  # a product is multiplied out for it
        sides = (side for side in (left, right) if isinstance(side, PauliChoice | PauliProduct))
        return _size(right) // 2 + sum(
            len(side.words) if isinstance(side, PauliProduct) else _size(side) for side in sides
        )
    if isinstance(left, PauliProduct) and isinstance(right, PauliSum):
        return 0  # it only gains a factor
    sizes = _size(left), _size(right)
    if sign == "^" and isinstance(right, int):
        sizes = sizes[0], sizes[0] * min(abs(right), physical_limits.POWER)
    return min(sizes[0] * sizes[1], max(*sizes, _MULTIPLIED_OUT)) // 2


def _operand(value: Any) -> Any:
    if value is None:
        raise TypeError(
            "This calculates with None. Test an optional parameter with `is None` first."
        )
    if not is_scalar(value) and not isinstance(value, Tensor | Vector):
        what = "text" if isinstance(value, str) else describe(value)
        raise TypeError(f"Cannot calculate with {what}. Use a number, an operator or a state.")
    return value


def _require_real(*values: Any) -> None:
    for value in values:
        if isinstance(entry_of(_operand(value)), complex | Tensor):
            raise TypeError(f"A real number is needed here, not {describe(value)}.")


def _calculate(sign: str, left: Any, right: Any, longest: int) -> Any:
    if isinstance(left, list) or isinstance(right, list):
        entries, other = (left, right) if isinstance(left, list) else (right, left)
        if (sign, type(other)) not in (("+", list), ("*", int)):
            raise TypeError(
                "A list can only be joined or repeated. For a matrix write matrix([...])."
            )
        size = len(entries) * other if sign == "*" else len(entries) + len(other)
        physical_limits.refuse_above(size, longest, "This list has {} entries")
    elif sign in ("//", "%"):
        _require_real(left, right)
    else:
        left, right = _operand(left), _operand(right)
    if sign == "^" and isinstance(right, Tensor):
        raise TypeError(f"An exponent is a number, not {describe(right)}. Write e^A as expm(A).")
    if sign == "^" and isinstance(left, int) and isinstance(right, int):
        float(left) ** right  # overflows at once, where whole numbers would take all memory
    return _BINARY[sign](left, right)


def _member(owner: Any, name: str) -> Any:
    if is_scalar(owner) or isinstance(owner, Tensor | Vector | str | list | range | None):
        raise TypeError(f"There is no `.{name}` on {describe(owner)}. Only systems have members.")
    return getattr(owner, name)


def _entry(container: Any, index: Any, may_wait: bool) -> Any:
    if isinstance(container, Vector) and may_wait:
        return language.pick(container, index)
    if isinstance(container, list | range):
        if may_wait:
            return language.pick(container, index)
        if not isinstance(index, int) or not -len(container) <= index < len(container):
            last = len(container) - 1
            raise ValueError(
                f"The index {describe(index)} is out of range: use a whole number from 0 to {last}."
            )
    elif isinstance(container, str) or not hasattr(type(container), "__getitem__"):
        raise TypeError(
            f"Only lists and arrays of systems take an index, not {describe(container)}."
        )
    return container[index]
