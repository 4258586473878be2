"""What a built-in spec must hold beyond being valid."""

from pathlib import Path

import pytest
import yaml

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
