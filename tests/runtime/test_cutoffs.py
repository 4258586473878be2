"""A result is replayed with more levels. Expected values come from dense SciPy, or from theory."""

import json
import warnings

import dynamiqs as dq
import jax
import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from qenvs import agents
from qenvs.cutoffs import CutoffWarning, raised
from qenvs.cutoffs.replay import replayed
from qenvs.distributions import Normal
from qenvs.envs import GateControl, StateTransfer
from qenvs.envs.chance import has_noise, is_random
from qenvs.models import Transmon
from qenvs.optimize import optimize
from qenvs.robust.means import final_means
from qenvs.wrappers import ControlErrors, ObservationModel, ParameterRandomization
from tests import reference_scores
from tests.oracle import X, kron, lowering
from tests.support import built, cli, current_tasks

KEY = jax.random.key(3)
MODEL = {
    "systems": {"q": {"levels": 3}},
    "controls": ["u"],
    "hamiltonian": "u * plus_hc(q.a) + 0.3 * q.n^2",
    "initial_state": "ket(0)",
}
TASK = {
    "target": {"state": "ket(1)"},
    "horizon": 1,
    "dt": 1,
    "action_bound": 1,
    "reward": "fidelity",
}
WHOLE = {"n": {"default": 3, "type": "int"}}


@pytest.fixture
def ladder(tmp_path):
    return lambda model=(), **task: built(tmp_path, {"model": MODEL | dict(model)} | TASK | task)


def amplitudes(levels, u=1.0, start=0):
    a = lowering(levels)
    return expm(-1j * (u * (a + a.T) + 0.3 * np.diag(np.arange(levels) ** 2)))[:, start]


def fidelity(env, u=1.0):
    state, _ = env.rollout(np.full((env.horizon, env.action_dim), u))
    return float(env.info(state)["fidelity"])


def dims(env):
    return env.planned.task.model.space.dims


@pytest.mark.parametrize(
    ("model", "start"),
    [
        ({}, 0),
        ({"parameters": {"n": 1}, "systems": {"q": {"levels": "n + 2"}}}, 0),
        # Here the parameter also sets the start, so it must keep its value.
        (
            {
                "parameters": {"n": 1},
                "systems": {"q": {"levels": "n + 2"}},
                "initial_state": "ket(n)",
            },
            1,
        ),
        # Here the new levels have no energy unless it is raised.
        (
            {
                "parameters": WHOLE,
                "systems": {"q": {"levels": "n"}},
                "hamiltonian": "u * plus_hc(q.a) + sum(0.3 * k^2 * q.proj(k) for k in range(n))",
            },
            0,
        ),
        ({"parameters": {"n": WHOLE["n"] | {"max": 3}}, "systems": {"q": {"levels": "n"}}}, 0),
    ],
)
def test_a_ladder_is_raised_however_its_size_is_written(ladder, model, start):
    larger = raised(qenvs.make(ladder(model)))
    assert fidelity(larger) == pytest.approx(abs(amplitudes(5, start=start)[1]) ** 2, abs=1e-12)


def test_an_array_is_raised_and_a_gate_keeps_its_states(ladder):
    model = {
        "systems": {"q": {"levels": 3, "count": 2}},
        "hamiltonian": "sum(u * plus_hc(q[i].a) + 0.3 * q[i].n^2 for i in range(2))",
    }
    larger = raised(qenvs.make(ladder(model, target={"gate": "gates.CZ"})))
    one = np.array([amplitudes(5, start=k) for k in range(5)]).T
    first = [0, 1, 2, 5]  # 00, 01, 02 and 10 are the first four states of three levels each
    exact = reference_scores.gate_fidelity(
        kron(one, one)[np.ix_(first, first)], np.diag([1, 1, 1, -1])
    )
    assert dims(larger) == (5, 5) and fidelity(larger) == pytest.approx(exact, abs=1e-12)


def test_a_truncated_start_is_an_inexact_cutoff(ladder):
    model = {"hamiltonian": "u * q.n", "initial_state": "q.thermal(1)"}
    weights = 0.5 ** np.arange(5)
    assert fidelity(raised(qenvs.make(ladder(model)))) == pytest.approx(weights[1] / weights.sum())


@pytest.mark.parametrize(
    "task_id", ["battery/Dicke-v1", "battery/DickeLocal-v2", "feedback/BinomialCode-v0"]
)
def test_an_exact_cutoff_is_left_alone(task_id):
    assert raised(qenvs.make(task_id)) is None


