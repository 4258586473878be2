"""Variables, arrays and families of controls, against values worked out in NumPy."""

import pickle

import jax
import numpy as np
import pytest

import qenvs
from qenvs import robust
from qenvs.distributions import Normal
from qenvs.wrappers import ParameterRandomization
from tests.language.specimens import KEY, assert_close, play, qubit, qubit_file
from tests.support import built, cli, write_spec

PULSE = np.array([[0.4], [-1.1], [0.7]])
LOOK = {"measure": "q.z", "as": "m"}


def made(folder, task, model="{}", **arguments):
    return qenvs.make(qubit(folder, task, model), **arguments)


def last(env, pulse=PULSE, **given):
    return env.rollout(pulse, **given)[0]


def test_assignments_run_in_order_and_are_clipped_after_each(tmp_path):
    task = """
    variables: {a: {start: 1, min: 0, max: 1.5}, b: {start: 0}, n: {start: 0}}
    step:
      - set: {a: a + u, b: b + a * (t + step_index)}
      - evolve: dt
      - {for: k in range(4), when: n < 2 * step_index + 1, set: {n: n + 5, b: b + k + t}}
      - set: {n: n - 4}
    quantities: {a: a, second: b}
    """
    env, (a, b, n) = made(tmp_path, task), (1, 0, 0)
    for index, ((u,), step) in enumerate(zip(PULSE + 0.3, play(env, PULSE + 0.3), strict=True)):
        a = np.clip(a + u, 0, 1.5)
        b += a * 1.5 * index
        for k in range(4):
            if n < 2 * index + 1:
                n, b = n + 5, b + k + 0.5 * (index + 1)
        n -= 4
        assert_close([step.info["a"], step.info["second"]], [a, b])
    assert step.info.keys() == {"z", "y", "fidelity", "a", "second"}


@pytest.mark.parametrize("shape", ["x", "x * cos(t)"])
def test_a_stage_sees_the_value_at_its_beginning(tmp_path, shape):
    model = {"variables": {"x": {"start": 0.3, "min": -1, "max": 1}}}
    model |= {"hamiltonian": f"{shape} * q.x / 2"}
    step = [{"gate": "expm(-0.5j * x * q.x)"}, {"set": {"x": "u"}}, {"gate": "expm(-1j * x * q.x)"}]
    env = made(tmp_path, {"step": [*step, {"evolve": "dt"}, {"set": {"x": "x / 2"}}]}, model)
    held = PULSE[:, 0].clip(-1, 1)
    areas = 0.5 if shape == "x" else np.diff(np.sin(np.arange(4) / 2))
    angle = 0.3 + held[:2].sum() / 2 + 2 * held.sum() + (held * areas).sum()
    assert_close(env.info(last(env))["z"], np.cos(angle))


def test_a_rate_and_a_time_read_variables(tmp_path):
    model = """
    variables: {warmth: {start: 0.1, min: 0, max: 2}}
    hamiltonian: 0
    dissipators: [{operator: q.a, rate: warmth}]
    initial_state: ket(1)
    """
    task = """
    variables: {wait: {start: "array([0, 0.2])", min: 0, max: 1}}
    step: [set: {warmth: 0.8 * warmth + u^2, wait: wait + u}, evolve: "wait[1]"]
    """
    env, warmth, wait, decay = made(tmp_path, task, model), 0.1, 0.2, 0
    for (u,) in PULSE:
        warmth, wait = min(0.8 * warmth + u**2, 2), np.clip(wait + u, 0, 1)
        decay += warmth * wait
    assert_close(env.info(last(env))["fidelity"], np.exp(-decay))


def test_each_entry_has_its_own_limits(tmp_path):
    model = """
    variables: {x: {start: "array([1, 0])", min: "array([0, -9])", max: "array([1, 9])"}}
    hamiltonian: x[1] * q.z
    dissipators: [{operator: q.a, rate: "x[0]"}]
    initial_state: ket(1)
    """
    env = made(tmp_path, """step: [set: {x: x + u}, evolve: "2 - x[0]"]""", model)
    rates = np.array([1, 0, 0.7])
    assert_close(env.info(last(env))["fidelity"], np.exp(-rates @ (2 - rates)))


def test_a_draw_chooses_from_an_array(tmp_path):
    task = """
    let: {grid: "linspace(0, 1, 5)"}
    random: {r: {choice: grid, weights: grid == 0.75}}
    """
    env = made(tmp_path, task)
    assert env.draws(env.reset(KEY)[0])["r"] == 0.75


