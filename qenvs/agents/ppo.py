"""Proximal policy optimisation (Schulman et al., 2017), on whole episodes and with memory.

It only plays the environment. A discrete channel is categorical. A continuous one is a mixture of
normal modes, so that it can jump to a far better value without passing the poor ones between.
Returns are not discounted, since the observation shows the time.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from qenvs.agents.actions import of_heaviest
from qenvs.agents.learner import Learner, Report, annealed
from qenvs.agents.network import Network
from qenvs.agents.policy import TrainedPolicy
from qenvs.envs.loop import Transition, prepended, run_steps
from qenvs.envs.policies import Agent
from qenvs.numerics.threefry import for_drawing

LEARNING_RATE = 3e-3
BATCH_STEPS = 4096
MINIBATCHES = 4  # each is used once, since a new episode costs less than a second pass
CLIP = 0.2
TRACE = 0.8  # λ of the generalised advantage
CRITIC_WEIGHT = 0.5
# At the start. A barrier, unlike the entropy, brings back a value that has become very rare.
MODE_ENTROPY, VALUE_BARRIER = 0.003, 0.005
FIRST_NOISE = 0.15  # of half a channel's range

ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))


class Weights(NamedTuple):
    network: Network
    log_noise: Array


class PPOState(NamedTuple):
    policy: TrainedPolicy
    log_noise: Array
    moments: optax.OptState
    return_size: Array  # the critic's unit
    barrier: Array


class Decision(NamedTuple):
    inputs: Array
    outputs: Array  # the last is the critic's
    levels: Array  # of the continuous channels, before they are clipped
    choices: list[Array]


class Batch(NamedTuple):
    """Each has the axes (episode, step)."""

    decisions: Decision
    log_probabilities: Array
    advantages: Array
    returns: Array
    is_played: Array  # false once an episode has ended


class PPO(Learner[PPOState]):
    name: ClassVar[str] = "ppo"

    @property
    def episodes(self) -> int:
        each = min(max(BATCH_STEPS // self.env.horizon // MINIBATCHES, 8), 128)
        return self.shared_evenly(MINIBATCHES * each, MINIBATCHES)

    def start(self, policy: TrainedPolicy, breadth: int) -> PPOState:
        log_noise = jnp.full(
            (policy.actions.continuous, policy.actions.modes), jnp.log(FIRST_NOISE), jnp.float32
        )
        moments = ADAM.init(Weights(policy.network, log_noise))
        barrier = jnp.asarray(VALUE_BARRIER * breadth, jnp.float32)
        return PPOState(policy, log_noise, moments, jnp.ones((), jnp.float32), barrier)

    def update(self, state: PPOState, key: Array, progress: Array) -> tuple[PPOState, Report]:
        keys = jax.random.split(key, (self.devices, self.episodes // self.devices))
        keys = keys[self.device_index()]
        decisions, rewards, is_played = jax.vmap(lambda key: self._play(state, key))(keys)
        scaled = (rewards / self.reward_size).astype("float32")
        batch = self._with_advantages(state, decisions, scaled, is_played)

        def descend(carry: tuple[Weights, optax.OptState], part: Batch) -> tuple[tuple, Array]:
            weights, moments = carry
            played = self.pooled(part.is_played.sum(dtype=jnp.float32))
            slope = self.pooled(
                jax.grad(lambda w: _loss(w, state, part, progress) / played)(weights)
            )
            direction, moments = ADAM.update(slope, moments)
            rate = LEARNING_RATE * annealed(progress)
            weights = jax.tree.map(lambda old, step: old - rate * step, weights, direction)
            return (weights, moments), optax.tree.norm(slope)

        parts = jax.tree.map(
            lambda array: array.reshape(
                len(array) // MINIBATCHES, MINIBATCHES, *array.shape[1:]
            ).swapaxes(0, 1),
            batch,
        )
        start = (Weights(state.policy.network, state.log_noise), state.moments)
        (weights, moments), sizes = jax.lax.scan(descend, start, parts)
        policy = replace(state.policy, network=weights.network)
        size = jnp.sqrt(self._mean(batch.returns**2, is_played))
        return_size = 0.9 * state.return_size + 0.1 * jnp.maximum(size, 1e-3)
        report = Report(self.pooled(rewards.sum(axis=1).mean()), sizes.mean())
        return PPOState(policy, weights.log_noise, moments, return_size, state.barrier), report

    def _play(self, state: PPOState, key: Array) -> tuple[Decision, Array, Array]:
        policy, actions = state.policy, state.policy.actions

        def decide(memory: tuple[Array, Any], observation: Array, key: Array) -> Any:
            inputs = policy.inputs(observation)
            hidden, outputs = policy.network(memory[0], inputs)
            levels, choices = _drawn(state, outputs, key)
            decision = Decision(inputs, outputs, levels, choices)
            return (hidden, decision), actions.action(levels, choices)

        def record(step: Transition) -> tuple[Decision, Array, Array]:
            return step.memory[1], step.timestep.reward, step.timestep.done

        start = self.env.reset(key)
        shapes = jax.eval_shape(decide, (policy.start(), None), start[1].observation, key)[0]
        agent = Agent(jax.tree.map(jnp.zeros_like, shapes), decide)
        run = run_steps(self.env, agent, key, record, start=start, freeze=True)
        decisions, rewards, done = run.records
        return decisions, rewards, ~prepended(start[1].done, done)[:-1]

    def _with_advantages(
        self, state: PPOState, decisions: Decision, rewards: Array, is_played: Array
    ) -> Batch:
        values = jnp.where(is_played, state.return_size * decisions.outputs[..., -1], 0)
        td_errors = rewards + jnp.pad(values[:, 1:], ((0, 0), (0, 1))) - values

        def back(later: Array, td_error: Array) -> tuple[Array, Array]:
            return (td_error + TRACE * later,) * 2

        advantages = jax.lax.scan(back, 0 * values[:, 0], td_errors.T, reverse=True)[1].T
        # An error that the critic makes in every episode says nothing about any action.
        centred = advantages - self._mean(advantages, is_played, axis=0)[None]
        standard = centred / (jnp.sqrt(self._mean(centred**2, is_played)) + 1e-12)
        log_p = _each(_likelihood)(state, state.log_noise, decisions.outputs, decisions)[0]
        return Batch(decisions, log_p, standard, advantages + values, is_played)

    def _mean(self, values: Array, is_played: Array, axis: int | None = None) -> Array:
        sums = jnp.where(is_played, values, 0).sum(axis), is_played.sum(axis, values.dtype)
        total, count = self.pooled(sums)
        return total / jnp.where(count > 0, count, 1)


def _drawn(state: PPOState, outputs: Array, key: Array) -> tuple[Array, list[Array]]:
    """Levels and choices. The largest of some logits plus Gumbel's noise is a draw from them."""
    actions, channels = state.policy.actions, len(state.log_noise)
    uniform = jax.random.uniform(for_drawing(key), (channels + len(outputs),), "float32", 1e-7)
    _, weights, logits = actions.split(outputs - jnp.log(-jnp.log(uniform[channels:])))
    noise = jnp.exp(state.log_noise) * jax.scipy.special.ndtri(uniform[:channels])[:, None]
    levels = of_heaviest(actions.split(outputs).means + noise, weights)
    return levels, [each.argmax(axis=1) for each in logits]


