import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qenvs
from qenvs.engines.amplitudes.stepping import choice
from qenvs.envs import StateTransfer
from qenvs.models import HamiltonianModel
from qenvs.numerics.exponential import expm
from tests import oracle
from tests.oracle import X, random_pulse

HARD_SETTINGS = [
    ("qubit/StateTransfer-v0", {"dt": 300.0, "detuning": 0.7}),
    ("qubit/StateTransfer-v0", {"action_bound": 5e3}),
    ("qubit/StateTransfer-v0", {"gamma1": 1e6, "n_th": 0.4, "gamma_phi": 30.0}),
    ("qubit/StateTransfer-v0", {"dt": 1e-9}),
    ("transfer/LambdaSTIRAP-v0", {"gamma": 2e4, "action_bound": 100.0, "delta_one_photon": 50.0}),
    ("transmon/XGate-v0", {"levels": 12, "max_rabi_ghz": 0.5}),
    ("transmon/XGate-v0", {"levels": 5, "t1_us": 1e-5, "dt": 20.0}),
    ("transmon/CRGate-v0", {"levels": 4, "dt": 50.0}),
    ("transmon/CRGate-v0", {"t1_c_us": 0.1, "t2_t_us": 0.3}),
    ("battery/Dicke-v0", {"n_cells": 12, "rwa": False, "dt": 3.0, "action_bound": 2.0}),
    ("battery/Dicke-v0", {"n_cells": 2, "rwa": False, "kappa": 300.0, "gamma": 0.2}),
    ("battery/DickeLocal-v1", {"n_cells": 2, "pumping_local": 40.0, "dt": 2.0}),
]


def final(env, actions):
    return np.asarray(env.rollout(actions)[0].qstate)


@pytest.mark.parametrize(("task", "kwargs"), HARD_SETTINGS, ids=str)
def test_accuracy_holds_far_from_the_defaults(task, kwargs):
    env = qenvs.make(task, horizon=3, **kwargs)
    actions = random_pulse(env, beyond=1.3)
    np.testing.assert_allclose(final(env, actions), oracle.final_value(env, actions), atol=1e-9)


@pytest.mark.parametrize("method", ["Table", "Squaring", "Series"])
@pytest.mark.parametrize(
    ("task", "kwargs"),
    [
        ("battery/Dicke-v0", {"n_cells": 3, "rwa": False}),
        ("battery/Dicke-v0", {"n_cells": 2, "kappa": 20.0, "gamma_phi": 0.1}),
        ("transmon/XGate-v0", {"t1_us": 0.01}),
        ("transmon/XGate-v0", {}),
    ],
    ids=str,
)
def test_every_planned_method_matches_scipy(monkeypatch, method, task, kwargs):
    forced = getattr(choice, method)
    monkeypatch.setattr(choice, "_steady", lambda e: [forced(e.generator, e.tolerance)])
    env = qenvs.make(task, horizon=4, **kwargs)
    pulses = np.stack([random_pulse(env, beyond=1.3), -0.5 * random_pulse(env)])
    expected = [oracle.final_value(env, pulse) for pulse in pulses]
    assert type(env.episode.engine.plans[0].method()).__name__ == method
    np.testing.assert_allclose(final(env, pulses[0]), expected[0], atol=1e-11)
    batch = jax.vmap(lambda pulse: env.rollout(pulse)[0].qstate.to_jax())(pulses)
    np.testing.assert_allclose(batch, expected, atol=1e-11)


