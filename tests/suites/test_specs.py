"""A suite as a spec: its faults, its lock, its review and its bump; and the built-in ones."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import pytest

import qenvs
import qenvs_gen
from qenvs.baselines import normalize
from qenvs.registration import BUILT_IN
from qenvs.suites import registry
from qenvs_gen.project import Project
from tests.support import cli, write_spec
from tests.versions.conftest import Lab

SPECS = Path(__file__).parents[2] / "specs"
BUILT_IN_SUITES = [suite for suite in registry.values() if suite.package == BUILT_IN]
TASK, SUITE, LOCK = "tasks/lab/Flip-v0.yaml", "suites/mine-v0.yaml", "locks/mine-v0.json"
FLIP = """
    spec: 1
    id: lab/Flip-v0
    model:
      parameters: {w: 0.5}
      systems: {q: {levels: 2}}
      controls: [u]
      hamiltonian: w * q.n + u * q.x
      initial_state: ket(0)
    target: {state: ket(1)}
    horizon: 2
    dt: 0.5
    action_bound: 2
    reward: fidelity
"""
OWN = "{id: lab/Flip-v0, steps: 2e3, zero: 0.25, one: 1}"
BORROWED = "{id: feedback/Hold-v0, steps: 1_000, zero: −1, one: 3}"


def suite(*entries, name="mine-v0"):
    listed = "".join(f"  - {entry}\n" for entry in entries)
    return f"spec: 1\nsuite: {name}  # cited\ndescription: Ours.\ntasks:\n{listed}"


@pytest.fixture(autouse=True)
def _registries_are_restored():
    tasks, suites = dict(qenvs.registry), dict(registry)
    yield
    qenvs.registry.entries = tasks
    registry.clear()
    registry.update(suites)


@pytest.fixture
def draft(tmp_path):
    return drafted(Lab(tmp_path))


def drafted(lab):
    write_spec(lab.folder, TASK, FLIP)
    write_spec(lab.folder, SUITE, suite(OWN, BORROWED))
    return lab


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    lab = drafted(Lab(tmp_path_factory.mktemp("released")))
    assert json.loads(lab.run("lock", "mine-v0", "--json").stdout)["locked"] == [
        "lab/Flip-v0",
        "mine-v0",
    ]
    lab.git("init", "-b", "main")
    lab.commit()
    lab.git("tag", "released")
    return lab


@pytest.fixture
def lab(released, tmp_path):
    return Lab(shutil.copytree(released.top, tmp_path / "repository"))


def built(lab, name="mine-v0"):
    result = lab.run("build")
    assert result.exit_code == 0, result.output
    Project(lab.specs, lab.folder / "out").register()
    return registry[name]


def test_a_suite_is_built_before_anything_is_locked(draft):
    own, borrowed = built(draft).tasks
    assert (own.id, own.steps, own.zero, own.one) == ("lab/Flip-v0", 2000, 0.25, 1)
    assert (borrowed.steps, borrowed.normalized(7)) == (1000, 2) and own.make().horizon == 2
    assert borrowed.lock == qenvs.registry["feedback/Hold-v0"].lock != ""
    assert "mine-v0" in draft.run("list").stdout and "2,000" in draft.run("show", "mine-v0").stdout
    assert [s["suite"] for s in json.loads(draft.run("list", "--suites", "--json").stdout)] == [
        "mine-v0"
    ]
    assert "1 suite" in draft.run("check", draft.specs / SUITE).stdout
    draft.edit(SUITE, "2e3", "3e3")
    assert draft.run("build", "--check").exit_code == 1


def test_a_project_may_hold_suites_alone(tmp_path, monkeypatch):
    entry = BORROWED.replace("}", ", with: {horizon: 1e1, noise: false}, description: A|B}")
    write_spec(tmp_path, SUITE, suite(entry))
    (tmp_path / "pyproject.toml").write_text('[tool.qenvs-gen]\nout = "out"\npages = "pages"')
    monkeypatch.chdir(tmp_path)
    assert [cli(command).exit_code for command in ("lock", "build", "list")] == [0, 0, 0]
    assert registry["mine-v0"].tasks[0].make().horizon == 10
    row = r"| feedback/Hold-v0 | `horizon=10, noise=False` | 1,000 | -1.0 | 3.0 | A\|B |"
    assert row in (tmp_path / "pages/mine-v0.md").read_text("utf-8")


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("Flip-v0", "Flop-v0", "Did you mean 'lab/Flip-v0'"),
        ("lab/Flip-v0", "feedback/Hold-v9", "Did you mean 'feedback/Hold-v0'"),
        ("}", ", with: {ww: 1}}", "`make` refuses.*ww"),
        ("}", ", with: {horizon: 0}}", "`make` refuses.*horizon"),
        ("}", ", with: {w: 1e999}}", "not a finite number"),
        ("lab/Flip-v0", "feedback/Hold-v0, with: {observation: all}", "`make` refuses"),
        ("lab/Flip-v0", "feedback/Hold-v0", "stands twice, on lines 5 and 6"),
        ("one: 1", "one: 0.250", "above `zero`"),
        ("one: 1", "one: 0", "above `zero`"),
        ("one: 1", "one: nan", "not a finite number"),
        (", one: 1", "", "lacks the key `one`"),
        ("steps", "step", "Did you mean 'steps'"),
        *[
            ("2e3", steps, "not a whole number")
            for steps in ("0", "-5", "2.5", "1.00000000000000000001", "1e12", "1e99999999", "2M")
        ],
    ],
)
def test_a_fault_is_shown_at_its_line(draft, old, new, message):
    write_spec(draft.folder, SUITE, suite(BORROWED, OWN.replace(old, new)))
    (fault,) = json.loads(draft.run("check", "--json").stdout)["diagnostics"]
    assert fault["line"] == 6 and re.search(message, fault["message"]), fault


@pytest.mark.parametrize(
    "text, message",
    [
        (suite(OWN, name="yours-v0"), "differs from the file's path"),
        (suite(OWN, name="mine"), "right form"),
        (suite() + "  []", "is empty"),
        ("spec: 1\nsuite: mine-v0", "lacks the key `tasks`"),
    ],
)
def test_a_suite_needs_its_name_and_a_task(draft, text, message):
    write_spec(draft.folder, SUITE, text)
    result = draft.run("build")
    assert result.exit_code == 1 and message in result.stderr


@pytest.mark.parametrize(
    "old, new",
    [
        ("2e3", "2001"),
        ("0.25", "0.250001"),
        ("one: 3", "one: 4"),
        ("one: 1}", "one: 1, with: {w: 0.25}}"),
        (f"  - {OWN}\n", ""),
        (OWN, f"{OWN}\n  - {OWN.replace('lab/Flip', 'feedback/Reset')}"),
        (f"{OWN}\n  - {BORROWED}", f"{BORROWED}\n  - {OWN}"),
    ],
)
def test_a_change_of_tasks_budgets_or_anchors_needs_a_bump(lab, old, new):
    lab.edit(SUITE, old, new)
    result = lab.run("build")
    assert result.exit_code == 1 and "qenvs-gen bump mine-v0" in result.stderr
    assert lab.run("lock", "mine-v0").exit_code == 0  # which hides nothing from the review
    assert lab.verdicts() == {"lab/Flip-v0": "nothing to do", "mine-v0": "needs a bump"}


def test_prose_and_spelling_need_nothing(lab):
    before = built(lab).tasks
    lab.edit(SUITE, "Ours.", "Yours. # too", "2e3", "2_000.0", "0.25", "25e-2, description: Why.")
    lab.edit(SUITE, "one: 3", "one: 3.0, with: {}")
    assert set(lab.verdicts().values()) == {"nothing to do"} and built(lab).tasks == before
    assert "no edit to take" in lab.run("bump", "mine-v0", "--note", "None.").stderr


@pytest.mark.parametrize("paths", [[SUITE], [LOCK], [SUITE, LOCK]])
def test_a_deletion_is_refused(lab, paths):
    for path in paths:
        (lab.specs / path).unlink()
    assert lab.verdicts()["mine-v0"] == "refused"
    assert lab.run("build").exit_code == (paths == [SUITE])


def test_a_damaged_lock_is_named(lab):
    lab.edit(LOCK, '"steps"', '"stops"')
    assert "mine-v0.json is not a valid lock" in lab.run("build").stderr


def test_a_bump_moves_the_edit_and_restores_the_release(lab):
    before = lab.files()
    lab.edit(SUITE, "2e3", "4e3")
    lab.commit()
    assert lab.run("bump", "mine-v0", "--note", "Twice the steps.").exit_code == 0
    assert before.items() < lab.files().items()
    assert "mine-v1  # cited\nversion_note" in (lab.specs / "suites/mine-v1.yaml").read_text(
        "utf-8"
    )
    assert [built(lab, name).tasks[0].steps for name in ("mine-v0", "mine-v1")] == [2000, 4000]
    found = lab.diff()
    assert (found["mine-v0"]["verdict"], found["mine-v1"]["verdict"]) == (
        "nothing to do",
        "compatible",
    )
    assert found["mine-v1"]["remedy"] == ""  # it is locked


def test_a_task_s_digest_lasts_as_long_as_its_behaviour(lab, draft):
    first = built(draft).tasks[0].lock
    assert built(lab).tasks[0].lock == first  # locking changes nothing
    lab.edit(TASK, "{w: 0.5}", "{w: 0.5, v: 0}", "w * q.n + u * q.x", "q.x * u + (w + v) * q.n")
    assert built(lab).tasks[0].lock == first
    assert lab.run("lock", "lab/Flip-v0").exit_code == 0
    assert built(lab).tasks[0].lock == first
    assert lab.verdicts() == {"lab/Flip-v0": "compatible", "mine-v0": "nothing to do"}

    lab.edit(TASK, "dt: 0.5", "dt: 0.6")
    assert lab.run("lock", "lab/Flip-v0").exit_code == 0
    assert "released with another lab/Flip-v0" in lab.run("build").stderr
    assert lab.run("lock", "mine-v0").exit_code == 0
    assert built(lab).tasks[0].lock != first and lab.verdicts()["mine-v0"] == "refused"


def test_other_results_from_the_same_spec_give_another_digest(lab):
    first, path = built(lab).tasks[0].lock, lab.specs / "locks/lab/Flip-v0.json"
    lock = json.loads(path.read_bytes())
    lock["probes"][0]["rewards"][0] += 0.01  # as an earlier runtime might have given
    path.write_text(json.dumps(lock))
    assert lab.run("lock", "lab/Flip-v0", "mine-v0").exit_code == 0
    assert built(lab).tasks[0].lock != first


def test_load_registers_a_suite_and_follows_its_tasks(draft):
    first = registry[qenvs_gen.load(draft.specs / SUITE)].tasks[0]
    assert first.make().dt == 0.5
    draft.edit(TASK, "dt: 0.5", "dt: 0.25")
    qenvs_gen.load(draft.specs / TASK)
    assert registry["mine-v0"].tasks[0].lock not in (first.lock, "")
    loose = draft.top / "notebook.yaml"
    for steps in (5, 6):
        loose.write_text(suite(OWN.replace("2e3", str(steps)), name="loose-v0"))
        assert registry[qenvs_gen.load(loose)].tasks[0].steps == steps
    loose.write_text(suite(OWN, name="quick-v0"))
    with pytest.raises(ValueError, match="already registered by qenvs.tasks"):
        qenvs_gen.load(loose)


def test_normalize_takes_built_in_anchors_and_no_others(draft):
    write_spec(draft.folder, SUITE, suite(BORROWED, OWN.replace("lab/Flip", "transmon/CRGate")))
    built(draft)
    hold = qenvs.registry["feedback/Hold-v0"]
    qenvs.registry.entries[hold.id] = replace(hold, baselines={"random": 0.0, "agent": 1.0})
    assert normalize(hold.id, [0.476, 0.655]).tolist() == [0, 1]
    assert jax.jit(lambda score: normalize(hold.id, score))(0.834) == pytest.approx(2)
    assert normalize("code/SurfaceMemory-v0", 1 - 0.0123) == pytest.approx(1)  # not that of d=3
    deprecated = qenvs.registry["transmon/CRGate-v0"]
    assert normalize(deprecated.id, deprecated.baselines["random"]) == 0


def test_the_built_in_suites_are_locked_and_agree_on_their_anchors():
    names = {suite.name for suite in BUILT_IN_SUITES}
    assert {"quick-v0", "control-v0", "feedback-v0", "codes-v0"} <= names
    assert names == {path.stem for path in SPECS.glob("locks/*.json")}
    anchors = {}
    for entry in (entry for suite in BUILT_IN_SUITES for entry in suite.tasks):
        assert anchors.setdefault(entry.label, (entry.zero, entry.one)) == (entry.zero, entry.one)
