"""Observation modes, finite shots, and the options beyond them."""

import itertools
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qenvs
from qenvs.distributions import Normal, TruncatedNormal, Uniform
from qenvs.envs import Environment, EnvState, StateTransfer, TimeStep
from qenvs.models import HamiltonianModel, TwoLevel
from qenvs.wrappers import ControlErrors, ObservationModel, ParameterRandomization
from tests import oracle
from tests.oracle import X, Y, Z
from tests.runtime.specimens import DRIFTING
from tests.support import built, current_tasks

QUBIT, DICKE, GATE = "qubit/StateTransfer-v0", "battery/Dicke-v1", "transmon/XGate-v0"
KEY = jax.random.key(3)
SIGMAS = 5.5


def after_one_step(env, action, episodes=4_000):
    """The time steps of many episodes."""

    def run(key):
        return env.step(env.reset(key)[0], jnp.full(env.action_dim, action))[1]

    return jax.tree.map(np.asarray, jax.jit(jax.vmap(run))(jax.random.split(KEY, episodes)))


def assert_mean(samples, expected):
    error = SIGMAS * samples.std(axis=0) / np.sqrt(len(samples)) + 1e-12
    assert (abs(samples.mean(axis=0) - expected) <= error).all()


def held(state, observables, **options):
    """An environment that stays in `state`."""
    size = len(state)
    model = HamiltonianModel(
        np.zeros((size, size)), [np.eye(size)], initial_state=state, observables=observables
    )
    return ObservationModel(StateTransfer(model, np.eye(size)[0]), "expectations", **options)


def test_the_documented_budget():
    env = qenvs.make("battery/Dicke-v1", n_cells=4, observation="expectations", shots=1000)
    state, outcome = env.reset(KEY)
    used = [outcome.info["shots_used"]]
    for _ in range(env.horizon + 1):
        state, outcome = env.step(state, jnp.array([0.2]))
        used.append(outcome.info["shots_used"])
    assert (env.observation_dim, env.shots_per_step, sum(used)) == (5, 4000, 84_000)
    assert outcome.observation[-1] == 1


@pytest.mark.parametrize("task_id", current_tasks())
def test_every_task_has_expectations(task_id):
    if task_id in ("circuit/Compile-v0", "qubit/Decoupling-v0", "sensing/Ramsey-v0"):
        with pytest.raises(ValueError, match="no observable to measure"):
            qenvs.make(task_id, observation="expectations")
        return
    if task_id in ("code/Repetition-v0", "code/SurfaceMemory-v0"):
        with pytest.raises(ValueError, match="would show the hidden samples"):
            qenvs.make(task_id, observation="expectations")
        return
    env = qenvs.make(task_id, observation="expectations")
    outcome = jax.eval_shape(env.reset, KEY)[1]
    assert outcome.observation.shape == (env.observation_dim,)


@pytest.mark.parametrize("kappa", [0.0, 0.3])
def test_exact_correlations_match_the_dense_state(kappa):
    env = qenvs.make(DICKE, n_cells=2, kappa=kappa, horizon=3, observation="correlations")
    pulse = oracle.random_pulse(env)
    rho = oracle.density(oracle.final_value(env.unwrapped, pulse))
    state = env.reset(KEY)[0]
    for action in pulse:
        state, outcome = env.step(state, action)
    operators = env.model.observables() | env.model.correlation_observables()
    expected = [np.trace(np.asarray(operators[n]) @ rho).real for n in env.observable_names]
    np.testing.assert_allclose(outcome.observation, [*expected, 1], atol=1e-10)


def test_an_estimate_has_the_mean_and_variance_of_its_observable():
    ket, operator = np.array([0.6, 0.48j, 0.64]), np.array([[1, 2j, 0], [-2j, 0, 1], [0, 1, -3.0]])
    seen = after_one_step(held(ket, {"o": operator}, shots=10), 0.0).observation[:, 0]
    mean = np.vdot(ket, operator @ ket).real
    assert_mean(seen, mean)
    assert_mean((seen - mean) ** 2, (np.linalg.norm(operator @ ket) ** 2 - mean**2) / 10)


