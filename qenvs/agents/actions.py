"""How a network's outputs stand for an action."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.envs.base import Environment
from qenvs.numerics.kernels import clip, constant


class Heads(NamedTuple):
    means: Array  # of shape (continuous channels, modes)
    weights: Array  # the logits of those modes
    logits: list[Array]  # of each discrete channel


def of_heaviest(means: Array, weights: Array) -> Array:
    """For each channel, the mean of the mode with the largest weight."""
    return jnp.take_along_axis(means, jnp.argmax(weights, axis=1, keepdims=True), axis=1)[:, 0]


@dataclass(frozen=True)
class Actions:
    """A continuous channel has `modes` levels, from −1 to 1, and a logit for each of them.

    A discrete one has a logit for each value.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    values: tuple[tuple[float, ...] | None, ...]
    modes: int = 1

    @staticmethod
    def of(env: Environment, modes: int) -> "Actions":
        if not np.isfinite([env.action_low, env.action_high]).all():
            raise ValueError("Every channel needs finite limits.")
        low, high = (tuple(map(float, end)) for end in (env.action_low, env.action_high))
        return Actions(low, high, tuple(env.action_values), modes)

    @property
    def continuous(self) -> int:
        return self.values.count(None)

    @property
    def outputs(self) -> int:
        return sum(2 * self.modes if listed is None else len(listed) for listed in self.values)

    def split(self, outputs: Array) -> Heads:
        sizes = [self.continuous * self.modes] * 2 + [len(each) for each in self.values if each]
        shifts, weights, *logits, _ = jnp.split(outputs, np.cumsum(sizes))
        shape = (self.continuous, self.modes)
        # The modes start evenly spread over the middle half of the range.
        middles = ((np.arange(self.modes) + 0.5) / self.modes - 0.5).astype(outputs.dtype)
        return Heads(shifts.reshape(shape) + middles[None], weights.reshape(shape), logits)

    def likeliest(self, outputs: Array) -> Array:
        means, weights, logits = self.split(outputs)
        return self.action(of_heaviest(means, weights), [jnp.argmax(each) for each in logits])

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
