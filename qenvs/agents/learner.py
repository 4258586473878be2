"""What an algorithm offers to the loop that trains with it."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from qenvs.agents.policy import TrainedPolicy
from qenvs.envs.base import Environment


class Report(NamedTuple):
    """Of one update. Training stops if either is not finite."""

    mean_return: Array
    gradient_size: Array


class Learner(eqx.Module):
    """`reward_size` is about how much returns differ, so that no default depends on units."""

    env: Environment
    reward_size: Array

    @property
    @abc.abstractmethod
    def episodes(self) -> int:
        """Those of one update."""

    @property
    def modes(self) -> int:
        """Of each continuous channel."""
        return 1

    @property
    def restarts(self) -> bool:
        """Whether an ample budget is better spent on several starts than on one."""
        return False

    @abc.abstractmethod
    def start(self, policy: TrainedPolicy) -> Any:
        """Its state: a pytree with the attribute `policy`."""

    @abc.abstractmethod
    def update(self, state: Any, key: Array, progress: Array) -> tuple[Any, Report]:
        """`progress` runs from 0 to 1 over the training."""


def annealed(progress: Array) -> Array:
    """A short rise to 1, and then half a cosine down to 0."""
    return jnp.minimum(0.1 + progress / 0.02, 1) * (1 + jnp.cos(jnp.pi * progress)) / 2
