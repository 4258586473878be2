"""Parts of the language with each other, the wrappers, `robust.evaluate` and Gymnasium."""

import gymnasium
import jax
import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from qenvs import keys, robust
from qenvs.distributions import Uniform
from qenvs.support import limits
from qenvs.wrappers import GymnasiumEnv, ParameterRandomization
from tests import oracle
from tests.language.specimens import (
    KEY,
    assert_close,
    basis,
    coherent,
    normalised,
    projector,
    qubit,
    thermal,
)
from tests.oracle import X, Y, Z, kron


def uniform(key, half_width, shape=()):
    return half_width * np.asarray(jax.random.uniform(key, shape, minval=-1, maxval=1))


def warm(b):
    return normalised(expm(-b * X))


A = oracle.lowering(34)
DRAWN_STATES = {
    "tensor(c.coherent(b * exp(2j)), q.ket(1))": lambda b: kron(
        coherent(34, b * np.exp(2j)), basis(2, 1)
    ),
    "tensor(c.thermal(b), unit(q.ket(0) + 1j * q.ket(1)))": lambda b: kron(
        thermal(34, b), (np.eye(2) + Y) / 2
    ),
    # A state of one system among several is traced down, as it is without noise.
    "tensor(c.ket(0), gibbs(q.x, b))": lambda b: kron(projector(basis(34, 0)), warm(b)),
    "tensor(c.ket(1), unit(expm(-b * q.x)))": lambda b: kron(projector(basis(34, 1)), warm(b)),
    "tensor(c.coherent(b), q.thermal(b))": lambda b: kron(
        projector(coherent(34, b)), thermal(2, b)
    ),
    "expm(b * (c.adag - c.a)) * tensor(c.ket(0), eigenstate(q.x + b * q.z, 1))": lambda b: kron(
        expm(b * (A.T - A))[:, :1], normalised(np.array([[b + np.hypot(1, b)], [1]]))
    ),
    "ket(0, 1) if b > 1 else ket(2, 0)": lambda b: basis(68, 1 if b > 1 else 4),
}


@pytest.mark.parametrize("text", DRAWN_STATES)
def test_an_initial_state_follows_a_drawn_parameter(tmp_path, text):
    model = {
        "parameters": {"b": {"default": 1, "spread": 0.1}},
        "systems": {"c": {"levels": 34}, "q": {"levels": 2}},
        "initial_state": text,
    }
    task = "{target: {state: q.ket(0), of: [q]}, noise: {parameters: {b: {uniform: 0.5}}}}"
    observation = qenvs.make(qubit(tmp_path, task, model)).reset(KEY)[1].observation
    expected = DRAWN_STATES[text](1 + uniform(keys.parameter_key(KEY, "b"), 0.5)).ravel()
    assert_close(observation, [*expected.real, *expected.imag, 0])


def test_a_drawn_product_may_have_more_terms_than_an_operator(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "OPERATOR_TERMS", 5)
    model = """
        parameters: {b: {default: 1, spread: 0.1}}
        systems: {c: {levels: 3}, q: {levels: 2}}
        let: {turn: expm(1j * b * c.n)}
        initial_state: tensor(turn * dm(c.coherent(1)) * dag(turn), q.thermal(b))
        observables:
          both: tensor(c.thermal(b), q.thermal(2 * b))
    """
    task = "{target: {state: q.ket(0), of: [q]}, noise: {parameters: {b: {uniform: 0.5}}}}"
    first = qenvs.make(qubit(tmp_path, task, model)).reset(KEY)[1]
    b = 1 + uniform(keys.parameter_key(KEY, "b"), 0.5)
    state = kron(projector(coherent(3, np.exp(1j * b))), thermal(2, b))
    assert_close(first.observation, [*state.real.ravel(), *state.imag.ravel(), 0])
    assert_close(first.info["both"], np.trace(state @ kron(thermal(3, b), thermal(2, 2 * b))))


