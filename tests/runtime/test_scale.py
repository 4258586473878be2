"""Large systems against closed forms, batches against single episodes, and the stated limits."""

import jax
import numpy as np
import pytest
from scipy.linalg import eigh_tridiagonal

import qenvs
from tests import oracle
from tests.generator.specimens import body
from tests.support import built

DICKE = "battery/Dicke-v1"


def final_info(task_id, amplitude, **arguments):
    env = qenvs.make(task_id, observation="expectations", **arguments)
    return env.info(env.rollout(np.full((env.horizon, 1), amplitude))[0])


def test_two_hundred_cells_follow_their_tridiagonal_block():
    k = np.arange(200.0)
    levels, vectors = eigh_tridiagonal(np.zeros(201), 0.3 * (200 - k) * np.sqrt(k + 1))
    ket = vectors @ (np.exp(-0.6j * levels) * vectors[0])
    energy = final_info(DICKE, 0.3, n_cells=200, horizon=3)["energy"]
    assert float(energy) == pytest.approx(abs(ket) ** 2 @ np.arange(201), abs=1e-8)


def test_equal_losses_drain_the_excitations_of_six_cells_exponentially():
    info = final_info("battery/DickeLocal-v2", 0.3, n_cells=6, kappa=0.05, horizon=3)
    assert float(info["excitation"]) == pytest.approx(6 * np.exp(-0.05 * 0.6), abs=1e-10)


def test_an_observation_too_large_to_build_is_refused_with_the_remedy():
    arguments = {"n_cells": 90, "kappa": 0.1, "n_photons": 2, "n_max": 90, "horizon": 1}
    with pytest.raises(ValueError, match=r'137,149,923 numbers \(1.1 GB.*"expectations"'):
        qenvs.make(DICKE, **arguments)
    assert float(final_info(DICKE, 0.0, **arguments)["n_photons"]) == pytest.approx(2 / np.e**0.02)


@pytest.mark.parametrize(
    ("task_id", "arguments"),
    [("transmon/XGate-v0", {}), ("transmon/CRGate-v0", {}), (DICKE, {"kappa": 0.2})],
)
def test_batches_and_their_derivatives_match_scipy(task_id, arguments, optimised):
    env = qenvs.make(task_id, horizon=2, **arguments)
    pulses = np.stack([oracle.random_pulse(env, seed, beyond=0.9) for seed in range(4)])
    pulses[0, 0] = np.nan

    def flat(pulse):
        return env.episode.engine.storage.flat(env.rollout(pulse)[0].stored.values)

    def expected(pulse):
        value = oracle.final_value(env, pulse)
        return np.concatenate([value.real.ravel(), value.imag.ravel()])

    nested = jax.jit(jax.vmap(jax.vmap(flat)))(pulses.reshape(2, 2, 2, -1)).reshape(4, -1)
    assert np.isnan(nested[0]).any()
    np.testing.assert_allclose(nested[1:], [expected(p) for p in pulses[1:]], atol=1e-12)
    way, h = pulses[2], 1e-6
    slope = jax.jit(lambda p: jax.jvp(jax.vmap(flat), (p,), (way[None],))[1])(pulses[1:2])[0]
    change = (expected(pulses[1] + h * way) - expected(pulses[1] - h * way)) / (2 * h)
    np.testing.assert_allclose(slope, change, atol=1e-7)


def test_the_second_derivative_follows_the_rabi_formula():
    env = qenvs.make("qubit/StateTransfer-v0", horizon=1, dt=1.0)
    curvature = jax.vmap(jax.grad(jax.grad(lambda u: env.rollout(u[None, None])[1][0])))
    amplitudes = np.array([0.3, 1.7])
    np.testing.assert_allclose(curvature(amplitudes), np.cos(amplitudes) / 2, atol=1e-10)


def test_every_product_asks_for_full_precision(tmp_path, float32):
    turned = body(hamiltonian="expm(1j*u*q.y) * q.z * expm(-1j*u*q.y)", parameters=None)
    for task_id in (built(tmp_path, turned), "transmon/RobustXGate-v0"):
        env = qenvs.make(task_id)
        state = jax.eval_shape(env.reset, jax.random.key(0))[0]
        with jax.default_matmul_precision("tensorfloat32"):
            text = jax.jit(env.step).lower(state, np.zeros(env.action_dim)).as_text()
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert products and all("[HIGHEST, HIGHEST]" in line for line in products)
