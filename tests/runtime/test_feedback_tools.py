"""The tools that play episodes, on tasks that measure."""

import json
import pickle
import warnings

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import qenvs
from qenvs import cutoffs, keys, robust
from qenvs.observables import energy
from qenvs.optimize import optimize
from qenvs.plotting import plot_episode
from qenvs.trajectories import rollout_metrics
from qenvs.wrappers import GymnasiumEnv, GymnasiumVectorEnv
from tests.support import built, cli, write_spec

KEY = jax.random.key(2)
# The first reading is right nine times in ten, and the reference flips the qubit if it says 1.
RESET = """
model:
  systems: {q: {levels: 2}}
  controls: [u]
  initial_state: (ket(0) + ket(1)) / sqrt(2)
  observables: {z: q.z}
step: [{gate: expm(-0.5j * u * q.y)}, {measure: q.z, readout_error: 0.1, as: m}]
horizon: 2
action_bound: pi
reward: {final: z}
observation: {mode: record}
reference_policy: {actions: {u: pi * (m < 0)}}
"""
# Each reading of 1 pays, so the pulse acts on the return through chances alone.
ZENO = """
model:
  systems: {q: {levels: 2}}
  controls: [u]
  initial_state: ket(0)
  observables: {excited: q.n}
step: [{gate: expm(-0.5j * u * q.x)}, {measure: q.n, as: m}]
horizon: 2
action_bound: 2
reward: {final: m}
"""
DECAY = """
model:
  systems: {q: {levels: 2}}
  controls: [u]
  hamiltonian: u * q.x / 2
  dissipators: [{operator: q.a, rate: 1, monitor: counting, as: clicks}]
  initial_state: ket(1)
  observables: {excited: q.n}
horizon: 2
dt: 0.5
action_bound: 2
reward: {step: clicks}
observation: {mode: record}
"""


@pytest.fixture(scope="module")
def reset(tmp_path_factory):
    task_id = built(tmp_path_factory.mktemp("reset"), RESET)
    env = qenvs.make(task_id)
    return env, qenvs.registry[task_id].reference_policy(env)


def test_evaluate_takes_the_return_as_the_metric_and_averages_the_nominal_task(reset):
    env, policy = reset
    result = robust.evaluate(env, policy, KEY, nominal_env=env)
    assert result.metric == "return" and (result.values == result.returns).all()
    assert abs(result.mean - 0.8) < 0.03 and abs(result.nominal - 0.8) < 0.03
    assert result.nominal != result.mean


def test_a_plot_shows_the_record_of_the_episode(reset):
    env, policy = reset
    record, controls, observables, metric = plot_episode(env, policy, key=KEY).axes
    played = qenvs.unroll(env, policy, KEY)
    np.testing.assert_array_equal(record.lines[0].get_ydata(), played.outcomes["m"])
    np.testing.assert_allclose(controls.patches[0].get_data().values, played.actions[:, 0])
    assert metric.lines[0].get_ydata()[-1] == pytest.approx(played.rewards.sum())
    assert "given the record" in observables.get_title("left") and metric.get_xlabel() == "step"


def test_run_and_the_page_give_the_mean_of_the_reference_policy(tmp_path, monkeypatch):
    head = "spec: 1\nid: tools/Reset-v0"
    spec = write_spec(tmp_path, "tasks/tools/Reset-v0.yaml", head + RESET)
    folders = 'specs = "specs"\nout = "tools_out"\npages = "pages"'
    (tmp_path / "pyproject.toml").write_text(f"[tool.qenvs-gen]\n{folders}\n", "utf-8")
    monkeypatch.chdir(tmp_path)
    assert cli("build").exit_code == 0
    report = json.loads(cli("run", "tools/Reset-v0", "--json").stdout)
    assert (report["pulse"], report["episodes"], report["steps"]) == ("reference policy", 1024, 2)
    assert abs(report["return"] - 0.8) < 4 * report["errors"]["return"]
    # The second reading leaves z = 0.8 / 0.82 with the chance 0.82, and else 0.
    assert report["errors"]["return"] == pytest.approx(0.8 * np.sqrt(0.18 / 0.82) / 32, rel=0.1)
    score = f"{report['return']:.3f} ± {report['errors']['return']:.3f}"
    assert score in cli("run", "tools/Reset-v0").stdout
    assert score in (tmp_path / "pages/tools/Reset-v0.md").read_text("utf-8")

    # Other draws leave a stored picture valid, and another policy does not.
    monkeypatch.setattr(keys, "_OUTCOMES", 99)
    assert cli("build", "--check").exit_code == 0
    spec.write_text(head + RESET.replace("m < 0", "m > 0"), "utf-8")
    assert cli("build").exit_code == 0
    assert "= -0." in (tmp_path / "pages/tools/Reset-v0.md").read_text("utf-8")


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"maximize": "excited"}, marks=pytest.mark.slow)],
    ids=["return", "info"],
)
def test_optimize_follows_the_chances_of_outcomes(tmp_path, options):
    # The last reading is 1 with the chance (1 − cos u₀ cos u₁) / 2: best at 0 and ±2.
    best = optimize(built(tmp_path, ZENO), starts=1, episodes=256, **options)
    reached = (1 - np.cos(best.actions).prod()) / 2
    assert reached > (1 - np.cos(2)) / 2 - 0.005
    assert abs(best.fresh_value - reached) < 4 * best.fresh_error < 0.06
    assert abs(best.metric_value - reached) < 4 * best.errors[best.metric] < 0.06


