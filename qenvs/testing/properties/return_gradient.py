"""The gradient of `expected_return`, on a few steps of an episode."""

import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from jax import Array

import qenvs
from qenvs import keys
from qenvs.envs.episode import EpisodeState
from qenvs.testing import needs, single_steps, statistics
from qenvs.testing.budget import TooMuchWork, compiled
from qenvs.testing.property import DEFAULT, Sampling, drawing, holds
from qenvs.testing.pytrees import at, copies, in_batches, with_fields
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, episode_keys, per_task
from qenvs.wrappers import Wrapper

_STEPS = 2  # the fewest in which a reward can rest on an earlier step's outcome
_PAIR = 2  # episodes of a call: the fewest in which one has a baseline from another
_ROUNDING, _MONITORED = 1e-12, 2e-3


class _Window(Wrapper):
    """A few steps from `start`. The episode with the key `first` replays row 0 of `records`."""

    start: EpisodeState
    records: dict[str, Array]
    first: Array
    steps: int = eqx.field(static=True)

    @property
    def horizon(self) -> int:
        return self.steps

    def reset(self, key: Array, draws: Any = None) -> tuple[Any, Any]:
        return with_fields(self.start, key=key), self.env.reset(key)[1]

    def step(self, state: Any, action: Any) -> tuple[Any, Any]:
        place = jnp.where((state.key == self.first).all(), 0, -1), state.step - self.start.step
        return single_steps.replayed(self.env, state, action, at(self.records, place))


def _is_continuous(tested: TaskUnderTest) -> np.ndarray:
    return np.array([c.values is None and c.low < c.high for c in tested.task.channels])


def _continuous_controls(tested: TaskUnderTest) -> str | None:
    return None if _is_continuous(tested).any() else "no control is continuous"


def _can_list(tested: TaskUnderTest) -> bool:
    if tested.task.model.monitors or tested.is_circuit or needs.dense_operators(tested):
        return False
    return single_steps.has_few_records(tested, math.isqrt(single_steps.most_records(tested)))


def _episode_work(tested: TaskUnderTest) -> float:
    """A drawn episode takes two values and a gradient, which costs four."""
    return 0 if _can_list(tested) else 6 * _STEPS * tested.cost


@holds(
    "return-gradient",
    drawing("pulse", "step", "seed", ends=lambda *_: st.sampled_from([True, False])),
    needs=[needs.chance, _continuous_controls, needs.a_dense_state, needs.a_gradient],
    at="drawn",
    effort=lambda _: 1 / 3,
    sampling=Sampling(_episode_work),
)
def return_gradient(
    tested: TaskUnderTest, pulse: Pulse, step: int, seed: int, episodes: int, ends: bool
) -> None:
    """The gradient of `expected_return` is, in the mean, the gradient of the mean return."""
    env, random = tested.env, np.random.default_rng(seed)
    steps = min(_STEPS, env.horizon)
    start = single_steps.midway(tested, pulse, min(step, env.horizon - steps), seed)
    # The counter may skip ahead, since only the last step pays the `final` term.
    index = env.horizon - steps if ends else start.step
    state = with_fields(start.state, step=np.asarray(index))
    low, high, is_continuous = env.action_low, env.action_high, _is_continuous(tested)
    point, other = random.uniform(low, high, (2, steps, env.action_dim))
    direction = (other - point) * is_continuous
    if _can_list(tested):
        _compare_listed(tested, state, point, 1e-6 * direction, seed)
    else:
        _compare_drawn(tested, state, point, direction, seed, episodes)


