import pickle

import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qenvs
from qenvs import observables
from qenvs.envs import BatteryCharging, GateControl, StateTransfer
from qenvs.models import Transmon, TwoLevel, TwoTransmon
from tests import oracle
from tests.oracle import X, Z, random_pulse

QUBIT, KEY = "qubit/StateTransfer-v0", jax.random.key(0)


@pytest.mark.parametrize(
    ("task", "kwargs", "message"),
    [
        ("battery/Dicke-v1", {"rwa": "false"}, "rwa must be True or False, not 'false'"),
        ("battery/Dicke-v1", {"n_cells": 2.9}, "n_cells must be a whole number, not 2.9"),
        ("battery/Dicke-v1", {"n_cells": True}, "n_cells must be a whole number, not True"),
        ("battery/Dicke-v1", {"n_max": 1}, "n_max must be at least 3, not 1"),
        ("battery/Dicke-v1", {"n_cells": 10**6}, "the limit is 262,144"),
        (QUBIT, {"initial": "exited"}, "cannot be 'exited'. Did you mean 'excited'"),
        (QUBIT, {"gamma1": -0.1}, "gamma1 must be at least 0, not -0.1"),
        (QUBIT, {"gamma1": np.nan}, "gamma1 must be a finite number, not nan"),
        (QUBIT, {"gamma1": None}, "gamma1 must be a real number, not None"),
        (QUBIT, {"dt": 0}, "dt must be above 0, not 0"),
        (QUBIT, {"dt": -0.1}, "dt must be above 0, not -0.1"),
        (QUBIT, {"horizon": 0}, "horizon must be at least 1, not 0"),
        (QUBIT, {"action_bound": -2}, "action_bound must be above 0, not -2"),
        (QUBIT, {"reward": "fidelty"}, "'fidelty' names no quantity.*Did you mean 'fidelity'"),
        (QUBIT, {"gama1": 0.1}, "no argument gama1=0.1. Did you mean 'gamma1'"),
        (QUBIT, {"method": "Tsit5"}, "dynamiqs method .* not 'Tsit5'"),
        ("transmon/XGate-v0", {"t1_us": 1, "t2_us": 5}, "T2 cannot exceed 2 T1.*t2_us=5"),
    ],
    ids=str,
)
def test_bad_argument_is_named(task, kwargs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        qenvs.make(task, **kwargs)


@pytest.mark.parametrize("shape", [(16, 1), (16, 3), (15, 2), (17, 2), (32,)])
def test_pulse_of_the_wrong_shape_is_refused(shape):
    with pytest.raises(ValueError, match=rf"shape \(16, 2\), not \({shape[0]},"):
        qenvs.make("transmon/XGate-v0").rollout(np.zeros(shape))


@pytest.mark.parametrize(
    ("action", "message"), [(0.5, r"shape \(1,\), not \(\)"), ([1j], "must be real, not complex")]
)
def test_bad_action_is_refused(action, message):
    env = qenvs.make(QUBIT)
    with pytest.raises(ValueError, match=message):
        env.step(env.reset(KEY)[0], action)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: StateTransfer(TwoLevel(), [0, 2]), "not normalised: its norm is 2"),
        (lambda: StateTransfer(TwoLevel(), np.diag([1.5, -0.5])), "not positive"),
        (lambda: StateTransfer(TwoLevel(), [0, 0, 1]), "3 × 1 matrix does not fit"),
        (lambda: GateControl(Transmon(), 2 * X), "not unitary"),
        (lambda: GateControl(Transmon(), X, subspace=(1, 1)), "not orthonormal"),
        (lambda: GateControl(Transmon(), X, subspace=(0, 3)), "indices from 0 to 2"),
        (lambda: BatteryCharging(TwoLevel(), reward="work"), "'work' names no quantity"),
    ],
)
def test_bad_target_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_unknown_id_offers_the_nearest_or_the_versions():
    with pytest.raises(KeyError, match="Did you mean 'battery/Dicke-v"):
        qenvs.make("battery/Dike-v0")
    with pytest.raises(
        KeyError, match="Its versions are battery/DickeLocal-v1, battery/DickeLocal-v2"
    ):
        qenvs.make("battery/DickeLocal-v0")


def test_register_refuses_an_id_twice():
    qenvs.register(
        "mine/Flip-v0",
        lambda **kw: StateTransfer(TwoLevel(), [0, 1], **kw),
        description="",
        model="",
    )
    assert qenvs.make("json:mine/Flip-v0", horizon=7).horizon == 7
    with pytest.raises(ValueError, match="already registered by .*test_envs"):
        qenvs.register("mine/Flip-v0", print, description="", model="")
    del qenvs.registry["mine/Flip-v0"]


