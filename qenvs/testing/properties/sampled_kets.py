"""Sampled trajectories against the density matrix, over the first steps of an episode."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.unravelling import unravelling_faults
from qenvs.envs.likelihood import log_likelihood
from qenvs.envs.loop import Transition, run_steps
from qenvs.envs.replay import replaying
from qenvs.envs.task import TaskEnvironment
from qenvs.testing import needs, single_steps, statistics
from qenvs.testing.budget import WORK, compiled, work_of
from qenvs.testing.property import Sampling, drawing, holds
from qenvs.testing.pytrees import in_batches, require, with_fields
from qenvs.testing.task_under_test import Named, Pulse, TaskUnderTest, episode_keys, per_task

_STEPS, _BATCH, _MOST_RECORDS, _MOST_PAIRED = 3, 256, 256, 8
_MIXED_QUBITS, _MIXED_STAGES = 7, 64  # the most of a circuit that gets a density matrix
_ROUNDING, _MONITORED = 1e-7, 4e-3
_SLOPE = "the return's derivative"


class _Sample(NamedTuple):
    """It has a row for each episode."""

    values: dict[str, np.ndarray]  # the return, and the last `info`
    outcomes: dict[str, np.ndarray]  # with a column for each step
    slope: np.ndarray  # of the return, with the draws held
    score: np.ndarray  # the slope of the draws' log-likelihood
    log_probability: np.ndarray


@per_task
def _sampled(tested: TaskUnderTest) -> TaskEnvironment:
    return tested.env.from_episode(tested.episode.sampling(True))


def _can_be_sampled(tested: TaskUnderTest) -> str | None:
    if not tested.is_open:
        return "the state is never mixed"
    allowed = replace(tested.task, trajectories=True)
    if next(unravelling_faults(allowed), None):
        return "the task does not allow trajectories"
    return None


@per_task
def _episode_work(tested: TaskUnderTest) -> float:
    env = _sampled(tested)
    state = jax.eval_shape(env.reset, episode_keys(0, 1)[0])[0]
    return 3 * _STEPS * work_of(jax.make_jaxpr(env.step)(state, env.action_high))


@per_task
def _mixed(tested: TaskUnderTest) -> TaskUnderTest:
    return TaskUnderTest(lambda: tested.env.from_episode(tested.episode.sampling(False)), {})


def _can_be_mixed(tested: TaskUnderTest) -> str | None:
    if not tested.hides_draws:
        return "the state is never mixed"
    if len(tested.space.sites) > _MIXED_QUBITS or len(tested.task.stages) > _MIXED_STAGES:
        return "the circuit is too large for a density matrix; `mean-state` tests its hidden draws"
    return None


@holds(
    "trajectories",
    drawing("pulse", "seed"),
    needs=[_can_be_mixed],
    effort=lambda _: 1 / 6,
    sampling=Sampling(lambda tested: _episode_work(_mixed(tested))),
)
def _of_a_circuit(tested: TaskUnderTest, **example: Any) -> None:
    """A tableau gives the density matrix's mean return, `info` and gradient, and its means and
    correlations of the outcomes."""
    trajectories.test(_mixed(tested), **example)


@holds(
    "trajectories",
    drawing("pulse", "seed"),
    needs=[_can_be_sampled],
    at="drawn",
    effort=lambda _: 1 / 6,
    sampling=Sampling(_episode_work),
    on_a_tableau=_of_a_circuit,
)
def trajectories(tested: TaskUnderTest, pulse: Pulse, seed: int, episodes: int) -> None:
    """Sampled trajectories give the density matrix's mean return, `info` and gradient, and its
    means and correlations of the outcomes."""
    env, keys = tested.env, episode_keys(seed, 2 * episodes)
    actions = np.clip(np.resize(pulse, (min(_STEPS, env.horizon), env.action_dim)), *_limits(env))
    towards = np.random.default_rng(seed).uniform(*_limits(env), actions.shape)
    play = functools.partial(_play, tested, actions, towards - actions)
    sampled = play(True, keys[:episodes], {})
    records = _distinct_records(tested, sampled)
    if records is None:
        count = int(np.clip(WORK / (3 * _STEPS * tested.cost), _BATCH, episodes))
        exact, weights = play(False, keys[episodes:][:count], {}), np.full(count, 1 / count)
    else:  # each record is replayed once, so this side has no noise
        exact = play(False, keys[: len(next(iter(records.values()), [0]))], records)
        weights = np.exp(exact.log_probability)
        unseen, most = 1 - weights.sum(), (35 + len(weights)) / episodes * 2
        require(unseen <= most, f"Records with a total chance of {unseen:.3g} never occur.")
    baseline = float(weights @ exact.values["return"])
    expected = _statistics(exact, baseline)
    for name, found in _statistics(sampled, baseline).items():
        both = np.concatenate([found, expected[name]])
        # No bound is known, so the sample's size stands for what is too rare to be drawn.
        span = float(np.ptp(both) + abs(both).max())
        if name == _SLOPE:
            span += float(abs(exact.values["return"]).max())
        slack = span * (_MONITORED if tested.task.model.monitors else _ROUNDING) + 1e-12
        if records is None:
            slack += statistics.allowed_by_sample(expected[name].var(ddof=1), span, len(weights))
        else:
            slack += span * abs(1 - weights.sum())
        statistics.assert_mean(found, float(weights @ expected[name]), span, slack, name)


def _limits(env: TaskEnvironment) -> tuple[np.ndarray, np.ndarray]:
    return env.action_low, env.action_high


def _distinct_records(tested: TaskUnderTest, sample: _Sample) -> Named | None:
    """None unless they are few, and are all that is random with a density matrix."""
    is_weak = any(stage.noise is not None for stage in single_steps.measures(tested))
    if is_weak or tested.task.draws or tested.task.model.monitors:
        return None
    if not sample.outcomes:
        return {}
    distinct = np.unique(np.stack(list(sample.outcomes.values()), axis=1), axis=0)
    named = dict(zip(sample.outcomes, distinct.swapaxes(0, 1), strict=True))
    return named if len(distinct) <= _MOST_RECORDS else None


def _statistics(sample: _Sample, baseline: float) -> dict[str, np.ndarray]:
    readings = {
        f"{name} in step {step + 1}": column
        for name, rows in sample.outcomes.items()
        for step, column in enumerate(rows.T)
    }
    pairs = itertools.combinations_with_replacement(list(readings.items())[:_MOST_PAIRED], 2)
    products = {f"the product of {a} and {b}": x * y for (a, x), (b, y) in pairs}
    slopes = sample.slope + (sample.values["return"] - baseline) * sample.score
    return sample.values | readings | products | {_SLOPE: slopes}


def _play(
    tested: TaskUnderTest,
    actions: np.ndarray,
    direction: np.ndarray,
    is_sampled: bool,
    keys: np.ndarray,
    records: Named,
) -> _Sample:
    program = functools.partial(_program(tested, is_sampled), actions, direction)
    size = _BATCH if len(keys) >= _BATCH and (is_sampled or tested.is_small) else 4
    return in_batches(program, size, keys, records)


@per_task
def _program(tested: TaskUnderTest, is_sampled: bool) -> Callable[..., _Sample]:
    env = _sampled(tested) if is_sampled else tested.env

    def record(step: Transition) -> tuple[Array, dict[str, Array]]:
        return step.timestep.reward, env.outcomes(step.state)

    def played(actions: Array, key: Array, readings: Named) -> tuple[tuple[Array, Array], tuple]:
        # The counter skips ahead, since only the last step pays the `final` term.
        state, skipped = env.reset(key)[0], env.horizon - len(actions)
        state = with_fields(state, step=state.step + skipped)
        state = replaying(state, {name: jnp.pad(r, (skipped, 0)) for name, r in readings.items()})
        last, (rewards, outcomes), _ = run_steps(env, actions, key, record, start=(state, None))
        values = {**env.info(last), "return": rewards.sum()}
        chance = 0.0 if is_sampled else env.log_probability(last)
        return (rewards.sum(), log_likelihood(env, last, False)), (values, outcomes, chance)

    def episode(actions: Array, direction: Array, key: Array, readings: Named) -> _Sample:
        own = functools.partial(played, key=key, readings=readings)
        # The values come from the usual path, since a derivative takes its own.
        (values, outcomes, chance), slopes = own(actions)[1], (np.zeros(()), np.zeros(()))
        if not needs.a_gradient(tested):
            slopes = jax.jvp(lambda moved: own(moved)[0], [actions], [direction])[1]
        return _Sample(values, outcomes, *slopes, chance)

    return compiled(jax.vmap(episode, (None, None, 0, 0)), WORK / 8)
