"""An environment with another task inside, in the same wrappers."""

from collections.abc import Callable
from typing import Any

from qenvs.envs.base import Environment
from qenvs.envs.nesting import map_environments
from qenvs.envs.replacing import with_arguments
from qenvs.envs.task import TaskEnvironment
from qenvs.wrappers.observation import ObservationModel


def remade(env: Environment, /, **changes: Any) -> Any:
    """With `changes` to its timing or its parameters, as if `make` had been given those too."""
    return rebuilt(env, lambda old: old._replaced(episode=with_arguments(old.episode, **changes)))


def rebuilt(env: Environment, change: Callable[[TaskEnvironment], Environment]) -> Environment:
    """With `change` made to the task, and its measurements planned again."""
    if not isinstance(env.unwrapped, TaskEnvironment):
        name = type(env.unwrapped).__name__
        raise ValueError(f"{name} is written by hand, so it cannot be made anew.")

    def changed(part: Environment) -> Environment:
        return change(part) if isinstance(part, TaskEnvironment) else part

    return remeasured(map_environments(changed, env))


def remeasured(env: Environment) -> Environment:
    """With its measurements planned again, since the task inside may have another engine now."""

    def changed(part: Environment) -> Environment:
        return part._replanned() if isinstance(part, ObservationModel) else part

    return map_environments(changed, env)
