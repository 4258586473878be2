"""Float32 is right for SI-sized numbers, and warns where it cannot be."""

import pickle
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from qenvs import language
from qenvs.engines.amplitudes.precision import PrecisionWarning
from qenvs.expressions.deferred import Symbol, symbol
from qenvs.expressions.evaluation import evaluate
from qenvs.numerics.backend import numbers
from qenvs.operators import scalars
from qenvs.operators.scaling import Scales
from tests.language.specimens import KEY, qubit
from tests.support import current_tasks

pytestmark = pytest.mark.filterwarnings("error::qenvs.solver.precision.PrecisionWarning")
HBAR = 1.054571817e-34
X, Z = np.array([[0, 1], [1, 0]]), np.diag([1, -1])
U, V = Symbol("control", "u"), Symbol("control", "v")

# Each is of order 1 if u and v are of order s.
EXPRESSIONS = [
    lambda u, v, s: u**2 / s**2 - u * v * v / s**3,
    lambda u, v, s: (u / s) ** 8 + u**3 / v**3,
    lambda u, v, s: scalars.sqrt(u**2 + v**2) / s + (u**4) ** 0.3 / s**1.2,
    lambda u, v, s: s**2 / ((u - s) ** 2 + s**2) + s**3 / (u * v**2),
    lambda u, v, s: scalars.max(u**2, v**2) / s**2 + scalars.min(u**2, 9 * s**2) / s**2,
    lambda u, v, s: scalars.where(u**2 < v**2, lambda: u**3, lambda: v**3) / s**3,
    lambda u, v, s: scalars.exp(-(u**2) / s**2) * language.sin(u * v / s**2),
    lambda u, v, s: language.log(u**2) - 2 * np.log(s) + (u**2 // s**2),
    lambda u, v, s: scalars.abs(u + 1j * v) ** 2 / s**2,
    lambda u, v, s: scalars.exp(-u / s - 100) * np.exp(100),
    lambda u, v, s: 1 / (1 + (1e5 * (u - 3 * s) / s) ** 2) + language.tanh(u**2 / s**2),
]


@pytest.mark.parametrize("size", [HBAR, 9.1e-31, 1e-9, 5e9, 6e23])
def test_expressions_and_their_slopes_do_not_depend_on_the_unit(float32, optimised, size):
    scales = Scales({U: (-2 * size, 2 * size), V: (0.1 * size, 2 * size)})
    values = [scales.rescaled(f(symbol(U), symbol(V), size)) for f in EXPRESSIONS]

    def at(u):
        return jax.numpy.stack(numbers(values, {U: u, V: np.float32(1.7 * size)}))

    def exact(u):
        return np.array([f(u, 1.7, 1.0) for f in EXPRESSIONS])

    found, slopes = jax.jit(lambda u: (at(u), jax.jacrev(at)(u)))(1.3 * size)
    np.testing.assert_allclose(found, exact(1.3), rtol=2e-5)
    expected = (exact(1.3 + 1e-6) - exact(1.3 - 1e-6)) / 2e-6
    np.testing.assert_allclose(np.array(slopes, float) * size, expected, rtol=2e-5, atol=2e-4)


def test_a_steep_feature_is_scaled_for_its_middle_not_for_its_tails(float32):
    x = (symbol(U) - 1e-9) / 1e-15
    values = [Scales({U: (0, 2e-9)}).rescaled(f) for f in (scalars.exp(-(x**8)), 1 / (1 + x**8))]
    assert np.allclose(evaluate(values, {U: 1e-9 + 1e-15}), [np.exp(-1), 0.5])
    assert np.allclose(numbers(values, {U: np.float32(1e-9)}), 1)


def test_ordinary_sizes_are_left_alone():
    value = language.sin(5e9 * symbol(U)) * symbol(V) ** 2
    assert Scales({U: (0, 1e-8), V: (-1e3, 1e3)}).rescaled(value) is value


@pytest.mark.parametrize("rising", [False, True])
def test_a_battery_in_joules(tmp_path, float32, rising):
    model = {
        "parameters": {"gap": {"default": 6.6e-26, "spread": 1e-26}},
        "hamiltonian": f"u^2 / 2e-25 * q.x / {HBAR}" + " * 4 * (t / 3e-9)^3" * rising,
        "observables": {"square": "gap^2 / 1e-26 * q.n"},
    }
    task = {
        "target": {"battery": "gap^3 / 1e-52 * q.n"},
        "dt": 1e-9,
        "action_bound": 2e-25,
        "noise": {"parameters": {"gap": {"uniform": 1e-26}}},
        "quantities": {"ratio": "energy^2 / gap^2"},
        "reward": {"gain": "ratio", "step": "-u^2 / 4e-50"},
        "stop_when": "energy^2 > 1e-40",
    }
    env, u = qenvs.make(qubit(tmp_path, task, model)), 0.9e-25

    def play(u):
        state, rewards = env.rollout(u * jax.numpy.ones((3, 1)), KEY)[:2]
        return rewards.sum(), (env.info(state), state.offsets["gap"])

    (total, (info, offset)), slope = jax.jit(jax.value_and_grad(play, has_aux=True))(u)
    gap, angle = 6.6e-26 + float(offset), u**2 / 2e-25 / HBAR * 3e-9
    up, level = np.sin(angle) ** 2, gap**3 / 1e-52
    expected = {"square": gap**2 / 1e-26 * up, "energy": level * up, "ergotropy": level * up}
    expected |= {"power": level * up / 3e-9, "ratio": (level * up / gap) ** 2}
    np.testing.assert_allclose([info[name] for name in expected], [*expected.values()], rtol=2e-5)
    assert total == pytest.approx(expected["ratio"] - 3 * u**2 / 4e-50, rel=2e-5)
    gain = expected["ratio"] * 8 * angle / np.tan(angle)
    assert float(slope) * u == pytest.approx(gain - 6 * u**2 / 4e-50, rel=2e-5)


@pytest.mark.parametrize(
    ("jump", "rate", "decay"),
    [("1e-16 * q.a", "u^2 / 1e-91", 4e9), ("u * 1e9 * q.a", "1e-9 / u^2", 1e9)],
)
def test_a_rate_and_a_jump_operator_in_joules(tmp_path, float32, jump, rate, decay):
    model = {"hamiltonian": "u * q.z", "initial_state": "ket(1)"}
    model["dissipators"] = [{"operator": jump, "rate": rate}]
    task = {"dt": 1e-10, "actions": {"u": {"min": 1e-25, "max": 3e-25}}}
    env = qenvs.make(qubit(tmp_path, task, model))
    left = env.info(env.rollout(np.full((3, 1), 2e-25))[0])["fidelity"]
    assert left == pytest.approx(np.exp(-decay * 3e-10), abs=1e-5)


@pytest.mark.parametrize(
    ("task", "model", "cause"),
    [
        ({"horizon": 100_000, "dt": 1e-5}, {}, "100,000 steps"),
        ({"dt": 1e6}, {}, "norm of up to 1e\\+06"),
        (
            {"actions": {"u": {"min": 5e9 - 1e3, "max": 5e9 + 1e3}}, "dt": 1e-3},
            {"hamiltonian": "(u^2 - 2.5e19) / 1e10 * q.x"},
            "rounding of u",
        ),
        (
            {"noise": {"parameters": {"f": {"normal": 1}}}},
            {
                "parameters": {"f": {"default": 5e9, "spread": 1}},
                "hamiltonian": "u * q.x + (f - 5e9) * q.z",
            },
            "rounding of f",
        ),
        ({}, {"hamiltonian": "u * q.z + cos(t + 1e6) * q.x"}, "rounding of a sum"),
        ({"reward": {"step": "sin(1e6 * t)"}}, {}, "reward's step magnifies the rounding of t"),
        ({"reward": {"step": "tanh(1e5 * (u - 1))"}}, {}, "rounding of u"),
        ({"quantities": {"tiny": "z * 1e-50"}}, {}, "cannot hold tiny"),
        ({"action_bound": 1e-45}, {"hamiltonian": "1e45 * u * q.x"}, "cannot hold the control u"),
    ],
)
def test_make_warns_once_and_names_the_cause(tmp_path, task, model, cause):
    name = qubit(tmp_path, task, model)
    with jax.enable_x64(False), pytest.warns(PrecisionWarning, match=f"{cause}.*float64") as caught:
        qenvs.make(name)
    assert [warning.filename for warning in caught] == [__file__]


def test_an_environment_made_in_float64_warns_when_it_runs_in_float32():
    model = qenvs.models.HamiltonianModel(drift=1e6 * Z, controls=[X])
    env = qenvs.envs.StateTransfer(model, np.array([[0.0], [1.0]]), horizon=1, dt=1.0)
    with jax.enable_x64(False):
        with pytest.warns(PrecisionWarning, match="JAX_ENABLE_X64"):
            jax.eval_shape(env.reset, KEY)
        with pytest.warns(PrecisionWarning):
            pickle.loads(pickle.dumps(env))


def test_one_built_in_task_warns(float32):
    stiff = "transmon/CRGate-v1"  # its highest levels turn by 100 radians a step
    for name in current_tasks():
        if not name.startswith("test/") and name != stiff:
            qenvs.make(name)
    with pytest.warns(PrecisionWarning, match="off by"):
        qenvs.make(stiff)
    qenvs.make("qubit/StateTransfer-v0", horizon=5000, dt=0.01)


@pytest.mark.parametrize("carrier", ["1", "cos(t / 20)"])
def test_a_large_static_part_that_a_table_holds_costs_nothing(tmp_path, float32, carrier):
    model = {"hamiltonian": f"(20 + 0.01 * u * {carrier}) * q.x"}
    env = qenvs.make(qubit(tmp_path, {"horizon": 300, "dt": 1}, model))
    found = env.info(env.rollout(np.ones((300, 1)))[0])["fidelity"]
    area = 300 if carrier == "1" else 20 * np.sin(15)
    assert found == pytest.approx(np.sin(6000 + 0.01 * area) ** 2, abs=1e-4)


def test_a_steep_function_near_zero_and_a_global_phase_cost_nothing(tmp_path, float32):
    model = {"hamiltonian": "u * q.x / 2 + 1e7 * q.x * q.x"}
    env = qenvs.make(qubit(tmp_path, {"reward": {"step": "tanh(1e5 * u)"}}, model))
    found = env.info(env.rollout(np.ones((3, 1)))[0])["fidelity"]
    assert found == pytest.approx(np.sin(0.75) ** 2, abs=1e-6)


def test_random_scales_are_right_or_warned_of(float32):
    rng, verdicts = np.random.default_rng(11), []
    for _ in range(10):
        unit, dt = 10 ** rng.uniform(-33, 20), 10 ** rng.uniform(-15, 3)
        horizon, turn = int(10 ** rng.uniform(0, 4.5)), 10 ** rng.uniform(0, 4.5)
        rate = turn / (horizon * dt)
        model = qenvs.models.HamiltonianModel(drift=rate / 2 * Z, controls=[rate / unit * X])
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            timing = {"horizon": horizon, "dt": dt, "action_bound": unit}
            env = qenvs.envs.StateTransfer(model, np.array([[0.0], [1.0]]), **timing)
        verdicts.append(any(warning.category is PrecisionWarning for warning in caught))
        if not verdicts[-1]:
            u = rng.uniform(0.5, 1)
            found = env.info(env.rollout(np.full((horizon, 1), u * unit))[0])["fidelity"]
            exact = abs(expm(-1j * turn * (Z / 2 + u * X))[1, 0]) ** 2
            assert found == pytest.approx(exact, abs=1e-4)
    assert 3 <= sum(verdicts) <= 7


def test_results_that_float32_would_ruin_are_refused_by_default():
    program = """if True:
        import qenvs, warnings
        qenvs.make("qubit/StateTransfer-v0", horizon=10_000)
        try:
            qenvs.make("qubit/StateTransfer-v0", horizon=5_000_000)
        except Warning as refusal:
            print(refusal)
        warnings.simplefilter("ignore", qenvs.engines.amplitudes.precision.PrecisionWarning)
        qenvs.make("qubit/StateTransfer-v0", horizon=5_000_000)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and "Use float64" in done.stdout
    assert done.stderr.count("PrecisionWarning: In float32") == 1


def test_rounding_does_not_gather_in_a_state_that_every_step_resets():
    waits, record = np.linspace(150, 200, 20)[:, None], {"side": np.tile([1, -1], 10)}

    def played():
        env = qenvs.make("sensing/Bayes-v0", dephasing=0, points=200)
        state, rewards = env.rollout(waits, outcomes=record, draws={"omega": 0.875})
        return np.array([np.exp(env.log_probability(state) / 20), *rewards])

    exact = played()
    with jax.enable_x64(False):
        np.testing.assert_allclose(played(), exact, rtol=0, atol=1e-4)
