"""The optimiser, its command, and the plots."""

import dataclasses
import itertools
import json
from pathlib import Path

import jax
import numpy as np
import pytest

import qenvs
from qenvs.cutoffs import CutoffWarning
from qenvs.optimize import Interrupted, NoFiniteStart, ascent, merit, optimize, search
from qenvs.plotting import plot_episode
from qenvs.pulses import Pulse
from tests import reference_scores
from tests.support import built, cli, write_spec

QUBIT = "qubit/StateTransfer-v0"
MODEL = {
    "parameters": {"detuning": {"default": 0.0, "spread": 0.1}},
    "systems": {"q": {"levels": 2}},
    "controls": ["u"],
    "hamiltonian": "u/2 * q.x + detuning/2 * q.z",
    "initial_state": "ket(0)",
    "observables": {"p1": "q.proj(1)"},
}
FLIP = {"model": MODEL, "target": {"state": "ket(1)"}, "horizon": 6, "dt": 0.25}
FLIP |= {"action_bound": 4, "reward": "fidelity"}
TWO_CONTROLS = MODEL | {"controls": ["u", "v"], "hamiltonian": "(u + v)/2 * q.x"}


@pytest.fixture
def flip(tmp_path):
    return lambda **changes: qenvs.make(built(tmp_path, FLIP | changes))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_a_flip_is_solved_in_float64_and_repeats_with_its_seed(float32):
    best = optimize(QUBIT, starts=2)
    assert not jax.config.jax_enable_x64
    assert np.cos(0.1 * best.actions.sum() / 2) ** 2 < 1e-12
    assert best.value == best.values.max() == pytest.approx(best.metric_value, abs=1e-13)
    assert (best.pulse.channels, best.pulse.metadata["task_id"]) == (("u",), QUBIT)
    np.testing.assert_array_equal(best.pulse.to_actions(), best.actions)
    with pytest.raises(dataclasses.FrozenInstanceError):
        best.value = 2
    measured = qenvs.make(QUBIT, observation="expectations", shots=5, reward_shots=5)
    np.testing.assert_array_equal(optimize(measured, starts=2).actions, best.actions)


def test_starts_differ_by_seed_and_by_number():
    env = qenvs.make(QUBIT)
    starts = {search.random_start(env, s, n).tobytes() for s in range(3) for n in range(8)}
    assert len(starts) == 24


def test_each_channel_keeps_its_own_limits_whatever_the_unit(flip):
    limits = {"u": {"min": 1e8, "max": 7e8}, "v": {"min": 2e8, "max": 2e8}}
    env = flip(model=TWO_CONTROLS, actions=limits, dt=2.5e-10, reward={"gain": "1e-24 * p1"})
    best = optimize(env, starts=1)
    np.testing.assert_array_equal(best.actions, [[7e8, 2e8]] * 6)
    assert best.value == pytest.approx(1e-24 * np.sin(0.9 * 1.5 / 2) ** 2, rel=1e-10, abs=0)


@pytest.mark.slow
def test_the_return_is_maximised_unless_another_aim_is_named(flip):
    env = flip(reward={"gain": "fidelity", "step": "-0.1 * u^2 * dt"})
    constant = np.linspace(0, 4, 400_001)  # by convexity the best pulse is constant
    returns = np.sin(0.75 * constant) ** 2 - 0.15 * constant**2
    assert optimize(env).value == pytest.approx(returns.max(), abs=1e-9)
    assert optimize(env, maximize="p1", starts=1).info["p1"] == pytest.approx(1, abs=1e-12)


def test_a_filter_is_driven_at_the_limit(flip):
    best = optimize(flip(actions={"u": {"min": 0, "max": 2, "lowpass": 0.5}}), starts=1)
    area = 0.25 * 2 * (1 - np.exp(-0.5 * np.arange(1, 7))).sum()
    assert best.value == pytest.approx(np.sin(area / 2) ** 2, abs=1e-12)


def test_nothing_after_an_early_end_is_paid_or_drawn(flip):
    env = flip(stop_when="t > 0.6", action_bound=2)
    best = optimize(env, starts=1)
    assert best.value == pytest.approx(np.sin(0.75) ** 2, abs=1e-12)
    times, fidelity = plot_episode(env, best.actions).axes[-1].lines[0].get_data()
    np.testing.assert_allclose([times, fidelity], [np.arange(4) / 4, np.sin(times) ** 2])


