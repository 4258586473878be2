"""The distribution of the values of `random`."""

import functools
import math

import jax
import numpy as np
from scipy.stats import binom

from qenvs.definition.random import Choice
from qenvs.expressions.deferred import symbols_of
from qenvs.testing import leaf_keys, needs, ranks, statistics
from qenvs.testing.budget import compiled
from qenvs.testing.property import Sampling, drawing, holds
from qenvs.testing.pytrees import in_batches
from qenvs.testing.task_under_test import TaskUnderTest, episode_keys

_NUMBER_WORK = 2_000  # of drawing a number and ranking it
_BATCH, _BATCH_NUMBERS = 2_048, 1_000_000
_MOST_COLUMNS = 24  # that are compared in pairs
_sampled = functools.partial(
    holds, examples=drawing("seed"), needs=[needs.draws], effort=lambda _: 1 / 6
)


def _size(tested: TaskUnderTest) -> int:
    draws = tested.task.draws.values()
    return sum(len(d.choice) if isinstance(d, Choice) else math.prod(d.shape) for d in draws)


def _episode_work(tested: TaskUnderTest) -> float:
    return _NUMBER_WORK * _size(tested)


def _sample(tested: TaskUnderTest, keys: np.ndarray) -> dict[str, np.ndarray]:
    each = jax.vmap(lambda key: tested.env.draws(tested.env.reset(key)[0]))
    program = tested.once("random", lambda: compiled(each))
    return in_batches(program, min(_BATCH, 1 + _BATCH_NUMBERS // _size(tested)), keys)


@_sampled("random", sampling=Sampling(_episode_work, times=8))
def distribution(tested: TaskUnderTest, seed: int, episodes: int) -> None:
    """Each entry of `random` has its distribution, given the earlier ones. Kets and unitaries
    follow the Haar measure, in their phases too."""
    values, random = _sample(tested, episode_keys(seed, episodes)), np.random.default_rng([seed, 1])
    for name, draw in tested.task.draws.items():
        for label, found in ranks.of_draw(name, draw, values, random).items():
            statistics.assert_uniform(found, label[0].upper() + label[1:] if draw.shape else label)
        if isinstance(draw, Choice) and draw.values and not symbols_of(*draw.weights or ()):
            _compare_shares(name, draw, values[name])


def _compare_shares(name: str, draw: Choice, found: np.ndarray) -> None:
    """A rare choice moves the ranks too little to show there."""
    options, places = np.unique(draw.values, return_inverse=True)
    weights = np.bincount(places, None if draw.weights is None else np.array(draw.weights).real)
    chosen = np.searchsorted((options[1:] + options[:-1]) / 2, found)
    shares = np.bincount(chosen, minlength=len(options)) / len(found)
    for option, share, chance in zip(options, shares, weights / weights.sum(), strict=True):
        law, count = binom(len(found), chance), round(share * len(found))
        if min(law.cdf(count), law.sf(count - 1)) < statistics.FALSE_ALARM / 2:
            raise AssertionError(
                f"{name} is {option:g} in a share {share:.4g} of {len(found):,} episodes, but "
                f"that has the probability {chance:.4g}."
            )


@_sampled("random-noise", sampling=Sampling(_episode_work), at="defaults")
def independence(tested: TaskUnderTest, seed: int, episodes: int) -> None:
    """The entries of `random` are independent of each other, of those of other episodes, and of
    every other draw."""
    keys, others = leaf_keys.of_a_run(tested, seed, episodes, 0, but=("draw ",))
    values, random = _sample(tested, keys), np.random.default_rng([seed, 1])
    found: statistics.Columns = {}
    for name, draw in tested.task.draws.items():
        # Only a draw's first two ranks, a phase and a size, are independent.
        listed = list(ranks.of_draw(name, draw, values, random).items())
        found.update(listed[: min(2, math.prod(draw.shape))])
    columns = statistics.some_of(found, _MOST_COLUMNS, seed)
    statistics.assert_independent(columns)
    statistics.assert_fresh(columns, others)