@pytest.mark.parametrize("x64", [False, True])
def test_an_eigenstate_is_measured_without_noise(x64):
    with jax.enable_x64(x64):
        env = held(np.array([1, 1j]) / np.sqrt(2), {"y": Y, "one": np.eye(2)}, shots=49)
        seen = after_one_step(env, 1.0, episodes=500).observation[:, :2]
    assert len(np.unique(seen, axis=0)) == 1
    np.testing.assert_allclose(seen, 1, rtol=1e-15)


def test_outcomes_are_merged_relative_to_the_operator_and_its_precision():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    rough = (turn @ np.diag([1.0, 1, 2]) @ turn.T).astype(np.complex64)
    env = held(np.eye(3)[0], {"tiny": np.diag([0, 0, 3e-24]), "rough": rough}, shots=5)
    found = env.instrument.estimator.eigenvalues
    np.testing.assert_allclose(found["tiny"], [0, 3e-24], rtol=1e-12)
    np.testing.assert_allclose(found["rough"], [1, 2], rtol=1e-6)


def test_each_observable_keeps_its_noise_whatever_else_is_measured():
    def seen(**options):
        env = qenvs.make(DICKE, n_cells=2, shots=100, **{"observation": "expectations"} | options)
        return dict(
            zip(env.observable_names, after_one_step(env, 0.9, 8).observation.T, strict=False)
        )

    base = seen()
    for other in seen(observables=("top_fock", "energy")), seen(observation="correlations"):
        for name in ("top_fock", "energy"):
            np.testing.assert_array_equal(other[name], base[name])
    assert base["top_fock"].std() > 0


def test_the_boundary_holds_in_every_order_of_wrappers(tmp_path):
    layers = [
        lambda env: ObservationModel(env, "expectations", shots=20),
        lambda env: ControlErrors(env, Normal(0.1), step_noise=Normal(0.1)),
        lambda env: ParameterRandomization(
            env, {"gamma1": TruncatedNormal(0.1, 0, 1)}, oracle=True
        ),
    ]
    task, outcomes = qenvs.make(built(tmp_path, DRIFTING)), []
    for order in itertools.permutations(layers):
        env = order[2](order[1](order[0](task)))
        assert env.unwrapped is task
        assert (env.observation_dim, env.shots_per_step) == (3, 20)
        outcomes.append(after_one_step(env, 1.9, episodes=16))
    for outcome in outcomes:
        assert set(outcome.info) == {"shots_used", "clip_fraction"}
        np.testing.assert_array_equal(outcome.observation, outcomes[0].observation)
        np.testing.assert_allclose(outcome.reward, outcomes[0].reward, atol=1e-14)


def test_diagnostics_are_exact_and_the_mode_changes_no_reward():
    plain = after_one_step(qenvs.make(QUBIT), 2.0, 2)
    blind = after_one_step(qenvs.make(QUBIT, observation="time", diagnostics=True), 2.0, 2)
    np.testing.assert_allclose(blind.info["diagnostics"]["fidelity"], np.sin(0.1) ** 2)
    np.testing.assert_array_equal(blind.reward, plain.reward)
    np.testing.assert_array_equal(blind.observation, [[0.05]] * 2)
    assert qenvs.make(GATE, observation="state").observation_kind == "propagator"


def test_nan_stays_visible_through_shots():
    env = qenvs.make(QUBIT, observation="expectations", shots=9, reward_shots=9, readout_error=0.1)
    outcome = after_one_step(env, np.nan, 2)
    assert np.isnan(outcome.observation[:, 0]).all() and np.isnan(outcome.reward).all()


