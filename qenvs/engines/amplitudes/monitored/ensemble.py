"""The episodes of a batch side by side, along the last axis of every array.

`vmap` would put them first. A sparse product then gathers single entries where it could add whole
rows, and a small state leaves the vector unit idle. So a monitored step is written for arrays with
an axis of episodes, which has length 1 for one episode, or for a value that they all share. A
number is a row of shape (1, episodes).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
from jax import Array

from qenvs.expressions.deferred import Deferred, symbols_of
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import numbers

Result = TypeVar("Result")


class StepInputs(NamedTuple):
    bindings: Bindings
    step: Array
    key: Array


class Ensemble(NamedTuple):
    """`inputs` makes an episode's inputs from its part of `arrays`."""

    inputs: Callable[[Sequence[Array]], StepInputs]
    arrays: Sequence[Array]
    size: int

    def changed(self, change: Callable[[StepInputs], StepInputs]) -> "Ensemble":
        return self._replace(inputs=lambda arrays: change(self.inputs(arrays)))

    def map(self, function: Callable[..., Result], *values: Array) -> Result:
        """`function` of each episode's inputs, and of its part of each of `values`."""

        def one(arrays: Sequence[Array]) -> Result:
            return function(self.inputs(arrays[len(values) :]), *arrays[: len(values)])

        arrays = [*values, *self.arrays]
        axes = [None if array.shape[-1] == 1 else -1 for array in arrays]
        arrays = [array[..., 0] if array.shape[-1] == 1 else array for array in arrays]
        if self.size == 1:
            return jax.tree.map(lambda array: array[..., None], one(arrays))
        return jax.vmap(one, (axes,), -1, axis_size=self.size)(arrays)

    def number(self, value: Deferred | float) -> Array:
        if not symbols_of(value):
            return numbers([value], {})[0].reshape(1, 1)
        return self.map(lambda inputs: numbers([value], inputs.bindings)[0][None])
