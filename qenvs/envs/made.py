"""The static type of what `make` returns."""

from collections.abc import Callable
from typing import Any

from qenvs.definition.task import Task
from qenvs.envs.base import Environment
from qenvs.models.base import Model
from qenvs.numerics.arrays import DynamiqsMethod


class MadeEnvironment(Environment):
    """For annotations only: a `TaskEnvironment`, or wrappers that pass its attributes on.

    The last three need an `ObservationModel`, which any measurement option of `make` adds.
    """

    dt: float
    duration: float
    model: Model
    task: Task
    method: DynamiqsMethod
    reward: str | None
    observable_names: tuple[str, ...]
    shots_per_step: int
    diagnostics: Callable[[Any], dict[str, Any]]
