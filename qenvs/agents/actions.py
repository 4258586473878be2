"""How a network's outputs stand for an action."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.envs.base import Environment
from qenvs.numerics.kernels import clip, constant


@dataclass(frozen=True)
class Actions:
    """One output, from −1 to 1, for each continuous channel; then a logit for each value."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    values: tuple[tuple[float, ...] | None, ...]

    @staticmethod
    def of(env: Environment) -> "Actions":
        if not np.isfinite([env.action_low, env.action_high]).all():
            raise ValueError("Every channel needs finite limits.")
        low, high = (tuple(map(float, end)) for end in (env.action_low, env.action_high))
        return Actions(low, high, tuple(env.action_values))

    @property
    def continuous(self) -> int:
        return self.values.count(None)

    @property
    def outputs(self) -> int:
        return sum(1 if listed is None else len(listed) for listed in self.values)

    def split(self, outputs: Array) -> tuple[Array, list[Array]]:
        """The continuous channels' means, and each discrete channel's logits."""
        ends = np.cumsum([self.continuous, *(len(listed) for listed in self.values if listed)])
        means, *logits, _ = jnp.split(outputs, ends)
        return means, logits

    def action(self, levels: Array, choices: list[Array]) -> Array:
        """From a level for each continuous channel, and an index for each discrete one."""
        amplitudes, shares, indices = [], iter(constant(levels)), iter(choices)
        for low, high, listed in zip(self.low, self.high, self.values, strict=True):
            if listed is None:
                amplitude = (high / 2 + low / 2) + (high / 2 - low / 2) * next(shares)
                amplitudes.append(clip(amplitude, low, high))
            else:
                amplitudes.append(constant(listed)[next(indices)])
        return jnp.stack(amplitudes)
