"""What a task needs to know of a distribution, and of one that drifts."""

import abc
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from qenvs.definition.parameters import ParameterSpec, real_number
from qenvs.support.fields import hide_inherited_methods

if TYPE_CHECKING:
    from jax import Array


class Distribution(abc.ABC):
    """The law of an offset from a nominal value. A `unit` must be the parameter's own."""

    unit: str

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        hide_inherited_methods(cls)

    @property
    @abc.abstractmethod
    def offset_range(self) -> tuple[float, float]:
        """The support of the offset."""

    @abc.abstractmethod
    def sample(self, key: "Array", shape: tuple[int, ...] = ()) -> "Array":
        """Independent offsets, of shape `shape`."""

    @abc.abstractmethod
    def scaled(self, strength: float) -> Self:
        """The same distribution, with its width multiplied by `strength`."""

    @property
    def reach(self) -> tuple[float, float]:
        """Bounds on every draw in floating point."""
        return self.offset_range

    def mean(self, strength: float = 1.0) -> float:
        """Of the offset, with the width multiplied by `strength`."""
        return self.scaled(strength)._moments()[0]

    def stddev(self, strength: float = 1.0) -> float:
        """The same for its standard deviation."""
        return self.scaled(strength)._moments()[1]

    def _moments(self) -> tuple[float, float]:
        raise NotImplementedError(f"{type(self).__name__} does not state its mean and deviation.")

    def check_support(self, name: str, nominal: float, spec: ParameterSpec) -> None:
        """Refuse to draw the parameter `name` if a draw could be invalid."""
        if self.unit and spec.unit and self.unit != spec.unit:
            raise ValueError(f"{name} is in {spec.unit!r}, but {self} is in {self.unit!r}.")
        low, high = (nominal + offset for offset in self.offset_range)
        if low < spec.support[0] or high > spec.support[1]:
            raise ValueError(
                f"{self} could take {name} anywhere in [{low:g}, {high:g}], outside its limits "
                f"[{spec.support[0]:g}, {spec.support[1]:g}]. Draws are never clipped: use a "
                "Uniform or TruncatedNormal distribution that stays inside."
            )

    def _store(self, field: str, *, at_least_zero: bool) -> None:
        value = real_number(getattr(self, field), field)
        if at_least_zero and value < 0:
            raise ValueError(f"{field} must be at least 0, not {value!r}.")
        object.__setattr__(self, field, value)


class Clock(NamedTuple):
    """When an episode's steps can start."""

    horizon: int
    step_length: float | None  # None where it varies
    longest_step: float


class Sampled(NamedTuple):
    offset: "Array"
    log_likelihood: "Array | float" = 0.0  # of what was drawn without a derivative in the wait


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
