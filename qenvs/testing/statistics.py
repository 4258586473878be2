"""Thresholds from Bernstein's inequality, which holds however rare an outcome is.

Each comparison raises a false alarm with a probability of at most `FALSE_ALARM`. A run makes fewer
than 10^9 of them, so it raises one with a probability below 1e-6.
"""

import math
from typing import Any

import numpy as np

Columns = dict[str, np.ndarray]
FALSE_ALARM = 1e-15
_TAIL = 2.0 ** -np.arange(5, 13)
_MOST_PAIRED = 256  # events
_LEVELS = np.concatenate([np.arange(1, 16) / 16, _TAIL, 1 - _TAIL])


def allowed(variance: Any, reach: Any, count: Any, risk: float = FALSE_ALARM / 2) -> Any:
    """How far the mean of `count` draws may lie from their expectation.

    A draw has this `variance`, and never lies further than `reach` from the expectation.
    """
    rate = math.log(2 / risk) / count
    return reach * rate / 3 + np.sqrt((reach * rate / 3) ** 2 + 2 * variance * rate)


def allowed_by_sample(variance: float, span: float, count: int) -> float:
    """The same from the sample's own variance, for draws in an interval of the length `span`.

    This is the empirical Bernstein bound (Maurer and Pontil, 2009), taken on both sides.
    """
    logarithm = math.log(4 / FALSE_ALARM)
    return math.sqrt(2 * variance * logarithm / count) + 7 * span * logarithm / (3 * (count - 1))


def assert_mean(samples: np.ndarray, expected: float, span: float, slack: float, name: str) -> None:
    """`slack` is how far a right expectation may lie from `expected`."""
    limit = allowed_by_sample(samples.var(ddof=1), span, len(samples)) + slack
    if not abs(samples.mean() - expected) <= limit:
        raise AssertionError(
            f"Over {len(samples):,} episodes, {name} has the mean {samples.mean():.4g}, but its "
            f"expectation is {expected:.4g}. Chance explains a difference of {limit:.2g} at most."
        )


class Estimates:
    """Each of `found` should be the mean of `shots` draws of `values`, with these `chances`."""

    def __init__(
        self, found: np.ndarray, values: np.ndarray, chances: np.ndarray, shots: int
    ) -> None:
        self.found, self.values, self.shots, self.mean = found, values, shots, chances @ values
        self.variance, self.fourth = (chances @ (values - self.mean) ** n for n in (2, 4))
        self.reach, self.rounding = abs(values - self.mean).max(), 1e-10 * abs(values).max()

    def assert_unbiased(self, name: str) -> None:
        count, mean = len(self.found), self.found.mean()
        limit = allowed(self.variance, self.reach, self.shots * count)
        if not abs(mean - self.mean) <= limit + self.rounding:
            raise AssertionError(
                f"{count:,} estimates of {name} have the mean {mean:.6g}, but its expectation is "
                f"{self.mean:.6g}. Chance explains a difference of {limit:.2g} at most."
            )

    def assert_variance(self, name: str) -> None:
        count, shots = len(self.found), self.shots
        of_square = max(0.0, (self.fourth + (2 * shots - 3) * self.variance**2) / shots**3)
        # But for a share of the risk, all estimates lie this near, which bounds the squares.
        near = min(self.reach, allowed(self.variance, self.reach, shots, FALSE_ALARM / 2 / count))
        found, expected = ((self.found - self.mean) ** 2).mean(), self.variance / shots
        limit = allowed(of_square, near**2 if found > expected else expected, count)
        if not abs(found - expected) <= limit + self.rounding * (self.rounding + 2 * near):
            raise AssertionError(
                f"Estimates of {name} have the variance {found:.4g}, but (<O²> − <O>²) / n is "
                f"{expected:.4g}. Chance explains a difference of {limit:.2g} at most."
            )


def assert_uniform(ranks: np.ndarray, name: str, slack: float = 0.0) -> None:
    """`ranks` are independent values of a distribution function, at draws from that distribution.

    `slack` is how far a right probability may lie from the one that the function gives.
    """
    if not ((ranks >= 0) & (ranks <= 1)).all():
        raise AssertionError(f"{name} takes a value that it cannot take.")
    # A wrong width shows twice as clearly in the distance from the middle.
    for part, values in {"lowest": ranks, "middle": abs(2 * ranks - 1)}.items():
        shares = np.searchsorted(np.sort(values, axis=None), _LEVELS) / ranks.size
        limits = allowed(_LEVELS * (1 - _LEVELS) + slack, 1.0, ranks.size) + slack
        worst = (abs(shares - _LEVELS) / limits).argmax()
        if abs(shares[worst] - _LEVELS[worst]) > limits[worst]:
            raise AssertionError(
                f"{name} lies in the {part} {100 * _LEVELS[worst]:.4g}% of its distribution in "
                f"{100 * shares[worst]:.4g}% of {ranks.size:,} samples. Chance explains a "
                f"difference of {100 * limits[worst]:.2g}% at most."
            )


