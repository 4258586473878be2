"""Random specs that combine the whole language, against the same physics in dense NumPy."""

import os

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings

import qenvs
from tests.generator.valid_specs import valid_specs
from tests.support import built

EXAMPLES = int(os.environ.get("QENVS_RANDOM_SPECS", 4))  # for each kind of target


def played(folder, spec, pulse, **keywords):
    env = qenvs.make(built(folder, spec), **keywords)
    state, _ = env.reset(jax.random.key(0))
    steps = []
    for action in pulse:
        state, step = env.step(state, np.asarray(action, float))
        steps.append(step)
    return steps


def assert_close(actual, expected, what=""):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-8, equal_nan=False, err_msg=what)


def compare(folder, case):
    rewards, dones, info, observation = case.episode()
    steps = played(folder, case.spec, case.pulse, **case.model.keywords)
    assert_close(steps[-1].observation, observation, "observation")
    assert steps[-1].info.keys() == info.keys()
    for name, value in info.items():
        assert_close(steps[-1].info[name], value, name)
    assert [bool(step.done) for step in steps] == dones
    assert_close([step.reward for step in steps], rewards, "rewards")


@pytest.mark.parametrize("kind", ["state", "gate", "battery"])
def test_a_random_spec_matches_dense_physics(tmp_path, kind):
    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(valid_specs(kind))
    def check(case):
        compare(tmp_path, case)

    check()