@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-11), (False, 3e-5)])
@pytest.mark.parametrize(
    "kwargs",
    [
        {"n_cells": 16},
        {"n_cells": 4, "kappa": 0.1},
        # This one takes several substeps.
        pytest.param({"n_cells": 3, "kappa": 3.0, "rwa": False}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_sparse_batch_matches_scipy(kwargs, x64, tolerance):
    exact = qenvs.make("battery/Dicke-v0", horizon=3, **kwargs)
    pulses = np.stack([sign * random_pulse(exact) for sign in (1, -0.5, 0)])
    with jax.enable_x64(x64):
        env = qenvs.make("battery/Dicke-v0", horizon=3, **kwargs)
        assert type(env.episode.engine.plans[0].method()).__name__ == "SparseBatch"
        found = np.asarray(jax.vmap(lambda p: env.rollout(p)[0].qstate.to_jax())(pulses))
    np.testing.assert_allclose(
        found, [oracle.final_value(exact, p) for p in pulses], atol=tolerance
    )


@pytest.mark.parametrize(("x64", "per_radian"), [(True, 1e-13), (False, 2e-6)])
@pytest.mark.parametrize("angle", [1e-3, 0.3, 7.8, 10.7, 1e3])
def test_rotation_is_cosine_and_sine(angle, x64, per_radian):
    expected = np.cos(angle) * np.eye(2) - 1j * np.sin(angle) * X
    with jax.enable_x64(x64):
        env = StateTransfer(HamiltonianModel(0 * X, [X]), [0, 1], 1, 1.0, angle)
        ket, matrix = final(env, [[angle]]), expm(jnp.asarray(-1j * angle * X))
    np.testing.assert_allclose(ket[:, 0], expected[:, 0], atol=per_radian * max(angle, 1))
    np.testing.assert_allclose(matrix, expected, atol=per_radian * max(angle, 1))


def test_only_reachable_entries_are_stored():
    assert qenvs.make("battery/Dicke-v0", n_cells=16).episode.engine.storage.size == 2 * 17
    assert qenvs.make("battery/Dicke-v0", n_cells=4, kappa=0.1).episode.engine.storage.size == 55


@pytest.mark.parametrize(
    "task", ["battery/Dicke-v0", "qubit/DampedHadamard-v0", "transmon/XGate-v0"]
)
def test_a_dynamiqs_method_gives_the_same_episode(task):
    method = dq.method.Dopri8(rtol=1e-12, atol=1e-12)
    ours, theirs = (qenvs.make(task, horizon=3, method=m) for m in (None, method))
    actions = random_pulse(ours)
    (state, rewards), (other, expected) = ours.rollout(actions), theirs.rollout(actions)
    assert state.qstate.dims == other.qstate.dims
    np.testing.assert_allclose(state.qstate, other.qstate, atol=1e-9)
    np.testing.assert_allclose(rewards, expected, atol=1e-9)


def test_fidelity_keeps_the_tail_of_a_thermal_state():
    weights = [0.1 ** np.arange(20), 0.2 ** np.arange(20)]
    one, other = (w / w.sum() for w in weights)
    found = qenvs.observables.fidelity(np.diag(one), np.diag(other))
    assert float(found) == pytest.approx(np.sqrt(one * other).sum() ** 2, abs=1e-13)


def test_dynamiqs_expm_keeps_the_dimensions_of_an_open_state():
    env = qenvs.make("battery/Dicke-v0", n_cells=1, kappa=0.3, horizon=2, method=dq.method.Expm())
    state = env.rollout(random_pulse(env))[0].qstate
    assert state.dims == (2, 2)
    np.testing.assert_allclose(state, oracle.final_value(env, random_pulse(env)), atol=1e-9)


@pytest.mark.parametrize("method", [None, dq.method.Tsit5()], ids=["default", "adaptive"])
def test_nan_stays_in_its_episode(method):
    env = qenvs.make("qubit/StateTransfer-v0", horizon=2, method=method)
    pulses = np.ones((2, 2, 1))
    pulses[0, 0] = np.nan
    totals = jax.vmap(lambda pulse: env.rollout(pulse)[1].sum())(pulses)
    np.testing.assert_allclose(totals, [np.nan, np.sin(0.1) ** 2], atol=1e-6)


def test_gradient_in_a_rate_is_finite_at_zero():
    def excited(rate):
        env = qenvs.make("qubit/StateTransfer-v0", gamma1=rate, initial="excited", horizon=5)
        return env.info(env.rollout(np.zeros((5, 1)))[0])["p1"]

    np.testing.assert_allclose(jax.grad(excited)(0.0), -0.5, atol=1e-12)


@pytest.mark.parametrize(
    ("task", "kwargs", "reason"),
    [
        ("transmon/XGate-v0", {}, "constant within a step, and the next method would cost"),
        ("transmon/XGate-v0", {"method": dq.method.Tsit5()}, "Tsit5, because method= asks for it"),
        ("fluxonium/XGate-v0", {}, "because the model varies with t"),
        ("feedback/Hold-v0", {}, "because that keeps the estimated error of splitting"),
    ],
)
def test_a_plan_says_why_it_chose_its_method(task, kwargs, reason):
    assert reason in qenvs.make(task, **kwargs).episode.engine.plans[0].describe()