def test_the_reward_and_the_early_end_see_both_values(tmp_path):
    task = """
    variables: {x: {start: 2}, v: {start: "array([1, 2])"}}
    step: [evolve: dt, set: {x: x + u, v: v * u}]
    reward: {gain: x^2, step: "previous.x + previous.v[1]", final: sum(v - previous.v)}
    stop_when: x < previous.x
    """
    env = made(tmp_path, task)
    state, rewards = env.rollout(PULSE)
    expected = [2.4**2 - 4 + 2 + 2, 1.3**2 - 2.4**2 + 2.4 + 0.8 + 1.2 * (-1.1 - 1), 0]
    assert_close(rewards, expected)
    assert_close(state.variables["x"], 1.3)  # an ended episode keeps it
    estimated = made(tmp_path, task, reward_shots=10).rollout(PULSE)[1]
    assert_close(estimated, expected)


def test_shown_variables_end_the_observation_in_every_mode(tmp_path):
    model = """
    parameters: {w: {default: 0, spread: 1}}
    hamiltonian: u * q.x + w * q.z
    variables: {first: {start: 7, shown: true}}
    """
    task = """
    random: {r: {choice: [3], shown: true}}
    variables: {v: {start: "array([r, 5])", shown: true}, hidden: {start: 0}, a: {start: 1, shown: true}}
    step: [evolve: dt, set: {v: v + u, hidden: w}]
    actions: {u: {lowpass: 1e-3}}
    reference_policy: {actions: {u: "v[1] / 10 - a + first / 70"}}
    """  # noqa: E501
    task_id = qubit(tmp_path, task, model)
    for mode in ("state", "expectations", "time", "record"):
        env = qenvs.make(task_id, observation=mode)
        assert env.observation_names[-6:] == ("filtered u", "r", "first", "v[0]", "v[1]", "a")
        assert_close(env.reset(KEY)[1].observation[-5:], [3, 7, 3, 5, 1])
    assert_close(play(env, PULSE)[0].observation[-6:], [0.4, 3, 7, 3.4, 5.4, 1])
    noisy = ParameterRandomization(qenvs.make(task_id), {"w": Normal(0.1)}, oracle=True)
    assert_close(noisy.reset(KEY)[1].observation[-5:], [3, 7, 3, 5, 1])
    episode = qenvs.unroll(env, qenvs.registry[task_id].reference_policy(env), KEY)
    assert_close(episode.actions[:, 0], [-0.4, -0.44, -0.484])


def test_make_holds_the_boundary(tmp_path):
    model = {"parameters": {"w": {"default": 1, "spread": 1}, "low": 0}}
    task = {"variables": {"x": {"start": 0, "min": "low", "shown": True}, "y": {"start": "w"}}}
    task["step"] = [{"evolve": "dt"}, LOOK, {"set": {"x": "m * y"}}]
    task_id = qubit(tmp_path, task, model)
    with pytest.raises(ValueError, match="holds outcomes back.*x reads the outcome m"):
        qenvs.make(task_id, observation="time")
    with pytest.raises(ValueError, match="A delay"):
        qenvs.make(task_id, observation="record", delay=1)
    with pytest.raises(ValueError, match="x reads w through y"):
        ParameterRandomization(qenvs.make(task_id, observation="record", delay=0), {"w": Normal(1)})
    with pytest.raises(ValueError, match="below its min"):
        qenvs.make(task_id, low=0.1)


def test_a_sweep_moves_a_parameter_as_noise_does(tmp_path):
    model = {"parameters": {name: {"default": 1, "spread": 1} for name in "vw"}}
    task = {"variables": {"x": {"start": "w", "shown": True}, "k": {"start": "v"}}}
    env = made(tmp_path, task | {"quantities": {"a": "k^2"}}, model)
    assert_close(robust.sweep(env, PULSE, {"v": (1, 3, 3)}, "a").values, [1, 4, 9])
    with pytest.raises(ValueError, match="x reads w"):
        robust.sweep(env, PULSE, {"w": (1, 3, 3)})


def test_the_build_warns_where_an_observable_hides_a_variable(tmp_path):
    variables = {"y": {"start": 1}, "z": {"start": 1}}
    qubit_file(tmp_path, {"variables": variables, "reward": {"step": "y + previous.y"}})
    result = cli("check", "--specs", tmp_path / "specs")
    assert result.exit_code == 0 and result.output.count("and not this variable") == 1
    assert "`y` is the entry of `info`" in result.output


