"""Model parameters that differ from one episode to the next."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.parameters import real_number
from qenvs.distributions import Distribution
from qenvs.envs.base import Environment, TimeStep, required
from qenvs.wrappers.base import Wrapper, distribution, flag


class ParameterRandomization(Wrapper):
    """Adds a drawn offset to each named parameter at every reset; `state.offsets` holds them.

    Args:
        env: An environment built on a model. `model` stays the nominal one.
        distributions: The distribution of the offset, by parameter name.
        strength: Multiplies the widths.
        oracle: End the observation with each offset over its parameter's reference width, in the
            order given.
    """

    sampled: Environment = eqx.field(repr=False)
    draws: tuple[tuple[str, Distribution], ...] = eqx.field(static=True)
    strength: float = eqx.field(static=True)
    oracle: bool = eqx.field(static=True)

    def __init__(
        self,
        env: Environment,
        distributions: Mapping[str, Distribution],
        *,
        strength: float = 1.0,
        oracle: bool = False,
    ) -> None:
        if not isinstance(distributions, Mapping):
            raise TypeError(
                f"Give a distribution for each parameter's name, not {distributions!r}."
            )
        self.env, self.oracle = required(env), flag(oracle, "oracle")
        self.strength = real_number(strength, "strength")
        if self.strength < 0:
            raise ValueError(f"strength must be at least 0, not {strength!r}.")
        self.draws = tuple((name, distribution(d, name)) for name, d in distributions.items())
        self.sampled = env.with_draws({name: d.scaled(self.strength) for name, d in self.draws})
        for name, width in self._revealed.items():
            if not width > 0:
                raise ValueError(f"oracle=True divides by the w_ref of {name}, which is {width}.")

    @property
    def inner(self) -> Environment:
        return self.sampled

    @property
    def observation_dim(self) -> int:
        return self.sampled.observation_dim + len(self._revealed)

    @property
    def appended_dim(self) -> int:
        return self.sampled.appended_dim + len(self._revealed)

    @property
    def appended_names(self) -> tuple[str, ...]:
        return (*self.sampled.appended_names, *self._revealed_names)

    @property
    def observation_names(self) -> tuple[str, ...]:
        return (*self.sampled.observation_names, *self._revealed_names)

    def reset(self, key: Array) -> tuple[Any, TimeStep]:
        return self._with_oracle(*self.sampled.reset(key))

    def step(self, state: Any, action: ArrayLike) -> tuple[Any, TimeStep]:
        return self._with_oracle(*self.sampled.step(state, action))

    def with_draws(self, distributions: Mapping[str, Distribution]) -> Self:
        return self._replaced(sampled=self.sampled.with_draws(distributions))

    def unobserved(self, *, noise: bool) -> Environment:
        return (self.sampled if noise else self.env).unobserved(noise=noise)

    @property
    def _revealed(self) -> dict[str, float]:
        """The reference width of each parameter that the observation shows."""
        if not self.oracle:
            return {}
        specs = self.model.parameter_specs()
        return {name: specs[name].w_ref for name, _ in self.draws}

    @property
    def _revealed_names(self) -> tuple[str, ...]:
        return tuple(f"offset of {name}" for name in self._revealed)

    def _with_oracle(self, state: Any, outcome: TimeStep) -> tuple[Any, TimeStep]:
        if shown := [state.offsets[name] / width for name, width in self._revealed.items()]:
            outcome = replace(outcome, observation=jnp.hstack([outcome.observation, *shown]))
        return state, outcome
