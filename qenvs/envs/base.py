"""The interface of an environment."""

import abc
import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.distributions import Distribution
from qenvs.engines.base import State, Storage
from qenvs.envs.fixed_draws import fixed_draws, passed_on
from qenvs.envs.loop import run_steps
from qenvs.envs.outcomes import Held
from qenvs.envs.replay import checked_record, replaying
from qenvs.numerics.arrays import QArray, QArrayLike
from qenvs.numerics.arrays import real_array as real_array
from qenvs.numerics.kernels import real_dtype

if TYPE_CHECKING:
    from qenvs.envs.episode import Episode

RETURN = "return"  # as a metric, the summed reward


class Packed(eqx.Module):
    """A state or a map, as an engine stores it."""

    values: State
    layout: Storage[State] = eqx.field(static=True)


class EnvState(eqx.Module):
    """Everything needed to go on: the quantum state, the time, the step count and the key.

    Args:
        qstate: The quantum state; `stored` holds it as given.
        t: The time, a scalar in the task's units.
        step: How many steps have been taken, an integer scalar.
        key: The key that `reset` was given. Every draw of the episode derives from it.
    """

    stored: Any
    t: Array
    step: Array
    key: Array

    def __init__(self, qstate: QArrayLike, t: Array, step: Array, key: Array) -> None:
        self.stored, self.t, self.step, self.key = qstate, t, step, key

    @property
    def qstate(self) -> QArray:
        """The ket, density matrix or accumulated map, as a `QArray` on the whole space."""
        stored = self.stored
        return stored.layout.qarray(stored.values) if isinstance(stored, Packed) else stored

    @property
    def unwrapped(self) -> "EnvState":
        """The state inside all wrappers' states."""
        return self


class TimeStep(eqx.Module):
    """What `reset` and `step` report.

    Attributes:
        observation: Shape (observation_dim,).
        reward: A scalar; 0 from `reset`.
        done: A boolean scalar, true once the episode has ended.
        info: Diagnostics by name.
    """

    observation: Array
    reward: Array
    done: Array
    info: dict[str, Any]


class Environment(eqx.Module):
    """A functional environment: it holds no state, and works under `jit`, `vmap` and `grad`."""

    @property
    @abc.abstractmethod
    def action_dim(self) -> int:
        """The number of control channels."""

    @property
    @abc.abstractmethod
    def observation_dim(self) -> int:
        """The length of an observation."""

    @property
    @abc.abstractmethod
    def action_bound(self) -> float:
        """The largest magnitude that any channel can take."""

    @property
    @abc.abstractmethod
    def horizon(self) -> int:
        """The most steps that an episode has."""

    @abc.abstractmethod
    def reset(self, key: Array) -> tuple[Any, TimeStep]:
        """Start the episode that `key` determines; its state and its first timestep.

        A task's environment also takes `draws`, values in place of some of those of `env.draws`.
        They may be traced, and must be ones that could have been drawn.
        """

    @abc.abstractmethod
    def step(self, state: Any, action: ArrayLike) -> tuple[Any, TimeStep]:
        """Hold `action`, of shape (action_dim,), for one step; the next state and its timestep."""

    def info(self, state: Any) -> dict[str, Any]:
        """The exact diagnostics of `state`, whatever the observation mode hides."""
        return {}

    @property
    def outcome_names(self) -> tuple[str, ...]:
        """The measurement outcomes that each step records."""
        return ()

    def outcomes(self, state: Any) -> dict[str, Array]:
        """The outcomes of the step that led to `state`: a scalar for each of `outcome_names`."""
        return {}

    def _held_outcomes(self, state: Any) -> Held:
        """The same, in the form that is quickest to pass on."""
        return self.outcomes(state)

    def draws(self, state: Any) -> dict[str, Array]:
        """The episode's values of the spec's `random`, by name. A ket has one axis."""
        return {}

    def log_probability(self, state: Any) -> Array:
        """Of the outcomes of `measure` stages so far; a density for weak ones.

        It is differentiable in the actions, and −inf for a replayed record that is impossible.
        """
        return jnp.zeros(jnp.shape(state.step), real_dtype())

    @property
    def planned(self) -> "Episode | None":
        """The planned task that this runs; None for an environment written by hand."""
        return None

    @property
    def unwrapped(self) -> "Environment":
        """The environment inside all wrappers."""
        return self

    @property
    def action_low(self) -> np.ndarray:
        """Each channel's lower limit, of shape (action_dim,)."""
        return -self.action_high

    @property
    def action_high(self) -> np.ndarray:
        """Each channel's upper limit, of shape (action_dim,)."""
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
    def appended_names(self) -> tuple[str, ...]:
        """The names of those entries."""
        return tuple(f"appended[{k}]" for k in range(self.appended_dim))

    @property
    def observation_names(self) -> tuple[str, ...]:
        """A name for each entry of the observation."""
        return tuple(f"observation[{k}]" for k in range(self.observation_dim))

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

    def _replaced(self, **fields: object) -> Self:
        changed = copy.copy(self)
        for name, value in fields.items():
            object.__setattr__(changed, name, value)
        return changed

    def rollout(
        self,
        actions: ArrayLike,
        key: Array | None = None,
        outcomes: Mapping[str, ArrayLike] | None = None,
        draws: Mapping[str, ArrayLike] | None = None,
    ) -> tuple[Any, Array]:
        """Play a pulse. `qenvs.unroll` also takes feedback policies, and keeps the observations.

        Args:
            actions: Shape (horizon, action_dim).
            key: The episode's key; `PRNGKey(0)` if omitted.
            outcomes: A record to replay: for each `measure` stage's name its readings, of shape
                (horizon,). Monitors are still drawn from `key`.
            draws: Values in place of some of the episode's draws, as `reset` takes them.

        Returns:
            The final state, and the rewards, of shape (horizon,).
        """
        pulse = real_array(actions, (self.horizon, self.action_dim), "The pulse")
        record = {} if outcomes is None else checked_record(self, outcomes)
        key = jax.random.PRNGKey(0) if key is None else key
        return _rollout(self, pulse, key, record, fixed_draws(self, draws))


def required(env: Any, name: str = "env") -> Environment:
    if not isinstance(env, Environment):
        raise TypeError(f"{name} must be an environment, as qenvs.make returns, not {env!r}.")
    return env


@eqx.filter_jit
def _rollout(
    env: Environment, actions: Array, key: Array, record: dict[str, Array], draws: dict[str, Array]
) -> tuple[Any, Array]:
    start = (replaying(env.reset(key, **passed_on(draws))[0], record), None)
    state, rewards, _ = run_steps(env, actions, key, lambda step: step.timestep.reward, start=start)
    return replaying(state, {}), rewards
