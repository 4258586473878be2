"""A spec's checks, where they hold means."""

import pytest

from qenvs import testing
from tests.support import built

RESET = """
    model:
      systems: {q: {levels: 2}}
      controls: [u]
      initial_state: (ket(0) + ket(1)) / sqrt(2)
      observables: {z: q.z}
    step: [{gate: expm(-0.5j * u * q.x)}, {measure: q.z, readout_error: 0.1, as: m}]
    horizon: 2
    action_bound: pi
    reward: {final: z}
    observation: {mode: record}
    reference_policy: {actions: {u: pi * (m < 0)}}
    checks:
"""


def test_a_check_plays_the_reference_its_own_policy_or_a_pulse(tmp_path):
    checks = """
      - {name: reference, expect: {z: 0.8, return: 0.8}}
      - {name: contrary, policy: {actions: {u: pi * (m > 0)}}, episodes: 500, expect: {z: -0.8}}
      - {name: blind, pulse: {u: 0}, expect: {return: 0}}
    """
    testing.check(built(tmp_path, RESET + checks), ["checks"])


def test_a_mean_that_is_off_by_more_than_its_error_fails(tmp_path):
    checks = "      - {name: wrong, episodes: 4096, expect: {return: 0.85}}"
    with pytest.raises(AssertionError, match=r"return is 0\.[78].*4 standard errors of 0\.00"):
        testing.check(built(tmp_path, RESET + checks), ["checks"])
