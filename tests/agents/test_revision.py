"""Edits shorten a circuit, and the policy learns the shorter one."""

import jax
import pytest

import qenvs
from qenvs.agents import revision
from qenvs.agents.policy import untrained

KEY = jax.random.key(0)


def test_the_textbook_encoder_of_twelve_gates_is_cut_to_eleven():
    env = qenvs.make("code/Encoder-v0")
    textbook = revision._played(env, qenvs.registry["code/Encoder-v0"].reference(env), KEY)
    policy = revision._taught(untrained(env, "ppo", KEY), textbook)
    shorter = revision.revised(policy, env, jax.random.split(KEY, 300), 168, lambda count: None)
    # Three checks of seven are gained, and a gate costs 1/24. Eleven is the published least.
    for each, gates in ((policy, 12), (shorter, 11)):
        total = float(qenvs.unroll(env, each, KEY).rewards.sum())
        assert total == pytest.approx(3 / 7 - gates / 24, abs=1e-5)


@pytest.mark.parametrize(
    ("task_id", "arguments", "is_revised"),
    [
        ("spin/BangBang-v0", {}, True),
        ("spin/BangBang-v0", {"observation": "expectations", "shots": 10}, False),
        ("circuit/Compile-v0", {}, False),
        ("qubit/Decoupling-v0", {}, False),
        ("qubit/StateTransfer-v0", {}, False),
    ],
)
def test_only_discrete_tasks_in_which_one_episode_tells_all_are_revised(
    task_id, arguments, is_revised
):
    assert revision.can_revise(qenvs.make(task_id, **arguments)) == is_revised
