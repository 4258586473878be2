"""Handing errors to a task's controls with `values`, since rounding an action would undo them."""

import functools

import numpy as np
from jax import Array

from qenvs.definition.control_errors import UNREACHED, ErrorRange, errors_reach
from qenvs.envs.base import Environment
from qenvs.envs.episode import Episode
from qenvs.envs.nesting import Env, map_environments
from qenvs.envs.task import TaskEnvironment


def has_values(env: Environment) -> np.ndarray:
    """For each channel, whether it is rounded."""
    return np.array([values is not None for values in env.action_values])


def require_reach(env: Environment) -> None:
    """Refuse an environment in which errors would be rounded away."""
    task = env.planned and env.planned.task
    listed = tuple(channel.values for channel in task.channels) if task else ()
    if (any(listed) or has_values(env).any()) and listed != tuple(env.action_values):
        raise ValueError(
            f"{type(env).__name__} rounds actions in its own way, which would undo these control "
            "errors. Put the errors directly around a task that is built from a spec."
        )
    if task and not errors_reach(task):
        raise ValueError(UNREACHED)


def planned_for_errors(env: Env, errors: ErrorRange) -> Env:
    """`env` with its steps planned, and its rules proved, for these further errors."""

    @functools.cache
    def replanned(old: Episode) -> Episode:
        return old.disturbed((old.errors or ErrorRange()).after(errors))

    def change(part: Environment) -> Environment:
        if not isinstance(part, TaskEnvironment):
            return part
        return part._replaced(episode=replanned(part.episode))

    return map_environments(change, env) if has_values(env).any() else env


def with_errors(env: Env, scale: Array, shift: Array) -> Env:
    """`env`, which turns a rounded u into scale × u + shift before any errors further inside."""

    def change(part: Environment) -> Environment:
        if not isinstance(part, TaskEnvironment):
            return part
        earlier_scale, earlier_shift = part.errors or (1.0, 0.0)
        return part._replaced(errors=(scale * earlier_scale, scale * earlier_shift + shift))

    return map_environments(change, env) if has_values(env).any() else env
