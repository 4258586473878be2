"""Which cutoffs are inexact, and the population at their tops."""

from typing import Any, cast

import jax
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.engines.amplitudes import reach
from qenvs.envs.base import Environment
from qenvs.envs.chance import is_random
from qenvs.envs.episode import Episode
from qenvs.envs.loop import run_steps
from qenvs.envs.policies import Agent, Policy, prepared
from qenvs.envs.task import TaskEnvironment
from qenvs.operators.sites import Site, reindex, without
from qenvs.operators.systems import System
from qenvs.operators.tensor import Tensor
from qenvs.support import limits

NOTABLE = 0.01
_EPISODES, _AT_ONCE = 64, 16  # where episodes differ


class CutoffWarning(UserWarning):
    """A result may owe something to where a ladder was cut off."""


def inexact_cutoffs(episode: Episode) -> dict[System, int]:
    """The ladders that the task could leave, and how many levels form their top.

    A ladder is a system of three or more unnamed levels whose `a`, `adag`, `coherent` or `thermal`
    is used. The task leaves it if a reachable state would climb out, or if the start or the
    target has a tail that runs to its end. Its top is as deep as the shortest such climb: a
    two-photon drive may never touch the very last level.
    """
    physics = episode.drawn.physics  # a coupling whose nominal value is 0 may be drawn
    ladders = [s for group in episode.task.model.space.members.values() for s in group]
    if not (ladders := [system for system in ladders if system.is_ladder]):
        return {}
    tails = {s: 1 for s in ladders if s.has_oscillator_state or _fills(physics.start, s.site)}
    is_known = reach.is_structured(physics) and all(k.opaque is None for k in physics.applied)
    if not is_known:
        return dict.fromkeys(ladders, 1)
    # Sampled kets may be too large for the sharper search through a density matrix.
    fits = not episode.engine.hides_draws or physics.space.size**2 <= limits.STATE_ENTRIES
    if episode.engine.is_map:
        reached = np.arange(physics.space.size)
    elif fits and (physics.jumps or physics.loses_information):
        reached = np.unique(reach.reachable_entries(physics)[0])
    else:
        reached = reach.reachable_states(physics)
    operators = [physics.whole_hamiltonian, *(operator for operator, _ in physics.jumps)]
    operators += map(physics.space.operator, (*physics.applied, *physics.measured))
    climbs = {s: {_climb(o, s.site, reached) for o in operators} - {0} for s in ladders}
    return tails | {ladder: min(found) for ladder, found in climbs.items() if found}


def top_populations(env: Environment, actions: Policy) -> dict[str, float]:
    """For each inexact cutoff, the largest population of its top after any step.

    `actions` is a pulse of shape (horizon, action_dim), played without noise, or any policy for
    `env` as it is. A gate gives the mean over the subspace's kets, and a task that measures or
    draws the mean over 64 episodes.
    """
    episode: Any = cast(TaskEnvironment, env.unwrapped).episode
    if not (ladders := inexact_cutoffs(episode)):
        return {}
    space, engine = episode.task.model.space, episode.engine
    projectors = [sum(s.proj(s.site.size - 1 - k) for k in range(n)) for s, n in ladders.items()]
    tops = [engine.expectation(space.operator(projector)) for projector in projectors]
    kets = episode.task.target.kets(space) if episode.engine.is_map else []

    def read(state: Any) -> list[Array]:
        x, bindings = state.stored.values, episode.bindings(state)
        if not kets:
            return [top(x, {}) for top in tops]
        evolved = engine.outputs(kets)(x, bindings)
        return [jax.vmap(top)(evolved, {}).mean() for top in tops]

    def play(key: Array) -> list[Array]:
        played = env if isinstance(policy, Agent) else episode
        return run_steps(played, policy, key, lambda step: read(step.state)).records

    key = jax.random.key(0)
    policy = prepared(env, actions, key)
    if is_random(env):
        each = jax.vmap(keys.episode_key, (None, 0))(key, np.arange(_EPISODES))
        found = [p.mean(axis=0) for p in jax.lax.map(play, each, batch_size=_AT_ONCE)]
    else:
        found = play(key)
    return {s.site.name: float(np.max(p)) for s, p in zip(ladders, found, strict=True)}


def cutoff_warning(env: Environment, actions: Policy, pulse_name: str) -> str | None:
    """What to tell the author, if `actions` put 1% or more into such a top."""
    crowded = {name: p for name, p in top_populations(env, actions).items() if p >= NOTABLE}
    if not crowded:
        return None
    shares = ", ".join(f"{p:.1%} into the top of {name}" for name, p in crowded.items())
    return (
        f"{pulse_name} puts up to {shares}, and that cutoff is not exact. Keep more levels, "
        "and see whether the result holds."
    )


def _fills(state: Tensor, site: Site) -> bool:
    """Whether it has weight on every level, as a Gibbs state has."""
    rows = reach.pattern(state).nonzero()[0]
    return len(np.unique(reindex(rows, state.sites, (site,)))) == site.size


def _climb(operator: Tensor, site: Site, reached: np.ndarray) -> int:
    """The fewest levels by which it raises a reached state past the end of `site`; else 0."""
    sites, others = operator.sites, without(operator.sites, (site,))
    rows, columns = reach.pattern(operator).nonzero()
    rises = reindex(rows, sites, (site,)) - reindex(columns, sites, (site,))
    levels, beside = reindex(reached, sites, (site,)), reindex(reached, sites, others)
    for rise in np.unique(rises[rises > 0]):
        raised = reindex(columns[rises == rise], sites, others)
        if np.isin(beside[levels + rise >= site.size], raised).any():
            return int(rise)
    return 0
