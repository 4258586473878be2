"""Faults of variables, arrays and families of controls: each once, at its place."""

import pytest

from tests.generator.specimens import PATH, assert_says, model, refused, task
from tests.work import at_most

X, XS = {"variables": "{x: {start: 0}}"}, {"variables": "{x: {start: 'array([0, 1])'}}"}
FAMILY = {"controls": "[{name: u, count: 2}]", "hamiltonian": "u[0] * q.x + u1 * q.y"}
HIDDEN = {"random": "{r: {between: [0, 1]}}"}
SHOWN = "{x: {start: 0, shown: §true}, y: {start: 0}}"
LOOKS = "[evolve: dt, {measure: q.z, as: m}, set: {y: m, x: y}]"
LOOP = "{for: i in range(2), measure: q.z, as: 's{i}'}"
LATER = "{for: 'i in range(2, 4)', measure: q.z, as: §'s{i}'}"
RATE = "[{operator: q.z, rate: '§%s'}]"


def case(name, *phrases, **changes):
    return pytest.param(changes, phrases, id=name)


def declared(name, text, *phrases, **changes):
    return case(name, *phrases, variables=f"{{x: {text}}}", **changes)


def stage(name, text, *phrases, **changes):
    return case(name, *phrases, step=f"[evolve: dt, {text}]", **changes)


def value(name, text, *phrases, **changes):
    return case(name, *phrases, quantities=f"{{a: '{text}'}}", **changes)


