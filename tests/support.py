"""Building specs as a user would, in a temporary project."""

import itertools
import textwrap

import pytest
import yaml
from click.testing import CliRunner

import qenvs
from qenvs_gen.cli import main
from qenvs_gen.project import Project

_NUMBERS = itertools.count()


def current_tasks():
    return sorted(task_id for task_id, task in qenvs.registry.items() if not task.deprecated)


def some_slow(cases, every):
    """Parameters of a test, of which only one in `every` is in the quick run."""
    rows = (case if isinstance(case, tuple) else (case,) for case in cases)
    marks = itertools.cycle([(), *[pytest.mark.slow] * (every - 1)])
    return [pytest.param(*row, marks=next(marks)) for row in rows]


def cli(*arguments):
    """Run the command in this process; a traceback fails the test."""
    return CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)


def write_spec(folder, path, text):
    file = folder / "specs" / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
    return file


def built(folder, body):
    """Build a task from YAML text or a dict, less `spec` and `id`; its registered id."""
    number = next(_NUMBERS)
    task_id, root = f"test/Task{number}-v0", folder / f"project{number}"
    text = textwrap.dedent(body) if isinstance(body, str) else yaml.safe_dump(body, sort_keys=False)
    write_spec(root, f"tasks/{task_id}.yaml", f"spec: 1\nid: {task_id}\n{text}")
    result = cli("build", "--specs", root / "specs", "--out", root / "out")
    assert result.exit_code == 0, result.output
    Project(root / "specs", root / "out").register()
    return qenvs.registry[task_id].id
