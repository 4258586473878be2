"""Proved bounds on how well polynomials in t follow deferred values over a stretch of time.

A function that stays small on an ellipse around the stretch has a Chebyshev series that falls
quickly (Trefethen, Approximation Theory and Approximation Practice, chapter 8). So each value is
bounded for complex t. A part that has a kink or a pole there is held constant instead, and how far
it really moves is counted as an error.
"""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qenvs.expressions.deferred import TIME, Deferred, Symbol, in_order
from qenvs.expressions.functions import BY_OP, KINKS, STEPS
from qenvs.expressions.intervals import Enclosures, enclosures, in_plane, truth
from qenvs.expressions.spans import Rectangle, Span, times

# The sum of the half-axes of each ellipse.
_ELLIPSES = np.array([2.5, 4.0, 7.0, 12.0, 22.0, 45.0, 100.0, 300.0])
_LEBESGUE = 7  # an interpolant at up to 11 Gauss points misses by this many times the best fit


class Fit(NamedTuple):
    """Arrays with an axis for the values, before those of the stretches."""

    miss: Any  # how far the interpolant can be from the value
    series: Any  # the interpolant's Chebyshev coefficients at most, along a new first axis
    width: Any  # of the range of the value
    is_cut: Any  # whether something may switch in the stretch


class _Continued(NamedTuple):
    """A holomorphic stand-in, and how far it can be from the true value at real times."""

    box: Rectangle
    error: Any


@np.errstate(all="ignore")
def fit(
    values: Sequence[Deferred],
    ranges: Mapping[Symbol, tuple[Any, Any]],
    length: Any,
    degree: int,
    known: Enclosures | None = None,
    xp: Any = np,
) -> Fit:
    """For any piece up to `length` long in the range of t, and the other symbols in theirs."""
    start, end = ranges[TIME]
    shape, real = xp.shape(start), enclosures(values, ranges, known, xp)
    rho = xp.asarray(_ELLIPSES, start.dtype).reshape(-1, *[1] * len(shape))
    margin, height = length * (rho + 1 / rho - 2) / 4, length * (rho - 1 / rho) / 4
    around = Rectangle(Span(start - margin, end + margin, xp), Span(-height, height, xp))
    tail = 2.6 * rho**-degree / (rho - 1)  # of the series, for each unit of the imaginary part
    continued: dict[Deferred, _Continued] = {}
    is_cut = xp.zeros(shape, bool)
    for current in in_order(values, known or ()):
        if TIME not in current.symbols:
            continue
        if current.op == "symbol":
            continued[current] = _Continued(around, 0.0)
            continue
        args = [continued.get(a) or _Continued(real[a], 0.0) for a in current.args]
        made = _continued(current, args, [real[a] for a in current.args])
        continued[current] = _or_constant(made, real[current], current.is_complex, tail)
        is_cut = is_cut | may_switch(current, real)

    orders = xp.arange(1, degree + 1, dtype=start.dtype).reshape(-1, *[1] * rho.ndim)
    falls = 2.6 / (rho[None] ** orders - rho[None] ** -orders)
    fits = []
    for value in values:
        box, error = continued.get(value) or _Continued(real[value], 0.0)
        height = xp.broadcast_to(box.imag.size, (len(_ELLIPSES), *shape))
        miss = _LEBESGUE * (error + times(height, tail, xp)).min(axis=0)
        higher = (times(height[None], falls, xp) + (2 * error + 0 * rho)[None]).min(axis=1)
        size = xp.broadcast_to(real[value].real.size, shape)
        series = xp.concatenate([size[None], higher]) + 2 * miss
        fits.append((miss, series, xp.broadcast_to(real[value].real.width, shape)))
    miss, series, width = map(xp.stack, zip(*fits, strict=True))
    return Fit(miss, xp.swapaxes(series, 0, 1), width, is_cut)


