"""Any monitor, over a time in which it emits a few photons at most.

With L scaled by the root of the time and D = exp(−L†L / 4), emitting n photons has the Kraus
operator K[n] = D Lⁿ D / √n!. A counter reads n. A homodyne detector reads the light's quadrature z,
which applies Σ He[n](z) K[n] / √n!. Both are of weak order 2, and keep the state positive.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.engines.amplitudes.monitored.detector import (
    Detected,
    Detector,
    Draw,
    Monitor,
    hermite,
    root,
)
from qenvs.engines.amplitudes.monitored.ensemble import Ensemble
from qenvs.engines.amplitudes.monitored.frame import Operator, adjoint, by_dense
from qenvs.engines.amplitudes.monitored.variates import clicks_by
from qenvs.numerics.kernels import added, constant, dot

_PHOTONS = 3
_LADDER = np.diag(np.sqrt(np.arange(1, 2 * _PHOTONS + 2)), 1)
# ⟨m| zᵏ |n⟩ for k from 0 to 3, and the same for the projectors on k photons.
_MOMENTS = np.array([np.linalg.matrix_power(_LADDER + _LADDER.T, k) for k in range(4)])[:, :4, :4]
_COUNTS = np.eye(_PHOTONS + 1)[:, None] * np.eye(_PHOTONS + 1)
_SMALL_KET = 4  # amplitudes; its Kraus operators are formed, once for all episodes if they can be


class GeneralDetector(Detector):
    kind = "is read to weak order 2"
    is_exact = False

    def __init__(self, monitor: Monitor) -> None:
        super().__init__(monitor)
        tensor = monitor.operator.tensor
        self._number = Operator(tensor.dag() * tensor, self.frame)

    def read(self, matrix: Array, ensemble: Ensemble, time: Array, draw: Draw) -> Detected:
        frame = self.frame
        is_formed = not frame.is_ket or frame.side <= _SMALL_KET
        start = constant(np.eye(2 * frame.side, frame.side)[..., None]) if is_formed else matrix
        branches = self._branches(start, ensemble, time)
        effects = self._effects(branches)
        statistics = frame.expectations(effects, matrix) if is_formed else effects[:, 0]
        if self.monitor.is_counting:
            signal, score, weights = clicks_by(statistics, draw(0).uniform)
        else:
            signal = _with_moments(statistics, draw(0).normal)
            score, weights = jnp.zeros_like(signal), hermite(signal, _PHOTONS)
        terms = zip(weights, jnp.split(branches, _PHOTONS + 1, axis=1), strict=True)
        kraus = added([weight[None, None] * branch for weight, branch in terms])
        return frame.transformed(by_dense(kraus), matrix) if is_formed else kraus, signal, score

    def _branches(self, matrix: Array, ensemble: Ensemble, time: Array) -> Array:
        """K[n] times `matrix` for each n, side by side."""
        exposure = self.monitor.exposure(ensemble, time)[None]
        emit, number = self.monitor.operator.product(ensemble), self._number.product(ensemble)

        def damped(m: Array) -> Array:
            return m - exposure / 4 * number(m - exposure / 8 * number(m))

        branches = [damped(matrix)]
        for n in range(1, _PHOTONS + 1):
            branches.append(root(exposure / n) * emit(branches[-1]))
        return damped(jnp.concatenate(jnp.broadcast_arrays(*branches), axis=1))

    def _effects(self, branches: Array) -> Array:
        """For each chance or moment, the entries of its operator between the branches' columns."""
        count, pairing = _PHOTONS + 1, _COUNTS if self.monitor.is_counting else _MOMENTS
        width = branches.shape[1] // count
        overlaps = by_dense(adjoint(branches))(branches).reshape(2, count, width, count, width, -1)
        pairs = overlaps.transpose(1, 3, 0, 2, 4, 5).reshape(count**2, -1)
        return dot(constant(pairing.reshape(4, -1)), pairs).reshape(4, 2 * width**2, -1)


def _with_moments(moments: Array, normal: Array) -> Array:
    """A draw with these moments, from the zeroth to the third (Cornish and Fisher)."""
    mean, square, cube = jnp.split(moments[1:] * (1 / moments[:1]), 3)
    variance = square - mean**2
    skew = cube - mean * (3 * variance + mean**2)
    return mean + jnp.sqrt(variance) * normal + skew / (6 * variance) * (normal**2 - 1)
