"""The table of Dyson's series, and a gate's inputs stepped apart, against SciPy."""

import pickle

import jax
import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from qenvs.engines.amplitudes.stepping import time_series
from qenvs.wrappers import GymnasiumEnv
from tests import oracle
from tests.support import built, some_slow

A = oracle.lowering(3)


def driven(folder, levels=3, **model):
    terms = "40 * q.n - 2 * q.n * q.n + (u * cos(38 * t) + v * sin(38 * t)) * (q.a + q.adag)"
    model = {"systems": {"q": {"levels": levels}}, "controls": ["u", "v"]} | model
    model = {"hamiltonian": terms + " + 0.1 * v * t * q.n", "initial_state": "ket(0)"} | model
    task = {"target": {"state": "ket(1)"}, "horizon": 3, "dt": 0.5, "action_bound": 1}
    return qenvs.make(built(folder, {"model": model, "reward": "fidelity"} | task))


def exact(actions, levels=3, rate=None):
    a = oracle.lowering(levels)
    n = a.T @ a

    def hamiltonian(u, t):
        drive = u[0] * np.cos(38 * t) + u[1] * np.sin(38 * t)
        return 40 * n - 2 * n @ n + drive * (a + a.T) + 0.1 * u[1] * t * n

    jumps = (lambda u, t: [rate(t) ** 0.5 * a]) if rate else (lambda u, t: ())
    return oracle.integrate(hamiltonian, np.eye(levels)[0], actions, 0.5, jumps)


@pytest.mark.parametrize(
    ("levels", "written", "rate"),
    some_slow(
        [
            (3, "300 + 0.1 * t", lambda t: 300 + 0.1 * t),
            (3, None, None),
            (11, None, None),
            (5, "0.2", lambda t: 0.2),
        ],
        every=2,
    ),
)
def test_a_drive_in_the_laboratory_frame(tmp_path, monkeypatch, levels, written, rate):
    monkeypatch.setattr(time_series, "_LOOP_COST", 1e9)  # rules the Taylor series out
    loss = {"dissipators": [{"operator": "q.a", "rate": written}]} if rate else {}
    env = driven(tmp_path, levels, **loss)
    assert "Dyson" in env.episode.engine.plans[0].describe()
    pulses = np.stack([oracle.random_pulse(env), np.ones((3, 2))])
    states = jax.vmap(lambda pulse: env.rollout(pulse)[0].qstate.to_jax())(pulses)
    for state, pulse in zip(states, pulses, strict=True):
        np.testing.assert_allclose(oracle.density(state), exact(pulse, levels, rate), atol=1e-10)


def test_its_gradient_at_no_drive_and_its_float32(tmp_path):
    env, pulse = driven(tmp_path), np.array([[0.7, 0.2], [0, 0], [0.5, -1]])
    nudge = 1e-4 * np.eye(6)[2].reshape(3, 2)
    expected = (exact(pulse + nudge)[1, 1] - exact(pulse - nudge)[1, 1]).real / 2e-4
    found = jax.grad(lambda pulse: env.rollout(pulse)[1].sum())(pulse)
    assert found[1, 0] == pytest.approx(expected, abs=1e-7)
    with jax.enable_x64(False):
        assert env.rollout(pulse)[1].sum() == pytest.approx(exact(pulse)[1, 1].real, abs=2e-5)


def pair(folder, **model):
    """Two oscillators that keep their parity, and a gate on kets that are not of the basis."""
    model |= {
        "systems": {"a": {"levels": 3}, "b": {"levels": model.pop("levels")}},
        "controls": ["u"],
        "hamiltonian": "a.n * a.n + u * b.n + 0.4 * (a.a + a.adag) * (b.a + b.adag)",
        "initial_state": "ket(0, 0)",
    }
    kets = ["(ket(0, 0) + 1j * ket(1, 1)) / sqrt(2)", "ket(0, 1)"]
    task = {"target": {"gate": "gates.T", "subspace": kets}, "horizon": 3, "dt": 0.7}
    task |= {"step": [{"evolve": "dt"}, {"gate": "expm(0.3j * u * a.n)"}], "action_bound": 1}
    return qenvs.make(built(folder, {"model": model, "reward": "fidelity"} | task))


def pair_fidelity(pulse, levels, rate):
    a, b = np.kron(A, np.eye(levels)), np.kron(np.eye(3), oracle.lowering(levels))
    n, basis = a.T @ a, np.eye(3 * levels)
    kets = np.stack([(basis[0] + 1j * basis[levels + 1]) / np.sqrt(2), basis[1]], axis=1)
    channel = np.eye(9 * levels**2)
    for (u,) in pulse:
        hamiltonian = n @ n + u * b.T @ b + 0.4 * (a + a.T) @ (b + b.T)
        channel = expm(0.7 * oracle.liouvillian(hamiltonian, [rate**0.5 * b])) @ channel
        channel = expm(oracle.liouvillian(-0.3 * u * n)) @ channel
    # The six states on the axes give the mean over all states.
    axes = [(1, 0), (0, 1), *((0.5**0.5, 0.5**0.5 * 1j**k) for k in range(4))]
    gate, found = np.diag([1, np.exp(0.25j * np.pi)]), []
    for state in np.array(axes):
        end = (channel @ oracle.density(kets @ state).ravel("F")).reshape(basis.shape, order="F")
        found.append(np.vdot(kets @ gate @ state, end @ kets @ gate @ state).real)
    return np.mean(found)


@pytest.mark.parametrize(("levels", "rate"), [(6, 0), (3, 0.1)])
def test_a_large_gate_is_judged_from_its_own_inputs(tmp_path, levels, rate):
    loss = {"dissipators": [{"operator": "b.a", "rate": rate}]} if rate else {}
    env, pulse = pair(tmp_path, levels=levels, **loss), np.array([[0.3], [-1], [0.8]])
    assert len(env.episode.subspace.sectors) == (1 if rate else 2)
    state, rewards = env.rollout(pulse)
    expected, first = pair_fidelity(pulse, levels, rate), pair_fidelity([], levels, rate)
    whole = env.episode.objective(state.stored.values, {})["fidelity"]
    found = [env.info(state)["fidelity"], first + rewards.sum(), whole]
    np.testing.assert_allclose(found, expected, atol=1e-11)

    # An adapter keeps the whole map alone, as pickles of it always have.
    adapter = GymnasiumEnv(env, seed=0)
    adapter.reset()
    adapter.step(pulse[0])
    adapter = pickle.loads(pickle.dumps(adapter))
    last = [adapter.step(action)[-1] for action in pulse[1:]][-1]
    assert last["fidelity"] == pytest.approx(expected, abs=1e-7)
