"""Guaranteed bounds on deferred values, by interval arithmetic.

A bound may be wider than the true range, or infinite; it is never narrower, rounding aside.
"""

import functools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np

from qenvs.expressions.deferred import Deferred, Scalar, Symbol, in_order
from qenvs.expressions.functions import BY_OP, COMPARISONS, PERIODIC
from qenvs.expressions.spans import EVERYTHING, Interval, Rectangle, Span

Ranges = Mapping[Symbol, Interval]
Enclosures = dict[Deferred, Rectangle]  # where one is regular, the value is not NaN
Bounds = TypeVar("Bounds", Span, Rectangle)


def bounds(value: Scalar, ranges: Ranges) -> Interval:
    """Bounds on the real part of `value`, where it is not NaN, for symbols in their ranges."""
    if not isinstance(value, Deferred):
        return (value.real, value.real)
    real = enclosures([value], ranges)[value].real
    return float(real.low), float(real.high)


@np.errstate(all="ignore")
def enclosures(
    values: Iterable[Any],
    ranges: Mapping[Symbol, tuple[Any, Any]],
    known: Enclosures | None = None,
    xp: Any = np,
) -> Enclosures:
    """Of every node under `values`, down to those `known`. The ranges' ends may be arrays."""
    found = dict(known or {})
    for current in in_order(values, found):
        if current.op == "symbol":
            low, high = (1.0 * xp.asarray(end) for end in ranges.get(current.data, EVERYTHING))
            found[current] = Rectangle.of(Span(low, high, xp))
        else:
            found[current] = _enclosure(current, [found[a] for a in current.args], xp)
    return found


def truth(condition: Rectangle) -> tuple[Any, Any]:
    """Where it is surely not 0, and where it surely is."""
    size = abs(condition)
    return size.low > 0, (size.high == 0) & condition.is_regular


def in_plane(current: Deferred, args: list[Rectangle]) -> Rectangle | None:
    """The enclosure of a node that takes complex numbers; None for any other."""
    if current.op == "power":
        return (args[0].log() * args[1]).exp()
    if (row := BY_OP.get(current.op)) and row.of_rectangle:
        return row.of_rectangle(*args)
    return _arithmetic(current, args)


def _arithmetic(current: Deferred, args: list[Bounds]) -> Bounds | None:
    match current.op, args:
        case "linear", [_, *_]:
            terms = map(operator.mul, args, current.data[1:])
            return functools.reduce(operator.add, terms) + current.data[0]
        case "multiply", [left, right]:
            return left**2 if current.args[0] is current.args[1] else left * right
        case "divide", [left, right]:
            return left * right.reciprocal()
        case "whole_power", [base]:
            return base**current.data
    return None


def _enclosure(current: Deferred, args: list[Rectangle], xp: Any) -> Rectangle:
    unknown = Span(*EVERYTHING, xp)
    match current.op, args:
        case "linear", []:
            real, imag = (
                xp.asarray(p, float) for p in (current.data[0].real, current.data[0].imag)
            )
            return Rectangle(Span(real, real, xp), Span(imag, imag, xp))
        case "table", []:
            low, high = current.data.corners
            ends = ((low.real, high.real), (low.imag, high.imag))
            return Rectangle(*(Span(xp.asarray(a), xp.asarray(b), xp) for a, b in ends))
        case "whole", [entries]:  # its range may be the value that is bound to it
            return Rectangle.of(Span(xp.min(entries.real.low), xp.max(entries.real.high), xp))
        case "stack", _:
            return functools.reduce(Rectangle.hull, args)
        case "sum", [entries]:
            return (entries * current.args[0].length).given(_are_finite(args))
        case (("amin" | "amax" | "entry"), [entries, *_]):
            return entries
        case "where", [condition, chosen, other]:
            holds, fails = truth(condition)
            return chosen.hull(other).unless(holds, chosen).unless(fails, other)
        case name, [left, right] if name in COMPARISONS:
            return Rectangle.of(_comparison(name, left, right))
        case (("real" | "imag") as part, [argument]):
            return Rectangle.of(getattr(argument, part), argument.is_regular)
    if current.is_complex or any(argument.is_complex for argument in current.args):
        # A cut is no fault here, but this is where NaN can arise, so it stays irregular.
        made = in_plane(current, args) or Rectangle(unknown, unknown, False)
        return made.given(_are_finite(args))
    span, is_defined = _real_function(current, [argument.real for argument in args], unknown)
    can_cancel = current.op in PERIODIC or len(args) > 1
    is_regular = functools.reduce(operator.and_, [a.is_regular for a in args], is_defined)
    return Rectangle.of(span, is_regular & _are_finite(args if can_cancel else []))


def _are_finite(args: list[Rectangle]) -> Any:
    each = ((a.real.size < math.inf) & (a.imag.size < math.inf) for a in args)
    return functools.reduce(operator.and_, each, True)


def _comparison(name: str, left: Rectangle, right: Rectangle) -> Span:
    a, b, xp = left.real, right.real, left.real.xp
    if name == "equal":
        differs, is_same = truth(left + right * -1)
        surely, perhaps = is_same, xp.logical_not(differs)
    else:
        compare = getattr(xp, name)
        surely, perhaps = compare(a.high, b.low), compare(a.low, b.high)
    surely = surely & left.is_regular & right.is_regular  # NaN compares false
    return Span(xp.where(surely, 1.0, 0.0), xp.where(perhaps, 1.0, 0.0), xp)


def _real_function(current: Deferred, args: list[Span], unknown: Span) -> tuple[Span, Any]:
    """Its bounds, and whether the arguments stay in its domain."""
    xp = unknown.xp
    if (row := BY_OP.get(current.op)) and row.of_span:
        if row.domain == EVERYTHING:
            return row.of_span(*args), True
        (x,), (low, high) = args, row.domain
        return row.of_span(x.within(low, high)), (x.low >= low) & (x.high <= high)
    if made := _arithmetic(current, args):
        return made, xp.logical_not(args[1].holds_zero) if current.op == "divide" else True
    match current.op, args:
        case "within", [x]:
            return x.within(*current.data), True
        case "index", [x]:  # a rule of its own holds it inside its list
            return x.within(-current.data, current.data), True
        case "power", [x, y]:
            size = (abs(x).rising(xp.log) * y).rising(xp.exp)
            # A negative base has a value only under a whole exponent, and then of either sign.
            is_signed = (x.low < 0) & y.passes(0.0, 1.0)
            return size.unless(is_signed, size.hull(-size)), x.low >= 0
        case (("minimum" | "maximum") as name, [x, y]):
            pick = getattr(xp, name)
            return Span(pick(x.low, y.low), pick(x.high, y.high), xp), True
    return unknown, False
