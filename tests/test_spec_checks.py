"""Every built-in task against the closed forms in its spec."""

from pathlib import Path

import pytest
import yaml

import qenvs

SPECS = Path(__file__).parents[1] / "specs"
TASKS = [yaml.safe_load(f.read_text("utf-8")) for f in sorted(SPECS.glob("tasks/*/*.yaml"))]
MODELS = [yaml.safe_load(f.read_text("utf-8")) for f in sorted(SPECS.glob("models/*.yaml"))]
CHECKS = [
    pytest.param(task["id"], index, id=f"{task['id']}: {check['name']}")
    for task in TASKS
    for index, check in enumerate(task.get("checks", []))
]


@pytest.mark.parametrize(("task_id", "index"), CHECKS)
def test_check_holds(task_id, index):
    arguments = qenvs.make(task_id).task.checks[index].arguments()
    env = qenvs.make(task_id, noise=False, **arguments)
    check = env.task.checks[index]
    actions = env.task.sample(check.pulse or env.task.reference_pulse)
    info = env.info(env.rollout(actions)[0])
    expected = check.expect()
    assert expected
    found = {name: float(info[name]) for name in expected}
    assert found == pytest.approx(expected, rel=0, abs=check.tolerance)


def test_every_task_and_model_is_checked():
    assert TASKS
    assert [task["id"] for task in TASKS if not task.get("checks")] == []
    used = [task["model"] for task in TASKS]
    assert [model["name"] for model in MODELS if model["name"] not in used] == []


@pytest.mark.parametrize("spec", TASKS + MODELS, ids=lambda s: s.get("id") or s["name"])
def test_spec_is_described(spec):
    assert spec["description"]
    assert "id" in spec or spec["units"].keys() == {"time", "energy"}
    for name, parameter in spec.get("parameters", {}).items():
        assert parameter.get("description"), name
