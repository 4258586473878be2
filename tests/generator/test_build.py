"""What a build writes, what it leaves alone, and the quality of its code."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

import qenvs
import qenvs_schema
from qenvs_gen.emit import write
from qenvs_gen.project import Project
from tests.generator.specimens import PATH, model, task
from tests.support import cli, write_spec

ROOT = Path(__file__).parents[2]
WHOLE_LANGUAGE = Path(__file__).with_name("whole_language")


def build(folder, *options):
    return cli("build", "--specs", folder / "specs", "--out", folder / "out", *options)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def python(*arguments, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def project(tmp_path):
    write_spec(tmp_path, "models/Qubit-v0.yaml", model())
    write_spec(tmp_path, PATH, task(model="Qubit-v0"))
    assert build(tmp_path).exit_code == 0
    return tmp_path


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    out = tmp_path_factory.mktemp("whole") / "whole_tasks"
    result = cli("build", "--specs", WHOLE_LANGUAGE, "--out", out)
    assert result.exit_code == 0, result.output
    return out


def test_another_process_writes_the_same_bytes(whole, tmp_path):
    options = "--specs", WHOLE_LANGUAGE.relative_to(ROOT), "--out", tmp_path
    python("-m", "qenvs_gen", "build", *options, PYTHONHASHSEED="7")
    assert contents(tmp_path) == {p: t for p, t in contents(whole).items() if p.suffix == ".py"}


def test_generated_code_passes_ruff(whole):
    python("-m", "ruff", "check", "--no-cache", "--config", "pyproject.toml", whole)


@pytest.mark.slow
def test_generated_code_passes_mypy(whole):
    python("-m", "mypy", "--follow-imports=silent", whole, MYPYPATH=str(whole.parent))


def test_generated_code_makes_its_tasks(whole):
    ids = Project(WHOLE_LANGUAGE, whole).register()
    assert [qenvs.make(task_id).action_dim for task_id in ids] == [2, 3, 1, 2, 5]


def test_a_refused_build_changes_nothing(project):
    before = contents(project / "out")
    write_spec(project, "models/Qubit-v0.yaml", model(parameters="{w: 2}"))
    write_spec(project, "tasks/lab/Bad-v0.yaml", task(id="lab/Bad-v0", dt="nope"))
    assert build(project).exit_code == 1
    assert contents(project / "out") == before


def test_a_failed_write_is_undone(project, monkeypatch):
    before, replace = contents(project / "out"), os.replace

    def run_out_of_space(source, target):
        if target.name == "lab_new_v0.py":
            raise OSError("No space left on device")
        replace(source, target)

    monkeypatch.setattr(write.os, "replace", run_out_of_space)
    write_spec(project, "tasks/lab/New-v0.yaml", task(id="lab/New-v0"))
    result = build(project)
    assert result.exit_code == 1 and "No space left" in result.stderr
    assert contents(project / "out") == before


def test_only_generated_orphans_are_removed(project):
    out = project / "out"
    (out / "mine.py").write_text(f"x = 1\n# {write.HEADER}\n")
    (out / "notes.txt").write_text("Keep.")
    (out / "other").mkdir()
    for path in ("other/__init__.py", "lab_flip_v0.py.bak"):
        (out / path).write_bytes((out / "__init__.py").read_bytes())
    (project / "specs" / PATH).unlink()
    before = set(contents(out))
    assert build(project).exit_code == 0
    assert before - set(contents(out)) == {Path("lab_flip_v0.py")}


def test_a_file_of_the_users_is_not_overwritten(project):
    (project / "out/__init__.py").write_text("x = 1\n")
    result = build(project)
    assert result.exit_code == 1 and "not overwritten" in result.stderr
    assert (project / "out/__init__.py").read_text() == "x = 1\n"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda root: write_spec(root, PATH, task(model="Qubit-v0", dt="0.5")),
        lambda root: (root / "out/lab_flip_v0.py").unlink(),
        lambda root: (root / "out/lab_flip_v0.py").write_text(f"# {write.HEADER}\n"),
        lambda root: (root / "out/orphan.py").write_text(f"# {write.HEADER}\n"),
    ],
    ids=["spec changed", "missing", "edited", "orphan"],
)
def test_check_finds_stale_output_and_writes_nothing(project, spoil):
    assert build(project, "--check").exit_code == 0
    spoil(project)
    before, result = contents(project), build(project, "--check")
    assert result.exit_code == 1 and "stale: " in result.stderr
    assert contents(project) == before
    assert build(project).exit_code == build(project, "--check").exit_code == 0


def undescribed(schema):
    if isinstance(schema, dict):
        yield from (k for k, v in schema.get("properties", {}).items() if not v.get("description"))
        schema = list(schema.values())
    for child in schema if isinstance(schema, list) else ():
        yield from undescribed(child)


@pytest.mark.parametrize("kind", ["task", "model"])
def test_a_schema_is_valid_and_describes_every_key(kind):
    schema = qenvs_schema.load(kind)
    Draft202012Validator.check_schema(schema)
    assert schema["$schema"] == "https://json-schema.org/draft/2020-12/schema"
    assert list(undescribed(schema)) == []


def test_the_runtime_never_imports_the_generator():
    imported = set()
    for file in (ROOT / "qenvs").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert "jax" in imported
    assert not imported & {"qenvs_gen", "qenvs_schema", "yaml", "jinja2", "jsonschema", "click"}