def test_discrete_search_finds_what_trying_everything_does(flip):
    values = [-1, 0.5, 3]
    best = optimize(flip(actions={"u": {"values": values}}), starts=8)
    areas = 0.25 * np.sum(list(itertools.product(values, repeat=6)), axis=1)
    assert set(best.actions.ravel()) <= set(values)
    assert best.value == pytest.approx((np.sin(areas / 2) ** 2).max(), abs=1e-12)


@pytest.mark.slow
def test_discrete_and_continuous_channels_mix(flip):
    # Only five steps of u = 2.4, and some v, give the area pi.
    limits = {"u": {"values": [0, 2.4]}, "v": {"min": 0, "max": 0.2}}
    best = optimize(flip(model=TWO_CONTROLS, actions=limits), starts=2)
    assert sorted(best.actions[:, 0]) == [0] + [2.4] * 5
    assert 0.25 * best.actions.sum() == pytest.approx(np.pi, abs=1e-6)


def test_nan_starts_are_reported(flip):
    env = flip(reward={"final": "sqrt(0.9 - p1)"})
    with pytest.warns(RuntimeWarning, match="1 of them found no finite value"):
        best = optimize(env, starts=2, initial=np.full((6, 1), np.pi / 1.5))
    assert best.starts[0].status == "NaN" and np.isnan(best.values[0]) and best.warnings
    assert best.value == pytest.approx(np.sqrt(0.9), abs=1e-12)
    with pytest.raises(NoFiniteStart):
        optimize(env, starts=1, initial=np.full((6, 1), np.pi / 1.5))


@pytest.mark.slow
def test_a_flat_return_is_reported(flip):
    with pytest.warns(RuntimeWarning, match="flat"):
        optimize(flip(reward={"step": -1}, stop_when="p1 > 0.99"), starts=1)


def test_leaning_on_a_cutoff_is_reported(flip):
    ladder = {"systems": {"q": {"levels": 3}}, "hamiltonian": "u * plus_hc(q.a)"}
    with pytest.warns(CutoffWarning, match="top of q"):
        optimize(flip(model=MODEL | ladder, target={"state": "ket(2)"}), starts=1)


