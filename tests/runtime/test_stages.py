"""The stages of a step, against dense matrices."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from qenvs.distributions import Normal
from qenvs.wrappers import ControlErrors, ParameterRandomization
from tests.oracle import X, Y, Z, density, integrate, kron, lowering
from tests.support import built

KEY = jax.random.key(3)
ONE, N = np.eye(2), np.diag([0.0, 1])


def qubit(folder, step, model="", rest="reward: {final: z}", horizon=3, **arguments):
    text = f"""
    model:
      parameters: {{gap: {{default: 0.7, spread: 0.1}}}}
      systems: {{q: {{levels: 2}}}}
      controls: [u]
      initial_state: ket(0)
      observables: {{z: q.z}}
      {model}
    step: {step}
    horizon: {horizon}
    action_bound: 4
    {rest}
    """
    return qenvs.make(built(folder, text), **arguments)


def state_of(state):
    return density(np.asarray(state.qstate.to_jax()))


def sandwiched(operators, rho, weights=None):
    weights = np.ones(len(operators)) if weights is None else weights
    return sum(w * k @ rho @ k.conj().T for w, k in zip(weights, operators, strict=True))


def projectors(observable):
    levels, vectors = np.linalg.eigh(observable)
    distinct = np.unique(levels.round(9))
    return distinct, [density_of(vectors[:, abs(levels - value) < 1e-8]) for value in distinct]


def density_of(columns):
    return columns @ columns.conj().T


def weak(observable, reading, noise):
    shifted = reading * np.eye(len(observable)) - observable
    return (2 * np.pi * noise**2) ** -0.25 * expm(-shifted @ shifted / (4 * noise**2))


EVERY_STAGE = """
model:
  parameters: {lossy: false, levels: {default: 3, type: int}}
  systems: {c: {levels: levels}, q: {levels: 2}}
  controls: [u, wait]
  hamiltonian: cos(2 * t) * (c.a + c.adag) * q.z + u * q.x
  dissipators: [{operator: c.a, rate: (0.2 + 0.1 * t) if lossy else 0}]
  initial_state: ket(0, 0)
  observables: {n: c.n}
step:
  - gate: expm(u * (c.adag - c.a) + 1j * q.y)
  - evolve: wait
  - {measure: q.x * c.n, as: a, readout_error: 0.1 if lossy else 0}
  - {gate: q.y, when: a > 0}
  - {evolve: 0.25, when: step_index != 1}
  - {measure: cos(t) * q.z + sin(t) * q.x, as: b}
  - {measure: c.a + c.adag, noise: 0.8 + 0.1 * b, as: r}
  - measure: ["cos(r * c.n + u)", "q.x * sin(r * c.n + u)"]
    as: k
    readout_error: "[[0.9, 0.1], [0.3, 0.7]] if lossy else 0"
  - {channel: ["sqrt(0.75)", "0.5 * [q.x, q.z][k]"], when: lossy}
  - {reset: q, to: cos(u) * q.ket(0) + sin(u) * q.ket(1), when: lossy and step_index == 1}
