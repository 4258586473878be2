"""The environment of a planned task."""

import math
from collections.abc import Mapping
from typing import Any, Self

import equinox as eqx
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.task import Task
from qenvs.distributions import Distribution
from qenvs.envs.base import Environment, TimeStep, real_array
from qenvs.envs.episode import Episode, EpisodeState
from qenvs.envs.fixed_draws import fixed_draws
from qenvs.envs.outcomes import Held, by_name
from qenvs.envs.replacing import with_arguments
from qenvs.envs.replay import refuse_hidden_draws
from qenvs.envs.strength import Share
from qenvs.models.base import Model
from qenvs.numerics.arrays import DynamiqsMethod


class TaskEnvironment(Environment):
    """Piecewise-constant control of a model towards a target.

    The observation is the real parts of the state or map, its imaginary parts, t / T, the
    amplitude of each filtered control, the shown draws and the shown variables.
    After `done`, `step` changes nothing and pays 0.
    """

    episode: Episode = eqx.field(static=True)
    # By parameter, the share of its planned noise that it gets, if not all. It may be traced.
    noise_shares: dict[str, Share] | None = eqx.field(default=None, kw_only=True, repr=False)
    # The scale and the shift of each control with `values`, which a wrapper sets for one step.
    errors: tuple[Array, Array] | None = eqx.field(default=None, init=False, repr=False)

    def __init__(
        self, episode: Episode, *, noise_shares: dict[str, Share] | None = None, **changes: Any
    ) -> None:
        self.episode = with_arguments(episode, **changes) if changes else episode
        self.noise_shares = noise_shares

    @classmethod
    def from_episode(cls, episode: Episode) -> Self:
        env = object.__new__(cls)
        object.__setattr__(env, "episode", episode)
        return env

    def reset(self, key: Array, draws: Any = None) -> tuple[EpisodeState, TimeStep]:
        return self.episode.reset(key, fixed_draws(self, draws), self.noise_shares)

    def draws(self, state: Any) -> dict[str, Array]:
        return {name: state.draws[name] for name in self.task.draws}

    def step(self, state: Any, action: ArrayLike) -> tuple[EpisodeState, TimeStep]:
        amplitudes = real_array(action, (self.action_dim,), "The action")
        return self.episode.step(self._own(state), amplitudes, self.noise_shares, self.errors)

    def info(self, state: Any) -> dict[str, Array]:
        return self.episode.info(self._own(state))

    @property
    def outcome_names(self) -> tuple[str, ...]:
        return self.task.outcome_names

    def outcomes(self, state: Any) -> dict[str, Array]:
        return by_name(state.record.outcomes, self.outcome_names) if self.outcome_names else {}

    def _held_outcomes(self, state: Any) -> Held:
        is_plain = type(self).outcomes is TaskEnvironment.outcomes and self.outcome_names
        return state.record.outcomes if is_plain else self.outcomes(state)

    def log_probability(self, state: Any) -> Array:
        refuse_hidden_draws(self, "log_probability")
        if not self.outcome_names:
            return super().log_probability(state)
        return state.record.log_probability

    def with_draws(self, distributions: Mapping[str, Distribution]) -> Self:
        old = self.episode
        if twice := sorted(old.draws.keys() & distributions.keys()):
            raise ValueError(
                f"{twice[0]} is already randomised, and would get the same draw twice. "
                "make(..., noise=False) leaves out a task's own noise."
            )
        draws = {**old.draws, **distributions}
        return self.from_episode(old.drawing(draws))._scaled(self.noise_shares or {})

    def unobserved(self, *, noise: bool) -> Environment:
        old = self.episode
        if noise or not (old.draws or old.errors):
            return self
        return self.from_episode(old.without_noise())

    @property
    def planned(self) -> Episode:
        return self.episode

    @property
    def task(self) -> Task:
        return self.episode.task

    @property
    def model(self) -> Model:
        return self.episode.model

    @property
    def method(self) -> DynamiqsMethod:
        """The dynamiqs method, or None for the built-in propagator."""
        return self.episode.method

    @property
    def reward(self) -> str | None:
        """The quantity whose gain is the reward; None for a reward expression."""
        return self.task.reward.name

    @property
    def horizon(self) -> int:
        return self.task.horizon

    @property
    def dt(self) -> float:
        return self.task.dt

    @property
    def duration(self) -> float:
        return self.horizon * self.dt

    @property
    def action_dim(self) -> int:
        return len(self.task.channels)

    @property
    def action_low(self) -> np.ndarray:
        return np.array([channel.low for channel in self.task.channels])

    @property
    def action_high(self) -> np.ndarray:
        return np.array([channel.high for channel in self.task.channels])

    @property
    def action_bound(self) -> float:
        return float(np.abs([self.action_low, self.action_high]).max())

    @property
    def action_values(self) -> tuple[tuple[float, ...] | None, ...]:
        return tuple(channel.values for channel in self.task.channels)

    @property
    def observation_dim(self) -> int:
        return 2 * math.prod(self.episode.engine.storage.shape) + 1 + self.appended_dim

    @property
    def observation_kind(self) -> str:
        return self.episode.engine.storage.form if self.episode.engine.is_map else "state"

    @property
    def appended_dim(self) -> int:
        return len(self.episode.filtered) + self.episode.shown.size

    @property
    def appended_names(self) -> tuple[str, ...]:
        filtered = (f"filtered {self.task.model.controls[k]}" for k in self.episode.filtered)
        return (*filtered, *self.episode.shown.names)

    @property
    def observation_names(self) -> tuple[str, ...]:
        rows, columns = self.episode.engine.storage.shape
        places = [f"{i}, {j}" if columns > 1 else i for i in range(rows) for j in range(columns)]
        entries = (f"{part}[{place}]" for part in ("real", "imag") for place in places)
        return (*entries, "t/T", *self.appended_names)

    @property
    def performance_metric(self) -> str:
        return self.task.performance_metric

    def _scaled(self, shares: Mapping[str, Share]) -> Self:
        earlier = self.noise_shares or {}
        both = earlier | {name: earlier.get(name, 1.0) * share for name, share in shares.items()}
        return self._replaced(noise_shares=both or None)

    def _own(self, state: Any) -> EpisodeState:
        own = getattr(state, "unwrapped", state)
        if not isinstance(own, EpisodeState) or own.stored.layout != self.episode.engine.storage:
            raise ValueError(
                "This state does not come from this environment's reset or step. To start from "
                "another quantum state, make it the model's initial state."
            )
        if np.ndim(own.step):
            raise ValueError("This is a batch of states; map over it with jax.vmap.")
        return own
