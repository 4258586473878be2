"""Scores to beat. `qenvs-gen baselines` measures them, and `registry[id].baselines` holds them."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.envs.base import Environment, required
from qenvs.numerics.kernels import constant, real_dtype
from qenvs.numerics.threefry import for_drawing
from qenvs.registration import BUILT_IN, Entry, registry, suites

__all__ = ["normalize", "random_policy"]


def normalize(task: str | Mapping[str, float], score: ArrayLike) -> Any:
    """A mean return on the scale where 0 is the random policy's and 1 the best baseline's.

    A task that a built-in suite has at its default arguments takes that suite's `zero` and `one`,
    which never move. Any other takes its baselines as they were last measured.

    Args:
        task: An id, whose baselines hold for its default arguments; or mean returns by name, one
            of which is "random".
        score: A number, or an array of any shape, which may be traced.

    Raises:
        ValueError: If the task has no current baselines, or none of them beats the random policy.

    >>> normalize({"random": 0.2, "pulse": 0.5, "agent": 1.0}, 0.6)
    0.5
    """
    scores: Any = np.asarray(score) if isinstance(score, list | tuple) else score
    if isinstance(task, str) and (entry := _built_in_entry(task)):
        return entry.normalized(scores)
    known = registry[task].baselines if isinstance(task, str) else task
    if "random" not in known:
        raise ValueError(
            f"{task} has no current baselines. Run `qenvs-gen baselines {task}`."
            if isinstance(task, str)
            else 'The baselines need an entry "random".'
        )
    low, high = known["random"], max(known.values())
    if not (np.isfinite(list(known.values())).all() and high > low):
        raise ValueError(f"A scale needs finite baselines, and one above random: {dict(known)}.")
    return (scores - low) / (high - low)


def _built_in_entry(task_id: str) -> Entry | None:
    lock = registry[task_id].lock  # a project's task may have taken a built-in one's id
    entries = (e for suite in suites.values() if suite.package == BUILT_IN for e in suite.tasks)
    return next((e for e in entries if (e.label, e.lock) == (task_id, lock)), None)


def random_policy(env: Environment) -> Callable[[Array, Array], Array]:
    """In each step, every channel is uniform between its limits, or among its `values`."""
    low, high, listed = required(env).action_low, env.action_high, env.action_values
    if not np.isfinite([low, high]).all():
        raise ValueError("Every channel needs finite limits.")

    def act(observation: Array, key: Array) -> Array:
        shares = jax.random.uniform(for_drawing(key), (len(listed),), real_dtype())
        action = constant(low) + shares * constant(high - low)
        for k, values in enumerate(listed):
            if values:
                chosen = jnp.minimum((shares[k] * len(values)).astype(int), len(values) - 1)
                action = action.at[k].set(constant(values)[chosen])
        return action

    return act