def _loss(weights: Weights, state: PPOState, batch: Batch, progress: Array) -> Array:
    outputs = jax.vmap(weights.network.along)(batch.decisions.inputs)
    log_p, entropy = _each(_likelihood)(state, weights.log_noise, outputs, batch.decisions)
    ratio = jnp.exp(jnp.minimum(log_p - batch.log_probabilities, 3))
    gain = jnp.minimum(ratio * batch.advantages, ratio.clip(1 - CLIP, 1 + CLIP) * batch.advantages)
    error = (outputs[..., -1] - batch.returns / state.return_size) ** 2
    # A mean far beyond its limit would never learn to come back.
    means = jax.vmap(jax.vmap(state.policy.actions.split))(outputs).means
    excess = (jnp.maximum(abs(means) - 1.1, 0) ** 2).sum(axis=(-2, -1))
    bonus = (1 - progress) * entropy
    return jnp.where(batch.is_played, CRITIC_WEIGHT * error + excess - gain - bonus, 0).sum()


def _likelihood(
    state: PPOState, log_noise: Array, outputs: Array, decision: Decision
) -> tuple[Array, Array]:
    """The decision's log-probability, and a bonus for keeping modes and values in use."""
    means, weights, logits = state.policy.actions.split(outputs)
    shares = jax.nn.log_softmax(weights)
    distances = (decision.levels[:, None] - means) * jnp.exp(-log_noise)
    total = jax.nn.logsumexp(shares - distances**2 / 2 - log_noise, axis=1).sum()
    # The noise gets no bonus, since a wide one hides a narrow optimum.
    entropy = -MODE_ENTROPY * (jnp.exp(shares) * shares).sum()
    for each, choices in zip(map(jax.nn.log_softmax, logits), decision.choices, strict=True):
        total += jnp.where(jnp.arange(each.shape[1])[None] == choices[:, None], each, 0).sum()
        entropy += state.barrier * each.mean(axis=1).sum()
    return total, entropy


def _each(function: Callable) -> Callable:
    """Maps it over the episodes and the steps of its last two arguments."""
    return jax.vmap(jax.vmap(function, (None, None, 0, 0)), (None, None, 0, 0))
