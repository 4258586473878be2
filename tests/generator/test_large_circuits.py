"""Stabiliser circuits up to the limits: what is checked, what is refused, and their pages."""

import pytest

from qenvs_gen.analysis.compile import builtin_models, compile_project
from qenvs_gen.emit.pages.task_pages import render_pages
from tests.generator.specimens import PATH, assert_says, refused, task
from tests.support import cli, write_spec
from tests.work import at_most

CNOT = "'q[k % n].proj(0) + q[k % n].proj(1) * q[(k + 1) % n].x'"


def circuit(qubits, step, **changes):
    keys = {
        "parameters": f"{{n: {{default: {qubits}, type: int}}}}",
        "systems": "{q: {levels: 2, count: n}}",
        "hamiltonian": None,
        "observables": "{z: 'q[0].z'}",
        "target": None,
        "actions": "{u: {values: [0, 1]}}",
        "reward": "{step: z + u}",
        "observation": "{mode: record}",
    }
    return task(**keys | {"step": step} | changes)


def assert_valid(folder, text):
    result = cli("check", write_spec(folder, PATH, text))
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("qubits", [5, 25])
def test_each_stage_brings_its_own_allowance(tmp_path, monkeypatch, qubits):
    monkeypatch.setattr("qenvs_gen.syntax.limits.WORK", 10_000)
    monkeypatch.setattr("qenvs_gen.syntax.limits.WORK_OF_ALL_PAIRS", 0)
    assert_valid(tmp_path, circuit(qubits, f"[{{for: k in range(1100), gate: {CNOT}}}]"))
    costly = "[{for: k in range(1100), gate: 'q[sum(0 for j in range(500))].x'}]"
    result = cli("check", write_spec(tmp_path, PATH, circuit(qubits, costly)))
    assert_says(result.stderr, "limit of 10,000 steps")


@pytest.mark.slow
@pytest.mark.parametrize(
    "value",
    [
        "prod(q[k].x + q[k].z for k in range(n)) + 1",
        "[prod(q[k].x + q[k].z for k in range(15)) + j for j in range(10^5)]",
        "[sum(q[k].x for k in range(n))^3 + j for j in range(10^5)]",
    ],
)
def test_pauli_algebra_cannot_run_away(tmp_path, monkeypatch, value):
    monkeypatch.setattr("qenvs_gen.syntax.limits.WORK", 50_000)
    text = circuit(25, "[gate: 'q[0].x']", let=f"{{big: '{value}'}}")
    with at_most(30_000_000):
        result = cli("check", write_spec(tmp_path, PATH, text))
    assert_says(result.stderr, "limit", "1 error.")


def test_a_step_past_the_limit_is_refused_before_a_stage_is_evaluated(tmp_path):
    step = "[gate: 'q[n].x', §{for: k in range(10^5), gate: 'q[n].x'}]"
    (message,) = refused(tmp_path, {PATH: circuit(25, step)})
    assert_says(message, "too many stages; the limit is 100,000")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("qubits", "step", "changes"),
    [
        (1024, f"[{{for: k in range(10^5), gate: {CNOT}}}]", {}),
        (
            1024,
            "[{for: k in range(4096), gate: 'q[k % n].x', when: 'u[k] > 0'},"
            " {for: k in range(4096), measure: 'q[k % n].z', as: 'm{k}'}]",
            {"controls": "[{name: u, count: 4096}]", "reward": "z"},
        ),
    ],
    ids=["stages", "outcomes and controls"],
)
def test_the_limits_can_be_reached(tmp_path, qubits, step, changes):
    assert_valid(tmp_path, circuit(qubits, step, **changes))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "small", "large"),
    [("SurfaceMemory-v0", "d: {default: 5", "d: {default: 31"),
     ("Encoder-v0", "r: {default: 3", "r: {default: 7")],
)  # fmt: skip
def test_the_built_in_codes_can_be_large_by_default(tmp_path, name, small, large):
    text = (builtin_models().parent / f"tasks/code/{name}.yaml").read_text("utf-8")
    assert small in text
    path = write_spec(tmp_path, f"tasks/code/{name}.yaml", text.replace(small, large))
    result = cli("check", path)
    assert result.exit_code == 0, result.output


def test_a_page_names_the_engine_and_shortens_long_lists(tmp_path):
    changes = {
        "initial_state": "stabilized([q[0].x] + [q[k].z for k in range(1, n)])",
        "reference_policy": "{actions: {u: 0}}",
    }
    step = "[{for: k in range(n), measure: 'q[k].z', as: 'm{k}'}]"
    write_spec(tmp_path, PATH, circuit(200, step, **changes))
    files = render_pages(compile_project(tmp_path / "specs").or_raise(), tmp_path)
    page, figure = files[tmp_path / "lab/Flip-v0.md"], files[tmp_path / "lab/Flip-v0.svg"]
    assert_says(page, "`q[0]` to `q[199]` (2 levels)", "`m0`, `m1`, …, `m199` (200 in all)")
    assert_says(page, "Its state is a Pauli frame", r"P = +1 \text{ for all } P \in", r"\cup")
    assert len(page) < 2_500 and len(figure) < 100_000 and "Record (200 outcomes)" in figure
