"""The commands, their JSON, and their exit statuses. `cli` fails on any traceback."""

import json
import math

import pytest

from tests.generator.specimens import PATH, model, task
from tests.support import cli, write_spec

ID = "lab/Flip-v0"


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "project"
    write_spec(root, PATH, task(reference_pulse="{u: 1}"))
    (root / "pyproject.toml").write_text('[tool.qenvs-gen]\nspecs = "specs"\nout = "out"\n')
    monkeypatch.chdir(root / "specs" / "tasks")
    assert cli("build").exit_code == 0
    return root


def reported(*arguments, status=0):
    result = cli(*arguments, "--json")
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def test_folders_come_from_the_options_anywhere(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    assert cli("build").exit_code == 2
    folders = "--specs", "project/specs", "--out", "new/place"
    assert "new/place/lab_flip_v0.py" in reported("build", *folders)["written"]
    assert reported("build", *folders)["written"] == []
    assert [entry["id"] for entry in reported("list", *folders)] == [ID]


def test_check_takes_loose_files_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"draft.yaml": task(), "qubit.yaml": model()}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    report = reported("check", *files)
    assert (report["tasks"], report["models"]) == ([ID], ["Qubit-v0"])
    assert {path.name for path in tmp_path.iterdir()} == set(files)


def test_check_looks_only_at_the_files_it_is_given(project):
    write_spec(project, "tasks/lab/Bad-v0.yaml", task(id="lab/Bad-v0", dt="nope"))
    assert reported("check", "lab/Flip-v0.yaml")["ok"]
    report = reported("check", status=1)
    places = [(d["file"], d["line"], d["column"], d["text"]) for d in report["diagnostics"]]
    assert not report["ok"] and places == [("lab/Bad-v0.yaml", 13, 5, "dt: nope")]


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [(["list"], "Flip a qubit"), (["show", ID], "u: [-2, 2]"), (["run", ID], "0.487841")],
)
def test_reports_for_people(project, arguments, shown):
    result = cli(*arguments)
    assert result.exit_code == 0 and ID in result.stdout and shown in result.stdout


def test_show_and_run_take_arguments_of_make(project):
    assert reported("show", ID, "--set", "horizon=7")["horizon"] == 7
    outcome = reported("run", ID, "--set", "w=0")
    assert outcome["return"] == pytest.approx(math.sin(1) ** 2)
    assert outcome["info"]["z"] == pytest.approx(math.cos(2))


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["biuld"], "No such command"),
        (["check", "absent.yaml"], "does not exist"),
        (["build", "--specs", "absent"], "does not exist"),
        (["show", "lab/Flp-v0"], ID),
        (["show", ID, "--set", "w"], "NAME=VALUE"),
        (["show", ID, "--set", "dt=0,1"], "decimal comma"),
        (["show", ID, "--set", "ww=1"], "'w'"),
        (["show", ID, "--set", "w={[]}"], "w"),
        (["run", ID, "--set", "horizon=0"], "horizon"),
        (["run", ID, "--pulse", "lab/Flip-v0.yaml"], "JSON"),
    ],
    ids=str,
)
def test_wrong_usage_exits_with_2(project, arguments, advice):
    result = cli(*arguments)
    assert result.exit_code == 2 and advice in result.stderr, result.output


def test_list_notices_a_spec_that_is_not_built(project):
    write_spec(project, "tasks/lab/Other-v0.yml", task("lab/Other-v0"))
    assert "qenvs-gen build" in reported("list", status=1)["error"]


def test_build_without_an_output_folder_is_wrong_usage(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    result = cli("build", "--specs", project / "specs")
    assert result.exit_code == 2 and "--out" in result.stderr


@pytest.mark.parametrize("arguments", [["show", ID], ["run", ID]], ids=str)
def test_stale_code_is_not_reported_on(project, arguments):
    write_spec(project, PATH, task(description="Changed."))
    assert "qenvs-gen build" in reported(*arguments, status=1)["error"]


@pytest.mark.parametrize(
    "text", ["[tool", "tool = 1", "[tool]\nqenvs-gen = 1", "[tool.qenvs-gen]\nspec = 's'"]
)
def test_a_bad_configuration_is_named(project, text):
    (project / "pyproject.toml").write_text(text)
    assert "pyproject.toml" in reported("check", status=1)["error"]
