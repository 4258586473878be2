"""Saying where a NaN came from."""

import equinox as eqx
import jax
import numpy as np
from jax import Array

from qenvs.agents.policy import TrainedPolicy
from qenvs.agents.survey import random_episodes, traces
from qenvs.envs.base import Environment
from qenvs.envs.policies import Agent

_EPISODES = 64
_HINT = "Look for a logarithm, a root or a division that is not defined for some states or actions."


def cause_of_nan(
    env: Environment, policy: TrainedPolicy | None, key: Array, is_return_finite: bool = False
) -> str:
    if is_return_finite and policy is not None and policy.algorithm == "gradient":
        return (
            "the return is finite, but its gradient is NaN or infinite. Look for a root, an "
            "eigenstate or a division at a point where it has no derivative, or use ppo."
        )
    tried = [] if policy is None else [_episodes(env, policy, key)]
    for observations, rewards in (*tried, random_episodes(env, key, _EPISODES)):
        unseen, unpaid = (~np.isfinite(part).all(0) for part in (observations, rewards))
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
def _episodes(env: Environment, policy: TrainedPolicy, key: Array) -> tuple[Array, Array]:
    agent = Agent(policy.start(), policy)
    return jax.vmap(lambda key: traces(env, agent, key))(jax.random.split(key, _EPISODES))
