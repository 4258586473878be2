"""The four ways to a gradient of the figure of merit.

| The merit is            | It can be differentiated | It cannot             |
|-------------------------|--------------------------|-----------------------|
| Exact                   | `backpropagation`        | `central_differences` |
| A mean over new samples | `score_function`         | `evolution_strategy`  |
"""

from collections.abc import Callable
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.envs.base import RETURN
from qenvs.envs.expectation import expected_return, scored_run
from qenvs.numerics.estimates import weighted
from qenvs.optimize.merit import Merit
from qenvs.optimize.region import Box
from qenvs.robust.bootstrap import tail_size
from qenvs.robust.episodes import Player

# From a pulse and a softness, to what `Merit.smoothed` gives and to its gradient.
Gradient = Callable[[np.ndarray, float], tuple[tuple, np.ndarray]]
# From a pulse, a key and the share of the ascent that is done, to an estimate of the gradient.
Estimator = Callable[[np.ndarray, Array, float], np.ndarray]

_STEP = 1e-5  # of a difference, as a share of half a channel's range
_WIDEST, _NARROWEST = 0.3, 0.02  # of the first and the last perturbations, likewise
_DIRECTIONS = 16


def backpropagation(merit: Merit) -> Gradient:
    # Plain jit: filtering the environment at every call would cost more than a small task.
    arrays, rest = eqx.partition(merit, eqx.is_array)
    leaves, tree = jax.tree.flatten(arrays)

    def smoothed(actions: Array, softness: Array, leaves: list[Array]) -> tuple:
        return eqx.combine(jax.tree.unflatten(tree, leaves), rest).smoothed(actions, softness)

    compiled = jax.jit(jax.value_and_grad(smoothed, has_aux=True))
    return lambda actions, softness: compiled(actions, softness, leaves)


def central_differences(merit: Merit) -> Gradient:
    box, size = Box(merit.env), merit.batch_size

    def gradient(actions: np.ndarray, softness: float) -> tuple[tuple, np.ndarray]:
        places = np.flatnonzero(np.broadcast_to(box.half_ranges, actions.shape))
        slopes, width = np.zeros(actions.size), jnp.asarray(softness)
        for first in range(0, len(places), size):
            part = np.resize(places[first : first + size], size)
            is_moved = np.equal.outer(part, np.arange(actions.size)).reshape(-1, *actions.shape)
            nudges = _STEP * is_moved * box.half_ranges
            ends = [np.clip(end, box.low, box.high) for end in (actions + nudges, actions - nudges)]
            above, below = (_smoothed(merit, end, width)[0] for end in ends)
            slopes[part] = np.asarray(above - below) / (ends[0] - ends[1]).sum(axis=(1, 2))
        here = _smoothed(merit, actions[None], width)
        return jax.tree.map(lambda each: each[0], here), slopes.reshape(actions.shape)

    return gradient


@eqx.filter_jit
def _smoothed(merit: Merit, pulses: np.ndarray, softness: Array) -> tuple:
    return jax.vmap(merit.smoothed, (0, None))(jnp.asarray(pulses), softness)


def score_function(merit: Merit, episodes: int) -> Estimator:
    """Backpropagation through new episodes, plus the score function of their outcomes."""
    return lambda actions, key, _: np.asarray(_scored(jnp.asarray(actions), merit, key, episodes))


@eqx.filter_jit
@eqx.filter_grad
def _scored(actions: Array, merit: Merit, key: Array, episodes: int) -> Array:
    if merit.metric == RETURN and merit.robust != "cvar":
        return expected_return(merit.env, actions, key, episodes)

    def play(number: Array) -> tuple[Array, Array]:
        run = scored_run(merit.env, actions, keys.episode_key(key, number))
        value = Player(merit.env, actions, merit.metric).score(run.state, run.total)
        return value, run.records[1][-1]

    numbers, size = jnp.arange(episodes, dtype=np.uint32), min(episodes, merit.fitting)
    values, likelihoods = jax.lax.map(jax.checkpoint(play), numbers, batch_size=size)
    if merit.robust == "cvar":  # it moves as the mean shortfall below its quantile does
        # By rank, since discrete outcomes tie at the quantile.
        lowest = jnp.argsort(values)[: tail_size(episodes)]
        edge = jax.lax.stop_gradient(values[lowest[-1]])
        values = jnp.zeros_like(values).at[lowest].set(values[lowest] - edge)
    return weighted(values, likelihoods, (values.sum() - values) / max(episodes - 1, 1)).mean()


def evolution_strategy(merit: Merit, episodes: int) -> Estimator:
    """Pairs of opposite perturbations play the same new episodes."""
    half_ranges = Box(merit.env).half_ranges
    count = episodes if merit.robust == "cvar" else -(-episodes // 4)

    def estimate(actions: np.ndarray, key: Array, progress: float) -> np.ndarray:
        widths = _WIDEST * (_NARROWEST / _WIDEST) ** progress * half_ranges
        slopes = _perturbed(merit, jnp.asarray(actions), jnp.asarray(widths), key, count)
        return np.asarray(slopes) / np.where(widths > 0, widths, np.inf)

    return estimate


@eqx.filter_jit
def _perturbed(merit: Merit, actions: Array, widths: Array, key: Array, episodes: int) -> Array:
    def along(key: Array) -> Array:
        own_keys = jax.random.split(key, episodes + 1)
        normal = jax.random.normal(own_keys[0], actions.shape)
        signs = jnp.array([1, -1])[:, None, None]
        pair = actions[None] + signs * (normal * widths[None])[None]
        above, below = jax.vmap(replace(merit, keys=own_keys[1:]))(pair)
        return (above - below) / 2 * normal

    at_once = max(1, min(_DIRECTIONS, merit.fitting // (2 * episodes)))
    return jax.lax.map(along, jax.random.split(key, _DIRECTIONS), batch_size=at_once).mean(axis=0)
