"""Any monitor, over a time in which it emits a few photons at most.

With L scaled by the root of the time and D = exp(−L†L / 4), emitting n photons has the Kraus
operator K[n] = D Lⁿ D / √n!. A counter reads n. A homodyne detector reads the light's quadrature z,
which applies Σ He[n](z) K[n] / √n!. Both are of weak order 2, and keep the state positive.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.engines.amplitudes.monitored import draws
from qenvs.engines.amplitudes.monitored.frame import Operator, adjoint
from qenvs.engines.amplitudes.monitored.instrument import (
    Duration,
    Instrument,
    Monitor,
    Reading,
    root,
)
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import added, complex_product, constant, dot, weighted_sum

PHOTONS = 3
_LADDER = np.diag(np.sqrt(np.arange(1, 2 * PHOTONS + 2)), 1)
# ⟨m| zᵏ |n⟩ for k from 0 to 3.
MOMENTS = np.array(
    [np.linalg.matrix_power(_LADDER + _LADDER.T, k)[: PHOTONS + 1, : PHOTONS + 1] for k in range(4)]
)


class Expanded(Instrument):
    def __init__(self, monitor: Monitor) -> None:
        super().__init__(monitor)
        tensor = monitor.operator.tensor
        self._number = Operator(tensor.dag() * tensor, self.frame)

    def read(self, x: Array, bindings: Bindings, time: Duration, noise: draws.Noise) -> Reading:
        frame, matrix = self.frame, self.frame.matrix(x)
        if frame.is_ket:
            left = right = self._branches(matrix, bindings, time)
        else:
            both = jnp.concatenate(
                [matrix, jnp.eye(len(matrix), frame.side, dtype=x.dtype)], axis=1
            )
            left, right = jnp.split(self._branches(both, bindings, time), 2, axis=2)
        # The real part of tr K[m] ρ K[n]†.
        overlaps = dot(left.reshape(len(left), -1), right.reshape(len(left), -1).T)
        if self.monitor.is_counting:
            signal, score, weights = count(jnp.diagonal(overlaps), noise)
        else:
            moments = dot(constant(MOMENTS.reshape(len(MOMENTS), -1)), overlaps.ravel())
            value = quadrature(list(moments), noise.normal)
            signal, score, weights = value * time.value**0.5, jnp.zeros_like(value), _hermite(value)
        matrix = added([weights[n] * branch for n, branch in enumerate(left)])
        if not frame.is_ket:
            kraus = added([weights[n] * branch for n, branch in enumerate(right)])
            matrix = complex_product(matrix, adjoint(kraus))
        return Reading(frame.normalised(frame.coordinates(matrix)), signal, score)

    def _branches(self, matrix: Array, bindings: Bindings, time: Duration) -> Array:
        """K[n] times `matrix`, for each n."""
        exposure = self.exposure(bindings, time)
        emit, number = self.monitor.operator.action(bindings), self._number.action(bindings)

        def damped(m: Array) -> Array:
            return m - exposure / 4 * number(m - exposure / 8 * number(m))

        branches = [damped(matrix)]
        for n in range(1, PHOTONS + 1):
            branches.append(root(exposure / n) * emit(branches[-1]))
        return jnp.stack(jnp.split(damped(jnp.concatenate(branches, axis=1)), PHOTONS + 1, axis=1))


def count(chances: Array, noise: draws.Noise) -> tuple[Array, Array, Array]:
    """The clicks, their score, and the same as a one-hot vector."""
    chosen = draws.picked(chances, noise.uniform)
    score = jnp.log(weighted_sum(1, chosen * chances) / weighted_sum(1, chances))
    return weighted_sum(np.arange(len(chances)), chosen), score, chosen


def quadrature(moments: list[Array], normal: Array) -> Array:
    """A draw with these moments, from the zeroth to the third (Cornish and Fisher)."""
    mean, square, cube = (moment * (1 / moments[0]) for moment in moments[1:])
    variance = square - mean**2
    skew = cube - mean * (3 * variance + mean**2)
    return mean + jnp.sqrt(variance) * normal + skew / (6 * variance) * (normal**2 - 1)


def _hermite(value: Array) -> Array:
    values = [jnp.ones_like(value), value]
    for n in range(1, PHOTONS):
        values.append((value * values[n] - math.sqrt(n) * values[n - 1]) / math.sqrt(n + 1))
    return jnp.stack(values)
