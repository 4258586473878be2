"""The mean and the lower-tail CVaR of a sample, with their bootstrap intervals."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

RESAMPLES = 2000
METHODS = ("percentile", "bca")
_LEVELS = np.array([0.025, 0.975])
DRAWS_AT_ONCE = 2**16  # bounds the memory, and stays in the processor's cache


def tail_size(n: int) -> int:
    """ceil(n / 10), in integers."""
    return -(-n // 10)


def mean(values: np.ndarray) -> float:
    """Exact for equal values, whose sum may round."""
    return float(np.clip(values.mean(), values.min(), values.max()))


def cvar(values: np.ndarray) -> float:
    """The mean of the lowest tenth."""
    if np.isnan(values).any():  # sorting would move it out of the tail
        return math.nan
    return mean(np.sort(values)[: tail_size(len(values))])


class Statistic(NamedTuple):
    """Each function takes the sample in rising order."""

    estimate: Callable[[np.ndarray], float]
    resampled: Callable[[np.ndarray, int, np.random.Generator], np.ndarray]
    left_out: Callable[[np.ndarray], np.ndarray]
    share: float  # of the distribution, from below, whose mean it estimates


def interval(
    statistic: Statistic,
    values: np.ndarray,
    rng: np.random.Generator,
    method: str,
    advance: Callable[[int], None] = lambda resamples: None,
) -> tuple[float, float]:
    """The 95% interval by one of `METHODS`."""
    if not np.isfinite(values).all():
        return math.nan, math.nan
    # Measured from the minimum, values that tie there give sums that tie exactly.
    least = float(values.min())
    ordered = np.sort(values) - least
    replicates = np.empty(RESAMPLES)
    rows = max(1, DRAWS_AT_ONCE // len(values))
    for start in range(0, RESAMPLES, rows):
        block = replicates[start : start + rows]
        block[:] = statistic.resampled(ordered, len(block), rng)
        advance(len(block))
    levels = _bca_levels(statistic, ordered, replicates) if method == "bca" else _LEVELS
    low, high = least + np.quantile(replicates, levels)
    return float(low), float(high)


def _bca_levels(statistic: Statistic, ordered: np.ndarray, replicates: np.ndarray) -> np.ndarray:
    """The percentiles, corrected for median bias and for skew."""
    estimate = statistic.estimate(ordered)
    below = ((replicates < estimate).mean() + (replicates <= estimate).mean()) / 2
    # With this clip, and |acceleration| < 1/6, the last denominator stays positive.
    bias = ndtri(np.clip(below, 0.5 / RESAMPLES, 1 - 0.5 / RESAMPLES))
    left_out, acceleration = statistic.left_out(ordered), 0.0
    if spread := np.ptp(left_out):
        influence = (left_out.mean() - left_out) / spread
        acceleration = (influence**3).sum() / (6 * (influence**2).sum() ** 1.5)
    shifted = bias + ndtri(_LEVELS)
    return ndtr(bias + shifted / (1 - acceleration * shifted))


def _resampled_means(ordered: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    picks = rng.integers(len(ordered), size=(rows, len(ordered)))
    return ordered.take(picks, mode="clip").mean(axis=1)


def _resampled_cvars(ordered: np.ndarray, rows: int, rng: np.random.Generator) -> np.ndarray:
    # Only the k lowest of a resample's n ranks matter. The k lowest of n uniform numbers are
    # partial sums of exponentials over the sum of n + 1, so they can be drawn directly.
    n, k = len(ordered), tail_size(len(ordered))
    sums = rng.standard_exponential((rows, k)).cumsum(axis=1)
    total = sums[:, -1:] + rng.standard_gamma(n + 1 - k, (rows, 1))
    return ordered.take((sums * (n / total)).astype(np.intp), mode="clip").mean(axis=1)


def _left_out_means(ordered: np.ndarray) -> np.ndarray:
    return (ordered.sum() - ordered) / (len(ordered) - 1)


def _left_out_cvars(ordered: np.ndarray) -> np.ndarray:
    # Leaving out a member of the tail lets the next value in; leaving out another changes nothing.
    k = tail_size(len(ordered) - 1)
    return (ordered[: k + 1].sum() - np.minimum(ordered, ordered[k])) / k


MEAN = Statistic(mean, _resampled_means, _left_out_means, 1.0)
CVAR = Statistic(cvar, _resampled_cvars, _left_out_cvars, 0.1)
