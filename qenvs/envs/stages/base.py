"""What a stage is, and what flows through it."""

import abc
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from qenvs.engines.base import Evolved, State
from qenvs.expressions.deferred import Symbol

T = TypeVar("T")


@dataclass(frozen=True)
class Flow:
    """A reset or a step, as the stages so far have left it."""

    x: State
    x_before: State  # as the step found it
    t: Array
    step: Array  # the index of this step, from 0
    key: Array  # the episode's
    running: Array  # false in a reset, and once the episode has ended
    done: Array
    reward: Array
    action: Any = None  # None in a reset
    bindings: dict[Symbol, Array] = field(default_factory=dict)  # what expressions can read
    info: dict[str, Array] = field(default_factory=dict)
    observation: tuple[Array, ...] = ()  # its parts, in order
    replayed: dict[str, Array] = field(default_factory=dict)  # readings that are not drawn
    fixed: dict[str, Array] = field(default_factory=dict)  # draws that a reset was given
    drifted: dict[str, Array] = field(default_factory=dict)  # offsets, by parameter
    shares: dict[str, Array] = field(default_factory=dict)  # of the offsets' declared widths
    errors: tuple[Array, Array] | None = None  # the scale and shift of controls with `values`
    judged: State | None = None  # a stand-in for the map, from which its gate is judged
    # Sums over this step.
    time_evolved: Array | float = 0.0
    log_probability: Array | float = 0.0  # of the readings of `measure` stages
    score: Array | float = 0.0  # the log-likelihood of all other draws, up to a constant

    @property
    def steps_taken(self) -> Array:
        """With this one."""
        return self.step + self.running.astype(int)

    def bound(self, bindings: dict[Symbol, Array], **changes: Any) -> "Flow":
        """This with more bindings, and with `changes` to its fields."""
        return replace(self, bindings=self.bindings | bindings, **changes)

    def moved(self, evolved: Evolved[State]) -> "Flow":
        """This with the state and the score that an engine has given."""
        return replace(self, x=evolved.x, score=self.score + evolved.score)

    def if_running(self, new: T, old: T) -> T:
        """Every change goes through this, since an ended episode must stay as it is."""
        return jax.tree.map(lambda a, b: jnp.where(self.running, a, b), new, old)


class Stage(abc.ABC):
    """A part of a step. Its carry, a pytree of fixed shapes, lasts from one step to the next."""

    carry_name: str | None = None  # its key in `state.carries`; None if it carries nothing

    def start(self, flow: Flow) -> tuple[Flow, Any]:
        """Its part in a reset, and its first carry."""
        return flow, None

    @abc.abstractmethod
    def advance(self, flow: Flow, carry: Any) -> tuple[Flow, Any]:
        """Its part in a step, and its next carry."""

    def bindings(self, carry: Any) -> dict[Symbol, Array]:
        """What expressions can read of its carry between steps, as in `env.info(state)`."""
        return {}
