"""Population in the top level of a truncated ladder, where the truncation can matter."""

from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.algebra.sites import Site, reindex, without
from qenvs.algebra.systems import System, SystemArray
from qenvs.algebra.tensor import Tensor
from qenvs.envs.base import real_array
from qenvs.envs.episode import Episode
from qenvs.measurement.probes import stored_probes
from qenvs.solver import reach
from qenvs.solver.kernels import constant

NOTABLE = 0.01


class CutoffWarning(UserWarning):
    """A result may owe something to where a ladder was cut off."""


def inexact_cutoffs(episode: Episode) -> list[System]:
    """The ladders whose top level can be reached in a state that would climb further.

    A ladder is a system of three or more unnamed levels whose `a` or `adag` is used.
    """
    physics = episode.task.physics
    members = (s if isinstance(s, SystemArray) else [s] for s in physics.space.systems.values())
    ladders = [system for group in members for system in group if system.is_ladder]
    if not ladders or episode.plan.is_map or not reach.is_structured(physics):
        return ladders
    reached = (
        np.unique(reach.reachable_entries(physics)[0])
        if physics.jumps
        else reach.reachable_states(physics)
    )
    operators = [physics.whole_hamiltonian, *(operator for operator, _ in physics.jumps)]
    return [s for s in ladders if any(_climbs(o, s.site, reached) for o in operators)]


def top_populations(env: Any, actions: ArrayLike) -> dict[str, float]:
    """For each inexact cutoff, the largest population of its top level after any step.

    For a gate it is the mean over the subspace's kets. Noise is left out.
    """
    episode = env.unwrapped.episode
    if not (ladders := inexact_cutoffs(episode)):
        return {}
    space, layout = episode.task.model.space, episode.layout
    tops = [layout.expectation(space.operator(s.proj(s.site.size - 1)).matrix) for s in ladders]
    inputs = None
    if episode.plan.is_map:
        inputs = stored_probes(episode, list(episode.task.target.basis(space).T))

    def read(x: Array) -> list[Array]:
        if inputs is None:
            return [top(x) for top in tops]
        evolved = jax.vmap(layout.compose, (None, 0))(x, constant(inputs))
        return [jax.vmap(top)(evolved).mean() for top in tops]

    def step(state: Any, action: Array) -> tuple[Any, list[Array]]:
        state = episode.step(state, action)[0]
        return state, read(state.stored.values)

    start = episode.reset(jax.random.key(0))[0]
    pulse = real_array(actions, (env.horizon, env.action_dim), "The pulse")
    found = jax.lax.scan(step, start, pulse)[1]
    return {s.site.name: float(np.max(p)) for s, p in zip(ladders, found, strict=True)}


def cutoff_warning(env: Any, actions: ArrayLike, pulse_name: str) -> str | None:
    """What to tell the author, if `actions` put 1% or more into such a top level."""
    crowded = {name: p for name, p in top_populations(env, actions).items() if p >= NOTABLE}
    if not crowded:
        return None
    shares = ", ".join(f"{p:.1%} into the top level of {name}" for name, p in crowded.items())
    return (
        f"{pulse_name} puts up to {shares}, and that cutoff is not exact. Keep more levels, "
        "and see whether the result holds."
    )


def _climbs(operator: Tensor, site: Site, reached: np.ndarray) -> bool:
    """Whether it raises `site` while the other systems are as in a reached top-level state."""
    sites = operator.sites
    rows, columns = reach.pattern(operator).nonzero()
    raised = columns[reindex(rows, sites, (site,)) > reindex(columns, sites, (site,))]
    at_top = reached[reindex(reached, sites, (site,)) == site.size - 1]
    others = without(sites, (site,))
    return bool(np.isin(reindex(at_top, sites, others), reindex(raised, sites, others)).any())
