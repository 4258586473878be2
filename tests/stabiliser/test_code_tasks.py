"""The built-in codes, against calculations on classical bits."""

import numpy as np
import pytest

import qenvs
from tests.test_builtin_specs import quoted
from tests.test_feedback_tasks import assert_mean, sample


def local_rule(d=7, p=0.02, misread=0.02, horizon=40):
    """The exact means of code/Repetition-v0's reference, as a Markov chain on the errors."""
    patterns = np.arange(2**d)
    bits = patterns[:, None] >> np.arange(d) & 1
    weight = bits.sum(axis=1)
    noise, wrong = (q**weight * (1 - q) ** (d - weight) for q in (p, misread))
    fired = (bits ^ np.roll(bits, -1, axis=1))[:, None] ^ bits  # by errors, then wrong readings
    mended = (bits[:, None] ^ fired & np.roll(fired, 1, axis=2)) @ 2 ** np.arange(d)
    chances, logical = noise, []
    for _ in range(horizon):
        logical.append(chances @ (1 - 2 * weight / d))
        chances = np.bincount(mended.ravel(), np.outer(chances, wrong).ravel(), 2**d)
        chances = chances @ noise[patterns[:, None] ^ patterns]
    return {"logical": logical[-1], "return": (1 + np.mean(logical)) / 2}


def test_the_quoted_score_of_the_local_rule_is_that_of_its_markov_chain():
    assert quoted("code/Repetition-v0") == pytest.approx(local_rule(), abs=1e-8, rel=0)


def test_the_local_rule_follows_its_markov_chain_at_other_settings():
    settings = {"d": 8, "p": 0.08, "misread": 0.15, "horizon": 6}
    env = qenvs.make("code/Repetition-v0", **settings)
    finals, _ = sample(env, qenvs.registry["code/Repetition-v0"].reference_policy(env), 8192)
    for name, exact in local_rule(**settings).items():
        assert_mean(finals[name], exact, 0, name)
