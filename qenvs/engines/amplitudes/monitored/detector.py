"""What one monitor does to the state over a time in which nothing else acts."""

import abc
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from qenvs.engines.amplitudes.monitored.ensemble import Ensemble
from qenvs.engines.amplitudes.monitored.frame import Operator
from qenvs.engines.amplitudes.monitored.variates import Variates
from qenvs.expressions.deferred import Deferred
from qenvs.expressions.intervals import Ranges, bounds
from qenvs.numerics.backend import JAX
from qenvs.numerics.batch_last import unfused
from qenvs.numerics.kernels import clip

Draw = Callable[[int], Variates]  # the first or the second of a reading's independent sets
Detected = tuple[Array, Array, Array]  # the state in any norm, the signal, and its score function
root, log = JAX.replacements["sqrt"], JAX.replacements["log"]  # with finite derivatives at 0


class Monitor(NamedTuple):
    name: str
    is_counting: bool
    operator: Operator
    rate: Deferred | float  # times the efficiency

    def exposure(self, ensemble: Ensemble, time: Array) -> Array:
        """The rate, which is below 0 only by rounding, times `time`."""
        return clip(ensemble.number(self.rate), 0, math.inf) * time

    def highest_rate(self, sizes: list[float], ranges: Ranges) -> float:
        """The most that rate × |L|² can be, if the operator's matrices have those `sizes`."""
        limits = [max(map(abs, bounds(each, ranges))) for each in self.operator.coefficients]
        largest = sum(limit * size for limit, size in zip(limits, sizes, strict=True))
        return largest * largest * bounds(self.rate, ranges)[1]


class Detector(abc.ABC):
    kind: str  # why it was chosen, and what it does
    is_exact = True

    def __init__(self, monitor: Monitor) -> None:
        self.monitor, self.frame = monitor, monitor.operator.frame

    @abc.abstractmethod
    def read(self, matrix: Array, ensemble: Ensemble, time: Array, draw: Draw) -> Detected:
        """Draw the clicks, or the current's integral over √`time`, and condition the state."""


def hermite(value: Array, degree: int) -> Array:
    """He[n](`value`) / √n! for n up to `degree`."""

    def stacked(value: Array) -> Array:
        values = [jnp.ones_like(value), value]
        for n in range(1, degree):
            values.append((value * values[n] - math.sqrt(n) * values[n - 1]) / math.sqrt(n + 1))
        return jnp.concatenate(values)

    return unfused(stacked, value)
