"""What surrounds a task, on stabiliser circuits."""

import json
import pickle

import gymnasium
import jax
import numpy as np
import pytest

import qenvs
import qenvs.gym
from qenvs.distributions import Uniform
from qenvs.plotting import plot_episode
from qenvs.robust import episodes, evaluate, sweep
from qenvs.robust.ranges import metric_range
from qenvs.wrappers import AutoResetBatch, ControlErrors, ObservationModel, ParameterRandomization
from qenvs_gen.project.measuring import _affordable
from tests.stabiliser.test_shots import load
from tests.support import cli

MEMORY, ENCODER, KEY = "code/SurfaceMemory-v0", "code/Encoder-v0", jax.random.key(0)
TURN = {"step": [{"gate": "expm(-0.5j * pi * turn * q[7].x)"}], "horizon": 1}


def test_control_errors_take_a_small_circuit_back_to_amplitudes_and_refuse_a_large_one(tmp_path):
    make = load(tmp_path, {"last": "q[7].z"}, **TURN)
    env = ControlErrors(make(n=8), amplitude_scale=Uniform(0.3))
    state, _ = env.reset(KEY)
    angle = np.pi * env.applied_action(state, np.ones(1))[0][0]
    assert abs(angle - np.pi) > 0.01
    assert env.step(state, np.ones(1))[1].observation[0] == pytest.approx(-np.cos(angle))
    with pytest.raises(ValueError, match="control error.*stabiliser circuit"):
        ControlErrors(make(n=40), amplitude_scale=Uniform(0.3))


@pytest.mark.slow
def test_a_drawn_parameter_weighs_an_estimated_reward_and_can_be_swept(tmp_path):
    observables = {"field": "w * sum(q[i].z for i in range(7, n)) + q[0].x"}
    make = load(tmp_path, observables, {"w": {"default": 1, "spread": 0.1}}, **TURN)
    env = ParameterRandomization(make(reward_shots=10**4), {"w": Uniform(0.5)})
    state, rewards = env.rollout(np.ones((1, 1)), KEY)
    assert abs(state.offsets["w"]) > 0.01
    assert rewards[0] == pytest.approx(-31 * (1 + float(state.offsets["w"])), abs=0.05)
    swept = sweep(make(), np.ones((1, 1)), {"w": (0, 2, 3)}, "field")
    np.testing.assert_allclose(swept.values, [0, -31, -62], atol=1e-12)


def test_evaluation_knows_the_range_of_a_long_sum_and_builds_no_ket(tmp_path):
    make = load(tmp_path, {"total": "3 + sum(q[i].z for i in range(n))"})
    assert metric_range(make(n=40).episode, "total") == pytest.approx((-37, 43))
    player = episodes.player(make(n=14), lambda seen, _: seen[:1], "total", KEY)
    assert episodes._default_batch_size(player, KEY) == 1024


@pytest.mark.slow
def test_an_undecoded_memory_scores_as_its_flips_add_up():
    env = qenvs.make(MEMORY, d=5, p=0.02)
    found = evaluate(env, np.zeros((env.horizon, 1)), KEY, 4096)
    assert found.mean == pytest.approx((1 + (1 - 0.08 / 3) ** 25) / 2, abs=0.03)


@pytest.mark.slow
def test_a_pickled_adapter_goes_on_with_the_episode_of_its_key(float32):
    adapter = gymnasium.make(MEMORY, d=5, p=0.2).unwrapped
    adapter.reset(seed=3)
    adapter.step(0)
    key = qenvs.keys.episode_key(jax.random.PRNGKey(3), 0)
    expected = qenvs.unroll(adapter.env, np.zeros((6, 1)), key).observations[2]
    assert (expected == -1).any()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(adapter)).step(0)[0], expected)


@pytest.mark.slow
def test_a_batch_starts_its_tableaux_again_and_an_agent_trains():
    env = qenvs.make(ENCODER, r=5, horizon=2)
    batch = AutoResetBatch(env, 3)
    state, first = batch.reset(KEY)
    state, seen = batch.step(state, -np.ones((3, 2)))
    assert (seen.observation[:, :-1] != first[:, :-1]).any()
    np.testing.assert_array_equal(batch.step(state, np.zeros((3, 2)))[1].observation, first)
    assert np.isfinite(qenvs.agents.train(env, steps=1).score.value)


def test_whatever_needs_amplitudes_is_refused(tmp_path):
    env = load(tmp_path, target={"state": "ket(0)"})()
    model = env.model
    asked = [model.drift, model.controls, model.initial_state, model.observables]
    asked += [lambda: model.hamiltonian([0]), lambda: env.target, lambda: env.reset(KEY)[0].qstate]
    for ask in (*asked, lambda: env.outcome_probabilities(np.ones((2, 1)))):
        with pytest.raises(ValueError, match="amplitudes"):
            ask()


def test_a_long_record_is_one_image():
    env = qenvs.make(MEMORY, d=5, p=0.1)
    pulse = np.zeros((env.horizon, 1))
    (image,) = plot_episode(env, pulse, key=KEY).axes[0].collections
    outcomes = qenvs.unroll(env, pulse, KEY).outcomes
    np.testing.assert_array_equal(image.get_array(), [outcomes[n] for n in env.outcome_names])


def test_show_abridges_what_its_json_lists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = " ".join(cli("show", MEMORY, "--set", "d=9").stdout.split())
    assert "channel on q[0] if f(step_index); ... 79 more ...; channel on q[80]" in text
    steps = json.loads(cli("show", MEMORY, "--set", "d=9", "--json").stdout)["step"]
    assert len(steps) == 81 + 80 and steps[81].startswith("measure q[0], q[1], q[9], q[10] as x0")


def test_a_baseline_search_plays_no_more_pulses_than_it_can_afford():
    effort = _affordable(qenvs.make(ENCODER, r=3), episodes=1000)
    assert (effort["starts"], effort["iterations"]) == (1, 1000 // (24 * 2 * 7))


@pytest.mark.slow
def test_a_small_tableau_gives_its_ket_to_shots_and_probabilities():
    env = ObservationModel(qenvs.make(ENCODER, r=3).unwrapped, "expectations", shots=50)
    on_amplitudes = qenvs.make(ENCODER, r=3, shots=50)
    assert env.episode.engine.describe() != on_amplitudes.episode.engine.describe()
    state, seen = env.reset(KEY)
    np.testing.assert_allclose(seen.observation, on_amplitudes.reset(KEY)[1].observation)
    # |0...0⟩ meets the 4 checks of Z, and each of the 3 of X is a fair coin.
    met = env.outcome_probabilities(state.qstate)[-1]
    np.testing.assert_allclose(met, np.array([0, 0, 0, 0, 1, 3, 3, 1]) / 8, atol=1e-12)
