"""Gradient ascent on the mean return: backpropagation through the simulator.

What is drawn without a derivative, outcomes and the policy's own modes, adds its score function,
with a critic as the baseline. The actions get normal noise that fades over the training. It
smooths the return, and so leads away from the saddle points where a symmetric task starts.
"""

from dataclasses import replace
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from qenvs.agents.actions import of_heaviest
from qenvs.agents.learner import Learner, Report, annealed
from qenvs.agents.network import Network
from qenvs.agents.policy import TrainedPolicy
from qenvs.definition.playback import channels_of
from qenvs.engines.guards import NoGradient
from qenvs.envs.base import Environment
from qenvs.envs.chance import has_noise, varies
from qenvs.envs.differentiability import omitted_term
from qenvs.envs.expectation import batches_for
from qenvs.envs.likelihood import log_likelihood, may_reward_observations, scoring
from qenvs.envs.loop import Transition, prepended, run_steps
from qenvs.envs.policies import Agent
from qenvs.numerics.dependence import MOVES, RANDOM
from qenvs.numerics.threefry import for_drawing

LEARNING_RATE, FULL_RATE_FROM = 4e-3, 40  # episodes; fewer scatter more, and get a lower rate
FIRST_NOISE = 0.07  # of half a channel's range
NOISY_SHARE = 0.6  # of the training
BATCH_STEPS, BATCH_NUMBERS = 2048, 50_000  # a large state gets more updates, of fewer episodes
CRITIC_WEIGHT = 0.1
MODE_ENTROPY = 0.003  # at the start
STEEPEST = 32  # spreads of the return for one of the inputs; at 2, filters are learnt slowly
OUTLIER = 2.0  # a gradient is cut to this many times the usual size

ADAM = optax.scale_by_adam(b1=0.9, b2=0.99, eps=1e-12)


class GradientState(NamedTuple):
    policy: TrainedPolicy
    moments: optax.OptState
    usual_size: Array  # of a gradient
    return_size: Array  # the critic's unit
    spread: Array  # of the returns about the critic's value


class Decided(NamedTuple):
    hidden: Array  # the network's memory
    log_chance: Array  # of the modes that were drawn
    entropy: Array  # of their weights
    value: Array  # the critic's


class Rollout(NamedTuple):
    """Each has an entry for each step."""

    rewards: Array
    log_likelihoods: Array  # of all that was drawn in it
    entropies: Array
    values: Array
    is_played: Array


@jax.custom_vjp
def _limited(levels: Array) -> Array:
    """Clipped to ±1. Beyond a limit, only a gradient that leads back inside gets through."""
    return jnp.clip(levels, -1, 1)


def _slope_within_limits(levels: Array, slope: Array) -> tuple[Array]:
    leads_out = (abs(levels) > 1) & (slope * levels > 0)
    return (jnp.where(leads_out, 0, slope),)


_limited.defvjp(lambda levels: (jnp.clip(levels, -1, 1), levels), _slope_within_limits)


@jax.custom_vjp
def _fed_back(inputs: Array, steepest: Array) -> Array:
    """Unchanged, with a bounded slope: a policy of high gain would magnify it in every step."""
    return inputs


def _bounded_slope(steepest: Array, slope: Array) -> tuple[Array, None]:
    """A far steeper one is chaos, and counts the less."""
    return slope / (1 + (slope**2).sum() / steepest**2), None


_fed_back.defvjp(lambda inputs, steepest: (inputs, steepest), _bounded_slope)


def obstacle(env: Environment) -> str | None:
    """Why it cannot train on `env`, whose actions it makes random; None if it can."""
    return omitted_term(env, MOVES | RANDOM)


