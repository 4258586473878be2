"""The statistics of Agarwal et al. (NeurIPS 2021), on scores of shape (seeds, tasks)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

_UPPER = 0.975
_DRAWS_AT_ONCE = 2**20


def iqm(scores: ArrayLike) -> float:
    """The interquartile mean: of all n runs, less the floor(n / 4) lowest and as many highest.

    >>> iqm([[0.0, 0.5], [1.0, 9.0]])
    0.75
    """
    return float(_trimmed_means(_table(scores).reshape(1, -1))[0])


def iqm_interval(
    scores: ArrayLike, resamples: int = 20_000, seed: int = 0
) -> tuple[float, float] | None:
    """A 95% interval of the IQM, from a bootstrap of the seeds within each task. None for one seed.

    A percentile interval is too narrow for few seeds. So it is stretched about the IQM by
    sqrt(n / (n − 1)) t / z, which for a mean would make it Student's interval. The degrees of
    freedom of t are Welch and Satterthwaite's, from each task's variance after Winsorising.
    """
    table = _table(scores)
    seeds, tasks = table.shape
    if seeds < 2:
        return None
    # `scipy.stats.bootstrap` would need a sample for each task, and has no such stretch.
    rng, block = np.random.default_rng(seed), max(1, _DRAWS_AT_ONCE // table.size)
    replicates = []
    for done in range(0, resamples, block):
        rows = rng.integers(seeds, size=(min(block, resamples - done), seeds, tasks))
        replicates.append(_trimmed_means(table[rows, np.arange(tasks)].reshape(len(rows), -1)))
    centre, ends = iqm(table), np.quantile(np.concatenate(replicates), [1 - _UPPER, _UPPER])
    stretch = np.sqrt(seeds / (seeds - 1)) * stdtrit(_freedom(table), _UPPER) / ndtri(_UPPER)
    low, high = centre + stretch * (ends - centre)
    return float(min(low, centre)), float(max(high, centre))


def performance_profile(scores: ArrayLike, thresholds: ArrayLike) -> np.ndarray:
    """For each threshold, the share of all runs whose score is above it."""
    ordered = np.sort(_table(scores), axis=None)
    at_most = np.searchsorted(ordered, np.asarray(thresholds, float), side="right")
    return (ordered.size - at_most) / ordered.size


def probability_of_improvement(scores: ArrayLike, others: ArrayLike) -> float:
    """The chance that a run of `scores` beats one of `others` on a random task. A tie counts half.

    The numbers of seeds may differ.
    """
    ours, theirs = _table(scores), _table(others)
    if ours.shape[1] != theirs.shape[1]:
        raise ValueError(f"One has {ours.shape[1]} tasks, and the other {theirs.shape[1]}.")
    return float((1 + np.sign(ours[:, None] - theirs[None]).mean()) / 2)


def _table(scores: ArrayLike) -> np.ndarray:
    table = np.asarray(scores, float)
    if table.ndim != 2 or not table.size:
        raise ValueError(f"Scores have the shape (seeds, tasks), not {table.shape}.")
    if not np.isfinite(table).all():
        raise ValueError("A score is NaN or infinite. A failed run scores 0.")
    return table


def _trimmed_means(rows: np.ndarray) -> np.ndarray:
    cut = rows.shape[1] // 4
    return np.sort(rows, axis=1)[:, cut : rows.shape[1] - cut].mean(axis=1)


def _freedom(table: np.ndarray) -> float:
    """n − 1 if one task has all the variance, and that for each task if they share it alike."""
    ordered, cut = np.sort(table, axis=None), table.size // 4
    winsorised = table.clip(ordered[cut], ordered[-cut - 1])
    variances = (winsorised - winsorised[0]).var(axis=0)  # exactly 0 for equal scores
    if not variances.any():
        return len(table) - 1
    return (len(table) - 1) / float(((variances / variances.sum()) ** 2).sum())
