"""The interface of an environment."""

import abc
from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.distributions import Distribution
from qenvs.numerics.kernels import real_dtype
from qenvs.solver.layout import Layout


class Packed(eqx.Module):
    """A state or map in the solver's coordinates."""

    values: Array
    layout: Layout = eqx.field(static=True)

    def qarray(self) -> Any:
        import dynamiqs as dq

        whole = jnp.vectorize(self.layout.dense, signature="(n,m)->(i,j)")(self.values)
        dims = tuple(site.size for site in self.layout.sites)
        return dq.asqarray(whole, dims=dims * 2 if self.layout.form == "superoperator" else dims)


class EnvState(eqx.Module):
    """Everything needed to go on: the quantum state, the time, the step count and the key."""

    stored: Any
    t: Array
    step: Array
    key: Array

    def __init__(self, qstate: Any, t: Array, step: Array, key: Array) -> None:
        self.stored, self.t, self.step, self.key = qstate, t, step, key

    @property
    def qstate(self) -> Any:
        """The ket, density matrix or accumulated map, as a `QArray` on the whole space."""
        return self.stored.qarray() if isinstance(self.stored, Packed) else self.stored

    @property
    def unwrapped(self) -> "EnvState":
        return self


class TimeStep(eqx.Module):
    """What `reset` and `step` report. `done` is true once the episode has ended."""

    observation: Array
    reward: Array
    done: Array
    info: dict[str, Any]


class Environment(eqx.Module):
    """A functional environment: it holds no state, and works under `jit`, `vmap` and `grad`."""

    @property
    @abc.abstractmethod
    def action_dim(self) -> int: ...

    @property
    @abc.abstractmethod
    def observation_dim(self) -> int: ...

    @property
    @abc.abstractmethod
    def action_bound(self) -> float:
        """The largest magnitude that any channel can take."""

    @property
    @abc.abstractmethod
    def horizon(self) -> int: ...

    @abc.abstractmethod
    def reset(self, key: Array) -> tuple[Any, TimeStep]:
        """Start the episode that `key` determines."""

    @abc.abstractmethod
    def step(self, state: Any, action: ArrayLike) -> tuple[Any, TimeStep]:
        """Hold `action` for one step."""

    def info(self, state: Any) -> dict[str, Any]:
        """The exact diagnostics of `state`, whatever the observation mode hides."""
        return {}

    @property
    def unwrapped(self) -> "Environment":
        """The environment inside all wrappers."""
        return self

    @property
    def action_low(self) -> np.ndarray:
        return -self.action_high

    @property
    def action_high(self) -> np.ndarray:
        return np.full(self.action_dim, float(self.action_bound))

    @property
    def action_values(self) -> tuple[tuple[float, ...] | None, ...]:
        """For each channel its allowed values, or None where it is continuous."""
        return (None,) * self.action_dim

    @property
    def observation_kind(self) -> str:
        """What the full observation carries: "state", "propagator" or "superoperator"."""
        return "state"

    @property
    def appended_dim(self) -> int:
        """How many entries of the observation follow t / T."""
        return 0

    @property
    def performance_metric(self) -> str | None:
        """The `info` key that measures success."""
        return None

    def elapsed(self, state: Any) -> Array:
        """t / T."""
        return jnp.asarray(state.step, real_dtype()) / self.horizon

    def with_draws(self, distributions: Mapping[str, Distribution]) -> Self:
        """The same environment, drawing offsets of these model parameters at each reset."""
        raise TypeError(f"{type(self).__name__} has no model whose parameters could be drawn.")

    def unobserved(self, *, noise: bool) -> "Environment":
        """This with no measurements, so with exact rewards; and without noise unless `noise`."""
        return self

    def rollout(self, actions: ArrayLike, key: Array | None = None) -> tuple[Any, Array]:
        """Play `actions` of shape (horizon, action_dim); the final state and each step's reward."""
        pulse = real_array(actions, (self.horizon, self.action_dim), "The pulse")
        return _rollout(self, pulse, jax.random.PRNGKey(0) if key is None else key)


def required(env: Any, name: str = "env") -> Environment:
    if not isinstance(env, Environment):
        raise TypeError(f"{name} must be an environment, as qenvs.make returns, not {env!r}.")
    return env


def real_array(values: ArrayLike, shape: tuple[int, ...], what: str) -> Array:
    """`values` in the working precision; a wrong shape is never broadcast."""
    array = jnp.asarray(values)
    if jnp.iscomplexobj(array):
        raise ValueError(f"{what} must be real, not {array.dtype}. Use a channel for each part.")
    if array.shape != shape:
        raise ValueError(f"{what} must have shape {shape}, not {array.shape}.")
    return array.astype(real_dtype())


@eqx.filter_jit
def _rollout(env: Environment, actions: Array, key: Array) -> tuple[Any, Array]:
    def step(state: Any, action: Array) -> tuple[Any, Array]:
        state, outcome = env.step(state, action)
        return state, outcome.reward

    return jax.lax.scan(step, env.reset(key)[0], actions)
