"""Improving a sequence of discrete actions by random edits, and teaching it to the policy.

To save one gate of a circuit, an agent must often drop a step and change another at once, which a
policy's own noise never tries. Where nothing is drawn, one episode tells whether an edit helps.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from qenvs.agents.network import Network
from qenvs.agents.policy import TrainedPolicy
from qenvs.envs.base import Environment
from qenvs.envs.chance import has_noise, varies
from qenvs.envs.loop import Transition, prepended, run_steps
from qenvs.envs.policies import Agent
from qenvs.numerics.kernels import constant

_EDITS = 3  # of a sequence at once; each may also be none
_ROUNDING = 1e-6  # of a return
_LESSONS, _TEACHER = 500, optax.adam(3e-3)


class _Played(NamedTuple):
    actions: Array
    observations: Array  # on which those were taken
    length: Array
    total: Array


def can_revise(env: Environment) -> bool:
    return bool(env.planned) and all(env.action_values) and not (varies(env) or has_noise(env))


def revised(
    policy: TrainedPolicy,
    env: Environment,
    keys: Array,
    episodes: int,
    advance: Callable[[int], None],
) -> TrainedPolicy:
    """After a round of so many edited episodes for each key; the same policy if none was better."""
    first = best = current = _played(env, Agent(policy.start(), policy), keys[0])
    rounding = _ROUNDING * max(abs(float(first.total)), 1)
    for key in keys:
        found = _best_edit(env, current, key, episodes)
        if found.total >= best.total - rounding:  # an equal one may lie closer to a better one
            current = found
        if found.total > best.total + rounding:
            best = found
        advance(1)
    return policy if best is first else _taught(policy, best)


@eqx.filter_jit
def _played(env: Environment, policy: Agent | Array, key: Array) -> _Played:
    def record(step: Transition) -> tuple[Array, Array, Array]:
        return step.action, step.timestep.observation, step.timestep.done

    start = env.reset(key)
    run = run_steps(env, policy, key, record, start=start, freeze=True)
    actions, later, done = run.records
    seen, length = prepended(start[1].observation, later)[:-1], 1 + (~done[:-1]).sum()
    return _Played(actions, seen, length, jnp.nan_to_num(run.total, nan=-jnp.inf))


@eqx.filter_jit
def _best_edit(env: Environment, current: _Played, key: Array, episodes: int) -> _Played:
    lists = [listed or () for listed in env.action_values]
    channels = np.repeat(np.arange(len(lists)), [len(listed) for listed in lists])
    values, steps = constant(np.concatenate(lists)), jnp.arange(env.horizon)

    def edit(actions: Array, drawn: Array) -> tuple[Array, None]:
        kind, at, pick = drawn
        dropped = actions[jnp.minimum(steps + (steps >= at), env.horizon - 1)]
        pair = jnp.stack([at, jnp.minimum(at + 1, env.horizon - 1)])
        exchanged = actions.at[pair].set(actions[pair[::-1]])
        changed = actions.at[at, jnp.asarray(channels)[pick]].set(values[pick])
        return jnp.stack([actions, dropped, exchanged, changed])[kind], None

    def tried(drawn: Array) -> _Played:
        return _played(env, jax.lax.scan(edit, current.actions, drawn)[0], key)

    ends = jnp.array([4, current.length, len(values)])[None, None]
    found = jax.vmap(tried)(jax.random.randint(key, (episodes, _EDITS, 3), 0, ends))
    return jax.tree.map(lambda each: each[found.total.argmax()], found)


@eqx.filter_jit
def _taught(policy: TrainedPolicy, episode: _Played) -> TrainedPolicy:
    inputs = jax.vmap(policy.inputs)(episode.observations)
    is_played = jnp.arange(len(inputs)) < episode.length

    def surprise(outputs: Array, action: Array) -> Array:
        rows = (row for run in policy.actions.split(outputs).logits for row in run)
        each = [
            -jax.nn.log_softmax(row)[abs(constant(listed) - value).argmin()]
            for row, listed, value in zip(rows, policy.actions.values, action, strict=True)
        ]
        return jnp.stack(each).sum()

    def loss(network: Network) -> Array:
        return jax.vmap(surprise)(network.along(inputs), episode.actions).sum(where=is_played)

    def lesson(_: Array, carry: tuple[Network, optax.OptState]) -> tuple[Network, optax.OptState]:
        change, moments = _TEACHER.update(jax.grad(loss)(carry[0]), carry[1])
        return eqx.apply_updates(carry[0], change), moments

    start = (policy.network, _TEACHER.init(policy.network))
    return replace(policy, network=jax.lax.fori_loop(0, _LESSONS, lesson, start)[0])
