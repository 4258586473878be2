"""Random specs that combine the whole language, against the same physics in dense NumPy."""

import os
import random

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from scipy.special import sici

import qenvs
from tests.generator.valid_specs import Case, valid_specs
from tests.support import built

EXAMPLES = int(os.environ.get("QENVS_RANDOM_SPECS", 3))  # for each kind of target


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


def test_a_gate_on_a_subspace_of_a_closed_model_that_starts_in_a_density_matrix(tmp_path):
    case = Case(random.Random(32736), "gate")
    assert case.spec["initial_state"].startswith("dm(") and "dissipators" not in case.spec["model"]
    compare(tmp_path, case)


@pytest.mark.parametrize(
    ("drive", "u", "area"),
    [
        # A branch that no limit of the control selects.
        ("cos(60 * t) if 0.1 < u < 0.1001 else 0", 0.10005, np.sin(60) / 60),
        ("cos(60 * t) if u == 0.5 else 0", 0.5, np.sin(60) / 60),
        # Short pulses, which a search or an adaptive step can pass over.
        ("100 * u if (t - 0.41)^2 < 0.002^2 else 0", 1, 0.4),
        ("20 if 0.4 + u / 8 < t < 0.42 + u / 8 else 0", 0.3, 0.4),
        ("u * sqrt(t) + (2000 if abs(t - 0.4) < 0.0001 else 0)", 0, 0.4),
        # No value at t = 0.
        ("u * sin(t) / t", 1, sici(1)[0]),
    ],
)
def test_a_drive_turns_a_qubit_by_its_area(tmp_path, drive, u, area):
    spec = f"""
    description: One step about x.
    model:
      systems: {{q: {{levels: 2}}}}
      controls: [u]
      hamiltonian: ({drive}) * q.x
      initial_state: ket(0)
    target: {{state: ket(1)}}
    horizon: 1
    dt: 1
    action_bound: 1
    reward: fidelity
    """
    (step,) = played(tmp_path, spec, [[u]])
    assert_close(step.observation, [np.cos(area), 0, 0, -np.sin(area), 1])
