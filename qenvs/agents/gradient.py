"""Gradient ascent on `expected_return`: backpropagation, with the score function for outcomes.

The policy's actions get normal noise that fades over the training. It smooths the return, and so
leads away from the saddle points where a symmetric task starts.
"""

from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax import Array

from qenvs.agents.learner import Learner, Report, annealed
from qenvs.agents.network import Network
from qenvs.agents.policy import TrainedPolicy
from qenvs.definition.playback import channels_of
from qenvs.engines.guards import NoGradient
from qenvs.envs.base import Environment
from qenvs.envs.chance import has_noise, varies
from qenvs.envs.differentiability import omitted_term
from qenvs.envs.expectation import expected_return
from qenvs.numerics.dependence import MOVES, RANDOM
from qenvs.numerics.threefry import for_drawing

LEARNING_RATE = 4e-3
FIRST_NOISE = 0.1  # of half a channel's range
NOISY_SHARE = 0.6  # of the training
BATCH_STEPS = 4096
OUTLIER = 2.0  # a gradient is cut to this many times the usual size

ADAM = optax.scale_by_adam(b1=0.9, b2=0.99, eps=1e-12)


class GradientState(NamedTuple):
    policy: TrainedPolicy
    moments: optax.OptState
    usual_size: Array  # of a gradient


class Exploring(eqx.Module):
    policy: TrainedPolicy
    noise: Array

    def start(self) -> Array:
        return self.policy.start()

    def __call__(self, memory: Array, observation: Array, key: Array) -> tuple[Array, Array]:
        memory, outputs = self.policy.network(memory, self.policy.inputs(observation))
        means = self.policy.actions.split(outputs).means[:, 0]
        noise = self.noise * jax.random.normal(for_drawing(key), means.shape, means.dtype)
        return memory, self.policy.actions.action(_limited(means + noise), [])


@jax.custom_vjp
def _limited(levels: Array) -> Array:
    """Clipped to ±1. Beyond a limit, only a gradient that leads back inside gets through."""
    return jnp.clip(levels, -1, 1)


_limited.defvjp(
    lambda levels: (jnp.clip(levels, -1, 1), levels),
    lambda levels, slope: (jnp.where((abs(levels) > 1) & (slope * levels > 0), 0, slope),),
)


def obstacle(env: Environment) -> str | None:
    """Why it cannot train on `env`, whose actions it makes random; None if it can."""
    return omitted_term(env, MOVES | RANDOM)


class Gradient(Learner[GradientState]):
    def __check_init__(self) -> None:
        for channel in channels_of(self.env):
            if channel.values:
                raise ValueError(
                    f"The control {channel.name} has `values`, so the return has no gradient in "
                    "it. Use the algorithm ppo."
                )
        if cause := obstacle(self.env):
            raise NoGradient(cause)

    @property
    def episodes(self) -> int:
        if not (varies(self.env) or has_noise(self.env)):
            return 8
        return min(max(BATCH_STEPS // self.env.horizon, 32), 256)

    def start(self, policy: TrainedPolicy) -> GradientState:
        return GradientState(policy, ADAM.init(policy.network), jnp.zeros((), jnp.float32))

    def update(
        self, state: GradientState, key: Array, progress: Array
    ) -> tuple[GradientState, Report]:
        noise = FIRST_NOISE * jnp.maximum(1 - progress / NOISY_SHARE, 0)

        def mean_return(network: Network) -> Array:
            policy = Exploring(replace(state.policy, network=network), noise)
            return expected_return(self.env, policy, key, self.episodes) / self.reward_size

        value, slope = jax.value_and_grad(mean_return)(state.policy.network)
        size = optax.tree.norm(slope)
        # A rare outcome, or a trajectory near an unstable point, gives a huge gradient.
        allowed = jnp.where(
            state.usual_size > 0, jnp.minimum(size, OUTLIER * state.usual_size), size
        )
        slope = jax.tree.map(lambda part: part * allowed / jnp.where(size > 0, size, 1), slope)
        usual_size = jnp.where(state.usual_size > 0, 0.95 * state.usual_size + 0.05 * allowed, size)
        direction, moments = ADAM.update(slope, state.moments)
        rate = LEARNING_RATE * annealed(progress)
        network = jax.tree.map(lambda old, step: old + rate * step, state.policy.network, direction)
        state = GradientState(replace(state.policy, network=network), moments, usual_size)
        return state, Report(value * self.reward_size, size)