def test_time_is_exact_and_the_end_is_final(float32):
    env = qenvs.make("transfer/LambdaSTIRAP-v0")
    state = env.rollout(random_pulse(env))[0]
    after, outcome = env.step(state, [1.0, 1.0])
    assert outcome.observation[-1] == 1 and outcome.done and outcome.reward == 0
    np.testing.assert_array_equal(after.qstate, state.qstate)
    assert after.step == 100


def test_step_compiles_once_and_agrees_with_vmap():
    env, traces = qenvs.make("battery/Dicke-v1"), []
    counted = jax.jit(lambda s, a: traces.append(1) or env.step(s, a))
    state, actions = env.reset(KEY)[0], jnp.array([[0.1], [0.4]])
    first = counted(state, actions[0])[0]
    counted(first, actions[1])
    batch = jax.vmap(jax.jit(env.step), (None, 0))(state, actions)[0]
    assert len(traces) == 1
    np.testing.assert_allclose(batch.qstate[0], first.qstate, atol=1e-14)


def test_environment_pickles_and_can_be_an_argument():
    env = StateTransfer(TwoLevel(gamma1=0.1), dq.basis(2, 1), horizon=3)
    copy, actions = pickle.loads(pickle.dumps(env)), random_pulse(env)
    rewards = jax.jit(lambda e, a: e.rollout(a)[1])(copy, actions)
    np.testing.assert_allclose(rewards.sum(), oracle.final_value(env, actions)[1, 1], atol=1e-12)


@pytest.mark.parametrize("kwargs", [{}, {"t1_c_us": 0.05, "t2_t_us": 0.1}], ids=["closed", "open"])
def test_gate_methods_follow_the_formulas(kwargs):
    gate, kept = np.kron(X, np.diag([1, 1j])), (0, 3, 1, 4)
    env = GateControl(TwoTransmon(**kwargs), gate, horizon=1, dt=7.0, subspace=kept)
    actions = random_pulse(env)
    whole = oracle.final_value(env, actions)
    channel = whole if kwargs else np.kron(whole.conj(), whole)
    embed = np.kron(np.eye(9)[:, kept], np.eye(9)[:, kept])
    block, identity = embed.T @ channel @ embed, np.eye(4).ravel()
    retained = (identity @ block @ identity).real
    process = np.trace(np.kron(gate.conj(), gate).conj().T @ block).real
    np.testing.assert_allclose(env.step_propagator(actions[0]), whole, atol=1e-11)
    np.testing.assert_allclose(env.fidelity(whole), (retained + process) / 20, atol=1e-12)
    np.testing.assert_allclose(env.leakage(whole), 1 - retained / 4, atol=1e-12)
    evolved = oracle.density(np.asarray(env.evolved_state(whole)))
    np.testing.assert_allclose(evolved, channel[:, 0].reshape(9, 9).T, atol=1e-12)
    assert (env.n_comp, env.map_dim, env.subspace) == (4, len(whole), kept)


@pytest.mark.parametrize("gamma1", [0.0, 0.3])
def test_pure_target_as_a_density_matrix_has_the_kets_gradient(gamma1):
    def slope(target):
        env = StateTransfer(TwoLevel(gamma1=gamma1), target, horizon=3)
        return jax.grad(lambda a: env.rollout(a)[1].sum())(np.ones((3, 1)))

    ket = np.array([0.6, 0.8j])
    np.testing.assert_allclose(slope(np.outer(ket, ket.conj())), slope(ket), atol=1e-12)


def test_figures_of_merit():
    rho, sigma = (np.eye(2) + 0.6 * X) / 2, np.diag([0.3, 0.7])
    np.testing.assert_allclose(observables.fidelity(rho, sigma), oracle.fidelity(rho, sigma))
    np.testing.assert_allclose(observables.energy(dq.basis(2, 1), Z), -1)
    np.testing.assert_allclose(observables.ergotropy(rho, Z), 0.6)

    def overlap(p):
        return observables.fidelity(jnp.diag(jnp.array([1 - p, p])), np.diag([0.0, 1.0]))

    np.testing.assert_allclose(jax.jit(jax.grad(overlap))(0.25), 1)


@pytest.mark.parametrize(
    "task_id", ["battery/DickeLocal-v2", "ion/MolmerSorensen-v0", "rydberg/CZGate-v0"]
)
def test_one_environment_serves_both_precisions(task_id):
    options = {"observation": "expectations", "shots": 5, "diagnostics": True}
    for env in (qenvs.make(task_id).unwrapped, qenvs.make(task_id, **options)):
        for x64 in (True, False, True):
            with jax.enable_x64(x64):
                state = jax.eval_shape(env.reset, jax.random.key(0))[0]
                outcome = jax.eval_shape(env.step, state, np.zeros(env.action_dim))[1]
                assert outcome.observation.dtype == ("float64" if x64 else "float32")
