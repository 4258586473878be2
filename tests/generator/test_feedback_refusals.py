"""Faults of stages, monitors, records and policies: each once, at its place."""

import pytest

from tests.generator.specimens import PATH, assert_says, model, refused, task
from tests.support import cli, write_spec
from tests.work import at_most

PAIR = {"systems": "{q: {levels: 2}, s: {levels: 2, count: 2}}", "initial_state": "ket(0, 0)"}
PAIR |= {"target": None, "reward": "z"}
READ = "{measure: q.z, as: m}"
RECORD = {"step": f"[{READ}]", "observation": "{mode: record}"}
LOOPED = "{for: i in range(2), gate: 's[i].x'}"


def case(name, cause, *stages, **changes):
    step = {"step": "".join(f"\n- {stage}" for stage in stages)} if stages else {}
    return pytest.param(PAIR | step | changes, cause, id=name)


def policy(name, cause, text, **changes):
    return case(name, cause, **{"reference_policy": f"{{actions: {{u: {text}}}}}"} | changes)


def misread(name, cause, text):
    return case(name, cause, f"measure: q.z\n  as: m\n  readout_error: {text}")


def monitored(name, cause, fields, **changes):
    return case(name, cause, dissipators=f"[{{operator: q.a, rate: 1, {fields}}}]", **changes)


CASES = [
    case("two kinds", "does one thing", "{gate: q.x, §reset: q}"),
    case("no kind", "needs one of the keys", "§{when: u > 0}"),
    case("misspelt kind", "'gate'", "{§gaet: q.x}"),
    case("no name", "lacks the key `as`", "§{measure: q.z}"),
    case("name of a gate", "does not belong", "{gate: q.x, §as: m}"),
    case("weak and misread", "no readout", "{measure: q.z, as: m, noise: 1, §readout_error: 0}"),
    case("gate", "not unitary", LOOPED, "{gate: §u * q.x}"),
    case("gate in a loop", "not unitary", LOOPED, "{for: i in range(3), gate: §i * q.x}"),
    case("channel", "not complete", LOOPED, "{channel: §[q.a]}"),
    case("Kraus set", "not complete", "{measure: §[cos(u * q.n), sin(q.n)], as: m}"),
    case("observable", "not Hermitian", "{measure: §q.a, as: m}"),
    case("controlled observable", "the control u", "{measure: §u * q.z, as: m}"),
    case("time", "cannot be negative", LOOPED, "{evolve: §u}"),
    case("reset", "takes a system", "{reset: §q.x}"),
    case("reset's state", "not normalised", LOOPED, "{reset: q, to: §2 * ket(1)}"),
    case("width", "above 0", LOOPED, "{measure: q.z, as: m, noise: §0}"),
    case("misreading", "add up to 1", LOOPED, "{measure: q.z, as: m, readout_error: §1.5}"),
    case("confusion", "2 × 2", LOOPED, "{measure: q.z, as: m, readout_error: §[[1]]}"),
    misread("complex rows", "imaginary part", "§[[0.9 + 0.1j, 0.1 - 0.1j], [0, 1]]"),
    misread("complex matrix", "imaginary part", "§gates.I + 0.1j * (gates.X - 1)"),
    misread("complex function", "imaginary part", "§expm(1j * u * (gates.X - 1))"),
    misread("ket for a matrix", "2 × 2", "§q.ket(0)"),
    case("condition", "is a condition", LOOPED, "{gate: q.x, when: §q.z}"),
    case("index", "from 0 to 1", "gate: §(2 * [q.x])[u]"),
    case("read too early", "before it is measured", "{gate: q.x, when: §m > 0}", READ),
    case("own outcome", "before it is measured", "{measure: q.z, as: m, when: §m > 0}"),
    case("family read too early", "before it is measured", "{gate: q.x, when: §m1 > 0}",
         "{for: i in range(2), measure: q.z, as: 'm{i}'}"),
    case("beyond a family", "no outcome 'm2'", "{for: i in range(2), measure: q.z, as: 'm{i}'}",
         reward="{step: §m2}"),
    case("family without a hole", "{k} in its name", "{for: i in range(2), measure: q.z, as: §m}"),
    case("failed name", "{k} in its name", "{measure: q.z, as: §'m{i}'}",
         "{gate: q.x, when: m0 > 0}"),
    case("state in a stage", "cannot read the state", "{gate: q.x, when: §z > 0}"),
    case("name twice", "is taken", READ, "{measure: q.x, as: §m}"),
    case("name of a parameter", "already declared", "{measure: q.z, as: §w}"),
    case("name of the language", "has a meaning", "{measure: q.z, as: §t}", reward="z"),
    case("outcome in a quantity", "see outcomes", READ, quantities="{twice: 2 * §m}"),
    case("measured gate", "gate target", "{measure: q.z, as: §m}", target="{gate: gates.X}"),
    case("fault before a reader", "`nope`", "{measure: §nope, as: m}", "{gate: q.x, when: m > 0}",
         reward="{step: m}"),
    monitored("lone efficiency", "needs `monitor", "§efficiency: 0.5"),
    monitored("efficiency", "between 0 and 1", "monitor: counting, as: c, efficiency: §2"),
    monitored("monitor", "homodyne, counting", "monitor: §heterodyne, as: c", reward="{step: c}"),
    case("history", "at least 1", observation="{mode: record, history: §0}"),
    case("long delay", "the limit is 10,000", observation="{mode: record, delay: §10^9}"),
    case("history of a state", "mode record", observation="{mode: state, history: §2}"),
    case("fidelity", "`target`", reward="{gain: §fidelity}"),
    case("step's index", "Stages, policies", hamiltonian="u * §step_index * q.x"),
    case("purity", "`quantities`", reward="{gain: §purity(q)}"),
    case("hidden purity", "not a function", quantities="{purity: purity(q), other: §purity(s)}"),
    case("previous", "no control `m`", READ, reward="{step: §previous.m}"),
    policy("unseen observable", "cannot read z", "§z", **RECORD),
    policy("unseen outcome", "cannot read m", "§m", step=f"[{READ}]"),
    policy("quantity", "only what its observation", "§twice", quantities="{twice: 2 * z}"),
    policy("time in a policy", "step_index", "§t"),
    policy("control in a policy", "previous.<control>", "§u"),
    policy("past in a policy", "only before a control", "§previous.z"),
    policy("operator in a policy", "A real number", "§q.x"),
    case("unknown action", "no control `v`", reference_policy="{actions: {§v: 1}}"),
    case("start", "before anything", **RECORD,
         reference_policy="{memory: {k: {start: §m, next: k}}, actions: {u: k}}"),
    case("check's policy", "cannot read z",
         checks="[{name: A, policy: {actions: {u: §z}}, expect: {z: 0}}]"),
    case("pulse and policy", "not both",
         checks="[{name: A, pulse: {u: 0}, §policy: {actions: {}}, expect: {z: 0}}]"),
    case("episodes", "at least 1",
         checks="[{name: A, pulse: {u: 0}, episodes: §0, expect: {z: 0}}]"),
]  # fmt: skip