@pytest.mark.parametrize("target", [X, np.eye(3, 1, -1), dq.basis(3, 1)], ids=["gate", "ket", "dq"])
def test_a_task_from_python_is_raised(target):
    kind = GateControl if target is X else StateTransfer
    env = kind(Transmon(), target, horizon=1, dt=2.0, action_bound=2.0)
    turn = expm(-2j * reference_scores.driven_transmon(1.5, 1.5, 5))
    exact = reference_scores.gate_fidelity(turn[:2, :2], X) if target is X else abs(turn[1, 0]) ** 2
    assert fidelity(raised(env), 1.5) == pytest.approx(exact, abs=1e-12)


@pytest.mark.parametrize("gate", [False, True], ids=["state", "gate"])
@pytest.mark.parametrize("rate", [0, 0.1], ids=["closed", "open"])
def test_a_policy_sees_the_entries_that_it_knows(ladder, gate, rate):
    def made(levels):
        model = {
            "systems": {"s": {"levels": 2}, "q": {"levels": levels}},
            "initial_state": "ket(1, 0)",
        }
        model["dissipators"] = [{"operator": "q.a", "rate": rate}]
        target = {"gate": "gates.X"} if gate else {"state": "ket(1, 1)"}
        return qenvs.make(ladder(model, target=target, actions={"u": {"lowpass": 1}}))

    env, whole = made(3), made(5)
    larger = raised(env)
    seen, all_of_it = (e.step(e.reset(KEY)[0], np.ones(1))[1].observation for e in (larger, whole))
    axes, kept = (1 + gate) * (1 + (rate > 0)), [0, 1, 2, 5, 6, 7]
    known = np.reshape(all_of_it[:-2], (2, *[10] * axes))[np.ix_([0, 1], *[kept] * axes)]
    np.testing.assert_allclose(seen, [*known.ravel(), *all_of_it[-2:]], atol=1e-12)
    assert larger.observation_names == env.observation_names


def test_noise_shots_and_wrappers_keep_their_draws():
    """The drive is so weak that the new levels stay empty, so only a new draw could show."""
    plain = qenvs.make("transmon/XGate-v0", horizon=2)
    noisy = ParameterRandomization(plain, {"detuning_ghz": Normal(0.01)}, oracle=True)
    measured = {"shots": 1000, "observables": ("p1", "leakage"), "readout_error": 0.2}
    env = ObservationModel(ControlErrors(noisy, Normal(0.3)), "expectations", **measured)
    larger = raised(env)
    own, again = (qenvs.unroll(e, np.full((2, 2), 0.02), KEY) for e in (env, larger))
    assert dims(larger) == (5,)
    np.testing.assert_allclose(again.observations, own.observations, atol=1e-12)
    np.testing.assert_allclose(again.rewards, own.rewards, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "task", "why"),
    [
        ({"hamiltonian": "u * plus_hc(q.a) + 2 * q.proj(2)"}, {}, "name level 2 of q"),
        ({"hamiltonian": "u * plus_hc(q.a) + diag([0, 0, 2])"}, {}, "does not fit q"),
        ({"random": {"goal": {"haar_ket": ["q"]}}}, {"target": {"state": "goal"}}, "goal is drawn"),
    ],
)
def test_an_impossible_replay_says_why(ladder, model, task, why):
    replay = replayed(qenvs.make(ladder(model, **task)), {}, pytest.fail)
    assert why in replay.obstacle and why in str(replay.warning("It")) and not replay.raised


