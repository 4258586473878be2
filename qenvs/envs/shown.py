"""The end of an observation: the shown draws, and then the shown variables."""

import itertools
import math
from collections.abc import Iterator

from jax import Array

from qenvs.definition.task import Task
from qenvs.expressions.deferred import Symbol
from qenvs.numerics.kernels import to_complex


def _shown(task: Task) -> Iterator[tuple[Symbol, tuple[int, ...], tuple[str, ...]]]:
    """Each value's shape, and the names of its parts: two if it is complex."""
    for name, draw in task.draws.items():
        if draw.shown:
            yield Symbol("draw", name), draw.shape, ("real ", "imag ") if draw.shape else ("",)
    for name, variable in task.variables.items():
        if variable.shown:
            yield Symbol("variable", name), variable.shape, ("",)


def shown_names(task: Task) -> tuple[str, ...]:
    return tuple(
        f"{part}{key.name}{list(place) or ''}"
        for key, shape, parts in _shown(task)
        for part in parts
        for place in itertools.product(*map(range, shape))
    )


def shown_size(task: Task) -> int:
    return sum(len(parts) * math.prod(shape) for _, shape, parts in _shown(task))


def shown_values(task: Task, observation: Array) -> dict[Symbol, Array]:
    """Read back from an observation."""
    values, at = {}, len(observation) - shown_size(task)
    for key, shape, parts in _shown(task):
        own = observation[at : at + len(parts) * math.prod(shape)]
        values[key], at = (to_complex(own) if len(parts) > 1 else own).reshape(shape), at + len(own)
    return values
