"""The language's functions of numbers, arrays and lists. Each also takes deferred values."""

import builtins
import cmath
import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from qenvs.expressions.deferred import Deferred, Scalar, apply, is_scalar, may_turn_complex
from qenvs.expressions.entries import table
from qenvs.expressions.functions import FUNCTIONS
from qenvs.operators.arrays import WRITTEN_OUT, Vector, entrywise, require_length
from qenvs.operators.dense import kept_if
from qenvs.operators.qubits.forms import PauliChoice
from qenvs.operators.tensor import Tensor, describe
from qenvs.support import limits

Operand = Tensor | Scalar  # where an operator is meant, a number stands for a multiple of 1
AnyOperand = TypeVar("AnyOperand", bound=Operand | None)  # None stands for one that is absent
Same = TypeVar("Same", Tensor, Deferred, float, complex)


def whole(value: object, what: str) -> int:
    """`value` as an int; 4 / 2 and 0.3 / 0.1 are whole, 2.5 and True are not."""
    if isinstance(value, float) and math.isfinite(value):
        is_rounding = builtins.abs(value - round(value)) <= 4 * math.ulp(value)
        value = round(value) if is_rounding else value
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise ValueError(f"{what} must be a whole number, not {describe(value)}.")
    return int(value)  # type: ignore[call-overload]


def _number(value: Scalar, function: str) -> Scalar:
    if not is_scalar(value):
        hint = " For an operator use expm." if function == "exp" else ""
        raise TypeError(f"{function} takes a number, not {describe(value)}.{hint}")
    return value


def call(name: str, *values: Any) -> Any:
    """The function that has this name in the table."""
    if _has_array(values):
        return entrywise(functools.partial(call, name), *values)
    row = FUNCTIONS[name]
    for value in values:
        if isinstance(_number(value, name), complex) and not row.of_rectangle:
            raise TypeError(f"{name} takes a real number, not {describe(value)}.")
    if row.formula:
        return row.formula(*values)
    first = values[0]
    if any(isinstance(value, Deferred) for value in values):
        if name == "sqrt" and may_turn_complex(first):
            return apply("sqrt", apply("abs", first)) * apply("where", first < 0, 1j, 1)
        return apply(row.op, *values)
    try:
        return (row.plain or getattr(cmath if isinstance(first, complex) else math, name))(*values)
    except (ValueError, OverflowError):
        raise ValueError(f"{name}({first:g}) is not a finite number.") from None


abs, exp, sqrt = (functools.partial(call, name) for name in ("abs", "exp", "sqrt"))


def _extreme(name: str, *values: Any) -> Any:
    def pair(a: Any, b: Any) -> Any:
        if _has_array((a, b)):
            return entrywise(pair, a, b)
        if isinstance(a, Deferred) or isinstance(b, Deferred):
            return apply({"min": "minimum", "max": "maximum"}[name], a, b)
        return getattr(builtins, name)(a, b)

    if len(values) == 1 and _is_long(values[0]):
        return values[0].reduced(name)
    entries = _entries(values[0], name) if len(values) == 1 else values
    if not entries:
        raise ValueError(f"{name} needs at least one number.")
    return functools.reduce(pair, [e if _has_array([e]) else _number(e, name) for e in entries])


min, max = (functools.partial(_extreme, name) for name in ("min", "max"))


def _entries(values: object, function: str) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"{function} takes a list or a comprehension, not {describe(values)}.")
    return list(values)


def _has_array(values: Iterable[object]) -> bool:
    return any(isinstance(value, Vector) for value in values)


def _is_long(value: object) -> bool:
    return isinstance(value, Vector) and value.length > WRITTEN_OUT


def sum(values: Any, start: Any = 0) -> Any:
    if _is_long(values):
        return start + values.reduced("sum")
    return functools.reduce(operator.add, _entries(values, "sum"), start)


def prod(values: Any) -> Any:
    return functools.reduce(operator.mul, _entries(values, "prod"), 1)


def range(*ends: object) -> builtins.range:
    counted = builtins.range(*(whole(end, "An argument of range") for end in ends))
    size = (counted.stop - counted.start) // counted.step
    limits.refuse_above(size, limits.LOOP, "This range has {} entries")
    return counted


def linspace(first: Scalar, last: Scalar, count: object) -> Any:
    """`count` evenly spaced numbers, with both ends among them."""
    first, last = _number(first, "linspace"), _number(last, "linspace")
    require_length(length := whole(count, "The count of linspace"))
    if isinstance(first, Deferred) or isinstance(last, Deferred):
        return first + (last - first) * linspace(0, 1, length)
    return Vector(length, table(np.linspace(first + 0.0, last + 0.0, length)))


def where(condition: Any, chosen: Callable[[], Any], other: Callable[[], Any]) -> Any:
    """`chosen() if condition else other()`, for a condition that may be deferred."""
    if not isinstance(condition, Deferred):
        return chosen() if condition else other()
    first, second = chosen(), other()
    if is_scalar(first) and is_scalar(second):
        return apply("where", condition, first, second)
    if _has_array((first, second)):
        if not all(is_scalar(value) or isinstance(value, Vector) for value in (first, second)):
            raise TypeError(f"This chooses between {describe(first)} and {describe(second)}.")
        return entrywise(functools.partial(apply, "where", condition), first, second)
    if not all(is_scalar(value) or isinstance(value, Tensor) for value in (first, second)):
        raise TypeError(f"The condition is {condition!r}, so it cannot choose a level or a list.")
    holds = condition != 0
    if (choice := PauliChoice.among(holds, [second, first])) is not None:
        return choice
    return only_where(holds, first) + only_where(1 - holds, second)


def only_where(holds: Scalar, value: Operand) -> Any:
    """`holds` × `value`, but 0 even if the branch that is not taken is infinite or NaN."""
    if not isinstance(value, Tensor):
        return apply("where", holds, value, 0) if isinstance(value, Deferred) else holds * value
    if value.opaque is not None:
        return value.through(kept_if, holds)
    if value.is_postponed:
        return value.as_sum_of(tuple(only_where(holds, part) for part in value.summands))
    return value.with_terms((only_where(holds, c), matrix) for c, matrix in value.weighted())


def both(first: Any, second: Callable[[], Any]) -> Any:
    return where(first, second, lambda: first)


def either(first: Any, second: Callable[[], Any]) -> Any:
    return where(first, lambda: first, second)


def negation(condition: Any) -> Any:
    return where(condition, lambda: False, lambda: True)
