"""What every way of taking a step offers."""

import abc
from typing import NamedTuple

from jax import Array

from qenvs.expressions.evaluation import Bindings


class Method(abc.ABC):
    cost: float = 0.0  # rough multiply-adds per step, to choose between methods; 0 if unknown
    tabulated_pieces: int = 0  # of a step, if their propagators are worked out ahead

    @abc.abstractmethod
    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        """The state after step number `step`, with the controls and parameters in `bindings`."""

    @abc.abstractmethod
    def describe(self) -> str: ...


class Watched(NamedTuple):
    x: Array  # normalised, and conditioned on the signals
    signals: dict[str, Array]  # by monitor: ∫dy over the step, or its clicks
    score: Array  # of what was drawn without a derivative: its log-probability, up to a constant


class MonitoredMethod(Method):
    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        raise TypeError("A monitored step draws its signals, so it needs a key.")

    @abc.abstractmethod
    def watch(self, x: Array, bindings: Bindings, step: Array, key: Array) -> Watched: ...
