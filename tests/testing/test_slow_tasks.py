"""A slow task gets fewer samples, and the report says so."""

import jax
import jax.numpy as jnp
import pytest

from qenvs import testing
from qenvs.testing.allowance import allowance
from qenvs.testing.budget import WORK, work_of
from qenvs.testing.properties import born_rule
from tests.testing.test_planted_feedback_faults import KRAUS, amplitudes_as_chances


def costing(work):
    """A cheap task, whose step is said to take this `work`."""
    subject = testing.Subject(KRAUS)
    subject.bench({}).cost = work
    return subject


@pytest.fixture(autouse=True)
def _every_key_pays_for_a_whole_step(monkeypatch):
    monkeypatch.setattr(born_rule, "_step_work", lambda tested: tested.cost)


def test_work_counts_every_pass_of_a_loop_and_every_term_of_a_product():
    def powers(matrix):
        return jax.lax.scan(lambda x, _: (matrix @ x + 1, None), matrix, length=5)[0]

    assert work_of(jax.make_jaxpr(powers)(jnp.eye(16))) == 5 * (16**3 / 8 + 16**2)


@pytest.mark.parametrize(
    ("cost", "profile", "examples", "episodes"),
    [
        (1e3, testing.DEFAULT, 4, 8_192),
        (WORK / 4 / 2_000.5, testing.DEFAULT, 4, 2_000),
        (WORK / 2 / 1_024, testing.DEFAULT, 2, 1_024),
        (WORK / 200, testing.DEFAULT, 0, 0),
        (WORK / 200, testing.THOROUGH, 2, 1_024),
    ],
)
def test_episodes_give_way_first_and_then_examples(cost, profile, examples, episodes):
    found = allowance(testing.PROPERTIES["born"], costing(cost).bench({}), profile)
    assert found[:2] == (examples, episodes)
    assert bool(found.note) == (episodes < profile.episodes)


def test_the_report_says_what_was_left_out():
    born, gains = testing.run(costing(WORK / 1_024), ["born", "gains"])
    assert (born.status, born.examples, gains.message) == ("passed", 1, "")
    # Maurer and Pontil's bound, √(L / 2n) + 7 L / 3 (n − 1) with L = ln 4e15, is 0.214 and 0.057.
    assert born.message == (
        "Slow at the defaults, so it used fewer samples: 1 of 4 examples; 1,024 of 8,192 episodes, "
        "which show a bias of 0.21 in a probability of 1/2, in place of 0.057."
    )
    born, gains = testing.run(costing(WORK / 5), ["born", "gains"])
    assert (born.status, born.message) == ("skipped", "a thousand episodes would take too long")
    assert gains.message.endswith("5 of 12 examples; the first 1 of 2 steps.")


def test_fewer_episodes_still_find_a_fault(monkeypatch):
    amplitudes_as_chances(monkeypatch)
    (result,) = testing.run(costing(WORK / 4 / 6_000), "born")
    assert result.status == "failed" and "Over 5,999 episodes" in result.message
