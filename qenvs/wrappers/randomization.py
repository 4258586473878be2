"""Domain randomisation: model parameters that differ from one episode to the next."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.parameters import is_traced
from qenvs.distributions import Distribution
from qenvs.envs.base import Environment, TimeStep, required
from qenvs.envs.fixed_draws import passed_on
from qenvs.envs.strength import checked_share
from qenvs.models.base import Model
from qenvs.wrappers.base import Wrapper, constant_strength, distribution, flag
from qenvs.wrappers.scaling import with_parameter_share


class _Draws(tuple):
    read: Callable[[Any], dict[str, Array]]

    def __call__(self, state: Any) -> dict[str, Array]:
        return self.read(state)


class ParameterRandomization(Wrapper):
    """Adds a drawn offset to each named parameter at every reset; `state.offsets` holds them.

    A drift is sampled anew at the start of each step.

    Args:
        env: An environment built on a model. `model` stays the nominal one.
        distributions: The distribution of the offset, by parameter name.
        strength: Multiplies the widths. It may be traced, and must then lie in [0, 1], since steps
            are planned for the widths as given.
        oracle: End the observation with each offset over its parameter's reference width, in the
            order given. Only a spec's shown draws come later.
    """

    sampled: Environment = eqx.field(repr=False)
    distributions: tuple[tuple[str, Distribution], ...] = eqx.field(static=True)
    strength: float | None = eqx.field(static=True)  # None if it was traced
    oracle: bool = eqx.field(static=True)

    def __init__(
        self,
        env: Environment,
        distributions: Mapping[str, Distribution],
        *,
        strength: ArrayLike = 1.0,
        oracle: bool = False,
    ) -> None:
        if not isinstance(distributions, Mapping):
            raise TypeError(
                f"Give a distribution for each parameter's name, not {distributions!r}."
            )
        self.env, self.oracle = required(env), flag(oracle, "oracle")
        self.strength = None if is_traced(strength) else constant_strength(strength)
        self.distributions = tuple(
            (name, distribution(d, name)) for name, d in distributions.items()
        )
        if self.strength is None:
            share, widest = checked_share(strength), env.with_draws(dict(self.distributions))
            self.sampled = with_parameter_share(widest, distributions.keys(), share)
        else:
            scaled = {name: d.scaled(self.strength) for name, d in self.distributions}
            self.sampled = env.with_draws(scaled)
        for name, width in self._revealed.items():
            if not width > 0:
                raise ValueError(f"oracle=True divides by the w_ref of {name}, which is {width}.")

    def __setstate__(self, fields: dict[str, Any]) -> None:
        renamed = {"draws": "distributions"}  # in a pickle from before `draws` was a method
        vars(self).update({renamed.get(name, name): value for name, value in fields.items()})

    @property
    def draws(self) -> "_Draws":  # type: ignore[override]
        """Called with a state, as in every environment; it also lists `distributions`."""
        listed = _Draws(self.distributions)
        listed.read = self.sampled.draws
        return listed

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
        return self._with_revealed(self.sampled.appended_names)

    @property
    def observation_names(self) -> tuple[str, ...]:
        return self._with_revealed(self.sampled.observation_names)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """Those that it draws."""
        return tuple(name for name, _ in self.distributions)

    @property
    def oracle_names(self) -> tuple[str, ...]:
        """Those whose offsets the observation shows."""
        return tuple(self._revealed)

    def episode_model(self, state: Any) -> Model:
        """The model with the parameters that the episode of `state` has drawn."""
        nominal = self.model.parameter_values()
        drawn = {name: nominal[name] + offset for name, offset in state.offsets.items()}
        return self.model.with_parameters(**drawn)

    def reset(self, key: Array, draws: Any = None) -> tuple[Any, TimeStep]:
        return self._with_oracle(*self.sampled.reset(key, **passed_on(draws)))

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
        return {name: specs[name].w_ref for name, _ in self.distributions}

    def _oracle_place(self, length: int) -> int:
        return length - (self.planned.shown.size if self.planned else 0)

    def _with_revealed(self, names: tuple[str, ...]) -> tuple[str, ...]:
        at = self._oracle_place(len(names))
        return (*names[:at], *(f"offset of {name}" for name in self._revealed), *names[at:])

    def _with_oracle(self, state: Any, outcome: TimeStep) -> tuple[Any, TimeStep]:
        if shown := [state.offsets[name] / width for name, width in self._revealed.items()]:
            seen, at = outcome.observation, self._oracle_place(len(outcome.observation))
            outcome = replace(outcome, observation=jnp.hstack([seen[:at], *shown, seen[at:]]))
        return state, outcome
