"""The samples in the README and the docs work as printed."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import qenvs.suites
from tests.support import cli, write_spec

ROOT = Path(__file__).parents[1]
TUTORIAL = ROOT / "docs" / "tutorial.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    """Each fenced block of `language`, with the number of lines above it."""
    text = page.read_text("utf-8")
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    return [(text.count("\n", 0, match.start(1)), match[1]) for match in found]


SPECS = [
    pytest.param(text, id=f"{page.name}:{above}")
    for page in PAGES
    for above, text in blocks(page, "yaml")
    if text.startswith("spec: 1")
]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") and p != TUTORIAL], ids=lambda p: p.name
)
def test_python_samples_run(page, tmp_path, monkeypatch, float32):
    if "import pymatching" in page.read_text("utf-8"):
        pytest.importorskip("pymatching")  # it is among no user's extras
    monkeypatch.chdir(tmp_path)
    for _, text in blocks(page, "yaml"):
        if task := re.match(r"spec: 1\nid: (.*)", text):
            write_spec(tmp_path, f"tasks/{task[1]}.yaml", text)
    namespace = {"__name__": "__main__"}
    for above, code in blocks(page, "python"):
        exec(compile("\n" * above + code, str(page), "exec"), namespace)


@pytest.mark.parametrize("text", SPECS)
def test_spec_samples_build(text, tmp_path):
    spec = yaml.safe_load(text)
    folders = {"id": "tasks", "name": "models", "suite": "suites"}
    (path,) = (f"{folder}/{spec[key]}" for key, folder in folders.items() if key in spec)
    write_spec(tmp_path, f"{path}.yaml", text)
    result = cli("build", "--specs", tmp_path / "specs", "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", [*PAGES, ROOT / "docs/tasks/README.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        text = (page.parent / file if file else page).read_text("utf-8")
        headings = re.findall(r"^#+ (.*)$", text, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
        assert not anchor or anchor in anchors, f"{file}#{anchor}"


def test_the_tutorial_works_from_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.org")
    steps = [
        (*block, kind) for kind in ("sh", "yaml", "python") for block in blocks(TUTORIAL, kind)
    ]
    for _, text, kind in sorted(steps):
        if kind == "yaml":
            with open("specs/tasks/lab/Crossing-v0.yaml", "a", encoding="utf-8") as spec:
                spec.write(text)
        elif kind == "python":
            subprocess.run([sys.executable, "-c", text], check=True)
        for program, *words in map(shlex.split, text.splitlines() * (kind == "sh")):
            if program == "cd":
                monkeypatch.chdir(*words)
            elif program == "qenvs-gen":
                result = cli(*words)
                assert result.exit_code == 0, result.output
            else:
                subprocess.run([program, *words], check=True)


def test_the_readme_shows_what_its_task_gives(tmp_path):
    _, spec = blocks(PAGES[0], "yaml")[0]
    write_spec(tmp_path, "tasks/demo/Flip-v0.yaml", spec)
    folders = ("--specs", tmp_path / "specs", "--out", tmp_path / "demo")
    printed = cli("build", *folders) and cli("run", *folders).stdout
    assert " ".join(printed.split()) in " ".join(PAGES[0].read_text("utf-8").split())


def test_the_readme_quotes_its_feedback_task_and_counts_the_tasks():
    _, quoted = blocks(PAGES[0], "yaml")[1]
    spec = (ROOT / "specs/tasks/feedback/Hold-v0.yaml").read_text("utf-8")
    assert set(quoted.splitlines()) <= set(spec.splitlines())
    specs = (file.read_text("utf-8") for file in ROOT.glob("specs/tasks/*/*.yaml"))
    count = sum("\ndeprecated:" not in spec for spec in specs)
    assert f"There are [{count}]" in PAGES[0].read_text("utf-8")


@pytest.mark.slow
def test_the_commands_of_the_feedback_page_work(tmp_path, monkeypatch):
    page = ROOT / "docs" / "feedback.md"
    ((_, spec),), ((_, commands),) = blocks(page, "yaml"), blocks(page, "sh")
    monkeypatch.chdir(tmp_path)
    assert cli("init", ".", "--package", "feedback_lab").exit_code == 0
    (tmp_path / "specs/tasks/feedback_lab/Flip-v0.yaml").unlink()
    write_spec(tmp_path, "tasks/lab/Hold-v0.yaml", spec)
    for line in [*commands.splitlines(), "qenvs-gen test --property checks"]:
        subprocess.run([sys.executable, "-m", "qenvs_gen", *shlex.split(line)[1:]], check=True)
    assert (tmp_path / "hold.svg").is_file()


@pytest.mark.parametrize("name", qenvs.suites.registry)
def test_the_page_of_our_agents_quotes_their_results(name):
    (ours,) = qenvs.suites.report(ROOT / "docs" / "results" / name)
    assert ours.results.suite.tasks == qenvs.suites.registry[name].tasks
    row = f"{name}.md) | {ours.results.seeds} | {ours.iqm:.3f} |"
    assert row in (ROOT / "docs" / "agents.md").read_text("utf-8")
