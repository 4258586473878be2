"""The statistics, against values by hand, SciPy's, and a bootstrap that is counted out."""

import itertools

import numpy as np
import pytest
from scipy import stats

from qenvs.suites import iqm, iqm_interval, performance_profile, probability_of_improvement


def test_the_iqm_is_over_all_runs():
    assert iqm([[0, 1, 2, 3], [4, 5, 6, 100]]) == (2 + 3 + 4 + 5) / 4
    rng = np.random.default_rng(0)
    for shape in itertools.product((1, 2, 3, 5, 10), (1, 2, 3, 7)):
        scores = rng.lognormal(size=shape)
        assert iqm(scores) == pytest.approx(stats.trim_mean(scores, 0.25, axis=None), rel=1e-14)


def test_the_interval_is_that_of_all_resamples_within_tasks():
    scores = np.array([[0.1, 0.5], [0.4, 0.9], [0.7, 0.6]])
    each = [list(itertools.product(column, repeat=3)) for column in scores.T]
    replicates = [stats.trim_mean([*a, *b], 0.25) for a, b in itertools.product(*each)]
    # Winsorised to [0.4, 0.7], the tasks have the variances 0.03 and 0.01.
    freedom = 2 * (0.03 + 0.01) ** 2 / (0.03**2 + 0.01**2)
    stretch = np.sqrt(3 / 2) * stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975)
    ends = np.quantile(replicates, [0.025, 0.975], method="inverted_cdf")
    assert iqm_interval(scores, 400_000) == pytest.approx(0.55 + stretch * (ends - 0.55), abs=1e-9)


def test_with_many_seeds_the_interval_is_scipys():
    scores = np.random.default_rng(1).normal([0.3, 0.5, 0.6], [0.1, 0.2, 0.3], (200, 3))

    def statistic(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    theirs = stats.bootstrap(tuple(scores.T), statistic, method="percentile", rng=0)
    assert iqm_interval(scores) == pytest.approx(theirs.confidence_interval, abs=1e-3)
    assert iqm_interval(scores, 100) == iqm_interval(scores, 100) != iqm_interval(scores, 100, 1)


def test_tasks_are_not_resampled_and_one_seed_has_no_interval():
    assert iqm_interval([[0.1, 0.3, 0.8, 2.0]] * 3) == pytest.approx((0.55, 0.55), abs=1e-14)
    assert iqm_interval([[0.1, 0.3, 0.8]]) is None


def test_the_profile_counts_runs_strictly_above():
    found = performance_profile([[0, 0.5], [0.5, 1.2]], [-1, 0, 0.4, 0.5, 1, 1.2])
    assert found.tolist() == [1, 0.75, 0.75, 0.25, 0.25, 0]


def test_the_probability_of_improvement_is_mann_and_whitneys_task_by_task():
    assert probability_of_improvement([[1, 0], [3, 0]], [[2, 0]]) == 0.5
    rng = np.random.default_rng(2)
    ours, theirs = rng.integers(4, size=(5, 3)), rng.integers(3, size=(8, 3))
    expected = stats.mannwhitneyu(ours, theirs).statistic.mean() / (5 * 8)
    assert probability_of_improvement(ours, theirs) == pytest.approx(expected)
    assert probability_of_improvement(theirs, ours) == pytest.approx(1 - expected)
    with pytest.raises(ValueError, match="3 tasks, and the other 1"):
        probability_of_improvement(ours, theirs[:, :1])


@pytest.mark.parametrize("scores", [[], [0.5], [[0.5, np.nan]]])
def test_what_is_no_table_of_scores_is_refused(scores):
    with pytest.raises(ValueError, match="seeds, tasks|NaN"):
        iqm(scores)


def drawn(law, rng, seeds):
    """Scores on five tasks, or on one."""
    noise, means = rng.normal(size=(seeds, 5)), np.linspace(0.5, 0.9, 5)
    return {
        "normal": means + 0.1 * noise,
        "unequal": means + [[0.01, 0.03, 0.2, 0.01, 0.03]] * noise,
        "skewed": means - 0.1 * np.exp(noise),
        "failing": (means + 0.05 * noise) * (rng.random((seeds, 5)) > 0.2),
        "one task": 0.7 + 0.1 * noise[:, :1],
    }[law]


@pytest.mark.slow
@pytest.mark.parametrize("law", ["normal", "unequal", "skewed", "failing", "one task"])
def test_the_interval_covers_the_true_iqm(law):
    rng, experiments, covered = np.random.default_rng(0), 2000, {}
    truth = stats.trim_mean(drawn(law, rng, 400_000), 0.25, axis=None)
    for seeds in (3, 5, 10):
        ends = (iqm_interval(drawn(law, rng, seeds), 1000, k) for k in range(experiments))
        covered[seeds] = sum(low <= truth <= high for low, high in ends) / experiments
    print(law, covered)
    assert 0.85 < covered[3] < 0.99 and 0.92 < covered[5] < 0.99 and 0.93 < covered[10] < 0.98
