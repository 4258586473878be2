"""The figure of merit that a search maximises, as a function of the pulse."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.envs.base import Environment
from qenvs.numerics.staging import largest_array
from qenvs.robust.bootstrap import tail_size
from qenvs.robust.episodes import Player
from qenvs.robust.sweeps import Grid

_BATCH_BYTES = 2**27  # of one array of a batch, over all its steps
_BATCH_PULSES = 64


class Merit(eqx.Module):
    """A statistic of `metric` over the episodes of `keys`, or else over the points of `grid`.

    It is their mean, unless `robust` is "cvar" or "worst".
    """

    env: Environment
    keys: Array
    grid: Grid | None
    metric: str = eqx.field(static=True)
    robust: str | None = eqx.field(static=True)
    fitting: int = eqx.field(static=True)  # episodes in memory at once

    def __call__(self, actions: Array) -> Array:
        return self.statistic(self.each(actions))

    def each(self, actions: Array) -> Array:
        """The metric of every episode or point."""

        def play(key: Array) -> Array:
            return Player(self.env, actions, self.metric)(key)[0]

        if self.grid is not None:
            return self.grid(actions)
        if len(self.keys) == 1:
            return play(self.keys[0])[None]
        if len(self.keys) <= self.fitting:
            return jax.vmap(play)(self.keys)
        return jax.lax.map(jax.checkpoint(play), self.keys, batch_size=self.fitting)

    def statistic(self, values: Array) -> Array:
        if self.robust not in ("cvar", "worst"):
            return values.mean()
        tail = tail_size(len(values)) if self.robust == "cvar" else 1
        # Sorting would move a NaN out of the tail.
        return jnp.where(jnp.isnan(values).any(), jnp.nan, jnp.sort(values)[:tail].mean())

    def smoothed(self, actions: Array, softness: Array) -> tuple[Array, tuple[Array, Array]]:
        """What a gradient follows; and beside it the true value, and the spread of the values.

        The worst value has kinks, so a soft minimum of width `softness` stands in for it.
        """
        values = self.each(actions)
        smooth = value = self.statistic(values)
        if self.robust == "worst":
            least = jax.lax.stop_gradient(value)
            smooth = least - softness * jnp.log1p(jnp.expm1((least - values) / softness).mean())
        return smooth, (value, jnp.ptp(values))

    def value(self, actions: np.ndarray) -> float:
        return float(_values(self, actions[None])[0])

    def values(self, pulses: np.ndarray) -> np.ndarray:
        """The values of at most `batch_size` pulses. Repeats fill them up to the compiled shape."""
        batch = np.resize(pulses, (self.batch_size, *pulses.shape[1:]))
        return np.asarray(_values(self, batch))[: len(pulses)]

    @property
    def batch_size(self) -> int:
        return max(1, min(_BATCH_PULSES, self.fitting // len(self.keys)))


def episodes_fitting(env: Environment, metric: str, key: Array) -> int:
    """How many episodes may be differentiated at once."""
    player = Player(env, jnp.zeros((env.horizon, env.action_dim)), metric)
    return max(1, _BATCH_BYTES // (env.horizon * largest_array(lambda key: player(key), key)))


@eqx.filter_jit
def _values(merit: Merit, pulses: np.ndarray) -> Array:
    return jax.vmap(merit)(jnp.asarray(pulses))
