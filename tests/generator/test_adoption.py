"""`init`, `load` and the generated pages."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import qenvs
import qenvs_gen
from qenvs_gen.emit.pages import figures, latex
from qenvs_gen.syntax.diagnostics import Position
from qenvs_gen.syntax.parser import parse
from qenvs_gen.syntax.reading import Node
from tests.generator.specimens import PATH, model, task
from tests.support import cli, write_spec

ROOT = Path(__file__).parents[2]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("init", "--package", "lab").exit_code == 0
    return tmp_path


def test_init_overwrites_nothing(tmp_path):
    own = {"pyproject.toml": '[project]\nname = "mine"', ".pre-commit-config.yaml": "repos: []\n"}
    for name, text in own.items():
        (tmp_path / name).write_text(text)
    assert cli("init", tmp_path, "--package", "lab").exit_code == 0
    assert (tmp_path / ".pre-commit-config.yaml").read_text() == "repos: []\n"
    settings = (tmp_path / "pyproject.toml").read_text()
    assert settings.startswith(f"{own['pyproject.toml']}\n[tool.qenvs-gen]\n")
    again = cli("init", tmp_path, "--package", "other")
    assert again.exit_code == 1 and (tmp_path / "pyproject.toml").read_text() == settings


@pytest.mark.parametrize("package", ["my-lab", "2lab", "class", "json", "qenvs", "jax", "specs"])
def test_init_refuses_a_package_that_could_not_be_imported(tmp_path, package):
    result = cli("init", tmp_path, "--package", package)
    assert result.exit_code == 2 and repr(package) in result.stderr and not [*tmp_path.iterdir()]


def test_the_schema_line_and_the_review_files_are_ready(project):
    spec = project / "specs" / PATH
    assert (spec.parent / re.search(r"\$schema=(\S+)", spec.read_text())[1]).is_file()
    ours, theirs = ((top / ".github/workflows/review.yml").read_text() for top in (ROOT, project))
    assert ours.split("- name: Compare")[1] == theirs.split("- name: Compare")[1]
    hook = ".pre-commit-config.yaml"
    assert (ROOT / hook).read_text() == (project / hook).read_text()


def test_pages_are_kept_fresh_and_users_text_stays_text(project, monkeypatch):
    spec, page = project / "specs" / PATH, project / "docs/tasks/lab/Flip-v0.md"
    spec.write_text(spec.read_text().replace("pi / duration", "0.5"))
    assert cli("build").exit_code == 0
    assert f"`fidelity` = {np.sin(0.5) ** 2:.7g}." in page.read_text("utf-8")
    monkeypatch.delattr(figures, "_drawn")
    spec.write_text(spec.read_text().replace("Decay rate.", "'<b>a | $b$ {{ c }}</b>'"))
    assert "docs/tasks/lab/Flip-v0.md" in cli("build", "--check").stderr
    assert cli("build").exit_code == cli("build", "--check").exit_code == 0
    assert r"| \<b\>a \| \$b\$ {{ c }}\</b\> |" in page.read_text("utf-8")
    spec.unlink()
    write_spec(project, "tasks/lab/Other-v0.yaml", task("lab/Other-v0"))
    (page.parent / "notes.md").write_text("mine")
    assert cli("build").exit_code == 0
    assert sorted(path.name for path in page.parent.iterdir()) == ["Other-v0.md", "notes.md"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("omega_c/2 * q.x", r"\frac{\omega_{\mathrm{c}}}{2} \, \sigma^x_{\mathrm{q}}"),
        ("g * plus_hc(m.a)", r"g \, \left(a_{\mathrm{m}} + \mathrm{h.c.}\right)"),
        ("a - (b + 1e-7)", r"a - \left(b + 10^{-7}\right)"),
        ("-a + plus_hc(b)", r"-a + \left(b + \mathrm{h.c.}\right)"),
        ("(-a)^2 * 3", r"\left(-a\right)^{2} \cdot 3"),
        ("sum(s[i].jz for i in range(1, n))", r"\sum_{i = 1}^{n - 1} J^z_{\mathrm{s}, i}"),
        ("x * (-2*y) * (1/2)", r"x \, \left(-2 \, y\right) \cdot \frac{1}{2}"),
        ("2j^2", r"\left(2 i\right)^{2}"),
        ("prod(k for k in range(n - 1))", r"\prod_{k = 0}^{n - 2} k"),
        ("q.op('}$', 0)", r"|\mathrm{??}\rangle\langle 0|_{\mathrm{q}}"),
    ],
)
def test_typesetting(text, expected):
    assert latex.typeset(parse(Node(text, Position(Path()), Position(Path())))) == expected


@pytest.mark.parametrize("folder", ["tasks", "tasks/old", "models"])
def test_load_takes_a_task_from_any_folder(tmp_path, folder):
    task_id = f"anywhere/{folder.replace('/', '')}-v0"
    assert qenvs_gen.load(write_spec(tmp_path, f"{folder}/mine.yaml", task(task_id))) == task_id


def test_load_registers_in_memory_and_follows_an_edit(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/Qubit-v0.yaml").write_text(model())
    file = tmp_path / "task.yaml"
    file.write_text(task("memory/Flip-v0", model="Qubit-v0"))
    first = qenvs.make(qenvs_gen.load(file))
    file.write_text(task("memory/Flip-v0", model="Qubit-v0", horizon="-1"))
    with pytest.raises(qenvs_gen.SpecError, match=r"task.yaml:\d+:\d+"):
        qenvs_gen.load(file)
    assert qenvs.make("memory/Flip-v0").horizon == 4
    file.write_text(task("memory/Flip-v0", model="Qubit-v0", horizon="1", dt="0.4"))
    second = qenvs.make(qenvs_gen.load(str(file)), w=0.0)
    assert float(second.rollout([[1.0]])[1][0]) == pytest.approx(np.sin(0.4) ** 2)
    assert first.horizon == 4 and len([*tmp_path.rglob("*")]) == 3
    (tmp_path / "copy.yaml").write_text(file.read_text())
    with pytest.raises(ValueError, match="task.yaml, and now again by .*copy.yaml"):
        qenvs_gen.load(tmp_path / "copy.yaml")


@pytest.mark.parametrize("command", ["--help", "optimize --help", "list"])
def test_quick_commands_import_nothing_slow(command):
    code = (
        "import sys; from qenvs_gen.cli import main; main(standalone_mode=False); "
        "sys.exit(bool({'numpy', 'jax', 'jsonschema'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code, *command.split()], cwd=ROOT).returncode == 0
