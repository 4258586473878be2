"""Eigenvectors of drawn operators, against closed forms, in both precisions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import qenvs
from qenvs import language, observables
from qenvs.expressions.deferred import Symbol, symbol, within
from qenvs.numerics.backend import dense, numbers
from qenvs.numerics.double import in_double
from qenvs.operators import matrices, scalars, states
from qenvs.operators.drawn_arrays import DrawnArray
from qenvs.operators.tensor import Tensor
from tests.language.specimens import qubit

X, Z = language.gates.X, language.gates.Z
G = Symbol("parameter", "g")
g = symbol(G)
RING = Tensor.of(np.ones((3, 3)) - np.eye(3))  # its levels are −1, −1 and 2
EVEN = np.full((3, 3), 1 / 3)  # projects on the last
both = pytest.mark.parametrize("x64", [False, True])


def ket(*entries):
    return Tensor.of(np.array(entries)[:, None], "ket")


def at(value, points):
    return jax.jit(jax.vmap(lambda x: dense(value, {G: x})))(jnp.asarray(points))


def slope(function, value, point):
    return jax.jit(jax.grad(lambda x: function(dense(value, {G: x}))))(point)


def test_a_part_in_double_precision_survives_every_transformation(float32):
    tiny = in_double(lambda x: ((1e9 + jnp.sin(x)) - jnp.floor(1e9 + x / 8), jnp.argmax(x[None])))
    x = jnp.array([0.3, 0.7])
    values, places = jax.jit(jax.vmap(jax.jit(tiny)))(x)
    assert (values.dtype, places.dtype) == (np.float32, np.int32)
    assert_allclose(values, np.sin(x), atol=2e-7)
    curvature = jax.jit(jax.vmap(jax.hessian(jax.jit(lambda x: tiny(x)[0]))))(x)
    assert_allclose(curvature, -np.sin(x), atol=2e-7)


def test_a_degenerate_dressed_state_under_noise(tmp_path, float32):
    model = {
        "parameters": {"g": {"default": 0.02, "spread": 0.01}},
        "systems": {"q": {"levels": 4}},
        "let": {"H": "700 + g * matrix([[1] * 4] * 4)"},
        "hamiltonian": "u * q.n",
        "initial_state": "dressed(H, ket(2))",
        "observables": None,
    }
    task = {"target": {"state": "ket(2)"}, "noise": {"parameters": {"g": {"uniform": 0.01}}}}
    env = qenvs.make(qubit(tmp_path, task, model))
    info = jax.jit(jax.vmap(env.reset))(jax.random.split(jax.random.key(0), 64))[1].info
    assert_allclose(info["fidelity"], 3 / 4, atol=1e-6)


@pytest.mark.parametrize(("x64", "offset"), [(False, 1e5), (True, 1e9)])
def test_close_levels_on_a_large_offset_are_resolved(x64, offset):
    energy, points = offset + 0.01 * Z + g * X, np.float32([0.002, 0.01, 0.03])
    half = np.arctan2(points, 0.01) / 2
    with jax.enable_x64(x64):
        upper = at(states.dressed(energy, ket(1, 0)), points)[..., 0]
        thermal = at(states.gibbs(energy, 50.0), points)[:, 0, 1]
    assert_allclose(upper, np.transpose([np.cos(half), np.sin(half)]), atol=2e-5)
    polarisation = np.tanh(50 * np.hypot(points, 0.01))
    assert_allclose(thermal, -polarisation * np.sin(2 * half) / 2, atol=2e-5)


def test_a_splitting_survives_a_large_drawn_offset(float32):
    energy = within(g, 4e3, 6e3) * language.gates.I + 3e-4 * X + 4e-4 * Z
    splitting = states.eigenvalue(energy, 1) - states.eigenvalue(energy, 0)
    assert_allclose(numbers([splitting], {G: jnp.asarray(5432.1)})[0], 1e-3, rtol=1e-5)


def test_equal_components_keep_their_phase(float32):
    found = at(states.eigenstate(900 + g * RING * 1j * 1j, 0), np.linspace(0.01, 0.02, 32))
    assert_allclose(found, 3**-0.5, atol=1e-6)
    chain = Tensor.of(np.eye(4, k=1) + np.eye(4, k=-1))
    wave = np.sin(np.arange(1, 5) * 3 * np.pi / 5) * 0.4**0.5
    found = at(states.eigenstate(50 + g * chain, 1), np.linspace(0.01, 0.02, 32))[..., 0]
    assert_allclose(found, np.broadcast_to(wave, found.shape), atol=1e-6)


def test_a_haar_draw_splits_no_level_and_a_comparison_stays_true(float32):
    turn = Tensor("operator", 3, opaque=DrawnArray(3, 3).named(Symbol("draw", "U")))
    energy = turn * RING * turn.dag() * scalars.where(g == 0.1, lambda: 1, lambda: 0)
    unitary = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3, 2)) @ [1, 1j])[0]
    bindings = {G: jnp.asarray(0.1), Symbol("draw", "U"): jnp.asarray(unitary)}
    found = jax.jit(lambda b: dense(states.dressed(energy, turn * ket(1, 0, 0)), b))(bindings)
    assert_allclose(found[:, 0], unitary @ [2, -1, -1] / 6**0.5, atol=1e-6)


@both
def test_gradients_where_levels_meet(x64):
    corner = Tensor.of(np.diag([1.0, 0, 0]))
    with jax.enable_x64(x64):
        # First-order perturbation theory, past the degenerate pair.
        top = states.eigenstate(RING + g * corner, 2)
        assert_allclose(slope(lambda v: v[0, 0].real, top, 0.0), 2 / 9 / 3**0.5, rtol=1e-5)
        thermal = states.gibbs(g * X, 2.0)
        assert_allclose(slope(lambda m: m[0, 1].real, thermal, 0.0), -1, rtol=1e-5)
        turned = states.dressed(g * RING, ket(1, 0, 0) + g * ket(1, 1, 1))
        assert_allclose(slope(lambda v: v[0, 0].real, turned, 0.01), 0, atol=1e-5)
        # F = (1 + √((1 − a²)(1 − b²)) + a b) / 2 for Bloch vectors along x; here b = −tanh 2g.
        state = np.array([[0.5, 0.3], [0.3, 0.5]])
        fidelity = slope(lambda m: observables.fidelity(state, m), thermal, 0.0)
        assert_allclose(fidelity, -0.6, rtol=1e-5)


def test_a_small_eigenvalue_keeps_its_root(float32):
    found = at(matrices.sqrt(Tensor.of(EVEN) + g * Tensor.of(np.eye(3) - EVEN)), [4e-7])
    assert_allclose(found[0], EVEN + 4e-7**0.5 * (np.eye(3) - EVEN), atol=1e-6)


def test_ergotropy_ignores_a_common_energy(float32):
    energy = 2.0**20 * np.eye(2) + np.diag([0, 0.25])
    assert_allclose(observables.ergotropy(np.diag([0.3, 0.7]), energy), 0.1, atol=1e-6)


@pytest.mark.parametrize(
    ("x64", "state", "point", "cause"),
    [
        (True, lambda: states.eigenstate(g * RING, 0), 0.3, "degenerate"),
        (False, lambda: states.dressed(g * Z + X, ket(1, 0)), 0.0, "ambiguous"),
        (False, lambda: states.eigenstate((g - 5e3) * Z + 1e-3 * X, 0), 5e3, "close for float32"),
        # At 0.1 the levels meet, and float32 holds another number than 0.1.
        (False, lambda: states.dressed(1 + (g - 0.1) * RING, ket(1, 0, 0)), 0.1, "for float32"),
    ],
)
def test_a_state_that_is_not_determined_is_an_error(x64, state, point, cause):
    with jax.enable_x64(x64), pytest.raises(jax.errors.JaxRuntimeError, match=cause):
        at(state(), [point]).block_until_ready()


def test_levels_that_meet_without_coupling_are_no_error(float32):
    found = at(states.dressed(1 + (g - 0.1) * Z, ket(0, 1)), [0.1, np.nan])[..., 0]
    assert_allclose(found, [[0, 1], [np.nan, np.nan]])


def test_close_eigenvalues_of_a_measured_operator_stay_apart(tmp_path, float32):
    model = {"parameters": {"g": {"default": 0.01, "spread": 0.002}}}
    task = {
        "step": [{"measure": "5000 + g * q.x", "as": "m"}],
        "noise": {"parameters": {"g": {"uniform": 0.002}}},
    }
    env, keys = qenvs.make(qubit(tmp_path, task, model)), jax.random.split(jax.random.key(0), 32)
    played = jax.jit(jax.vmap(lambda key: qenvs.unroll(env, jnp.zeros((3, 1)), key)))(keys)
    readings = abs(np.asarray(played.outcomes["m"], float)[:, 0] - 5000)
    assert_allclose(readings, 0.01 + played.state.offsets["g"], atol=2.5e-4)  # float32's spacing


def test_a_drawn_thermal_target_keeps_its_tail(tmp_path, float32):
    task = {"random": {"beta": {"between": [7.4, 7.41]}}, "target": {"state": "gibbs(q.x, beta)"}}
    env = qenvs.make(qubit(tmp_path, task, {"initial_state": "diag([0.5, 0.5])"}))
    fidelity = jax.jit(env.reset)(jax.random.key(0))[1].info["fidelity"]
    assert_allclose(fidelity, 0.5 + 0.5 / np.cosh(7.405), atol=5e-6)
