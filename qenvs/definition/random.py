"""The values that a spec's `random` draws at each reset.

The numbers of a form may read parameters and earlier draws.
"""

import abc
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from qenvs.expressions.deferred import (
    Deferred,
    Real,
    Scalar,
    Symbol,
    is_scalar,
    symbol,
    within,
)
from qenvs.expressions.intervals import Interval, bounds
from qenvs.expressions.subdivision import Domain
from qenvs.operators import scalars
from qenvs.operators.arrays import Vector
from qenvs.operators.drawn_arrays import DrawnArray
from qenvs.operators.sites import Sites, dimension
from qenvs.operators.states import real_part
from qenvs.operators.systems import System, SystemArray
from qenvs.operators.tensor import Tensor, describe
from qenvs.support import limits

# jax.random.normal inverts a 52-bit uniform number, so no draw passes 8.3 standard deviations.
NORMAL_REACH = 8.5
Conditions = list[tuple[Real, str]]  # each with its fault


@dataclass(frozen=True, kw_only=True, eq=False)
class Draw(abc.ABC):
    shown: bool = False

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if isinstance(value, Vector):  # a grid serves as the list of its points
                object.__setattr__(self, key, list(value))

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the value, as `env.draws` gives it."""
        return ()

    @property
    @abc.abstractmethod
    def reach(self) -> Interval:
        """Where its symbol lies."""

    @property
    def values(self) -> Sequence[float]:
        """All that it can be, if those are few and known."""
        return ()

    def conditions(self) -> Conditions:
        """Raises if it has the wrong kind of parts; what else must hold of them."""
        return []

    def deferred(self, key: Symbol) -> Deferred | Tensor:
        return within(symbol(key), *self.reach)


@dataclass(frozen=True, kw_only=True, eq=False)
class Between(Draw):
    between: Sequence[Scalar]

    def conditions(self) -> Conditions:
        ends = _numbers(self.between, "between")
        if len(ends) != 2:
            raise ValueError(f"`between` takes [low, high], and this list has {len(ends)} entries.")
        return [(ends[0] <= ends[1], "`between` takes [low, high], with low at most high.")]

    @property
    def reach(self) -> Interval:
        return bounds(self.between[0], {})[0], bounds(self.between[1], {})[1]


@dataclass(frozen=True, kw_only=True, eq=False)
class Gaussian(Draw):
    normal: Scalar  # the standard deviation

    def conditions(self) -> Conditions:
        (std,) = _numbers([self.normal], "normal")
        return [(std >= 0, "`normal` is a standard deviation, and cannot be negative.")]

    @property
    def reach(self) -> Interval:
        widest = NORMAL_REACH * bounds(self.normal, {})[1]
        return -widest, widest


@dataclass(frozen=True, kw_only=True, eq=False)
class Choice(Draw):
    choice: Sequence[Scalar]
    weights: Sequence[Scalar] | None = None

    def conditions(self) -> Conditions:
        options = _numbers(self.choice, "choice")
        if not options:
            raise ValueError("`choice` needs at least one number.")
        if self.weights is None:
            return []
        weights = _numbers(self.weights, "weights")
        if len(weights) != len(options):
            raise ValueError(f"There are {len(options)} choices, but {len(weights)} weights.")
        signs = [(weight >= 0, "A weight cannot be negative.") for weight in weights]
        return [*signs, (scalars.sum(weights) > 0, "At least one weight must be above 0.")]

    @property
    def reach(self) -> Interval:
        lows, highs = zip(*(bounds(option, {}) for option in self.choice), strict=True)
        return min(lows), max(highs)

    @property
    def values(self) -> Sequence[float]:
        known = [float(option.real) for option in self.choice if not isinstance(option, Deferred)]
        return known if len(known) == len(self.choice) else ()


@dataclass(frozen=True, kw_only=True, eq=False)
class HaarKet(Draw):
    haar_ket: Sequence[System | SystemArray]  # systems, in the order of the tensor product
    reach = (0.0, 1.0)

    @property
    def sites(self) -> Sites:
        systems = self.haar_ket
        is_list = isinstance(systems, list | tuple) and systems
        if not is_list or not all(isinstance(each, System | SystemArray) for each in systems):
            raise TypeError(f"`haar_ket` lists systems, as in [q], not {describe(systems)}.")
        sites = tuple(site for system in systems for site in system.sites)
        if len(set(sites)) < len(sites):
            raise ValueError("`haar_ket` lists a system twice.")
        return sites

    @property
    def shape(self) -> tuple[int, ...]:
        return (dimension(self.sites),)

    def deferred(self, key: Symbol) -> Tensor:
        sites, (size,) = self.sites, self.shape
        return Tensor("ket", size, {}, sites, sites, DrawnArray(size, 1).named(key))


@dataclass(frozen=True, kw_only=True, eq=False)
class HaarUnitary(Draw):
    haar_unitary: float  # the number of rows
    reach = (0.0, 1.0)

    @property
    def shape(self) -> tuple[int, ...]:
        size = scalars.whole(self.haar_unitary, "The size of haar_unitary")
        if size < 1:
            raise ValueError(f"The size of haar_unitary must be at least 1, not {size}.")
        limits.refuse_above(size, limits.DENSE_DIMENSION, "This unitary has {} rows")
        return size, size

    def deferred(self, key: Symbol) -> Tensor:
        size = self.shape[0]
        return Tensor("operator", size, opaque=DrawnArray(size, size).named(key))


def domain_of(draws: Mapping[str, Draw]) -> Domain:
    named = {Symbol("draw", name): draw for name, draw in draws.items()}
    values = {key: draw.values for key, draw in named.items() if draw.values}
    return Domain({key: draw.reach for key, draw in named.items()}, values)


def _numbers(listed: object, form: str) -> list[Real]:
    if not isinstance(listed, list | tuple | range):
        raise TypeError(f"`{form}` takes a list of numbers, not {describe(listed)}.")
    limits.refuse_above(len(listed), limits.CHOICES, f"`{form}` has {{}} numbers")
    for value in listed:
        is_known = is_scalar(value) and not isinstance(value, Deferred)
        if not is_scalar(value) or (is_known and (value.imag or not math.isfinite(value.real))):
            raise TypeError(f"`{form}` takes real, finite numbers, not {describe(value)}.")
    return list(map(real_part, listed))
