"""A step with explicit time: a Taylor series in t, on pieces where the coefficients are smooth."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Chebyshev, Legendre, Polynomial, legendre

from qenvs.algebra import scalars
from qenvs.algebra.deferred import TIME, symbol
from qenvs.algebra.evaluation import Bindings
from qenvs.algebra.intervals import Ranges, enclosures
from qenvs.algebra.smoothness import Fit
from qenvs.algebra.subdivision import Domain
from qenvs.definition.claims import Claim, located
from qenvs.numerics.kernels import constant, dot
from qenvs.solver.dyson import DysonTable, piece_counts
from qenvs.solver.generator import Generator
from qenvs.solver.guards import guarded_at
from qenvs.solver.meshes import FixedMesh, Marcher, Survey, Timeline
from qenvs.solver.method import Method
from qenvs.solver.table import MOST_ENTRIES
from qenvs.support import limits

_PIECE_NORM = 2.0
_MOST_PIECES = limits.STEP_PRODUCTS // 20
_RADIUS = 4.0  # in pieces, of the disc on which Cauchy's estimate bounds the Taylor terms
_LOOP_COST = 2_000  # a term is several small products, each a call of its own
_MOST_BLUR = 1e-6  # what the rounding of t can cost a step at most; it costs about a twentieth
_TOO_SHARP = "The Hamiltonian or a rate changes faster than float64 can resolve t"


def timed_method(
    centred: Generator,
    plain: Generator,
    tolerance: float,
    dt: float,
    horizon: int,
    ranges: Ranges,
    claims: Sequence[Claim],
) -> Method:
    """A mesh that is fixed ahead if one serves; `plain` has no offsets in its coefficients."""
    # A long piece needs fewer terms for its norm, but magnifies rounding by e to that norm.
    degree, longest = (10, 2 * _PIECE_NORM) if tolerance < 1e-10 else (5, _PIECE_NORM)
    timeline = Timeline(plain.coefficients, dt, horizon, degree)

    def is_enough(found: Fit, length: float) -> np.ndarray:
        is_short = length * _norm(plain, found) <= 4 * _PIECE_NORM
        return _is_close(plain, found, tolerance) & is_short

    mesh, fewest = None, math.ceil(centred.norm / longest)
    if plain.is_bounded:
        mesh = Survey(timeline, ranges).mesh(is_enough, _MOST_PIECES, fewest)
    if mesh is None:
        _refuse_long(plain, timeline, ranges)
        _refuse_sharp(plain, dt, ranges)
        return MarchingSeries(plain, timeline, tolerance, claims)
    timeline = Timeline(centred.coefficients, dt, horizon, degree)
    survey = Survey(timeline, ranges)
    best: Method = TimedSeries(centred, timeline, tolerance, claims, mesh, survey)
    if claims or mesh.breaks.size or centred.layout.size**2 > MOST_ENTRIES / 10:
        return best
    for pieces in piece_counts(centred):
        if _is_close(centred, found := survey.fit(pieces), tolerance).all():
            table = DysonTable(centred, timeline, tolerance, pieces, found.series.max(axis=2))
            if isinstance(best, DysonTable) and table.cost > best.cost:
                break
            best = min(best, table, key=lambda method: method.cost)
    return best


def _norm(generator: Generator, found: Fit) -> np.ndarray:
    return generator.norms[0] + generator.norms[1:] @ found.series[0]


def _is_close(generator: Generator, found: Fit, tolerance: float) -> np.ndarray:
    allowed = tolerance * np.maximum(50, _norm(generator, found))
    return generator.norms[1:] @ found.miss <= allowed


class _Series(Method):
    """On a piece ξ[k] is a polynomial in t, so the Taylor terms of x follow a recurrence."""

    order: int

    def __init__(self, generator: Generator, timeline: Timeline, claims: Sequence[Claim]) -> None:
        self.generator, self.timeline, self.claims = generator, timeline, claims
        self.nodes = (legendre.leggauss(timeline.degree + 1)[0] + 1) / 2
        # Two stages: going to powers at once would magnify rounding a millionfold.
        self.to_legendre = np.linalg.inv(legendre.legvander(2 * self.nodes - 1, timeline.degree))
        self.to_powers = _to_powers(Legendre, timeline.degree)
        history = (len(generator.terms) + 1) * len(self.nodes) * generator.layout.size
        self._term_cost = (generator.combine.cost + history) * generator.layout.columns + _LOOP_COST

    def cross(self, x: Array, bindings: Bindings, step: Array, start: Any, length: Any) -> Array:
        times = (constant(step) + (start + length * constant(self.nodes))) * self.timeline.dt
        values = self.generator.weights({**bindings, TIME: times})
        fitted = dot(values, constant(self.to_legendre.T))
        powers = length * dot(fitted, constant(self.to_powers.T))

        def add_term(carry: tuple[Array, Array], n: Array) -> tuple[tuple[Array, Array], None]:
            # Term n takes the place of the oldest one, so that no other has to move.
            latest, change = carry
            ages = (n - 1 - jnp.arange(len(latest))) % len(latest)
            sources = dot(powers[:, ages], latest.reshape(len(latest), -1))
            term = self.generator.combine(sources.reshape(-1, x.shape[1])) / constant(n)
            latest = jax.lax.dynamic_update_index_in_dim(latest, term, n % len(latest), 0)
            return (latest, change + term), None

        latest = jnp.zeros((len(self.nodes), *x.shape), x.dtype).at[0].set(x)
        change = jax.lax.scan(add_term, (latest, 0 * x), jnp.arange(1, self.order + 1))[0][1]
        return guarded_at(x + change, self.claims, bindings, times)


class TimedSeries(_Series):
    """With the same pieces for every action."""

    def __init__(
        self,
        generator: Generator,
        timeline: Timeline,
        tolerance: float,
        claims: Sequence[Claim],
        mesh: FixedMesh,
        survey: Survey,
    ) -> None:
        super().__init__(generator, timeline, claims)
        self.mesh = mesh
        series = survey.fit(mesh.pieces).series.max(axis=2) @ generator.norms[1:]
        series += np.finfo(float).eps * series[0]  # rounding, which high powers magnify
        rates = abs(_to_powers(Chebyshev, timeline.degree)) @ series
        rates[0] = generator.norm
        self.order = _order(rates / mesh.pieces, tolerance / mesh.pieces)
        self.cost = (mesh.pieces + mesh.breaks.shape[1]) * self.order * self._term_cost

    def describe(self) -> str:
        pieces = self.mesh.pieces + self.mesh.breaks.shape[1]
        return f"Taylor series in time, {pieces} × {self.order} terms"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        @jax.checkpoint
        def piece(x: Array, span: tuple[Array, Array]) -> tuple[Array, None]:
            return self.cross(x, bindings, step, *span), None

        edges = self.mesh.edges(step)
        return self.generator.rotate(jax.lax.scan(piece, x, (edges[:-1], jnp.diff(edges)))[0])


class MarchingSeries(_Series):
    """With pieces that are found as it runs, so a narrow feature costs only where it is."""

    def __init__(
        self, generator: Generator, timeline: Timeline, tolerance: float, claims: Sequence[Claim]
    ) -> None:
        super().__init__(generator, timeline, claims)
        self.tolerance = tolerance
        self.order = math.ceil((_RADIUS * _PIECE_NORM - math.log(tolerance)) / math.log(_RADIUS))
        steady = math.ceil(generator.norms[0] / _PIECE_NORM)
        self.cost = max(steady, 1) * self.order * self._term_cost
        # The size of each Chebyshev polynomial at the far side of the disc.
        self.growth = np.cosh(np.arange(timeline.degree + 1) * math.acosh(2 * _RADIUS + 1))

    def describe(self) -> str:
        return f"Taylor series in time, {self.order} terms on pieces that are found as it runs"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        marcher = Marcher(self.timeline, self._is_enough, bindings, step)
        norms = constant(self.generator.norms[1:])

        def cross(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            start, movement, x = carry
            piece = marcher.piece(jax.lax.stop_gradient(start))
            # In place of a piece that is left out comes an empty one, away from its singularity.
            length = jnp.where(piece.is_bounded, piece.length, 0)
            x = self.cross(x, bindings, step, jnp.where(piece.is_bounded, start, 0.381966), length)
            movement += jnp.where(piece.is_bounded, dot(norms, piece.movement), 0)
            return jnp.where(jnp.isnan(x[0, 0]), 1, marcher.after(start, piece)), movement, x

        # This loop, unlike JAX's own, has derivatives in both directions.
        end, movement, x = eqxi.while_loop(
            lambda carry: carry[0] < 1,
            cross,
            (constant(0), constant(0), x),
            max_steps=_MOST_PIECES,
            kind="bounded",
            base=48,
        )
        message = f"A step needs over {_MOST_PIECES:,} pieces to follow t. Shorten dt."
        x = eqx.error_if(x, end < 1, message)
        if x.dtype == jnp.float64:  # of float32, `make` warns
            blur = movement * marcher.resolution / 4
            x = eqx.error_if(x, blur > _MOST_BLUR, f"{_TOO_SHARP}. Widen the feature.")
        return self.generator.rotate(x)

    def _is_enough(self, found: Fit, length: Array) -> Array:
        steady, norms = float(self.generator.norms[0]), constant(self.generator.norms[1:])
        on_disc = steady + dot(dot(constant(self.growth), found.series), norms)
        is_close = length * dot(norms, found.miss) <= 10 * self.tolerance
        return is_close & (length * on_disc <= _PIECE_NORM)


def _refuse_long(generator: Generator, line: Timeline, ranges: Ranges) -> None:
    """If some step is sure to need too many pieces, at the upper limits of the controls."""
    steps = np.unique(np.linspace(0, line.horizon - 1, 16).round())
    edges = (steps[:, None] + np.linspace(0, 1, 65)) * line.dt
    within = {key: (high, high) for key, (_, high) in ranges.items()}
    found = enclosures(line.values, {**within, TIME: (edges[:, :-1], edges[:, 1:])})
    least = [np.broadcast_to(abs(found[v]).low, edges[:, 1:].shape) for v in line.values]
    means = np.nan_to_num(np.mean(least, axis=2), posinf=0)
    pieces = (generator.norms[0] + generator.norms[1:] @ means).max() / _PIECE_NORM
    remedy = "Shorten dt, or move to a frame without the fastest frequency."
    limits.refuse_above(20 * pieces, limits.STEP_PRODUCTS, "One step needs {} products", remedy)


def _refuse_sharp(generator: Generator, dt: float, ranges: Ranges) -> None:
    """What every action would meet is refused now; the rest, if an episode meets it."""
    for value, norm in zip(generator.coefficients, generator.norms[1:], strict=True):
        blur = np.finfo(float).eps * norm / dt * symbol(TIME) * scalars.abs(value)
        if value.symbols == {TIME} and (point := Domain(ranges).nonnegative(_MOST_BLUR - blur)[1]):
            raise ValueError(f"{_TOO_SHARP}{located(point)}. Widen the feature.")


def _to_powers(family: Any, degree: int) -> np.ndarray:
    """Its columns are the polynomials of `family` on [0, 1]."""
    matrix = np.zeros((degree + 1, degree + 1))
    for n in range(degree + 1):
        matrix[: n + 1, n] = family.basis(n, [0, 1]).convert(kind=Polynomial).coef
    return matrix


def _order(rates: np.ndarray, tolerance: float) -> int:
    """From the majorant y' = Σ rates[i] t^i y, whose Taylor terms bound those of x."""
    terms = [1.0]
    for n in range(1, 200):
        terms.append(sum(r * term for r, term in zip(rates, reversed(terms), strict=False)) / n)
    return max(2, int(np.sum(np.cumsum(terms[::-1]) > tolerance)) - 1)