@pytest.mark.slow
def test_optimize_raises_the_worst_outcomes(tmp_path):
    # The turn pays u, and a reading of 1 costs 3.
    text = ZENO.replace("horizon: 2", "horizon: 1").replace("final: m", "final: -3 * m + u")
    best = optimize(built(tmp_path, text), starts=2, episodes=1024, robust="cvar")
    # The lowest tenth has the mean u − 30 sin²(u / 2), which peaks at sin u = 1 / 15.
    assert abs(best.actions.item() - np.arcsin(1 / 15)) < 0.04


@pytest.mark.slow
def test_optimize_chooses_among_values(tmp_path):
    text = ZENO.replace("action_bound: 2", "actions: {u: {values: [0, 1, 2]}}")
    best = optimize(built(tmp_path, text), starts=2)
    assert sorted(best.actions.ravel()) == [0, 2]


def test_a_cutoff_that_only_a_gate_reaches(tmp_path):
    text = """
    model:
      systems: {mode: {levels: 3}, coin: {levels: 2}}
      controls: [u]
      initial_state: ket(0, 0)
      observables: {n: mode.n}
    step:
      - gate: expm(-0.25j * pi * coin.x)
      - {measure: coin.n, as: m}
      - {gate: expm(u * (mode.adag - mode.a)), when: m > 0}
    horizon: 1
    action_bound: 2
    reward: n
    """
    env, u = qenvs.make(built(tmp_path, text)), np.pi / np.sqrt(3)
    # Where the gate acts, it puts 8 / 9 into the top.
    found = cutoffs.top_populations(env, lambda seen, key: jnp.array([u]))
    assert abs(found["mode"] - 4 / 9) < 4 * (4 / 9) / 8


def test_a_model_s_monitors_act_unwatched_along_a_pulse(tmp_path):
    model = qenvs.make(built(tmp_path, DECAY)).model
    metrics = {"excited": lambda _, state: energy(state, np.diag([0.0, 1]))}
    times, values = rollout_metrics(model, np.zeros((3, 1)), dt=0.4, metrics=metrics)
    np.testing.assert_allclose(values["excited"], np.exp(-times), atol=1e-12)


@pytest.mark.parametrize("text", [RESET, pytest.param(DECAY, marks=pytest.mark.slow)], ids=len)
def test_gymnasium_plays_the_same_episodes(tmp_path, text):
    task_id = built(tmp_path, text)
    single = gymnasium.make(f"qenvs.gym:{task_id}", history=2, diagnostics=True).unwrapped
    assert isinstance(single, GymnasiumEnv) and single.observation_space.shape == (5,)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(infinity|symmetric and normalized)")
        check_env(single, skip_render_check=True)

    batch, pulse = GymnasiumVectorEnv(single.env, 16, seed=5), np.ones((2, 1))
    each = jax.vmap(keys.episode_key, (None, 0))(jax.random.PRNGKey(5), np.arange(16))
    played = jax.vmap(qenvs.unroll, (None, None, 0))(single.env, pulse, each)
    batch.reset()
    batch.step(np.ones((16, 1)))
    seen, rewards, done, _, info = pickle.loads(pickle.dumps(batch)).step(np.ones((16, 1)))
    np.testing.assert_allclose(seen, played.observations[:, -1], atol=1e-12)
    np.testing.assert_allclose(rewards, played.rewards[:, -1], atol=1e-12)
    assert done.all() and len(np.unique(seen, axis=0)) > 1 and "diagnostics" in info
