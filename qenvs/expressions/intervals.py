"""Guaranteed bounds on deferred values, by interval arithmetic.

A bound may be wider than the true range, or infinite; it is never narrower, rounding aside.
"""

import functools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from qenvs.expressions.deferred import Deferred, Symbol, in_order
from qenvs.expressions.rectangles import Rectangle
from qenvs.expressions.spans import Span

Interval = tuple[float, float]
Ranges = Mapping[Symbol, Interval]
Enclosures = dict[Deferred, Rectangle]  # where one is regular, the value is not NaN

EVERYTHING: Interval = (-math.inf, math.inf)
HOLOMORPHIC = {"exp", "log", "sqrt", "sin", "cos", "tan", "tanh", "arcsin", "arccos"}
COMPARISONS = {"less", "less_equal", "equal"}
_RISING: dict[str, Interval] = {  # with their domains
    "exp": EVERYTHING,
    "tanh": EVERYTHING,
    "floor": EVERYTHING,
    "sqrt": (0, math.inf),
    "log": (0, math.inf),
    "arcsin": (-1, 1),
}


def bounds(value: Any, ranges: Ranges) -> Interval:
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


def holomorphic(current: Deferred, args: list[Rectangle]) -> Rectangle | None:
    """The enclosure of a node that is a function of complex numbers; None for any other."""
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
        case "power", [base, exponent]:
            return (base.log() * exponent).exp()
        case name, [argument] if name in HOLOMORPHIC:
            return getattr(argument, name)()
    return None


def _enclosure(current: Deferred, args: list[Rectangle], xp: Any) -> Rectangle:
    unknown = Span(*EVERYTHING, xp)
    match current.op, args:
        case "linear", []:
            real, imag = (
                xp.asarray(p, float) for p in (current.data[0].real, current.data[0].imag)
            )
            return Rectangle(Span(real, real, xp), Span(imag, imag, xp))
        case "where", [condition, chosen, other]:
            holds, fails = truth(condition)
            return chosen.hull(other).unless(holds, chosen).unless(fails, other)
        case name, [left, right] if name in COMPARISONS:
            return Rectangle.of(_comparison(name, left, right))
        case "conj", [argument]:
            return argument.conj()
        case (("real" | "imag") as part, [argument]):
            return Rectangle.of(getattr(argument, part), argument.is_regular)
        case "abs", [argument]:
            return Rectangle.of(abs(argument), argument.is_regular)
    if current.is_complex:
        # A cut is no fault here, but this is where NaN can arise, so it stays irregular.
        made = holomorphic(current, args) or Rectangle(unknown, unknown, False)
        return made.given(_are_finite(args))
    span, is_defined = _real_function(current, [argument.real for argument in args], unknown)
    can_cancel = current.op in ("multiply", "divide", "sin", "cos", "tan") or len(args) > 1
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
    match current.op, args:
        case "linear", _:
            terms = map(operator.mul, args, current.data[1:])
            return functools.reduce(operator.add, terms) + current.data[0], True
        case "multiply", [x, y]:
            return x**2 if current.args[0] is current.args[1] else x * y, True
        case "within", [x]:
            return x.within(*current.data), True
        case "index", [x]:  # a rule of its own holds it inside its list
            return x.within(-current.data, current.data), True
        case "arctan2", [y, x]:
            return Rectangle(x, y).log().imag, True
        case "whole_power", [x]:
            return x**current.data, True
        case "divide", [x, y]:
            return x * y.reciprocal(), xp.logical_not(y.holds_zero)
        case "power", [x, y]:
            size = (abs(x).rising(xp.log) * y).rising(xp.exp)
            # A negative base has a value only under a whole exponent, and then of either sign.
            is_signed = (x.low < 0) & y.passes(0.0, 1.0)
            return size.unless(is_signed, size.hull(-size)), x.low >= 0
        case (("sin" | "cos") as name, [x]):
            return getattr(x, name)(), True
        case "tan", [x]:
            return x.rising(xp.tan).unless(x.passes(math.pi / 2, math.pi), unknown), True
        case "arccos", [x]:
            return (-x).within(-1, 1).rising(lambda v: xp.arccos(-v)), x.size <= 1
        case (("minimum" | "maximum") as name, [x, y]):
            pick = getattr(xp, name)
            return Span(pick(x.low, y.low), pick(x.high, y.high), xp), True
        case name, [x] if name in _RISING:
            low, high = _RISING[name]
            return x.within(low, high).rising(getattr(xp, name)), (x.low >= low) & (x.high <= high)
    return unknown, False
