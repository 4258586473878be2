"""What an algorithm offers to the loop that trains with it."""

import abc
from typing import ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from qenvs.agents.policy import TrainedPolicy
from qenvs.envs.base import Environment
from qenvs.robust.episodes import AXIS

T = TypeVar("T")


class LearnerState(Protocol):
    """A named tuple, whose other fields are the algorithm's own."""

    @property
    def policy(self) -> TrainedPolicy: ...

    def _replace(self, *, policy: TrainedPolicy) -> Self: ...


State = TypeVar("State", bound=LearnerState)


class Report(NamedTuple):
    """How one update went. Training stops if either number is not finite."""

    mean_return: Array
    gradient_size: Array


class Learner(eqx.Module, Generic[State]):
    """`reward_size` is about how much returns differ, so that no default depends on units.

    Each of `devices` plays its share of an update's episodes, and all take the same step.
    """

    env: Environment
    reward_size: Array
    devices: int = eqx.field(static=True, default=1)
    name: ClassVar[str]

    @property
    @abc.abstractmethod
    def episodes(self) -> int:
        """How many one update plays, on all devices together."""

    @property
    def steps_per_update(self) -> int:
        return self.episodes * self.env.horizon

    @abc.abstractmethod
    def start(self, policy: TrainedPolicy, breadth: int) -> State:
        """`breadth` says how widely to explore, from 1 on."""

    @abc.abstractmethod
    def update(self, state: State, key: Array, progress: Array) -> tuple[State, Report]:
        """`progress` runs from 0 to 1 over the training."""

    def shared_evenly(self, episodes: int, least: int) -> int:
        """So many or a few more, with a multiple of `least` for each device."""
        return episodes + -episodes % (least * self.devices)

    def device_index(self) -> Array | int:
        return jax.lax.axis_index(AXIS) if self.devices > 1 else 0

    def pooled(self, values: T) -> T:
        """Their mean over the devices."""
        if self.devices == 1:
            return values
        flat, restore = ravel_pytree(values)  # one exchange costs far less than one for each leaf
        return restore(jax.lax.pmean(flat, AXIS))


def annealed(progress: Array) -> Array:
    """A short rise to 1, and then half a cosine down to 0."""
    return jnp.minimum(0.1 + progress / 0.02, 1) * (1 + jnp.cos(jnp.pi * progress)) / 2
