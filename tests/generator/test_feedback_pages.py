"""What a page and `show` say of stages, monitors and policies."""

import json

from qenvs_gen.analysis.compile import compile_project
from qenvs_gen.emit.pages.task_pages import render_pages
from tests.generator.corrupt_specs.seeds import WHOLE_LANGUAGE
from tests.generator.specimens import PATH, task
from tests.language.specimens import qubit
from tests.support import cli, write_spec


def test_a_page_has_formulas_for_stages_monitors_and_the_policy(tmp_path, monkeypatch):
    monkeypatch.setattr("qenvs_gen.emit.pages.task_pages.reference_figure", lambda *_: None)
    compiled = compile_project(WHOLE_LANGUAGE, check_physics=False)
    compiled.tasks = {"whole/Feedback-v0": compiled.tasks["whole/Feedback-v0"]}
    page = render_pages(compiled, tmp_path)[tmp_path / "whole/Feedback-v0.md"]
    expected = [
        r"L = \sqrt{0.2} \, a_{\mathrm{q}, 0}, \quad \eta = 1",
        r"\tau = \mathrm{wait}",
        "**4.** A weak measurement reads `weak`",
        "1 step late",
        r"\mathrm{total} \leftarrow \mathrm{total} + m",
    ]
    assert [text for text in expected if text not in page] == []
    assert "The target" not in page and "Reference pulse" not in page


def test_a_page_has_formulas_for_draws_and_drifts(tmp_path):
    noise = """
        parameters:
          w: {spectrum: 2 / f, band: [1, 3]}
          v: {normal: 0.1, correlation_time: 5}
          s: {normal: 0.2}"""
    spreads = "".join(f"\n{name}: {{default: 1, spread: 1}}" for name in "wvs")
    draws = "{a: {choice: [1, 2], weights: [1, 3], shown: true}, b: {haar_ket: [q]}}"
    write_spec(tmp_path, PATH, task(parameters=spreads, noise=noise, random=draws))
    compiled = compile_project(tmp_path / "specs", check_physics=False).or_raise()
    page = render_pages(compiled, tmp_path)[tmp_path / "lab/Flip-v0.md"]
    expected = [
        r"a \sim \text{one of } \left[1, 2\right] \text{ with the weights } \left[1, 3\right]",
        "The observation ends with `a`.",
        r"S(f) = \frac{2}{f}",
        r"\sigma = 0.1, \quad \tau = 5",
        "| `s` | `Normal(std=0.2)` |",
    ]
    assert [text for text in expected if text not in page] == []
    assert "Reference" not in page and "Uhlenbeck(" not in page


def test_show_lists_the_stages_the_record_and_the_policy(tmp_path):
    task = """
        step: [{gate: q.x, when: u > 0}, evolve: dt, {measure: q.z, as: m}]
        observation: {mode: record}
        reference_policy: {actions: {u: -m}}
    """
    facts = json.loads(cli("show", qubit(tmp_path, task), "--json").stdout)
    assert facts["step"] == ["gate on q if f(u)", "evolve for 0.5", "measure q as m"]
    assert facts["record"] == ["m", "u", "t/T"]
    assert facts["reference_policy"] == ["u = f(m)"]
