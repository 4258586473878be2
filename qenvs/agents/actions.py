"""How a network's outputs stand for an action."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.stages import EvolveStage
from qenvs.envs.base import Environment
from qenvs.expressions.deferred import Symbol, symbols_of
from qenvs.numerics.kernels import clip, constant

_MODES, _ALL = (7, 3, 1), 64  # of a channel, with one in the middle; and the most of all channels
_SURE = 30.0  # a logit that leaves the other modes no chance
_LONGEST_WAIT = 7.0  # the logarithm of its ratio to the time below which waits are spaced evenly


class Heads(NamedTuple):
    means: Array  # of shape (continuous channels, modes)
    weights: Array  # the logits of those modes
    logits: list[Array]  # for each run of discrete channels with equal values, a row a channel


def of_heaviest(means: Array, weights: Array) -> Array:
    """For each channel, the mean of the mode with the largest weight."""
    is_heaviest = jnp.arange(means.shape[1])[None] == weights.argmax(axis=1, keepdims=True)
    return jnp.where(is_heaviest, means, 0).sum(axis=1)


@dataclass(frozen=True)
class Actions:
    """A continuous channel has `modes` levels, from −1 to 1, and a logit for each of them.

    Those start evenly spread over the share `reach` of the range. A discrete channel has a logit
    for each value. The channels `waits` set the time of an `evolve`. Their levels are spaced
    geometrically, since the right time may be any of several decades.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]
    values: tuple[tuple[float, ...] | None, ...]
    modes: int = 1
    reach: float = 0.5  # that of format 1
    waits: tuple[int, ...] = ()

    @staticmethod
    def of(env: Environment) -> "Actions":
        if not np.isfinite([env.action_low, env.action_high]).all():
            raise ValueError("Every channel needs finite limits.")
        low, high = (tuple(map(float, end)) for end in (env.action_low, env.action_high))
        values = tuple(env.action_values)
        modes = next(count for count in _MODES if count == 1 or count * values.count(None) <= _ALL)
        return Actions(low, high, values, modes, reach=1.0, waits=_waits(env))

    @property
    def continuous(self) -> int:
        return self.values.count(None)

    @property
    def outputs(self) -> int:
        return sum(2 * self.modes if listed is None else len(listed) for listed in self.values)

    def split(self, outputs: Array) -> Heads:
        shapes = [(self.continuous, self.modes)] * 2 + [(n, len(v)) for v, n in self._runs]
        parts = jnp.split(outputs, np.cumsum(np.prod(shapes, axis=1)))
        shifts, weights, *logits = map(jnp.reshape, parts, shapes)
        middles = self.reach * (2 * (np.arange(self.modes) + 0.5) / self.modes - 1)
        return Heads(shifts + middles[None].astype(outputs.dtype), weights, logits)

    def keeping_to(self, breadth: int) -> np.ndarray:
        """Outputs to add, so that each continuous channel keeps to so many modes in its middle."""
        is_kept = abs(np.arange(self.modes) - self.modes // 2) <= breadth // 2
        weights = np.tile(np.where(is_kept, 0, -_SURE), self.continuous)
        return np.pad(weights, (len(weights), self.outputs - 2 * len(weights)))

    def likeliest(self, outputs: Array) -> Array:
        means, weights, logits = self.split(outputs)
        return self.action(of_heaviest(means, weights), [each.argmax(axis=1) for each in logits])

    def action(self, levels: Array, choices: list[Array]) -> Array:
        """From a level for each continuous channel, and the indices for each run of the others."""
        is_listed = np.array([listed is not None for listed in self.values])
        low, high = (np.array(end)[~is_listed] for end in (self.low, self.high))
        if self.waits:
            is_wait = np.isin(np.flatnonzero(~is_listed), self.waits)
            growth = jnp.expm1(_LONGEST_WAIT * (clip(constant(levels), -1, 1) + 1) / 2)
            levels = jnp.where(is_wait, 2 * growth / math.expm1(_LONGEST_WAIT) - 1, levels)
        amplitudes = constant(high / 2 + low / 2) + constant(high / 2 - low / 2) * constant(levels)
        picked = (constant(v)[own] for (v, _), own in zip(self._runs, choices, strict=True))
        found = jnp.concatenate([clip(amplitudes, constant(low), constant(high)), *picked])
        order = np.argsort(is_listed, kind="stable")
        return found if (np.diff(order) > 0).all() else found[np.argsort(order)]

    @property
    def _runs(self) -> list[tuple[tuple[float, ...], int]]:
        groups = itertools.groupby(listed for listed in self.values if listed)
        return [(listed, len(list(members))) for listed, members in groups]


def _waits(env: Environment) -> tuple[int, ...]:
    task = env.planned.task if env.planned else None
    if task is None or env.action_dim != len(task.channels):
        return ()
    read = symbols_of(*(stage.evolve for stage in task.stages if isinstance(stage, EvolveStage)))
    return tuple(
        place
        for place, channel in enumerate(task.channels)
        if Symbol("control", channel.name) in read and channel.low >= 0 and not channel.values
    )
