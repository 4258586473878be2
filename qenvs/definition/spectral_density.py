"""Integrating a spectral density, on pieces whose bounds leave no room for a hidden peak."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qenvs.definition import claims
from qenvs.expressions.deferred import (
    Deferred,
    Scalar,
    Symbol,
    apply,
    in_order,
    is_scalar,
    node,
    symbol,
)
from qenvs.expressions.evaluation import evaluate
from qenvs.expressions.intervals import Interval, enclosures
from qenvs.expressions.subdivision import Domain
from qenvs.support import limits

FREQUENCY = Symbol("frequency", "f")
_FLAT = 1e-3  # how far the density may vary on a piece, relative to its size
_NEGLIGIBLE = 1e-13  # of the variance, for a piece that is not flat
_UNRESOLVED = 1e-7  # the same, for a jump that floating point cannot place any better
_PARTS = 4


@dataclass(frozen=True)
class Formula:
    """A function of one number as plain data, which compares, hashes and pickles."""

    variable: Symbol
    steps: tuple[tuple[str, tuple[int, ...], Any], ...]  # an operation, earlier steps, and data

    @staticmethod
    def of(function: Callable[[Deferred], Scalar], variable: Symbol) -> "Formula":
        value = function(symbol(variable))
        if not is_scalar(value):
            raise TypeError(f"A number is needed for each {variable.name}, not {value!r}.")
        nodes = list(in_order([apply("real", value) if not isinstance(value, Deferred) else value]))
        if others := sorted(key.name for key in nodes[-1].symbols - {variable}):
            raise ValueError(f"This may vary with {variable.name} alone, and not with {others[0]}.")
        if any(each.op == "array" for each in nodes):
            raise ValueError(f"{variable.name} cannot stand inside a function of a matrix here.")
        places = {each: place for place, each in enumerate(nodes)}
        steps = ((each.op, tuple(places[a] for a in each.args), each.data) for each in nodes)
        return Formula(variable, tuple(steps))

    def __repr__(self) -> str:
        return f"<a function of {self.variable.name}>"

    @property
    def value(self) -> Deferred:
        nodes: list[Deferred] = []
        for op, args, data in self.steps:
            nodes.append(node(op, tuple(nodes[a] for a in args), data))
        return nodes[-1]


@functools.lru_cache(maxsize=8)
@np.errstate(all="ignore")
def flat_pieces(density: Formula, band: Interval) -> np.ndarray:
    """Their rising edges. Raises unless the density is finite, real and not negative."""
    value, domain = density.value, Domain({FREQUENCY: band})
    claims.require_finite(value, domain)
    size = abs(evaluate([value], {FREQUENCY: np.linspace(*band, 33)})[0])
    claim = claims.Claim(value, np.nanmax(size), 1e-13, "A spectrum cannot be negative; it is -{}.")
    if value.is_complex:
        raise ValueError("A spectrum must be real.")
    claims.undecided([claim], domain)  # the pieces below decide the rest
    low, high = np.array([band[0]]), np.array([band[1]])
    edges, settled, count = [high], 0.0, 0
    while len(low):
        span = enclosures([value], {FREQUENCY: (low, high)})[value].real
        least, most = (np.broadcast_to(end, low.shape) for end in (span.low, span.high))
        areas = (high - low) * np.maximum(least, 0)
        is_flat = (most - least <= _FLAT * most) & np.isfinite(most)
        share = np.where(high - low <= _PARTS * np.spacing(high), _UNRESOLVED, _NEGLIGIBLE)
        is_done = is_flat | ((high - low) * (most - least) <= share * (settled + areas.sum()))
        is_done &= most >= -1e-13 * np.nanmax(size)
        edges.append(low[is_done])
        settled, count = settled + areas[is_done].sum(), count + len(low)
        low, high = low[~is_done], high[~is_done]
        if count > limits.SPECTRUM_PIECES or (high <= np.nextafter(low, np.inf)).any():
            raise ValueError(
                f"The spectrum cannot be bounded near f = {low[0] if len(low) else band[0]:.6g}. "
                "Keep its band away from poles, and write it without terms that cancel."
            )
        cuts = np.linspace(low, high, _PARTS + 1)
        low, high = cuts[:-1].ravel(), cuts[1:].ravel()
    return np.unique(np.concatenate(edges))


def quadrature(density: Formula, edges: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss's frequencies, and the variance that each stands for; a row for each piece."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    half = np.diff(edges)[:, None] / 2
    frequencies = edges[:-1, None] + half * (1 + nodes)
    values = evaluate([density.value], {FREQUENCY: frequencies})[0]
    return frequencies, half * weights * np.maximum(values, 0)


@functools.lru_cache(maxsize=8)
def variance(density: Formula, band: Interval) -> float:
    total = float(quadrature(density, flat_pieces(density, band), 3)[1].sum())
    if not np.isfinite(total):
        raise ValueError("The spectrum holds a number that is not finite.")
    return total
