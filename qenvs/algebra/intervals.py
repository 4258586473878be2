"""Guaranteed bounds on deferred values, by interval arithmetic.

A bound may be wider than the true range, or infinite; it is never narrower.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from qenvs.algebra.deferred import Deferred, Symbol, in_order

Interval = tuple[float, float]
Ranges = Mapping[Symbol, Interval]
_Box = tuple[Interval, Interval]  # real and imaginary parts

EVERYTHING: Interval = (-math.inf, math.inf)
_ZERO: Interval = (0.0, 0.0)
_MONOTONE: dict[str, tuple[Callable[..., Any], Interval]] = {
    "exp": (np.exp, EVERYTHING),
    "tanh": (np.tanh, EVERYTHING),
    "floor": (np.floor, EVERYTHING),
    "sqrt": (np.sqrt, (0, math.inf)),
    "log": (np.log, (0, math.inf)),
    "arcsin": (np.arcsin, (-1, 1)),
    "arccos": (np.arccos, (-1, 1)),
    "tan": (np.tan, (-math.pi / 2, math.pi / 2)),
}


def bounds(value: Any, ranges: Ranges) -> Interval:
    """Bounds on the real part of `value` while each symbol stays in its range."""
    if not isinstance(value, Deferred):
        return (value.real, value.real)
    boxes: dict[Deferred, _Box] = {}
    with np.errstate(all="ignore"):
        for current in in_order([value]):
            real, imag = _box(current, [boxes[argument] for argument in current.args], ranges)
            boxes[current] = (real, imag if current.is_complex else _ZERO)
    return boxes[value][0]


def _box(current: Deferred, args: list[_Box], ranges: Ranges) -> _Box:
    match current.op, args:
        case "symbol", _:
            return ranges.get(current.data, EVERYTHING), _ZERO
        case "linear", _:
            total, *weights = (((w.real, w.real), (w.imag, w.imag)) for w in current.data)
            for weight, argument in zip(weights, args, strict=True):
                real, imag = _times_box(weight, argument)
                total = _plus(total[0], real), _plus(total[1], imag)
            return total
        case "multiply", [left, right]:
            return _times_box(left, right)
        case "where", [_, chosen, other]:
            return _hull(*chosen[0], *other[0]), _hull(*chosen[1], *other[1])
        case (("less" | "less_equal" | "equal"), _):
            return (0.0, 1.0), _ZERO
        case "conj", [(real, imag)]:
            return real, _negated(imag)
        case "real", [(real, _)]:
            return real, _ZERO
        case "imag", [(_, imag)]:
            return imag, _ZERO
        case "abs", [argument]:
            return _modulus(argument), _ZERO
        case "exp", [(real, imag)] if current.is_complex:
            size = _hull(*np.exp(real))
            return _times(size, _sine(imag, math.pi / 2)), _times(size, _sine(imag))
        case "whole_power", [argument] if current.is_complex:
            largest = _whole_power(_modulus(argument), current.data)[1]
            return (-largest, largest), (-largest, largest)
    if current.is_complex:
        return EVERYTHING, EVERYTHING
    return _real_function(current, [real for real, _ in args]), _ZERO


def _real_function(current: Deferred, args: list[Interval]) -> Interval:
    match current.op, args:
        case "whole_power", [x]:
            return _whole_power(x, current.data)
        case "divide", [x, y]:
            return _times(x, _whole_power(y, -1))
        case "power", [x, y] if x[0] >= 0:
            return _hull(*(np.power(base, exponent) for base in x for exponent in y))
        case "sin", [x]:
            return _sine(x)
        case "cos", [x]:
            return _sine(x, math.pi / 2)
        case "minimum", [x, y]:
            return min(x[0], y[0]), min(x[1], y[1])
        case "maximum", [x, y]:
            return max(x[0], y[0]), max(x[1], y[1])
        case name, [x] if name in _MONOTONE:
            function, (low, high) = _MONOTONE[name]
            # Outside its domain a function gives NaN, which needs no bound; tan wraps instead.
            if name != "tan" or (low < x[0] and x[1] < high):
                return _hull(*function(np.clip(x, low, high)))
    return EVERYTHING


def _hull(*values: float) -> Interval:
    return EVERYTHING if np.isnan(values).any() else (float(min(values)), float(max(values)))


def _negated(x: Interval) -> Interval:
    return -x[1], -x[0]


def _plus(x: Interval, y: Interval) -> Interval:
    return _hull(x[0] + y[0], x[1] + y[1])


def _times(x: Interval, y: Interval) -> Interval:
    return _hull(*(a * b if a and b else 0.0 for a in x for b in y))


def _times_box(left: _Box, right: _Box) -> _Box:
    (a, b), (c, d) = left, right
    return _plus(_times(a, c), _negated(_times(b, d))), _plus(_times(a, d), _times(b, c))


def _magnitude(x: Interval) -> Interval:
    return max(x[0], -x[1], 0.0), max(-x[0], x[1])


def _modulus(box: _Box) -> Interval:
    return _hull(*np.hypot(_magnitude(box[0]), _magnitude(box[1])))


def _whole_power(x: Interval, exponent: int) -> Interval:
    if exponent < 0 and x[0] <= 0 <= x[1]:
        return EVERYTHING
    return _hull(*np.power(x if exponent % 2 else _magnitude(x), float(exponent)))


def _sine(x: Interval, shift: float = 0.0) -> Interval:
    low, high = x[0] + shift, x[1] + shift
    if not high - low < 2 * math.pi:
        return (-1.0, 1.0)
    first, last = math.ceil(low / math.pi - 0.5), math.floor(high / math.pi - 0.5)
    return _hull(math.sin(low), math.sin(high), *(1 - 2 * (k % 2) for k in range(first, last + 1)))