@pytest.mark.parametrize("options", [{}, {"t1_us": 0.05}])
def test_a_gate_is_measured_on_each_probe(options):
    kets = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 0], [1, 1j, 0]]) / np.sqrt([[1], [1], [2], [2]])
    task = qenvs.make(GATE, horizon=1, **options)
    whole = oracle.final_value(task, np.full((1, 2), 0.2))
    channel = whole if options else np.kron(whole.conj(), whole)
    populations = [(channel @ oracle.density(k[:, None]).ravel("F"))[::4].real for k in kets]
    exact = after_one_step(ObservationModel(task, "expectations"), 0.2, 1).observation[0]
    np.testing.assert_allclose(exact[:-1], np.ravel(populations), atol=1e-11)
    env = ObservationModel(task, "expectations", 50, probes=[np.eye(2) / 2, kets[3]])
    assert env.shots_per_step == 2 * 3 * 50
    expected = [*np.mean(populations[:2], axis=0), *populations[3], 1]
    assert_mean(after_one_step(env, 0.2).observation, expected)


def test_readout_error_has_its_documented_mean_and_variance():
    ket, matrix = (
        np.sqrt([0.5, 0.3, 0.2]),
        np.array([[0.9, 0.1, 0], [0.2, 0.7, 0.1], [0, 0.4, 0.6]]),
    )
    observables = {"n": np.diag([0.0, 1, 2]), "top": np.diag([0.0, 0, 1])}
    options = {"readout_error": {"n": matrix, "top": 0.1}}
    reported = ket**2 @ matrix
    expected = [reported @ [0, 1, 2], 0.2 * 0.9 + 0.8 * 0.1]
    exact = after_one_step(held(ket, observables, **options), 0.0, 1).observation[0]
    np.testing.assert_allclose(exact[:2], expected, atol=1e-14)
    seen = after_one_step(held(ket, observables, shots=10, **options), 0.0).observation[:, :2]
    assert_mean(seen, expected)
    assert_mean((seen[:, 0] - expected[0]) ** 2, (reported @ [0, 1, 4] - expected[0] ** 2) / 10)


def test_shared_shots_have_the_true_covariance_and_cost_less():
    ket = np.array([0.8, 0.2, 0.4j, 0.4])
    xx, zz, xi = np.kron(X, X), np.kron(Z, Z), np.kron(X, np.eye(2))
    env = held(ket, {"xx": xx, "zz": zz, "xi": xi}, shots=10, share_shots=True)
    assert env.shots_per_step == 20
    seen = after_one_step(env, 0.0, 20_000).observation[:, :3]
    a, b, c, ab = (np.vdot(ket, o @ ket).real for o in (xx, zz, xi, xx @ zz))
    assert_mean(seen, [a, b, c])
    assert_mean((seen[:, 0] - a) * (seen[:, 1] - b), (ab - a * b) / 10)
    assert_mean((seen[:, 0] - a) * (seen[:, 2] - c), 0)


@pytest.mark.parametrize("task_id", [QUBIT, GATE, DICKE])
def test_an_estimated_reward_is_unbiased_and_counted(task_id):
    task = qenvs.make(task_id, dt=2.0)
    exact = after_one_step(task, 0.3, 1).reward[0]
    outcome = after_one_step(ObservationModel(task, "time", reward_shots=25), 0.3)
    assert_mean(outcome.reward, exact)
    assert outcome.reward.std() > 0.01
    np.testing.assert_allclose(outcome.reward * 25, np.rint(outcome.reward * 25), atol=1e-9)
    assert set(outcome.info["shots_used"]) == {25}


def test_an_estimated_reward_follows_a_drawn_energy(tmp_path):
    task_id, noise = built(tmp_path, DRIFTING), {"omega0": Uniform(0.5)}
    exact, estimated = (
        after_one_step(ParameterRandomization(env, noise), 2.0).reward
        for env in (qenvs.make(task_id, reward_shots=n) for n in (None, 400))
    )
    assert_mean((estimated - exact) * (exact - exact.mean()), 0)


SPEC = """
    model: TwoLevel-v0
    target: {state: %s}
    horizon: 1
    dt: 0.5
    action_bound: 2
    observables: [p1]
    quantities: {miss: 1 - fidelity}
    reward: %s
"""


