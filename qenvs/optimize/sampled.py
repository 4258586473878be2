"""The search where outcomes are random: a fixed pulse's episodes differ, and jump as it moves."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.envs.base import Environment
from qenvs.envs.expectation import expected_return, scored_run
from qenvs.numerics.estimates import weighted
from qenvs.optimize.objective import Landscape, Objective
from qenvs.optimize.region import Region
from qenvs.optimize.search import Climb
from qenvs.robust import bootstrap

FIXED = 16  # episodes on which pulses are compared, for each one of a gradient
_RATES = (0.1, 0.03, 0.1, 0.02)  # first steps of successive starts, as shares of a half range
_MEMORY, _SQUARE_MEMORY = 0.8, 0.99  # of Adam
_PATIENCE = 10  # gradients of 0, after which a start is flat


class SampledLandscape(Landscape):
    """Each gradient plays `episodes` new ones. Values come from half of the `fixed` keys."""

    def __init__(
        self, env: Environment, maximize: str, fixed: Array, robust: str | None, episodes: int
    ) -> None:
        super().__init__(env, maximize, fixed[::2], robust)
        self.episodes, self.unseen = episodes, copy.copy(self)
        self.unseen.objective = eqx.tree_at(lambda o: o.keys, self.objective, fixed[1::2])

    def ascent(self, actions: np.ndarray, key: Array, progress: float) -> np.ndarray:
        """An estimate of the gradient, when the share `progress` of a climb is done."""
        return np.asarray(_gradient(jnp.asarray(actions), self.objective, key, self.episodes))


@eqx.filter_jit
@eqx.filter_grad
def _gradient(actions: Array, objective: Objective, key: Array, episodes: int) -> Array:
    player, is_mean = objective.player, objective.tail == len(objective.keys)
    if objective.is_return and is_mean:
        return expected_return(player.env, actions, key, episodes)

    def play(number: Array) -> tuple[Array, Array]:
        run = scored_run(player.env, actions, keys.episode_key(key, number))
        return player.score(run.state, run.total), run.records[1][-1]

    numbers = jnp.arange(episodes, dtype=np.uint32)
    size = min(episodes, objective.fitting)
    values, likelihoods = jax.lax.map(jax.checkpoint(play), numbers, batch_size=size)
    if not is_mean:  # the CVaR moves as the mean shortfall below its quantile does
        # By rank, since discrete outcomes tie at the quantile.
        lowest = jnp.argsort(values)[: bootstrap.tail_size(episodes)]
        edge = jax.lax.stop_gradient(values[lowest[-1]])
        values = jnp.zeros_like(values).at[lowest].set(values[lowest] - edge)
    return weighted(values, likelihoods, (values.sum() - values) / max(episodes - 1, 1)).mean()


class SampledClimb(Climb):
    """Adam with a step that falls to 0. A line search would chase the jumps of its sample."""

    def __init__(
        self,
        landscape: SampledLandscape,
        start: np.ndarray,
        limit: int,
        advance: Callable[[int], None],
        *,
        key: Array,
        number: int,
        region: Region | None,
    ) -> None:
        super().__init__(landscape, start, limit, advance)
        self.ascent, self.key_of = landscape.ascent, functools.partial(jax.random.fold_in, key)
        self.region = region
        self.unseen, self.rate = landscape.unseen, _RATES[number % len(_RATES)]

    def run(self, enough: float = math.inf) -> None:
        super().run(enough)
        # Its choices fit the episodes that they were made on, so starts compete on others.
        self.value = math.nan
        self._offer(self.actions, self.unseen.value(self.actions))

    def _follow_gradient(self) -> None:
        low, high = self.env.action_low[self.smooth], self.env.action_high[self.smooth]
        half, actions = (high - low) / 2, self.actions.copy()
        self._compare(actions)
        left = self.limit - self.iterations
        steps = -(-left // 2) if len(self.discrete) else left
        mean: Any = 0.0
        square: Any = 0.0
        try:
            for step in range(1, steps + 1):
                key = self.key_of(self.iterations)
                gradient = self.ascent(actions, key, step / steps)[:, self.smooth]
                if not np.isfinite(gradient).all():
                    self.met_nan = True
                    break
                mean += (1 - _MEMORY) * (gradient - mean)
                square += (1 - _SQUARE_MEMORY) * (gradient**2 - square)
                if step >= _PATIENCE and not square.any():
                    break
                size = np.sqrt(square / (1 - _SQUARE_MEMORY**step))
                move = mean / (1 - _MEMORY**step) / np.where(size > 0, size, 1)
                rate = self.rate * (1 - (step - 1) / steps) ** 2
                actions[:, self.smooth] = np.clip(
                    actions[:, self.smooth] + rate * half * move, low, high
                )
                actions = self.region.nearest(actions) if self.region else actions
                self._count()
        finally:  # Ctrl-C keeps the way so far
            self._compare(actions)

    def _compare(self, actions: np.ndarray) -> None:
        self._offer(actions.copy(), self.landscape.value(actions))
