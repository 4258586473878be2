"""What the defaults reach. Each budget decides the result, and is below the default one."""

import json
import math
import statistics
from pathlib import Path

import jax
import pytest

import qenvs
from qenvs import agents
from qenvs.agents.builtin import builtin_files
from qenvs.robust.means import final_means

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("optimised")]
BASELINES = Path(__file__).parents[2] / "specs" / "baselines"
KEY, EPISODES = jax.random.key(2**31 + 7), 4096


def test_gradient_nearly_matches_the_exact_filter():
    # Turning the exactly filtered state to the pole gives 0.655.
    assert agents.train("feedback/Hold-v0", "gradient", steps=7_000_000).score.value >= 0.64


def test_ppo_beats_the_reference_when_parities_are_misread():
    env = qenvs.make("feedback/BitFlipCode-v0", misread=0.1)
    policy = qenvs.registry["feedback/BitFlipCode-v0"].reference_policy(env)
    reference = final_means(env, policy, KEY, EPISODES)["return"]
    score = agents.train(env, "ppo", steps=3_000_000).score
    assert score.value - reference.value > 5 * (score.error + reference.error)


def test_gradient_reaches_any_state():
    env = qenvs.make("qubit/AnyState-v0")
    policy = agents.train(env, "gradient", steps=5_000_000).policy
    assert final_means(env, policy, KEY, EPISODES)["fidelity"].value >= 0.99


def stored(task_id):
    return json.loads((BASELINES / f"{task_id}.json").read_text("utf-8"))


def test_the_stored_seeds_close_the_gap_to_the_reference():
    """`qenvs-gen baselines` has trained these, for minutes each."""
    with_a_short_seed = set()
    for task_id in builtin_files():
        known = stored(task_id)
        pulse = known["pulse"]["return"]["value"]
        reference = (known.get("reference") or known["pulse"])["return"]["value"]
        goal = pulse + 0.95 * (reference - pulse)
        scores = [seed["return"]["value"] for seed in known["agent"]["seeds"]]
        assert statistics.median(scores) > goal, task_id
        if min(scores) <= goal:
            with_a_short_seed.add(task_id)
    assert len(with_a_short_seed) <= 1
    assert not with_a_short_seed & {"sensing/Ramsey-v0", "feedback/Cooling-v0"}


@pytest.mark.parametrize("task_id", builtin_files())
def test_a_built_in_policy_earns_what_its_baselines_say(task_id):
    best = max((s["return"] for s in stored(task_id)["agent"]["seeds"]), key=lambda r: r["value"])
    found = final_means(qenvs.make(task_id), agents.load(task_id), KEY, 512)["return"]
    assert abs(found.value - best["value"]) < 5 * math.hypot(found.error, best["error"])


def test_ppo_passes_the_example_on_finite_shots():
    measured = {"observation": "expectations", "observables": ("p1",), "shots": 100}
    env = qenvs.make("qubit/StateTransfer-v0", **measured)
    assert agents.train(env, "ppo", steps=250_000).score.value > 0.9786
