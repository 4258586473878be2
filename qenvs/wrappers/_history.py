"""The part of an observation that lists past outcomes and commands."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.parameters import plain, positive_count
from qenvs.envs.base import Environment
from qenvs.envs.outcomes import as_row
from qenvs.envs.stages.actuator import commanded
from qenvs.numerics.kernels import constant
from qenvs.operators.scalars import whole
from qenvs.support import limits

Past = dict[str, Array]  # a row for each step, newest first


@dataclass(frozen=True)
class History:
    blocks: int
    delay: int

    @staticmethod
    def of(history: Any, delay: Any) -> "History":
        blocks = 1 if history is None else positive_count(history, "history")
        late = 0 if delay is None else whole(plain(delay), "delay")
        if late < 0:
            raise ValueError(f"delay must be at least 0, not {delay!r}.")
        limits.refuse_above(blocks, limits.HISTORY, "The history has {} steps")
        limits.refuse_above(late, limits.HISTORY, "The delay is {} steps")
        return History(blocks, late)

    def size(self, env: Environment) -> int:
        return self.blocks * (len(env.outcome_names) + env.action_dim)

    def names(self, env: Environment) -> tuple[str, ...]:
        numbered = [f"u{k}" for k in range(env.action_dim)]
        newest = (
            *env.outcome_names,
            *(env.planned.task.model.controls if env.planned else numbered),
        )
        return (*newest, *(f"{name}[-{b}]" for b in range(1, self.blocks) for name in newest))

    def empty(self, env: Environment) -> Past:
        return {
            "outcomes": constant(np.zeros((self.blocks + self.delay, len(env.outcome_names)))),
            "commands": constant(np.zeros((self.blocks, env.action_dim))),
        }

    def extended(
        self, past: Past, env: Environment, state: Any, action: Array, moved: Array
    ) -> Past:
        newest = {
            "outcomes": as_row(env._held_outcomes(state), env.outcome_names).astype(action.dtype),
            "commands": commanded(action, env.action_low, env.action_high, env.action_values),
        }
        return {
            name: jnp.where(moved, jnp.concatenate([row[None], past[name][:-1]]), past[name])
            for name, row in newest.items()
        }

    def shown(self, past: Past) -> Array:
        return jnp.hstack([past["outcomes"][self.delay :], past["commands"]]).ravel()
