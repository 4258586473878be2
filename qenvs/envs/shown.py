"""The end of an observation: the shown draws, and then the shown variables."""

import itertools
import math
from collections.abc import Mapping

from jax import Array

from qenvs.definition.random import Draw
from qenvs.definition.variables import Variable
from qenvs.expressions.deferred import Symbol
from qenvs.numerics.kernels import to_complex


class Shown:
    def __init__(self, draws: Mapping[str, Draw], variables: Mapping[str, Variable]) -> None:
        # Each value's shape, and the names of its parts: two if it is complex.
        self._values: list[tuple[Symbol, tuple[int, ...], tuple[str, ...]]] = [
            (Symbol("draw", name), draw.shape, ("real ", "imag ") if draw.shape else ("",))
            for name, draw in draws.items()
            if draw.shown
        ]
        self._values += [
            (Symbol("variable", name), variable.shape, ("",))
            for name, variable in variables.items()
            if variable.shown
        ]
        self.size = sum(len(parts) * math.prod(shape) for _, shape, parts in self._values)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(
            f"{part}{key.name}{list(place) or ''}"
            for key, shape, parts in self._values
            for part in parts
            for place in itertools.product(*map(range, shape))
        )

    def values(self, observation: Array) -> dict[Symbol, Array]:
        """Read back from an observation."""
        values, at = {}, len(observation) - self.size
        for key, shape, parts in self._values:
            own = observation[at : at + len(parts) * math.prod(shape)]
            values[key] = (to_complex(own) if len(parts) > 1 else own).reshape(shape)
            at += len(own)
        return values
