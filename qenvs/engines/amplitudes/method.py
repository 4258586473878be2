"""What every way of taking a step is given, and what it offers."""

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from jax import Array

from qenvs.definition.claims import Claim
from qenvs.definition.physics import Physics
from qenvs.engines.amplitudes.generator import Generator
from qenvs.engines.amplitudes.layout import Layout
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.intervals import Ranges

if TYPE_CHECKING:
    import dynamiqs as dq


@dataclass(frozen=True)
class Equation:
    """An equation of motion, to be solved for `horizon` steps while symbols stay in `ranges`."""

    physics: Physics
    layout: Layout
    dt: float
    horizon: int
    ranges: Ranges
    claims: Sequence[Claim]  # unproved rules that involve t, and so are guarded inside a step
    solver: "dq.method.Method | None"
    tolerance: float  # the truncation error of one step

    @cached_property
    def generator(self) -> Generator:
        return Generator(self.physics, self.layout, self.dt, self.ranges)


class Method(abc.ABC):
    cost: float = 0.0  # rough multiply-adds per step, to choose between methods; 0 if unknown
    tabulated_pieces: int = 0  # of a step, if their propagators are worked out ahead

    @abc.abstractmethod
    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        """The state after step number `step`, with the controls and parameters in `bindings`."""

    @abc.abstractmethod
    def describe(self) -> str: ...


class SteadyMethod(Method):
    """A method for a generator that is constant over a step."""

    generator: Generator

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        return self.propagate(x, self.generator.weights(bindings))

    @abc.abstractmethod
    def propagate(self, x: Array, weights: Array) -> Array:
        """The state after a step with those weights of the generator's matrices."""


class Watched(NamedTuple):
    x: Array  # normalised, and conditioned on the signals
    signals: dict[str, Array]  # by monitor: ∫dy over the step, or its clicks
    score: Array  # of what was drawn without a derivative: its log-probability, up to a constant


class MonitoredMethod(Method):
    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        raise TypeError("A monitored step draws its signals, so it needs a key.")

    @abc.abstractmethod
    def watch(self, x: Array, bindings: Bindings, step: Array, key: Array) -> Watched: ...
