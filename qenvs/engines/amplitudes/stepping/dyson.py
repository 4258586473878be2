"""A step with explicit time, from a table of Dyson's series. The static part is taken exactly.

On a piece, each coefficient ξ[k] is a short sum of Chebyshev polynomials in t, with amplitudes z.
The piece's propagator is a power series in z whose matrices are the same for every piece, so the
number of pieces follows the drive, however large the static part is.
"""

import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev, legendre
from scipy.linalg import expm

from qenvs.engines.amplitudes.generator import Generator, norm_bound
from qenvs.engines.amplitudes.method import Equation, Method
from qenvs.engines.amplitudes.stepping.meshes import Timeline
from qenvs.engines.amplitudes.stepping.table import BATCHED_SPEED, MOST_ENTRIES
from qenvs.expressions.deferred import TIME
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.batch_last import batch_last
from qenvs.numerics.kernels import BATCH_LAST_SIDE, GATHER_COST, combined, constant, dot
from qenvs.numerics.polynomials import basis_products
from qenvs.support.threads import one_thread

_MOST_TERMS = 2_000
_MOST_SETUP = 2e10  # multiply-adds, about two seconds
_AT_ONCE = 16  # pieces whose propagators come from one product
_PIECE_COST = 200
_SUBSTEP_NORM, _SUBSTEP_DAMPING = 32.0, 2.0  # of the set-up, which inverts the static evolution


def piece_counts(generator: Generator) -> Iterator[int]:
    """Those worth trying. On each, every term's norm is below 1."""
    pieces = math.floor(generator.norms[1:].max()) + 1
    for _ in range(8):
        pieces = pieces if pieces <= _AT_ONCE else _AT_ONCE * math.ceil(pieces / _AT_ONCE)
        yield pieces
        pieces = math.ceil(1.5 * pieces)