@pytest.mark.slow
@pytest.mark.parametrize("robust", ["mean", "cvar"])
def test_a_robust_search_maximises_its_statistic_over_the_draws(
    flip, robust, monkeypatch, optimised
):
    if robust == "cvar":
        monkeypatch.setattr(merit, "_BATCH_BYTES", 2**12)  # so that it is played in parts
    env = flip(noise={"controls": {"amplitude_scale": {"normal": 0.2}}}, action_bound=50, horizon=1)
    best = optimize(env, robust=robust, starts=1, episodes=20, initial=[[11.0]])
    run = jax.random.fold_in(jax.random.key(0), 0)
    states = [env.reset(qenvs.keys.episode_key(run, i))[0] for i in range(20)]
    gains = 1 + np.array([state.own["gain"][0] for state in states])
    amplitudes = np.r_[best.actions[0], np.linspace(8, 16, 801)]
    fidelities = np.sort(np.sin(np.outer(amplitudes, gains) / 8) ** 2)
    found, *others = fidelities[:, : 20 if robust == "mean" else 2].mean(axis=1)
    assert best.value == pytest.approx(found, abs=1e-12) and found >= max(others)
    assert best.metric_value == pytest.approx(np.sin(amplitudes[0] / 8) ** 2, abs=1e-12)
    assert best.fresh_value == pytest.approx(getattr(best.evaluation, robust), abs=1e-12)
    assert abs(np.subtract.outer(best.evaluation.values[:20], fidelities[0])).min() > 1e-9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"robust": "mean"}, "no noise"),
        ({"robust": True}, "robust must be"),
        ({"starts": 0}, "starts"),
        ({"seed": -1}, "seed"),
        ({"maximize": "fidelty"}, "fidelity"),
        ({"initial": np.zeros(20)}, "shape"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        optimize(QUBIT, **options)


def test_the_saved_pulse_plays_and_serves_as_a_reference(folder):
    (folder / "StateTransfer-v0.pulse.json").write_text("mine")
    result = cli("optimize", QUBIT, "--set", "action_bound=1", "--plot", "best.png", "--json")
    report = json.loads(result.stdout)
    assert (folder / "StateTransfer-v0.pulse.json").read_text() == "mine"
    assert report["output"] == "StateTransfer-v0.2.pulse.json" and len(report["starts"]) == 4
    assert (folder / "best.png").read_bytes().startswith(b"\x89PNG")
    played = cli("run", QUBIT, "--set", "action_bound=1", "--pulse", report["output"], "--json")
    at_the_limit = pytest.approx(np.sin(1) ** 2, abs=1e-10)
    assert json.loads(played.stdout)["info"]["fidelity"] == at_the_limit

    spec = "spec: 1\nid: lab/Saved-v0\nmodel: TwoLevel-v0\nhorizon: 20\n"
    spec += "dt: 0.1\ntarget: {state: ket(1)}\naction_bound: 2\nreward: fidelity\n"
    file = write_spec(folder, "tasks/lab/Saved-v0.yaml", spec + "reference_pulse: {file: p.json}")
    Path(report["output"]).rename(file.with_name("p.json"))
    folders = "--specs", "specs", "--out", "saved"
    assert cli("build", *folders).exit_code == 0
    played = json.loads(cli("run", "lab/Saved-v0", *folders, "--json").stdout)
    assert played["pulse"] == "reference" and played["return"] == at_the_limit
    shorter = cli("run", "lab/Saved-v0", *folders, "--set", "horizon=3", "--json")
    assert json.loads(shorter.stdout)["pulse"] == "random" and "does not fit" in shorter.stderr


@pytest.mark.slow
def test_an_interrupted_search_keeps_its_best_pulse(folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ascent.Ascent, "_count", interrupt)
    with pytest.raises(Interrupted) as caught:
        optimize(QUBIT)
    assert [start.status for start in caught.value.best.starts] == ["interrupted"]
    assert cli("optimize", QUBIT, "-o", "so_far.json").exit_code == 130
    np.testing.assert_array_equal(Pulse.from_json("so_far.json").samples, caught.value.best.actions)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["optimize", QUBIT, "--robust"], "no noise"),
        (["optimize", QUBIT, "-o", "missing/p.json"], "does not exist"),
        (["optimize", QUBIT, "--plot", "p.txt"], ".png"),
        (["optimize", QUBIT, "--plot", "p.png", "-o", "p.png"], "same file"),
        (["run", "--plot", "p.png"], "one task"),
    ],
)
def test_wrong_usage_is_refused_before_any_work(folder, arguments, message):
    result = cli(*arguments)
    assert result.exit_code == 2 and message in result.stderr
    assert not list(folder.iterdir())


def test_a_plot_keeps_text_as_text_and_gives_a_phase_no_unit(flip, tmp_path):
    model = TWO_CONTROLS | {"hamiltonian": "plus_hc(u/2 * exp(1j * v) * q.a)"}
    title, units = r"From $5 \nosuch{ to $6", {"time": r"$\mu s$", "energy": "rad/us"}
    figure = plot_episode(flip(model=model), np.ones((6, 2)), tmp_path / "p.svg", title, units)
    assert [axes.get_ylabel() for axes in figure.axes[:2]] == ["u [rad/us]", "v"]
    assert figure.axes[1].get_xlabel() == r"time [$\mu s$]"
    figure.savefig(tmp_path / "again.png")  # as mathtext, the title would raise
    assert title in (tmp_path / "p.svg").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(("dt", "least", "most"), [(0.0762, -1e-12, 1e-8), (0.074, 2.3e-3, 2.5e-3)])
def test_the_rydberg_gate_has_its_speed_limit(dt, least, most, optimised):
    assert least < 1 - optimize(qenvs.make("rydberg/CZGate-v0", dt=dt)).metric_value < most


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task_id", "least"),
    [
        ("qubit/DampedHadamard-v0", 0.937),
        ("transfer/FourLevel-v0", 0.999),
        ("transmon/CRGate-v0", 1 - 1e-5),
    ],
)
def test_known_optima_are_reached(task_id, least, optimised):
    best = optimize(task_id)
    exact = reference_scores.FROM_FILES[task_id](best.actions)["fidelity"]
    assert exact >= least and best.metric_value == pytest.approx(exact, abs=1e-9)