def may_switch(current: Deferred, real: Enclosures) -> Any:
    """Where a node may jump or bend, as far as the bounds at real times can tell."""
    if current.op not in STEPS | KINKS or current.args[0].is_complex:
        return False
    if current.op in KINKS:
        first, *second = (real[argument].real for argument in current.args)
        gap = first - second[0] if second else first
        return (gap.low < 0) & (gap.high > 0)
    return real[current].real.width > 0


def _continued(current: Deferred, args: list[_Continued], real: list[Rectangle]) -> _Continued:
    xp, boxes, errors = real[0].real.xp, [a.box for a in args], [a.error for a in args]
    lost = _Continued(boxes[0].given(False), np.inf)

    def pick(condition: Any, chosen: _Continued, other: _Continued) -> _Continued:
        error = xp.where(condition, chosen.error, other.error)
        return _Continued(other.box.unless(condition, chosen.box), error)

    def is_steady(part: _Continued) -> Any:
        return (part.error == 0) & (part.box.imag.size == 0)

    match current.op, args:
        case "where", [condition, chosen, other]:
            holds, fails = truth(real[0])
            either = _Continued(chosen.box.hull(other.box), xp.maximum(*errors[1:]))
            undecided = pick(is_steady(condition) & (not current.args[0].is_complex), either, lost)
            return pick(holds, chosen, pick(fails, other, undecided))
        case (("minimum" | "maximum") as name, [first, second]):
            gap = real[0].real - real[1].real
            gap = gap if name == "maximum" else -gap
            return pick(gap.low >= 0, first, pick(gap.high <= 0, second, lost))
        case "abs", [(box, error)] if current.args[0].is_complex:
            return _Continued((box * box.conj()).sqrt().given(error == 0), 0.0)
        case "abs", [(box, error)]:
            turned = pick(real[0].real.high <= 0, _Continued(box * -1, error), lost)
            return pick(real[0].real.low >= 0, args[0], turned)
        case "arctan2", [(y, _), (x, _)]:
            angle = ((x + y * 1j).log() + (x + y * -1j).log() * -1) * -0.5j
            return _Continued(angle.given((errors[0] == 0) & (errors[1] == 0)), 0.0)
        case "stack", _:
            hull = functools.reduce(Rectangle.hull, boxes)
            return _Continued(hull, functools.reduce(xp.maximum, errors))
        case "sum", [(box, error)]:
            return _Continued(box * current.args[0].length, error * current.args[0].length)
        case "conj", [(box, error)]:
            # It continues as conj(f(conj t)), and the region is symmetric about the real axis.
            return _Continued(box.conj(), error)
        case (("real" | "imag") as part, [(box, error)]):
            box = box if part == "real" else box * -1j
            half = box.imag.width / 2
            return _Continued(Rectangle(box.real, Span(-half, half, xp), box.is_regular), error)
    if current.op in BY_OP and not BY_OP[current.op].is_analytic:
        return lost
    box = in_plane(current, boxes) or lost.box
    if current.op == "linear":
        weighted = zip(current.data[1:], errors, strict=True)
        return _Continued(box, sum(abs(w) * error for w, error in weighted if w != 0))
    if current.op == "multiply":
        left, right = (abs(part).high for part in real)
        return _Continued(box, times(left, errors[1], xp) + times(right + errors[1], errors[0], xp))
    return _Continued(box.given(functools.reduce(operator.and_, [e == 0 for e in errors])), 0.0)


def _or_constant(made: _Continued, real: Rectangle, is_complex: bool, tail: Any) -> _Continued:
    """The value held constant, wherever that is the better stand-in."""
    xp, moves = real.real.xp, real.real.width + real.imag.width
    spread = made.box.real.width + made.box.imag.width if is_complex else made.box.imag.size
    is_better = made.box.is_regular & (made.error + spread * tail < moves)
    error = xp.where(is_better, made.error, moves)
    # An error that the value's own rounding hides would only spoil the next function of it.
    error = xp.where(error <= xp.finfo(tail.dtype).eps / 4 * abs(real).low, 0.0, error)
    return _Continued(Rectangle(real.real, real.imag).unless(is_better, made.box), error)