class DysonTable(Method):
    """`sizes`[j, k] bounds the amplitude of polynomial j in ξ[k]. Each piece has the tolerance."""

    def __init__(
        self, equation: Equation, timeline: Timeline, pieces: int, sizes: np.ndarray
    ) -> None:
        generator, tolerance = equation.generator, equation.tolerance
        self.generator, self.timeline, self.tolerance = generator, timeline, tolerance
        self.pieces, self.tabulated_pieces, self.cost = pieces, pieces, math.inf
        strengths = sizes * generator.norms[1:] / pieces
        strengths[1:] *= 2 / math.pi  # the mean of |T_j| is below this
        is_felt = strengths > tolerance / 4 / strengths.size
        self._orders, self._terms = np.nonzero(is_felt)
        self._sizes, self._powers = sizes[is_felt], _powers(strengths[is_felt], tolerance / 4)
        if self._powers is None:
            return
        layout, count, entries = generator.layout, len(self._powers), generator.entries
        damping = norm_bound([(generator.constant + generator.constant.T) / 2]) / pieces
        norm = generator.norm / pieces
        self._substeps = math.ceil(max(norm / _SUBSTEP_NORM, damping / _SUBSTEP_DAMPING, 1))
        # The Legendre series of exp(2 i θ s) over [0, 1] has died out by here.
        self._nodes = math.ceil(math.e / 2 * norm / self._substeps) + 24
        each = len(generator.terms) * layout.size + self._nodes
        setup = self._substeps * self._nodes * (count * entries * each + 20 * layout.size**3)
        if count * entries <= MOST_ENTRIES and setup <= _MOST_SETUP:
            table = count * (entries / BATCHED_SPEED + 2 * GATHER_COST)
            self.cost = pieces * (table + layout.size**2 * layout.columns + _PIECE_COST)

    def describe(self) -> str:
        return f"table of Dyson's series, {self.pieces} × {len(self._expansion[0])} terms"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        (powers, matrices), layout = self._expansion, self.generator.layout

        def changes(amplitudes: Array) -> Array:
            return combined(matrices, basis_products(powers, amplitudes, is_chebyshev=False))

        def take(x: Array, amplitudes: Array) -> Array:
            return x + layout.compose(changes(amplitudes), x)

        @jax.checkpoint
        def cross(x: Array, places: Array) -> tuple[Array, None]:
            amplitudes = self._amplitudes(bindings, step, places)
            if layout.size <= BATCH_LAST_SIDE:
                piece = batch_last(take, take)
                return jax.lax.scan(lambda x, z: (piece(x, z), None), x, amplitudes)
            each = jax.vmap(changes)(amplitudes)
            return jax.lax.scan(lambda x, change: (x + layout.compose(change, x), None), x, each)

        places = np.arange(self.pieces).reshape(-1, min(self.pieces, _AT_ONCE))
        return self.generator.rotate(jax.lax.scan(cross, x, constant(places))[0])

    def _amplitudes(self, bindings: Bindings, step: Array, places: Array) -> Array:
        """z, in units of its bound, with a row for each piece."""
        line = self.timeline
        nodes = legendre.leggauss(line.degree + 1)[0]
        shares = (places[:, None] + constant((nodes[None] + 1) / 2)) / self.pieces
        values = self.generator.weights({**bindings, TIME: (constant(step) + shares) * line.dt})
        fit = np.zeros((len(values) - 1, len(nodes), len(self._sizes)))
        rows = np.linalg.inv(chebyshev.chebvander(nodes, line.degree))[self._orders]
        fit[self._terms, :, np.arange(len(rows))] = rows / self._sizes[:, None]
        return dot(jnp.hstack(list(values[1:])), constant(np.vstack(list(fit))))

    @functools.cached_property
    def _expansion(self) -> tuple[np.ndarray, np.ndarray]:
        """The powers of z in each kept term, and its matrix; together they give propagator − 1."""
        assert self._powers is not None
        identity = self.generator.stored(np.eye(self.generator.layout.size))
        matrices = np.zeros((len(self._powers), *identity.shape))
        matrices[0] = identity
        with one_thread():
            for substep in range(self._substeps):
                matrices = self._moved(matrices, substep)
        matrices[0] -= identity
        # A drive far from resonance leaves most terms well below their bounds.
        norms = np.linalg.norm(matrices, axis=(1, 2))
        rising = np.argsort(norms)
        kept = np.ones(len(norms), bool)
        kept[rising] = np.cumsum(norms[rising]) > self.tolerance / 2
        kept |= self._powers.sum(axis=1) <= 1
        return self._powers[kept], matrices[kept]

    def _moved(self, matrices: np.ndarray, substep: int) -> np.ndarray:
        """Each term is an integral over those of one degree less, in the interaction picture."""
        assert self._powers is not None
        length = 1 / (self.pieces * self._substeps)
        nodes, weights = legendre.leggauss(self._nodes)
        free, driving = self._interaction_picture
        in_piece = (2 * substep + 1 + nodes) / self._substeps - 1
        profiles = chebyshev.chebvander(in_piece, self.timeline.degree)
        factors = length / 2 * profiles[:, self._orders] * self._sizes
        integrals = np.vstack([_integration(nodes), weights])
        place = {power.tobytes(): k for k, power in enumerate(self._powers)}
        rates: dict[int, np.ndarray] = {}
        for k, power in enumerate(self._powers):
            gained = np.tensordot(integrals, rates.pop(k), 1) if k else np.zeros((2, 1, 1))
            values, matrices[k] = matrices[k] + gained[:-1], free @ (matrices[k] + gained[-1])
            driven = functools.cache(lambda term, values=values: driving[term] @ values)
            for z, raised in enumerate(power + np.eye(len(power), dtype=power.dtype)):
                if (child := place.get(raised.tobytes())) is not None:
                    added = factors[:, z, None, None] * driven(self._terms[z])
                    rates[child] = rates.get(child, 0) + added
        return matrices

    @functools.cached_property
    def _interaction_picture(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The static evolution over a substep, and each term as seen at the nodes."""
        shares = np.append((legendre.leggauss(self._nodes)[0] + 1) / 2, 1)
        static = self.generator.constant.toarray() / (self.pieces * self._substeps)
        *inside, free = expm(shares[:, None, None] * static)
        back = np.linalg.inv(inside)
        return free, [back @ term.toarray() @ inside for term in self.generator.terms]


def _powers(strengths: np.ndarray, tolerance: float) -> np.ndarray | None:
    """Rows of powers n, by rising degree; None if too many. A term is at most Π aⁿ / n!."""
    if not len(strengths) or strengths.max() >= 1:
        return None
    powers, bounds, dropped = np.zeros((1, 0), np.int8), np.ones(1), 0.0
    exponents = np.arange(24, dtype=np.int8)
    for k, strength in enumerate(strengths):
        grown = np.outer(bounds, np.cumprod([1, *(strength / exponents[1:])]))
        is_kept = grown > tolerance / 1e4
        dropped += grown[~is_kept].sum() * math.exp(strengths[k + 1 :].sum())
        rows, columns = np.nonzero(is_kept)
        powers, bounds = np.column_stack([powers[rows], exponents[columns]]), grown[is_kept]
        if len(bounds) > 20 * _MOST_TERMS:
            return None
    rising = np.argsort(bounds)
    powers = powers[rising[dropped + np.cumsum(bounds[rising]) > tolerance]]
    if dropped > tolerance or len(powers) > _MOST_TERMS:
        return None
    return powers[np.argsort(powers.sum(axis=1), kind="stable")]


def _integration(nodes: np.ndarray) -> np.ndarray:
    """From a function's values at `nodes` to its integrals from −1 up to each of them."""
    series = np.linalg.inv(legendre.legvander(nodes, len(nodes) - 1))
    return legendre.legvander(nodes, len(nodes)) @ legendre.legint(series, lbnd=-1)
