"""Interval arithmetic on arrays of real intervals, with NumPy or with JAX."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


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


def times(left: Any, right: Any, xp: Any) -> Any:
    """A product of bounds, in which 0 × ∞ is 0."""
    product = left * right
    return xp.where(xp.isnan(product), 0.0, product)
