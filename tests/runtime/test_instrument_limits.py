"""Limits, sweeps and shortest pulses. The saved samples are judged by NumPy and SciPy alone."""

import json

import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from qenvs.optimize import optimize
from qenvs.robust import sweep
from tests.language.specimens import qubit
from tests.oracle import X
from tests.reference_scores import driven_transmon, gate_fidelity, propagator
from tests.support import cli

FLIP = "qubit/StateTransfer-v0"


@pytest.fixture(autouse=True)
def outside_the_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(folder, command):
    result = cli("optimize", *command.split(), "-o", folder / "pulse.json")
    assert result.exit_code == 0, result.output
    record = json.loads((folder / "pulse.json").read_text())
    return np.array(record["samples"]), record["dt_ns"]


def infidelity(samples, dt, gate, detuning_ghz=0.0):
    def hamiltonian(i, q):
        return driven_transmon(i, q) + 2 * np.pi * detuning_ghz * np.diag([0, 1, 2])

    return 1 - gate_fidelity(propagator(hamiltonian, samples, dt)[:2, :2], gate)


def test_a_radius_a_slew_limit_and_zero_ends_hold_exactly(tmp_path):
    limits = "--radius omega_i,omega_q=0.07 --slew omega_i=0.01 --slew omega_q=0.01 --zero-ends"
    samples, dt = saved(tmp_path, f"transmon/SXGate-v0 {limits} --starts 2")
    assert 0.068 < np.hypot(*samples.T).max() <= 0.07
    assert abs(np.diff(samples, axis=0)).max() <= 0.01 * dt and not samples[[0, -1]].any()
    assert infidelity(samples, dt, expm(-0.25j * np.pi * X)) < 1e-9


@pytest.mark.slow
def test_a_band_limited_gate_is_robust_between_the_points_of_its_grid(tmp_path, optimised):
    options = "--bandwidth 0.07 --sweep detuning_ghz=-0.003:0.003:7 --robust worst"
    samples, dt = saved(tmp_path, f"transmon/XGate-v0 --set horizon=40 {options}")
    assert abs(np.fft.rfft(samples, axis=0)[np.fft.rfftfreq(40, dt) > 0.07]).max() < 1e-14
    assert abs(samples).max() <= 2 * np.pi * 0.05
    assert max(infidelity(samples, dt, X, d) for d in np.linspace(-0.003, 0.003, 31)) < 1e-5


def test_the_best_pulse_under_limits_is_the_one_of_the_largest_area(tmp_path):
    task = qubit(tmp_path, {"horizon": 7, "dt": 0.2, "actions": {"u": {"min": 0}}})
    best = optimize(task, slew={"u": 2.5}, radius="u=1.2", zero_ends=True, starts=1)
    np.testing.assert_allclose(best.actions[:, 0], [0, 0.5, 1, 1.2, 1, 0.5, 0], atol=1e-9)
    flat = optimize(task, bandwidth=0.7, starts=1).actions  # the first harmonic is at 1 / 1.4
    np.testing.assert_allclose(flat, 2, atol=1e-9)


def test_the_worst_point_is_not_the_mean(tmp_path):
    task, grid = qubit(tmp_path, {"horizon": 1, "dt": 2.0}), {"amplitude_scale": (-0.3, 0.1, 3)}
    # The two ends are then equally far from a turn by pi.
    worst = optimize(task, sweep=grid, robust="worst", initial=[[1.0]], starts=1)
    assert worst.actions[0, 0] == pytest.approx(np.pi / 1.8, abs=1e-4)
    assert worst.value == pytest.approx(np.sin(0.7 * np.pi / 1.8) ** 2, abs=1e-4)
    assert worst.swept.values.shape == (9,)


