"""Directions of ascent from values alone, for a task whose gradient would leave out a term."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.optimize.objective import Landscape, Objective
from qenvs.optimize.sampled import SampledLandscape

_STEPS = (1e-5, -1e-5)  # of half a channel's range
_WIDEST, _NARROWEST = 0.3, 0.02  # of the first and the last perturbations, likewise
_DIRECTIONS = 16


def _half_ranges(landscape: Landscape) -> np.ndarray:
    """0 for a channel that cannot move smoothly."""
    env = landscape.env
    is_continuous = [values is None for values in env.action_values]
    return np.where(is_continuous, (env.action_high - env.action_low) / 2, 0)


class DifferencedLandscape(Landscape):
    """Central differences, for an objective that is exact but cannot be differentiated."""

    def _differentiated(self, actions: np.ndarray, softness: float) -> tuple:
        places = np.flatnonzero(np.broadcast_to(_half_ranges(self), actions.shape))
        slopes, limits = np.zeros(actions.size), (self.env.action_low, self.env.action_high)
        for first in range(0, len(places), self.batch_size):
            part = np.resize(places[first : first + self.batch_size], self.batch_size)
            nudges = np.equal.outer(part, np.arange(actions.size)).reshape(-1, *actions.shape)
            ends = [np.clip(actions + s * nudges * _half_ranges(self), *limits) for s in _STEPS]
            above, below = (_followed(self.objective, end, self._soft(softness))[0] for end in ends)
            slopes[part] = np.asarray(above - below) / (ends[0] - ends[1]).sum(axis=(1, 2))
        here = _followed(self.objective, actions[None], self._soft(softness))
        return jax.tree.map(lambda each: each[0], here), slopes.reshape(actions.shape)

    def _soft(self, softness: float) -> Array | None:
        return jnp.asarray(softness) if self.is_soft else None


@eqx.filter_jit
def _followed(objective: Objective, pulses: np.ndarray, softness: Array | None) -> tuple:
    return jax.vmap(lambda pulse: objective.followed(pulse, softness))(pulses)


class PerturbedLandscape(SampledLandscape):
    """An evolution strategy: pairs of opposite perturbations play the same new episodes."""

    def ascent(self, actions: np.ndarray, key: Array, progress: float) -> np.ndarray:
        widths = _WIDEST * (_NARROWEST / _WIDEST) ** progress * _half_ranges(self)
        is_mean = self.objective.tail == len(self.objective.keys)
        episodes = -(-self.episodes // 4) if is_mean else self.episodes
        slopes = _smoothed(self.objective, jnp.asarray(actions), jnp.asarray(widths), key, episodes)
        return np.asarray(slopes) / np.where(widths > 0, widths, np.inf)


@eqx.filter_jit
def _smoothed(
    objective: Objective, actions: Array, widths: Array, key: Array, episodes: int
) -> Array:
    tail = -(-episodes * objective.tail // len(objective.keys))

    def along(key: Array) -> Array:
        own_keys = jax.random.split(key, episodes + 1)
        normal = jax.random.normal(own_keys[0], actions.shape)
        signs = jnp.array([1, -1])[:, None, None]
        pair = actions[None] + signs * (normal * widths[None])[None]
        above, below = jax.vmap(replace(objective, keys=own_keys[1:], tail=tail))(pair)
        return (above - below) / 2 * normal

    at_once = max(1, min(_DIRECTIONS, objective.fitting // (2 * episodes)))
    return jax.lax.map(along, jax.random.split(key, _DIRECTIONS), batch_size=at_once).mean(axis=0)
