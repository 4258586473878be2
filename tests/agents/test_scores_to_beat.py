"""What the defaults reach. Each budget decides the result, and is below the default one."""

import json
import statistics
from pathlib import Path

import jax
import pytest

import qenvs
from qenvs import agents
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


@pytest.mark.parametrize("name", ["Cooling", "Dolinar", "Purification", "ThermalPurification"])
def test_the_stored_agents_close_most_of_the_gap_to_the_reference(name):
    """`qenvs-gen baselines` has trained these, for minutes each."""
    stored = json.loads((BASELINES / f"feedback/{name}-v0.json").read_text("utf-8"))
    pulse, reference = (stored[kind]["return"]["value"] for kind in ("pulse", "reference"))
    scores = [seed["return"]["value"] for seed in stored["agent"]["seeds"]]
    assert statistics.median(scores) >= pulse + 0.9 * (reference - pulse)


def test_ppo_passes_the_example_on_finite_shots():
    measured = {"observation": "expectations", "observables": ("p1",), "shots": 100}
    env = qenvs.make("qubit/StateTransfer-v0", **measured)
    assert agents.train(env, "ppo", steps=250_000).score.value > 0.9786
