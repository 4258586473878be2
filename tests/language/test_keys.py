"""What each key of a model and of a task means, on cases with a closed form."""

import numpy as np
import pytest
import yaml

import qenvs
from qenvs import robust
from qenvs.pulses import Pulse
from qenvs_gen.project import Project
from tests.language.specimens import (
    KEY,
    assert_close,
    assert_info,
    play,
    qubit,
    qubit_spec,
)
from tests.support import cli, write_spec

PARAMETERS = """
parameters:
  w: 1
  n: {default: 2, type: int, min: 1, max: 4}
  flip: {default: false, type: bool}
  axis: {default: z, choices: [x, z]}
  T1: {default: null, above: 0}
  g: {default: w / 4, min: -w, max: 2 * w, unit: MHz, spread: 0.1, description: A coupling.}
require:
  - {that: n < 4 or flip, message: Four need a flip.}
hamiltonian: u * q.x + (-g if flip else g) * n * (q.z if axis == "z" else q.x)
dissipators:
  - {operator: q.a, rate: 0 if T1 is None else 1 / T1}
"""


@pytest.fixture(scope="module")
def parametrised(tmp_path_factory):
    return qubit(tmp_path_factory.mktemp("parameters"), model=PARAMETERS)


@pytest.mark.parametrize(
    ("keywords", "first_row"),
    [
        ({}, [0.5, 0]),
        ({"w": 2.5}, [1.25, 0]),
        ({"w": 3, "g": 6}, [12, 0]),
        ({"n": 4, "flip": True}, [-1, 0]),
        ({"axis": "x", "g": -1}, [0, -2]),
    ],
)
def test_each_parameter_is_a_keyword(parametrised, keywords, first_row):
    assert_close(np.asarray(qenvs.make(parametrised, **keywords).model.drift())[0], first_row)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"n": 2.5}, "whole"),
        ({"n": 0}, "at least 1"),
        ({"n": 4}, "Four need a flip"),
        ({"flip": "false"}, "True or False"),
        ({"axis": "y"}, "cannot be 'y'"),
        ({"T1": 0}, "above 0"),
        ({"w": 3, "g": 6.1}, "at most 6"),
        ({"w": None}, "real number"),
    ],
)
def test_make_holds_keywords_to_their_declarations(parametrised, keywords, message):
    with pytest.raises(ValueError, match=message):
        qenvs.make(parametrised, **keywords)


def test_an_optional_rate_opens_the_model(parametrised):
    assert not qenvs.make(parametrised, T1=None).model.is_open
    (jump,) = qenvs.make(parametrised, T1=4).model.jump_ops()
    assert_close(np.asarray(jump), [[0, 0.5], [0, 0]])


def test_only_a_spread_makes_a_parameter_randomisable(parametrised):
    specs = qenvs.make(parametrised, w=2).model.parameter_specs()
    assert specs == {"g": qenvs.models.ParameterSpec("MHz", (-2, 4), 0.1)}


def test_a_task_builds_on_a_model_of_its_project(tmp_path):
    spec = qubit_spec(
        """
        description: Prose.
        references: [A paper.]
        with: {w: 8, axis: x}
        parameters: {angle: {default: g / 4}}
        let: {start: cos(angle) * ket(0) + sin(angle) * ket(1)}
        initial_state: start
        """,
        PARAMETERS,
    )
    units = {"time": "us", "energy": "rad/us"}
    model = {"spec": 1, "name": "Own-v0", "description": "A qubit.", "units": units}
    write_spec(tmp_path, "models/Own-v0.yaml", yaml.dump(model | spec["model"], sort_keys=False))
    task = {"spec": 1, "id": "language/Own-v0"} | spec | {"model": "Own-v0"}
    write_spec(tmp_path, "tasks/language/Own-v0.yaml", yaml.dump(task, sort_keys=False))
    assert cli("build", *folders(tmp_path)).exit_code == 0
    Project(tmp_path / "specs", tmp_path / "out").register()
    entry = qenvs.registry["language/Own-v0"]
    assert (entry.description, list(entry.references)) == ("Prose.", ["A paper."])
    assert dict(entry.units) == units
    for keywords, g in [({}, 2), ({"w": 4}, 1)]:
        made = qenvs.make(entry.id, **keywords).model
        assert_close(np.asarray(made.drift()), [[0, 2 * g], [2 * g, 0]])
        assert_close(np.asarray(made.initial_state()).ravel(), [np.cos(g / 4), np.sin(g / 4)])


def folders(root):
    return "--specs", root / "specs", "--out", root / "out"


def test_timing_is_visible_and_follows_make(tmp_path):
    task = """
        let: {area: action_bound * duration}
        dt: pi / 20
        quantities: {a: dt, b: horizon, c: duration, d: area}
        reference_pulse: {u: 2 * action_bound * t / duration}
    """
    task_id = qubit(tmp_path, task)
    env = qenvs.make(task_id, horizon=4, dt=0.25, action_bound=8)
    assert_close([env.reset(KEY)[1].info[name] for name in "abcd"], [0.25, 4, 1, 8])
    assert_close(qenvs.registry[task_id].reference(env), [[2], [6], [8], [8]])
    assert_close(qenvs.make(task_id).dt, np.pi / 20)


