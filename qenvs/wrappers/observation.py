"""What an experiment would see of an environment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.boundary import shown_outcome
from qenvs.definition.unravelling import wrong_mode
from qenvs.distributions import Distribution
from qenvs.envs.base import Environment, TimeStep, real_array, required
from qenvs.envs.fixed_draws import fixed_draws, passed_on
from qenvs.envs.likelihood import ShotLikelihood
from qenvs.measurement.binomial import shot_count
from qenvs.measurement.instrument import Instrument
from qenvs.measurement.multinomial import SAMPLERS
from qenvs.measurement.reward import RewardEstimator
from qenvs.numerics.arrays import QArrayLike
from qenvs.numerics.estimates import with_derivative_of
from qenvs.numerics.kernels import constant
from qenvs.support.suggest import suggestion
from qenvs.wrappers._history import History
from qenvs.wrappers.base import Wrapper, WrapperState, flag

MODES = ("state", "expectations", "correlations", "time", "record")
MEASURING = ("expectations", "correlations")
COSTS = ("shots_used", "clip_fraction")  # all that `info` keeps in a partial mode


class ObservationModel(Wrapper):
    """Shows the state, expectation values, those and correlations, a record, or the time alone.

    With `shots`, each value is the mean eigenvalue over that many measurements, which do not
    disturb the state. Its variance is (⟨O²⟩ − ⟨O⟩²) / shots, and its gradient is 0. Outside the
    "state" mode `info` holds costs alone, unless `diagnostics` adds the exact values.

    Args:
        env: The environment to observe.
        observation: "state", "expectations", "correlations", "record" or "time". Outside the
            first, t / T follows the measured values.
        shots: Measurements for each value; None gives exact values.
        diagnostics: Put the exact `env.info(state)` in `info["diagnostics"]`.
        observables: The names to measure; the task's default ones if omitted.
        probes: For a gate, the input states on which each observable is measured.
        reward_shots: Measurements for each setting of an unbiased estimate of the reward.
        readout_error: The chance of a wrong reading, or a confusion matrix.
        share_shots: Read observables that can be measured together from the same shots.
        history: How many steps a record shows, newest first: each one's outcomes, then its
            commanded controls. 1 if omitted.
        delay: How many steps late the outcomes of a record arrive. 0 if omitted.
        sampler: "default", or "fast": other draws from the same distribution, for a seed.
    """

    observation: str = eqx.field(static=True)
    shots: int | None = eqx.field(static=True)
    with_diagnostics: bool = eqx.field(static=True)
    instrument: Instrument | None = eqx.field(static=True, repr=False)
    reward_estimator: RewardEstimator | None = eqx.field(static=True, repr=False)
    history: History | None = eqx.field(static=True, default=None)
    # Set only inside `expected_return`, which needs the derivatives of the draws.
    scores_reward: bool = eqx.field(static=True, default=False, repr=False)
    scores_shots: bool = eqx.field(static=True, default=False, repr=False)

    def __init__(
        self,
        env: Environment,
        observation: str = "state",
        shots: int | None = None,
        diagnostics: bool = False,
        observables: Sequence[str] | None = None,
        *,
        probes: Any = None,
        reward_shots: int | None = None,
        readout_error: Any = None,
        share_shots: bool = False,
        history: int | None = None,
        delay: int | None = None,
        sampler: str = "default",
    ) -> None:
        if observation not in MODES:
            hint = suggestion(observation, MODES, "The modes are")
            raise ValueError(f"There is no observation mode {observation!r}. {hint}")
        if sampler not in SAMPLERS:
            hint = suggestion(sampler, SAMPLERS, "The samplers are")
            raise ValueError(f"There is no sampler {sampler!r}. {hint}")
        self.env, self.observation = required(env), observation
        if env.planned and env.planned.task.trajectories and (fault := wrong_mode(observation)):
            raise ValueError(fault)
        self.with_diagnostics = flag(diagnostics, "diagnostics")
        self.shots = None if shots is None else shot_count(shots, "shots")
        if observables is not None:
            observables = (observables,) if isinstance(observables, str) else tuple(observables)
        options = {"shots": shots, "observables": observables, "probes": probes}
        options |= {"readout_error": readout_error}
        options |= {"share_shots": flag(share_shots, "share_shots") or None}
        given = [name for name, value in options.items() if value is not None]
        if given and observation not in MEASURING:
            raise ValueError(
                f'{given[0]} needs observation="expectations" or "correlations"; '
                f"{observation!r} measures nothing."
            )
        if (history, delay) != (None, None) and observation != "record":
            name = "delay" if history is None else "history"
            raise ValueError(f'{name} needs observation="record"; {observation!r} has no past.')
        if env.outcome_names and (shots, reward_shots) != (None, None):
            raise ValueError(
                f"{'reward_shots' if shots is None else 'shots'} repeat an experiment, and this "
                f"task measures {env.outcome_names[0]}, so each repetition would end in another "
                'state. Use observation="record", or add a weak `measure` stage.'
            )
        self.history = History.of(history, delay) if observation == "record" else None
        holds_back = observation == "time" or (self.history and self.history.delay)
        if holds_back and env.planned and (leak := shown_outcome(env.planned.task)):
            what = 'The observation mode "time"' if observation == "time" else "A delay"
            raise ValueError(
                f'{what} holds outcomes back, but {leak}. Use observation="record" with no '
                "delay, or hide the variable."
            )
        self.instrument = self.reward_estimator = None
        self.scores_reward = self.scores_shots = False
        if observation in MEASURING:
            design = (observables, observation == "correlations", self.shots, probes, readout_error)
            self.instrument = Instrument(_source(env), *design, share_shots, sampler)
        if reward_shots is not None:
            if env.planned is None:
                raise TypeError(f"reward_shots cannot tell what {type(env).__name__} rewards.")
            count = shot_count(reward_shots, "reward_shots")
            self.reward_estimator = RewardEstimator(env.planned, count, sampler)

    @property
    def observable_names(self) -> tuple[str, ...]:
        """What is measured, in the order of the observation."""
        return self.instrument.names if self.instrument else ()

    @property
    def shots_per_step(self) -> int:
        """The cost of one observation; an episode of H steps has H + 1."""
        return self._own_cost + getattr(self.env, "shots_per_step", 0)

    @property
    def observation_dim(self) -> int:
        if self.observation == "state":
            return self.env.observation_dim
        recorded = self.history.size(self.env) if self.history else 0
        return (self.instrument.size if self.instrument else recorded) + 1 + self.appended_dim

    @property
    def observation_names(self) -> tuple[str, ...]:
        if self.observation == "state":
            return self.env.observation_names
        recorded = self.history.names(self.env) if self.history else ()
        measured = self.instrument.entry_names if self.instrument else recorded
        return (*measured, "t/T", *self.appended_names)

    def outcome_probabilities(self, qstate: QArrayLike) -> list[Array]:
        """For each measured observable, the Born probabilities of its eigenvalues, rising.

        `qstate` is a ket or a density matrix. For a gate, give `env.evolved_state` of its map.
        """
        if self.instrument is None:
            raise ValueError(f"The observation {self.observation!r} measures nothing.")
        return self.instrument.probabilities(qstate)

    def reset(self, key: Array, draws: Any = None) -> tuple[Any, TimeStep]:
        return self._reset(key, fixed_draws(self, draws))

    @eqx.filter_jit
    def _reset(self, key: Array, draws: dict[str, Array]) -> tuple[Any, TimeStep]:
        state, outcome = self.env.reset(key, **passed_on(draws))
        own: dict[str, Any] = self.history.empty(self.env) if self.history else {}
        of_reward = constant(0)
        if self.reward_estimator is not None:
            estimates, of_reward = self.reward_estimator(state)
            own["score"] = self.reward_estimator.episode.score(state, estimates)
        return self._observed(state, outcome, own, constant(0), of_reward, is_new=True)

    def step(self, state: Any, action: ArrayLike) -> tuple[Any, TimeStep]:
        return self._step(state, real_array(action, (self.action_dim,), "The action"))

    def inner_state(self, state: Any) -> Any:
        return state.inner if self.reward_estimator or self.history or self.scores_shots else state

    def with_draws(self, distributions: Mapping[str, Distribution]) -> Self:
        # Draws can reach more of the space.
        return super().with_draws(distributions)._replanned()

    def unobserved(self, *, noise: bool) -> Environment:
        return self.env.unobserved(noise=noise)

    def _replanned(self) -> Self:
        """With its measurements planned again, for the task that is now inside."""
        instrument, estimator = self.instrument, self.reward_estimator
        return self._replaced(
            instrument=instrument and Instrument(self.episode, *instrument.options),
            reward_estimator=estimator
            and RewardEstimator(self.episode, estimator.shots, estimator.sampler),
        )

    def _scoring(self, shots: bool, is_reward_transformed: bool) -> Self:
        """With what the score-function estimator of `expected_return` needs."""
        of_observations = shots and self.shots is not None
        of_rewards = is_reward_transformed and self.reward_estimator is not None
        return self._replaced(
            scores_reward=not is_reward_transformed, scores_shots=of_observations or of_rewards
        )

    @eqx.filter_jit
    def _step(self, state: Any, action: Array) -> tuple[Any, TimeStep]:
        before = self.inner_state(state)
        after, outcome = self.env.step(before, action)
        moved = after.step != before.step
        own: dict[str, Any] = (
            self.history.extended(state.own, self.env, after, action, moved) if self.history else {}
        )
        of_reward = constant(0)
        if (estimator := self.reward_estimator) is not None:
            estimates, of_reward = estimator(after)
            own["score"], paid = estimator.episode.pay(before, after, state.own["score"], estimates)
            # The estimate's mean is the exact reward, so only a function of it needs a likelihood.
            paid = with_derivative_of(outcome.reward, paid) if self.scores_reward else paid
            outcome = replace(outcome, reward=paid)
        earlier = sum(state.own["likelihood"]) if self.scores_shots else 0
        return self._observed(after, outcome, own, earlier, of_reward, is_new=moved)

    @property
    def _own_cost(self) -> int:
        return sum(part.cost for part in (self.instrument, self.reward_estimator) if part)

    def _observed(
        self, state: Any, outcome: TimeStep, own: dict, earlier: Any, of_reward: Array, is_new: Any
    ) -> tuple[Any, TimeStep]:
        """`earlier` and `of_reward` are the log-likelihoods of the shots drawn so far."""
        measured = [self.history.shown(own)] if self.history else []
        newest = constant(0) if self.scores_reward else of_reward
        if self.instrument and self.shots and self.scores_shots:
            entries, of_entries = self.instrument.scored(state)
            measured, newest = [entries], newest + of_entries
        elif self.instrument:
            measured = [self.instrument(state)]
        if self.scores_shots:
            own = own | {"likelihood": ShotLikelihood(earlier, newest)}
        observation, info = outcome.observation, dict(outcome.info)
        if self.observation != "state":
            appended = [observation[-self.appended_dim :]] if self.appended_dim else []
            observation = jnp.hstack([*measured, self.env.elapsed(state), *appended])
            info = {name: value for name, value in info.items() if name in COSTS}
        if self.observation != "state" or self.reward_estimator:
            cost = jnp.asarray(self._own_cost, int)
            info["shots_used"] = info.get("shots_used", 0) + jnp.where(is_new, cost, 0)
        if self.with_diagnostics:
            info["diagnostics"] = self.env.info(state)
        seen = TimeStep(observation, outcome.reward, outcome.done, info)
        return WrapperState(state, own) if own else state, seen


def _source(env: Environment) -> Any:
    source = env.planned or getattr(env, "model", None)
    if source is None:
        raise TypeError(f"{type(env).__name__} has no model, so it has no observables to measure.")
    return source
