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
from qenvs.engines.amplitudes.stepping.meshes import Marcher, Mesh, Timeline
from qenvs.engines.guards import guarded_at
from qenvs.expressions.deferred import TIME
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.smoothness import Fit
from qenvs.numerics.batch_last import batch_last
from qenvs.numerics.kernels import added, constant, dot
from qenvs.support import limits

_Carry = tuple[Array, Array, Array]

PIECE_NORM = 2.0
MOST_PIECES = limits.STEP_PRODUCTS // 20
MOST_BLUR = 1e-6  # what the rounding of t can cost a step at most; it costs about a twentieth
TOO_SHARP = "The Hamiltonian or a rate changes faster than float64 can resolve t"
_RADIUS = 4.0  # in pieces, of the disc on which Cauchy's estimate bounds the Taylor terms
_LOOP_COST = 2_000  # a term is several small products, each a call of its own


class _Series(Method):
    """On a piece ξ[k] is a polynomial in t, so the Taylor terms of x follow a recurrence."""

    def __init__(
        self, generator: Generator, timeline: Timeline, claims: Sequence[Claim], order: int
    ) -> None:
        self.generator, self.timeline, self.claims, self.order = generator, timeline, claims, order
        self.nodes = (legendre.leggauss(timeline.degree + 1)[0] + 1) / 2
        # Two stages: going to powers at once would magnify rounding a millionfold.
        self.to_legendre = np.linalg.inv(legendre.legvander(2 * self.nodes - 1, timeline.degree))
        self.to_powers = _to_powers(Legendre, timeline.degree)
        history = (len(generator.terms) + 1) * len(self.nodes) * generator.layout.size
        term_cost = (generator.combine.cost + history) * generator.layout.columns + _LOOP_COST
        self._piece_cost = order * term_cost

    def cross(
        self, x: Array, bindings: Bindings, step: Array, start: Array, length: Array
    ) -> Array:
        # An empty piece changes nothing, and is put where a singularity is unlikely.
        start = jnp.where(length > 0, start, 0.381966)
        times = (constant(step) + (start + length * constant(self.nodes))) * self.timeline.dt
        values = self.generator.weights({**bindings, TIME: times})
        fitted = dot(values, constant(self.to_legendre.T))
        powers = length * dot(fitted, constant(self.to_powers.T))
        return guarded_at(batch_last(self._sum)(x, powers), self.claims, bindings, times)

    def _sum(self, x: Array, powers: Array) -> Array:
        """`powers` has each weight's polynomial as a row. A third axis of both is a batch."""
        depth = len(self.nodes)
        x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, powers.shape[2:]))

        def sources_of(latest: Array, n: Array | int) -> Array:
            aged = powers[:, (n - 1 - jnp.arange(depth)) % depth]
            if x.ndim == 2:
                return dot(aged, latest.reshape(depth, -1))
            return added([aged[:, age, None, None] * latest[age, None] for age in range(depth)])

        def add_term(carry: _Carry, n: Array) -> tuple[_Carry, None]:
            # What is carried is worked out once; XLA would repeat it for each entry that reads it.
            change, latest, sources = carry
            term = self.generator.combine(sources.reshape(len(powers) * len(x), -1))
            term = term.reshape(x.shape) / constant(n)
            # Term n takes the place of the oldest one, so that no other has to move.
            latest = jax.lax.dynamic_update_index_in_dim(latest, term, n % depth, 0)
            return (change + latest[n % depth], latest, sources_of(latest, n + 1)), None

        latest = jnp.zeros((depth, *x.shape), x.dtype).at[0].set(x)
        start = (0 * x, latest, sources_of(latest, 1))
        return x + jax.lax.scan(add_term, start, jnp.arange(1, self.order + 1))[0][0]


class TimedSeries(_Series):
    """The series on pieces that are found ahead, and serve every action."""

    def __init__(
        self,
        generator: Generator,
        timeline: Timeline,
        claims: Sequence[Claim],
        order: int,
        mesh: Mesh,
    ) -> None:
        super().__init__(generator, timeline, claims, order)
        self.mesh, self.cost = mesh, mesh.counts.mean() * self._piece_cost

    def describe(self) -> str:
        fewest, most = self.mesh.counts.min(), self.mesh.counts.max()
        if fewest == most:
            return f"Taylor series in time, {most} × {self.order} terms"
        return f"Taylor series in time, {self.order} terms on {fewest} to {most} pieces a step"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        @jax.checkpoint
        def piece(x: Array, span: tuple[Array, Array]) -> tuple[Array, None]:
            crossed = functools.partial(self.cross, x, bindings, step, *span)
            if np.ptp(self.mesh.counts) == 0:
                return crossed(), None
            # Episodes of a batch may be at different steps.
            return jax.lax.cond(eqxi.unvmap_any(span[1] > 0), crossed, lambda: x), None

        edges = self.mesh.edges(step)
        return self.generator.rotate(jax.lax.scan(piece, x, (edges[:-1], jnp.diff(edges)))[0])


class MarchingSeries(_Series):
    """The series on pieces that are found as it runs, for a feature that a control moves."""

    def __init__(
        self, generator: Generator, timeline: Timeline, tolerance: float, claims: Sequence[Claim]
    ) -> None:
        order = math.ceil((_RADIUS * PIECE_NORM - math.log(tolerance)) / math.log(_RADIUS))
        super().__init__(generator, timeline, claims, order)
        self.tolerance = tolerance
        self.cost = max(math.ceil(generator.norms[0] / PIECE_NORM), 1) * self._piece_cost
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
            x = self.cross(x, bindings, step, start, jnp.where(piece.is_bounded, piece.length, 0))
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


def _to_powers(family: type[Legendre] | type[Chebyshev], degree: int) -> np.ndarray:
    """Its columns are the polynomials of `family` on [0, 1]."""
    matrix = np.zeros((degree + 1, degree + 1))
    for n in range(degree + 1):
        matrix[: n + 1, n] = family.basis(n, [0, 1]).convert(kind=Polynomial).coef
    return matrix


def order_on(pieces: int, generator: Generator, timeline: Timeline, tolerance: float) -> int:
    """The order for equal pieces, from a majorant y' = Σ rates[i] t^i y of the equation."""
    series = timeline.fit(pieces).series.max(axis=2) @ generator.norms[1:]
    series += np.finfo(float).eps * series[0]  # rounding, which high powers magnify
    rates = abs(_to_powers(Chebyshev, timeline.degree)) @ series / pieces
    rates[0] = generator.norm / pieces
    terms = [1.0]
    for n in range(1, 200):
        terms.append(sum(r * term for r, term in zip(rates, reversed(terms), strict=False)) / n)
    return max(2, int(np.sum(np.cumsum(terms[::-1]) > tolerance / pieces)) - 1)
