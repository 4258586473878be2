"""Noise that drifts, against its closed forms."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import sici

import qenvs
from qenvs import language
from qenvs.definition.distribution import Clock
from qenvs.distributions import OrnsteinUhlenbeck, SpectralNoise, Telegraph
from qenvs.wrappers import ControlErrors, ParameterRandomization
from tests.support import built


def pink(low, high):
    def covariance(lag):
        lag = np.maximum(lag, 1e-30)
        return sici(2 * np.pi * high * lag)[1] - sici(2 * np.pi * low * lag)[1]

    return SpectralNoise(lambda f: 1 / f, (low, high)), covariance


def box(centre, width):
    """Far narrower than any grid would find, on a floor of 0."""
    noise = SpectralNoise(
        lambda f: language.where(
            language.abs(f - centre) < width / 2, lambda: 1 / width, lambda: 0
        ),
        (0, 3),
    )
    return noise, lambda lag: np.cos(2 * np.pi * centre * lag) * np.sinc(width * lag)


def covariance_at(process, steps, times, monkeypatch):
    """Exact, since the offsets are linear in the normal numbers."""
    shapes = []

    def offsets(normal):
        monkeypatch.setattr(jax.random, "normal", lambda _, shape, dtype: normal(shape))
        first, kept = process.start(jax.random.key(0))
        return jax.vmap(lambda k, t: process.advance(None, kept, first, k, t, 0).offset)(
            steps, times
        )

    offsets(lambda shape: shapes.append(shape) or jnp.zeros(shape))
    slopes = jax.jacrev(lambda normal: offsets(lambda _: normal))(jnp.zeros(shapes[0]))
    slopes = np.asarray(slopes).reshape(len(times), -1)
    return slopes @ slopes.T


@pytest.mark.parametrize(
    ("spectrum", "clock"),
    [
        (pink(1e-6, 40), Clock(20, 0.5, 0.5)),
        (pink(1e-3, 0.7), Clock(3000, 0.5, 0.5)),
        (pink(1e-2, 2), Clock(40, None, 1.5)),
        (box(1.2345, 1e-4), Clock(300, 0.3, 0.3)),
    ],
)
def test_a_spectrum_has_its_covariance_at_every_lag(spectrum, clock, monkeypatch):
    noise, exact = spectrum
    steps = np.array([0, 1, 2, 7, clock.horizon // 2, clock.horizon - 1])
    times = steps * (clock.step_length or 1.4567)
    found = covariance_at(noise.process(clock), steps, times, monkeypatch)
    assert noise.std**2 == pytest.approx(exact(0.0), rel=1e-7)
    np.testing.assert_allclose(found, exact(abs(times - times[:, None])), atol=1e-5 * exact(0.0))


@pytest.mark.parametrize(
    ("density", "band", "cause"),
    [
        (lambda f: 1 / f, (0, 1), "not finite at f = 0"),
        (lambda f: (f - 0.5) ** 2 - 1e-6, (0, 1), "cannot be negative"),
        (lambda f: 1j * f, (0, 1), "must be real"),
        (lambda f: 1, (2, 1), "0 <= f0 < f1"),
    ],
)
def test_a_bad_spectrum_is_refused(density, band, cause):
    with pytest.raises(ValueError, match=cause):
        SpectralNoise(density, band)


def test_too_fast_a_band_is_refused():
    with pytest.raises(ValueError, match="Lower the top of its band"):
        SpectralNoise(lambda f: 1, (0, 1e9)).process(Clock(10, 1.0, 1.0))


@pytest.fixture(scope="module")
def waiting(tmp_path_factory):
    """Its reward is the parameter, as each step has it."""
    return qenvs.make(
        built(
            tmp_path_factory.mktemp("drift"),
            """
            model:
              parameters: {gap: {default: 0, spread: 1}}
              systems: {q: {levels: 2}}
              controls: [wait]
              hamiltonian: gap * q.z / 2
              initial_state: (ket(0) + ket(1)) / sqrt(2)
              observables: {x: q.x}
            step: [{evolve: wait}]
            horizon: 4
            actions: {wait: {min: 0, max: 1}}
            reward: {step: gap}
            """,
        )
    )


@pytest.mark.parametrize(
    ("drift", "covariance", "kurtosis"),
    [
        (OrnsteinUhlenbeck(0.5, 0.8), lambda lag: 0.25 * np.exp(-lag / 0.8), 3),
        (Telegraph(0.5, 0.6), lambda lag: 0.25 * np.exp(-1.2 * lag), 1),
        (SpectralNoise(lambda f: 0.5, (0, 0.5)), lambda lag: 0.25 * np.sinc(lag), 3),
    ],
)
def test_a_drift_follows_the_clock_and_is_held_through_a_step(waiting, drift, covariance, kurtosis):
    env = pickle.loads(pickle.dumps(ParameterRandomization(waiting, {"gap": drift})))
    waits, count = np.array([0.3, 0, 1, 0.5]), 40_000
    keys = jax.random.split(jax.random.key(1), count)
    states, gaps = jax.vmap(lambda key: env.rollout(waits[:, None], key))(keys)
    starts, gaps = np.cumsum(waits) - waits, np.asarray(gaps)
    np.testing.assert_allclose(gaps[:, 1], gaps[:, 2], atol=1e-14)
    np.testing.assert_allclose(jax.vmap(env.info)(states)["x"], np.cos(gaps @ waits), atol=1e-10)
    exact, error = covariance(abs(starts - starts[:, None])), 5 / np.sqrt(count)
    np.testing.assert_allclose(gaps.T @ gaps / count, exact, atol=0.25 * np.sqrt(2) * error)
    np.testing.assert_allclose((gaps**4).mean(axis=0) * 16, kurtosis, atol=np.sqrt(96) * error)


def test_a_control_error_cannot_drift(waiting):
    with pytest.raises(ValueError, match="offset cannot drift"):
        ControlErrors(waiting, offset=Telegraph(1, 1))
