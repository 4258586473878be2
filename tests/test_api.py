"""What is public is typed and described, and docs/api.md shows it."""

import re
import subprocess
import sys

import pytest

from tools import api_page


@pytest.mark.parametrize("namespace", api_page.NAMESPACES)
def test_public_names_have_docstrings_and_annotations(namespace):
    assert list(api_page.faults(namespace)) == []


def test_a_name_without_them_is_found(tmp_path, monkeypatch):
    source = '"""Bare."""\n__all__ = ["N", "f"]\nN = 1\ndef f(x) -> int: ...\n'
    (tmp_path / "bare_namespace.py").write_text(source, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    assert list(api_page.faults("bare_namespace")) == [
        "The docstring of bare_namespace does not describe `N`.",
        "bare_namespace.f has no docstring.",
        "bare_namespace.f lacks an annotation.",
    ]


def test_the_page_is_up_to_date():
    assert api_page.PAGE.read_text("utf-8") == api_page.page(), "Run `make api`."


def test_what_make_returns_has_the_attributes_of_its_type():
    import qenvs
    from qenvs.envs import MadeEnvironment

    env = qenvs.make("qubit/StateTransfer-v0", observation="expectations", shots=10)
    assert [name for name in MadeEnvironment.__annotations__ if not hasattr(env, name)] == []


PROGRAM = """\
import jax
import qenvs
from qenvs.robust import evaluate

env = qenvs.make("qubit/StateTransfer-v0", observation="expectations", shots=10)
cost: float = env.dt * env.shots_per_step * env.model.n_controls
if reference := qenvs.registry["qubit/StateTransfer-v0"].reference:
    evaluate(env, reference(env), jax.random.key(0))
    reference("an id")
env.horizn
"""


@pytest.mark.slow
def test_mypy_knows_what_make_returns(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM, "utf-8")
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    done = subprocess.run(command, cwd=api_page.PAGE.parents[1], capture_output=True, text=True)
    assert re.findall(r"program.py:(\d+): error", done.stdout) == ["9", "10"], done
