"""Circuits with known results, at sizes on both sides of what amplitudes hold."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml

import qenvs
from qenvs.engines.stabiliser.frames import Frames
from qenvs.engines.stabiliser.own_tableaux import OwnTableaux
from tests.support import built, some_slow

KEY = jax.random.key(0)


def spec(step, n=50, model=(), **rest):
    own = {
        "parameters": {"n": {"default": n, "type": "int"}},
        "systems": {"q": {"levels": 2, "count": "n"}},
        "let": {
            "h(i)": "(q[i].x + q[i].z) / sqrt(2)",
            "cnot(i, j)": "q[i].proj(0) + q[i].proj(1) * q[j].x",
        },
        "controls": ["u"],
        "initial_state": "ket(0)",
        "observables": {"z": "q[0].z", "x": "q[0].x", "all_x": "prod(q[i].x for i in range(n))"},
    }
    usual = {
        "horizon": 2,
        "actions": {"u": {"values": [0, 1]}},
        "reward": {"step": "z"},
        "observation": {"mode": "record"},
    }
    return {"model": own | dict(model), "step": yaml.safe_load(step)} | usual | rest


def batch(env, actions, count):
    def play(key):
        run = qenvs.unroll(env, jnp.array(actions, float), key)
        return run.outcomes | env.info(run.state) | {"rewards": run.rewards}

    return jax.tree.map(np.asarray, jax.jit(jax.vmap(play))(jax.random.split(KEY, count)))


@pytest.fixture(scope="module")
def ghz(tmp_path_factory):
    step = """
    - reset: q
    - {gate: h(0)}
    - {for: i in range(n - 1), gate: "cnot(i, i + 1)"}
    - {measure: "[-prod(q[i].x for i in range(n)), q[0].z][u]", as: first}
    - {measure: "[q[-1].proj(0), q[-1].proj(1)]", as: last, when: u == 1}
    - gate: "q[0].x if first < 0 and u == 1 else 1"
    """
    target = {"state": "stabilized([prod(q[i].x for i in range(n))] + pairs)"}
    let = {"pairs": "[q[i].z * q[i + 1].z for i in range(n - 1)]"}
    body = spec(step, let=let, target=target, trajectories=True)
    return built(tmp_path_factory.mktemp("ghz"), body)


@pytest.mark.parametrize("n", some_slow([17, 5, 12, 131], 4))
def test_a_spec_behaves_alike_at_every_size(ghz, n):
    env = qenvs.make(ghz, n=n)
    found = batch(env, [[1], [0]], 64)
    assert set(found["first"][:, 0]) == {-1, 1}
    np.testing.assert_array_equal(found["last"][:, 0], found["first"][:, 0] < 0)
    np.testing.assert_array_equal(found["first"][:, 1], -1)
    np.testing.assert_allclose(found["rewards"], [[1, 0]] * 64, atol=1e-12)
    np.testing.assert_allclose([found["fidelity"], found["all_x"]], 1)


def test_a_stage_that_never_acts_is_no_part_of_the_circuit(tmp_path):
    step = """
    - {reset: "q[0]", when: n < 10}
    - {gate: "expm(0.1j * q[0].x)", when: n < 10}
    - {measure: "q[0].x + q[1].z", as: never, when: n < 10}
    - {gate: "q[1].x", when: u}
    - {measure: "q[0].x", as: a}
    - {measure: "q[1].z", as: b}
    """
    found = batch(qenvs.make(built(tmp_path, spec(step))), [[1], [1]], 64)
    assert set(found["a"][:, 0]) == {-1, 1} and not found["never"].any()
    np.testing.assert_array_equal(found["a"].T, [found["x"]] * 2)
    np.testing.assert_array_equal(found["b"], [[-1, 1]] * 64)


def test_a_gate_needs_to_be_clifford_only_where_it_acts(tmp_path):
    step = """
    - gate: "expm(0.5j * pi * (step_index == 0) * h(0))"
    - {gate: "[[cnot(i, j) for j in range(2)] for i in range(2)][u][step_index]", when: u != step_index}
    """  # noqa: E501
    observables = {"z": "q[0].z", "xx": "q[0].x * q[1].x"}
    observables["ones"] = "sum(dm(q[i].ket(1)) for i in range(n))"
    env = qenvs.make(built(tmp_path, spec(step, model={"observables": observables})))
    infos = jax.vmap(lambda u: env.info(env.rollout(jnp.full((2, 1), u))[0]))(jnp.arange(2.0))
    np.testing.assert_allclose([infos["xx"], infos["ones"]], [[1, 0], [1, 0.5]], atol=1e-12)


@pytest.mark.parametrize(
    "step",
    some_slow(
        [
            '[{reset: "q[0]", to: "[ket(0), ket(1)][u]"}]',
            '[{gate: "[1, q[0].x][u]"}]',
            '[{gate: "[1, h(0)][u]"}]',
            '[{measure: "[q[0].z, q[0].x][u]", as: m}]',
            '[{channel: ["sqrt(1 - u / 2)", "sqrt(u / 2) * q[0].x"]}]',
        ],
        5,
    ),
)
def test_an_action_that_is_no_number_shows(tmp_path, step):
    env = qenvs.make(built(tmp_path, spec(step, n=20, trajectories=True)))
    pulses = jnp.array([[[0], [0]], [[jnp.nan], [0]], [[0], [jnp.nan]]])
    rewards = jax.vmap(lambda pulse: env.rollout(pulse)[1])(pulses)
    np.testing.assert_array_equal(rewards, [[1, 1], [np.nan, np.nan], [1, np.nan]])


@pytest.mark.slow
@pytest.mark.parametrize(("when", "engine"), [("True", Frames), ("u < 2", OwnTableaux)])
def test_episodes_of_a_batch_may_be_at_different_steps(tmp_path, float32, when, engine):
    step = f"""
    - {{gate: h(0), when: step_index != 1 and {when}}}
    - {{gate: "[1, q[0].y][u]"}}
    - {{evolve: 0.5}}
    - {{measure: "[q[0].x, q[0].x, q[0].z][step_index]", as: m}}
    """
    env = qenvs.make(built(tmp_path, spec(step, horizon=3, stop_when="m < 0")))
    assert isinstance(env.planned.engine, engine)
    states = [env.reset(KEY)[0]]
    for _ in range(2):
        states.append(env.step(states[-1], jnp.zeros(1))[0])
    states = jax.tree.map(lambda *each: jnp.stack(each), *states)
    step = jax.jit(jax.vmap(jax.vmap(env.step, (0, None)), (None, 0)))
    read = jax.vmap(jax.vmap(env.info))
    after, seen = step(states, jnp.array([[0.0], [1.0]]))
    np.testing.assert_array_equal(env.outcomes(after)["m"], [[1, 1, 1], [-1, -1, -1]])
    np.testing.assert_array_equal(read(after)["x"], [[1, 1, 0], [-1, -1, 0]])
    np.testing.assert_array_equal(seen.done, [[False, False, True], [True] * 3])
    later, _ = jax.vmap(jax.vmap(env.step))(after, jnp.ones((2, 3, 1)))
    np.testing.assert_array_equal(read(later)["x"], [[-1, 0, 0], [-1, -1, 0]])
    np.testing.assert_array_equal(later.t, [[1, 1.5, 1.5], [0.5, 1, 1.5]])
    assert seen.reward.dtype == np.float32


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    step = """
    - {for: i in range(n), gate: "q[i].x", when: "flip[i] == 1"}
    - {for: i in range(n), measure: "q[i].n", as: "s{i}"}
    - {for: i in range(n), gate: "[1, q[i].x][s[i]]", when: i % 2 == 0}
    - set: {seen: seen + s}
    """
    body = spec(
        step,
        model={"controls": [{"name": "flip", "count": "n"}]},
        actions={"flip": {"values": [0, 1]}},
        variables={"seen": {"start": "0 * linspace(0, 1, n)"}},
        reward={"step": "sum(s) + s1"},
        target={"state": "tensor(q[0].ket(0), q[1].ket(1))", "of": ["q[0]", "q[1]"]},
        reference_policy={"actions": {"flip": "1 - s"}},
    )
    return built(tmp_path_factory.mktemp("family"), body)


def test_families_of_controls_and_outcomes(family):
    def size(env):
        step = jax.jit(env.step).lower(jax.eval_shape(env.reset, KEY)[0], jnp.zeros(env.action_dim))
        return len(step.as_text().splitlines())

    env = qenvs.make(family, n=400)
    assert isinstance(env.planned.engine, Frames)
    assert size(env) < 1.2 * size(qenvs.make(family, n=100))
    flips = np.random.default_rng(0).integers(2, size=(2, 400))
    flips[:, 1] = 1, 0
    read = np.array([flips[0], flips[1] ^ flips[0] * (np.arange(400) % 2)])
    state, rewards = env.rollout(1.0 * flips)
    np.testing.assert_array_equal(rewards, read.sum(axis=1) + 1)
    np.testing.assert_array_equal(state.variables["seen"], read.sum(axis=0))
    assert env.info(state)["fidelity"] == 1


@pytest.mark.slow
def test_a_policy_a_pickle_and_a_replaced_environment(family):
    env = qenvs.make(family, n=20)
    policy = qenvs.registry[family].reference_policy(env)
    run = qenvs.unroll(env, policy, KEY)
    np.testing.assert_array_equal(run.rewards, [21, 11])
    copy, state = pickle.loads(pickle.dumps((env, env.reset(KEY)[0])))
    assert copy.step(state, jnp.ones(20))[1].reward == 21
    longer = dataclasses.replace(env.unwrapped, horizon=3)
    np.testing.assert_array_equal(longer.rollout(jnp.ones((3, 20)))[1], [21, 10, 21])
    with pytest.raises(ValueError, match="no amplitudes"):
        run.state.qstate  # noqa: B018


@pytest.mark.slow
def test_an_impossible_record_replays_as_on_amplitudes(tmp_path):
    step = """
    - {measure: "q[0].x", as: a}
    - {measure: "q[0].x", as: b, when: u == 0}
    - {gate: "q[0].z", when: b < 0}
    """
    task = built(tmp_path, spec(step, n=6, horizon=1, reward={"step": "x + 2 * b"}))
    records = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1], [1, 0.5], [np.nan, 1]])

    def replayed(env):
        def replay(record):
            outcomes = {"a": record[:1], "b": record[1:]}
            state, rewards = env.rollout(jnp.zeros((1, 1)), outcomes=outcomes)
            return env.log_probability(state), rewards[0]

        return jax.vmap(replay)(records)

    logarithms, rewards = replayed(qenvs.make(task))
    np.testing.assert_allclose(np.exp(logarithms), [0.5, 0.5, 0, 0, 0, np.nan])
    np.testing.assert_allclose(rewards, replayed(qenvs.make(task, observation="state"))[1])


@pytest.mark.slow
@pytest.mark.parametrize("gate", ["1", "h(1) if m > 0 else 1"])
def test_the_gradient_through_chances(tmp_path, gate):
    step = f"""
    - channel: [sqrt(1 - u), "sqrt(u / 2) * q[0].x", "sqrt(u / 2) * q[0].z"]
    - channel: [cos(u), "sin(u) * q[0].y"]
    - {{measure: "q[0].z", as: m, readout_error: u^2}}
    - {{gate: "{gate}"}}
    """
    body = spec(step, horizon=1, actions={"u": {"min": 0, "max": 0.7}}, trajectories=True)
    env = qenvs.make(built(tmp_path, body | {"reward": {"step": "m"}}))
    exact = jax.value_and_grad(lambda u: (1 - u) * jnp.cos(2 * u) * (1 - 2 * u**2))(0.3)
    estimate = jax.value_and_grad(lambda u, k: qenvs.expected_return(env, u.reshape(1, 1), k, 512))
    found = np.array(jax.jit(jax.vmap(estimate))(jnp.full(64, 0.3), jax.random.split(KEY, 64)))
    errors = found.std(axis=1) / 8
    assert (abs(found.mean(axis=1) - np.array(exact)) < 5 * errors).all() and errors.max() < 0.03


@pytest.mark.slow
def test_draws_and_noise_reach_chances_and_observables(tmp_path):
    step = """
    - {for: i in range(n), channel: [sqrt(1 - p * side), "sqrt(p * side) * q[i].x"], when: u == 0}
    """
    model = {
        "parameters": {"n": {"default": 100, "type": "int"}, "p": {"default": 0.2, "spread": 0.1}},
        "random": {"side": {"choice": [0, 1]}},
        "observables": {"z": "(1 + side) * sum(q[i].z for i in range(n)) / n"},
    }
    noise = {"parameters": {"p": {"uniform": 0.15}}}
    env = qenvs.make(built(tmp_path, spec(step, model=model, noise=noise, trajectories=True)))

    def play(key):
        state, rewards = env.rollout(jnp.arange(2.0)[:, None], key)
        return rewards[1], env.draws(state)["side"], 0.2 + state.unwrapped.offsets["p"]

    z, side, p = map(np.asarray, jax.vmap(play)(jax.random.split(KEY, 1000)))
    np.testing.assert_allclose(z[side == 0], 1)
    scores = ((z / 2 - 1 + 2 * p) / (2 * np.sqrt(p * (1 - p) / 100)))[side == 1]
    assert abs(scores.mean()) < 0.2 and abs(scores.std() - 1) < 0.15


@pytest.mark.parametrize("to", some_slow(["ket(0)", "eigenstate(a[k].x, 1)"], 2))
def test_a_long_memory_with_ancillas_shares_its_tableau(tmp_path, to):
    """A toric code of distance 3, whose checks are gathered by CNOTs."""
    step = f"""
    - {{for: k in range(9), reset: "a[k]", to: "{to}"}}
    - {{for: k in range(9), gate: "h(a[k])", when: {to == "ket(0)"}}}
    - reset: b
    - {{gate: "q[0].y", when: u}}
    - {{for: m in range(36), gate: "cnot(a[m // 4], q[star(m // 4)[m % 4]])"}}
    - {{for: m in range(36), gate: "cnot(q[face(m // 4)[m % 4]], b[m // 4])"}}
    - {{for: k in range(9), gate: "h(a[k])"}}
    - {{for: k in range(9), measure: "a[k].z", as: "x{{k}}"}}
    - {{for: k in range(9), measure: "b[k].z", as: "z{{k}}"}}
    """
    sizes = {"q": 18, "a": 9, "b": 9}
    model = {
        "parameters": {},
        "systems": {name: {"levels": 2, "count": count} for name, count in sizes.items()},
        "let": {
            "h(s)": "(s.x + s.z) / sqrt(2)",
            "cnot(c, s)": "c.proj(0) + c.proj(1) * s.x",
            "at(k, r, c)": "(k // 3 + r) % 3 * 3 + (k + c) % 3",
            "star(k)": "[k, at(k, 0, -1), 9 + k, 9 + at(k, -1, 0)]",
            "face(k)": "[k, at(k, 1, 0), 9 + k, 9 + at(k, 0, 1)]",
        },
        "initial_state": "ket(0, 0, 0)",
        "observables": {},
    }
    body = spec(step, model=model, horizon=1000, reward={"step": "sum(z)"}, trajectories=True)
    env = qenvs.make(built(tmp_path, body))
    assert isinstance(env.planned.engine, Frames) and env.planned.engine.storage.count < 20
    found = batch(env, np.arange(1000)[:, None] == 700, 32)
    np.testing.assert_array_equal(found["rewards"], [[9] * 700 + [5] * 300] * 32)
    assert set(found["x0"][:, 0]) == {-1, 1}
    np.testing.assert_array_equal(found["x0"] * found["x0"][:, :1], [[1] * 700 + [-1] * 300] * 32)
