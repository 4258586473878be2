"""Whether two numbers, or two functions of an episode's symbols, are the same."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from qenvs.expressions import deferred
from qenvs.expressions.deferred import TIME, Deferred, Symbol
from qenvs.expressions.evaluation import evaluate
from qenvs.expressions.functions import COMPARISONS, KINKS, STEPS

Ranges = Mapping[Symbol, Sequence[float]]  # the ends, and any values that occur exactly
TOLERANCE = 1e-10  # relative; writing the same physics another way changes only the rounding
_POINTS = 512
_OPAQUE_POINTS = 12  # where each needs a dense matrix or an array
_MANY_SYMBOLS = 64  # with more, points are drawn only for those that are read
_OF_ARRAYS = ("variable", "former")  # roles whose symbols may stand for many
_CROSSINGS = 8  # that are looked for, of one switch


@dataclasses.dataclass(frozen=True, eq=False)
class Function:
    """A deferred number, whose controls are matched by their place and not by their name."""

    value: Deferred
    controls: Sequence[str]
    quantities: Mapping[str, Any]  # which follow from what is measured
    table: np.ndarray | None = None  # if given, `value` is a place in it

    @property
    def symbols(self) -> set[Symbol]:
        """All that it reads, with its controls by their place."""
        return set(map(self.placed, deferred.symbols_of(self.value, *self.quantities.values())))

    def placed(self, key: Symbol) -> Symbol:
        is_control = key.role in ("control", "previous")
        return Symbol(key.role, str(self.controls.index(key.name))) if is_control else key

    def is_written_as(self, other: "Function") -> bool:
        return (
            self.value is other.value
            and not (self.quantities or other.quantities)
            and self.controls == other.controls
            and np.array_equal(self.table, other.table)  # type: ignore[arg-type]
        )

    def bindings(self, points: Mapping[Symbol, Any]) -> dict[Symbol, Any]:
        named = {
            Symbol(key.role, self.controls[int(key.name)]): value
            for key, value in points.items()
            if key.role in ("control", "previous") and int(key.name) < len(self.controls)
        }
        named |= {k: value for k, value in points.items() if k.role not in ("control", "previous")}
        for name, value in self.quantities.items():
            named[Symbol("measured", name)] = evaluate([value], named)[0]
        return named


def agree(one: Any, other: Any, ranges: Ranges) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(partial(agree, ranges=ranges), one, other))
    if any(isinstance(value, list | str | None) for value in (one, other)):
        return type(one) is type(other) and one == other
    if isinstance(one, int) and isinstance(other, int):
        return one == other
    if isinstance(one, float) and isinstance(other, float) and one == other:
        return True
    functions = [value for value in (one, other) if isinstance(value, Function)]
    if len(functions) == 2 and one.is_written_as(other):
        return True
    if functions and len(ranges) > _MANY_SYMBOLS:
        read = {TIME}.union(*(each.symbols for each in functions))
        ranges = {k: marks for k, marks in ranges.items() if k in read or k.role in _OF_ARRAYS}
    points = _points(functions, ranges)
    first, second = np.broadcast_arrays(*(_values(value, points) for value in (one, other)))
    sizes = np.abs(first[np.isfinite(first)])
    floor = TOLERANCE * np.median(sizes) if sizes.size else 0.0
    return bool(np.isclose(first, second, TOLERANCE, floor, equal_nan=True).all())


def _values(value: Any, points: dict[Symbol, np.ndarray]) -> Any:
    if not isinstance(value, Function):
        return np.asarray(value + 0.0)
    if value.table is not None:
        places = _values(dataclasses.replace(value, table=None), points)
        return np.append(value.table, np.nan)[np.nan_to_num(places, nan=-1).astype(int)]
    if not _is_opaque(value):
        return np.asarray(evaluate([value.value], value.bindings(points))[0])
    rows = (dict(zip(points, row, strict=True)) for row in zip(*points.values(), strict=True))
    return np.array([evaluate([value.value], value.bindings(row))[0] for row in rows])


def _is_opaque(function: Function) -> bool:
    values = [function.value, *function.quantities.values()]
    return any(node.op == "array" or node.length for node in deferred.in_order(values))


def _indices(function: Function) -> set[Symbol]:
    """What decides an entry of a list."""
    if function.table is not None:
        return function.symbols
    found = (node for node in deferred.in_order([function.value]) if node.op == "index")
    return set(map(function.placed, deferred.symbols_of(*found)))


def _points(functions: list[Function], ranges: Ranges) -> dict[Symbol, np.ndarray]:
    """Random points, some at or near the ends, and pairs on either side of each switch."""
    if not functions:
        return {}
    random, shape = np.random.default_rng(0), (len(ranges), _POINTS)
    low, high = np.array([(min(marks), max(marks)) for marks in ranges.values()]).T[..., None]
    near = 10 ** random.uniform(-12, 0, shape)
    kinds = [random.random(shape), random.random(shape), near, 1 - near]
    points = low + (high - low) * np.choose(random.integers(0, len(kinds), shape), kinds)
    marked = [random.choice(marks, _POINTS) for marks in ranges.values()]
    points = np.where(random.random(shape) < 0.3, marked, points)
    points = np.where(random.random(shape) < 0.05, np.clip(0, low, high), points)
    # Between its values an index picks nothing.
    indices = set().union(*map(_indices, functions))
    points = np.where([[key in indices] for key in ranges], marked, points)
    if any(function.table is not None for function in functions):  # it has no switch between
        return dict(zip(ranges, points, strict=True))
    if any(map(_is_opaque, functions)):
        return dict(zip(ranges, points[:, :_OPAQUE_POINTS], strict=True))
    for function in functions:
        nodes = deferred.in_order([*function.quantities.values(), function.value])
        for switch in (node for node in nodes if node.op in (STEPS | KINKS) - {"equal"}):
            side = partial(_side, function, switch, ranges)
            others = random.permutation(points, axis=1)
            points = np.hstack([points, *_crossings(side, points, others)])
    return dict(zip(ranges, points, strict=True))


def _side(function: Function, switch: Deferred, ranges: Ranges, points: np.ndarray) -> np.ndarray:
    """For each point, a number that is constant while `switch` is smooth."""
    bindings = function.bindings(dict(zip(ranges, points, strict=True)))
    value, first, second = evaluate([switch, *switch.args, 0.0][:3], bindings)
    return value if switch.op in STEPS - COMPARISONS else np.sign(np.real(first - second))


def _crossings(side: Callable, starts: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
    across = np.flatnonzero(side(starts) != side(ends))[-_CROSSINGS:]
    starts, way = starts[:, across], (ends - starts)[:, across]
    low, stride = np.zeros(len(across)), 0.5
    for _ in range(45):
        low = np.where(side(starts + (low + stride) * way) == side(starts), low + stride, low)
        stride /= 2
    # Off the switch itself, where rounding would decide.
    return [starts + np.clip(low + offset, 0, 1) * way for offset in (-1e-8, 1e-8)]
