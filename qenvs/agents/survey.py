"""Playing episodes without learning: to find the sizes of things, or where a NaN comes from."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.agents.policy import TrainedPolicy
from qenvs.envs.base import Environment
from qenvs.envs.loop import Transition, prepended, run_steps
from qenvs.envs.policies import Agent
from qenvs.numerics.kernels import constant, real_dtype
from qenvs.numerics.threefry import for_drawing

_EPISODES = 64
_SURVEYED_NUMBERS = 4_000_000
_HINT = "Look for a logarithm, a root or a division that is not defined for some states or actions."


class Survey(NamedTuple):
    observations: np.ndarray  # a row for each step
    reward_size: float  # about how much returns differ


def survey(policy: TrainedPolicy, env: Environment, key: Array, random_share: float) -> Survey:
    """In that share of the episodes the actions are random, and else those of `policy`."""
    episodes = int(np.clip(_SURVEYED_NUMBERS // (env.horizon * env.observation_dim), 2, _EPISODES))
    played = _episodes(env, policy, key, np.arange(episodes) < random_share * episodes)
    seen, rewards = (np.asarray(each, float) for each in played)
    returns = rewards.sum(axis=1)
    size = max(returns.std(), 1e-2 * abs(returns).max(), 1e-2 * abs(rewards).max())
    return Survey(seen.reshape(-1, env.observation_dim), size or 1.0)


def cause_of_nan(
    env: Environment, policy: TrainedPolicy, key: Array, is_return_finite: bool = False
) -> str:
    if is_return_finite and policy.algorithm == "gradient":
        return (
            "the return is finite, but its gradient is NaN or infinite. Look for a root, an "
            "eigenstate or a division at a point where it has no derivative, or use ppo."
        )
    for are_random in (False, True):
        played = _episodes(env, policy, key, np.full(_EPISODES, are_random))
        unseen, unpaid = (~np.isfinite(each).all(0) for each in played)
        first_unpaid = 1 + int(unpaid.argmax()) if unpaid.any() else env.horizon + 1
        if np.asarray(unseen)[: first_unpaid + 1].any():
            step, entry = np.argwhere(unseen)[0]
            name = env.observation_names[entry]
            return f"the observation's {name} is NaN or infinite after {step} steps. {_HINT}"
        if unpaid.any():
            return f"the reward is NaN or infinite in step {first_unpaid} of an episode. {_HINT}"
    what = "an observation or the gradient" if is_return_finite else "a reward"
    return f"{what} was NaN or infinite in a rare episode. {_HINT}"


@eqx.filter_jit
def _episodes(
    env: Environment, policy: TrainedPolicy, key: Array, are_random: np.ndarray
) -> tuple[Array, Array]:
    """Their observations and rewards."""
    low, high = constant(env.action_low), constant(env.action_high)

    def play(key: Array, is_random: Array) -> tuple[Array, Array]:
        def decide(memory: Array, observation: Array, key: Array) -> tuple[Array, Array]:
            memory, action = policy(memory, observation)
            shares = jax.random.uniform(for_drawing(key), action.shape, real_dtype())
            return memory, jnp.where(is_random, low + shares * (high - low), action)

        def record(step: Transition) -> tuple[Array, Array]:
            return step.timestep.observation, step.timestep.reward

        start, agent = env.reset(key), Agent(policy.start(), decide)
        later, rewards = run_steps(env, agent, key, record, start=start, freeze=True).records
        return prepended(start[1].observation, later), rewards

    return jax.vmap(play)(jax.random.split(key, len(are_random)), jnp.asarray(are_random))
