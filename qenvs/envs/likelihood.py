"""Finding the likelihood of what an episode drew without a derivative, through any wrappers."""

from typing import Any, NamedTuple

import jax
from jax import Array

from qenvs.envs.base import Environment
from qenvs.envs.nesting import map_environments
from qenvs.envs.stages.noise import Drifted
from qenvs.envs.stages.record import Record


class ShotLikelihood(NamedTuple):
    """Logarithms, up to constants. Only the states of a `scoring` environment hold one."""

    seen: Array  # of the observations before the newest, on which a policy has acted
    newest: Array


def scoring(env: Environment, shots: bool) -> Environment:
    """`env` with the same values, and all that an unbiased gradient needs.

    `shots` says whether anything reacts to the observations.
    """
    is_nonlinear = may_reward_observations(env)  # a user's wrapper may pay any function of a reward
    return map_environments(
        lambda part: part._scoring(shots, is_nonlinear) if hasattr(part, "_scoring") else part, env
    )


def may_reward_observations(env: Environment) -> bool:
    """Whether `env` holds a user's class. The built-in rewards never read an observation."""

    def is_foreign(part: Any) -> bool:
        return isinstance(part, Environment) and not type(part).__module__.startswith("qenvs.")

    return any(map(is_foreign, jax.tree.leaves(env, is_leaf=is_foreign)))


def log_likelihood(env: Environment, state: Any, with_newest: bool) -> Array:
    """Of the draws that the reward of the step to `state` can depend on."""
    parts = jax.tree.leaves(
        state, is_leaf=lambda part: isinstance(part, Record | Drifted | ShotLikelihood)
    )
    terms = [part.log_likelihood for part in parts if isinstance(part, Record)]
    terms = terms or [env.log_probability(state)]
    terms += [part.log_likelihood for part in parts if isinstance(part, Drifted)]
    for part in parts:
        if isinstance(part, ShotLikelihood):
            terms += [part.seen, part.newest] if with_newest else [part.seen]
    return sum(terms[1:], terms[0])
