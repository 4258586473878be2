"""The review of tasks with variables, arrays and families of controls."""

from pathlib import Path

import pytest

from qenvs_gen.analysis.document import compiled, document
from qenvs_gen.versions import prover
from tests.versions.test_feedback import spec, verdict

TWO = "{x: {start: 0}, y: {start: 1}}"
SET = {"variables": TWO, "step": "[evolve: dt, §]", "reward": "{step: x + y}"}
DECLARED = {"variables": "{§}", "reward": "{step: x}"}
PAID = {"variables": TWO, "reward": "{step: '§'}"}
LONG = {"variables": "{x: {start: 'linspace(0, 1, 100)'}}", "reward": "{step: '§'}"}
NAMED = {"controls": "[§]", "hamiltonian": "(§) * q.x"}
FAMILY = {"controls": "[{name: u, count: 2}]", "hamiltonian": "u0 * q.x + u1 * q.y"}
COUNTED = {"parameters": "{w: 1, n: {default: 2, type: int, min: 2}}"}
COUNTED |= {"controls": "[{name: u, count: n}, v]", "hamiltonian": "(sum(u) + v) * q.x"}
SHOWN_X, SHOWN_Y = (f"{name}: {{start: 0, shown: true}}" for name in "xy")

REWRITES = [
    (SET, "set: {x: 0.5 * (x + u)}", "{set: {x: u / 2 + x / 2}, when: true}"),
    (DECLARED, "x: {start: 2 * w}, y: {start: 0}", "y: {start: 0}, x: {start: w + w}"),
    (LONG, "sum(2 * x * cos(x + u))", "sum(cos(u + x) * (x + x))"),
    (LONG, "sum(array([u, w]) * 2)", "2 * u + 2 * w"),
    (NAMED, ("a, b, c", "a + 2 * b + 3 * c"), ("a, {name: u, count: 2}", "a + 2 * u0 + 3 * u[1]")),
    (FAMILY | {"actions": "§"}, "{u: {min: 0}}", "{u0: {min: 0}, u1: {min: 0}}"),
    (COUNTED | {"reward": "{step: '§'}"}, "sum(u^2) + v", "v + sum(u * u)"),
]
CHANGES = [
    (SET, "set: {x: x + u}", "set: {x: x - u}", "stages"),
    (SET, "set: {x: y, y: u}", "set: {y: u, x: y}", "stages"),
    (SET, "set: {x: u}", "set: {y: u}", "stages"),
    (SET, "set: {x: u}", "{set: {x: u}, when: y > 0}", "stages"),
    (DECLARED, "x: {start: 0}", "x: {start: 1e-6}", "variables"),
    (DECLARED, "x: {start: 0}", "x: {start: 0, max: 9}", "variables"),
    (DECLARED, "x: {start: 0}", SHOWN_X, "variables"),
    (DECLARED, f"{SHOWN_X}, {SHOWN_Y}", f"{SHOWN_Y}, {SHOWN_X}", "variables"),
    (PAID, "x", "previous.x", "reward"),
    (LONG, "x[3]", "x[4]", "reward"),
    (LONG, "max(x * u)", "max(x) * u + 1", "reward"),
    (LONG, "sum(0 * x + 1)", "sum(0 * linspace(0, 1, 99) + 1)", "reward"),
    (LONG, "sum(x * linspace(0, 1, 100))", "sum(x * linspace(0, 2, 100))", "reward"),
    (FAMILY | {"reward": "{step: '§'}"}, "u[0]", "u[1]", "reward"),
    (FAMILY | {"reward": "{step: '§'}"}, "sum(u)", "sum(previous.u)", "reward"),
    (FAMILY | {"actions": "§"}, "{u: {min: 0}}", "{u0: {min: 0}}", "bounds"),
    (COUNTED | {"actions": "§"}, "{u0: {min: 0}}", "{u1: {min: 0}}", "bounds"),
    (COUNTED | {"reward": "{step: '§'}"}, "u[1]", "u[-1]", "reward with n"),
    ({"task_controls": "[§]", "reward": "{step: a - b}"}, "a, b", "b, a", "reward"),
]


def doubts(old, new):
    return prover.unproved(*(compiled(t.id, document(t), Path("lock.json")) for t in (old, new)))


@pytest.mark.parametrize(("keys", "old", "new"), REWRITES)
def test_a_rewrite_is_proved(tmp_path, keys, old, new):
    found = verdict(spec(tmp_path, keys, old), spec(tmp_path, keys, new))
    assert found.kind == "equivalent", found.reason


@pytest.mark.parametrize(("keys", "old", "new", "reason"), CHANGES)
def test_a_change_is_found_and_never_proved_away(tmp_path, keys, old, new, reason):
    both = [spec(tmp_path, keys, each) for each in (old, new)]
    found = verdict(*both)
    assert found.kind == "needs a bump" and found.reason.startswith("it changes"), found.reason
    assert reason in found.reason
    assert doubts(*both)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sum(x * linspace(0, 1, 100))", "sum(x * linspace(1, 0, 100))"),
        ("sum(abs(log(x + w)))", "sum(abs(log(x + w + 0j)))"),
    ],
)
def test_a_change_that_equal_entries_hide_is_not_proved_away(tmp_path, old, new):
    assert verdict(spec(tmp_path, LONG, old), spec(tmp_path, LONG, new)).kind == "needs a bump"
