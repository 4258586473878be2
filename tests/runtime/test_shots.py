"""The sampler against SciPy's exact laws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from qenvs.measurement.multinomial import Multinomials

pytestmark = pytest.mark.usefixtures("optimised")
DRAWS = 4_000
ALARM = 1e-7  # for each comparison
CHANCES = [2e-5, 1e-3, 0.3, 0.5, 0.5001, 1 - 1e-3, 1 - 2e-5]


def counts(possible, probabilities, shots, draws=DRAWS):
    draw, experiments = Multinomials(possible), len(possible)
    each, flat = np.full(experiments, float(shots)), jnp.asarray(np.hstack(probabilities), float)
    keys = jax.random.split(jax.random.key(shots % 1000), (draws, experiments))
    return np.asarray(jax.jit(jax.vmap(lambda k: draw(k, flat, each, shots)))(keys), float)


def fit(samples, law):
    """The chi-squared p-value, on bins that each expect many samples."""
    edges = np.unique(law.ppf(np.linspace(0.01, 0.99, 30)))
    edges = edges[law.sf(edges) > 0.005]
    seen = np.bincount(np.searchsorted(edges, samples), minlength=len(edges) + 1)
    expected = np.diff([0, *law.cdf(edges), 1]) * len(samples)
    return stats.chisquare(seen, expected).pvalue if len(edges) else 1.0


@pytest.mark.parametrize(
    ("x64", "shots"),
    [(x64, shots) for x64 in (False, True) for shots in (1, 7, 1000, 10**6)]
    + [(True, 10**6 + 1), (True, 10**12)],
)
def test_counts_follow_the_binomial_law(x64, shots):
    with jax.enable_x64(x64):
        found = counts([np.arange(2)] * len(CHANCES), [(p, 1 - p) for p in CHANCES], shots)
    assert (found[:, ::2] + found[:, 1::2] == shots).all()
    for p, hits, misses in zip(CHANCES, found.T[::2], found.T[1::2], strict=True):
        rare, chance = (hits, p) if p <= 0.5 else (misses, 1 - p)
        assert fit(rare, stats.binom(shots, chance)) > ALARM, p
        total = stats.binom(float(shots) * DRAWS, chance)
        if shots <= 10**7:
            assert min(total.cdf(rare.sum()), total.sf(rare.sum() - 1)) > ALARM, p
        else:
            assert abs(rare.sum() - total.mean()) < stats.norm.isf(ALARM) * total.std(), p


def test_counts_of_many_outcomes_follow_the_multinomial_law():
    p = np.array([0.05, 0.3, 0.15, 0.1, 0.4])
    found = counts([np.array([0, 1, 4, 6, 11])], [p], 3, draws=40_000)
    patterns, seen = np.unique(found, axis=0, return_counts=True)
    expected = stats.multinomial(3, p).pmf(patterns) * len(found)
    assert len(patterns) == 35
    assert stats.chisquare(seen, expected).pvalue > ALARM


def test_impossible_outcomes_change_no_draw():
    listed = counts([np.arange(7)], [[0.2, 0, 0, 0.5, 0, 0.3, 0]], 100, draws=50)
    dropped = counts([np.array([0, 3, 5])], [[0.2, 0.5, 0.3]], 100, draws=50)
    np.testing.assert_array_equal(listed[:, [0, 3, 5]], dropped)


@pytest.mark.parametrize("shots", [1000, 10**9])
def test_the_sampler_ends_for_every_input(shots):
    odd = [(-0.0, 1), (-1e-9, 1), (1e-15, 1.0000001), (np.nan, np.nan), (np.inf, np.inf)]
    found = counts([np.arange(2)] * len(odd), odd, shots, draws=3)
    np.testing.assert_array_equal(found, [[0, shots] * 3 + [np.nan] * 4] * 3)
