"""An environment with other arguments, in the same wrappers."""

from typing import Any

from qenvs.envs.base import Environment
from qenvs.envs.replacing import with_arguments
from qenvs.envs.task import TaskEnvironment
from qenvs.wrappers.base import Wrapper


def remade(env: Environment, /, **changes: Any) -> Any:
    """With `changes` to its timing or its parameters, as if `make` had been given those too.

    It must be `unobserved`, since a measurement is planned for the task that it was made with.
    """
    if isinstance(env, Wrapper):
        return env._replaced(env=remade(env.env, **changes))
    if not isinstance(env, TaskEnvironment):
        raise ValueError(f"{type(env).__name__} is written by hand, so it cannot be made anew.")
    return env.from_episode(with_arguments(env.episode, **changes))._scaled(env.noise_shares or {})
