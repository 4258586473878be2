"""A step with explicit time: a Taylor series in t, on pieces where the coefficients are smooth."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Legendre, Polynomial, legendre

from qenvs import limits
from qenvs.algebra.deferred import TIME, Deferred, in_order
from qenvs.algebra.evaluation import Bindings, evaluate
from qenvs.algebra.intervals import Ranges
from qenvs.algebra.switches import branch
from qenvs.solver.generator import Generator
from qenvs.solver.kernels import constant, dot
from qenvs.solver.method import Method
from qenvs.solver.switches import switches_in_time

_GRID = 64  # points per piece at which a fit is tested
_SEARCH = 1024  # points per step at which a switch is looked for
_CANDIDATES = 4096  # settings of the controls, from which the hardest are picked
_MOST_REFINEMENT = 4_096  # pieces per step, before the coefficients count as not smooth
_MOST_SAMPLES = 3_000_000
_PIECE_NORM = 2.0


class NotSmooth(Exception):
    """The coefficients have kinks or singularities that a fixed mesh cannot follow."""


class TimedSeries(Method):
    """On each piece ξ[k] is a polynomial in t, so the Taylor terms of x follow a recurrence."""

    def __init__(
        self, generator: Generator, tolerance: float, dt: float, horizon: int, ranges: Ranges
    ) -> None:
        self.generator, self.dt, self.horizon = generator, dt, horizon
        self.degree = 10 if tolerance < 1e-10 else 5
        self.nodes = (legendre.leggauss(self.degree + 1)[0] + 1) / 2
        # Two stages: going to powers at once would magnify rounding a millionfold.
        self.to_legendre = np.linalg.inv(legendre.legvander(2 * self.nodes - 1, self.degree))
        self.to_powers = np.zeros((self.degree + 1,) * 2)
        for n in range(self.degree + 1):
            self.to_powers[: n + 1, n] = Legendre.basis(n, [0, 1]).convert(kind=Polynomial).coef
        self.breaks = _breaks(generator.coefficients, dt, horizon)
        self.pieces = max(1, math.ceil(generator.norm / _PIECE_NORM))
        limits.refuse_above(
            20 * self.pieces,
            limits.STEP_PRODUCTS,
            "One step needs {} products",
            "Shorten dt, or move to a frame without the fastest frequency.",
        )
        most = self.pieces + _MOST_REFINEMENT
        points = _extreme_points(ranges) + _hardest_points(generator.coefficients, ranges)
        while (sizes := self._fit(points, tolerance)) is None:
            self.pieces = math.ceil(1.5 * self.pieces)
            if self.pieces > most:
                raise NotSmooth
        rates = generator.norms[1:] @ sizes
        rates[0] = generator.norm
        self.order = _order(rates / self.pieces, tolerance / self.pieces)

    def describe(self) -> str:
        pieces = self.pieces + self.breaks.shape[1]
        return f"Taylor series in time, {pieces} × {self.order} terms"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        edges = constant(np.linspace(0, 1, self.pieces + 1))
        if self.breaks.size:
            edges = jnp.sort(jnp.concatenate([edges, constant(self.breaks)[step]]))

        @jax.checkpoint
        def piece(x: Array, span: tuple[Array, Array]) -> tuple[Array, None]:
            start, length = span
            times = (step.astype(x.dtype) + start + length * constant(self.nodes)) * self.dt
            values = self.generator.weights({**bindings, TIME: times})
            fitted = dot(values, constant(self.to_legendre.T))
            powers = length * dot(fitted, constant(self.to_powers.T))

            def add_term(carry: tuple[Array, Array], n: Array) -> tuple[tuple[Array, Array], None]:
                # Term n takes the place of the oldest one, so that no other has to move.
                latest, total = carry
                ages = (n - 1 - jnp.arange(len(latest))) % len(latest)
                sources = dot(powers[:, ages], latest.reshape(len(latest), -1))
                term = self.generator.combine(sources.reshape(-1, x.shape[1])) / constant(n)
                latest = jax.lax.dynamic_update_index_in_dim(latest, term, n % len(latest), 0)
                return (latest, total + term), None

            latest = jnp.zeros((self.degree + 1, *x.shape), x.dtype).at[0].set(x)
            return jax.lax.scan(add_term, (latest, x), jnp.arange(1, self.order + 1))[0][1], None

        return self.generator.rotate(jax.lax.scan(piece, x, (edges[:-1], jnp.diff(edges)))[0])

    def _fit(self, points: list[Bindings], tolerance: float) -> np.ndarray | None:
        """The largest size of each power of t in each ξ[k]; None if a polynomial misses."""
        count = min(self.horizon, max(1, _MOST_SAMPLES // (_GRID * self.pieces)))
        steps = np.linspace(0, self.horizon - 1, count).round().astype(int)
        uniform = np.tile(np.linspace(0, 1, self.pieces + 1), (count, 1))
        edges = np.sort(np.hstack([uniform, self.breaks[steps]]))
        starts, lengths = (steps[:, None] + edges[:, :-1]).ravel(), np.diff(edges).ravel()
        starts, lengths = starts[lengths > 1e-9, None], lengths[lengths > 1e-9, None]
        checked = (np.arange(_GRID) + 0.5) / _GRID
        times = (starts + lengths * np.concatenate([self.nodes, checked])) * self.dt
        # The rounding of t itself grows with the number of pieces before it.
        allowed = max(30 * tolerance, 2e-15 * self.horizon * self.pieces)
        sizes = np.zeros((len(self.generator.terms), self.degree + 1))
        for point in points:
            for k, values in enumerate(
                evaluate(self.generator.coefficients, {**point, TIME: times})
            ):
                fitted, rest = np.split(np.broadcast_to(values, times.shape), [self.degree + 1], 1)
                fit = fitted @ self.to_legendre.T
                miss = fit @ legendre.legvander(2 * checked - 1, self.degree).T - rest
                if not abs(miss).max() <= allowed:
                    return None
                sizes[k] = np.maximum(sizes[k], abs(fit @ self.to_powers.T).max(axis=0))
        return sizes


def _extreme_points(ranges: Ranges) -> list[Bindings]:
    keys = [key for key in ranges if key != TIME]
    low, high = np.array([ranges[key] for key in keys]).T
    generator = np.random.default_rng(0)
    corners = np.unique([*generator.integers(0, 2, (12, len(keys))), low * 0, low * 0 + 1], axis=0)
    fractions = [*corners, *generator.uniform(size=(3, len(keys)))]
    return [dict(zip(keys, low + f * (high - low), strict=True)) for f in fractions]


def _hardest_points(coefficients: list[Deferred], ranges: Ranges) -> list[Bindings]:
    """Where a function of the controls that meets t is largest or smallest.

    That can be far from the limits, as for the condition in `cos(t) if 0.1 < u < 0.2 else 0`.
    """
    nodes = list(in_order(coefficients))
    inputs = dict.fromkeys(a for n in nodes if TIME in n.symbols for a in n.args)
    functions = [a for a in inputs if a.symbols and TIME not in a.symbols and a.op != "symbol"]
    marks = np.array([n.data[0].real for n in nodes if n.op == "linear" and not n.args])
    marks = np.concatenate([marks, np.nextafter(marks, np.inf), np.nextafter(marks, -np.inf)])
    generator, candidates = np.random.default_rng(0), {}
    for key, (low, high) in ranges.items():
        # Half are at or beside a number that a control may be compared with.
        special = generator.choice([low, high, *marks.clip(low, high)], _CANDIDATES)
        plain = generator.uniform(low, high, _CANDIDATES)
        candidates[key] = np.where(generator.random(_CANDIDATES) < 0.5, special, plain)
    chosen = {
        int(pick(np.nan_to_num(values.real)))
        for values in evaluate(functions, candidates)
        for pick in (np.argmin, np.argmax)
    }
    return [{key: values[i] for key, values in candidates.items()} for i in sorted(chosen)]


def _order(rates: np.ndarray, tolerance: float) -> int:
    """From the majorant y' = Σ rates[i] t^i y, whose Taylor terms bound those of x."""
    terms = [1.0]
    for n in range(1, 200):
        terms.append(sum(r * term for r, term in zip(rates, reversed(terms), strict=False)) / n)
    return max(2, int(np.sum(np.cumsum(terms[::-1]) > tolerance)) - 1)


def _breaks(coefficients: list[Deferred], dt: float, horizon: int) -> np.ndarray:
    """For each step, the fractions of it at which a coefficient jumps or bends; padded with 1."""
    found = np.empty(0)
    for switch in switches_in_time(coefficients):
        if switch.symbols != {TIME}:
            raise NotSmooth
        points = min(_SEARCH * horizon, _MOST_SAMPLES) + 1
        grid = np.union1d(np.linspace(0, horizon * dt, points), found)
        changes = np.flatnonzero(np.diff(branch(switch, {TIME: grid})))
        low, high = grid[changes], grid[changes + 1]
        for _ in range(60):
            middle = (low + high) / 2
            same = branch(switch, {TIME: middle}) == branch(switch, {TIME: low})
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        found = np.union1d(found, high)
    steps, fractions = np.divmod(found / dt, 1)
    inside = (fractions > 1e-12) & (fractions < 1 - 1e-12) & (steps < horizon)
    steps, fractions = steps[inside].astype(int), fractions[inside]
    ranks = np.arange(len(steps)) - np.searchsorted(steps, steps)
    table = np.ones((horizon, ranks.max(initial=-1) + 1))
    table[steps, ranks] = fractions
    return table
