"""Sampled trajectories, against the master equation and an independent solver of jumps."""

import json
import pickle

import dynamiqs as dq
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import qenvs
from qenvs import cutoffs, robust, testing
from qenvs.engines.amplitudes import jumps, sampled
from qenvs.optimize import optimize
from qenvs.testing import runner
from qenvs.wrappers import GymnasiumEnv, ObservationModel
from tests.oracle import X, Z, integrate, lowering
from tests.support import built, cli, write_spec

KEY, A, EPISODES = jax.random.key(0), lowering(2), 4096
PULSE = np.array([[2.5], [-1.5]])
TIME = {"mode": "time"}


def spec(model=(), **rest):
    own = {
        "systems": {"q": {"levels": 2}},
        "controls": ["u"],
        "hamiltonian": "u/2 * q.x + 0.4 * q.z",
        "dissipators": [{"operator": "q.a", "rate": 1.5}, {"operator": "q.z", "rate": 0.3}],
        "initial_state": "ket(1)",
        "observables": {"z": "q.z", "x": "q.x"},
    }
    usual = {"horizon": 2, "dt": 2, "action_bound": 3, "reward": {"final": "z"}}
    return {"model": own | dict(model), "trajectories": True, "observation": TIME} | usual | rest


def losses(u, t):
    return [1.5**0.5 * A, 0.3**0.5 * Z]


def steady(u, t):
    return u[0] / 2 * X + 0.4 * Z


def final_info(env, pulse, count=EPISODES):
    def play(key):
        return env.info(env.rollout(pulse, key)[0])

    return jax.tree.map(np.asarray, jax.jit(jax.vmap(play))(jax.random.split(KEY, count)))


def assert_means(found, rho):
    for name, operator in {"z": Z, "x": X}.items():
        error = found[name].std() / len(found[name]) ** 0.5
        assert abs(found[name].mean() - np.trace(operator @ rho).real) < 5 * error < 0.08


@pytest.mark.parametrize(
    ("model", "hamiltonian", "jumps"),
    [
        ({}, steady, losses),
        (
            {
                "hamiltonian": "u * cos(3 * t) * q.x + 1.5 * q.z",
                "dissipators": [{"operator": "q.a", "rate": "1 + sin(t)"}],
            },
            lambda u, t: u[0] * np.cos(3 * t) * X + 1.5 * Z,
            lambda u, t: [(1 + np.sin(t)) ** 0.5 * A],
        ),
        (
            {"hamiltonian": "plus_hc(expm(0.3j * u * (q.x + q.n)))"},
            lambda u, t: (m := expm(0.3j * u[0] * (X + A.T @ A))) + m.conj().T,
            losses,
        ),
        (
            {"dissipators": [{"operator": "q.a + 0.2j * u * q.z", "rate": 8}]},
            steady,
            lambda u, t: [8**0.5 * (A + 0.2j * u[0] * Z)],
        ),
    ],
    ids=["steady", "timed", "opaque", "many jumps"],
)
@pytest.mark.usefixtures("optimised")
def test_long_steps_give_the_master_equation(tmp_path, model, hamiltonian, jumps):
    env = qenvs.make(built(tmp_path, spec(model)))
    assert env.reset(KEY)[0].qstate.shape == (2, 1)
    assert_means(final_info(env, PULSE), integrate(hamiltonian, [0, 1], PULSE, 2, jumps))


@pytest.mark.parametrize("options", [{}, {"method": dq.method.Tsit5(rtol=1e-10, atol=1e-10)}])
def test_jumps_come_when_the_norm_has_fallen_to_the_draw(tmp_path, monkeypatch, options):
    def fixed(key, number, odds):
        return 0.2 + 0.1 * number, number % 2

    monkeypatch.setattr(jumps, "_drawn", fixed)
    env = qenvs.make(built(tmp_path, spec(horizon=1, dt=4)), **options)
    found = np.asarray(env.rollout(PULSE[:1])[0].qstate.to_jax())[:, 0]

    operators, ket, t, count = losses(0, 0), np.array([0, 1 + 0j]), 0.0, 0
    generator = -1j * steady(PULSE[0], 0) - sum(k.T @ k for k in operators) / 2
    while t < 4:

        def fallen(_, y, hazard=0.2 + 0.1 * count):
            return np.vdot(y, y).real - np.exp(-hazard)

        fallen.terminal = True
        run = solve_ivp(
            lambda _, y: generator @ y, (t, 4), ket, events=fallen, rtol=1e-11, atol=1e-13
        )
        t, ket, count = run.t[-1], run.y[:, -1], count + run.status
        ket = operators[count % 2] @ ket if run.status else ket
        ket /= np.linalg.norm(ket)
    assert count > 4
    np.testing.assert_allclose(np.outer(found, found.conj()), np.outer(ket, ket.conj()), atol=1e-6)


def test_an_episode_does_not_depend_on_its_batch(tmp_path):
    env = qenvs.make(built(tmp_path, spec()))
    alone = env.info(env.rollout(PULSE, jax.random.split(KEY, 200)[131])[0])["z"]
    assert final_info(env, PULSE, 200)["z"][131] == pytest.approx(float(alone), abs=1e-7)


