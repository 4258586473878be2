"""Reaching the environments inside an environment, through any wrappers."""

from collections.abc import Callable
from typing import TypeVar, cast

import jax

from qenvs.envs.base import Environment

Env = TypeVar("Env", bound=Environment)


def map_environments(change: Callable[[Environment], Environment], env: Env) -> Env:
    """Apply `change` to every environment that `env` holds, a user's too, and then to `env`."""

    def is_inside(part: object) -> bool:
        return part is not env and isinstance(part, Environment)

    def changed(part: Env) -> Env:
        return map_environments(change, part) if is_inside(part) else part

    return cast(Env, change(jax.tree.map(changed, env, is_leaf=is_inside)))
