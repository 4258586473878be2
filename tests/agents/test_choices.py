"""What `train` chooses by itself, how it scales its inputs, and the built-in policies."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qenvs
from qenvs import agents, suites
from qenvs.agents.builtin import FOLDER, builtin_files
from qenvs.agents.choice import chosen_learner, with_trajectories
from qenvs.agents.inputs import rescaled
from qenvs.agents.policy import untrained
from qenvs.envs.chance import is_random
from qenvs.wrappers import Wrapper
from tests.support import cli

KEY = jax.random.key(0)


class Own(Wrapper):
    pass


@pytest.mark.parametrize(
    ("task_id", "algorithm", "reason"),
    [
        ("feedback/Hold-v0", "gradient", "exact gradient"),
        ("feedback/Reset-v0", "ppo", "`values`"),
        ("sensing/Bayes-v0", "ppo", "the shown variable mean reads the outcome side"),
    ],
)
def test_the_algorithm_is_chosen_with_a_reason(task_id, algorithm, reason):
    kind, said = chosen_learner(qenvs.make(task_id), None)
    assert kind.name == algorithm and reason in said


def test_trajectories_are_taken_only_where_they_are_allowed_and_smaller():
    env = qenvs.make("feedback/CavityState-v0")
    sampled = with_trajectories(env)
    assert sampled.planned.engine.hides_draws
    assert sampled.observation_names == env.observation_names
    assert with_trajectories(Own(env)) is None
    assert with_trajectories(qenvs.make("feedback/CavityState-v0", observation="state")) is None
    # The one is small, and the other pays for a purity.
    assert with_trajectories(qenvs.make("feedback/BitFlipCode-v0")) is None
    assert with_trajectories(qenvs.make("feedback/ThermalPurification-v0", levels=1200)) is None


def test_inputs_far_beyond_random_play_stay_apart_and_a_new_scale_keeps_the_actions():
    env = qenvs.make("qubit/StateTransfer-v0", observation="expectations", observables=("p1",))
    rng = np.random.default_rng(0)
    policy = rescaled(untrained(env, "ppo", KEY), env, rng.uniform(0, 0.1, (99, 2)), is_new=True)
    high, full = (policy.inputs(jnp.array([population, 0.5]))[0] for population in (0.8, 1.0))
    np.testing.assert_allclose(full - high, 0.2 / policy.spread[0], rtol=1e-5)
    later = rescaled(policy, env, seen := rng.uniform(0, 1, (99, 2)))
    assert (later.spread > 3 * policy.spread).all()
    before, after = (each.network.along(jax.vmap(each.inputs)(seen)) for each in (policy, later))
    np.testing.assert_allclose(after, before, atol=1e-4)


def test_waits_are_spaced_geometrically_and_reach_both_limits():
    actions = untrained(qenvs.make("sensing/Ramsey-v0"), "ppo", KEY).actions
    found = np.array([actions.action(jnp.full(3, level), []) for level in (-1.0, 0.0, 1.0)])
    np.testing.assert_allclose(found[:, 0], [0, 16 / (1 + np.exp(3.5)), 16], atol=1e-12)
    np.testing.assert_allclose(found[:, 1], [0, np.pi, 2 * np.pi], atol=1e-12)


def test_each_suite_task_that_measures_or_draws_has_a_policy_that_fits():
    for task_id in {entry.id for suite in suites.registry.values() for entry in suite.tasks}:
        if is_random(env := qenvs.make(task_id)):
            agents.load(task_id).require_fit(env)
    assert sum(file.stat().st_size for file in FOLDER.rglob("*.npz")) < 5e6
    assert all(agents.load(task_id).task == task_id for task_id in builtin_files())


def test_run_plays_the_built_in_policy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    played = cli("run", "feedback/Hold-v0", "--policy", "builtin", "--json")
    # The reference earns 0.602, and turning the exactly filtered state to the pole 0.655.
    assert json.loads(played.stdout)["return"] > 0.64
    for ids, message in ((["transmon/XGate-v0"], "has no built-in policy"), ([], "Give one ID")):
        refused = cli("run", *ids, "--policy", "builtin")
        assert refused.exit_code == 2 and message in refused.stderr