def test_evaluate_plays_a_noisy_filtered_timed_task_to_its_early_end(tmp_path):
    model = """
        parameters: {w: {default: 1, spread: 0.1}}
        systems: {c: {levels: 3}, q: {levels: 2}}
        hamiltonian: u^2 * cos(w * t) * q.x / 2 + c.n
        initial_state: tensor(c.coherent(1), q.ket(0))
    """
    task = """
        target: {state: q.thermal(0.5), of: [q]}
        actions: {u: {values: [0, 1, 2], lowpass: dt / log(2)}}
        reward: {step: u - 2 * previous.u, final: z}
        stop_when: z < 0.97
        noise:
          parameters: {w: {uniform: 0.5}}
          controls: {offset: {uniform: 0.8}}
        observation: {mode: expectations, shots: 20}
    """
    with pytest.warns(UserWarning, match="point estimates"):
        result = robust.evaluate(
            qenvs.make(qubit(tmp_path, task, model)), np.full((3, 1), 1.4), KEY, n=8
        )
    lengths = set()
    for i in range(8):
        key = keys.episode_key(jax.random.fold_in(KEY, 0), i)
        w = 1 + uniform(keys.parameter_key(key, "w"), 0.5)
        offset = uniform(keys.calibration_key(key, keys.OFFSET), 0.8, (1,))[0]
        angle = u = drive = paid = 0
        for step in range(3):
            before, u, drive = u, (u + 1) / 2, (drive + 1 + offset) / 2  # 1.4 is rounded to 1
            angle += drive**2 * (np.sin(w * (step + 1) / 2) - np.sin(w * step / 2)) / w
            paid += u - 2 * before
            if np.cos(angle) < 0.97:
                break
        lengths.add(step)
        assert_close(result.values[i], 0.5 + np.cos(angle) / 4)
        assert_close(result.returns[i], paid + np.cos(angle))
    assert len(lengths) > 1


def test_gymnasium_drives_a_drawn_gate_up_to_local_z_by_indices(tmp_path):
    model = """
        parameters: {d: {default: 0.3, spread: 0.1}}
        controls: [u, phi]
        hamiltonian: plus_hc(u * exp(-1j * phi) * q.a) + d * q.z
    """
    task = """
        target: {gate: gates.X, up_to: local_z}
        actions:
          u: {values: [0, 3], lowpass: dt / log(2)}
          phi: {values: [0, pi / 2, pi]}
        reward: {final: fidelity}
        stop_when: t > 0.9
        observation: {mode: expectations}
    """
    made = qenvs.make(qubit(tmp_path, task, model))
    env = GymnasiumEnv(ParameterRandomization(made, {"d": Uniform(0.2)}, oracle=True), seed=1)
    assert env.action_space == gymnasium.spaces.MultiDiscrete([2, 3])
    d = 0.3 + 0.1 * env.reset()[0][-1]
    assert d != 0.3
    assert env.step(np.array([1, 0]))[1:3] == (0, False)
    observation, reward, ended, *_ = env.step(np.array([1, 1]))
    gate = expm(-0.5j * (2.25 * Y + d * Z)) @ expm(-0.5j * (1.5 * X + d * Z))
    assert ended and observation in env.observation_space
    assert_close(reward, (2 + 4 * abs(gate[0, 1]) ** 2) / 6)
    assert_close(observation[-3:-1], [2 / 3, 2.25])


def test_a_large_coherent_state_does_not_overflow(tmp_path):
    model = {"systems": {"q": {"levels": 5000}}, "hamiltonian": "u * q.n"}
    model |= {"initial_state": "q.coherent(60j)", "observables": {"n": "q.n / 3600"}}
    assert_close(qenvs.make(qubit(tmp_path, model=model)).reset(KEY)[1].info["n"], 1)


def test_a_coherent_state_has_a_gradient_in_its_amplitude(tmp_path):
    model = {"systems": {"q": {"levels": 30}}, "hamiltonian": "u * q.n", "observables": None}
    model |= {"parameters": {"b": 1}, "initial_state": "q.coherent(b)"}
    made = qenvs.make(qubit(tmp_path, model=model)).model
    slope = jax.grad(lambda b: made.with_parameters(b=b).initial_state().to_jax()[1, 0].real)
    alpha = np.array([0, 1, -1.3])
    assert_close(jax.jit(jax.vmap(slope))(alpha), (1 - alpha**2) * np.exp(-(alpha**2) / 2))