def _compare_listed(
    tested: TaskUnderTest, state: EpisodeState, point: np.ndarray, nudge: np.ndarray, seed: int
) -> None:
    """The estimate on each record, weighed by its probability, against finite differences."""
    found = single_steps.listed(tested, state, point, 4 * single_steps.most_records(tested))
    if len(found) < len(point):
        raise TooMuchWork
    records = found[-1]
    count = len(records.volumes)

    def exact(actions: np.ndarray) -> float:
        states, total = copies(state, count), np.zeros(count)
        for index, action in enumerate(actions):
            readings, each = at(records.readings, (..., index)), copies(action, count)
            states, timesteps = single_steps.stepped(tested, states, each, readings)
            total += timesteps.reward
        chances = records._replace(states=states).chances(state)
        return float(np.where(chances == 0, 0, chances * total).sum())

    chances = records.chances(state)
    episodes = _PAIR if count**_PAIR <= single_steps.most_records(tested) else 1
    rows = np.indices((count,) * episodes).reshape(episodes, -1).T
    points, runs = copies((point, episode_keys(seed, 1)[0]), len(rows))
    estimate = _estimator(tested, episodes, with_gradient=True)
    values, slopes = estimate(state, points, runs, at(records.readings, rows))
    weights, mean = chances[rows].prod(axis=1), exact(point)
    size = float(weights @ abs(values))
    if not abs(weights @ values - mean) <= 1e-8 * size + _ROUNDING:
        raise AssertionError(f"Its mean is {weights @ values:.9g}, but the return's is {mean:.9g}.")
    forward, backward = (sign * (exact(point + sign * nudge) - mean) for sign in (1, -1))
    terms = weights[:, None, None] * slopes * nudge
    slack = abs(forward - backward) + 1e-5 * abs(terms).sum() + _ROUNDING * (1 + size)
    if not abs(terms.sum() - (forward + backward) / 2) <= slack:
        raise AssertionError(
            f"Over all {count} records the gradient predicts a change of {terms.sum():.6g}, but "
            f"the mean return changes by {(forward + backward) / 2:.6g}."
        )


def _compare_drawn(
    tested: TaskUnderTest, state: Any, point: np.ndarray, line: np.ndarray, seed: int, episodes: int
) -> None:
    """The mean slope at a uniform point of a line is the rise along it, however long the line."""
    runs = episode_keys(seed, episodes // _PAIR)
    along = np.random.default_rng(seed).uniform(size=(len(runs), 1, 1))
    _, slopes = _estimator(tested, _PAIR, with_gradient=True)(state, point + along * line, runs, {})
    value = _estimator(tested, _PAIR, with_gradient=False)
    first, last = (value(state, copies(end, len(runs)), runs, {}) for end in (point, point + line))
    predicted, rise = (slopes * line).sum(axis=(1, 2)), last - first
    # No bound on an estimate is known, so this span is the sample's. It covers the returns too,
    # whose size limits what outcomes that are too rare to be drawn can add.
    scale = float(abs(np.concatenate([first, last])).max())
    span = float(np.ptp(predicted - rise)) + 2 * scale
    limit = statistics.allowed_by_sample((predicted - rise).var(ddof=1), span, len(runs))
    limit += _MONITORED * scale + _ROUNDING
    if not abs(predicted.mean() - rise.mean()) <= limit:
        raise AssertionError(
            f"Over {episodes:,} episodes the gradient predicts a change of {predicted.mean():.4g}, "
            f"but the return changes by {rise.mean():.4g}. Chance explains {limit:.2g} at most."
        )


@per_task
def _estimator(tested: TaskUnderTest, episodes: int, with_gradient: bool) -> Callable[..., Any]:
    """`expected_return` from a state, for each row of some pulses, run keys and records."""

    def mean(state: EpisodeState, actions: Array, run: Array, given: dict[str, Array]) -> Array:
        window = _Window(tested.env, state, given, keys.episode_key(run, 0), len(actions))
        return qenvs.expected_return(window, actions, run, episodes)

    each = jax.vmap(jax.value_and_grad(mean, 1) if with_gradient else mean, (None, 0, 0, 0))
    program = compiled(each, DEFAULT.episodes * _episode_work(tested))
    steps = single_steps.batch_size(tested.numbers, tested.cost if _can_list(tested) else 1)
    size = max(1, steps // (2 * episodes))
    return lambda state, *rows: in_batches(functools.partial(program, state), size, *rows)
