"""The mean return of a policy, with an unbiased gradient."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.definition.parameters import is_traced, positive_count
from qenvs.envs.base import Environment, required
from qenvs.envs.differentiability import refusing_wrong_gradients
from qenvs.envs.likelihood import log_likelihood, may_reward_observations, scoring
from qenvs.envs.loop import Run, Transition, run_steps
from qenvs.envs.policies import Agent, Policy, prepared
from qenvs.envs.unrolling import one_key
from qenvs.numerics.estimates import weighted
from qenvs.numerics.kernels import constant
from qenvs.numerics.staging import largest_array
from qenvs.support import limits

_BATCH_EPISODES = 1024
_BATCH_BYTES = 2**27  # of one array of a batch, over all its steps


def expected_return(env: Environment, policy: Policy, key: Array, episodes: int) -> Array:
    """The mean return of `episodes` episodes, a scalar. It works under `jit`, `vmap` and `grad`.

    Its gradient with respect to a pulse or a policy's weights is an unbiased estimate of the true
    one, also through outcomes, clicks and shots. Where it would leave out the motion of a
    threshold, in the task or in the policy, taking it raises a `ValueError` that names the cause.

    Args:
        env: Any environment, wrapped or not.
        policy: A pulse of shape (horizon, action_dim), a function or an object with memory, as
            for `unroll`. Its weights may be closed over, or be the fields of an Equinox module.
        key: Episode i has the key `keys.episode_key(key, i)`.
        episodes: A whole number from 1, which cannot be traced.

    >>> import jax, jax.numpy as jnp, qenvs
    >>> env = qenvs.make("qubit/StateTransfer-v0", horizon=5)
    >>> jax.grad(qenvs.expected_return, 1)(env, jnp.ones((5, 1)), jax.random.key(0), 8).shape
    (5, 1)
    """
    if is_traced(episodes):
        raise TypeError("episodes cannot be traced; capture it outside jit, or make it static.")
    count = positive_count(episodes, "episodes")
    limits.refuse_above(count, limits.EPISODES, "That is {} episodes", "Average several calls.")
    env, agent = refusing_wrong_gradients((required(env), prepared(env, policy, one_key(key))))
    return _mean(env, agent, key, count)


def scored_run(env: Environment, policy: Array | Agent, key: Array) -> Run:
    """An episode. It records each reward, and the log-likelihood of the draws behind it."""
    at_once = may_reward_observations(env)
    env = scoring(env, shots=at_once or isinstance(policy, Agent))

    def record(step: Transition) -> tuple[Array, Array]:
        return constant(step.timestep.reward), log_likelihood(env, step.state, at_once)

    return run_steps(env, policy, key, record, freeze=True)


def batches_for(episodes: int, env: Environment, play: Callable, example: object) -> int:
    """Into how many they are split, so that a gradient of `play` fits in memory."""
    fitting = _BATCH_BYTES // (env.horizon * largest_array(play, example))
    return -(-episodes // max(1, min(_BATCH_EPISODES, fitting)))


@eqx.filter_jit
def _mean(env: Environment, policy: Array | Agent, key: Array, episodes: int) -> Array:
    def play(number: Any) -> tuple[Array, Array]:
        return scored_run(env, policy, keys.episode_key(key, number)).records

    def batch(earlier: Array, first: Any) -> tuple[Array, Array]:
        """`earlier` is each step's reward, summed over the `first` episodes before this batch."""
        numbers = first + np.arange(size, dtype=np.uint32)
        # A ragged last batch repeats the last episode, so that it has the compiled shape.
        rewards, likelihoods = jax.vmap(play)(jnp.minimum(numbers, episodes - 1))
        counts = numbers < episodes
        sums = earlier + jax.lax.stop_gradient(jnp.where(counts[:, None], rewards, 0).sum(axis=0))
        # Each reward is compared with the same step's in all other episodes so far.
        others = constant(jnp.maximum(first + counts.sum(dtype=first.dtype) - 1, 1))
        returns = weighted(rewards, likelihoods, (sums[None] - rewards) / others).sum(axis=1)
        return sums, jnp.where(counts, returns, 0).sum()

    batches = batches_for(episodes, env, play, np.uint32(0))
    size, nothing = -(-episodes // batches), constant(np.zeros(env.horizon))
    if batches == 1:
        return batch(nothing, np.uint32(0))[1] / episodes
    firsts = size * jnp.arange(batches, dtype=np.uint32)
    return jax.lax.scan(jax.checkpoint(batch), nothing, firsts)[1].sum() / episodes
