"""A step with explicit time: a Taylor series in t, on pieces where the coefficients are smooth."""

import functools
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

from qenvs.definition.claims import Claim
from qenvs.engines.amplitudes.generator import Generator
from qenvs.engines.amplitudes.method import Method
from qenvs.engines.amplitudes.stepping.charts import Chart
from qenvs.engines.amplitudes.stepping.meshes import FixedMesh, Marcher, Survey, Timeline
from qenvs.engines.guards import guarded_at
from qenvs.expressions.deferred import TIME
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.smoothness import Fit
from qenvs.numerics.batch_last import batch_last
from qenvs.numerics.kernels import added, constant, dot
from qenvs.support import limits

_Carry = tuple[Array, ...]

PIECE_NORM = 2.0
MOST_PIECES = limits.STEP_PRODUCTS // 20
MOST_BLUR = 1e-6  # what the rounding of t can cost a step at most; it costs about a twentieth
TOO_SHARP = "The Hamiltonian or a rate changes faster than float64 can resolve t"
_RADIUS = 4.0  # in pieces, of the disc on which Cauchy's estimate bounds the Taylor terms
_LOOP_COST = 2_000  # a term is several small products, each a call of its own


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

        take = batch_last(self._sum, self._sum) if jax.default_backend() == "cpu" else self._sum
        return guarded_at(take(x, powers), self.claims, bindings, times)

    def _sum(self, x: Array, powers: Array) -> Array:
        """`powers` has each weight's polynomial as a row. A third axis of both holds lanes."""
        depth = len(self.nodes)
        x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, powers.shape[2:]))

        def sources_of(latest: Array, n: Any) -> Array:
            aged = powers[:, (n - 1 - jnp.arange(depth)) % depth]
            if x.ndim == 2:
                return dot(aged, latest.reshape(depth, -1))
            return added([aged[:, age, None, None] * latest[age, None] for age in range(depth)])

        def stored(latest: Array, sources: Array, n: Array) -> tuple[Array, Array]:
            term = self.generator.combine(sources.reshape(len(powers) * len(x), -1))
            term = term.reshape(x.shape) / constant(n)
            # Term n takes the place of the oldest one, so that no other has to move.
            return jax.lax.dynamic_update_index_in_dim(latest, term, n % depth, 0), term

        def add_term(carry: _Carry, n: Array) -> tuple[_Carry, None]:
            change, latest = carry
            latest, term = stored(latest, sources_of(latest, n), n)
            return (change + term, latest), None

        def add_in_lanes(carry: _Carry, n: Array) -> tuple[_Carry, None]:
            # What is carried is worked out once; XLA would repeat it for each entry that reads it.
            change, latest, sources = carry
            latest = stored(latest, sources, n)[0]
            return (change + latest[n % depth], latest, sources_of(latest, n + 1)), None

        latest = jnp.zeros((depth, *x.shape), x.dtype).at[0].set(x)
        start: _Carry = (0 * x, latest)
        orders = jnp.arange(1, self.order + 1)
        if x.ndim == 2:
            return x + jax.lax.scan(add_term, start, orders)[0][0]
        start += (sources_of(latest, 1),)
        return x + jax.lax.scan(add_in_lanes, start, orders)[0][0]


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
        self.order = math.ceil((_RADIUS * PIECE_NORM - math.log(tolerance)) / math.log(_RADIUS))
        steady = math.ceil(generator.norms[0] / PIECE_NORM)
        self.cost = max(steady, 1) * self.order * self._term_cost
        # The size of each Chebyshev polynomial at the far side of the disc.
        self.growth = np.cosh(np.arange(timeline.degree + 1) * math.acosh(2 * _RADIUS + 1))

    def describe(self) -> str:
        return f"Taylor series in time, {self.order} terms on pieces that are found as it runs"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        marcher = Marcher(self.timeline, self.is_enough, bindings, step)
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
            max_steps=MOST_PIECES,
            kind="bounded",
            base=48,
        )
        message = f"A step needs over {MOST_PIECES:,} pieces to follow t. Shorten dt."
        x = eqx.error_if(x, end < 1, message)
        if x.dtype == jnp.float64:  # of float32, `make` warns
            blur = movement * marcher.resolution / 4
            x = eqx.error_if(x, blur > MOST_BLUR, f"{TOO_SHARP}. Widen the feature.")
        return self.generator.rotate(x)

    def is_enough(self, found: Fit, length: Any) -> Any:
        """Whether `order` terms cross a piece; for NumPy's arrays too."""
        steady, norms = float(self.generator.norms[0]), self.generator.norms[1:].tolist()
        sizes = added([g * s for g, s in zip(self.growth.tolist(), found.series, strict=True)])
        on_disc, miss = (
            added([norm * part for norm, part in zip(norms, parts, strict=True)])
            for parts in (sizes, found.miss)
        )
        return (length * miss <= 10 * self.tolerance) & (length * (steady + on_disc) <= PIECE_NORM)


class ChartedSeries(_Series):
    """With pieces of each step's own, found ahead, so a narrow feature needs no search."""

    def __init__(
        self,
        generator: Generator,
        timeline: Timeline,
        claims: Sequence[Claim],
        order: int,
        chart: Chart,
    ) -> None:
        super().__init__(generator, timeline, claims)
        self.order, self.chart = order, chart
        self.cost = chart.counts.mean() * order * self._term_cost

    def describe(self) -> str:
        fewest, most = self.chart.counts.min(), self.chart.counts.max()
        return f"Taylor series in time, {self.order} terms on {fewest} to {most} pieces a step"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        @jax.checkpoint
        def piece(x: Array, span: tuple[Array, Array]) -> tuple[Array, None]:
            # Episodes of a batch may be at different steps. An empty piece changes nothing.
            is_needed = eqxi.unvmap_any(span[1] > 0)
            crossed = functools.partial(self.cross, x, bindings, step, *span)
            return jax.lax.cond(is_needed, crossed, lambda: x), None

        return self.generator.rotate(jax.lax.scan(piece, x, self.chart.spans(step))[0])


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
