"""The gradient of `expected_return`, on a few steps of an episode."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from jax import Array

import qenvs
from qenvs import keys
from qenvs.testing import enumeration, needs, staged_setups, statistics
from qenvs.testing.dense.work import TooMuchWork
from qenvs.testing.property import Profile, holds
from qenvs.testing.task_under_test import Pulse, TaskUnderTest, at, episode_keys
from qenvs.wrappers import Wrapper

_STEPS = 2  # the fewest in which a reward can rest on an earlier step's outcome
_PAIR = 2  # episodes of a call: the fewest in which one has a baseline from another
_ROUNDING, _MONITORED = 1e-12, 2e-3


class _Window(Wrapper):
    """A few steps from `start`. The episode with the key `first` replays row 0 of `records`."""

    start: Any
    records: dict[str, Array]
    first: Array
    steps: int = eqx.field(static=True)

    @property
    def horizon(self) -> int:
        return self.steps

    def reset(self, key: Array, draws: Any = None) -> tuple[Any, Any]:
        return staged_setups.with_fields(self.start, key=key), self.env.reset(key)[1]

    def step(self, state: Any, action: Any) -> tuple[Any, Any]:
        place = jnp.where((state.key == self.first).all(), 0, -1), state.step - self.start.step
        return staged_setups.replayed(self.env, state, action, at(self.records, place))


def _is_continuous(tested: TaskUnderTest) -> np.ndarray:
    return np.array([c.values is None and c.low < c.high for c in tested.task.channels])


def _continuous_controls(tested: TaskUnderTest) -> str | None:
    return None if _is_continuous(tested).any() else "no control is continuous"


_few_records = staged_setups.affordable(
    "too many", lambda tested, step, _: step.records(int(enumeration.most_records(tested) ** 0.5))
)


def _can_list(tested: TaskUnderTest) -> bool:
    return not (tested.task.model.monitors or needs.dense_operators(tested) or _few_records(tested))


def _examples(tested: TaskUnderTest, profile: Profile, seed: int) -> dict[str, st.SearchStrategy]:
    drawn = staged_setups.sampled_examples(tested, profile, seed)
    return drawn | {"ends": st.sampled_from([True, False])}


@holds(
    "return-gradient",
    _examples,
    needs=[
        needs.outcomes,
        _continuous_controls,
        needs.a_dense_state,
        staged_setups.can_be_sampled,
        needs.a_gradient,
    ],
    at="drawn",
    effort=staged_setups.effort,
)
@staged_setups.within_bounds
def return_gradient(
    tested: TaskUnderTest, pulse: Pulse, step: int, seed: int, episodes: int, ends: bool
) -> None:
    """The gradient of `expected_return` is, in the mean, the gradient of the mean return."""
    env, random = tested.env, np.random.default_rng(seed)
    steps = min(_STEPS, env.horizon)
    start = staged_setups.start_at(tested, pulse, min(step, env.horizon - steps), seed)
    # The counter may skip ahead, since only the last step pays the `final` term.
    index = env.horizon - steps if ends else start.step
    state = staged_setups.with_fields(start.state, step=np.asarray(index))
    low, high, is_continuous = env.action_low, env.action_high, _is_continuous(tested)
    point, other = random.uniform(low, high, (2, steps, env.action_dim))
    direction = (other - point) * is_continuous
    if _can_list(tested):
        _compare_listed(tested, state, point, 1e-6 * direction, seed)
    else:
        _compare_drawn(tested, state, point, direction, seed, episodes)


def _compare_listed(
    tested: TaskUnderTest, state: Any, point: np.ndarray, nudge: np.ndarray, seed: int
) -> None:
    """The estimate on each record, weighed by its probability, against finite differences."""
    found = enumeration.listed(tested, state, point, 4 * enumeration.most_records(tested))
    if len(found) < len(point):
        raise TooMuchWork
    records = found[-1]
    count = len(records.volumes)

    def exact(actions: np.ndarray) -> float:
        states, total = staged_setups.copies(state, count), np.zeros(count)
        for index, action in enumerate(actions):
            readings, each = at(records.readings, (..., index)), staged_setups.copies(action, count)
            states, timesteps = staged_setups.stepped(tested, states, each, readings)
            total += timesteps.reward
        chances = enumeration.chances(state, states, records.volumes)
        return float(np.where(chances == 0, 0, chances * total).sum())

    chances = enumeration.chances(state, records.states, records.volumes)
    episodes = _PAIR if count**_PAIR <= enumeration.most_records(tested) else 1
    rows = np.indices((count,) * episodes).reshape(episodes, -1).T
    points, runs = staged_setups.copies((point, episode_keys(seed, 1)[0]), len(rows))
    values, slopes = _estimates(tested, state, points, runs, at(records.readings, rows), episodes)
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
    (first, _), (_, slopes), (last, _) = (
        _estimates(tested, state, point + share * line, runs, {}, _PAIR)
        for share in (0 * along, along, 0 * along + 1)
    )
    predicted, rise = (slopes * line).sum(axis=(1, 2)), last - first
    # No bound on an estimate is known, so this span is the sample's. It covers the returns too,
    # whose size limits what outcomes that are too rare to be drawn can add.
    scale = float(abs(np.concatenate([first, last])).max())
    span = float(np.ptp(predicted - rise)) + 2 * scale
    limit = statistics.allowed_by_sample(predicted - rise, span) + _MONITORED * scale + _ROUNDING
    if not abs(predicted.mean() - rise.mean()) <= limit:
        raise AssertionError(
            f"Over {episodes:,} episodes the gradient predicts a change of {predicted.mean():.4g}, "
            f"but the return changes by {rise.mean():.4g}. Chance explains {limit:.2g} at most."
        )


def _estimates(
    tested: TaskUnderTest,
    state: Any,
    points: np.ndarray,
    runs: np.ndarray,
    records: dict[str, np.ndarray],
    episodes: int,
) -> tuple[np.ndarray, np.ndarray]:
    """`expected_return` and its gradient, for each row of `points`, `runs` and `records`."""

    def mean(state: Any, actions: Array, run: Array, given: dict[str, Array]) -> Array:
        window = _Window(tested.env, state, given, keys.episode_key(run, 0), len(actions))
        return qenvs.expected_return(window, actions, run, episodes)

    program = tested.once(
        ("expected_return", episodes),
        lambda: jax.jit(jax.vmap(jax.value_and_grad(mean, 1), (None, 0, 0, 0))),
    )
    size = max(1, staged_setups.batch_size(tested) // (2 * episodes))
    rows = (points, runs, records)
    return staged_setups.in_batches(functools.partial(program, state), rows, size)