@pytest.mark.parametrize(("changes", "cause"), CASES)
def test_a_fault_is_located_and_explained(tmp_path, changes, cause):
    (message,) = refused(tmp_path, {PATH: task(**changes)})
    assert_says(message, cause)


STILL = {"hamiltonian": None, "reward": "{step: u}"}


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({"step": "[§{for: i in range(10^5), gate: expm(1j * i * q.x)}]"}, "1,024"),
        ({"step": "[§{for: i in range(10^5), gate: expm(1j * i * q.x)}]", **STILL}, "1,024"),
        ({"step": "[gate: q.z, §{for: i in range(10^5), gate: expm(1j * i * q.x)}]"}, "100,000"),
        ({"step": "[§{for: i in range(4097), measure: q.z, as: 'm{i}'}]"}, "4,096"),
    ],
)
def test_a_long_step_is_refused_quickly(tmp_path, changes, limit):
    with at_most(50_000_000):
        (message,) = refused(tmp_path, {PATH: task(**changes)})
    assert_says(message, f"the limit is {limit}")


def test_a_shared_model_may_leave_a_control_to_its_tasks(tmp_path):
    shared = model(controls="[u, §v]")
    turning = task(model="Qubit-v0", step="[{gate: expm(1j * v * q.x)}]")
    write_spec(tmp_path, "models/Qubit-v0.yaml", shared.replace("§", ""))
    write_spec(tmp_path, PATH, turning)
    assert cli("check", "--specs", tmp_path / "specs").exit_code == 0
    (message,) = refused(tmp_path, {"models/Qubit-v0.yaml": shared, PATH: task(model="Qubit-v0")})
    assert_says(message, "`v` is never used in lab/Flip-v0")