CASES = [
    case("no start", "lacks the key `start`", variables="{§x: {min: 0}}"),
    declared("bare start", "§0", "{start: 0}"),
    declared("start too low", "{start: §-1, min: 0}", "below its min", "within its limits"),
    declared("entry too high", "{start: '§array([0, 3])', max: 2}", "above its max"),
    declared("drawn start", "{start: §r, max: 0.5}", "above its max", "at r = 1", **HIDDEN),
    declared("list", "{start: '§[0, 0]'}", "not a list", "array([...])"),
    declared("complex start", "{start: §1j}", "a variable is real"),
    declared("operator", "{start: §q.x}", "not an operator"),
    declared("limit's shape", "{start: §0, max: 'array([1, 2])'}", "2 entries", "is a number"),
    declared("start reads a control", "{start: §u}", "cannot be used here"),
    declared("start reads a variable", "{start: 0}, y: {start: §x}", "only parameters"),
    case("name of a parameter", "already declared", variables="{§w: {start: 0}}"),
    case("in a let", "through its arguments", task_let="{a: §x}", **X),
    case("in a target", "A variable is read in", target="{state: §x * ket(1)}", **X),
    case("in a pulse", "A variable is read in", reference_pulse="{u: §x}", **X),
    case("in the model", "Move it to the model's `variables`", hamiltonian="u * §x * q.x", **X),
    case("in a policy", "`shown: true`", reference_policy="{actions: {u: §x}}", **X),
    case("previous in gain", "`step` and `final`", reward="{gain: §previous.x}", **X),
    case("as a reward", "not in `info`", "`quantities`", reward="§x", **X),
    case("as a metric", "not in `info`", metric="§x", **X),
    case(
        "unbounded in the Hamiltonian",
        "variable x",
        "both `min` and `max`",
        model_variables="{x: {start: 0, min: 0}}",
        hamiltonian="§u * q.x + x * q.z",
    ),
    case(
        "unbounded in a rate",
        "both `min` and `max`",
        model_variables="{x: {start: 'array([0, 0])', max: 1}}",
        dissipators=RATE % "x[1]^2",
    ),
    case("unbounded time", "both `min` and `max`", step="[evolve: '§min(x^2, 1)']", **X),
    declared("negative time", "{start: 0, min: -1, max: 1}", "at x = -1", step="[evolve: §x]"),
    case(
        "negative rate",
        "cannot be negative",
        "x[0] = ",
        model_variables="{x: {start: 'array([0, 0])', min: 0, max: 1}}",
        dissipators=RATE % "x[0] - x[1]",
    ),
    case(
        "negative rate of a long array",
        "cannot be negative",
        model_variables="{x: {start: 'array([0] * 500)', min: -1, max: 1}}",
        dissipators=RATE % "sum(x)",
    ),
    stage("unknown variable", "set: {§y: 1}", "no variable `y`", **X),
    stage("a parameter", "set: {§w: 1}", "Declare it under `variables`"),
    stage("an entry", "set: {§'x[0]': 1}", "whole array", **XS),
    stage("an observable", "set: {x: §z}", "cannot read the state", **X),
    stage("the fidelity", "set: {x: §fidelity}", "cannot read the state", **X),
    stage("previous", "set: {x: §previous.x}", "only its own step", **X),
    stage("early outcome", "set: {x: §m}, {measure: q.z, as: m}", "before it is measured", **X),
    stage("early outcomes", f"set: {{x: §sum(s)}}, {LOOP}", "s0 is read before", **X),
    stage("two loops", f"{LOOP}, {LATER}, set: {{x: sum(s)}}", "two loops", **X),
    stage("number for an array", "set: {x: §0}", "another shape", "0 * x", **XS),
    stage("array for a number", "set: {x: '§array([u])'}", "another shape", **X),
    stage("longer array", "set: {x: '§array([u, u, u])'}", "2 entries", "3 entries", **XS),
    stage("complex value", "set: {x: §1j * u}", "a variable is real", **X),
    stage("two things", "{gate: q.x, §set: {x: 1}}", "does one thing", **X),
    stage("array as when", "{set: {x: x}, when: §x > 0}", "`when` is a condition", **XS),
    stage("outcome's name", "{measure: q.z, as: §x}", "already declared", **X),
    stage("leak", "set: {x: r}", "hidden draw r", "Show r too", variables=SHOWN, **HIDDEN),
    stage("leak by a variable", "set: {x: y, y: r}", "r through y", variables=SHOWN, **HIDDEN),
    stage("leak by when", "{set: {x: 1}, when: r > 0.5}", "hidden draw", variables=SHOWN, **HIDDEN),
    stage("leak by the clock", "evolve: r, set: {x: t}", "through t", variables=SHOWN, **HIDDEN),
    declared("leak by the start", "{start: r, shown: §true}", "hidden draw", **HIDDEN),
    declared("leak by a limit", "{start: 0, max: r, shown: §true}", "hidden draw", **HIDDEN),
    value("lengths", "sum(§x + array([1, 2, 3]))", "2 and 3", **XS),
    value("index", "§x[2]", "from 0 to 1", **XS),
    value("array as a quantity", "§x", "Use sum, or pick an entry", **XS),
    value("array of operators", "§array([q.x])", "are numbers"),
    value("array of arrays", "§array([x, x])", "are numbers", **XS),
    value("empty array", "§array([])", "at least one entry"),
    value("array of a number", "§array(3)", "takes a list"),
    value("count", "§linspace(0, 1, 2.5)", "whole number"),
    value("pole", "sum(§1 / linspace(0, 1, 3))", "Entry 0", "finite"),
    value("array as a condition", "§1 if x > 0 else 0", "Reduce it", **XS),
    value("array times an operator", "§x * q.x", "an array of 2 entries", **XS),
    case("no count", "lacks the key `count`", controls="[§{name: u}]"),
    case("count of 0", "at least 1", **FAMILY | {"controls": "[{name: u, count: §0}]"}),
    case(
        "drawn count",
        "A size",
        task_controls="[{name: v, count: §r}]",
        reward="{step: sum(v)}",
        **HIDDEN,
    ),
    case("channel in actions", "from u0 to u1", actions="{§u2: {min: 0}}", **FAMILY),
    case("channel in a pulse", "from u0 to u1", **FAMILY, reference_pulse="§{u2: 1}"),
    case("channel in a policy", "from u0 to u1", reference_policy="{actions: {u2: §1}}", **FAMILY),
    case("channel in a reward", "from 0 to 1", reward="{step: §u2}", **FAMILY),
    case("short command", "2 channels", reference_policy="{actions: {u: '§array([1])'}}", **FAMILY),
    case(
        "family without limits",
        "has no limits",
        action_bound=None,
        **FAMILY | {"controls": "[{name: §u, count: 2}]"},
    ),
    case("channel twice", "named u1", **FAMILY | {"controls": "[{name: u, count: 2}, §u1]"}),
    case("own channel twice", "named u1", **FAMILY, task_controls="[§u1]", reward="{step: u1}"),
    case(
        "family within a family",
        "named u1,",
        controls="[{name: §u1, count: 2}, {name: u, count: 12}]",
        hamiltonian="(sum(u) + sum(u1)) * q.x",
    ),
    case("own control unused", "never used", task_controls="[§v]"),
    case("own control twice", "already declared", task_controls="[§u]"),
    case("own control in the model", "Move it", task_controls="[v]", hamiltonian="u * §v * q.x"),
]  # fmt: skip
AT_MAKE = {"variables": SHOWN.replace("§", ""), "step": LOOKS}
CASES += [
    case(
        "mode time", "reads the outcome m through y", **AT_MAKE, **{"§observation": "{mode: time}"}
    ),
    case("delay", "A delay", **AT_MAKE, **{"§observation": "{mode: record, delay: 1}"}),
    case(
        "noise",
        "x reads w",
        parameters="{w: {default: 1, spread: 1}}",
        variables="{x: {start: w, shown: true}}",
        **{"§noise": "{parameters: {w: {normal: 0.1}}}"},
    ),
]


@pytest.mark.parametrize(("changes", "phrases"), CASES)
def test_a_fault_is_reported_at_its_place(tmp_path, changes, phrases):
    (message,) = refused(tmp_path, {PATH: task(**changes)})
    assert_says(message, *phrases)


def test_a_task_may_not_leak_a_draw_into_a_shared_models_variable(tmp_path):
    shared = model(variables="{x: {start: 0, shown: §true}}")
    own = task(model="Qubit-v0", step="[evolve: dt, set: {x: r}]", **HIDDEN)
    (message,) = refused(tmp_path, {"models/Qubit-v0.yaml": shared, PATH: own})
    assert_says(message, "hidden draw r")


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({"variables": "{x: {start: '§linspace(0, 1, 10^6 + 1)'}}"}, "1,000,000"),
        ({"variables": "{x: {start: 'array(§[0] * 10^12)'}}"}, "1,000,000"),
        ({"variables": "{x: {start: 'linspace(0, 1, 10^6)'}, y: {start: §0}}"}, "1,000,000"),
        (FAMILY | {"controls": "[{name: u, count: §10^9}]"}, "4,096"),
    ],
)
def test_too_much_is_refused_quickly(tmp_path, changes, limit):
    with at_most(20_000_000):
        (message,) = refused(tmp_path, {PATH: task(**changes)})
    assert_says(message, f"the limit is {limit}")
