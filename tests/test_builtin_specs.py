"""What a built-in spec must hold beyond being valid."""

import json
import math
from pathlib import Path

import pytest
import yaml

from tests import cavity_scores, reference_scores

SPECS = Path(__file__).parents[1] / "specs"
TASKS = [yaml.safe_load(f.read_text("utf-8")) for f in sorted(SPECS.glob("tasks/*/*.yaml"))]
MODELS = [yaml.safe_load(f.read_text("utf-8")) for f in sorted(SPECS.glob("models/*.yaml"))]
NEED_A_SEARCH = ["circuit/Compile-v0"]  # which no expression can do, so there is no reference


def plays_reference(check):
    return not check.keys() & {"pulse", "policy"}


def quoted(task_id):
    """What the spec expects of its reference, at the default parameters."""
    (task,) = (task for task in TASKS if task["id"] == task_id)
    (check,) = (check for check in task["checks"] if plays_reference(check) and "with" not in check)
    return check["expect"]


def test_every_task_and_model_is_checked():
    assert TASKS
    assert [task["id"] for task in TASKS if not task.get("checks")] == []
    used = [task["model"] for task in TASKS]
    assert [model["name"] for model in MODELS if model["name"] not in used] == []


@pytest.mark.parametrize("spec", TASKS + MODELS, ids=lambda s: s.get("id") or s["name"])
def test_spec_is_described(spec):
    assert spec["description"]
    assert "id" in spec or spec["units"].keys() == {"time", "energy"}
    own_model = spec["model"] if isinstance(spec.get("model"), dict) else {}
    for name, parameter in (own_model.get("parameters", {}) | spec.get("parameters", {})).items():
        assert parameter.get("description"), name


@pytest.mark.parametrize(
    "task", [task for task in TASKS if task["id"] not in NEED_A_SEARCH], ids=lambda task: task["id"]
)
def test_task_has_a_reference_and_a_check_of_its_score(task):
    assert task.get("reference_pulse") or task.get("reference_policy")
    metric = task.get("metric") or task["reward"]
    assert any(plays_reference(check) and metric in check["expect"] for check in task["checks"])


@pytest.mark.parametrize(
    "task_id",
    [*reference_scores.FROM_FILES, *reference_scores.DRAG_ANGLES, *reference_scores.POLICIES],
)
def test_quoted_score_is_that_of_the_dense_calculation(task_id):
    assert quoted(task_id) == pytest.approx(reference_scores.score(task_id), abs=1e-10, rel=0)


@pytest.mark.parametrize("task_id", cavity_scores.SCORES)
def test_quoted_score_of_a_cavity_is_that_of_the_dense_calculation(task_id):
    assert quoted(task_id) == pytest.approx(cavity_scores.SCORES[task_id](), abs=1e-8, rel=0)


@pytest.mark.parametrize("name", ["Cooling", "Dolinar", "Hold"])
def test_quoted_score_is_that_of_the_recorded_case(name):
    task_id = f"feedback/{name}-v0"
    cases = json.loads((Path(__file__).parent / "data" / "feedback_cases.json").read_text())
    (case,) = (case for case in cases if case["task"] == task_id and "actions" not in case)
    assert quoted(task_id) == pytest.approx(case["means"], abs=1e-8, rel=0)


def test_quoted_risk_is_the_sum_over_all_records():
    (task,) = (task for task in TASKS if task["id"] == "sensing/Bayes-v0")
    risk = reference_scores.bayes_risk(10)
    exact = {"return": 1 / 12 - risk, "risk": risk, "error": risk}
    assert task["checks"][0]["expect"] == pytest.approx(exact, abs=1e-8, rel=0)


def test_quoted_variances_are_those_of_the_filter_functions():
    (task,) = (task for task in TASKS if task["id"] == "qubit/Decoupling-v0")
    exact = [reference_scores.phase_variance(flips) for flips in (0, 1, 8)]
    assert task["let"]["variances"] == pytest.approx(exact, abs=1e-8, rel=0)
    # For slow 1/f noise an echo leaves amplitude^2 T^2 log 2; holding it adds a little.
    assert exact[1] == pytest.approx((0.3 * 3.2) ** 2 * math.log(2), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("task_id", reference_scores.SAMPLED)
def test_quoted_score_is_that_of_the_dense_episodes(task_id):
    mean, _ = reference_scores.sampled(task_id, 200)
    assert list(quoted(task_id).values()) == [round(mean, 4)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task_id", "levels"), [("fluxonium/XGate-v0", 60), ("transmon/CouplerCZ-v0", 6)]
)
def test_a_reference_on_dressed_states_holds_at_a_higher_cutoff(task_id, levels):
    found = reference_scores.FROM_FILES[task_id](reference_scores.stored(task_id), levels)
    assert 1 - found["fidelity"] < 1e-5
