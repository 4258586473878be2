"""A monitor whose operator is normal, with fixed eigenvectors: exact over any time.

Each eigenvalue gives a Gaussian or a Poisson signal. One is drawn by its population, and the
signal then weighs every amplitude.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.monitored import draws
from qenvs.engines.amplitudes.monitored.frame import Operator
from qenvs.engines.amplitudes.monitored.instrument import (
    Duration,
    Instrument,
    Monitor,
    Reading,
    log,
    root,
)
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.intervals import Ranges, bounds
from qenvs.numerics.backend import JAX, numbers
from qenvs.numerics.kernels import LinearMap, added, constant, real_form, weighted_sum
from qenvs.operators.spectra import block_eigh, block_labels
from qenvs.operators.tensor import Sparse
from qenvs.support import limits

_ROUNDING = 1e-10


def eigenvectors(operator: Operator) -> Sparse | None:
    """Those that all its terms share, as columns; None if there are none."""
    if not operator.commutes_with(operator):
        return None
    weights = np.random.default_rng(0).normal(size=(len(operator.matrices), 2)) @ [1, 1j]
    # A generic combination splits every degeneracy that any term splits.
    terms = zip(weights, operator.matrices, strict=True)
    mixed = Sparse(sum(weight * matrix / abs(matrix).max() for weight, matrix in terms))
    if np.bincount(block_labels(mixed)).max() > limits.DENSE_DIMENSION:
        return None
    vectors = block_eigh(Sparse(mixed + mixed.conj().T))[1]
    for matrix in operator.matrices:
        rotated = vectors.conj().T @ matrix @ vectors
        if abs(rotated - sparse.diags_array(rotated.diagonal())).max() > 1e-8 * abs(matrix).max():
            return None
    return vectors


class Exact(Instrument):
    def __init__(self, monitor: Monitor, vectors: Sparse, ranges: Ranges, dt: float) -> None:
        super().__init__(monitor)
        operator = monitor.operator
        values = np.array([(vectors.conj().T @ m @ vectors).diagonal() for m in operator.matrices])
        floor = _ROUNDING * abs(values).max(axis=1, keepdims=True)
        self._parts = [np.where(abs(part) > floor, part, 0) for part in (values.real, values.imag)]
        self._into, self._back = (LinearMap(real_form(v)) for v in (vectors.conj().T, vectors))
        sizes = [max(map(abs, bounds(c, ranges))) for c in operator.coefficients]
        largest = float(np.dot(sizes, abs(values).max(axis=1)))
        self._most_clicks = largest * largest * bounds(monitor.rate, ranges)[1] * dt

    def read(self, x: Array, bindings: Bindings, time: Duration, noise: draws.Noise) -> Reading:
        frame = self.frame
        matrix = frame.transformed(self._into, frame.matrix(x))
        weights = frame.populations(matrix)
        weights = weights if frame.is_ket else jnp.where(weights < 0, 0, weights)
        coefficients = numbers(self.monitor.operator.coefficients, bindings)
        real, imag = (
            added([c * constant(row) for c, row in zip(coefficients, part, strict=True)])
            for part in self._parts
        )
        count = draws.counting(self._count, self._most_clicks)
        measure = count if self.monitor.is_counting else self._mix
        signal, score, factors = measure(weights, real, imag, self.exposure(bindings, time), noise)
        x = frame.coordinates(frame.transformed(self._back, frame.scaled(*factors, matrix)))
        signal = signal if self.monitor.is_counting else signal * time.value**0.5
        return Reading(frame.normalised(x), signal, score)

    def _mix(
        self, weights: Array, real: Array, imag: Array, exposure: Array, noise: draws.Noise
    ) -> tuple[Array, Array, tuple[Array, Array | None]]:
        means = 2 * root(exposure) * real
        chosen = draws.picked(weights, noise.uniform)
        value, score = draws.mixture(weights, means, chosen, noise.normal)
        sizes = jnp.exp(-((value - means) ** 2) / 4)
        if not self._parts[1].any():
            return value, score, (sizes, None)
        angles = root(exposure) * imag * (value - means / 2)
        return value, score, (sizes * jnp.cos(angles), sizes * jnp.sin(angles))

    def _count(
        self, weights: Array, real: Array, imag: Array, exposure: Array, noise: draws.Noise
    ) -> tuple[Array, Array, tuple[Array, Array | None]]:
        squares, chosen = real**2 + imag**2, draws.picked(weights, noise.uniform)
        drawn = jax.lax.stop_gradient(weighted_sum(1, chosen * squares))
        clicks = draws.poisson(exposure * drawn, self._most_clicks, noise.second)
        # Sizes are relative to the drawn eigenvalue's, so that none overflows. The first click
        # stays a plain factor, which has a derivative where an eigenvalue passes through 0.
        unit, later = jnp.where(clicks > 0, drawn, 1), jnp.maximum(clicks - 1, 0)
        logs = later * log(jnp.where(later > 0, squares / unit, 1))
        sizes = jnp.exp((logs - exposure * squares + jax.lax.stop_gradient(exposure) * drawn) / 2)
        first = jnp.where(clicks > 0, real, 1), jnp.where(clicks > 0, imag, 0)
        real_part, imag_part = (part * sizes / jnp.sqrt(unit) for part in first)
        chance = weighted_sum(1, weights * (real_part**2 + imag_part**2)) / weighted_sum(1, weights)
        score = jnp.log(chance) + clicks * jnp.log(jnp.where(clicks > 0, exposure, 1))
        if not self._parts[1].any():
            signs = jnp.where((real < 0) & (later % 2 == 1), -1, 1)
            return clicks, score, (signs * real_part, None)
        angles = later * JAX.replacements["arctan2"](imag, real)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        return clicks, score, (real_part * cos - imag_part * sin, real_part * sin + imag_part * cos)
