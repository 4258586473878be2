"""One episode of a policy, in full."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qenvs.envs.base import Environment, required
from qenvs.envs.fixed_draws import fixed_draws, passed_on
from qenvs.envs.loop import Transition, prepended, run_steps
from qenvs.envs.outcomes import Held, by_name
from qenvs.envs.policies import Agent, Policy, prepared


class Trajectory(eqx.Module):
    """What `unroll` returns.

    Attributes:
        observations: Shape (horizon + 1, observation_dim), from the reset on.
        actions: Shape (horizon, action_dim), as the policy gave them, before any clipping.
        rewards: Shape (horizon,).
        state: The last state.
    """

    observations: Array
    actions: Array
    rewards: Array
    _outcomes: Held
    state: Any
    _names: tuple[str, ...] = eqx.field(static=True)

    @property
    def outcomes(self) -> dict[str, Array]:
        """For each of `env.outcome_names`, its reading in every step, of shape (horizon,)."""
        return by_name(self._outcomes, self._names)


def unroll(
    env: Environment, policy: Policy, key: Array, draws: Mapping[str, ArrayLike] | None = None
) -> Trajectory:
    """Play one episode. It works under `jit`, `vmap` and `grad`.

    Action t is chosen from observation t, with the key `keys.policy_key(key, t)`. Once the
    episode is done, the state and the observation stay as they are, rewards and outcomes are 0,
    and the policy's further actions have no effect.

    Args:
        env: Any environment, wrapped or not.
        policy: A pulse of shape (horizon, action_dim); a function `(observation, key) -> action`;
            or an object with `start() -> memory` and
            `__call__(memory, observation, key) -> (memory, action)`.
        key: The episode's key, as `env.reset` takes it.
        draws: Values in place of some of the episode's draws, as `env.reset` takes them.

    >>> import jax, qenvs
    >>> env = qenvs.make("qubit/StateTransfer-v0", horizon=5)
    >>> qenvs.unroll(env, lambda seen, key: seen[:1], jax.random.key(0)).rewards.shape
    (5,)
    """
    return _unroll(required(env), prepared(env, policy, one_key(key)), key, fixed_draws(env, draws))


def one_key(key: Any) -> Array:
    try:
        is_one_key = jax.random.key_data(key).ndim == 1
    except TypeError:
        is_one_key = False
    if not is_one_key:
        raise TypeError(f"key must be one JAX random key, such as jax.random.key(0), not {key!r}.")
    return key


@eqx.filter_jit
def _unroll(
    env: Environment, policy: Array | Agent, key: Array, draws: dict[str, Array]
) -> Trajectory:
    def record(step: Transition) -> tuple:
        seen = step.timestep
        return seen.observation, step.action, seen.reward, seen.done, env._held_outcomes(step.state)

    start = env.reset(key, **passed_on(draws))
    run = run_steps(env, policy, key, record, start=start, freeze=True)
    later, actions, rewards, done, outcomes = run.records
    had_ended = prepended(start[1].done, done)[:-1]
    held = {name: jax.vmap(_unless)(had_ended, each) for name, each in outcomes.items()}
    observations = prepended(start[1].observation, later)
    return Trajectory(observations, actions, rewards, held, run.state, tuple(env.outcome_names))


def _unless(has_ended: Array, readings: Array) -> Array:
    return jnp.where(has_ended, 0, readings)
