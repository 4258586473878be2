"""Each algorithm learns a small task, and `train` never loses what it has learnt."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest

import qenvs
from qenvs import agents
from qenvs.plotting import plot_learning_curve
from qenvs.wrappers import Wrapper
from qenvs_gen.cli import train as command
from tests.generator.specimens import body
from tests.support import built, cli

ID = "qubit/StateTransfer-v0"
# Only one of the three values turns the qubit, and then u must be right too.
MIXED = body(
    controls="[u, gate]",
    hamiltonian="gate * (1 + gate) * (2 + u) / 4 * q.x",
    actions="{u: {min: -2, max: 2}, gate: {values: [-1, 0, 1]}}",
    action_bound=None,
    horizon="2",
    dt="0.5",
)
# The reading comes in the first step, and is no longer shown when the last one pays for it.
REMEMBERED = body(
    hamiltonian=None,
    initial_state="(ket(0) + ket(1)) / sqrt(2)",
    step="[{when: step_index == 0, measure: q.z, as: m}]",
    actions="{u: {values: [-1, 1]}}",
    action_bound=None,
    target=None,
    reward="{step: u * z * (1 if step_index == 3 else 0)}",
)


@pytest.fixture(autouse=True)
def _outside_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return qenvs.make(built(tmp_path_factory.mktemp("mixed"), MIXED))


@pytest.fixture(scope="module")
def trained(mixed):
    return agents.train(mixed, "ppo", steps=30_000)


class Spoiled(Wrapper):
    under_the_root: float

    def step(self, state, action):
        state, seen = self.env.step(state, action)
        extra = jnp.sqrt(self.under_the_root * action[0] ** 2)
        return state, replace(seen, reward=seen.reward + extra)


def test_gradient_learns_from_the_command(tmp_path):
    task = (ID, "--set", "horizon=3", "--set", "dt=0.7", "--algorithm", "gradient")
    result = cli("train", *task, "--steps", "2.4e3", "-o", "p.npz", "--plot", "curve.svg", "--json")
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    assert report["curve"][0]["mean_return"] < 0.5 and report["return"] > 0.95
    assert report["metric_value"] == pytest.approx(report["return"], abs=1e-5)
    assert report["steps"] >= 2400 and report["fresh"] and (tmp_path / "curve.svg").exists()
    assert agents.load("p.npz").arguments == {"horizon": 3, "dt": 0.7}


def test_ppo_learns_mixed_actions_and_the_seed_decides_the_policy(mixed, trained):
    assert trained.curve[0].mean_return < 0.8 and trained.score.value > 0.98
    first, again, other = (agents.train(mixed, steps=1, seed=seed).policy for seed in (1, 1, 2))
    assert eqx.tree_equal(first, again) and not eqx.tree_equal(first, other)


def test_ctrl_c_saves_the_best_policy_so_far(mixed, monkeypatch):
    @contextmanager
    def progress(description, total):
        yield lambda amount: signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("qenvs.agents.training.progress", progress)
    monkeypatch.setattr(command, "make", lambda *_: mixed)  # which is compiled already
    result = cli("train", mixed.planned.recipe.owner, "--steps", "30_000", "-o", "p.npz")
    assert result.exit_code == 130 and "best policy so far" in result.stderr
    assert "fresh" not in result.stdout
    agents.load("p.npz").require_fit(mixed)


def test_a_late_nan_and_a_lost_folder_lose_no_policy(trained, monkeypatch, tmp_path):
    def diverging(env, **options):
        (tmp_path / "gone").rmdir()
        raise agents.Diverged("The cause.", trained)

    (tmp_path / "gone").mkdir()
    monkeypatch.setattr(agents, "train", diverging)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    result = cli("train", ID, "-o", "gone/p.npz", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1 and "The cause." in report["error"]
    assert eqx.tree_equal(agents.load(report["output"]), trained.policy)


def test_a_nan_stops_with_its_cause(mixed, monkeypatch, tmp_path):
    monkeypatch.setattr(command, "make", lambda *_: Spoiled(mixed, -1.0))
    result = cli("train", ID)
    assert result.exit_code == 1 and "the reward is NaN or infinite in step 1" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(([ID, "--steps", bad], "whole number") for bad in ("0", "1.5", "nan", "1e999999", "x")),
        ([ID, "--steps", "1", "--seconds", "1"], "Give one"),
        ([ID, "--seconds", "inf"], "finite"),
        ([ID, "-o", "nowhere/p.npz"], "does not exist"),
        ([ID, "-o", "p.png", "--plot", "p.png"], "the same file"),
        (["feedback/Reset-v0", "--algorithm", "gradient"], "Use the algorithm ppo"),
    ],
)
def test_wrong_usage_is_refused_before_the_work(arguments, message):
    result = cli("train", *arguments)
    assert result.exit_code == 2 and message in result.stderr


def test_a_missing_optax_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "optax", None)
    for name in ("ppo", "gradient"):
        monkeypatch.delitem(sys.modules, f"qenvs.agents.{name}", raising=False)
    result = cli("train", ID)
    assert result.exit_code == 1 and "qenvs-gen[optax]" in result.stderr


def test_a_learning_curve_shows_its_levels():
    curve = [(0, 0.1, 0.01), (1e6, 0.7, 0.01)]
    (axes,) = plot_learning_curve(curve, levels={"pulse": 0.3, "reference": 0.9}).axes
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels == ["agent", "reference: 0.9", "pulse: 0.3"] and axes.get_ylim()[1] > 0.9
    with pytest.raises(ValueError, match="rows of"):
        plot_learning_curve([])


@pytest.mark.slow
def test_ppo_remembers(tmp_path):
    env = qenvs.make(built(tmp_path, REMEMBERED), observation="record")
    episodes = jax.vmap(lambda key: qenvs.unroll(env, jnp.ones((4, 1)), key))
    seen = episodes(jax.random.split(jax.random.key(0), 16)).observations
    assert seen[:, 1].std(axis=0).any() and not seen[:, 3].std(axis=0).any()
    assert agents.train(env, "ppo", steps=100_000).score.value > 0.95  # 0 without memory


@pytest.mark.slow
def test_a_gradient_that_is_nan_is_told_from_a_reward_that_is():
    with pytest.raises(agents.Diverged, match="its gradient is NaN") as caught:
        agents.train(Spoiled(qenvs.make(ID, horizon=2), 0.0), "gradient", steps=1000)
    assert caught.value.best is not None


ANNOUNCING = """
import signal
from qenvs.agents import training
from qenvs_gen.cli import main

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
usual = training.progress
training.progress = lambda *arguments: print(flush=True) or usual(*arguments)
main()
"""


@pytest.mark.slow
def test_a_real_interrupt_ends_the_process_promptly():
    arguments = (ID, "--set", "horizon=2", "--algorithm", "gradient", "--steps", "1e9", "--json")
    program = [sys.executable, "-c", ANNOUNCING, "train", *arguments]
    with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(2)
            process.send_signal(signal.SIGINT)
            report = json.loads(process.communicate(timeout=30)[0])
        finally:
            process.kill()
    assert process.returncode == 130 and agents.load(report["output"]).task == ID
