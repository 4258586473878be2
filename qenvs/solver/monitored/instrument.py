"""What one monitor does to the state over a time in which nothing else acts."""

import abc
from typing import Any, NamedTuple

from jax import Array

from qenvs.algebra.evaluation import Bindings
from qenvs.numerics.backend import JAX, numbers
from qenvs.numerics.kernels import clip
from qenvs.solver.monitored.draws import Noise
from qenvs.solver.monitored.frame import Operator


class Monitor(NamedTuple):
    name: str
    is_counting: bool
    operator: Operator
    rate: Any  # times the efficiency


class Reading(NamedTuple):
    x: Array  # normalised
    signal: Array
    score: Array


class Instrument(abc.ABC):
    def __init__(self, monitor: Monitor) -> None:
        self.monitor, self.frame = monitor, monitor.operator.frame

    @abc.abstractmethod
    def read(self, x: Array, bindings: Bindings, time: Any, noise: Noise) -> Reading:
        """`x` need not be normalised."""

    def exposure(self, bindings: Bindings, time: Any) -> Array:
        """The rate, which is below 0 only by rounding, times `time`."""
        return clip(numbers([self.monitor.rate], bindings)[0], 0, float("inf")) * time


root = JAX.replacements["sqrt"]
log = JAX.replacements["log"]
