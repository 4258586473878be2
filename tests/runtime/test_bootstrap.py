"""Intervals, against plain resampling, SciPy and known populations."""

import numpy as np
import pytest
from scipy import integrate, stats

from qenvs.robust import bootstrap
from qenvs.robust.bootstrap import guarded_interval as guarded


def lowest_tenth(x, axis=-1):
    return np.sort(x)[..., : int(np.ceil(x.shape[-1] / 10))].mean(axis=-1)


STATISTICS = [(bootstrap.MEAN, np.mean), (bootstrap.CVAR, lowest_tenth)]
METHODS = ("percentile", "bca")
UNIT, UNKNOWN = bootstrap.Known((0, 1)), bootstrap.Known()


@pytest.mark.parametrize(("statistic", "plain"), STATISTICS, ids=["mean", "cvar"])
@pytest.mark.parametrize("n", [20, 21])
def test_the_shortcuts_equal_plain_resampling_and_jackknife(statistic, plain, n):
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=n))
    left_out = [plain(np.delete(x, i)) for i in range(n)]
    np.testing.assert_allclose(bootstrap._jackknife(x, statistic), left_out, rtol=0, atol=1e-14)
    direct = plain(rng.choice(x, (50_000, n)), axis=-1)
    fast = bootstrap._resampled(x, statistic, 50_000, rng)
    assert stats.ks_2samp(fast.round(12), direct.round(12)).pvalue > 1e-3


@pytest.mark.parametrize(("statistic", "plain"), STATISTICS, ids=["mean", "cvar"])
@pytest.mark.parametrize("method", METHODS)
def test_intervals_agree_with_scipy(statistic, plain, method):
    rng = np.random.default_rng(1)
    x = -rng.lognormal(size=60)  # skewed, so that BCa moves an end by over 10% of the width
    low, high = stats.bootstrap(
        (x,), plain, n_resamples=100_000, method=method, rng=rng
    ).confidence_interval
    ends = np.mean([bootstrap.plain_interval(x, statistic, rng, method) for _ in range(50)], axis=0)
    np.testing.assert_allclose(ends, [low, high], rtol=0, atol=0.02 * (high - low))


def gate_like(error):
    return 1 - 2 / 3 * np.sin(np.pi * error / 2) ** 2


def gate_like_beyond(z):
    """E[F; |e| > z σ] for e ~ N(0, σ²), σ = 0.05."""
    return 2 * integrate.quad(lambda s: gate_like(0.05 * s) * stats.norm.pdf(s), z, 12)[0]


# Name: a sampler, the true mean and the true CVaR.
POPULATIONS = {
    "uniform": (lambda rng: rng.uniform(size=1024), 0.5, 0.05),
    "gate-like": (
        lambda rng: gate_like(rng.normal(0, 0.05, 1024)),
        gate_like_beyond(0),
        gate_like_beyond(stats.norm.isf(0.05)) / 0.1,
    ),
    # 98% of the episodes are exactly 1, and the rest lose an exponential amount of mean 0.05.
    "piled-up": (
        lambda rng: 1 - (rng.uniform(size=1024) < 0.02) * rng.exponential(0.05, 1024),
        1 - 0.02 * 0.05,
        1 - 0.02 * 0.05 / 0.1,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", POPULATIONS)
def test_interval_coverage(name):
    sample, *truths = POPULATIONS[name]
    rng = np.random.default_rng(0)
    samples = [sample(rng) for _ in range(1000)]
    for (statistic, plain), truth in zip(STATISTICS, truths, strict=True):
        # With no range, which is the harder case.
        found = {"guarded": [guarded(x, statistic, rng, UNKNOWN) for x in samples]}
        for method in METHODS * (name != "piled-up"):  # they promise nothing there
            found[method] = [bootstrap.plain_interval(x, statistic, rng, method) for x in samples]
        for method, intervals in found.items():
            low, high = np.transpose(intervals)
            share = np.mean((low <= truth) & (truth <= high))
            print(name, plain.__name__, method, share, f"width {np.mean(high - low):.2g}")
            assert share >= 0.93 if method == "guarded" else 0.92 <= share <= 0.98


def failures(k):
    return 1.0 * (np.arange(1024) >= k)


@pytest.mark.parametrize("k", [0, 1, 30, 1024])
def test_successes_and_failures_get_the_interval_of_clopper_and_pearson(k):
    rng = np.random.default_rng(0)
    low, high = stats.binomtest(1024 - k, 1024).proportion_ci(method="exact")
    ends = np.mean([guarded(failures(k), 1, rng, UNIT) for _ in range(10)], axis=0)
    np.testing.assert_allclose(ends, [low, high], rtol=0, atol=0.03 * (high - low))


@pytest.mark.parametrize("share", [1, 0.1], ids=["mean", "cvar"])
@pytest.mark.parametrize("known", [UNIT, UNKNOWN], ids=["range", "no range"])
def test_coverage_of_rare_failures(share, known):
    """Summed over the binomial law, among the samples that get an interval."""
    rng, counts = np.random.default_rng(0), np.arange(known is UNKNOWN, 140)
    low, high = np.transpose([guarded(failures(k), share, rng, known) for k in counts])
    chance = np.geomspace(1e-4, 0.1, 400)[:, None]
    truth, weights = np.maximum(1 - chance / share, 0), stats.binom.pmf(counts, 1024, chance)
    coverage = (weights * ((low <= truth) & (truth <= high))).sum(axis=1) / weights.sum(axis=1)
    print(f"least coverage {coverage.min():.3f}")
    assert coverage.min() >= 0.93


@pytest.mark.parametrize(("name", "most"), [("uniform", 1.1), ("gate-like", 1.2)])
def test_smooth_noise_costs_little_width(name, most):
    rng, smooth = np.random.default_rng(0), UNIT._replace(can_jump=False)
    samples = [POPULATIONS[name][0](rng) for _ in range(10)]
    widths = [np.ptp(guarded(x, 1, rng, smooth)) / (3.92 * stats.sem(x)) for x in samples]
    assert 1 <= np.mean(widths) <= most
