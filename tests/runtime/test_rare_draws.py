"""Every sampler at both ends of its range. A rare draw is reached by the bits that make it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import qenvs
from qenvs.distributions import Normal, TruncatedNormal, Uniform
from qenvs.engines.amplitudes.monitored import variates
from qenvs.measurement import binomial, tabulated
from qenvs.numerics import markov, sampling
from tests.language.specimens import qubit
from tests.runtime.test_shots import ALARM, counts, fit

both = pytest.mark.parametrize("x64", [False, True])


def _own_bits(key, width, shape):
    """In 64 bits the key itself; in 32, its leading 23 bits and then its second word's."""
    if width == 32:
        return jnp.full(shape, key[0])
    return jnp.full(shape, key[1].astype(jnp.uint64) << np.uint64(32))


_THREEFRY = jax.extend.random.threefry_prng_impl
RIGGED = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=_THREEFRY.seed,
    split=_THREEFRY.split,
    fold_in=_THREEFRY.fold_in,
    random_bits=_own_bits,
)


def at_quantiles(sample, quantiles):
    """`sample` in float32, with keys whose uniform numbers are `quantiles`."""
    cells, rest = np.divmod(np.array(quantiles) * 2**23, 1)
    data = np.stack([cells * 2**9, rest * 2**32], axis=1).astype(np.uint32)
    with jax.enable_x64(False):
        return np.asarray(jax.jit(jax.vmap(sample))(jax.random.wrap_key_data(data, impl=RIGGED)))


def words(quantiles):
    first, rest = np.divmod(np.array(quantiles) * 2**32, 1)
    return first.astype(np.uint32), (rest * 2**32).astype(np.uint32)


def monitor_bits(quantiles):
    first, rest = np.divmod(np.array(quantiles) * 2**31, 1)
    unscrambled = (rest * 2**32).astype(np.uint32) * np.uint32(pow(0x9E3779B9, -1, 2**32))
    return variates.UniformBits((2 * first).astype(np.uint32), unscrambled)


def test_a_rare_outcome_has_its_chance_wherever_it_is_listed():
    weights = np.array([1e-9, 0.5, 1e-9, 0, 0.5, 1e-9])
    edges = np.cumsum(weights)[[0, 1, 2, 4]] / weights.sum()
    around = (edges[:, None] + [-1e-11, 1e-11]).ravel()
    found = at_quantiles(lambda key: sampling.categorical(jnp.asarray(weights), key), around)
    assert found.tolist() == [0, 1, 1, 2, 2, 4, 4, 5]
    with jax.enable_x64(False):
        picked = jax.vmap(variates.picked, (None, 0))(
            jnp.asarray(weights), monitor_bits(1 - around)
        )
    assert picked.argmax(axis=1).tolist() == found.tolist()


def test_tails_and_edges_in_single_precision():
    ends = np.array([1e-12, 3e-9, 1e-7, 0.3, 1 - 3e-9, 1 - 1e-12])
    assert_allclose(at_quantiles(Normal(2).sample, ends), 2 * stats.norm.ppf(ends), rtol=2e-5)
    wide = TruncatedNormal(1, -100, 6)
    assert_allclose(at_quantiles(wide.sample, ends), stats.truncnorm(-100, 6).ppf(ends), rtol=2e-5)
    assert at_quantiles(wide.sample, [0.0]) > -8.3
    assert_allclose(at_quantiles(Uniform(1).sample, [0.5 + 1e-9]), 2e-9, rtol=1e-6)


def test_a_slow_telegraph_flips_at_its_rate():
    def flipped(key):
        one = jnp.ones(())
        return markov.Switching(1, 1e-9, 1.0).advance(key, None, one, one, one, one)[0]

    assert at_quantiles(flipped, [0.99e-9, 1.01e-9]).tolist() == [-1, 1]


def test_a_monitors_normal_numbers_have_tails(monkeypatch):
    ends = np.array([1e-13, 1e-9, 2e-7, 1e-5, 1e-3])
    second, rest = words(ends)
    first = rest * np.uint32(pow(0x9E3779B9, -1, 2**32))
    for word, sign in [(second, 1), (~second, -1)]:
        monkeypatch.setattr(variates.threefry, "words", lambda *_, word=word: (first, word))
        assert_allclose(variates.variates(None, 0).normal, sign * stats.norm.ppf(ends), rtol=2e-4)


