"""Score Stable-Baselines3's PPO on a suite, as any trainer of your own is scored.

    pip install 'qenvs-gen[gym]' stable-baselines3
    cd examples
    qenvs-gen score quick-v0 --trainer score_sb3:train --seeds 3 -o sb3

A suite plays the policy in compiled JAX, so the trained weights move into a small JAX function.
The network has no memory, and its hyperparameters are not tuned.
"""

import jax.numpy as jnp
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from qenvs.wrappers import GymnasiumEnv

ENVS, STEPS_EACH = 8, 128  # of one update


def train(env, steps, seed):
    return as_jax(trained_agent(env, steps, seed), env)


def trained_agent(env, steps, seed):
    torch.set_num_threads(1)  # the network is too small to gain from more
    envs = make_vec_env(lambda: GymnasiumEnv(env, normalize_actions=True), ENVS)
    # Sub-environment b gets the agent's seed + b, so neighbouring seeds would share episodes.
    agent = PPO(
        "MlpPolicy", envs, gamma=1.0, n_steps=STEPS_EACH, batch_size=256, seed=ENVS * seed,
        device="cpu",
    )  # fmt: skip
    return agent.learn(steps - steps % (ENVS * STEPS_EACH))  # it would round up


def as_jax(agent, env):
    """The most likely action, as `agent.predict(..., deterministic=True)` gives it, for `env`."""
    modules = [*agent.policy.mlp_extractor.policy_net, agent.policy.action_net]
    *hidden, last = [
        (jnp.array(layer.weight.detach().numpy()), jnp.array(layer.bias.detach().numpy()))
        for layer in modules
        if isinstance(layer, torch.nn.Linear)
    ]

    def policy(observation, key):
        x = observation
        for weight, bias in hidden:
            x = jnp.tanh(weight @ x + bias)
        outputs = last[0] @ x + last[1]
        if not all(env.action_values):  # a Box from -1 to 1
            low, high = env.action_low, env.action_high
            return low + (high - low) * (jnp.clip(outputs, -1, 1) + 1) / 2
        logits = jnp.split(outputs, np.cumsum([len(each) for each in env.action_values])[:-1])
        pairs = zip(env.action_values, logits, strict=True)
        return jnp.stack([jnp.array(values)[own.argmax()] for values, own in pairs])

    return policy
