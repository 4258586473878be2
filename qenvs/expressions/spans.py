"""Interval arithmetic on arrays, on the real line and in the plane, with NumPy or with JAX."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Interval = tuple[float, float]
EVERYTHING: Interval = (-math.inf, math.inf)


@dataclass(frozen=True)
class Span:
    """Every number from `low` to `high`. An end may be infinite, and is never NaN."""

    low: Any
    high: Any
    xp: Any = np

    def between(self, low: Any, high: Any) -> Span:
        """Another span of the same array library; an end that is NaN is unknown."""
        where, isnan = self.xp.where, self.xp.isnan
        return Span(where(isnan(low), -np.inf, low), where(isnan(high), np.inf, high), self.xp)

    def __add__(self, other: Span | float) -> Span:
        if isinstance(other, Span):
            return self.between(self.low + other.low, self.high + other.high)
        return Span(self.low + other, self.high + other, self.xp)

    def __neg__(self) -> Span:
        return Span(-self.high, -self.low, self.xp)

    def __sub__(self, other: Span) -> Span:
        return self + -other

    def __mul__(self, other: Span | float) -> Span:
        xp = self.xp
        if not isinstance(other, Span):
            if other == 0:
                return Span(0.0, 0.0, xp)
            scaled = Span(self.low * abs(other), self.high * abs(other), xp)
            return scaled if other > 0 else -scaled
        ends = [times(a, b, xp) for a in (self.low, self.high) for b in (other.low, other.high)]
        low = xp.minimum(xp.minimum(*ends[:2]), xp.minimum(*ends[2:]))
        return Span(low, xp.maximum(xp.maximum(*ends[:2]), xp.maximum(*ends[2:])), xp)

    def __abs__(self) -> Span:
        nearest = self.xp.maximum(self.xp.maximum(self.low, -self.high), 0.0)
        return Span(nearest, self.size, self.xp)

    def __pow__(self, exponent: int) -> Span:
        if exponent < 0:
            return (self**-exponent).reciprocal()
        return (self if exponent % 2 else abs(self)).rising(lambda x: self.xp.power(x, exponent))

    @property
    def size(self) -> Any:
        """The largest magnitude."""
        return self.xp.maximum(-self.low, self.high)

    @property
    def width(self) -> Any:
        return self.xp.where(self.size < np.inf, self.high - self.low, np.inf)

    @property
    def holds_zero(self) -> Any:
        return (self.low <= 0) & (self.high >= 0)

    def rising(self, function: Callable[[Any], Any]) -> Span:
        """The image under a function that never falls."""
        return Span(function(self.low), function(self.high), self.xp)

    def within(self, low: Any, high: Any) -> Span:
        return self.rising(lambda x: self.xp.minimum(self.xp.maximum(x, low), high))

    def hull(self, other: Span) -> Span:
        xp = self.xp
        return Span(xp.minimum(self.low, other.low), xp.maximum(self.high, other.high), xp)

    def unless(self, condition: Any, other: Span) -> Span:
        """`other` where `condition` holds."""
        where = self.xp.where
        low, high = where(condition, other.low, self.low), where(condition, other.high, self.high)
        return Span(low, high, self.xp)

    def reciprocal(self) -> Span:
        xp = self.xp
        low = xp.where((self.low < 0) & (self.high >= 0), -np.inf, xp.divide(1.0, self.high))
        high = xp.where(self.holds_zero, np.inf, xp.divide(1.0, self.low))
        return Span(low, high, xp)

    def sin(self) -> Span:
        return self._wave(self.xp.sin, math.pi / 2)

    def cos(self) -> Span:
        return self._wave(self.xp.cos, 0.0)

    def passes(self, phase: float, period: float) -> Any:
        """Whether it holds `phase` plus some multiple of `period`."""
        xp = self.xp
        return xp.ceil((self.low - phase) / period) <= xp.floor((self.high - phase) / period)

    def _wave(self, function: Callable[[Any], Any], crest: float) -> Span:
        xp, ends = self.xp, (function(self.low), function(self.high))
        low = xp.where(self.passes(crest + math.pi, 2 * math.pi), -1.0, xp.minimum(*ends))
        return Span(low, xp.where(self.passes(crest, 2 * math.pi), 1.0, xp.maximum(*ends)), xp)


@dataclass(frozen=True)
class Rectangle:
    """Bounds on a complex number. `is_regular` is false where a pole or a cut may have been met."""

    real: Span
    imag: Span
    is_regular: Any = True

    @staticmethod
    def of(real: Span, is_regular: Any = True) -> Rectangle:
        return Rectangle(real, Span(0.0, 0.0, real.xp), is_regular)

    def __add__(self, other: Rectangle | complex) -> Rectangle:
        is_regular = self.is_regular & getattr(other, "is_regular", True)
        return Rectangle(self.real + other.real, self.imag + other.imag, is_regular)

    def __mul__(self, other: Rectangle | complex) -> Rectangle:
        if isinstance(other, int | float):
            return Rectangle(self.real * other, self.imag * other, self.is_regular)
        return Rectangle(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
            self.is_regular & getattr(other, "is_regular", True),
        )

    def __abs__(self) -> Span:
        real, imag, xp = abs(self.real), abs(self.imag), self.real.xp
        return Span(xp.hypot(real.low, imag.low), xp.hypot(real.high, imag.high), xp)

    def __pow__(self, exponent: int) -> Rectangle:
        if exponent < 0:
            return self.reciprocal() ** -exponent
        if exponent < 2:
            return self if exponent else self * 0 + 1
        if exponent % 2:
            return self * self ** (exponent - 1)
        square = Rectangle(self.real**2 - self.imag**2, self.real * self.imag * 2, self.is_regular)
        return square ** (exponent // 2)

    def given(self, condition: Any) -> Rectangle:
        """The same, but irregular where `condition` fails."""
        return Rectangle(self.real, self.imag, self.is_regular & condition)

    def hull(self, other: Rectangle) -> Rectangle:
        is_regular = self.is_regular & other.is_regular
        return Rectangle(self.real.hull(other.real), self.imag.hull(other.imag), is_regular)

    def unless(self, condition: Any, other: Rectangle) -> Rectangle:
        """`other` where `condition` holds."""
        return Rectangle(
            self.real.unless(condition, other.real),
            self.imag.unless(condition, other.imag),
            self.real.xp.where(condition, other.is_regular, self.is_regular),
        )

    def conj(self) -> Rectangle:
        return Rectangle(self.real, -self.imag, self.is_regular)

    def reciprocal(self) -> Rectangle:
        inverse = abs(self).reciprocal()
        real, imag = (
            (part * inverse * inverse).within(-inverse.high, inverse.high)
            for part in (self.real, -self.imag)
        )
        return Rectangle(real, imag, self.is_regular & (inverse.high < math.inf))

    def exp(self) -> Rectangle:
        size = self.real.rising(self.real.xp.exp)
        return Rectangle(size * self.imag.cos(), size * self.imag.sin(), self.is_regular)

    def log(self) -> Rectangle:
        xp, real, imag = self.real.xp, self.real, self.imag
        meets_cut = imag.holds_zero & (real.low <= 0)
        angles = [xp.arctan2(y, x) for x in (real.low, real.high) for y in (imag.low, imag.high)]
        corners = xp.stack(xp.broadcast_arrays(*angles))
        angle = Span(corners.min(axis=0), corners.max(axis=0), xp)
        angle = angle.unless(meets_cut, Span(-math.pi, math.pi, xp))
        is_regular = self.is_regular & xp.logical_not(meets_cut)
        return Rectangle(abs(self).rising(xp.log), angle, is_regular)

    def sqrt(self) -> Rectangle:
        return (self.log() * 0.5).exp()


def times(left: Any, right: Any, xp: Any) -> Any:
    """A product of bounds, in which 0 × ∞ is 0."""
    product = left * right
    return xp.where(xp.isnan(product), 0.0, product)
