"""Real numbers, and arrays of them, that a task keeps from step to step."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from qenvs.expressions.deferred import (
    Deferred,
    Real,
    Symbol,
    is_complex,
    is_scalar,
    substituted,
    symbol,
    symbols_of,
)
from qenvs.expressions.entries import owner_of
from qenvs.expressions.intervals import Interval, bounds
from qenvs.operators import arrays, scalars
from qenvs.operators.arrays import Vector, entry_of, length_of
from qenvs.operators.tensor import describe

Numbers = Real | Vector
_ONE_STEP_EARLIER = {"control": "previous", "variable": "former"}


@dataclass(frozen=True, kw_only=True, eq=False)
class Variable:
    """`start` fixes its shape. Each entry is clipped to `min` and `max` after an assignment."""

    start: Numbers
    min: Numbers | None = None
    max: Numbers | None = None
    shown: bool = False

    @property
    def length(self) -> int:
        """It is 0 for a number."""
        return length_of(self.start)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.length,) if self.length else ()

    @property
    def size(self) -> int:
        return self.length or 1

    def reach(self, place: int | None = None) -> Interval:
        """Where the entry at `place` stays, or else all entries."""

        def span(limit: Numbers) -> Interval:
            is_own = place is not None and isinstance(limit, Vector)
            return bounds(limit[place] if is_own else entry_of(limit), {})  # type: ignore[index]

        low = -math.inf if self.min is None else span(self.min)[0]
        return low, math.inf if self.max is None else span(self.max)[1]

    def conditions(self, name: str) -> Iterator[tuple[Real, str]]:
        """Raises if it has the wrong kind of parts; what else must hold, each with its fault."""
        require_real(self.start, f"The start of {name}")
        for key, limit, sign in (("min", self.min, 1), ("max", self.max, -1)):
            if limit is None:
                continue
            require_real(limit, f"The {key} of {name}")
            if length_of(limit) not in (0, self.length):
                raise ValueError(f"The {key} of {name} is {limit!r}, but {name} is {self.words}.")
            room = sign * (self.start - limit)
            side = "below" if sign > 0 else "above"
            fault = f"The start of {name} is {side} its {key}. Start it within its limits."
            yield (scalars.min(room) if self.length else room) >= 0, fault

    def deferred(self, name: str) -> Deferred | Vector:
        key = Symbol("variable", name)
        return arrays.of_symbol(key, self.length) if self.length else symbol(key)

    def require_fit(self, name: str, value: object) -> None:
        """Raises unless `value` can be assigned to it."""
        require_real(value, f"The value for {name}")
        if length_of(value) != self.length:
            given = repr(value) if length_of(value) else "a number"
            remedy = f"For equal entries write 0 * {name} + the number."
            if length_of(value):
                remedy = "Change its `start`." if self.length else "Use sum, or pick an entry."
            raise ValueError(
                f"{name} is {self.words}, and cannot take another shape: this is {given}. {remedy}"
            )

    @property
    def words(self) -> str:
        return repr(self.start) if self.length else "a number"


def earlier(value: Deferred | Vector) -> Any:
    """A family of controls as applied in the last step, or a variable before this step."""
    moved = {key: symbol(Symbol(_ONE_STEP_EARLIER[key.role], key.name)) for key in value.symbols}  # type: ignore[arg-type]
    entry = substituted(entry_of(value), moved)
    return Vector(value.length, entry) if isinstance(value, Vector) else entry


def require_real(value: object, what: str) -> None:
    if not is_scalar(entry_of(value)):
        remedy = " Write array([...])." if isinstance(value, list | range) else ""
        raise TypeError(f"{what} must be a real number or an array, not {describe(value)}.{remedy}")
    if is_complex(entry_of(value)):
        raise TypeError(
            f"{what} can be complex, and a variable is real. Take abs(...), or keep two variables."
        )


def variable_names(*values: object) -> list[str]:
    """The variables that `values` read, whole or in part."""
    keys = (key for key in symbols_of(*values) if key.role in ("variable", "former"))
    return sorted({owner_of(key)[0].name for key in keys})


def no_limits(name: str, reader: str) -> ValueError:
    return ValueError(
        f"{reader} reads the variable {name}, which has no bounded range to prove the rules over. "
        "Give it both `min` and `max`."
    )


def variable_ranges(
    variables: Mapping[str, Variable], read: Iterable[Symbol]
) -> dict[Symbol, Interval]:
    """Of each variable, and of the entries and former values among `read`."""
    keys = [Symbol("variable", name) for name in variables]
    keys += sorted(key for key in read if key.role in ("variable", "former"))
    owned = ((key, *owner_of(key)) for key in keys)
    return {key: variables[of.name].reach(at) for key, of, at in owned if of.name in variables}