@both
def test_one_success_in_a_billion_observations(x64):
    edge = 1 - np.array([0.99e-9, 1.01e-9])

    def successes(high, low):
        uniform, n, p = binomial.one_less(high, low), jnp.full(2, 100.0), jnp.full(2, 1e-11)
        ends = [binomial.binomial(uniform, n, *odds, 100) for odds in [(p, 1 - p), (1 - p, p)]]
        return jnp.stack([*ends, tabulated._seldom(uniform, n, p, 1.0)])

    with jax.enable_x64(x64):
        assert jax.jit(successes)(*words(edge)).tolist() == [[1, 0], [99, 100], [1, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("mean", [12, 300])
def test_a_few_successes_among_very_many_shots(mean):
    found = counts([np.arange(2)], [[mean * 1e-12, 1]], 10**12)[:, 0]
    assert fit(found, stats.binom(10**12, mean * 1e-12)) > ALARM


@both
@pytest.mark.parametrize(("most", "mean"), [(1e-3, 1e-12), (24, 24), (np.inf, 1e-9), (1e9, 1001)])
def test_clicks_change_at_the_quantiles_of_poissons_law(x64, most, mean):
    law = stats.poisson(mean)
    steps = np.unique(law.ppf([1e-10, 1e-6, 0.5, 1 - 1e-8] if mean > 1 else [0.5]))
    # Few clicks are counted from the top of the law, and many from its bottom.
    edges = law.cdf(steps) if mean > 1000 else law.sf(steps)
    margins = 2e-3 * np.minimum(edges, 1 - edges)
    bits = monitor_bits(np.concatenate([edges - margins, edges + margins]))
    with jax.enable_x64(x64):
        found = jax.jit(jax.vmap(lambda b: variates.poisson(jnp.asarray(1.0 * mean), most, b)))(
            bits
        )
    below, above = np.split(np.asarray(found), 2)
    assert_allclose(np.sort([below, above], axis=0), [steps, steps + 1])


@pytest.mark.parametrize("x64", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_clicks_are_poissonian_at_every_size(x64):
    means = np.array([0.5, 40, 900, 3e4, 3e6, 1e8, 1e12])

    def clicks(key):
        return jax.vmap(variates.poisson, (0, None, None))(
            jnp.asarray(means), 2e12, variates.variates(key, 0).second
        )

    with jax.enable_x64(x64):
        found = jax.jit(jax.vmap(clicks))(jax.random.split(jax.random.key(0), 20_000))
    scaled = (np.asarray(found, float) - np.asarray(means, found.dtype)) / means**0.5
    assert_allclose(scaled.mean(axis=0), 0, atol=0.035)
    assert_allclose(scaled.var(axis=0), 1, atol=0.06)


@pytest.mark.slow
def test_a_count_that_the_precision_cannot_hold_is_an_error(float32):
    with pytest.raises(Exception, match="too many to count in float32"):
        jax.jit(
            lambda key: variates.poisson(
                jnp.asarray(1e14), np.inf, variates.variates(key, 0).second
            )
        )(jax.random.key(0)).block_until_ready()


def at_reset(env, episodes=400):
    keys = jax.random.split(jax.random.key(0), episodes)
    return np.asarray(jax.jit(jax.vmap(env.reset))(keys)[1].observation[:, :-1], float)


def assert_total(shares, shots, chance):
    law, total = stats.poisson(shots * len(shares) * chance), np.rint(shares * shots).sum()
    assert min(law.cdf(total), law.sf(total - 1)) > ALARM


@pytest.mark.parametrize(
    "model",
    [
        {"initial_state": "unit(ket(0) + 2e-7 ** 0.5 * ket(1))"},
        {
            "initial_state": "diag([1 - 2e-7, 2e-7])",
            "dissipators": [{"operator": "q.z", "rate": 1}],
        },
    ],
    ids=["ket", "density"],
)
def test_rare_outcomes_and_misreadings_occur_among_shots(tmp_path, float32, model):
    model = model | {"observables": {"up": "q.n", "down": "1 - q.n", "again": "2 * q.n"}}
    options = {"observation": "expectations", "shots": 10**6, "readout_error": {"again": 1e-6}}
    up, down, again = at_reset(qenvs.make(qubit(tmp_path, model=model), **options)).T
    assert_total(up, 10**6, 2e-7)
    assert_total(1 - down, 10**6, 2e-7)
    assert_total(again / 2, 10**6, 1.2e-6)


@pytest.mark.parametrize("dissipators", [[], [{"operator": "axis", "rate": 1}]], ids=["ket", "rho"])
def test_a_tilted_eigenstate_has_no_noise_in_a_million_shots(tmp_path, float32, dissipators):
    model = {
        "let": {"axis": "0.36 * q.x + 0.48 * q.y + 0.8 * q.z"},
        "initial_state": "eigenstate(axis, 1)",
        "dissipators": dissipators,
        "observables": {"along": "axis"},
    }
    env = qenvs.make(qubit(tmp_path, model=model), observation="expectations", shots=10**6)
    assert (at_reset(env, 4000) == 1).all()


@pytest.mark.parametrize("miss", [0, 2e-7])
def test_an_estimated_fidelity_shows_rare_failures_and_no_others(tmp_path, float32, miss):
    goal, other = "(0.6 * ket(0) + 0.8 * ket(1))", "(0.8 * ket(0) - 0.6 * ket(1))"
    task = {"target": {"state": goal}, "reward": {"final": "fidelity"}, "horizon": 1}
    model = {"initial_state": f"unit({goal} + {miss} ** 0.5 * {other})"}
    env = qenvs.make(qubit(tmp_path, task, model), reward_shots=10**6)
    play = jax.jit(jax.vmap(lambda key: env.rollout(jnp.zeros((1, 1)), key)[1].sum()))
    found = np.asarray(play(jax.random.split(jax.random.key(0), 400)), float)
    assert_total(1 - found, 10**6, miss)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::qenvs.engines.amplitudes.precision.PrecisionWarning")
def test_the_last_of_very_many_clicks_turns_the_state(tmp_path, float32):
    counter = {"operator": "q.z", "rate": 1e8, "monitor": "counting", "as": "clicks"}
    model = {"hamiltonian": "u * q.z", "initial_state": "unit(ket(0) + ket(1))"}
    task = {"target": {"state": "unit(ket(0) + ket(1))"}, "horizon": 1, "dt": 1}
    env = qenvs.make(qubit(tmp_path, task, model | {"dissipators": [counter]}))
    play = jax.vmap(lambda key: env.info(env.rollout(jnp.zeros((1, 1)), key)[0])["fidelity"])
    is_even = jax.jit(play)(jax.random.split(jax.random.key(0), 2000))
    assert_allclose(is_even.mean(), 0.5, atol=0.06)