@pytest.mark.usefixtures("float32")
def test_in_single_precision(tmp_path):
    env = qenvs.make(built(tmp_path, spec()))
    assert_means(final_info(env, PULSE), integrate(steady, [0, 1], PULSE, 2, losses))


@pytest.mark.slow
def test_the_gradient_is_unbiased_where_a_control_sets_a_rate_and_a_time(tmp_path):
    model = {"dissipators": [{"operator": "q.a", "rate": "u^2"}]}
    env = qenvs.make(built(tmp_path, spec(model, horizon=1, step=[{"evolve": "1 + u / 3"}])))

    def exact(u):
        rho = integrate(steady, [0, 1], [[u]], 1 + u / 3, lambda u, t: [u[0] * A])
        return np.trace(Z @ rho).real

    slope = jax.vmap(lambda key: jax.grad(qenvs.expected_return, 1)(env, jnp.ones((1, 1)), key, 64))
    found = np.asarray(jax.jit(slope)(jax.random.split(KEY, 128))).ravel()
    expected, error = (exact(1.001) - exact(0.999)) / 0.002, found.std() / 128**0.5
    assert abs(found.mean() - expected) < 5 * error < abs(expected) / 5


STAGED = spec(
    {
        "systems": {"q": {"levels": 2}, "c": {"levels": 3}},
        "hamiltonian": 0,
        "dissipators": [],
        "initial_state": "tensor(q.proj(1), c.thermal(0.7))",
    },
    step=[
        {"gate": "expm(-0.5j * u * plus_hc(q.a * c.adag))"},
        {"channel": ["cos(u / 3) * q.z", "sin(u / 3) * q.x"], "when": "step_index > 0"},
        {"measure": "q.z", "as": "side", "readout_error": 0.2},
        {"reset": "c", "when": "side > 0"},
    ],
    horizon=3,
    reward={"step": "previous.z * u + side * z"},
    observation={"mode": "record"},
)
WATCHED = spec(
    {
        "dissipators": [
            {"operator": "q.a", "rate": 2, "monitor": "homodyne", "as": "i", "efficiency": 0.4},
            {"operator": "q.z", "rate": 0.3},
        ]
    },
    dt=0.3,
)


def always_the_likeliest(patch):
    patch.setattr(sampled, "categorical", lambda weights, key: jnp.argmax(weights))


def one_jump_at_most(patch):
    drawn = jumps._drawn

    def once(key, number, odds):
        hazard, channel = drawn(key, number, odds)
        return jnp.where(number > 0, 30, hazard), channel

    patch.setattr(jumps, "_drawn", once)


def without_a_score(patch):
    evolve = jumps.Jumps.__call__
    patch.setattr(jumps.Jumps, "__call__", lambda *given: evolve(*given)._replace(score=0.0))


@pytest.mark.parametrize(
    ("body", "plant"),
    [
        (STAGED, None),
        (WATCHED, None),
        (STAGED, always_the_likeliest),
        (spec(), one_jump_at_most),
        (
            spec({"dissipators": [{"operator": "q.a", "rate": "u^2 / 20"}], "hamiltonian": 0}),
            without_a_score,
        ),
    ],
    ids=["stages", "monitor", "the likeliest branch", "one jump", "no score"],
)
@pytest.mark.slow
def test_the_property_holds_and_finds_a_planted_fault(tmp_path, monkeypatch, body, plant):
    task = built(tmp_path, body)
    if plant:
        plant(monkeypatch)
        monkeypatch.setattr(runner, "_SHRINKING_SECONDS", 0.0)
    (result,) = testing.run(task, "trajectories")
    assert result.status == ("failed" if plant else "passed"), result.message
    assert not plant or "Chance explains" in result.message or "never occur" in result.message


READ = [{"measure": "q.z", "as": "side"}, {"evolve": "dt"}]


@pytest.mark.parametrize(
    ("changes", "line", "cause"),
    [
        ({"observation": {"mode": "expectations"}}, "mode:", "must be record or time"),
        ({"reward": {"final": "z^2"}}, "final:", "affine in the state"),
        (
            {"quantities": {"p": "purity(q)"}, "reward": {"gain": "p"}},
            "gain:",
            "affine in the state",
        ),
        ({"quantities": {"w": "z * x"}, "reward": "w"}, "reward:", "affine in the state"),
        ({"target": {"state": "q.thermal(1)"}, "reward": "fidelity"}, "reward:", "affine"),
        ({"step": READ, "reward": {"step": "side * previous.z"}}, "step: side", "before the step"),
        (
            {"step": READ, "stop_when": "side > 0", "reward": {"final": "previous.z"}},
            "final:",
            "before the step",
        ),
        (
            {
                "variables": {"seen": {"start": "array([0, 0])"}},
                "step": [*READ, {"set": {"seen": "seen + side"}}],
                "reward": {"step": "seen[1] * previous.z"},
            },
            "step: seen",
            "before the step",
        ),
        ({"stop_when": "z > 0.5"}, "stop_when:", "cannot read the state"),
        ({"target": {"gate": "gates.X"}, "reward": "fidelity"}, "gate", "never a gate's map"),
        ({"quantities": {"w": "abs(z)"}, "metric": "w"}, "metric:", "linear in the state"),
    ],
)
def test_what_would_change_the_task_is_refused(tmp_path, changes, line, cause):
    text = json.dumps({"spec": 1, "id": "a/B-v0"} | spec(**changes))
    write_spec(tmp_path, "tasks/a/B-v0.yaml", yaml.safe_dump(json.loads(text), sort_keys=False))
    result = cli("check", "--specs", tmp_path / "specs")
    assert result.exit_code == 1 and cause in " ".join(result.output.split()), result.output
    assert line in result.output


