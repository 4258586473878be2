"""The default interval, which allows for an episode beyond all that were drawn.

The n sorted values cut the distribution into n + 1 gaps, whose chances are Dirichlet(1, ..., 1)
whatever the distribution. The lower end puts each gap's chance at its left edge, and the upper end
at its right edge. Only the two outer edges must be supplied. For outcomes 0 and 1 this is Clopper
and Pearson's interval. SciPy has no such method.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qenvs.expressions.intervals import EVERYTHING, Interval
from qenvs.robust.bootstrap import DRAWS_AT_ONCE, RESAMPLES

_TAIL = 10  # the next value may lie as far beyond an extreme as this many lie inside it
_ROUNDING = 64  # in units of the last place, for one step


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


def interval(
    values: np.ndarray,
    share: float,
    known: Known,
    rng: np.random.Generator,
    advance: Callable[[int], None] = lambda resamples: None,
) -> Interval | None:
    """At 95%, for the mean of the lowest `share`; None if the values agree and have no range."""
    if not np.isfinite(values).all():
        return math.nan, math.nan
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
        least = max(low, x[0] - reach * (x[_TAIL] - x[0]))
        most = min(high, x[-1] + reach * (x[-1] - x[-1 - _TAIL]))
    left, right = np.append(least, x), np.append(x, most)
    if not is_bounded:
        # A sample with no failure gets no interval, so the others hold one failure too many.
        left, right = left[:-1], right[1:]
    lows, highs = _tail_means(np.stack([left, right], axis=1), share, rng, advance).T
    pad = 4 * known.eps * max(1.0, abs(x).max())
    return (
        float(max(low, np.quantile(lows, 0.025) - pad)),
        float(min(high, np.quantile(highs, 0.975) + pad)),
    )


def _tail_means(
    edges: np.ndarray, share: float, rng: np.random.Generator, advance: Callable[[int], None]
) -> np.ndarray:
    """For each draw of the gaps' chances, the mean of the lowest `share` of each column."""
    gaps = len(edges)
    reached = min(gaps, int(share * gaps + 5 * math.sqrt(gaps)))  # 10 deviations past the tail
    means, rows = np.empty((RESAMPLES, 2)), max(1, DRAWS_AT_ONCE // reached)
    for start in range(0, RESAMPLES, rows):
        block = means[start : start + rows]
        weights = rng.standard_exponential((len(block), reached))
        tail = share * (weights.sum(axis=1) + rng.standard_gamma(gaps - reached, len(block)))
        if share < 1:
            weights = np.diff(np.minimum(weights.cumsum(axis=1), tail[:, None]), axis=1, prepend=0)
        block[:] = weights @ (edges[:reached] - edges[1, 0]) / tail[:, None]
        advance(len(block))
    return edges[1, 0] + means
