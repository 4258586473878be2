"""What an algorithm offers to the loop that trains with it."""

import abc
from typing import ClassVar, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from qenvs.agents.policy import TrainedPolicy
from qenvs.envs.base import Environment

State = TypeVar("State")  # a pytree with the attribute `policy`


class Report(NamedTuple):
    """How one update went. Training stops if either number is not finite."""

    mean_return: Array
    gradient_size: Array


class Learner(eqx.Module, Generic[State]):
    """`reward_size` is about how much returns differ, so that no default depends on units."""

    env: Environment
    reward_size: Array
    modes: ClassVar[int] = 1  # of each continuous channel
    restarts: ClassVar[bool] = False  # whether an ample budget is better spent on several starts

    @property
    @abc.abstractmethod
    def episodes(self) -> int:
        """How many one update plays."""

    @abc.abstractmethod
    def start(self, policy: TrainedPolicy) -> State: ...

    @abc.abstractmethod
    def update(self, state: State, key: Array, progress: Array) -> tuple[State, Report]:
        """`progress` runs from 0 to 1 over the training."""


def annealed(progress: Array) -> Array:
    """A short rise to 1, and then half a cosine down to 0."""
    return jnp.minimum(0.1 + progress / 0.02, 1) * (1 + jnp.cos(jnp.pi * progress)) / 2
