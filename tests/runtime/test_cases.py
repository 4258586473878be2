"""Recorded episodes, whose values come from an independent SciPy reading of the specs."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import qenvs

CASES = json.loads((Path(__file__).parents[1] / "data" / "cases.json").read_text())


@pytest.mark.parametrize(("x64", "tolerance"), [(True, 1e-8), (False, 1e-3)], ids=["f64", "f32"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['task']} {case['kwargs']}")
def test_case(case, x64, tolerance, optimised):
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("standard"):
        env = qenvs.make(case["task"], **case["kwargs"])
        state, rewards = env.reset(jax.random.key(0))[0], []
        for action in np.array(case["actions"]):
            state, last = env.step(state, action)
            rewards.append(last.reward)
    close = {"rtol": 0, "atol": tolerance}
    assert last.reward.dtype == last.observation.dtype == ("float64" if x64 else "float32")
    np.testing.assert_allclose(rewards, case["rewards"], **close)
    for name, value in case["info"].items():
        np.testing.assert_allclose(last.info[name], value, **close, err_msg=name)
    if "observation" in case:
        np.testing.assert_allclose(last.observation, case["observation"], **close)
