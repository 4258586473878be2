"""A command says when it does not play a pulse as it was written."""

import json
import warnings

import numpy as np
import pytest

import qenvs
from qenvs.definition.playback import PulseWarning, clipping
from qenvs.definition.task import Channel
from qenvs.pulses import Pulse
from tests.support import built, cli, write_spec

TASK = """
model:
  systems: {q: {levels: 2}}
  controls: [x, z]
  hamiltonian: x/2 * q.x + z/2 * q.z
  initial_state: ket(0)
target: {state: ket(1)}
horizon: 2
dt: 0.5
action_bound: 2
reward: fidelity
"""
ID = "played/Flip-v0"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Runs a command on a task whose reference is p.json, by default at the limit."""
    monkeypatch.chdir(tmp_path)
    extra = "reference_pulse: {file: p.json}\nchecks: [{name: a, expect: {fidelity: sin(1)^2}}]"
    spec = write_spec(tmp_path, f"tasks/{ID}.yaml", f"spec: 1\nid: {ID}{TASK}{extra}")

    def run(*words, row=(2, 0), channels=("x", "z")):
        for path in (spec.with_name("p.json"), "p.json"):
            Pulse([row] * 2, 0.5, channels).to_json(path)
        assert cli("build", "--specs", "specs", "--out", "out").exit_code == 0
        result = cli(*words, "--specs", "specs", "--out", "out")
        assert result.exit_code == 0, result.output
        return result

    yield run
    qenvs.registry.pop(ID, None)


@pytest.mark.parametrize(
    ("words", "row", "said", "angle"),
    [
        ([], (2, 0), None, 2),
        (["--pulse", "p.json"], (30, 0), "p.json is clipped: x to [-2, 2] in 2 of 2 steps", 2),
        (["--set", "action_bound=1"], (2, 0), "clipped: x to [-1, 1]", 1),
        (["--set", "dt=0.25"], (2, 0), "stored for dt = 0.5", 1),
    ],
)
def test_run_says_what_it_changes(lab, words, row, said, angle):
    result = lab("run", ID, "--json", *words, row=row)
    report = json.loads(result.stdout)
    assert report["return"] == pytest.approx(np.sin(angle / 2) ** 2)
    if said:
        assert said in result.stderr and said in report["warnings"][0]
    else:
        assert not result.stderr and not report["warnings"]


def test_the_other_commands_say_that_they_clip(lab):
    assert "clipped" in lab("check", row=(3, 0)).stderr
    assert "clipped" in lab("test", "--property", "checks", row=(3, 0)).stdout
    words = ["--initial", "p.json", "--starts", 1, "--iterations", 1, "--json"]
    result = lab("optimize", ID, *words, row=(3, 0))
    assert "clipped" in result.stderr and "clipped" in json.loads(result.stdout)["warnings"][0]


def test_channels_that_go_by_position_are_reported(lab):
    for words in (["check"], ["run", ID, "--pulse", "p.json"]):
        assert "'I' drives x, 'Q' drives z" in lab(*words, channels=("I", "Q")).stderr


@pytest.mark.parametrize(
    ("pulse", "is_stored"), [("[1, 2]", True), ("[dt, 2 * dt]", False), ("1", False)]
)
def test_only_fixed_samples_are_tied_to_their_dt(tmp_path, pulse, is_stored):
    task_id = built(tmp_path, f"{TASK}reference_pulse: {{x: '{pulse}'}}")
    env = qenvs.make(task_id, dt=0.25)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PulseWarning)
        qenvs.registry[task_id].reference(env)
    assert [warning.filename for warning in caught] == ([__file__] if is_stored else [])


def test_only_more_than_rounding_counts():
    smooth, stepped = Channel("u", -0.1, 0.1, None, None), Channel("v", 0, 1, (0, 1), None)
    assert clipping("It", np.array([[np.float32(0.1), 1 - 1e-9]]), [smooth, stepped]) is None
    assert "clipped: v to the nearest" in clipping("It", np.array([[0, 0.9]]), [smooth, stepped])
