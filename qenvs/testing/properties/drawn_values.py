"""The distribution of the values of `random`."""

import functools
import math
from typing import Any

import jax
import numpy as np
from hypothesis import strategies as st
from scipy.stats import binom

from qenvs.definition.random import Choice
from qenvs.expressions.deferred import symbols_of
from qenvs.testing import needs, other_leaves, ranks, staged_setups, statistics, strategies
from qenvs.testing.property import Profile, holds
from qenvs.testing.task_under_test import TaskUnderTest, episode_keys, quick_jit

_CHEAPER = 8  # a draw needs no step, so a comparison has this many times the episodes
_NUMBERS = 500  # drawn in an episode; above this a comparison has fewer episodes
_FEWEST_EPISODES, _BATCH = 256, 2_048
_MOST_COLUMNS = 24  # that are compared in pairs


def _size(tested: TaskUnderTest) -> int:
    draws = tested.task.draws.values()
    return sum(len(d.choice) if isinstance(d, Choice) else math.prod(d.shape) for d in draws)


def _few_numbers(tested: TaskUnderTest) -> str | None:
    size = _size(tested)
    return f"an episode draws {size:,} numbers" if size > 40 * _NUMBERS else None


def _examples(times: int) -> Any:
    def examples(tested: TaskUnderTest, profile: Profile, _: int) -> dict[str, st.SearchStrategy]:
        count = int(profile.episodes * min(times, _NUMBERS / _size(tested)))
        return {"seed": strategies.seeds(), "episodes": st.just(max(_FEWEST_EPISODES, count))}

    return examples


def _sample(tested: TaskUnderTest, batch: np.ndarray) -> dict[str, np.ndarray]:
    each = jax.vmap(lambda key: tested.env.draws(tested.env.reset(key)[0]))
    program = tested.once("random", lambda: quick_jit(each))
    size = _BATCH if _size(tested) <= _NUMBERS else _FEWEST_EPISODES
    return staged_setups.in_batches(program, (batch,), size)


_sampled = functools.partial(holds, needs=[needs.draws, _few_numbers], effort=lambda _: 1 / 6)


@_sampled("random", _examples(_CHEAPER))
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


@_sampled("random-noise", _examples(1), at="defaults")
def independence(tested: TaskUnderTest, seed: int, episodes: int) -> None:
    """The entries of `random` are independent of each other, of those of other episodes, and of
    every other draw."""
    batch, others = other_leaves.of_a_run(tested, seed, episodes, 0, but=["draw"])
    values, random = _sample(tested, batch), np.random.default_rng([seed, 1])
    found = [
        pair
        for name, draw in tested.task.draws.items()
        for pair in list(ranks.of_draw(name, draw, values, random).items())[: _free(draw.shape)]
    ]
    columns = dict(found[k] for k in sorted(random.permutation(len(found))[:_MOST_COLUMNS]))
    statistics.assert_independent(columns)
    statistics.assert_independent(columns, others)
    statistics.assert_fresh(columns)


def _free(shape: tuple[int, ...]) -> int:
    """How many of a draw's first ranks are independent: a phase and a size, if it has both."""
    return min(2, math.prod(shape))
