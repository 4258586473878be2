"""`bump`."""

import numpy as np
import pytest

import qenvs
from qenvs.pulses import Pulse
from qenvs_gen.emit import write
from qenvs_gen.project import Project
from qenvs_gen.versions import probes
from qenvs_gen.versions.rewrite import rewritten
from tests.versions.conftest import FLIP, HOLD, MODEL

NOTE = 'Longer steps: "twice" # as long'


@pytest.fixture
def quick_locks(monkeypatch):
    """Only the first probe, where the test is about the files."""
    monkeypatch.setattr(probes, "_set_ups", lambda *_: [])


def test_a_task_moves_on_and_its_old_version_stays(lab):
    released = lab.files()
    lab.edit(FLIP, "dt: 0.1", "dt: 0.2  # slower")
    edited = (lab.specs / FLIP).read_text("utf-8")
    assert lab.run("bump", "lab/Flip-v0", "--note", NOTE).exit_code == 0
    assert released.items() <= lab.files().items()
    lines = (lab.specs / "tasks/lab/Flip-v1.yaml").read_text("utf-8").splitlines(keepends=True)
    assert "".join(lines[:3] + lines[4:]) == edited.replace("id: lab/Flip-v0", "id: lab/Flip-v1")
    assert lines[3] == 'version_note: "Longer steps: \\"twice\\" # as long"\n'
    assert (lab.specs / "locks/lab/Flip-v1.json").exists()
    assert set(lab.verdicts().values()) == {"nothing to do", "compatible"}
    assert lab.run("build").exit_code == 0
    Project(lab.specs, lab.folder / "out").register()
    assert [qenvs.make(f"lab/Flip-v{n}").dt for n in (0, 1)] == [0.1, 0.2]


def test_a_model_moves_on_with_its_tasks_though_the_edit_was_committed(lab, quick_locks):
    released = lab.files()
    lab.edit(MODEL, "q.x / 2", "q.x")
    lab.edit(HOLD, "horizon: 2", "horizon: 3")
    lab.commit()
    result = lab.run("bump", "lab/Flip-v0", "--note", NOTE)
    assert result.exit_code == 1 and "qenvs-gen bump Qubit-v0" in result.stderr
    assert lab.run("bump", "Qubit-v0", "--note", NOTE).exit_code == 0
    assert released.items() <= lab.files().items()
    assert "# shared" in (lab.specs / "models/Qubit-v1.yaml").read_text("utf-8")
    hold = (lab.specs / "tasks/lab/Hold-v1.yaml").read_text("utf-8")
    assert "model: Qubit-v1" in hold and "horizon: 3" in hold
    assert list(lab.verdicts().values()) == ["nothing to do", "compatible"] * 2


def test_bumping_a_model_keeps_the_edits_of_tasks_that_stay_behind(lab, quick_locks):
    lab.edit(MODEL, "q.x / 2", "q.x")
    lab.edit(HOLD, "horizon: 2", "deprecated: true\nhorizon: 3")
    before = lab.files()
    result = lab.run("bump", "Qubit-v0", "--note", NOTE)
    assert result.exit_code == 1 and "gives lab/Hold-v0 as locked" in result.stderr
    assert lab.files() == before
    lab.edit(HOLD, "horizon: 3", "horizon: 2")
    assert lab.run("bump", "Qubit-v0", "--note", NOTE).exit_code == 0
    assert "deprecated: true" in (lab.specs / HOLD).read_text("utf-8")


def test_a_relocked_edit_is_taken_against_the_release(lab, quick_locks):
    released = lab.files()
    lab.edit(FLIP, "dt: 0.1", "dt: 0.2")
    lab.run("lock", "lab/Flip-v0")
    lab.commit()
    assert "--against" in lab.run("bump", "lab/Flip-v0", "--note", NOTE).stderr
    assert lab.run("bump", "lab/Flip-v0", "--note", NOTE, "--against", "released").exit_code == 0
    assert released.items() <= lab.files().items()


def test_an_edited_pulse_file_goes_with_the_new_version(lab, quick_locks):
    def save(steps):
        pulse = Pulse.from_actions(np.ones((steps, 1)), 0.1, channels=["u"])
        pulse.to_json(lab.specs / "tasks/lab/Flip-v0.pulse.json")

    save(4)
    lab.edit(FLIP, "{u: area / duration}", "{file: Flip-v0.pulse.json}")
    lab.commit()
    save(5)
    lab.edit(FLIP, "horizon: 4", "horizon: 5")
    assert lab.run("bump", "lab/Flip-v0", "--note", NOTE).exit_code == 0
    files = [lab.specs / f"tasks/lab/Flip-v{n}.pulse.json" for n in (0, 1)]
    assert [len(Pulse.from_json(file).to_actions()) for file in files] == [4, 5]
    assert lab.run("build").exit_code == 0


@pytest.mark.parametrize(
    ("edit", "name", "message"),
    [
        ("dt: 0.1", "lab/Flip-v0", "no edit to take"),
        ("dt: -1", "lab/Flip-v0", "dt must be above 0"),
        ("dt: 0.2", "lab/Flop-v0", "Did you mean 'lab/Flip-v0'"),
    ],
)
def test_a_refused_bump_changes_nothing(lab, edit, name, message):
    lab.edit(FLIP, "dt: 0.1", edit)
    before = lab.files()
    result = lab.run("bump", name, "--note", NOTE)
    assert result.exit_code and message in result.stderr and lab.files() == before


def test_a_bump_that_fails_while_writing_loses_nothing(lab, quick_locks, monkeypatch):
    lab.edit(FLIP, "dt: 0.1", "dt: 0.2")
    before, original = lab.files(), write._replace

    def full_disk(path, content):
        if path.name == "Flip-v1.json":
            raise OSError("No space left on device")
        original(path, content)

    monkeypatch.setattr(write, "_replace", full_disk)
    assert lab.run("bump", "lab/Flip-v0", "--note", NOTE).exit_code == 1
    assert lab.files() == before


def test_a_rollback_that_fails_keeps_the_edit(lab, quick_locks, monkeypatch):
    lab.edit(FLIP, "dt: 0.1", "dt: 0.2")
    original, restored = write._replace, []

    def disk_fails_for_good(path, content):
        if not restored:
            original(path, content)
        if path.name == "Flip-v0.yaml":
            restored.append(path)
            raise OSError("Input/output error")

    monkeypatch.setattr(write, "_replace", disk_fails_for_good)
    assert lab.run("bump", "lab/Flip-v0", "--note", NOTE).exit_code == 1
    assert "dt: 0.2" in (lab.specs / "tasks/lab/Flip-v1.yaml").read_text("utf-8")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("id: 'a'\r\ndt: 1\r\n", 'id: b\r\nversion_note: "n"\r\ndt: 1\r\n'),
        ("version_note: >\n  old\n  text\n\nid: a", 'version_note: "n"\n\nid: b'),
        ('{"id": "a", "dt": 1}', '{"id": b, "version_note": "n", "dt": 1}'),
        ("<<: [{id: a}, {id: c}]\ndt: 1", 'version_note: "n"\n<<: [{id: b}, {id: c}]\ndt: 1'),
        ("{<<: {id: a}}", '{version_note: "n", <<: {id: b}}'),
        ("<<: {id: c, version_note: m}\nid: a", '<<: {id: c, version_note: "n"}\nid: b'),
        ("d: &d x\nid: &i a\nversion_note: *d", 'd: &d x\nid: &i b\nversion_note: "n"'),
    ],
)
def test_rewriting_keeps_the_layout(before, after):
    assert rewritten(before.encode(), {"id": "b"}, "n", {}).decode() == after
