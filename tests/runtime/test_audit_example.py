"""The records that examples/auditable_control.py writes agree with each other and with NumPy."""

import hashlib
import importlib.util
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from qenvs.pulses import Pulse

pytest.importorskip("optax")
SCRIPT = Path(__file__).parents[2] / "examples" / "auditable_control.py"
_spec = importlib.util.spec_from_file_location("auditable_control", SCRIPT)
example = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(example)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    out = tmp_path_factory.mktemp("audit") / "out"
    example.main(["--out", str(out), "--iterations", "4"])
    pulses = {file.stem: Pulse.from_json(file) for file in out.glob("pulses/*.json")}
    return {f.stem: json.loads(f.read_text()) for f in out.glob("*.json")} | {"pulses": pulses}


def battery_states(model, actions):
    x, y, one = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.eye(2)
    coupling = (np.kron(x, x) + np.kron(y, y)) / 2 if model == "exchange" else np.kron(x, x)
    ket = np.eye(4)[0]
    for (u,) in actions:
        levels, basis = np.linalg.eigh(np.diag([0, 1, 1, 2]) + 0.4 * coupling + u * np.kron(x, one))
        ket = basis @ (np.exp(-0.5j * levels) * (basis.conj().T @ ket))
        yield ket.reshape(2, 2).T @ ket.reshape(2, 2).conj()


def work(model, actions):
    states = battery_states(model, actions)
    return np.array([rho[1, 1].real - np.linalg.eigvalsh(rho)[0] for rho in states])


def test_every_pulse_is_replayed_on_every_model(records):
    results, pulses = records["results"], records["pulses"]
    assert len(pulses) == 4 and list(results["matrix"]) == ["exchange", "counter_rotating"]
    for model, row in results["matrix"].items():
        curves = {name: work(model, pulse.samples) for name, pulse in pulses.items()}
        winner = max((c for c in curves if c.startswith(model)), key=lambda c: curves[c].max())
        assert results["winners"][model] == winner
        for name, curve in curves.items():
            assert row[name]["peak_work"] == pytest.approx(curve.max(), abs=1e-8)
            assert row[name]["terminal_work"] == pytest.approx(curve[-1], abs=1e-8)
            assert row[name]["first_peak_time"] == 0.5 * (curve.argmax() + 1)
            regret = results["relative_regret"][model][name]["value"]
            assert regret == pytest.approx(1 - curve.max() / curves[winner].max(), abs=1e-7)


def test_a_trace_scores_the_actions_that_it_saves(records):
    for name, trace in records["traces"].items():
        model, actions = name.split("-")[0], np.array([row["actions"] for row in trace])
        scores = [work(model, a).max() for a in actions]
        np.testing.assert_allclose([row["score"] for row in trace], scores, rtol=0, atol=1e-12)
        np.testing.assert_array_equal(records["pulses"][name].samples, actions[np.argmax(scores)])
        assert max(scores) > scores[0]
        assert trace[0]["update_norm"] == pytest.approx(np.linalg.norm(actions[1] - actions[0]))
        nudges = 1e-6 * np.eye(12)[:, :, None]
        up, down = ([work(model, actions[0] + s * d).max() for d in nudges] for s in (1, -1))
        slope = np.linalg.norm(np.subtract(up, down)) / 2e-6
        assert trace[0]["gradient_norm"] == pytest.approx(slope, rel=1e-6)


def test_the_manifest_identifies_the_run(records):
    manifest = records["manifest"]
    assert manifest["dtype"] == "float64" and manifest["versions"]["numpy"] == np.__version__
    for name, pulse in records["pulses"].items():
        digest = hashlib.sha256(pulse.samples.astype("<c16").tobytes()).hexdigest()
        assert manifest["control_sha256"][name] == digest


def test_the_demo_policy_sees_one_expectation_and_the_time(records):
    steps = records["observation_demo"]["steps"]
    states = battery_states("exchange", [step["action"] for step in steps[:-1]])
    expected = np.c_[[0, *(rho[1, 1].real for rho in states)], np.arange(12) / 12]
    np.testing.assert_allclose([step["observation"] for step in steps], expected, atol=1e-12)


def test_regret_keeps_its_sign_and_needs_a_reference():
    assert example.relative_regret(0.5, 0.75) == {"value": -0.5, "reason": None}
    undefined = example.relative_regret(1e-12, 0.1)
    assert undefined["value"] is None and "1e-12" in undefined["reason"]


def test_a_wheel_inside_another_repository_has_no_commit(tmp_path):
    (tmp_path / "__init__.py").touch()
    git = ["git", "-C", tmp_path, "-c", "user.name=t", "-c", "user.email=t@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    assert example.git_state(tmp_path) == {"available": False, "sha": None, "dirty": None}
    subprocess.run([*git, "add", "__init__.py"], check=True)
    assert example.git_state(tmp_path)["dirty"] is True


def test_an_existing_directory_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        example.main(["--out", str(tmp_path)])
    assert "already exists" in capsys.readouterr().err
