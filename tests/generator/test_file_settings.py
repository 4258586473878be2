"""A pulse is played on its own task, with its own arguments, and only in the task's units."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from qenvs.pulses import Pulse
from qenvs.pulses.stored import opened
from qenvs.pulses.units import is_same
from qenvs_gen.analysis.compile import compile_project
from tests.support import cli, write_spec

ID, OTHER, STEPWISE = "own/Flip-v0", "own/Flip-v1", "own/Kick-v0"
TASK = """
model:
  units: {time: us, energy: rad/us}
  parameters: {Delta: 0}
  systems: {q: {levels: 2}}
  controls: [u]
  hamiltonian: u/2 * q.x + Delta/2 * q.z
  initial_state: ket(0)
target: {state: ket(1)}
horizon: 2
dt: 0.5
action_bound: 4
reward: fidelity
"""
EXTRAS = {ID: "", OTHER: "actions: {u: {unit: MHz}}", STEPWISE: "step: [{evolve: 0.5}]"}


def rabi(detuning, duration=1.0):
    """Under a constant drive of 3."""
    rate = np.hypot(3, detuning)
    return pytest.approx((3 / rate * np.sin(rate * duration / 2)) ** 2, abs=1e-9)


def flipped(drives, dt):
    """At a detuning of 4."""
    turns = [expm(-0.5j * dt * np.array([[4, u], [u, -4]])) for u in reversed(drives)]
    return pytest.approx(abs(np.linalg.multi_dot(turns)[1, 0]) ** 2, abs=1e-9)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("own")
    for name, extra in EXTRAS.items():
        write_spec(root, f"tasks/{name}.yaml", f"spec: 1\nid: {name}{TASK}{extra}")
    options = ("--specs", root / "specs", "--out", root / "own_settings")
    assert cli("build", *options).exit_code == cli("list", *options).exit_code == 0
    yield options
    for name in EXTRAS:
        qenvs.registry.pop(name, None)


@pytest.fixture
def lab(folders, tmp_path, monkeypatch):
    """Runs a command beside p.json, which was made for a detuning of 4."""
    monkeypatch.chdir(tmp_path)
    made = Pulse.from_actions([[3], [3]], 0.5, task_id=ID, task_kwargs={"Delta": 4}, channels="u")
    made.to_json("p.json")
    return lambda *words: cli(*words, *folders)


def report_of(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("words", "detuning", "applied", "said"),
    [
        ([], 4, {"Delta": 4}, f"{ID} is made with Delta=4 from p.json."),
        ([ID, "--set", "Delta=1"], 1, {}, "Delta=1 from --set. --set overrides the file's Delta=4"),
        ([STEPWISE], 0, {}, f"its defaults. p.json is for {ID}, so its Delta=4 did not apply"),
    ],
)
def test_the_files_arguments_apply_unless_overridden(lab, words, detuning, applied, said):
    report = report_of(lab("run", *words, "--pulse", "p.json", "--json"))
    assert report["return"] == rabi(detuning) and report["file"]["applied"] == applied
    assert report["arguments"].get("Delta", 0) == detuning
    assert said in lab("run", *words, "--pulse", "p.json").stdout


@pytest.mark.parametrize("name", ["x.npz", "x.csv", "capitals.csv"])
def test_an_export_keeps_its_settings(lab, name):
    # At this rate the third sample is the mean of 0.2 of the pulse and 0.2 of nothing.
    written = report_of(
        lab("export", "p.json", "-o", name, "--rate", 2.5, "--full-scale", "--json")
    )
    if name == "capitals.csv":
        Path(name).write_text(Path(name).read_text().upper())
    played = report_of(lab("run", "--pulse", name, "--json"))
    assert [played["return"], written["return"]] == [flipped([3, 3, 1.5], 0.4)] * 2
    assert played["arguments"] == {"Delta": 4, "horizon": 3, "dt": 0.4}


def test_a_padded_pulse_is_swept_with_its_arguments(lab):
    Pulse.from_json("p.json").resample(0.25).pad(6).to_json("p.json")
    report = report_of(lab("run", "--pulse", "p.json", "--sweep", "offset=0:0:1", "--json"))
    assert report["sweep"]["values"] == [rabi(4)] and report["steps"] == 6


def test_a_search_goes_on_from_the_files_settings(lab):
    words = ("--initial", "p.json", "--starts", 1, "--iterations", 1, "--set", "noise=false")
    report = report_of(lab("optimize", *words, "-o", "q.json", "--json"))
    assert report["id"] == ID and report["file"]["applied"] == {"Delta": 4}
    assert opened(Path("q.json")).arguments == {"Delta": 4, "noise": False}
    assert report["return"] == flipped(Pulse.from_json("q.json").samples[:, 0], 0.5)


def test_other_steps_never_pass_for_those_of_a_stepwise_task(lab):
    pulse = Pulse.from_actions([[3], [3]], 0.5, task_id=STEPWISE)
    pulse.resample(0.25).to_json("fine.json")
    assert "acts once in each step" in lab("run", "--pulse", "fine.json").stderr
    assert lab("export", "fine.json", "-o", "fine.csv").exit_code == 0
    assert "must rise in steps of dt" in lab("run", STEPWISE, "--pulse", "fine.csv").stderr


@pytest.mark.parametrize(
    ("metadata", "words", "message"),
    [
        ({}, [], "names no task. Give an ID"),
        ({"task_id": "os:own/Flip-v0"}, [], "not known here"),
        ({"task_id": ID, "task_kwargs": [4]}, [], '"task_kwargs" a mapping'),
        ({"task_id": ID, "task_kwargs": {"delta": 4}}, [], "delta=4 from p.json"),
        ({"task_id": ID}, [OTHER], "is in rad/us, but the task's is in MHz"),
    ],
)
def test_settings_that_cannot_apply_are_refused(lab, metadata, words, message):
    Pulse([[3], [3]], 0.5, units="rad/us", metadata=metadata).to_json("p.json")
    result = lab("run", *words, "--pulse", "p.json")
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize(
    "command",
    [["run", "--pulse"], ["optimize", "--initial"], ["export", "-o", "x.csv"]],
    ids=lambda words: words[0],
)
@pytest.mark.parametrize("name", ["p.json", "p.npz"])
def test_every_command_refuses_other_units(lab, command, name):
    pulse = Pulse.from_actions([[3], [3]], 0.5, task_id=ID, units="MHz")
    pulse.to_json("p.json"), pulse.to_npz("p.npz")
    result = lab(*command, name)
    assert result.exit_code == 2 and "is in MHz, but the task's is in rad/us" in result.stderr


def test_the_default_label_is_no_claim(lab):
    Pulse.from_actions([[3], [3]], 0.5, task_kwargs={"Delta": 4}).to_json("p.json")
    report = report_of(lab("run", ID, "--pulse", "p.json", "--json"))
    assert report["return"] == rabi(4) and "in the task's rad/us" in report["warnings"][0]


def test_a_spec_refuses_a_reference_in_other_units(tmp_path):
    text = f"spec: 1\nid: {ID}{TASK}reference_pulse: {{file: p.json}}"
    file = write_spec(tmp_path, f"tasks/{ID}.yaml", text).with_name("p.json")
    Pulse.from_rabi_mhz([[1], [1]], 0.5, channels=["u"]).to_json(file)
    (fault,) = compile_project(tmp_path / "specs").errors
    assert ":15:" in str(fault) and "u is in rad/ns, but the task's is in rad/us" in fault.message


OF_A_TASK = {"task_id": ID}
WRITTEN = {"channels": ["a", "phi"], "metadata": {}}  # as by `Pulse`


def checked(folder, keys):
    record = {"schema": "qenvs.pulse/v1", "dt_ns": 1, "samples": [[1, 2]]} | keys
    (folder / "p.json").write_text(json.dumps(record))
    wanted, units = {"a": "rad/us", "phi": "rad"}, {"time": "us", "energy": "rad/us"}
    return opened(folder / "p.json").checked_units(wanted, units)


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"units": "RAD / µs"},
        WRITTEN | {"units": "rad/ns"},
        WRITTEN | {"units": "dimensionless", "metadata": OF_A_TASK},
        WRITTEN | {"units": "rad/us", "metadata": {"channel_units": {"phi": "rad", "a": ""}}},
        WRITTEN
        | {"units": "full scale"}
        | {"metadata": {"full_scale": [1, 1], "channel_units": {"a": "rad/ns", "phi": "rad/ns"}}},
    ],
)
def test_a_label_that_contradicts_nothing_passes(tmp_path, keys):
    assert checked(tmp_path, keys) == {"a": "rad/us", "phi": "rad"}


@pytest.mark.parametrize(
    ("keys", "unit"),
    [
        ({"units": "rad/ns"}, "rad/ns"),
        ({"Unit": "GHz"}, "GHz"),
        ({"units": "dimensionless"}, "dimensionless"),
        ({"time_unit": "ns"}, "ns"),
        ({"channel_units": ["rad/us", "deg"]}, "deg"),
        ({"metadata": {"channel_units": {"phi": "deg"}}}, "deg"),
        ({"metadata": {"channel_units": {"amplitude": "MHz"}}}, "MHz"),
        (WRITTEN | {"units": "rad/ns", "metadata": OF_A_TASK}, "rad/ns"),
        (WRITTEN | {"units": "MHz", "channel_units": {"a": "rad/us", "phi": "rad"}}, "MHz"),
    ],
)
def test_a_contradiction_is_found_wherever_it_stands(tmp_path, keys, unit):
    with pytest.raises(ValueError, match=f"is in {unit}, but the task's"):
        checked(tmp_path, keys)


def test_case_counts_only_where_it_tells_milli_from_mega():
    same = [("MHZ", "MHz"), ("ghz", "GHz"), ("MS", "ms"), ("µs".upper(), "us"), ("1/J", "1/j")]
    different = [("mHz", "MHz"), ("MHZ", "mHz"), ("MeV", "meV"), ("MV", "mV"), ("us", "ms")]
    assert [is_same(*pair) for pair in same + different] == [True] * 5 + [False] * 5
