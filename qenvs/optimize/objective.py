"""What is maximised, as compiled functions of the pulse."""

from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.envs.base import RETURN as RETURN
from qenvs.envs.base import Environment
from qenvs.numerics.staging import largest_array
from qenvs.robust import bootstrap, episodes
from qenvs.robust.sweeps import Grid

_BATCH_BYTES = 2**27  # of one array of a batch, over all its steps
_BATCH_PULSES = 64


def has_noise(env: Any) -> bool:
    draws = env.planned is not None and env.planned.draws
    return bool(draws or getattr(env, "control_errors", None))


class Objective(eqx.Module):
    """The mean of the lowest `tail` returns or final metrics, among the episodes of `keys` or the
    points of `grid`."""

    player: episodes.Player
    keys: Array
    is_return: bool = eqx.field(static=True)
    tail: int = eqx.field(static=True)
    fitting: int = eqx.field(static=True)  # episodes in memory at once
    grid: Grid | None = None

    def __call__(self, actions: Array) -> Array:
        return self.of(self.each(actions))

    def each(self, actions: Array) -> Array:
        def play(key: Array) -> Array:
            metric, total = episodes.Player(self.player.env, actions, self.player.metric)(key)
            return total if self.is_return else metric

        if self.grid is not None:
            return self.grid(actions)
        if len(self.keys) == 1:
            return play(self.keys[0])[None]
        if len(self.keys) <= self.fitting:
            return jax.vmap(play)(self.keys)
        return jax.lax.map(jax.checkpoint(play), self.keys, batch_size=self.fitting)

    def followed(self, actions: Array, softness: Array | None) -> tuple[Array, tuple[Array, Array]]:
        """The value, or with `softness` a soft minimum; then the value and the spread."""
        values = self.each(actions)
        followed = value = self.of(values)
        if softness is not None:
            least = jax.lax.stop_gradient(value)
            followed = least - softness * jnp.log1p(jnp.expm1((least - values) / softness).mean())
        return followed, (value, jnp.ptp(values))

    def of(self, values: Array) -> Array:
        if self.tail == len(values):
            return values.mean()
        # Sorting would move a NaN out of the tail.
        return jnp.where(jnp.isnan(values).any(), jnp.nan, jnp.sort(values)[: self.tail].mean())


def tail_of(robust: str | None, count: int) -> int:
    return {"worst": 1, "cvar": bootstrap.tail_size(count)}.get(robust or "mean", count)


class Landscape:
    """An objective on NumPy arrays. The pulse is an argument, so each function compiles once.

    The worst of several values has kinks, so a climb follows a soft minimum of width `softness`.
    """

    def __init__(
        self,
        env: Environment,
        maximize: str,
        keys: Array,
        robust: str | None,
        grid: Grid | None = None,
    ) -> None:
        self.env, is_return = env, maximize == RETURN
        idle = np.zeros((env.horizon, env.action_dim))
        player = episodes.player(env, idle, maximize, keys[0])
        size = env.horizon * largest_array(lambda key: player(key), keys[0])
        tail = tail_of(robust, len(keys if grid is None else grid.order))
        self.objective = Objective(
            player, keys, is_return, tail, max(1, _BATCH_BYTES // size), grid
        )
        self.is_soft, self.softness = robust == "worst", 1.0

    def value_and_gradient(self, actions: np.ndarray) -> tuple[float, float, np.ndarray]:
        """The value, the smooth stand-in that is climbed, and the gradient of that."""
        (smooth, (value, _)), gradient = self._differentiated(actions, self.softness)
        return float(value), float(smooth), np.asarray(gradient)

    def soften(self, actions: np.ndarray, share: float) -> None:
        """To this share of how much the values at `actions` differ."""
        spread = float(self._differentiated(actions, self.softness)[0][1][1])
        self.softness = max(share * spread, 1e-300) if np.isfinite(spread) else 1.0

    def value(self, actions: np.ndarray) -> float:
        return float(_values(self.objective, actions[None])[0])

    def values(self, pulses: np.ndarray) -> np.ndarray:
        # A ragged last batch is filled with repeats, so that it has the compiled shape.
        shape = (self.batch_size, *pulses.shape[1:])
        batches = (pulses[k : k + shape[0]] for k in range(0, len(pulses), shape[0]))
        found = [_values(self.objective, np.resize(batch, shape)) for batch in batches]
        return np.concatenate(found)[: len(pulses)]

    @property
    def batch_size(self) -> int:
        return max(1, min(_BATCH_PULSES, self.objective.fitting // len(self.objective.keys)))

    def _differentiated(self, actions: np.ndarray, softness: float) -> tuple:
        """What `Objective.followed` gives, and its gradient."""
        return self._compiled(actions, softness)

    @cached_property
    def _compiled(self) -> Any:
        # Plain jit: filtering the environment at every call would cost more than a small task.
        arrays, rest = eqx.partition(self.objective, eqx.is_array)
        leaves, tree = jax.tree.flatten(arrays)

        def smooth(actions: Array, softness: Array, leaves: list[Array]) -> Any:
            objective = eqx.combine(jax.tree.unflatten(tree, leaves), rest)
            return objective.followed(actions, softness if self.is_soft else None)

        compiled = jax.jit(jax.value_and_grad(smooth, has_aux=True))
        return lambda actions, softness: compiled(actions, softness, leaves)


@eqx.filter_jit
def _values(objective: Objective, pulses: Any) -> Array:
    return jax.vmap(objective)(pulses)
