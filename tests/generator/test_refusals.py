"""Each fault is reported once, at its place, with its cause and its remedy."""

import pytest

from tests.generator.specimens import PATH, assert_says, model, refused, task


def case(name, cause, remedy, **changes):
    return pytest.param(changes, cause, remedy, id=name)


def block(*lines):
    return "".join(f"\n{line}" for line in lines)


GATE = "gate: gates.X"
CASES = [
    case("wrong type", "a number or an expression, not a list", "steps", horizon="§[4]"),
    case("wrong word", "not `local_x`", "local_z", target=block(GATE, "up_to: §local_x")),
    case("two targets", "does not belong", "takes only", target=block(GATE, "§of: [q]")),
    case("unknown key", "Unknown key `horizn`", "'horizon'", horizon=None, **{"§horizn": 4}),
    case("unknown inner key", "`levls`", "'levels'", systems="{q: {§levls: 2}}"),
    case("unknown target key", "`gat`", "'gate'", target="{§gat: gates.X}"),
    case("unknown limit key", "`defualt`", "'default'", parameters="{w: {§defualt: 1}}"),
    case("unknown noise", "`norml`", "'normal'", noise="{controls: {offset: {§norml: 1}}}"),
    case("unknown name", "`ww`", "Did you mean 'w'", hamiltonian="u*q.x + §ww*q.z"),
    case("name on a later line", "`nope`", "Declare it", hamiltonian=">\nu*q.x\n+ §nope*q.z"),
    case("unknown member", "`.jz`", "Did you mean", hamiltonian="u*q.x + §q.jz"),
    case("unknown choice", "`c` is not one", "a, b",
         parameters="{w: 1, f: {default: '§c', choices: [a, b]}}"),
    case("unknown model", "no model `Transmn-v0`", "'Transmon-v0'", model="§Transmn-v0"),
    case("unknown default", "`level`", "Did you mean 'levels'", model="Transmon-v0",
         **{"with": "{§level: 1}"}),
    case("ket plus operator", "a ket and an operator", "dm(ket)", initial_state="§ket(0) + q.x"),
    case("level", "out of range", "0 to 1", initial_state="§ket(2)"),
    case("level name", "'f'", "g, e", systems="{q: {levels: [g, e]}}", initial_state="§ket('f')"),
    case("hamiltonian", "not Hermitian", "plus_hc", hamiltonian="§w*q.z + u*q.a"),
    case("observable", "z is not Hermitian", "plus_hc", observables="{z: §q.a}"),
    case("correlation", "c is not Hermitian", "plus_hc", correlations="{c: §q.a}"),
    case("norm", "not normalised", "unit(", initial_state="§ket(0) + ket(1)"),
    case("target's norm", "not normalised", "unit(", target="{state: §2*ket(1)}"),
    case("trace", "trace is 2", "unit(", initial_state="§2*dm(ket(0))"),
    case("positive", "not positive", "weights", initial_state="§2*dm(ket(0)) - dm(ket(1))"),
    case("unitary", "not unitary", "Check its factors", target="{gate: §2*gates.X}"),
    case("subspace", "not orthonormal", "Check", target=block(GATE, "§subspace: [ket(0), ket(0)]")),
    case("large literal", "not finite", "smaller", parameters="{w: §1e999}"),
    case("division", "not a finite number", "divides by zero", dt="§1/(w - 1)"),
    case("infinite at a limit", "not finite", "u = 0", hamiltonian="§q.x/u"),
    case("unused control", "`v` is never used", "remove it", controls="[u, §v]"),
    case("no limits", "limits", "action_bound", controls="[§u]", action_bound=None),
    case("no bound", "does not set", "Add", actions="{u: {max: §action_bound}}", action_bound=None),
    case("reward", "names no quantity", "'fidelity'", reward="§fidelty"),
    case("reward's part", "`fidelty`", "'fidelity'", reward="{gain: §fidelty}"),
    case("metric", "names no quantity", "'fidelity'", metric="§fidelty"),
    case("id", "differs from the file's path", "lab/Flop-v0.yaml", id="§lab/Flop-v0"),
    case("rate", "-0.1", "cannot be negative", dissipators="[{operator: q.a, rate: §-0.1}]"),
    case("eigenstate", "degenerate", "splits it", initial_state="§eigenstate(0*q.z, 0)"),
    case("requirement", "w is too small", "w", require="[{that: §w > 2, message: w is too small}]"),
    case("below a limit", "w", "at least 2", parameters="{w: {default: §1, min: 2}}"),
    case("recursion", "`f` cannot be used", "not itself", let=block("f(x): §f(x)")),
    case("control in a let", "`u` cannot be used", "arguments", let="{h: §u*q.x}"),
]  # fmt: skip


