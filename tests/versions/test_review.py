"""Locks, `build`, `test` and `diff` in real repositories."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from qenvs.envs.stages import actuator
from qenvs_gen.analysis.compile import compile_project
from qenvs_gen.analysis.document import document
from qenvs_gen.project import Project
from qenvs_gen.versions import locks
from qenvs_gen.versions.arguments import evaluated
from qenvs_gen.versions.witness.behaviour import differences
from qenvs_gen.versions.witness.circuit_behaviour import behaviour_of
from tests.oracle import X, Y, Z
from tests.support import cli
from tests.versions.conftest import FLIP, HOLD, MODEL, Lab

ROOT = Path(__file__).parents[2]
LOCK = "locks/lab/Flip-v0.json"


def flipped(pulse, dt):
    ket = np.array([1, 0])
    for u in pulse:
        hamiltonian = 0.15 * (np.eye(2) - Z) + (u / 2 + 0.005) * X + 0.02 * Y - 0.01 * u**2 * Z
        ket = expm(-1j * dt * hamiltonian) @ ket
    return abs(ket[1]) ** 2


def test_a_lock_records_true_values_with_each_parameter_moved(lab):
    lock = json.loads((lab.specs / LOCK).read_text("utf-8"))
    pulse, probes = np.clip(np.ravel(lock["pulse"]), -10, 10), lock["probes"]
    assert probes[0]["info"]["fidelity"] == pytest.approx(flipped(pulse, 0.1), abs=1e-10)
    assert [next(iter(probe["arguments"]), None) for probe in probes] == [
        None,
        "w",
        "gamma",
        "noise",
    ]
    assert probes[-1]["arguments"]["shots"] and probes[-1]["errors"]["parameters"]
    assert "Flip a qubit" not in str(lock) and lock["format"] == 1


def test_the_report_says_what_changed_and_what_it_does(lab):
    lab.edit(FLIP, "dt: 0.1", "dt: 0.2")
    found = lab.diff()["lab/Flip-v0"]
    scores = [flipped([np.pi / (4 * dt)] * 4, dt) for dt in (0.1, 0.2)]
    assert found["changes"] == ["dt: 0.1 -> 0.2"] and found["line"] == 9
    assert list(found["reference_score"].values()) == pytest.approx(scores, abs=1e-9)
    assert found["probe_change"]["size"] > 0.1
    note = lab.run("diff", "--against", "released", "--format", "github").stdout.splitlines()[0]
    assert note.startswith(f"::error file=group/lab/specs/{FLIP},line=9,col=1,title=lab/Flip-v0%3A")


def test_a_shared_model_is_one_cause(lab):
    lab.edit(MODEL, "0.02 * q.y", "0.03 * q.y")
    result = lab.run("diff", "--against", "released", "--format", "markdown")
    assert result.exit_code == 1
    assert result.stdout.count("hamiltonian: 0.02 * q.y -> 0.03 * q.y") == 1
    assert result.stdout.count("### ") == result.stdout.count("qenvs-gen bump Qubit-v0") == 1
    assert result.stdout.count("**needs a bump**") == 2


def test_build_refuses_a_changed_task_and_lock_keeps_its_entry(lab):
    lab.edit(FLIP, "dt: 0.1", "dt: 0.2")
    before = lab.files()
    assert lab.run("lock").exit_code == 0 and lab.files() == before
    result = lab.run("build")
    assert result.exit_code == 1 and not (lab.folder / "out").exists()
    assert "Flip-v0.yaml:9:1" in result.stderr and "qenvs-gen bump lab/Flip-v0" in result.stderr


def test_relocking_in_a_pull_request_hides_nothing(lab):
    lab.edit(FLIP, "dt: 0.1", "dt: 0.2")
    assert lab.run("lock", "lab/Flip-v0").exit_code == lab.run("build").exit_code == 0
    lab.commit()
    assert lab.verdicts()["lab/Flip-v0"] == "needs a bump"


def test_drift_in_the_runtime_is_caught_even_after_relocking(lab, monkeypatch):
    replay = ("test", "lab/Flip-v0", "--property", "lock")
    assert lab.run("build").exit_code == lab.run(*replay).exit_code == 0
    original = actuator.clip
    monkeypatch.setattr(actuator, "clip", lambda *given: original(*given) * (1 + 1e-6))
    result = lab.run(*replay)
    assert result.exit_code == 1 and "the runtime or a dependency has changed" in result.stdout
    lab.run("lock", "lab/Flip-v0")
    assert lab.verdicts()["lab/Flip-v0"] == "needs a bump"


@pytest.mark.parametrize("deleted", [[FLIP], [FLIP, LOCK], [LOCK]])
def test_deleting_a_released_task_or_its_lock_is_refused(lab, deleted):
    for path in deleted:
        (lab.specs / path).unlink()
    assert lab.verdicts() == {"lab/Flip-v0": "refused", "lab/Hold-v0": "nothing to do"}
    assert lab.run("build").exit_code == (deleted == [FLIP])


def test_a_deprecated_task_warns_and_names_its_successor(lab):
    lab.edit(HOLD, "horizon: 2", "deprecated: lab/Flip-v0\nhorizon: 2")
    assert lab.run("build").exit_code == 0
    Project(lab.specs, lab.folder / "out").register()
    with pytest.warns(FutureWarning, match="lab/Hold-v0 is deprecated. Use lab/Flip-v0"):
        qenvs.make("lab/Hold-v0")


def test_moving_the_project_hides_nothing(lab):
    lab.git("mv", "group/lab/specs", "physics")
    lab.specs = lab.top / "physics"
    lab.edit(FLIP, "horizon: 4", "horizon: 5")
    assert lab.verdicts() == {"lab/Flip-v0": "needs a bump", "lab/Hold-v0": "nothing to do"}


def test_a_parameter_added_since_the_lock_is_protected(lab):
    lab.edit(FLIP, "dt: 0.1", "dt: 0.1 * slow\nparameters: {slow: 1}")
    lab.commit()
    assert lab.verdicts("HEAD")["lab/Flip-v0"] == "nothing to do"
    lab.edit(FLIP, "0.1 * slow", "0.1 / slow")
    assert lab.verdicts("HEAD")["lab/Flip-v0"] == "needs a bump"


def test_a_harmless_edit_of_the_model_is_not_blamed(lab):
    lab.edit(MODEL, "q.x / 2", "0.5 * q.x")
    lab.edit(FLIP, "dt: 0.1", "dt: 0.2")
    assert "qenvs-gen bump lab/Flip-v0" in lab.run("build").stderr


def test_against_a_ref_without_locks_every_task_is_new(lab):
    lab.edit(FLIP, "dt: 0.1", "dt: 0.2")
    assert set(lab.verdicts("unlocked").values()) == {"compatible"}


def test_a_shallow_clone_works_and_says_what_it_lacks(lab, tmp_path):
    lab.git("clone", "--depth=1", "--no-tags", lab.top.as_uri(), tmp_path / "shallow")
    clone = Lab(tmp_path / "shallow")
    assert set(clone.verdicts("HEAD").values()) == {"nothing to do"}
    result = clone.run("diff", "--against", "HEAD~1")
    assert result.exit_code == 2 and "shallow" in result.stderr


@pytest.mark.parametrize("ref", ["nowhere", "--help"])
def test_an_unknown_ref_is_wrong_usage(lab, ref):
    result = lab.run("diff", f"--against={ref}")
    assert result.exit_code == 2 and f"git knows no commit '{ref}'" in result.stderr


def test_outside_git(tmp_path):
    result = cli("diff", "--against", "main", "--specs", tmp_path)
    assert result.exit_code == 2 and "must be in a git repository" in result.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "newer qenvs-gen"),
        ('"format": 1,', "<<<<<<< HEAD", "not a valid lock"),
        ('"dt": "0.1"', '"dt": "-1"', "dt must be above 0"),
        ('"pulse"', '"pulses"', "`pulse` is missing"),
        ('"id": "lab/Flip-v0"', '"id": "lab/Flop-v0"', "differs from its path"),
    ],
)
def test_a_damaged_lock_is_named(lab, old, new, message):
    lab.edit(LOCK, old, new)
    result = lab.run("build")
    assert result.exit_code == 1 and message in result.stderr and "Flip-v0.json" in result.stderr


def test_an_unchanged_diff_needs_no_jax(lab):
    code = "import sys; from qenvs_gen.cli import main; main(standalone_mode=False)"
    command = [sys.executable, "-c", f"{code}; sys.exit('jax' in sys.modules)"]
    words = ["diff", "--against", "released", "--specs", lab.specs]
    found = subprocess.run([*command, *words], capture_output=True, text=True)
    assert found.returncode == 0 and "Nothing to do" in found.stdout


@pytest.mark.parametrize(
    "specs",
    [pytest.param(ROOT / "specs", marks=pytest.mark.slow), ROOT / "tests/generator/whole_language"],
)
def test_a_lock_holds_the_whole_meaning_of_its_task(specs):
    for task in compile_project(specs, check_physics=False).or_raise().tasks.values():
        again = locks.Lock(specs, task.id, None, document(task), [], [], None).compiled()
        assert document(again) == document(task)
        assert differences(*(behaviour_of(evaluated(t, {})[0]) for t in (task, again))) == []


def test_every_built_in_task_is_locked():
    tasks = compile_project(ROOT / "specs", check_physics=False).tasks
    assert locks.read_all(ROOT / "specs").keys() == tasks.keys()