def test_optimize_prints_both_figures(ladder, tmp_path):
    task_id = ladder()
    with pytest.warns(CutoffWarning, match="With 5 levels of q"):
        best = optimize(task_id, starts=1)
    own, more = (abs(amplitudes(n, best.actions[0, 0])[1]) ** 2 for n in (3, 5))
    assert best.replay.levels == {"q": (3, 5)} and best.replay.moved == ("return", "fidelity")
    assert best.replay.own["fidelity"].value == pytest.approx(own, abs=1e-12)
    assert best.replay.raised["fidelity"].value == pytest.approx(more, abs=1e-12)
    command = ["optimize", task_id, "--starts", 1, "-o", tmp_path / "best.json"]
    assert f"fidelity, with 5 levels of q {more:.9g}" in " ".join(cli(*command).stdout.split())
    report = json.loads(cli(*command, "--json").stdout)
    assert report["replay"]["raised"]["fidelity"]["value"] == pytest.approx(more, abs=1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::qenvs.cutoffs.CutoffWarning")
def test_a_robust_search_is_replayed_on_its_own_episodes_and_grid(ladder):
    def search(levels, **options):
        model = {"systems": {"q": {"levels": levels}}}
        env = qenvs.make(ladder(model, noise={"controls": {"amplitude_scale": {"normal": 0.2}}}))
        return optimize(env, starts=1, **options)

    swept = search(3, sweep={"amplitude_scale": (-0.4, 0, 2)}, robust="worst")
    played = swept.actions[0, 0] * np.linspace(0.6, 1, 5)
    exact = min(abs(amplitudes(5, u)[1]) ** 2 for u in played)
    assert swept.replay.raised["worst fidelity over the sweep"].value == pytest.approx(exact)
    converged = search(14, robust="cvar").replay
    name = "cvar return on fresh episodes"
    assert converged.raised[name].value == pytest.approx(converged.own[name].value, abs=1e-9)


@pytest.mark.slow
def test_train_scores_return_metric_and_replay_on_the_same_episodes(ladder, tmp_path):
    """The fidelity starts at 0, so in each episode it is the return."""
    task_id = ladder(noise={"controls": {"amplitude_scale": {"uniform": 0.5}}})
    file = tmp_path / "policy.npz"
    result = cli("train", task_id, "--algorithm", "gradient", "--steps", 2000, "-o", file, "--json")
    report, policy = json.loads(result.stdout), agents.load(file)
    assert report["errors"]["return"] > 1e-4
    assert report["metric_value"] == pytest.approx(report["return"], abs=1e-12)
    u = float(policy(policy.start(), qenvs.make(task_id).reset(KEY)[1].observation)[1][0])
    applied = np.clip(u * np.linspace(0.5, 1.5, 401), -1, 1)
    for which, levels in (("own", 3), ("raised", 5)):
        found = report["replay"][which]["fidelity"]
        exact = np.mean([abs(amplitudes(levels, each)[1]) ** 2 for each in applied])
        assert abs(found["value"] - exact) < 4 * found["error"]
    assert report["replay"]["raised"]["return"]["value"] != report["return"]


def test_a_deprecated_task_says_why():
    with pytest.warns(FutureWarning, match="Use transmon/CRGate-v1.* profit from the cutoff"):
        qenvs.make("transmon/CRGate-v0")


VARIANTS = [
    ("battery/Dicke-v1", {"rwa": False}),
    ("battery/Dicke-v1", {"rwa": False, "n_cells": 6, "n_photons": 0}),
    ("battery/DickeLocal-v2", {"rwa": False, "n_cells": 2}),
    ("battery/DickeLocal-v2", {"pumping_local": 0.5, "n_cells": 2}),
]


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(
    ("task_id", "arguments"), [*((task_id, {}) for task_id in current_tasks()), *VARIANTS], ids=str
)
def test_every_current_task_is_converged(task_id, arguments):
    env, task = qenvs.make(task_id, **arguments), qenvs.registry[task_id]
    if (larger := raised(env)) is None:
        assert not arguments
        return
    with warnings.catch_warnings(action="ignore"):
        policies = [(task.reference_policy or task.reference)(env)]
    if arguments:  # a square wave at the cavity's frequency makes the most photons
        policies.append(0.5 * np.sign(np.cos(0.2 * np.arange(20) - 1.9))[:, None])
    episodes = 32 if is_random(env) or has_noise(env) else 1
    for policy in policies:
        own, more = (
            final_means(e, policy, KEY, episodes)[env.performance_metric] for e in (env, larger)
        )
        assert abs(more.value - own.value) <= max(1e-4, own.error)


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize(
    ("task_id", "arguments"),
    [("transmon/CRGate-v1", {}), ("transmon/XGate-v0", {}), ("battery/Dicke-v1", {"rwa": False})],
    ids=str,
)
def test_the_optimiser_gains_nothing_from_a_cutoff(task_id, arguments):
    replay = optimize(qenvs.make(task_id, **arguments), starts=1, iterations=60).replay
    assert abs(replay.raised["return"].value - replay.own["return"].value) <= 1e-4