@pytest.mark.parametrize(("changes", "cause", "remedy"), CASES)
def test_a_fault_is_located_and_explained(tmp_path, changes, cause, remedy):
    (message,) = refused(tmp_path, {PATH: task(**changes)})
    assert_says(message, cause, remedy)


def test_a_missing_key_is_named(tmp_path):
    (message,) = refused(tmp_path, {PATH: "§" + task(dt=None)})
    assert_says(message, "lacks the key `dt`", "Add it")


def test_an_id_that_stands_twice_names_the_other_place(tmp_path):
    files = {PATH: task(), "tasks/lab/Flip-v0.yml": task(id="§lab/Flip-v0")}
    (message,) = refused(tmp_path, files)
    assert_says(message, "stands twice", "Flip-v0.yaml:2:5", "Rename")


@pytest.mark.parametrize(
    "more",
    [
        {"horizon": "§[4]"},
        {"§descripton": "Twice."},
        {"id": "§Flip"},
        {"parameters": "{w: {default: 1, §unti: GHz}}"},
        {"systems": "{q: {§levls: 2}}"},
        {"§nonsense": "1"},
        {"checks": "[{name: Idle, pulse: {u: 0}, expect: {fidelity: §1/0}}]"},
        {"action_bound": "§1/0"},
        {"reference_pulse": "{u: §1/0}"},
        {"noise": "{parameters: {w: §{normal: 0.1}}}"},
        {"observation": "§{mode: state, shots: 10}"},
    ],
    ids=lambda more: list(more)[-1],
)
def test_faults_of_every_stage_come_in_one_run(tmp_path, more):
    text = task(hamiltonian="§u*q.a", observables="{z: §nope}", target="{state: §2*ket(1)}", **more)
    messages = refused(tmp_path, {PATH: text})
    assert_says(" ".join(messages), "not Hermitian", "`nope`", "not normalised")


def test_a_shared_model_is_blamed_once_and_its_tasks_are_still_checked(tmp_path):
    files = {
        "models/Qubit-v0.yaml": model(hamiltonian="§u*q.a", observables="{z: §nope}"),
        PATH: task(model="Qubit-v0", horizon="§[4]", target="{state: §2*ket(1)}"),
        "tasks/lab/Other-v0.yaml": task(id="lab/Other-v0", model="Qubit-v0", dt="§tau"),
    }
    causes = ["not Hermitian", "`nope`", "not normalised", "`horizon` must be", "`tau`"]
    for message, cause in zip(refused(tmp_path, files), causes, strict=True):
        assert cause in message


@pytest.mark.parametrize(
    "fault",
    [
        {"horizon": "§[4]"},
        {"dt": "§-1"},
        {"action_bound": "§[2]"},
        {"action_bound": "§nope"},
        {"actions": "{u: {min: §nope, max: 1}}"},
        {"actions": "§[u]"},
        {"actions": "{§u: {min: 2, max: 1}}"},
        {"parameters": "{w: {default: §nope, spread: 1}}"},
        {"observables": "§3"},
        {"observables": "{z: §q.a}"},
        {"quantities": "§3"},
        {"target": "§3"},
        {"target": "{state: §nope}"},
        {"reference_pulse": "§3"},
        {"reference_pulse": "§{u: 1j}"},
        {"observation": "{mode: §nope, shots: 10}"},
    ],
    ids=str,
)
def test_pulses_noise_and_checks_do_not_echo_a_fault(tmp_path, fault):
    sound = {
        "parameters": "{w: {default: 1, spread: 1}}",
        "quantities": "{twice: 2*z}",
        "reference_pulse": "{u: w*t}",
        "noise": "{parameters: {w: {normal: w/10}}}",
        "observation": "{mode: expectations, shots: 10}",
        "checks": "\n- {name: A, expect: {twice: 0}}\n- {name: B, with: {w: 2}, expect: {z: 0}}",
    }
    assert len(refused(tmp_path, {PATH: task(**sound | fault)})) == 1


def test_what_rests_on_a_fault_is_not_blamed(tmp_path):
    text = task(parameters="{w: §nope, v: 2*w}", dt="1/v", reference_pulse="{u: v*t/duration}")
    assert "`nope`" in refused(tmp_path, {PATH: text})[0]
