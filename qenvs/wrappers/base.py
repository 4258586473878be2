"""What all wrappers share."""

import operator
from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.parameters import real_number
from qenvs.distributions import Distribution
from qenvs.envs.base import Environment, TimeStep, required
from qenvs.envs.fixed_draws import passed_on
from qenvs.envs.outcomes import Held


class WrapperState(eqx.Module):
    """The state of the environment inside, whose attributes it shows, and a wrapper's `own`."""

    inner: Any
    own: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.inner, name)


def _of_inner(name: str) -> Any:
    """A property of `Environment`, whose default would otherwise hide the inner environment's."""
    return property(operator.attrgetter(f"inner.{name}"), doc=getattr(Environment, name).__doc__)


class Wrapper(Environment):
    """Passes everything on to `env`. A subclass overrides what it changes.

    Args:
        env: The environment to wrap. Its attributes show through.
    """

    env: Environment

    def __check_init__(self) -> None:
        required(self.env)

    def __getattr__(self, name: str) -> Any:
        if name in type(self).__dataclass_fields__ or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    @property
    def inner(self) -> Environment:
        """The environment that is run."""
        return self.env

    @property
    def unwrapped(self) -> Environment:
        return self.env.unwrapped

    def reset(self, key: Array, draws: Any = None) -> tuple[Any, TimeStep]:
        return self.inner.reset(key, **passed_on(draws))

    def draws(self, state: Any) -> dict[str, Array]:
        return self.inner.draws(self.inner_state(state))

    def step(self, state: Any, action: ArrayLike) -> tuple[Any, TimeStep]:
        return self.inner.step(state, action)

    def info(self, state: Any) -> dict[str, Any]:
        return self.inner.info(self.inner_state(state))

    def outcomes(self, state: Any) -> dict[str, Array]:
        return self.inner.outcomes(self.inner_state(state))

    def _held_outcomes(self, state: Any) -> Held:
        if (
            type(self).outcomes is Wrapper.outcomes
            and self.outcome_names == self.inner.outcome_names
        ):
            return self.inner._held_outcomes(self.inner_state(state))
        return self.outcomes(state)

    def log_probability(self, state: Any) -> Array:
        return self.inner.log_probability(self.inner_state(state))

    def diagnostics(self, state: Any) -> dict[str, Any]:
        """The exact values. They are for evaluation, and not for a policy."""
        return self.info(state)

    def elapsed(self, state: Any) -> Array:
        return self.inner.elapsed(self.inner_state(state))

    def inner_state(self, state: Any) -> Any:
        """The state of `inner` that `state` holds."""
        return state

    def with_draws(self, distributions: Mapping[str, Distribution]) -> Self:
        return self._replaced(env=self.env.with_draws(distributions))

    def unobserved(self, *, noise: bool) -> Environment:
        return self._replaced(env=self.env.unobserved(noise=noise))

    action_bound = _of_inner("action_bound")
    action_dim = _of_inner("action_dim")
    action_high = _of_inner("action_high")
    action_low = _of_inner("action_low")
    action_values = _of_inner("action_values")
    appended_dim = _of_inner("appended_dim")
    horizon = _of_inner("horizon")
    observation_dim = _of_inner("observation_dim")
    observation_kind = _of_inner("observation_kind")
    outcome_names = _of_inner("outcome_names")
    performance_metric = _of_inner("performance_metric")
    planned = _of_inner("planned")

    @property
    def appended_names(self) -> tuple[str, ...]:
        is_unchanged = self.appended_dim == self.inner.appended_dim
        return self.inner.appended_names if is_unchanged else super().appended_names

    @property
    def observation_names(self) -> tuple[str, ...]:
        is_unchanged = self.observation_dim == self.inner.observation_dim
        return self.inner.observation_names if is_unchanged else super().observation_names


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def constant_strength(value: Any) -> float:
    strength = real_number(value, "strength")
    if strength < 0:
        raise ValueError(f"strength must be at least 0, not {value!r}.")
    return strength


def distribution(value: Any, name: str) -> Distribution:
    if not isinstance(value, Distribution):
        raise TypeError(
            f"{name} needs a distribution, such as qenvs.distributions.Normal(std), not {value!r}."
        )
    return value
