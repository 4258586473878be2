"""A monitor whose operator is normal, with fixed eigenvectors: exact over any time.

Each eigenvalue gives a Gaussian or a Poisson signal. One is drawn by its population, and the
signal then weighs every amplitude.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.monitored.detector import Detected, Detector, Draw, Monitor, log, root
from qenvs.engines.amplitudes.monitored.ensemble import Ensemble
from qenvs.engines.amplitudes.monitored.frame import Operator, by_diagonal, by_sparse
from qenvs.engines.amplitudes.monitored.variates import (
    Counted,
    Variates,
    counting,
    mixture,
    picked,
    poisson,
    total,
)
from qenvs.expressions.intervals import Ranges
from qenvs.numerics.backend import JAX
from qenvs.numerics.kernels import added, clip, constant
from qenvs.operators.spectra import block_eigh, block_labels
from qenvs.operators.tensor import Sparse
from qenvs.support import limits

_ROUNDING = 1e-10


def eigenvectors(operator: Operator) -> Sparse | None:
    """The eigenvectors that all its terms share, as columns; None if there are none."""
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


class NormalDetector(Detector):
    kind = "is normal, and read exactly"

    def __init__(self, monitor: Monitor, vectors: Sparse, ranges: Ranges, time: float) -> None:
        super().__init__(monitor)
        operator = monitor.operator
        values = np.array([(vectors.conj().T @ m @ vectors).diagonal() for m in operator.matrices])
        floor = _ROUNDING * abs(values).max(axis=1, keepdims=True)
        self._parts = [np.where(abs(part) > floor, part, 0) for part in (values.real, values.imag)]
        self._into, self._back = by_sparse(vectors.conj().T), by_sparse(vectors)
        self._most_clicks = monitor.highest_rate(abs(values).max(axis=1).tolist(), ranges) * time

    def read(self, matrix: Array, ensemble: Ensemble, time: Array, draw: Draw) -> Detected:
        frame, monitor = self.frame, self.monitor
        matrix = frame.transformed(self._into, matrix)
        weights = clip(frame.populations(matrix), 0, math.inf)
        coefficients = [ensemble.number(each) for each in monitor.operator.coefficients]
        real, imag = (
            added([c * constant(row[:, None]) for c, row in zip(coefficients, part, strict=True)])
            for part in self._parts
        )
        measure = counting(self._count, self._most_clicks) if monitor.is_counting else self._mix
        exposure = monitor.exposure(ensemble, time)
        signal, score, factors = measure(weights, real, imag, exposure, draw(0))
        weigh = by_diagonal(*factors)
        return frame.transformed(lambda m: self._back(weigh(m)), matrix), signal, score

    def _mix(
        self, weights: Array, real: Array, imag: Array, exposure: Array, drawn: Variates
    ) -> Counted:
        means = 2 * root(exposure) * real
        value, score = mixture(weights, means, picked(weights, drawn.uniform), drawn.normal)
        sizes = jnp.exp(-((value - means) ** 2) / 4)
        if not self._parts[1].any():
            return value, score, (sizes, None)
        angles = root(exposure) * imag * (value - means / 2)
        return value, score, (sizes * jnp.cos(angles), sizes * jnp.sin(angles))

    def _count(
        self, weights: Array, real: Array, imag: Array, exposure: Array, bits: Variates
    ) -> Counted:
        squares, chosen = real**2 + imag**2, picked(weights, bits.uniform)
        drawn = jax.lax.stop_gradient(total(chosen * squares))
        count = jax.vmap(lambda mean, uniform: poisson(mean, self._most_clicks, uniform))
        clicks = jax.vmap(count)(exposure * drawn, bits.second)
        # Sizes are relative to the drawn eigenvalue's, so that none overflows. The first click
        # stays a plain factor, which has a derivative where an eigenvalue passes through 0.
        unit, later = jnp.where(clicks > 0, drawn, 1), jnp.maximum(clicks - 1, 0)
        logs = later * log(jnp.where(later > 0, squares / unit, 1))
        sizes = jnp.exp((logs - exposure * squares + jax.lax.stop_gradient(exposure) * drawn) / 2)
        first = jnp.where(clicks > 0, real, 1), jnp.where(clicks > 0, imag, 0)
        real_part, imag_part = (part * sizes / jnp.sqrt(unit) for part in first)
        chance = total(weights * (real_part**2 + imag_part**2)) / total(weights)
        score = jnp.log(chance) + clicks * jnp.log(jnp.where(clicks > 0, exposure, 1))
        if not self._parts[1].any():
            signs = jnp.where((real < 0) & (later % 2 == 1), -1, 1)
            return clicks, score, (signs * real_part, None)
        angles = later * JAX.replacements["arctan2"](imag, real)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        return clicks, score, (real_part * cos - imag_part * sin, real_part * sin + imag_part * cos)
