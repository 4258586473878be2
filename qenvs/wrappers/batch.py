"""A batch of episodes that start again by themselves, for trainers written in JAX."""

import functools
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs import keys
from qenvs.definition.parameters import positive_count
from qenvs.envs.base import Environment, real_array, required
from qenvs.envs.fixed_draws import fixed_draws, passed_on
from qenvs.envs.unrolling import one_key
from qenvs.numerics.kernels import clip, constant


class BatchState(eqx.Module):
    """The state of an `AutoResetBatch`. Every array has a row for each episode that is running.

    Attributes:
        inner: The states of the environment.
        observation: What the next actions answer, of shape (num_envs, observation_dim).
    """

    inner: Any
    observation: Array
    row_key: Array
    number: Array  # of the episode, in its row
    length: Array
    total: Array
    draws: dict[str, Array]


class BatchStep(eqx.Module):
    """What `AutoResetBatch.step` reports. Every array has the leading axis `num_envs`.

    Attributes:
        observation: For the next action; where `done`, the first of a new episode.
        final_observation: What the step itself led to; where `done`, the last of its episode.
        reward: Of the step.
        done: Whether the episode ended, in one of the next two ways.
        terminated: Whether the task ended it before the horizon, as by `stop_when`.
        at_horizon: Whether it took its last step. The horizon is part of a task, and t / T is
            observed, so the return has nothing more to come.
        episode_return: The sum of the episode's rewards, with this one.
        episode_length: Its steps, with this one.
        info: That of the step, before any reset.
    """

    observation: Array
    final_observation: Array
    reward: Array
    done: Array
    terminated: Array
    at_horizon: Array
    episode_return: Array
    episode_length: Array
    info: dict[str, Any]


class AutoResetBatch(eqx.Module):
    """`num_envs` episodes at once, each followed by a new one in the step that ends it.

    It holds no state, and works under `jit`, `scan` and `vmap`. Episode j of row b has the key
    `episode_key(episode_key(key, b), j)`.

    Every action is in [−1, 1], and is clipped to it. On a continuous channel that spans the
    limits. A channel with n `values` cuts it into n equal parts, in the order of
    `env.action_values`, so the action (2 i + 1) / n − 1 chooses value i.

    Args:
        env: Any environment with finite limits, wrapped or not.
        num_envs: The size of the batch.
    """

    env: Environment
    num_envs: int = eqx.field(static=True)

    def __init__(self, env: Environment, num_envs: int) -> None:
        self.env, self.num_envs = required(env), positive_count(num_envs, "num_envs")
        if not np.isfinite([env.action_low, env.action_high]).all():
            raise ValueError(
                f"Normalised actions need finite limits, not {env.action_low} to {env.action_high}."
            )

    def __hash__(self) -> int:
        return id(self)  # `scan(batch.step, ...)` needs one, and a traced strength has none

    def reset(
        self, key: Array, draws: Mapping[str, ArrayLike] | None = None
    ) -> tuple[BatchState, Array]:
        """The state, and the first observations, of shape (num_envs, observation_dim).

        Args:
            key: One key, from which those of all episodes derive.
            draws: Values in place of some of the task's draws, in these and all later episodes.
                Each is one value, or has a leading axis `num_envs`.
        """
        shared, rows = split_draws(self.env, draws, self.num_envs)
        rows = {name: jnp.asarray(value) for name, value in rows.items()}
        state = self._reset(one_key(key), fixed_draws(self.env, shared), rows)
        return state, state.observation

    def step(self, state: BatchState, actions: ArrayLike) -> tuple[BatchState, BatchStep]:
        """Take normalised `actions`, of shape (num_envs, action_dim)."""
        if state.length.shape != (self.num_envs,):
            raise ValueError(
                f"This state is of a batch of shape {state.length.shape}, not ({self.num_envs},)."
            )
        return self._step(state, self.amplitudes(actions))

    def amplitudes(self, actions: ArrayLike) -> Array:
        """What `env.step` is given for normalised `actions`; both are (num_envs, action_dim)."""
        env, given = self.env, jnp.asarray(actions)
        if given.dtype.kind in "biu" and any(env.action_values):
            raise ValueError(
                f"The actions must be real numbers in [-1, 1], not indices ({given.dtype}). "
                "Value i of a channel with n values is the action (2 * i + 1) / n - 1."
            )
        levels = clip(real_array(given, (self.num_envs, env.action_dim), "The actions"), -1, 1)
        limits = (map(float, env.action_low), map(float, env.action_high))
        return jnp.stack(list(map(_amplitude, levels.T, *limits, env.action_values)), axis=1)

    @eqx.filter_jit
    def _reset(self, key: Array, shared: dict[str, Array], rows: dict[str, Array]) -> BatchState:
        def start(row: Array, own: dict[str, Array]) -> BatchState:
            draws = shared | fixed_draws(self.env, own)
            return self._started(keys.episode_key(key, row), jnp.zeros((), "uint32"), draws)

        return jax.vmap(start)(jnp.arange(self.num_envs, dtype="uint32"), rows)

    def _started(self, row_key: Array, number: Array, draws: dict[str, Array]) -> BatchState:
        inner, first = self.env.reset(keys.episode_key(row_key, number), **passed_on(draws))
        nothing = (jnp.zeros((), int), constant(0))
        return BatchState(inner, first.observation, row_key, number, *nothing, draws)

    @eqx.filter_jit
    def _step(self, state: BatchState, amplitudes: Array) -> tuple[BatchState, BatchStep]:
        inner, seen = jax.vmap(lambda s, a: self.env.step(s, a))(state.inner, amplitudes)
        length, total = state.length + 1, state.total + seen.reward
        moved = BatchState(
            inner, seen.observation, state.row_key, state.number, length, total, state.draws
        )
        at_horizon = length >= self.env.horizon
        done = seen.done | at_horizon

        def restarted(old: BatchState, has_ended: Array) -> BatchState:
            new = self._started(old.row_key, old.number + 1, old.draws)
            return jax.tree.map(functools.partial(jnp.where, has_ended), new, old)

        # Episodes mostly run in lockstep, and then most steps need not pay for a reset.
        after = jax.lax.cond(done.any(), jax.vmap(restarted), lambda old, _: old, moved, done)
        return after, BatchStep(
            observation=after.observation,
            final_observation=seen.observation,
            reward=seen.reward,
            done=done,
            terminated=done & ~at_horizon,
            at_horizon=at_horizon,
            episode_return=total,
            episode_length=length,
            info=seen.info,
        )


def split_draws(env: Environment, given: Any, count: int) -> tuple[Any, dict[str, Any]]:
    """The given draws that serve a whole batch, and those with a row for each of its episodes."""
    if not isinstance(given, Mapping):
        return given, {}
    known = env.planned.task.draws if env.planned else {}
    shapes = {name: (count, *draw.shape) for name, draw in known.items()}
    rows = {n: v for n, v in given.items() if n in shapes and np.shape(v) == shapes[n]}
    return {name: value for name, value in given.items() if name not in rows}, rows


def _amplitude(level: Array, low: float, high: float, values: tuple[float, ...] | None) -> Array:
    if values is None:
        return low * (1 - level) / 2 + high * (1 + level) / 2
    index = jnp.clip(jnp.floor((level + 1) / 2 * len(values)), 0, len(values) - 1).astype(int)
    return jnp.where(jnp.isnan(level), jnp.nan, constant(values)[index])
