"""The tools, on tasks that draw or drift."""

import json
import pickle

import gymnasium
import jax
import numpy as np
import pytest

import qenvs
import qenvs.gym
from qenvs import robust
from qenvs.cutoffs import top_populations
from qenvs.distributions import OrnsteinUhlenbeck, SpectralNoise
from qenvs.optimize import optimize
from qenvs.plotting import plot_episode
from qenvs.wrappers import GymnasiumEnv, GymnasiumVectorEnv, ParameterRandomization
from tests.support import built, cli

ANY_STATE, KEY = "qubit/AnyState-v0", jax.random.key(2)


def test_gymnasium_fixes_the_draws_of_one_reset():
    env = gymnasium.make(ANY_STATE, disable_env_checker=True)
    seen, _ = env.reset(seed=1, options={"draws": {"start": [0, 1], "goal": [0.6, 0.8j]}})
    assert seen in env.observation_space
    np.testing.assert_allclose(seen[[0, 1, 3, 4, 5, 6, 7]], [0, 0, 0, 0.6, 0, 0, 0.8], atol=1e-14)
    assert abs(env.reset(options={})[0][4] - 0.6) > 1e-6
    with pytest.raises(ValueError, match="a normalised ket"):
        env.reset(options={"draws": {"goal": [1, 1]}})


@pytest.mark.slow
def test_a_vector_env_takes_one_value_or_a_row_for_each():
    envs = GymnasiumVectorEnv(qenvs.make(ANY_STATE), 2, seed=0)
    seen, _ = envs.reset(options={"draws": {"start": [0.6, 0.8], "goal": np.eye(2)}})
    np.testing.assert_allclose(seen[:, [0, 4, 5]], [[0.96, 1, 0], [0.96, 0, 1]], atol=1e-14)
    options = {"draws": {"goal": [1j, 0]}, "reset_mask": np.array([False, True])}
    np.testing.assert_allclose(envs.reset(options=options)[0][:, [4, 6]], np.eye(2), atol=1e-14)
    with pytest.raises(ValueError, match="must have shape"):
        envs.reset(options={"draws": {"goal": np.eye(3, 2)}})


@pytest.mark.slow
def test_gymnasium_carries_a_spectrums_samples_beside_the_state():
    noise = {"detuning_ghz": SpectralNoise(lambda f: 1e-4, (0, 0.2))}
    env = ParameterRandomization(qenvs.make("transmon/XGate-v0", horizon=3), noise, oracle=True)
    keys = [qenvs.keys.episode_key(jax.random.PRNGKey(5), i) for i in range(4)]
    exact = np.stack([qenvs.unroll(env, np.zeros((3, 2)), key).observations for key in keys])
    single = GymnasiumEnv(env, seed=5)
    single.reset()
    fields, older = single.__getstate__(), object.__new__(GymnasiumEnv)
    fields["_state"] = fields["_state"], fields.pop("_kept")  # as an older pickle holds them
    older.__setstate__(fields)
    for copied in (pickle.loads(pickle.dumps(single)), older):
        seen = [copied.step(np.zeros(2))[0] for _ in range(3)]
        np.testing.assert_allclose(seen, exact[0, 1:], rtol=0, atol=1e-13)
    envs = GymnasiumVectorEnv(env, 2, seed=5)
    envs.reset()
    envs.step(np.zeros((2, 2)))
    envs.reset(options={"reset_mask": np.array([False, True])})
    later = [envs.step(np.zeros((2, 2)))[0] for _ in range(3)]
    np.testing.assert_allclose(later[1], [exact[0, 3], exact[3, 2]], atol=1e-13)
    np.testing.assert_allclose(later[2], [exact[2, 0], exact[3, 3]], atol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "mean"), [(ANY_STATE, 1), ("circuit/Compile-v0", None)])
def test_run_gives_a_mean_and_plots_one_episode(tmp_path, monkeypatch, task, mean):
    monkeypatch.chdir(tmp_path)
    result = cli("run", task, "--json", "--plot", tmp_path / "episode.png")
    report = json.loads(result.stdout)
    assert report["episodes"] == 1024 and (tmp_path / "episode.png").exists()
    error = report["errors"]["fidelity"]
    assert 0 < error < 0.02
    # Its reference policy turns any start to its goal.
    assert mean is None or abs(report["info"]["fidelity"] - mean) < 1e-4


@pytest.fixture(scope="module")
def flip(tmp_path_factory):
    """Its fidelity is sin²(gain u / 2), at a gap of 0."""
    spec = """
    model:
      units: {time: ns, energy: rad/ns}
      parameters: {gap: {default: 0, spread: 1}}
      random: {gain: {choice: [1, 2]}}
      systems: {q: {levels: 2}}
      controls: [u]
      hamiltonian: (gap * q.z + gain * u * q.x) / 2
      initial_state: ket(0)
    target: {state: ket(1)}
    horizon: 1
    dt: 1
    actions: {u: {min: 0, max: 3}}
    reward: fidelity
    """
    return qenvs.make(built(tmp_path_factory.mktemp("flip"), spec))


@pytest.mark.slow
def test_evaluate_averages_the_nominal_task_over_its_draws(flip):
    noisy, pulse = ParameterRandomization(flip, {"gap": OrnsteinUhlenbeck(0.5, 1)}), [[np.pi / 2]]
    found = robust.evaluate(noisy, pulse, KEY, metric="fidelity", nominal_env=flip)
    assert found.nominal == pytest.approx(0.75, abs=4 * 0.25 / 32)
    squares = robust.evaluate(noisy, pulse, KEY, metric=lambda state: state.offsets["gap"] ** 2)
    assert squares.mean == pytest.approx(0.25, abs=4 * 0.25 * np.sqrt(2) / 32)


@pytest.mark.slow
def test_optimize_finds_the_best_pulse_for_all_draws(flip):
    best = optimize(flip, starts=1)
    assert best.actions[0, 0] == pytest.approx(np.arccos(-1 / 4), abs=0.1)
    assert best.fresh_value == pytest.approx(25 / 32, abs=4 * best.fresh_error)
    figure = plot_episode(flip, best.actions, units={"energy": "rad/ns"})
    assert figure.axes[0].get_ylabel() == "u [rad/ns]"


@pytest.mark.slow
def test_cutoffs_and_probes_with_a_drawn_subspace(tmp_path):
    spec = """
    model:
      systems: {c: {levels: 3}}
      controls: [u]
      hamiltonian: u * (c.a + c.adag)
      initial_state: ket(0)
      observables: {n: c.n}
    random: {angle: {choice: [0.5]}}
    target: {gate: gates.X, subspace: "[ket(0), cos(angle) * ket(1) + sin(angle) * ket(2)]"}
    horizon: 1
    dt: 1
    action_bound: 1
    reward: fidelity
    """
    task = built(tmp_path, spec)
    tops = top_populations(qenvs.make(task), np.zeros((1, 1)))
    assert tops == {"c": pytest.approx(np.sin(0.5) ** 2 / 2)}
    with pytest.raises(ValueError, match="The subspace is drawn"):
        qenvs.make(task, observation="expectations", probes=True)