def assert_fresh(columns: Columns, others: Columns) -> None:
    """The rows are episodes. Each column is independent of the next episode, and of `others`."""
    following = {f"{name} in the next episode": values[1::2] for name, values in columns.items()}
    assert_independent({name: values[:-1:2] for name, values in columns.items()}, following)
    if others:
        assert_independent(columns, others)


def assert_independent(columns: Columns, others: Columns | None = None) -> None:
    """Samples in a row belong together. Compares who is high, and who is far from the middle.

    Given the two totals, the count of rows where both marks are set is hypergeometric, whatever the
    distributions, and Bernstein's bound holds for draws without replacement too. With
    `others`, each column is compared with those alone.
    """
    every = columns | (others or {})
    names, samples = list(every), np.stack(list(every.values()), axis=1)
    groups = np.arange(len(names)) >= len(columns) if others else np.arange(len(names))
    distances = abs(samples - np.median(samples, axis=0))
    marks = np.hstack([part > np.median(part, axis=0) for part in (samples, distances)]) * 1.0
    totals, owners = marks.sum(axis=0), np.tile(np.arange(len(names)), 2)
    shares, draws = totals / len(marks), np.maximum(totals, 1)[:, None]
    excess = abs(marks.T @ marks - np.outer(totals, shares)) / draws
    is_compared = groups[owners, None] != groups[owners]
    suspect = (excess > allowed(shares * (1 - shares), 1.0, draws)) & is_compared
    for first, second in np.argwhere(suspect)[:1]:
        raise AssertionError(
            f"The noise of {names[owners[first]]} depends on that of {names[owners[second]]}."
        )


def assert_alike(columns: Columns, count: int, where: str, seed: int) -> None:
    """The first `count` rows have the law of the others, which are a reference's.

    A column has few values. Compares how often each comes, alone and in pairs, and how many rare
    ones come together. Given an event's total, its count in the first rows is hypergeometric.
    """
    events = {}
    for name, values in columns.items():
        distinct, counts = np.unique(values.round(9), return_counts=True)
        if np.isnan(distinct).any():
            raise AssertionError(f"In {where}, {name} is no number.")
        for value in np.delete(distinct, counts.argmax())[:4]:
            events[f"{name} is {value:g}"] = values.round(9) == value
    if not events:
        return
    paired = some_of(events, _MOST_PAIRED, seed)
    if rare := [marks for marks in events.values() if marks.mean() < 0.4]:
        number = np.sum(rare, axis=0)
        for level in np.unique(np.quantile(number, [0.1, 0.3, 0.5, 0.7, 0.9], method="lower")):
            events[f"over {level} of {len(rare)} rare values come"] = number > level
    names, marks = list(paired), np.array(list(paired.values()), np.float32)
    every = np.array(list(events.values()))
    parts = np.s_[:, :count], np.s_[:, count:]
    alone = [every[part].mean(axis=1) for part in parts]
    in_pairs = [marks[part] @ marks[part].T / marks[part].shape[1] for part in parts]
    share = count / every.shape[1]
    for labels, (found, expected) in ((list(events), alone), (names, in_pairs)):
        pooled = share * found + (1 - share) * expected
        limits = allowed(pooled * (1 - pooled), 1.0, count) / (1 - share)
        for place in np.argwhere(abs(found - expected) > limits)[:1]:
            what, at = " and ".join(labels[k] for k in place), tuple(place)
            raise AssertionError(
                f"In {where}, {what} in a share {found[at]:.4g} of {count:,} episodes, but in "
                f"{expected[at]:.4g} of the reference's. Chance explains a difference of "
                f"{limits[at]:.2g} at most."
            )


def some_of(columns: Columns, most: int, seed: int) -> Columns:
    """Columns are compared in pairs, so an example takes a few at random."""
    names = np.random.default_rng(seed).permutation(list(columns))[:most]
    return {name: values for name, values in columns.items() if name in names}
