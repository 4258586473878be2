"""The built-in tasks that measure or draw, against values that another solver gave."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import qenvs
from tests import fixed_pulses, reference_scores
from tests.support import some_slow

KINDS = ("feedback", "random", "variables", "clifford")
FILES = [Path(__file__).parent / "data" / f"{kind}_cases.json" for kind in KINDS]
CASES = [case for file in FILES for case in json.loads(file.read_text())]
REPLAYS = [case for case in CASES if "rewards" in case]
MEANS = [case for case in CASES if "means" in case]


def label(case):
    return f"{case['task']} {case['kwargs']}"


def sample(env, policy, episodes):
    """By name, each episode's last `info` and return; and its outcomes."""

    def play(key):
        episode = qenvs.unroll(env, policy, key)
        return env.info(episode.state) | {"return": episode.rewards.sum()}, episode.outcomes

    keys = jax.random.split(jax.random.key(11), episodes)
    return jax.device_get(jax.jit(lambda keys: jax.lax.map(play, keys, batch_size=256))(keys))


def standard_error(values):
    return values.std(axis=0, ddof=1) / np.sqrt(len(values))


def assert_mean(values, exact, slack, name):
    allowed = slack * np.maximum(1, np.abs(exact)) + 5 * standard_error(values)
    assert np.all(abs(values.mean(axis=0) - exact) <= allowed), (name, values.mean(axis=0), exact)


def assert_case(case, episodes):
    env = qenvs.make(case["task"], **case["kwargs"])
    if "actions" in case:
        policy = np.array(case["actions"])
    else:
        policy = qenvs.registry[case["task"]].reference_policy(env)
    finals, outcomes = sample(env, policy, episodes)
    for name, exact in case["means"].items():
        assert_mean(finals[name], exact, case["slack"], name)
    for name, moments in case.get("record", {}).items():
        now = outcomes[name].astype(float)
        before = np.c_[np.zeros(episodes), now[:, :-1]]
        for moment, values in {
            "mean": now,
            "square": now**2,
            "with_previous": now * before,
        }.items():
            assert_mean(values, moments[moment], case["slack"], f"{name} {moment}")
    for first, second, exact in case.get("products", []):
        both = outcomes[first].astype(float) * outcomes[second]
        assert_mean(both, exact, case["slack"], f"{first} {second}")


@pytest.mark.parametrize("case", REPLAYS, ids=label)
def test_a_record_is_replayed(case):
    env = qenvs.make(case["task"], **case["kwargs"])
    record = {name: np.array(readings) for name, readings in case.get("outcomes", {}).items()}
    draws = {
        name: np.add(value["real"], 1j * np.array(value["imag"]))
        if isinstance(value, dict)
        else value
        for name, value in case.get("draws", {}).items()
    }
    state, rewards = env.rollout(np.array(case["actions"]), None, record or None, draws or None)
    found = env.info(state) | {"log_probability": env.log_probability(state)}
    np.testing.assert_allclose(rewards, case["rewards"], rtol=0, atol=1e-8)
    for name, value in (case["info"] | {"log_probability": case.get("log_probability", 0)}).items():
        assert found[name] == pytest.approx(value, abs=1e-8, rel=0), name


# The other cases are of reference policies, which the specs' own checks play.
@pytest.mark.parametrize("case", [case for case in MEANS if "record" in case], ids=label)
def test_the_moments_of_a_record(case):
    assert_case(case, 1024)


@pytest.mark.slow
@pytest.mark.parametrize("case", MEANS, ids=label)
def test_means_in_full(case, optimised):
    assert_case(case, case["episodes"])


@pytest.mark.slow
@pytest.mark.parametrize("task_id", fixed_pulses.BEST)
def test_the_reference_policy_beats_the_best_fixed_pulse(task_id, optimised):
    env = qenvs.make(task_id)
    reference = qenvs.registry[task_id].reference_policy(env)
    best, pulse = fixed_pulses.BEST[task_id]()
    fixed, fed_back = (sample(env, p, 4096)[0][env.performance_metric] for p in (pulse, reference))
    assert_mean(fixed, best, 2e-4, "the fixed pulse")
    print(f"{fed_back.mean():.4f} +- {standard_error(fed_back):.4f} against {best:.4f}")
    assert fed_back.mean() - best > 5 * standard_error(fed_back)


@pytest.mark.slow
def test_the_cutoff_of_the_fock_task_helps_neither_a_pulse_nor_the_reference():
    assert fixed_pulses.fock_state()[0] <= 2 * np.exp(-2)
    # The same random numbers serve both sizes, so little of the sampling error is left.
    kept, more = (reference_scores.sampled("feedback/FockState-v0", 4, levels=n) for n in (12, 20))
    assert abs(kept[0] - more[0]) < 1e-3


@pytest.mark.parametrize(
    "task_id", some_slow(["feedback/Purification-v0", "feedback/Cooling-v0"], 2)
)
def test_a_pulse_has_a_gradient_through_a_homodyne_signal(task_id):
    env, key = qenvs.make(task_id, horizon=2), jax.random.key(0)
    slope = jax.grad(qenvs.expected_return, 1)(env, np.full((2, 1), 0.1), key, 4)
    assert np.isfinite(slope).all() and slope[1, 0] != 0
