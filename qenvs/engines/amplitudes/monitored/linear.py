"""A linear monitor, such as a cavity's or a qubit's decay: its Kraus operators in closed form.

If [L, L†L] = Γ L, then L = √Γ a for a lowering operator a. Over a time t its light fills a single
mode, as if from a beam splitter that lets the share w² = 1 − exp(−Γ t) of the photons out. Emitting
k of them has the Kraus operator K[k] = (1 − w²)^(a†a / 2) (w a)ᵏ / √k!. A counter reads k.

A homodyne detector reads the mode's quadrature z, which applies Σ He[k](z) K[k] / √k!. That z is w
times the system's quadrature, plus vacuum noise, and Gauss–Hermite nodes make its law a mixture of
Gaussians. The mode decays in time, so the current's plain integral has some noise of its own too.
"""

import itertools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import binom, factorial, pdtrc

from qenvs.engines.amplitudes.monitored.detector import (
    Detected,
    Detector,
    Draw,
    Monitor,
    hermite,
    root,
)
from qenvs.engines.amplitudes.monitored.ensemble import Ensemble
from qenvs.engines.amplitudes.monitored.frame import ROUNDING, by_diagonal, by_sparse
from qenvs.engines.amplitudes.monitored.variates import clicks_by, mixture, picked
from qenvs.expressions.deferred import TIME, symbols_of
from qenvs.expressions.intervals import Ranges
from qenvs.numerics.kernels import added, clip, constant, dot
from qenvs.operators.spectra import block_eigh
from qenvs.operators.tensor import Sparse

# A reading is cut to this Γ t, and to this many photons from the top level on average. Beyond them
# the law would need many nodes, and the sum over k would cancel.
_LONGEST, _BRIGHTEST = 0.5, 2.0
_NEGLIGIBLE = 1e-9  # the chance of the photon numbers that are left out
_LAW_ERROR = 1e-7  # of the mixture's density
_SHARE = (-1.0) ** np.arange(12) / factorial(np.arange(1, 13))  # (1 − exp(−x)) / x
_MISMATCH = np.array([1 / 3, -2 / 15, 17 / 315, -62 / 2835])  # (1 − tanh(x) / x) / x², in x²


def decay_rate(monitor: Monitor) -> float:
    """Γ, if the operator is a real coefficient times a fixed L with [L, L†L] = Γ L; else 0."""
    if monitor.operator.is_opaque or len(monitor.operator.matrices) != 1:
        return 0.0
    (matrix,) = monitor.operator.matrices
    number = matrix.conj().T @ matrix
    return ratio(matrix @ number - number @ matrix, matrix).real


def ratio(upper: Sparse, lower: Sparse) -> complex:
    """The number that `upper` is times `lower`; 0 if there is none."""
    factor = lower.conj().multiply(upper).sum() / lower.conj().multiply(lower).sum()
    return factor if abs(upper - factor * lower).max() <= ROUNDING * abs(upper).max() else 0


