"""The sampler against SciPy's exact laws."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qenvs
from qenvs.measurement import tabulated
from qenvs.measurement.multinomial import Multinomials
from tests.language.specimens import qubit

pytestmark = pytest.mark.usefixtures("optimised")
DRAWS = 4_000
ALARM = 1e-7  # for each comparison
CHANCES = [2e-5, 1e-3, 0.3, 0.5, 0.5001, 1 - 1e-3, 1 - 2e-5]


def counts(possible, probabilities, shots, draws=DRAWS, sampler="default"):
    draw, experiments = Multinomials(possible, sampler), len(possible)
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
    ("x64", "shots", "sampler"),
    [(x64, shots, "default") for x64 in (False, True) for shots in (1, 7, 1000, 10**6)]
    + [(True, 10**6 + 1, "default"), (True, 10**12, "default")]
    + [(True, 1, "fast"), (False, 1000, "fast"), (True, 4095, "fast")],
)
def test_counts_follow_the_binomial_law(x64, shots, sampler):
    with jax.enable_x64(x64):
        found = counts(
            [np.arange(2)] * len(CHANCES), [(p, 1 - p) for p in CHANCES], shots, sampler=sampler
        )
    assert (found[:, ::2] + found[:, 1::2] == shots).all()
    for p, hits, misses in zip(CHANCES, found.T[::2], found.T[1::2], strict=True):
        rare, chance = (hits, p) if p <= 0.5 else (misses, 1 - p)
        assert fit(rare, stats.binom(shots, chance)) > ALARM, p
        total = stats.binom(float(shots) * DRAWS, chance)
        if shots <= 10**7:
            assert min(total.cdf(rare.sum()), total.sf(rare.sum() - 1)) > ALARM, p
        else:
            assert abs(rare.sum() - total.mean()) < stats.norm.isf(ALARM) * total.std(), p


@pytest.mark.parametrize("sampler", ["default", "fast"])
def test_counts_of_many_outcomes_follow_the_multinomial_law(sampler):
    p = np.array([0.05, 0.3, 0.15, 0.1, 0.4])
    found = counts([np.array([0, 1, 4, 6, 11])], [p], 3, draws=40_000, sampler=sampler)
    patterns, seen = np.unique(found, axis=0, return_counts=True)
    expected = stats.multinomial(3, p).pmf(patterns) * len(found)
    assert len(patterns) == 35
    assert stats.chisquare(seen, expected).pvalue > ALARM


def test_impossible_outcomes_change_no_draw():
    listed = counts([np.arange(7)], [[0.2, 0, 0, 0.5, 0, 0.3, 0]], 100, draws=50)
    dropped = counts([np.array([0, 3, 5])], [[0.2, 0.5, 0.3]], 100, draws=50)
    np.testing.assert_array_equal(listed[:, [0, 3, 5]], dropped)


@pytest.mark.parametrize(
    ("shots", "sampler"), [(1000, "default"), (10**9, "default"), (40, "fast")]
)
def test_the_sampler_ends_for_every_input(shots, sampler):
    odd = [(-0.0, 1), (-1e-9, 1), (1e-25, 1.0000001), (np.nan, np.nan), (np.inf, np.inf)]
    found = counts([np.arange(2)] * len(odd), odd, shots, draws=3, sampler=sampler)
    np.testing.assert_array_equal(found, [[0, shots] * 3 + [np.nan] * 4] * 3)


@pytest.mark.parametrize("trials", [(0, 1, 31), (32, 1000, 1024)])
def test_the_alias_tables_hold_the_binomial_law_to_rounding(trials):
    table = tabulated._Aliases(trials)
    upper, lower = table.words.reshape(len(trials), 65, table.cells, 2).transpose(3, 0, 1, 2)
    share = (upper & 0xFFFFFF) * 2.0**-24 + lower * 2.0**-56
    for row, n in enumerate(trials):
        for grid in (0, 1, 37, 64):
            kept, aliases = share[row, grid], upper[row, grid] >> 24
            found = (kept + np.bincount(aliases, 1 - kept, table.cells)) / table.cells
            outcomes = max(n * grid // 128 - table.cells // 2, 0) + np.arange(table.cells)
            np.testing.assert_allclose(found, stats.binom(n, grid / 128).pmf(outcomes), atol=2e-13)


def test_later_halvings_of_the_fast_sampler_have_the_right_laws():
    p = np.array([0.004, 0.31, 0.186, 0.5])
    found = counts([np.arange(4)], [p], 1500, draws=40_000, sampler="fast")
    assert (found.sum(axis=1) == 1500).all()
    for group in ([0], [1], [2], [3], [0, 2], [1, 2]):
        assert fit(found[:, group].sum(axis=1), stats.binom(1500, p[group].sum())) > ALARM, group


def test_make_takes_a_sampler_unless_the_spec_has_that_name(tmp_path):
    def seen(env):
        play = jax.vmap(lambda key: env.reset(key)[1].observation[0])
        return np.asarray(play(jax.random.split(jax.random.key(0), DRAWS)))

    options = {"observation": "expectations", "observables": ["y"], "shots": 20}
    task_id = qubit(tmp_path)
    fast = qenvs.make(task_id, sampler="fast", **options)
    drawn = seen(pickle.loads(pickle.dumps(fast)))
    assert fit(np.rint(10 * (1 + drawn)), stats.binom(20, 0.5)) > ALARM
    assert (drawn != seen(qenvs.make(task_id, **options))).any()
    with pytest.raises(ValueError, match="no sampler 'fats'. Did you mean 'fast'"):
        qenvs.make(task_id, sampler="fats", **options)
    own = qubit(tmp_path, {"parameters": {"sampler": 1.0}, "dt": "sampler"})
    assert qenvs.make(own, sampler=3.0).dt == 3
