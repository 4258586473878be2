"""What a built-in spec must hold beyond being valid."""

from pathlib import Path

import pytest
import yaml

from tests import reference_scores

SPECS = Path(__file__).parents[1] / "specs"
TASKS = [yaml.safe_load(f.read_text("utf-8")) for f in sorted(SPECS.glob("tasks/*/*.yaml"))]
MODELS = [yaml.safe_load(f.read_text("utf-8")) for f in sorted(SPECS.glob("models/*.yaml"))]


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


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task["id"])
def test_task_has_a_reference_pulse_and_a_check_of_its_score(task):
    assert task.get("reference_pulse")
    metric = task.get("metric") or task["reward"]
    assert any("pulse" not in check and metric in check["expect"] for check in task["checks"])


@pytest.mark.parametrize("task_id", [*reference_scores.FROM_FILES, *reference_scores.DRAG_ANGLES])
def test_quoted_score_is_that_of_the_dense_calculation(task_id):
    (task,) = (task for task in TASKS if task["id"] == task_id)
    (check,) = (check for check in task["checks"] if "pulse" not in check)
    assert check["expect"] == pytest.approx(reference_scores.score(task_id), abs=1e-10, rel=0)
