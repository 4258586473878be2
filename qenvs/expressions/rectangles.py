"""Interval arithmetic in the complex plane."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from qenvs.expressions.spans import Span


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

    def sin(self) -> Rectangle:
        return self._wave(self.real.sin(), self.real.cos())

    def cos(self) -> Rectangle:
        return self._wave(self.real.cos(), -self.real.sin())

    def tanh(self) -> Rectangle:
        # It is odd, so the exponential can be taken on the side where it is small.
        is_left = self.real.low + self.real.high < 0
        right = self.unless(is_left, self * -1)
        value = ((right * -2).exp() + 1).reciprocal() * 2 + -1
        return value.unless(is_left, value * -1)

    def tan(self) -> Rectangle:
        return (self * 1j).tanh() * -1j

    def arcsin(self) -> Rectangle:
        return (self * 1j + (self**2 * -1 + 1).sqrt()).log() * -1j

    def arccos(self) -> Rectangle:
        return self.arcsin() * -1 + math.pi / 2

    def _wave(self, value: Span, slope: Span) -> Rectangle:
        xp = self.real.xp
        real, imag = value * abs(self.imag).rising(xp.cosh), slope * self.imag.rising(xp.sinh)
        return Rectangle(real, imag, self.is_regular)
