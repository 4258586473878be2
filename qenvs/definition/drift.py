"""What a task needs to know of noise that drifts."""

import abc
from typing import TYPE_CHECKING, Any, NamedTuple

from qenvs.definition.distribution import Distribution

if TYPE_CHECKING:
    from jax import Array


class Clock(NamedTuple):
    """When an episode's steps can start."""

    horizon: int
    step_length: float | None  # None where it varies
    longest_step: float


class Sampled(NamedTuple):
    offset: "Array"
    log_likelihood: Any = 0.0  # of what was drawn without a derivative in the elapsed time


class Process(abc.ABC):
    """A stationary offset, sampled at the start of each step."""

    @abc.abstractmethod
    def start(self, key: "Array") -> tuple["Array", Any]:
        """The offset at t = 0, and a pytree that stays as it is through the episode."""

    @abc.abstractmethod
    def advance(
        self, key: "Array", kept: Any, offset: "Array", step: "Array", t: "Array", elapsed: "Array"
    ) -> Sampled:
        """The offset of step number `step`, which starts at `t`, `elapsed` after `offset`'s."""


class Drift(Distribution):
    """An offset that changes during an episode. `sample` gives its value at any one time."""

    @abc.abstractmethod
    def process(self, clock: Clock) -> Process:
        """The process, planned for episodes on `clock`."""