def test_a_linear_reward_expression_is_estimated(tmp_path):
    task_id = built(tmp_path, SPEC % ("ket(1)", "{step: -t * miss, final: 3 * p1}"))
    outcome = after_one_step(qenvs.make(task_id, reward_shots=10), 2.0)
    assert_mean(outcome.reward, -0.5 * np.cos(0.5) ** 2 + 3 * np.sin(0.5) ** 2)
    assert set(outcome.info["shots_used"]) == {20}


@pytest.mark.parametrize(
    ("target", "reward", "reason"),
    [("ket(1)", "{final: -log(miss)}", "not linear in miss"), ("q.thermal(1)", "miss", "mixed")],
)
def test_a_reward_without_an_unbiased_estimator_is_refused(tmp_path, target, reward, reason):
    with pytest.raises(ValueError, match=reason):
        qenvs.make(built(tmp_path, SPEC % (target, reward)), reward_shots=10)


MEASURED = {"observation": "expectations"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observation": "expectation"}, "Did you mean 'expectations'"),
        ({"shots": 10}, "shots needs observation="),
        ({"observation": "time", "observables": ["energy"]}, "measures nothing"),
        (MEASURED | {"shots": 0}, "shots must be at least 1"),
        (MEASURED | {"shots": 2.5}, "shots"),
        (MEASURED | {"shots": True}, "shots"),
        (MEASURED | {"shots": 10**13}, "above the limit"),
        (MEASURED | {"observables": ["enrgy"]}, "Did you mean 'energy'"),
        (MEASURED | {"observables": ["energy", "energy"]}, "listed twice"),
        (MEASURED | {"observables": []}, "no observable to measure"),
        (MEASURED | {"probes": [np.eye(2)[0]]}, "not a gate task"),
        (MEASURED | {"readout_error": 1.5}, "from 0 to 1"),
        (MEASURED | {"readout_error": np.eye(2)}, "5 distinct eigenvalues"),
        (MEASURED | {"readout_error": {"top_fock": [[0.9, 0.2], [0.1, 0.8]]}}, "add up to 1"),
        ({"diagnostics": "no"}, "True or False"),
        ({"reward": "ergotropy", "reward_shots": 10}, "ergotropy has none"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        qenvs.make(DICKE, n_cells=4, **options)


def test_other_refusals(float32):
    with pytest.raises(ValueError, match="x64"):
        qenvs.make(QUBIT, shots=2**24, **MEASURED)
    with pytest.raises(ValueError, match="energy and p1 are the same operator"):
        qenvs.make(QUBIT, observables=("energy", "p1"), **MEASURED)
    with pytest.raises(ValueError, match=r"probes\[0\].*not normalised"):
        qenvs.make(GATE, probes=[np.ones(2)], **MEASURED)


def test_a_wrapped_environment_pickles():
    env = ControlErrors(qenvs.make(QUBIT, shots=30, reward_shots=30, **MEASURED), Normal(0.1))
    first, second = (after_one_step(e, 2.0, 4) for e in (env, pickle.loads(pickle.dumps(env))))
    assert eqx.tree_equal(first, second)


class Still(Environment):
    model: TwoLevel
    action_dim, observation_dim, action_bound, horizon = 1, 0, 1.0, 4

    def reset(self, key):
        return self.step(EnvState(jnp.array([[0.6], [0.8j]]), 0.0, jnp.asarray(-1), key), 0)

    def step(self, state, action):
        state = EnvState(state.qstate, 0.0, state.step + 1, state.key)
        return state, TimeStep(jnp.zeros(0), jnp.zeros(()), state.step >= 4, {"secret": 1.0})


def test_a_hand_written_environment_is_measured_through_its_model():
    env = ObservationModel(Still(TwoLevel()), "expectations", observables=["p1"])
    outcome = after_one_step(env, 0.0, 1)
    np.testing.assert_allclose(outcome.observation, [[0.64, 0.25]])
    assert set(outcome.info) == {"shots_used"}


def test_make_observes_a_task_registered_in_python():
    qenvs.register("own/Still-v0", lambda: Still(TwoLevel()), description="", model="TwoLevel")
    try:
        assert qenvs.make("own/Still-v0", observation="time").observation_dim == 1
    finally:
        del qenvs.registry["own/Still-v0"]
