"""The mean and the lower-tail CVaR of a sample, with their 95% bootstrap intervals.

Each is the mean of the lowest `share` of the distribution. `scipy.stats.bootstrap` does not serve:
it has no guarded interval, and its BCa takes n² operations where ours takes n.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
from scipy.special import ndtr, ndtri

from qenvs.expressions.intervals import EVERYTHING, Interval
from qenvs.support.progress import progress

MEAN, CVAR = 1.0, 0.1  # their shares
_RESAMPLES = 2000
_LEVELS = np.array([0.025, 0.975])
_DRAWS_AT_ONCE = 2**16  # bounds the memory, and stays in the processor's cache
_OUTERMOST = 10  # the next value may lie as far beyond an extreme as this many lie inside it
_ROUNDING = 64  # in units of the last place, for one step


def tail_size(n: int, share: float = CVAR) -> int:
    """ceil(n × share), in integers."""
    return -(-n // round(1 / share))


def mean(values: np.ndarray) -> float:
    """The mean, which is exact for equal values although their sum may round."""
    return float(np.clip(values.mean(), values.min(), values.max()))


def cvar(values: ArrayLike, axis: int = -1) -> np.ndarray | float:
    """The mean of the lowest ceil(n / 10) of the n `values` along `axis`."""
    array = np.asarray(values, float)
    if not array.ndim or not array.size:
        raise ValueError(f"cvar needs at least one value along an axis, not shape {array.shape}.")
    tails = np.sort(array, axis).take(range(tail_size(array.shape[axis])), axis)
    # Sorting moves a NaN out of the tail.
    found = np.where(np.isnan(array).any(axis), np.nan, np.apply_along_axis(mean, axis, tails))
    return found if found.ndim else float(found)


def plain_interval(
    values: np.ndarray, share: float, rng: np.random.Generator, method: str
) -> Interval:
    """The interval by the method "percentile" or "bca"."""
    # Measured from the minimum, values that tie there give sums that tie exactly.
    least = float(values.min())
    ordered = np.sort(values) - least
    replicates = _in_blocks(lambda rows: _resampled(ordered, share, rows, rng), len(values))
    levels = _bca_levels(ordered, share, replicates) if method == "bca" else _LEVELS
    low, high = least + np.quantile(replicates, levels)
    return float(low), float(high)


def _resampled(x: np.ndarray, share: float, rows: int, rng: np.random.Generator) -> np.ndarray:
    """The statistic of so many resamples of `x`, which is sorted."""
    n, k = len(x), tail_size(len(x), share)
    if k == n:
        return x.take(rng.integers(n, size=(rows, n)), mode="clip").mean(axis=1)
    # Only the k lowest of a resample's n ranks matter. The k lowest of n uniform numbers are
    # partial sums of exponentials over the sum of n + 1, so they can be drawn directly.
    sums = rng.standard_exponential((rows, k)).cumsum(axis=1)
    total = sums[:, -1:] + rng.standard_gamma(n + 1 - k, (rows, 1))
    return x.take((sums * (n / total)).astype(np.intp), mode="clip").mean(axis=1)


def _jackknife(x: np.ndarray, share: float) -> np.ndarray:
    """Leaving out a member of the tail lets the next value in, and another changes nothing."""
    k = tail_size(len(x) - 1, share)
    return (x[: k + 1].sum() - np.minimum(x, x[k])) / k


def _bca_levels(x: np.ndarray, share: float, replicates: np.ndarray) -> np.ndarray:
    """The percentiles, corrected for median bias and for skew."""
    estimate = mean(x[: tail_size(len(x), share)])
    below = ((replicates < estimate).mean() + (replicates <= estimate).mean()) / 2
    # With this clip, and |acceleration| < 1/6, the last denominator stays positive.
    bias = ndtri(np.clip(below, 0.5 / _RESAMPLES, 1 - 0.5 / _RESAMPLES))
    left_out, acceleration = _jackknife(x, share), 0.0
    if spread := np.ptp(left_out):
        influence = (left_out.mean() - left_out) / spread
        acceleration = (influence**3).sum() / (6 * (influence**2).sum() ** 1.5)
    shifted = bias + ndtri(_LEVELS)
    return ndtr(bias + shifted / (1 - acceleration * shifted))


class Known(NamedTuple):
    """What is known of a metric before any episode."""

    range: Interval = EVERYTHING
    can_jump: bool = True  # an episode may be far from all others, as after a rare outcome
    eps: float = float(np.finfo(float).eps)
    steps: int = 1

    def rounding(self, values: np.ndarray) -> float:
        """States have norm 1, so a value near 0 is no more exact than one near 1."""
        return _ROUNDING * self.eps * math.sqrt(self.steps) * max(1.0, abs(values).max())

    def agree(self, values: np.ndarray) -> bool:
        return bool(np.ptp(values) <= self.rounding(values))


def guarded_interval(
    values: np.ndarray, share: float, rng: np.random.Generator, known: Known
) -> Interval | None:
    """An interval that allows for an episode beyond all that were drawn.

    The n sorted values cut the distribution into n + 1 gaps, whose chances are Dirichlet(1, ..., 1)
    whatever the distribution. The lower end puts each gap's chance at its left edge, and the upper
    end at its right edge. Only the two outer edges must be supplied. For outcomes 0 and 1 this is
    Clopper and Pearson's interval. It is None if the values agree and have no range.
    """
    x, (low, high) = np.sort(values), known.range
    slack = known.rounding(x)
    is_bounded = math.isfinite(high - low) and low - slack <= x[0] and x[-1] <= high + slack
    if not is_bounded and known.agree(x):
        return None
    low, high = (min(low, x[0]), max(high, x[-1])) if is_bounded else EVERYTHING
    # Smooth noise gives no ties, so many of them show that outcomes are discrete.
    has_ties = np.unique(x, return_counts=True)[1].max() >= len(x) / 10
    if is_bounded and (known.can_jump or has_ties or known.agree(x)):
        least, most = low, high
    else:
        reach = 3 if has_ties else 1  # a few failures tell little of how large one can be
        least = max(low, x[0] - reach * (x[_OUTERMOST] - x[0]))
        most = min(high, x[-1] + reach * (x[-1] - x[-1 - _OUTERMOST]))
    left, right = np.append(least, x), np.append(x, most)
    if not is_bounded:
        # A sample with no failure gets no interval, so the others hold one failure too many.
        left, right = left[:-1], right[1:]
    lows, highs = _tail_means(np.stack([left, right], axis=1), share, rng).T
    pad = 4 * known.eps * max(1.0, abs(x).max())
    lower, upper = np.quantile(lows, _LEVELS[0]) - pad, np.quantile(highs, _LEVELS[1]) + pad
    return float(max(low, lower)), float(min(high, upper))


def _tail_means(edges: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """For each draw of the gaps' chances, the mean of the lowest `share` of each column."""
    gaps = len(edges)
    reached = min(gaps, int(share * gaps + 5 * math.sqrt(gaps)))  # 10 deviations past the tail

    def draw(rows: int) -> np.ndarray:
        weights = rng.standard_exponential((rows, reached))
        tail = share * (weights.sum(axis=1) + rng.standard_gamma(gaps - reached, rows))
        if share < 1:
            weights = np.diff(np.minimum(weights.cumsum(axis=1), tail[:, None]), axis=1, prepend=0)
        return weights @ (edges[:reached] - edges[1, 0]) / tail[:, None]

    return edges[1, 0] + _in_blocks(draw, reached)


def _in_blocks(draw: Callable[[int], np.ndarray], width: int) -> np.ndarray:
    """All the replicates. `draw(rows)` makes some, each from `width` random numbers."""
    rows, blocks = max(1, _DRAWS_AT_ONCE // width), []
    with progress("Bootstrap", _RESAMPLES) as advance:
        for start in range(0, _RESAMPLES, rows):
            blocks.append(draw(min(rows, _RESAMPLES - start)))
            advance(len(blocks[-1]))
    return np.concatenate(blocks)