class LinearDetector(Detector):
    """`group` holds all monitors of this one's a. They share its light, and are read in order."""

    kind = "is linear, and read in closed form"

    def __init__(
        self, monitor: Monitor, group: Sequence[Monitor], ranges: Ranges, time: float
    ) -> None:
        super().__init__(monitor)
        self._group = [(each, math.sqrt(decay_rate(each))) for each in group]
        self._place = group.index(monitor)
        self.is_exact = TIME not in symbols_of(monitor.operator.tensor, monitor.rate)
        lowering = monitor.operator.matrices[0] / math.sqrt(decay_rate(monitor))
        levels, vectors = block_eigh(Sparse(lowering.conj().T @ lowering))
        self._levels, self._lower = np.rint(levels)[:, None], by_sparse(lowering)
        self._into, self._back = by_sparse(vectors.conj().T), by_sparse(vectors)
        self._top = top = int(self._levels.max())
        rates = [each.highest_rate([size], ranges) for each, size in self._group]
        self.longest = min(_LONGEST, _BRIGHTEST / top) / max(sum(rates), 1e-300)  # of one reading
        time = min(time, self.longest)
        # Earlier monitors of the group leave less light, of which this one takes a larger share.
        exposure = rates[self._place] * time * math.exp(sum(rates[: self._place]) * time)
        self._photons = 1 + int(np.sum(pdtrc(np.arange(1, top), top * exposure) > _NEGLIGIBLE))
        # Row i of the nth matrix is the bra of level n in the ith copy of the oscillator.
        bras = [Sparse(vectors.conj().T)[np.flatnonzero(self._levels == 0)]]
        for level in range(1, top + 1):
            bras.append(bras[-1] @ lowering / math.sqrt(level))
        if not monitor.is_counting:
            self._nodes, waves = _quadrature(top, exposure)
            bras = [sum(c * bra for c, bra in zip(wave, bras, strict=True)) for wave in waves]
        self._chances = self.frame.chances(bras)

    def read(self, matrix: Array, ensemble: Ensemble, time: Array, draw: Draw) -> Detected:
        amplitudes = [
            size * ensemble.number(*m.operator.coefficients) * root(m.exposure(ensemble, time))
            for m, size in self._group
        ]
        exposures = [amplitude**2 for amplitude in amplitudes]
        # Of the light that leaves, each monitor takes its part from what the earlier ones left.
        share, place = _series(_SHARE, added(exposures)), self._place
        w = amplitudes[place] * jnp.sqrt(share / (1 - share * sum(exposures[:place])))
        kept = 1 - w**2
        chances = clip(self._chances(matrix), 0, math.inf)
        if self.monitor.is_counting:
            signal, score, weights = clicks_by(self._emissions(chances, w**2), draw(0).uniform)
            w = constant([[2 / math.sqrt(self._top)]])  # any would do; this keeps aᵏ ψ in range
        else:
            chosen = picked(chances, draw(0).uniform)
            means = w / jnp.sqrt(kept) * constant(self._nodes[:, None])
            value, score = mixture(chances, means, chosen, draw(0).normal)
            value, quarter = jnp.sqrt(kept) * value, added(exposures) / 4
            mismatch = quarter * jnp.sqrt(_series(_MISMATCH, quarter**2))
            signal = jnp.sqrt(1 - mismatch**2) * value + mismatch * draw(1).normal
            weights = hermite(value, self._photons)
        damp = by_diagonal(jnp.exp(constant(self._levels / 2) * jnp.log(kept)))

        def kraus(m: Array) -> Array:
            return self._back(damp(self._into(self._emitted(weights, w, m))))

        return self.frame.transformed(kraus, matrix), signal, score

    def _emissions(self, populations: Array, share: Array) -> Array:
        """The chance of each count, which is binomial from each level."""
        levels, counts = np.arange(self._top + 1), range(self._photons + 1)
        ways = np.array([binom(levels, k) / float(self._top) ** k for k in counts])
        silent = jnp.exp(constant(levels[:, None]) * jnp.log1p(-share)) * populations
        odds = self._top * share / (1 - share)
        return jnp.concatenate([odds**k for k in counts]) * dot(constant(ways), silent)

    def _emitted(self, weights: Array, w: Array, m: Array) -> Array:
        """Σ `weights`[k] (w a)ᵏ / √k! times `m`, by Horner's rule."""

        def lowered(so_far: Array, term: tuple[Array, Array]) -> tuple[Array, None]:
            weight, scale = term
            return weight[None, None] * m + (scale * w)[None] * self._lower(so_far), None

        terms = weights[:-1], constant(np.arange(1, len(weights)) ** -0.5)
        return jax.lax.scan(lowered, weights[None, -1:] * m, terms, reverse=True, unroll=2)[0]


def _quadrature(top: int, exposure: float) -> tuple[np.ndarray, np.ndarray]:
    """Enough Gauss–Hermite nodes, and each level's wave function there times the weight's root."""
    for count in itertools.count(top + 2):
        # The first term of Mehler's formula that the nodes miss, for the top level.
        order = 2 * (count - top)
        aliased = math.lgamma(count + 1) - math.lgamma(top + 1) - math.lgamma(order + 1) / 2
        if math.exp(aliased) * (-math.expm1(-exposure)) ** (order / 2) <= _LAW_ERROR:
            break
    nodes, waves = np.linalg.eigh(np.diag(np.sqrt(np.arange(1, count)), -1))
    return nodes, waves[: top + 1].T


def _series(coefficients: np.ndarray, x: Array) -> Array:
    return jnp.polyval(constant(coefficients[::-1]), x)