horizon: 3
actions: {u: {min: -2, max: 2}, wait: {min: 0, max: 1}}
quantities: {mixing: entropy(c), pure: purity(q)}
reward: {step: n - previous.n + r * step_index}
"""


def every_stage(actions, record, lossy, levels):
    a, unit = kron(lowering(levels), ONE), np.eye(2 * levels)
    n, (x, y, z) = a.T @ a, (kron(np.eye(levels), pauli) for pauli in (X, Y, Z))
    rho, t, rewards = density(unit[0]), 0.0, []

    def evolved(rho, t0, length):
        if not length:
            return rho
        size = np.trace(rho).real
        hamiltonian = lambda _, t: np.cos(2 * (t0 + t)) * (a + a.T) @ z + u * x  # noqa: E731
        jumps = lambda _, t: [np.sqrt(lossy * (0.2 + 0.1 * (t0 + t))) * a]  # noqa: E731
        return size * integrate(hamiltonian, rho / size, [0], length, jumps)

    for step, (u, wait) in enumerate(actions):
        first, b, r, k = (float(record[name][step]) for name in "abrk")
        before = np.trace(n @ rho).real / np.trace(rho).real
        rho = evolved(sandwiched([expm(u * (a.T - a) + 1j * y)], rho), t, wait)
        values, parts = projectors(x @ n)
        error = 0.1 * lossy
        rho = sandwiched(parts, rho, np.where(values == first, 1 - error, error / (len(parts) - 1)))
        rho, t = sandwiched([y if first > 0 else unit], rho), t + wait
        rho, t = evolved(rho, t, 0.25 * (step != 1)), t + 0.25 * (step != 1)
        rho = sandwiched([(unit + b * (np.cos(t) * z + np.sin(t) * x)) / 2], rho)
        rho = sandwiched([weak(a + a.T, r, 0.8 + 0.1 * b)], rho)
        angles = r * n.diagonal() + u
        confusion = np.array([[0.9, 0.1], [0.3, 0.7]]) if lossy else ONE
        kraus = [np.diag(np.cos(angles)), x @ np.diag(np.sin(angles))]
        rho = sandwiched(kraus, rho, confusion[:, int(k)])
        if lossy:
            rho = sandwiched([unit, [x, z][int(k)]], rho, [0.75, 0.25])
        if lossy and step == 1:
            rest = np.einsum("iaja->ij", rho.reshape(levels, 2, levels, 2))
            rho = kron(rest, density([np.cos(u), np.sin(u)]))
        rewards.append(np.trace(n @ rho).real / np.trace(rho).real - before + r * step)
    return rho / np.trace(rho), np.log(np.trace(rho).real), rewards, t


@pytest.mark.parametrize(
    ("lossy", "levels"), [(False, 3), (True, 3), pytest.param(True, 9, marks=pytest.mark.slow)]
)
def test_every_kind_of_stage_in_one_step(tmp_path, lossy, levels):
    env = qenvs.make(built(tmp_path, EVERY_STAGE), lossy=lossy, levels=levels)
    actions = np.array([[0.7, 0.4], [-1.1, 0.0], [0.3, 1.0]])
    played = qenvs.unroll(env, actions, KEY)
    rho, logarithm, rewards, t = every_stage(actions, played.outcomes, lossy, levels)
    assert played.state.qstate.shape[1] == (2 * levels if lossy else 1)
    np.testing.assert_allclose(state_of(played.state), rho, atol=1e-8)
    np.testing.assert_allclose(played.rewards, rewards, atol=1e-8)
    assert env.log_probability(played.state) == pytest.approx(logarithm, abs=1e-8)
    assert played.state.t == pytest.approx(t)
    parts = rho.reshape(levels, 2, levels, 2)
    weights = np.linalg.eigvalsh(np.einsum("iaja->ij", parts)).clip(1e-300)
    info, of_qubit = env.info(played.state), np.einsum("aiaj->ij", parts)
    assert info["mixing"] == pytest.approx(-weights @ np.log(weights), abs=1e-7)
    assert info["pure"] == pytest.approx(np.trace(of_qubit @ of_qubit).real, abs=1e-8)


TURN_AND_LOOK = "[{gate: expm(-0.5j * u * q.y)}, {measure: q.z, as: m}]"


def test_a_replay_has_the_born_probability_and_its_slope(tmp_path):
    env = qubit(tmp_path, TURN_AND_LOOK)

    def logarithm(angles, readings):
        return env.log_probability(env.rollout(angles[:, None], outcomes={"m": readings})[0])

    angles = np.array([0.4, 1.3, 2.0])
    value, slope = jax.value_and_grad(logarithm)(angles, np.array([1, -1, -1]))
    stay, flip = np.cos(angles / 2) ** 2, np.sin(angles / 2) ** 2
    assert value == pytest.approx(np.log(stay[0] * flip[1] * stay[2]))
    np.testing.assert_allclose(slope, [-np.tan(0.2), 1 / np.tan(0.65), -np.tan(1.0)])
    assert logarithm(np.array([np.pi, 0, 0]), np.ones(3)) == -np.inf
    assert logarithm(angles, np.array([1, 0, 1])) == -np.inf
    assert np.isnan(logarithm(angles, np.array([1, np.nan, 1])))
    state, rewards = env.rollout(np.zeros((3, 1)), outcomes={"m": -np.ones(3)})
    assert np.isfinite(rewards).all() and np.trace(state_of(state)) == pytest.approx(1)


def test_a_bad_record_is_refused(tmp_path):
    env, pulse = qubit(tmp_path, TURN_AND_LOOK), np.zeros((3, 1))
    for record, cause in [
        ({"m": [1, 1]}, r"record of m must have shape \(3,\)"),
        ({"n": [1, 1, 1]}, "no measurement 'n'"),
        ({}, "lacks m"),
    ]:
        with pytest.raises(ValueError, match=cause):
            env.rollout(pulse, outcomes=record)


def test_a_skipped_measurement_reads_zero_and_its_entry_is_ignored(tmp_path):
    step = "[{gate: expm(-0.5j * u * q.y)}, {measure: q.z, noise: 1, as: m, when: step_index == 1}]"
    env = qubit(tmp_path, step, rest="reward: {step: m}")
    state, rewards = env.rollout(np.zeros((3, 1)), outcomes={"m": [np.nan, 40.0, 5.0]})
    np.testing.assert_array_equal(rewards, [0, 40, 0])
    assert env.log_probability(state) == pytest.approx(-(39**2) / 2 - np.log(2 * np.pi) / 2)


def test_a_record_shows_late_outcomes_beside_prompt_commands(tmp_path):
    rest = "reward: {final: z}\n    actions: {u: {values: [0, pi]}}"
    task = qubit(tmp_path, TURN_AND_LOOK, rest=rest, horizon=4)
    env = qenvs.wrappers.ObservationModel(
        ControlErrors(task, offset=Normal(0.01)), "record", history=2, delay=1
    )
    played = qenvs.unroll(pickle.loads(pickle.dumps(env)), np.array([[9], [0.1], [3], [0]]), KEY)
    assert env.observation_names == ("m", "u", "m[-1]", "u[-1]", "t/T")
    expected = [
        [0, 0, 0, 0, 0],
        [0, np.pi, 0, 0, 0.25],
        [-1, 0, 0, np.pi, 0.5],
        [-1, np.pi, -1, 0, 0.75],
        [1, 0, -1, np.pi, 1],
    ]
    np.testing.assert_allclose(played.observations, expected)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"observation": "expectations", "shots": 10}, "shots repeat an experiment"),
        ({"reward_shots": 10}, "reward_shots repeat an experiment"),
        ({"history": 2}, 'history needs observation="record"'),
        ({"observation": "record", "history": 0}, "at least 1"),
        ({"observation": "record", "history": 10**9}, "history has"),
        ({"observation": "record", "delay": -1}, "at least 0"),
        ({"tolerance": 0}, "above 0"),
    ],
)
def test_bad_options_are_refused(tmp_path, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        qubit(tmp_path, TURN_AND_LOOK, **arguments)


def test_outcomes_end_with_the_episode(tmp_path):
    env = qubit(tmp_path, TURN_AND_LOOK, rest="reward: {step: m}\n    stop_when: m < 0")
    played = qenvs.unroll(env, np.array([[0], [np.pi], [np.pi]]), KEY)
    np.testing.assert_array_equal(played.outcomes["m"], [1, -1, 0])
    assert env.outcomes(played.state) == {"m": -1}
    assert env.log_probability(played.state) == pytest.approx(0, abs=1e-14)


def test_a_drawn_parameter_moves_the_eigenvalues(tmp_path):
    task = qubit(tmp_path, "[{gate: expm(-0.5j * u * q.y)}, {measure: gap * q.x, as: m}]")
    env = ParameterRandomization(task, {"gap": Normal(0.05)})
    played = qenvs.unroll(env, np.array([[np.pi / 2], [np.pi], [0]]), KEY)
    gap = 0.7 + played.state.offsets["gap"]
    np.testing.assert_allclose(played.outcomes["m"], [gap, -gap, -gap], atol=1e-9)


def test_a_gate_target_takes_gates_and_channels(tmp_path):
    step = "[{gate: expm(-0.5j * u * q.x)}, {channel: [sqrt(0.9), sqrt(0.1) * q.z]}]"
    env = qubit(tmp_path, step, rest="target: {gate: gates.X}\n    reward: fidelity", horizon=1)
    state, _ = env.rollout(np.array([[np.pi]]))
    assert env.info(state)["fidelity"] == pytest.approx((1 + 2 * 0.9) / 3)


def test_a_wait_has_a_gradient_in_float32(tmp_path, float32):
    env = qubit(tmp_path, "[{evolve: abs(u)}]", model="hamiltonian: gap * q.x / 2", horizon=2)
    slope = jax.grad(lambda pulse: env.rollout(pulse)[1].sum())(jnp.array([[0.5], [1.5]]))
    np.testing.assert_allclose(slope, np.full((2, 1), -0.7 * np.sin(1.4)), atol=1e-5)


def test_a_current_is_the_mean_over_all_the_time_that_passed(tmp_path):
    monitor = "dissipators: [{operator: q.z, rate: 2.25, monitor: homodyne, as: y}]"
    step = "[{evolve: abs(u)}, {evolve: 0.5, when: u > 0}]"
    env = qubit(tmp_path, step, model=monitor, horizon=3)
    pulse, keys = np.array([[1.5], [0], [-0.25]]), jax.random.split(KEY, 20_000)
    currents = np.asarray(jax.vmap(lambda key: qenvs.unroll(env, pulse, key).outcomes["y"])(keys))
    assert (currents[:, 1] == 0).all()
    standard = (currents[:, [0, 2]] - 2 * 1.5) * np.sqrt([2.0, 0.25])
    np.testing.assert_allclose(standard.mean(axis=0), 0, atol=5 / np.sqrt(20_000))
    np.testing.assert_allclose(standard.var(axis=0), 1, atol=5 * np.sqrt(2 / 20_000))


def test_an_evolution_that_no_control_reaches_can_be_differentiated(tmp_path):
    step = "[{gate: expm(-0.5j * u * q.x)}, {evolve: 0.4}]"
    env = qubit(tmp_path, step, "hamiltonian: q.x / 2", horizon=1)
    slope = jax.grad(qenvs.expected_return, 1)(env, jnp.array([[0.3]]), KEY, 2)
    assert slope[0, 0] == pytest.approx(-np.sin(0.3 + 0.4), abs=1e-10)
