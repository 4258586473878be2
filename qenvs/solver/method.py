"""What every way of taking a step offers."""

import abc

from jax import Array

from qenvs.algebra.evaluation import Bindings


class Method(abc.ABC):
    cost: float = 0.0  # rough multiply-adds per step, to choose between methods

    @abc.abstractmethod
    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        """The state after step number `step`, with the controls and parameters in `bindings`."""

    @abc.abstractmethod
    def describe(self) -> str: ...
