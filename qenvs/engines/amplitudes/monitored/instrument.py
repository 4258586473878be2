"""What one monitor does to the state over a time in which nothing else acts."""

import abc
from typing import Any, NamedTuple

from jax import Array

from qenvs.engines.amplitudes.monitored.draws import Noise
from qenvs.engines.amplitudes.monitored.frame import Operator
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import JAX, numbers
from qenvs.numerics.kernels import clip


class Monitor(NamedTuple):
    name: str
    is_counting: bool
    operator: Operator
    rate: Any  # times the efficiency


class Duration(NamedTuple):
    """If it has `choices`, its `value` is the one at `index`."""

    value: Any
    choices: tuple[float, ...] = ()
    index: Any = 0

    def times(self, factor: float) -> "Duration":
        return Duration(factor * self.value, tuple(factor * c for c in self.choices), self.index)


class Reading(NamedTuple):
    x: Array  # normalised
    signal: Array
    score: Array


class Instrument(abc.ABC):
    def __init__(self, monitor: Monitor) -> None:
        self.monitor, self.frame = monitor, monitor.operator.frame

    @abc.abstractmethod
    def read(self, x: Array, bindings: Bindings, time: Duration, noise: Noise) -> Reading:
        """`x` need not be normalised."""

    def exposure(self, bindings: Bindings, time: Duration) -> Array:
        """The rate, which is below 0 only by rounding, times `time`."""
        return clip(numbers([self.monitor.rate], bindings)[0], 0, float("inf")) * time.value


root = JAX.replacements["sqrt"]
log = JAX.replacements["log"]
