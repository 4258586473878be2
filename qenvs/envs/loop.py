"""The one loop over the steps of an episode."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from qenvs import keys
from qenvs.envs.policies import Agent
from qenvs.numerics.kernels import real_dtype


class Transition(NamedTuple):
    """An action, and what `env.step` made of it."""

    action: Array
    state: Any
    timestep: Any
    memory: Any = None  # the agent's, after it chose the action


class Run(NamedTuple):
    state: Any  # the last
    records: Any  # with the steps on the first axis
    total: Any  # the return; None without `freeze`


def run_steps(
    env: Any,
    policy: Array | Agent,
    key: Array,
    record: Callable[[Transition], Any] | None = None,
    *,
    start: tuple[Any, Any] | None = None,
    freeze: bool = False,
) -> Run:
    """Play an agent to the horizon, or a pulse for as many steps as it has rows.

    Args:
        record: Picks what to keep of each step. Nothing else is stored.
        start: A state and its timestep, in place of `env.reset(key)`. The timestep may be None
            for a pulse without `freeze`.
        freeze: Hold the state and the observation, and pay 0, once the episode is done. Without
            it the records show what `env.step` itself does then.
    """
    agent, pulse = (policy, None) if isinstance(policy, Agent) else (None, policy)
    # An observation that nothing reads stays out of the carry, so it is never computed.
    observes = agent is not None or (freeze and record is not None)

    def step(carry: tuple, given: tuple) -> tuple[tuple, Any]:
        (before, seen, memory, done, total), (t, action) = carry, given
        if agent is not None:
            memory, action = agent.decide(memory, seen, keys.policy_key(key, t))
        state, timestep = env.step(before, action)
        shown = timestep.observation if observes else None
        if freeze:
            held = (before, seen, done, total, 0)
            moved = (state, shown, timestep.done, total + timestep.reward, timestep.reward)
            kept = jax.tree.map(lambda old, new: jnp.where(carry[3], old, new), held, moved)
            state, shown, done, total, reward = kept
            timestep = replace(timestep, observation=shown, reward=reward, done=done)
        picked = None if record is None else record(Transition(action, state, timestep, memory))
        return (state, shown, memory, done, total), picked

    state, first = env.reset(key) if start is None else start
    seen, memory = first.observation if observes else None, agent.memory if agent else None
    done, total = (first.done, jnp.zeros((), real_dtype())) if freeze else (None, None)
    indices = jnp.arange(env.horizon if pulse is None else len(pulse))
    last, records = jax.lax.scan(step, (state, seen, memory, done, total), (indices, pulse))
    return Run(last[0], records, last[-1])


def prepended(first: Any, records: Any) -> Any:
    """The records of the steps, after that of the reset."""
    return jax.tree.map(lambda a, b: jnp.concatenate([jnp.asarray(a)[None], b]), first, records)