def test_a_count_may_be_off_by_rounding_but_no_more(tmp_path):
    task_id = qubit(tmp_path, "{parameters: {T: 0.3}, dt: 0.1, horizon: T / dt}")
    assert qenvs.make(task_id).horizon == 3
    with pytest.raises(ValueError, match="whole number"):
        qenvs.make(task_id, T=0.3 + 1e-12)


def test_measured_names_hide_parameters_only_where_they_are_visible(tmp_path):
    model = "{parameters: {z: 2, half: 9}, hamiltonian: z * u * q.x / 4}"
    task = """
        let: {outer: z}
        quantities: {half: z / 2, both: half + outer + fidelity}
        reward: {step: half}
        stop_when: z < 0
        reference_pulse: {u: z}
    """
    task_id = qubit(tmp_path, task, model)
    env = qenvs.make(task_id)
    steps = play(env, qenvs.registry[task_id].reference(env))
    assert_close([step.reward for step in steps], [np.cos(1) / 2, np.cos(2) / 2, 0])
    assert [bool(step.done) for step in steps] == [False, True, True]
    assert_close(steps[0].info["both"], 2.5)


@pytest.mark.parametrize(
    ("task", "model", "name"),
    [
        ("{}", "let: {a: later, later: 1}", "later"),
        ("{}", "let: {f(x): f(x)}", "f"),
        ("{}", "let: {f(x): x * u}", "u"),
        ("{}", "let: {f(x): x * t}", "t"),
        ("let: {a: z}", "{}", "z"),
        ("reference_pulse: {u: fidelity}", "{}", "fidelity"),
        ("quantities: {a: later, later: z}", "{}", "later"),
        ("reward: {gain: u}", "{}", "u"),
        ("parameters: {own: 1}", "hamiltonian: own * u * q.x", "own"),
    ],
)
def test_a_name_is_not_visible_outside_its_scope(tmp_path, task, model, name):
    spec = {"spec": 1, "id": "language/Scope-v0"} | qubit_spec(task, model)
    write_spec(tmp_path, "tasks/language/Scope-v0.yaml", yaml.dump(spec, sort_keys=False))
    result = cli("check", *folders(tmp_path))
    assert result.exit_code == 1
    assert f"`{name}`" in result.output


def test_reward_parts_are_summed_over_the_applied_controls(tmp_path):
    task = """
        actions: {u: {values: [-1, 0.5, 3], lowpass: dt / log(2)}}
        reward: {gain: z, step: t * (u - previous.u), final: 10 * u + previous.u}
    """
    steps = play(qenvs.make(qubit(tmp_path, task)), [9, 0.1, -0.4])
    applied = np.array([1.5, 1, 0])
    z = np.cos(np.cumsum(applied) / 2)
    paid = np.diff([1, *z]) + [0.5 * 1.5, 1 * -0.5, 1.5 * -1 + 1]
    assert_close([step.reward for step in steps], paid)
    assert_close([s.observation[-2:] for s in steps], np.c_[[1 / 3, 2 / 3, 1], applied])


def test_controls_keep_their_order_and_their_own_limits(tmp_path):
    model = "{controls: [v, u], hamiltonian: (u + 10 * v) * q.x / 2}"
    env = qenvs.make(qubit(tmp_path, "actions: {u: {min: 3, max: 5}}", model))
    steps = play(env, [[-7, 0], [0.1, 9]])
    assert_close([step.info["y"] for step in steps], -np.sin([-8.5, -5.5]))


FAMILIES = """
systems: {s: {levels: 2, count: 2}}
hamiltonian: u * s[0].x
dissipators:
  - for: i in range(2)
    operator: s[i].a
    rate: i + 1
initial_state: ket(1)
observables:
  last: 7
  n{k}:
    for: k in range(2)
    operator: s[k].n
correlations:
  nn: s[0].n * s[1].n
"""


@pytest.mark.parametrize(
    ("chosen", "seen"),
    [(None, ["last", "n0", "n1"]), (["n1", "n0"], ["n1", "n0"]), ({"own": "2 * s[0].n"}, ["own"])],
)
def test_observables_choose_what_is_measured_but_not_what_is_reported(tmp_path, chosen, seen):
    task = {"observables": chosen, "observation": {"mode": "expectations"}}
    env = qenvs.make(qubit(tmp_path, task, FAMILIES))
    state, step = env.step(env.reset(KEY)[0], np.zeros(1))
    values = {"last": 7, "n0": np.exp(-0.5), "n1": np.exp(-1), "fidelity": np.exp(-1.5)}
    values |= {"own": 2 * np.exp(-0.5)} if "own" in seen else {}
    assert_close(step.observation, [*(values[name] for name in seen), 1 / 3])
    assert_info(env.info(state), **values)


def test_make_overrides_the_observation_of_the_spec(tmp_path):
    task_id = qubit(tmp_path, "observation: {mode: expectations, shots: 10}", FAMILIES)
    assert qenvs.make(task_id, observables=["n0"]).shots_per_step == 10
    assert qenvs.make(task_id, observation="state").observation_dim == 33
    (step,) = play(qenvs.make(task_id, observation="correlations", shots=None), [0])
    assert_close(step.observation, [7, *np.exp([-0.5, -1, -1.5]), 1 / 3])