def test_a_quantity_that_reads_no_state_may_be_used_in_any_way(tmp_path):
    rest = {"quantities": {"w": "t + 1"}, "stop_when": "w > 4", "reward": {"step": "w^2 * z"}}
    env = qenvs.make(built(tmp_path, spec(step=READ, **rest)))
    assert "w" in env.info(env.reset(KEY)[0])


def test_the_rules_hold_for_every_draw_of_the_noise(tmp_path):
    model = {"parameters": {"w": {"default": 0, "spread": 1}}}
    rest = {"quantities": {"a": "z + w * z^2"}, "noise": {"parameters": {"w": {"uniform": 1}}}}
    task = built(tmp_path, spec(model, trajectories=False, **rest))
    env = qenvs.make(task, trajectories=True)
    assert "a" not in env.info(env.reset(KEY)[0])
    with pytest.raises(ValueError, match="affine in the state"):
        qenvs.make(task, trajectories=True, reward="a")
    qenvs.make(task, trajectories=True, reward="a", noise=False)


def test_a_cutoff_is_raised_where_no_density_matrix_fits(tmp_path):
    model = {"systems": {"q": {"levels": 2100}}, "hamiltonian": "u * plus_hc(q.a)"}
    model |= {"dissipators": [{"operator": "q.a", "rate": 0.1}], "observables": {"z": "q.n"}}
    env = qenvs.make(built(tmp_path, spec(model, dt=0.01)))
    assert cutoffs.raised(env).task.model.space.size == 2800


def test_only_means_are_reported(tmp_path):
    env = qenvs.make(built(tmp_path, spec(quantities={"w": "z^2", "v": "2 * z"}, metric="v")))
    state = env.reset(KEY)[0]
    assert sorted(env.info(state)) == ["v", "x", "z"]
    found = robust.evaluate(env, PULSE, KEY, 1024)
    low, high = found.mean_interval
    assert low < 2 * np.trace(Z @ integrate(steady, [0, 1], PULSE, 2, losses)).real < high
    assert (found.cvar, found.min, found.cvar_interval, found.return_min) == (None,) * 4
    with pytest.raises(ValueError, match="no log_probability with trajectories"):
        env.log_probability(state)
    with pytest.raises(ValueError, match="no replay with trajectories"):
        env.rollout(PULSE, outcomes={})
    with pytest.raises(ValueError, match="record or time"):
        ObservationModel(env, "expectations")
    with pytest.raises(ValueError, match="how trajectories are sampled"):
        optimize(env, robust="cvar")


def test_make_turns_them_on_and_off(tmp_path):
    off = qenvs.make(built(tmp_path, spec()), trajectories=False)
    assert_close = np.testing.assert_allclose
    assert_close(
        off.rollout(PULSE)[0].qstate.to_jax(),
        integrate(steady, [0, 1], PULSE, 2, losses),
        atol=1e-9,
    )
    with pytest.raises(ValueError, match="record or time, not state"):
        qenvs.make("qubit/StateTransfer-v0", trajectories=True)
    on = qenvs.make("qubit/StateTransfer-v0", trajectories=True, observation="time", gamma1=0.3)
    adapter = GymnasiumEnv(on, seed=0)
    adapter.reset()
    copy = pickle.loads(pickle.dumps(adapter))
    assert copy.step([1.0])[1] == adapter.step([1.0])[1]


def test_a_task_that_hides_nothing_keeps_its_replay(tmp_path):
    env = qenvs.make(built(tmp_path, spec({"dissipators": []}, step=READ)))
    state, _ = env.rollout(PULSE, outcomes={"side": [-1, 1]})
    turn = expm(-2j * steady(PULSE[0], 0))
    assert env.log_probability(state) == pytest.approx(np.log(abs(turn[0, 1]) ** 2))


def test_a_lock_holds_the_density_matrix(tmp_path):
    def locked(folder, body):
        text = yaml.safe_dump({"spec": 1, "id": "a/B-v0"} | body, sort_keys=False)
        write_spec(folder, "tasks/a/B-v0.yaml", text)
        return cli("lock", "--specs", folder / "specs", "--out", folder / "out")

    probes = []
    for name in ("on", "off"):
        assert locked(tmp_path / name, spec(trajectories=name == "on")).exit_code == 0
        lock = json.loads((tmp_path / name / "specs/locks/a/B-v0.json").read_text("utf-8"))
        probes.append(lock["probes"][0])
    assert probes[0] == probes[1]
