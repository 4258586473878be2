"""Bootstrap intervals, against plain resampling, SciPy and known populations."""

import numpy as np
import pytest
from scipy import integrate, stats

from qenvs.robust import bootstrap


def lowest_tenth(x, axis=-1):
    return np.sort(x)[..., : int(np.ceil(x.shape[-1] / 10))].mean(axis=-1)


STATISTICS = [(bootstrap.MEAN, np.mean), (bootstrap.CVAR, lowest_tenth)]


@pytest.mark.parametrize(("statistic", "plain"), STATISTICS, ids=["mean", "cvar"])
@pytest.mark.parametrize("n", [20, 21])
def test_the_shortcuts_equal_plain_resampling_and_jackknife(statistic, plain, n):
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=n))
    left_out = [plain(np.delete(x, i)) for i in range(n)]
    np.testing.assert_allclose(statistic.left_out(x), left_out, rtol=0, atol=1e-14)
    direct = plain(rng.choice(x, (50_000, n)), axis=-1)
    fast = statistic.resampled(x, 50_000, rng)
    assert stats.ks_2samp(fast.round(12), direct.round(12)).pvalue > 1e-3


@pytest.mark.parametrize(("statistic", "plain"), STATISTICS, ids=["mean", "cvar"])
@pytest.mark.parametrize("method", bootstrap.METHODS)
def test_intervals_agree_with_scipy(statistic, plain, method):
    rng = np.random.default_rng(1)
    x = -rng.lognormal(size=60)  # skewed, so that BCa moves an end by over 10% of the width
    low, high = stats.bootstrap(
        (x,), plain, n_resamples=100_000, method=method, rng=rng
    ).confidence_interval
    ends = np.mean([bootstrap.interval(statistic, x, rng, method) for _ in range(50)], axis=0)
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
def test_bootstrap_interval_coverage(name):
    sample, *truths = POPULATIONS[name]
    rng = np.random.default_rng(0)
    samples = [sample(rng) for _ in range(1000)]
    coverage = {}
    for method in bootstrap.METHODS:
        for (statistic, plain), truth in zip(STATISTICS, truths, strict=True):
            low, high = np.transpose(
                [bootstrap.interval(statistic, x, rng, method) for x in samples]
            )
            coverage[method, plain.__name__] = float(np.mean((low <= truth) & (truth <= high)))
    print(name, coverage)
    if name != "piled-up":  # no coverage is promised there
        assert all(0.92 <= share <= 0.98 for share in coverage.values()), coverage
