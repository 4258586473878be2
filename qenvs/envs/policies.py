"""The three kinds of policy, checked and brought to a form that compiled code takes."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from qenvs.numerics.arrays import real_array
from qenvs.numerics.staging import staged


@runtime_checkable
class MemoryPolicy(Protocol):
    """A policy that remembers. Its memory is a pytree of arrays whose shapes never change."""

    def start(self) -> Any:
        """The memory at the start of an episode."""

    def __call__(self, memory: Any, observation: Array, key: Array, /) -> tuple[Any, ArrayLike]:
        """The next memory, and an action of shape (action_dim,)."""


Policy = ArrayLike | Callable[[Array, Array], ArrayLike] | MemoryPolicy


class Agent(eqx.Module):
    """A policy that observes: its first memory, and `(memory, observation, key)` to the next."""

    memory: Any
    decide: Callable[[Any, Array, Array], tuple[Any, Array]]


def prepared(env: Any, policy: Policy, key: Array) -> Array | Agent:
    """The pulse or the agent; `key` gives only its type."""
    if not callable(policy):
        return pulse_of(env, policy)
    if callable(require_fit := getattr(policy, "require_fit", None)):  # a trained policy's
        require_fit(env)
    seen = eqx.filter_eval_shape(lambda env, key: env.reset(key)[1].observation, env, key)
    if not isinstance(policy, MemoryPolicy):
        return Agent(None, staged(Partial(_reacting, policy, env.action_dim), None, seen, key))
    decide, memory = Partial(_remembering, policy, env.action_dim), policy.start()
    # A memory that starts as the Python number 0 takes the type of what follows it.
    later = eqx.filter_eval_shape(decide, jax.tree.map(jnp.asarray, memory), seen, key)[0]
    memory = jax.tree.map(lambda a, b: jnp.asarray(a, jnp.result_type(a, b.dtype)), memory, later)
    return Agent(memory, staged(decide, memory, seen, key))


def pulse_of(env: Any, policy: Any) -> Array:
    leaves = jax.tree.leaves(policy)
    if not any(isinstance(leaf, Array) for leaf in leaves) and (
        np.asarray(policy).dtype.kind not in "biufc"
    ):
        raise TypeError(
            "policy must be an array of shape (horizon, action_dim), a function (observation, key) "
            "-> action, or an object with start() and __call__(memory, observation, key), "
            f"not {type(policy).__name__}."
        )
    return real_array(policy, (env.horizon, env.action_dim), "The pulse")


def _reacting(policy: Any, size: int, memory: None, observation: Array, key: Array) -> Any:
    return None, real_array(policy(observation, key), (size,), "The policy's action")


def _remembering(policy: Any, size: int, memory: Any, observation: Array, key: Array) -> Any:
    before = jax.tree.map(jnp.shape, memory)  # first, as the policy may change a dict in place
    answer = policy(memory, observation, key)
    if not isinstance(answer, tuple) or len(answer) != 2:
        raise TypeError("A policy with start() must return the pair (memory, action).")
    if (after := jax.tree.map(jnp.shape, answer[0])) != before:
        raise ValueError(
            f"The policy's memory must keep its structure and shapes: start() gives {before}, "
            f"and a decision {after}."
        )
    action = real_array(answer[1], (size,), "The policy's action")
    return jax.tree.map(jnp.asarray, answer[0]), action
