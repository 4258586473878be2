"""A policy of format 1 opens today, and acts as it did."""

import json

import jax
import numpy as np
import pytest

from qenvs.agents import load
from tests.compatibility.record_policy import ANSWERS, POLICY, actions_for


@pytest.mark.parametrize("x64", [True, False])
def test_the_stored_policy_gives_the_same_actions(x64):
    answers = json.loads(ANSWERS.read_text("utf-8"))
    with jax.enable_x64(x64):
        policy = load(POLICY)
        actions = actions_for(policy, answers["observations"])
    assert (policy.task, policy.arguments) == ("lab/Mixed-v0", {"horizon": 6})
    np.testing.assert_allclose(actions, answers["actions"], atol=1e-5)  # the network is float32
