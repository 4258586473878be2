"""Draws and drifts, written in YAML, against closed forms."""

import json

import jax
import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from qenvs import testing
from qenvs_gen.project import Project
from tests.language.specimens import KEY, assert_close, qubit
from tests.oracle import X, Z
from tests.support import cli, write_spec

SHARED = """
    spec: 1
    name: Drawn-v0
    parameters: {top: 2}
    random:
      w: {between: [-top, half], shown: true}
      gamma: {choice: [0.1, 0.3], weights: [1, abs(w)]}
    let: {half: top / 2, field: w * q.z}
    systems: {q: {levels: 2}}
    controls: [u]
    hamiltonian: field + u * q.x
    dissipators: [{operator: q.z, rate: gamma}]
    observables: {tilted: cos(w) * q.z + sin(w) * q.x}
"""
TASK = """
    spec: 1
    id: drawn/Everywhere-v0
    model: Drawn-v0
    random:
      start: {haar_ket: q}
      sign: {normal: gamma, shown: true}  # hides the function
    initial_state: start
    step: [{gate: expm(-1j * sign * q.x)}, {evolve: dt}]
    horizon: 1
    dt: 0.5
    action_bound: 2
    quantities: {shifted: tilted + gamma}
    reward: {final: sign * shifted}
    observation: {mode: time}
    reference_policy: {actions: {u: w + sign}}
"""


def test_the_draws_of_a_shared_model_and_its_task_reach_everything(tmp_path):
    write_spec(tmp_path, "models/Drawn-v0.yaml", SHARED)
    write_spec(tmp_path, "tasks/drawn/Everywhere-v0.yaml", TASK)
    folders = "--specs", tmp_path / "specs", "--out", tmp_path / "drawn_tasks"
    assert cli("build", *folders).exit_code == 0
    (task_id,) = Project(*folders[1::2]).register()
    env = qenvs.make(task_id)
    played = qenvs.unroll(env, qenvs.registry[task_id].reference_policy(env), KEY)
    draws = jax.device_get(env.draws(played.state))
    w, gamma, start, sign = (draws[name] for name in ("w", "gamma", "start", "sign"))
    assert -2 <= w <= 1 and gamma in (0.1, 0.3)
    assert_close(played.observations[0], [0, w, sign])

    h, one = w * Z + np.clip(w + sign, -2, 2) * X, np.eye(2)
    generator = -1j * (np.kron(h, one) - np.kron(one, h)) + gamma * (np.kron(Z, Z) - np.eye(4))
    ket = expm(-1j * sign * X) @ start
    rho = expm(0.5 * generator) @ np.outer(ket, ket.conj()).ravel()
    tilted = np.vdot(np.cos(w) * Z + np.sin(w) * X, rho).real
    assert_close(played.rewards, [sign * (tilted + gamma)])

    assert json.loads(cli("show", task_id, "--json", *folders).stdout)["random"] == [
        "w: between -2 and 1 (shown)",
        "gamma: one of 0.1, 0.3 (weighted)",
        "start: a state of q",
        "sign: normal of width gamma (shown)",
    ]


def test_a_readout_error_may_be_drawn(tmp_path):
    task = "{random: {p: {choice: [0.1, 0.3]}}, step: [{measure: q.n, as: m, readout_error: p}], "
    env = qenvs.make(qubit(tmp_path, task + "horizon: 1}"))
    state, _ = env.rollout(np.zeros((1, 1)), outcomes={"m": [1.0]}, draws={"p": 0.3})
    assert_close(env.log_probability(state), np.log(0.3))


def test_a_readout_error_may_be_a_function_of_a_drawn_matrix(tmp_path):
    flips = "expm(p * matrix([[-1, 1], [2, -2]]))"  # rates of 1 from 0 to 1, and of 2 back
    step = [{"measure": "q.n", "as": "m", "readout_error": flips}]
    task = {"random": {"p": {"between": [0.1, 0.3]}}, "step": step, "horizon": 1}
    env = qenvs.make(qubit(tmp_path, task))
    state, _ = env.rollout(np.zeros((1, 1)), outcomes={"m": [1.0]}, draws={"p": 0.3})
    assert_close(env.log_probability(state), np.log((1 - np.exp(-0.9)) / 3))


# With T = 2. Holding the noise through 100 steps moves either by less than 1e-4.
FREE_DECAYS = {
    # exp(-σ² τ² (T/τ - 1 + exp(-T/τ)))
    "{normal: 1, correlation_time: 0.5}": np.exp(-0.25 * (3 + np.exp(-4))),
    # exp(-r T) (cos ΩT + r/Ω sin ΩT), with Ω² = size² - r²
    "{telegraph: 1.3, rate: 0.5}": np.exp(-1) * (np.cos(2.4) + 0.5 / 1.2 * np.sin(2.4)),
}


@pytest.mark.parametrize("drift", FREE_DECAYS)
def test_free_decay_under_a_drift(tmp_path, drift):
    model = """
        parameters: {w: {default: 0, spread: 1}}
        hamiltonian: (w * q.z + u * q.x) / 2
        initial_state: unit(ket(0) + ket(1))
        observables: {x: q.x}
    """
    task = f"""
        horizon: 100
        dt: 0.02
        noise: {{parameters: {{w: {drift}}}}}
        checks:
          - name: free decay
            pulse: {{u: 0}}
            noise: true
            episodes: 8192
            expect: {{x: {FREE_DECAYS[drift]}}}
            tolerance: 1e-4
    """
    (result,) = testing.check(qubit(tmp_path, task, model), "checks")
    assert result.status == "passed", result
