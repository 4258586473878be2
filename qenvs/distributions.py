"""Distributions of the offset from a nominal value."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from qenvs.definition.distribution import Clock, Distribution, Drift, Process
from qenvs.definition.parameters import positive_number, real_number
from qenvs.definition.random import NORMAL_REACH
from qenvs.definition.spectral_density import FREQUENCY, Formula, variance

if TYPE_CHECKING:
    from jax import Array

__all__ = [
    "Distribution",
    "Normal",
    "OrnsteinUhlenbeck",
    "SpectralNoise",
    "Telegraph",
    "TruncatedNormal",
    "Uniform",
]


class _Scalable(Distribution):
    """A dataclass in which a strength multiplies one field, which is at least 0."""

    _SCALED = "std"

    def __post_init__(self) -> None:
        self._store(self._SCALED, at_least_zero=True)

    def scaled(self, strength: float) -> Self:
        return replace(self, **{self._SCALED: getattr(self, self._SCALED) * strength})  # type: ignore[type-var]


class _Gaussian(_Scalable):
    """An offset that is normal at any one time."""

    std: float

    @property
    def offset_range(self) -> tuple[float, float]:
        return (-math.inf, math.inf) if self.std else (0.0, 0.0)

    @property
    def reach(self) -> tuple[float, float]:
        return -NORMAL_REACH * self.std, NORMAL_REACH * self.std

    def sample(self, key: "Array", shape: tuple[int, ...] = ()) -> "Array":
        from qenvs.numerics.sampling import normal

        return self.std * normal(_for_drawing(key), shape)

    def _moments(self) -> tuple[float, float]:
        return 0.0, self.std


@dataclass(frozen=True)
class Normal(_Gaussian):
    """`std` × a standard normal draw."""

    std: float
    unit: str = ""


@dataclass(frozen=True)
class Uniform(_Scalable):
    """Uniform on ± `half_width`."""

    half_width: float
    unit: str = ""
    _SCALED = "half_width"

    @property
    def offset_range(self) -> tuple[float, float]:
        return -self.half_width, self.half_width

    def sample(self, key: "Array", shape: tuple[int, ...] = ()) -> "Array":
        from qenvs.numerics.sampling import from_uniform

        return self.half_width * from_uniform(lambda u: 2 * u - 1, _for_drawing(key), shape=shape)

    def _moments(self) -> tuple[float, float]:
        return 0.0, self.half_width / math.sqrt(3)


@dataclass(frozen=True)
class TruncatedNormal(_Scalable):
    """A normal offset, given that it lies in [`low`, `high`]. A strength scales `std` alone."""

    std: float
    low: float
    high: float
    unit: str = ""

    def __post_init__(self) -> None:
        for field in ("std", "low", "high"):
            self._store(field, at_least_zero=field == "std")
        if not self.low <= 0 <= self.high or self.low == self.high:
            raise ValueError(
                "low and high are offsets from the nominal value, so low <= 0 <= high and "
                f"low < high; got low={self.low!r}, high={self.high!r}."
            )

    @property
    def offset_range(self) -> tuple[float, float]:
        return (self.low, self.high) if self.std else (0.0, 0.0)

    def sample(self, key: "Array", shape: tuple[int, ...] = ()) -> "Array":
        from qenvs.numerics.sampling import truncated_normal

        low, high = (end / (self.std or 1.0) for end in (self.low, self.high))
        return self.std * truncated_normal(_for_drawing(key), low, high, shape)

    def _moments(self) -> tuple[float, float]:
        from scipy.stats import truncnorm

        if not self.std:
            return 0.0, 0.0
        law = truncnorm(self.low / self.std, self.high / self.std, scale=self.std)
        return float(law.mean()), float(law.std())


@dataclass(frozen=True)
class OrnsteinUhlenbeck(_Gaussian, Drift):
    """A normal drift, with the autocorrelation `std`² exp(−Δt / `correlation_time`)."""

    std: float
    correlation_time: float
    unit: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        time = positive_number(self.correlation_time, "correlation_time")
        object.__setattr__(self, "correlation_time", time)

    def process(self, clock: Clock) -> Process:
        from qenvs.numerics.markov import Relaxing

        return Relaxing(self.std, self.correlation_time, clock.step_length)


@dataclass(frozen=True)
class Telegraph(_Scalable, Drift):
    """± `size`, switching at `rate`: its autocorrelation is `size`² exp(−2 `rate` Δt)."""

    size: float
    rate: float
    unit: str = ""
    _SCALED = "size"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store("rate", at_least_zero=True)

    @property
    def offset_range(self) -> tuple[float, float]:
        return -self.size, self.size

    def sample(self, key: "Array", shape: tuple[int, ...] = ()) -> "Array":
        return self.size * (2.0 * (Uniform(1.0).sample(key, shape) < 0) - 1)

    def _moments(self) -> tuple[float, float]:
        return 0.0, self.size

    def process(self, clock: Clock) -> Process:
        from qenvs.numerics.markov import Switching

        return Switching(self.size, self.rate, clock.step_length)


@dataclass(frozen=True)
class SpectralNoise(_Gaussian, Drift):
    """A Gaussian drift of the one-sided spectral `density` in `band`; its variance is ∫S df.

    Args:
        density: S as a function of f, in cycles per unit time. It is called once, with a symbol,
            so it may use arithmetic and the functions of `qenvs.language`.
        band: The lowest and the highest frequency.
        strength: Multiplies the offset.
    """

    density: Any
    band: Any
    unit: str = ""
    strength: float = 1.0
    _SCALED = "strength"

    def __post_init__(self) -> None:
        super().__post_init__()
        is_pair = isinstance(self.band, list | tuple) and len(self.band) == 2
        band = tuple(real_number(end, "An end of the band") for end in self.band) if is_pair else ()
        if not band or not 0 <= band[0] < band[1]:
            raise ValueError(f"A band is [f0, f1], with 0 <= f0 < f1, not {self.band!r}.")
        object.__setattr__(self, "band", band)
        if not isinstance(self.density, Formula):
            if not callable(self.density):
                raise TypeError(f"density must be a function of f, not {self.density!r}.")
            object.__setattr__(self, "density", Formula.of(self.density, FREQUENCY))
        variance(self.density, self.band)

    @property
    def std(self) -> float:  # type: ignore[override]
        return self.strength * math.sqrt(variance(self.density, self.band))

    def process(self, clock: Clock) -> Process:
        from qenvs.numerics.spectral import Spectral

        return Spectral(self.density, self.band, self.strength, self.reach[1], clock)


def _for_drawing(key: "Array") -> "Array":
    # Imports are late since checking a spec makes distributions, and should not wait for JAX.
    from qenvs.numerics.threefry import for_drawing

    return for_drawing(key)
