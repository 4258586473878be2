"""Playing episodes without learning: to find the sizes of things, or where a NaN comes from."""

import equinox as eqx
import jax
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.agents.policy import TrainedPolicy
from qenvs.envs.base import Environment
from qenvs.envs.unrolling import unroll
from qenvs.numerics.kernels import constant, real_dtype

_EPISODES = 64
_SURVEYED_NUMBERS = 4_000_000
_HINT = "Look for a logarithm, a root or a division that is not defined for some states or actions."


def survey(env: Environment, key: Array) -> tuple[np.ndarray, float]:
    """Observations under random actions, a row for each step; and how much returns differ."""
    episodes = int(np.clip(_SURVEYED_NUMBERS // (env.horizon * env.observation_dim), 2, _EPISODES))
    seen, rewards = (np.asarray(a, float) for a in _episodes(env, None, key, episodes))
    returns = rewards.sum(axis=1)
    size = max(returns.std(), 1e-2 * abs(returns).max(), 1e-2 * abs(rewards).max())
    return seen.reshape(-1, env.observation_dim), size or 1.0


def cause_of_nan(
    env: Environment, policy: TrainedPolicy | None, key: Array, is_return_finite: bool = False
) -> str:
    if is_return_finite and policy is not None and policy.algorithm == "gradient":
        return (
            "the return is finite, but its gradient is NaN or infinite. Look for a root, an "
            "eigenstate or a division at a point where it has no derivative, or use ppo."
        )
    for tried in [None] if policy is None else [policy, None]:
        unseen, unpaid = (~np.isfinite(a).all(0) for a in _episodes(env, tried, key, _EPISODES))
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
    env: Environment, policy: TrainedPolicy | None, key: Array, count: int
) -> tuple[Array, Array]:
    """Their observations and rewards. Without a policy the actions are random."""
    low, high = constant(env.action_low)[None], constant(env.action_high)[None]

    def play(key: Array) -> tuple[Array, Array]:
        shape = env.horizon, env.action_dim
        shares = jax.random.uniform(keys.policy_key(key, 0), shape, real_dtype())
        episode = unroll(env, low + shares * (high - low) if policy is None else policy, key)
        return episode.observations, episode.rewards

    return jax.vmap(play)(jax.random.split(key, count))