def test_a_sweep_gives_rabis_formula_for_every_kind_of_name(tmp_path):
    model = {"parameters": {"d": {"default": 0.5, "spread": 0.1}, "g": 1.0}}
    model["hamiltonian"] = "(g * u * q.x + d * q.z) / 2"
    grid = {"offset": (0, 0.2, 2), "g": (0.5, 1, 2), "d": (-1, 2, 4)}
    found = sweep(qenvs.make(qubit(tmp_path, model=model)), np.ones((3, 1)), grid)
    offset, g, d = np.meshgrid(*(np.linspace(*axis) for axis in grid.values()), indexing="ij")
    rabi = np.hypot(g * (1 + offset), d)
    expected = (g * (1 + offset) / rabi * np.sin(0.75 * rabi)) ** 2
    np.testing.assert_allclose(found.values, expected, atol=1e-11)


def test_run_draws_a_sweep(tmp_path):
    result = cli("run", FLIP, "--sweep", "amplitude_scale=-0.1:0.1:3", "--plot", "s.svg", "--json")
    values = json.loads(result.stdout)["sweep"]["values"]
    np.testing.assert_allclose(values, np.sin(np.pi / 2 * np.array([0.9, 1, 1.1])) ** 2, atol=1e-10)
    assert "infidelity" in (tmp_path / "s.svg").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(("task", "least"), [(FLIP, np.pi / 2), ("rydberg/CZGate-v0", 7.612)])
def test_the_shortest_pulse_is_at_the_speed_limit(tmp_path, task, least):
    samples, dt = saved(tmp_path, f"{task} --set dt=0.11 --shortest 0.999999")
    assert len(samples) * dt == pytest.approx(least, rel=0.005)
    played = json.loads(cli("run", task, "--pulse", "pulse.json", "--json").stdout)
    assert played["info"]["fidelity"] >= 0.999999


def test_bisection_recovers_from_a_search_that_failed_by_chance():
    from qenvs.optimize.shortest import Unreachable, least_step

    def attempt(dt, earlier):
        return float(dt >= 0.3 and (not earlier or earlier[0] < 1.2 * dt))

    assert 0.3 <= least_step(attempt, 1.0, 1.0, "fidelity") <= 0.3006
    with pytest.raises(Unreachable, match="The best was 1"):
        least_step(attempt, 1.0, 2.0, "energy")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("transmon/XGate-v0 --slew omega_x=1", "no channel 'omega_x'"),
        ("transmon/XGate-v0 --radius omega_i,omega_q", "not written like a,b=0.5"),
        ("transmon/XGate-v0 --slew omega_i=-1", "slew of omega_i"),
        ("transmon/XGate-v0 --zero-ends --bandwidth 0.01", "leave no pulse"),
        ("transmon/XGate-v0 --sweep detuning=0:1:3", "Did you mean 'detuning_ghz'"),
        ("transmon/XGate-v0 --sweep detuning_ghz=1:0:3", "low end below"),
        ("transmon/XGate-v0 --shortest 1.5", "No fidelity is above 1"),
        ("spin/BangBang-v0 --zero-ends", "has `values`"),
        ("feedback/Hold-v0 --robust worst", "cvar"),
    ],
)
def test_bad_limits_are_named_and_overwrite_nothing(tmp_path, command, message):
    (tmp_path / "old.json").write_text("kept")
    result = cli("optimize", *command.split(), "-o", "old.json")
    assert result.exit_code and message in " ".join(result.stderr.split())
    assert (tmp_path / "old.json").read_text() == "kept"


@pytest.mark.parametrize("limits", [{"zero_ends": True}, {"radius": {"u": 0.5}}])
def test_limits_that_contradict_the_tasks_own(tmp_path, limits):
    with pytest.raises(ValueError, match=r"contradict.*\[1, 2\]"):
        optimize(qubit(tmp_path, {"actions": {"u": {"min": 1}}}), **limits)


@pytest.mark.slow
def test_limits_hold_for_a_task_that_measures():
    best = optimize("feedback/Dolinar-v0", slew="beta=2", zero_ends=True, starts=1, iterations=40)
    assert abs(np.diff(best.actions[:, 0])).max() <= 0.1 and not best.actions[[0, -1]].any()
    assert best.nominal_return > 0.2  # no displacement gives 0
