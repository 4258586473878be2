"""Playing episodes without learning: to find the sizes of things, and to score a policy."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.agents.policy import TrainedPolicy
from qenvs.envs.base import Environment
from qenvs.envs.loop import prepended, run_steps
from qenvs.envs.policies import Agent
from qenvs.numerics.kernels import constant, real_dtype

_SURVEYED_NUMBERS = 4_000_000


def survey(env: Environment, key: Array) -> tuple[np.ndarray, float]:
    """Observations under random actions, a row for each step; and how much returns differ."""
    episodes = int(np.clip(_SURVEYED_NUMBERS // (env.horizon * env.observation_dim), 2, 64))
    seen, rewards = (np.asarray(a, float) for a in random_episodes(env, key, episodes))
    returns = rewards.sum(axis=1)
    size = max(returns.std(), 1e-2 * abs(returns).max(), 1e-2 * abs(rewards).max())
    return seen.reshape(-1, env.observation_dim), size or 1.0


@eqx.filter_jit
def random_episodes(env: Environment, key: Array, episodes: int) -> tuple[Array, Array]:
    """Their observations and rewards."""
    low, high = constant(env.action_low)[None], constant(env.action_high)[None]

    def play(key: Array) -> tuple[Array, Array]:
        shares = jax.random.uniform(
            keys.policy_key(key, 0), (env.horizon, env.action_dim), real_dtype()
        )
        return traces(env, low + shares * (high - low), key)

    return jax.vmap(play)(jax.random.split(key, episodes))


def traces(env: Environment, policy: Array | Agent, key: Array) -> tuple[Array, Array]:
    """An episode's observations and rewards."""
    start = env.reset(key)

    def record(step: Any) -> tuple[Array, Array]:
        return step.timestep.observation, step.timestep.reward

    seen, rewards = run_steps(env, policy, key, record, start=start, freeze=True).records
    return prepended(start[1].observation, seen), rewards


def returns_of(
    env: Environment, policy: TrainedPolicy, key: Array, episodes: int, batch: int | None = None
) -> np.ndarray:
    """`batch` divides `episodes`, and is the one size that is compiled."""
    numbers = np.arange(episodes, dtype=np.uint32).reshape(-1, batch or episodes)
    return np.concatenate([_returns(env, policy, key, row) for row in numbers])


@eqx.filter_jit
def _returns(env: Environment, policy: TrainedPolicy, key: Array, numbers: Any) -> Array:
    def play(number: Array) -> Array:
        agent = Agent(policy.start(), policy)
        return run_steps(env, agent, keys.episode_key(key, number), freeze=True).total

    return jax.vmap(play)(jnp.asarray(numbers))