@pytest.mark.parametrize(
    ("task", "metric"),
    [
        ("{reward: y, metric: z}", "z"),
        ("{reward: y}", "y"),
        ("{reward: {gain: y}}", "fidelity"),
        ("{reward: {final: ergotropy}, target: {battery: q.n}}", "energy"),
    ],
)
def test_the_metric_falls_back_in_order(tmp_path, task, metric):
    assert robust.performance_metric(qenvs.make(qubit(tmp_path, task))) == metric


def test_a_pulse_file_is_the_reference_and_a_check_can_fail(tmp_path):
    task = """
        reference_pulse: {file: pulse.json}
        checks:
          - {name: Reference, expect: {z: cos(1.25), fidelity: sin(0.625)^2}}
          - {name: Own, with: {w: 2}, pulse: {u: t}, expect: {z: cos(w * duration^2 / 2)}}
          - {name: Loose, expect: {z: cos(1.25) + 1e-4}, tolerance: 2e-4}
          - {name: Wrong, expect: {z: cos(1.25) + 2e-8}}
        noise: {controls: {offset: {normal: 0.5}}}
    """
    spec = qubit_spec(task, "{parameters: {w: 1}, hamiltonian: w * u * q.x / 2}")
    spec = {"spec": 1, "id": "language/File-v0"} | spec
    file = write_spec(tmp_path, "tasks/language/File-v0.yaml", yaml.dump(spec, sort_keys=False))
    Pulse.from_actions(np.array([[1], [-0.5], [2]]), 0.5).to_json(file.with_name("pulse.json"))
    assert cli("build", *folders(tmp_path)).exit_code == 0
    result = cli("test", *folders(tmp_path), "--property", "checks")
    assert result.exit_code == 1
    assert [name in result.output for name in ("Reference", "Own", "Loose", "Wrong")] == [
        *(False, False, False, True)
    ]


PAIR = """
systems: {q: {levels: 2}, c: {levels: 3}}
hamiltonian: u * c.n
initial_state: 0.6 * ket(0, 2) + 0.8 * ket(1, 0)
observables: {energy: 5, fidelity: 7}
"""


@pytest.mark.parametrize(
    ("target", "fidelity"),
    [
        ({"state": "unit(ket(0, 2) + ket(1, 0))"}, 0.98),
        ({"state": "ket(2, 0)", "of": ["c", "q"]}, 0.36),
        ({"state": "unit(ket(0) + ket(2))", "of": ["c"]}, 0.5),
        ({"state": "q.thermal(1)", "of": ["q"]}, (0.6 * 2**0.5 + 0.8) ** 2 / 3),
    ],
)
def test_a_state_target_replaces_an_observable_of_its_name(tmp_path, target, fidelity):
    info = qenvs.make(qubit(tmp_path, {"target": target}, PAIR)).reset(KEY)[1].info
    assert_info(info, energy=5, fidelity=fidelity)


@pytest.mark.parametrize(("of", "ergotropy"), [({}, 0.36), ({"of": ["q", "c"]}, 0.72)])
def test_a_battery_is_the_systems_of_its_operator_unless_listed(tmp_path, of, ergotropy):
    (step,) = play(qenvs.make(qubit(tmp_path, {"target": {"battery": "c.n"} | of}, PAIR)), [1])
    assert_info(step.info, fidelity=7, energy=0.72, ergotropy=ergotropy, power=1.44, purity=1)


@pytest.mark.parametrize(
    ("subspace", "up_to", "overlap", "kept"),
    [
        (None, None, abs(1 + np.exp(1j) * np.cos(0.5)), 1 + np.cos(0.5) ** 2),
        (None, "local_z", 1 + np.cos(0.5), 1 + np.cos(0.5) ** 2),
        (["ket(2)", "ket(1)"], None, 2 * np.cos(0.5), 2),
        ("[ket(2 - k) for k in range(2)]", None, 2 * np.cos(0.5), 2),
    ],
)
def test_a_gate_keeps_observables_of_its_names(tmp_path, subspace, up_to, overlap, kept):
    model = """
        systems: {q: {levels: 3}}
        hamiltonian: u * plus_hc(q.op(1, 2)) + 2 * q.proj(0)
        initial_state: ket(1)
        observables: {leakage: q.proj(2), fidelity: q.proj(1)}
    """
    target = {"gate": "gates.I", "subspace": subspace, "up_to": up_to}
    task = {"target": {key: value for key, value in target.items() if value}}
    task["quantities"] = {"apart": "state_leakage - leakage"}
    (step,) = play(qenvs.make(qubit(tmp_path, task, model)), [1])
    moved = np.sin(0.5) ** 2
    assert_info(
        step.info,
        fidelity=(kept + overlap**2) / 6,
        leakage=1 - kept / 2,
        state_leakage=moved,
        state_fidelity=1 - moved,
        apart=moved - 1 + kept / 2,
    )