class Gradient(Learner[GradientState]):
    name: ClassVar[str] = "gradient"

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
        if not self._episodes_differ:
            return self.shared_evenly(8, 1)
        planned, numbers = self.env.planned, 1
        if planned:
            kept = sum(variable.size for variable in planned.task.variables.values())
            numbers = planned.engine.storage.stored_numbers + kept + 1
        steps = min(BATCH_STEPS, BATCH_NUMBERS // numbers)
        return self.shared_evenly(min(max(steps // self.env.horizon, 16), 128), 4)

    @property
    def _episodes_differ(self) -> bool:
        return varies(self.env) or has_noise(self.env)

    def start(self, policy: TrainedPolicy, breadth: int) -> GradientState:
        zero, one = jnp.zeros((), jnp.float32), jnp.ones((), jnp.float32)
        return GradientState(policy, ADAM.init(policy.network), zero, one, one)

    def update(
        self, state: GradientState, key: Array, progress: Array
    ) -> tuple[GradientState, Report]:
        count = self.episodes // self.devices
        batches = batches_for(count, self.env, lambda k: self._play(state, progress, k), key)
        keys = jax.random.split(key, (self.devices, batches, -(-count // batches)))
        of_a_batch = jax.grad(self._objective, has_aux=True)
        found = jax.lax.map(
            lambda own: of_a_batch(state.policy.network, state, progress, own),
            keys[self.device_index()],
        )
        slope, (value, size_seen, spread) = self.pooled(jax.tree.map(lambda x: x.mean(0), found))
        size = optax.tree.norm(slope)
        # A rare outcome, or a trajectory near an unstable point, gives a huge gradient.
        allowed = jnp.where(
            state.usual_size > 0, jnp.minimum(size, OUTLIER * state.usual_size), size
        )
        slope = jax.tree.map(lambda part: part * allowed / jnp.where(size > 0, size, 1), slope)
        usual_size = jnp.where(state.usual_size > 0, 0.95 * state.usual_size + 0.05 * allowed, size)
        direction, moments = ADAM.update(slope, state.moments)
        share = min(self.episodes / FULL_RATE_FROM, 1) if self._episodes_differ else 1
        rate = share * LEARNING_RATE * annealed(progress)
        network = jax.tree.map(lambda old, step: old + rate * step, state.policy.network, direction)
        return_size = 0.9 * state.return_size + 0.1 * jnp.maximum(size_seen, 1e-3)
        policy = replace(state.policy, network=network)
        state = GradientState(
            policy, moments, usual_size, return_size, 0.9 * state.spread + 0.1 * spread
        )
        return state, Report(value * self.reward_size, size)

    def _objective(
        self, network: Network, state: GradientState, progress: Array, keys: Array
    ) -> tuple[Array, tuple[Array, ...]]:
        """Its gradient is the one to follow. Also the mean return, its size and its spread."""
        state = state._replace(policy=replace(state.policy, network=network))
        played = jax.vmap(lambda key: self._play(state, progress, key))(keys)
        to_come = jax.lax.stop_gradient(jax.lax.cumsum(played.rewards, axis=1, reverse=True))
        errors = jnp.where(played.is_played, to_come - state.return_size * played.values, 0)
        # The critic has seen the shots whose score this weighs, so it would bias that.
        has_shots = getattr(self.env, "shots_per_step", 0) > 0
        advantages = jax.lax.stop_gradient(to_come if has_shots else errors)
        if len(keys) > 1:  # less the mean of the other episodes
            advantages = (advantages - advantages.mean(axis=0)[None]) * len(keys) / (len(keys) - 1)
        bonus = MODE_ENTROPY * (1 - progress) * played.entropies
        # The critic counts as much as there is to explain: not at all where nothing is drawn.
        critic = CRITIC_WEIGHT * (errors / state.return_size) ** 2
        others = advantages * played.log_likelihoods + state.spread * (bonus - critic)
        total = (played.rewards + jnp.where(played.is_played, others, 0)).sum()
        sizes = (jnp.sqrt((each**2).mean()) for each in (to_come, advantages))
        return total, (to_come[:, 0].mean(), *sizes)

    def _play(self, state: GradientState, progress: Array, key: Array) -> Rollout:
        policy, noise = state.policy, FIRST_NOISE * jnp.maximum(1 - progress / NOISY_SHARE, 0)
        steepest = STEEPEST * jnp.maximum(state.spread, 1)
        env, at_once = scoring(self.env, shots=True), may_reward_observations(self.env)

        def decide(before: Decided, observation: Array, key: Array) -> tuple[Decided, Array]:
            inputs = _fed_back(policy.inputs(observation), steepest)
            hidden, outputs = policy.network(before.hidden, inputs)
            means, weights, _ = policy.actions.split(outputs)
            shape, shares = (len(means), 1 + means.shape[1]), jax.nn.log_softmax(weights)
            uniform = jax.random.uniform(for_drawing(key), shape, "float32", 1e-7)
            perturbed = weights - jnp.log(-jnp.log(uniform[:, 1:]))  # its largest is a draw
            levels = of_heaviest(means, perturbed) + noise * jax.scipy.special.ndtri(uniform[:, 0])
            entropy = -(jnp.exp(shares) * shares).sum()
            decision = Decided(hidden, of_heaviest(shares, perturbed).sum(), entropy, outputs[-1])
            return decision, policy.actions.action(_limited(levels), [])

        def record(step: Transition) -> tuple[Array, ...]:
            likelihood = log_likelihood(env, step.state, at_once)
            return step.timestep.reward, likelihood, step.timestep.done, *step.memory[1:]

        zero = jnp.zeros((), jnp.float32)
        agent = Agent(Decided(policy.start(), zero, zero, zero), decide)
        rewards, so_far, done, chances, entropies, values = run_steps(
            env, agent, key, record, freeze=True
        ).records
        likelihoods = jnp.diff(so_far, prepend=0).astype("float32") + chances
        scaled = (rewards / self.reward_size).astype("float32")
        return Rollout(scaled, likelihoods, entropies, values, ~prepended(False, done)[:-1])