def test_an_impossible_record_may_leave_nan(tmp_path):
    task = {"variables": {"x": {"start": 1, "min": 0}}, "reward": {"step": "u"}}
    env = made(tmp_path, task | {"step": [LOOK, {"set": {"x": "x * (1 + m) / (1 + m) / x"}}]})
    state = last(env, outcomes={"m": np.array([1, -1, 1])})
    assert np.isnan(state.variables["x"]) and env.log_probability(state) == -np.inf


@pytest.mark.parametrize("size", [5, 200])
def test_arrays_act_as_numpys_do(tmp_path, size):
    g, (u, v) = np.linspace(-0.9, 0.8, size), PULSE[1:, 0]
    x = (g + PULSE[0, 0] + u) + v
    expected = {
        "sum(x^2 / (2 + grid) - 3 * x % 0.7 + x // 0.3)":
            (x**2 / (2 + g) - 3 * x % 0.7 + x // 0.3).sum(),
        "min(x) + 2 * max(-x * grid) + max(grid)":
            x.min() + 2 * (-x * g).max() + 0.8,
        "sum(tanh(x) * sign(x) + 2^x + atan2(x, 1) + asin(grid))":
            (np.tanh(x) * np.sign(x) + 2**x + np.arctan(x) + np.arcsin(g)).sum(),
        "abs(sum(conj(exp(1j * x)) * sqrt(grid)) + 1j)":
            abs((np.exp(-1j * x) * np.sqrt(g + 0j)).sum() + 1j),
        "sum(max(x, 0) + (x > grid / 2))":
            (x.clip(0) + (x > g / 2)).sum(),
        "x[1] + (x * grid)[-1] + grid[2] + x[step_index] + grid[-step_index]":
            x[1] + x[-1] * 0.8 + g[2] + x[2] + g[-2],
        "sum(linspace(u, 1, n) * array([u] * (n - 1) + [2]))":
            np.linspace(v, 1, size) @ np.r_[[v] * (size - 1), 2],
        "sum(x if u > 0 else grid) + sum(0 * x + 1) + sum([x, grid][u < 0])":
            2 * x.sum() + size,
        "sum(k * k for k in grid) + sum([1] * 3) + x[counter - 1]":
            g @ g + 3 + x[2],
    }  # fmt: skip
    results = {f"r{k}": text for k, text in enumerate(expected)}
    task = {"let": {"n": size, "grid": "linspace(-0.9, 0.8, n)"}}
    task["variables"] = {"x": {"start": "grid"}} | {r: {"start": 0} for r in ["counter", *results]}
    task["step"] = [{"set": {"x": "x + u", "counter": "counter + 1"} | results}]
    found = last(made(tmp_path, task)).variables
    assert_close([found[name] for name in results], list(expected.values()))


@pytest.mark.parametrize("size", [3, 80])
@pytest.mark.parametrize("wave", ["1", "cos(k * t)"])
def test_a_hamiltonian_sums_over_arrays(tmp_path, size, wave):
    model = {"let": {"k": f"linspace(1, 3, {size})"}, "controls": [{"name": "u", "count": size}]}
    model["variables"] = {"x": {"start": "1 / k", "min": 0, "max": 1}}
    model["hamiltonian"] = f"sum(u * x * {wave}) / {size} * q.x / 2"
    env, k = made(tmp_path, "{}", model), np.linspace(1, 3, size)
    pulse = np.random.default_rng(0).uniform(0, 2, (3, size))
    areas = 0.5 if wave == "1" else np.diff(np.sin(np.outer(np.arange(4) / 2, k)), axis=0) / k
    fidelity = jax.vmap(lambda p: env.info(env.rollout(p)[0])["z"])(np.array([pulse, pulse]))
    assert_close(fidelity, [np.cos((pulse / k * areas).sum() / size)] * 2)


@pytest.mark.parametrize("count", [3, 70])
def test_a_family_and_a_tasks_own_controls(tmp_path, count):
    model = {"parameters": {"n": {"default": count, "type": "int"}}}
    model |= {"controls": [{"name": "p", "count": "n"}, "u"], "hamiltonian": "(u + p[0]) * q.x"}
    task = """
    controls: [guess, {name: k, count: 2}]
    actions: {p: {min: -1, max: 1}, p1: {max: 0.5}, p2: {values: [0, 3]}, k: {values: [0, 1]}}
    step: [{evolve: dt, when: guess < 9}]
    reward: {step: sum(p - previous.p / 2) + 10 * p1 + previous.p2 + guess * sum(k)}
    stop_when: k1 > k0
    reference_pulse: {p: "t * linspace(0, 1, n)", p1: -3, k: 1}
    reference_policy: {actions: {p: previous.p + 0.2, p2: 2, guess: 1, k: "array([1, 0])"}}
    observation: {mode: record}
    """
    task_id = qubit(tmp_path, task, model)
    env, entry = qenvs.make(task_id), qenvs.registry[task_id]
    names = (*(f"p{k}" for k in range(count)), "u", "guess", "k0", "k1")
    assert env.observation_names[:-1] == names
    assert_close(env.action_low, [-1, -1, 0, *[-1] * (count - 3), -2, -2, 0, 0])
    assert_close(env.action_high, [1, 0.5, 3, *[1] * (count - 3), 2, 2, 1, 1])
    paid = count - 2 + 0.5 + 3
    rewards = env.rollout(np.full((3, count + 4), 2.0))[1]
    assert_close(rewards, [paid + 5 + 4, *[paid / 2 + 5 + 3 + 4] * 2])
    ramp = np.linspace(0, 0.25, count)
    with pytest.warns(UserWarning, match="clipped: p1 to"):
        assert_close(entry.reference(env)[0], [0, -1, *ramp[2:], 0, 0, 1, 1])
    second = qenvs.unroll(env, entry.reference_policy(env), KEY).actions[1]
    assert_close(second, [0.4, 0.4, 3, *[0.4] * (count - 3), 0, 1, 1, 0])
    assert qenvs.make(task_id, n=4).action_dim == 8


def test_a_model_without_controls(tmp_path):
    task = {"controls": ["v"], "step": [{"gate": "expm(-0.5j * v * q.x)"}]}
    env = made(tmp_path, task, {"controls": None, "hamiltonian": None})
    assert_close(env.info(last(env, PULSE + 1))["z"], np.cos(3))


def test_a_shared_model_has_variables_and_families(tmp_path):
    text = """
    spec: 1
    name: Line-v0
    systems: {q: {levels: 2}}
    let: {n: 2}
    controls: [{name: u, count: n}]
    variables: {line: {start: 0, min: -1, max: 1}}
    hamiltonian: line * q.x / 2
    dissipators: [{for: i in range(n), operator: q.z, rate: 0, monitor: counting, as: "c{i}"}]
    initial_state: ket(0)
    """
    write_spec(tmp_path, "models/Line-v0.yaml", text)
    text = """
    spec: 1
    id: test/Line-v0
    model: Line-v0
    let: {n: 5}
    step: [set: {line: sum(u)}, evolve: 1]
    target: {state: ket(1)}
    horizon: 2
    action_bound: 1
    reward: {gain: fidelity, step: previous.line + previous.u1 + sum(c + 1)}
    """
    write_spec(tmp_path, "tasks/test/Line-v0.yaml", text)
    folders = ["--specs", tmp_path / "specs", "--out", tmp_path / "line_tasks"]
    assert cli("build", *folders).exit_code == 0
    assert "line: starts at 0, at least -1" in cli("show", "test/Line-v0", *folders).output
    env = qenvs.make("test/Line-v0")
    assert_close(env.rollout(np.array([[0.1, 0.2], [0.9, 0.9]]))[1].sum(), np.sin(0.65) ** 2 + 4.5)
    with pytest.raises(ValueError, match="reads the variable line"):
        env.model.hamiltonian([0, 0])


def test_the_outcomes_of_a_loop_are_an_array(tmp_path):
    model = """
    systems: {q: {levels: 2, count: 3}}
    hamiltonian: 0
    observables: {z: "q[2].z"}
    initial_state: ket([0, 1, 0])
    """
    task = """
    target: null
    step:
      - {for: i in range(3), measure: "q[i].z", as: "s{i}", when: "i == 0 or s[i - 1] != 0"}
      - {for: i in range(3), gate: "q[i].x", when: "s[i] > 0"}
    reward: {step: "sum(s * array([1, 10, 100])) + 0.5 * u"}
    observation: {mode: record}
    reference_policy: {actions: {u: sum(s)}}
    """
    task_id = qubit(tmp_path, task, model)
    env = qenvs.make(task_id)
    episode = qenvs.unroll(env, qenvs.registry[task_id].reference_policy(env), KEY)
    assert_close(episode.rewards, [91, -111 + 0.5, -111 - 1])


def test_a_specs_own_names_shadow_the_new_ones(tmp_path):
    model = {"parameters": {"array": 2, "s": 3, "p1": 5}, "let": {"linspace(a)": "7 * a"}}
    model |= {"controls": ["u", {"name": "p", "count": 2}], "observables": {"earlier": "q.n"}}
    task = {"variables": {"set": {"start": 11}, "Variable": {"start": 13}}}
    task["step"] = [{"for": "i in range(2)", "measure": "q.z", "as": "s{i}"}]
    task["reward"] = {
        "step": "linspace(array) + s + p1 + sum(p) + previous.set + Variable + earlier"
    }
    assert_close(made(tmp_path, task, model).rollout(np.ones((3, 3)))[1], [48] * 3)


def test_the_gradient_follows_a_variable(tmp_path):
    task = {
        "variables": {"x": {"start": "array([0] * 70)", "max": 1}},
        "reward": {"step": "sum(x)"},
    }
    env = made(tmp_path, task | {"step": [{"set": {"x": "x / 2 + u"}}]})
    slope = jax.grad(qenvs.expected_return, 1)(env, np.array([[0.4], [0.3], [1.5]]), KEY, 1)
    assert_close(slope[:, 0], [70 * 1.5, 70, 0])  # the last step is clipped


@pytest.mark.parametrize(
    ("changes", "is_refused"),
    [
        ({"reward": {"step": "v[0] > 0.5"}}, True),
        ({"reward": {"step": "previous.x == 1"}}, True),
        ({"stop_when": "x"}, True),
        ({"reward": {"step": "1 if v[1] else 0"}}, True),
        ({"reward": {"step": "sum(v) * (count == 2) + (count > 1)"}}, False),
    ],
)
def test_a_threshold_on_a_random_variable_that_moves_has_no_gradient(tmp_path, changes, is_refused):
    task = {"random": {"r": {"normal": 1}}, "step": [{"evolve": "dt"}]}
    task["variables"] = {"x": {"start": 0, "min": 0, "max": 1}, "v": {"start": "array([0, 0])"}}
    task["variables"]["count"] = {"start": 0}
    task["step"].append({"set": {"v": "v + x", "x": "u + r", "count": "count + 1"}})
    env = made(tmp_path, task | changes)
    gradient = jax.grad(lambda pulse: qenvs.expected_return(env, pulse, KEY, 2))
    if is_refused:
        with pytest.raises(ValueError, match="has a threshold on"):
            jax.eval_shape(gradient, PULSE)
    else:
        jax.eval_shape(gradient, PULSE)


def test_float32_holds_a_variable_of_an_extreme_size(tmp_path, float32):
    task = {"variables": {"x": {"start": "linspace(1e-25, 2e-25, 100)", "min": 0, "max": 1e-24}}}
    task |= {"step": [{"evolve": "dt"}, {"set": {"x": "x + 1e-26 * u"}}]}
    env = made(tmp_path, task | {"quantities": {"a": "sum(x^2) * 1e50 + x[3]^2 / 1e-50"}})
    x = np.linspace(1, 2, 100) + 0.1 * (PULSE + 1).sum()
    assert env.info(last(env, PULSE + 1))["a"] == pytest.approx(x @ x + x[3] ** 2, rel=1e-5)


def test_an_environment_and_its_state_are_pickled():
    env = qenvs.make("sensing/Bayes-v0", points=100)
    state = env.step(env.reset(KEY)[0], np.array([2.0]))[0]
    copied, held = pickle.loads(pickle.dumps((env, state)))
    one, other = (e.step(s, np.array([5.0]))[1] for e, s in ((env, state), (copied, held)))
    assert_close(one.observation, other.observation)
    policy = pickle.loads(pickle.dumps(qenvs.registry["sensing/Bayes-v0"].reference_policy(env)))
    assert_close(policy(policy.start(), one.observation, None)[1], one.observation[-1] ** -0.5)


def test_a_program_does_not_grow_with_an_array():
    def equations(points):
        env = qenvs.make("sensing/Bayes-v0", points=points)
        return str(jax.make_jaxpr(env.rollout)(np.ones((20, 1)))).count(" = ")

    assert equations(100) == equations(999_998)


def test_the_largest_variable_and_family(tmp_path):
    task_id = built(
        tmp_path,
        """
        model:
          units: {time: ns, energy: rad/ns}
          systems: {q: {levels: 2}}
          controls: [{name: u, count: 4096}]
          hamiltonian: sum(u) / 4096 * q.x
          initial_state: ket(0)
        variables: {x: {start: "array([1] * 10^6)"}}
        step: [evolve: 1, set: {x: x * max(u)}]
        target: {state: ket(1)}
        horizon: 2
        action_bound: 1
        reward: {gain: fidelity, final: sum(x) / 10^6}
        reference_pulse: {u: "linspace(0, 0.5, 4096)"}
        """,
    )
    env = qenvs.make(task_id)
    assert_close(
        env.rollout(qenvs.registry[task_id].reference(env))[1].sum(), np.sin(0.5) ** 2 + 0.25
    )
