"""The language's arrays of numbers. Arithmetic acts on each entry."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from qenvs.expressions import entries
from qenvs.expressions.deferred import (
    Deferred,
    Scalar,
    Symbol,
    apply,
    combination,
    is_scalar,
    node,
    symbol,
    symbols_of,
)
from qenvs.expressions.evaluation import evaluate
from qenvs.operators.tensor import describe
from qenvs.support import limits

# Up to this length a sum or a choice is written out, so that bounds see each entry on its own.
WRITTEN_OUT = 64


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def method(self: Vector, other: object, is_reflected: bool) -> Any:
        if not is_scalar(other) and not isinstance(other, Vector):
            return NotImplemented
        return entrywise(function, *((other, self) if is_reflected else (self, other)))

    return tuple(functools.partialmethod(method, is_reflected=each) for each in (False, True))  # type: ignore[return-value]


@dataclass(frozen=True, eq=False, repr=False)
class Vector:
    """`entry` stands for any one of its `length` entries; see `expressions.entries`."""

    length: int
    entry: Scalar

    __array_ufunc__ = None
    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__ = _both_ways(operator.eq)[0]
    __ne__ = _both_ways(operator.ne)[0]
    __hash__ = object.__hash__

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_of(self.entry)

    def __neg__(self) -> Vector:
        return self * -1

    def __pos__(self) -> Vector:
        return self

    def __bool__(self) -> bool:
        raise TypeError(
            f"A condition cannot be {self!r}. Reduce it with min, max or sum, or pick an entry."
        )

    def __repr__(self) -> str:
        return f"an array of {self.length:,} {'entry' if self.length == 1 else 'entries'}"

    def __iter__(self) -> Iterator[Scalar]:
        limits.refuse_above(self.length, limits.LOOP, "This goes through {} entries one by one")
        return (_at(self.entry, place, {}) for place in range(self.length))

    def __getitem__(self, index: Any) -> Scalar:
        if isinstance(index, Deferred):
            checked = node("index", (index,), self.length)
            if not _is_array(self.entry):  # through the product a wrong index still gives NaN
                return self.entry + apply("multiply", 0, checked)
            return apply("entry", self.entry, checked)
        if (
            not isinstance(index, int | float)
            or index % 1
            or not (-self.length <= index < self.length)
        ):
            raise ValueError(
                f"The index {describe(index)} is out of range: use a whole number from 0 to "
                f"{self.length - 1}."
            )
        return _at(self.entry, int(index) % self.length, {})

    def reduced(self, name: str) -> Scalar:
        """Its "sum", "min" or "max"."""
        if not _is_array(self.entry):
            return self.length * self.entry if name == "sum" else self.entry
        return folded(apply(entries.REDUCTIONS[name], self.entry))


def of_list(listed: object) -> Vector:
    if isinstance(listed, Vector):
        return listed
    if not isinstance(listed, list | range):
        raise TypeError(f"array takes a list, as in array([1, 2]), not {describe(listed)}.")
    require_length(len(listed))
    for entry in {type(each): each for each in listed}.values():
        if not is_scalar(entry):
            raise TypeError(f"The entries of an array are numbers, not {describe(entry)}.")
    if any(isinstance(entry, Deferred) for entry in listed):
        return Vector(len(listed), entries.stack(listed))
    return Vector(len(listed), entries.table(np.array(listed, complex)))


def of_symbol(key: Symbol, length: int) -> Vector:
    """The array to which `key` is bound."""
    return Vector(length, node("whole", (symbol(key),), length))


def require_length(length: int) -> None:
    if length < 1:
        raise ValueError(f"An array needs at least one entry, and this one has {length}.")
    limits.refuse_above(length, limits.ARRAY_ENTRIES, "This array has {} entries")


def entrywise(function: Callable[..., Any], *values: Any) -> Vector:
    """`function` of numbers, on each entry. A number among `values` serves all entries."""
    first, *others = {value.length: None for value in values if isinstance(value, Vector)}
    if others:
        raise ValueError(
            f"Arrays of {first:,} and {others[0]:,} entries cannot be combined. Give them one "
            "length, or pick an entry with x[i]."
        )
    entry = function(*map(entry_of, values))
    return Vector(first, folded(entry + 0.0))


def entry_of(value: Any) -> Any:
    """What stands for each entry of an array; any other value as it is."""
    return value.entry if isinstance(value, Vector) else value


def length_of(value: object) -> int:
    """It is 0 for what is no array."""
    return value.length if isinstance(value, Vector) else 0


def _is_array(entry: Scalar) -> bool:
    return isinstance(entry, Deferred) and entry.length > 0


def folded(value: Scalar) -> Scalar:
    """Worked out now, if it waits for nothing."""
    if symbols_of(value):
        return value
    return entries.table(np.atleast_1d(evaluate([value], {})[0]))


def _at(value: Scalar, place: int, found: dict[Deferred, Scalar]) -> Scalar:
    """Entry `place`, from that entry of each array that it is made of."""
    if not isinstance(value, Deferred) or not value.length:
        return folded(value)
    if value.op == "table":
        number = value.data.values[place].item()
        # A whole number can then be an index or a level.
        return int(number) if isinstance(number, float) and number % 1 == 0 else number
    if value.op == "stack":
        return folded(value.args[value.data[place] if value.data else place])
    if value.op == "whole":
        return symbol(entries.entry_symbol(value.args[0].data, place))
    if value not in found:
        args = [_at(argument, place, found) for argument in value.args]
        if value.op == "linear":
            found[value] = combination(zip(value.data, [1, *args], strict=True))
        elif value.op == "multiply":
            found[value] = args[0] * args[1]
        else:
            found[value] = folded(node(value.op, apply("arguments", *args).args, value.data))
    return found[value]
