"""What the review proves, and what it must never call equivalent."""

import copy
import json
import random
import re
from pathlib import Path

import pytest
import yaml

import qenvs_schema
from qenvs_gen.analysis.compile import compile_project
from qenvs_gen.analysis.document import compiled, document
from qenvs_gen.syntax import schemas, validate
from qenvs_gen.versions import locks, prover
from qenvs_gen.versions.arguments import evaluated
from qenvs_gen.versions.verdict import judge
from qenvs_gen.versions.witness.counterexample import difference
from tests.generator.specimens import PATH, task
from tests.generator.valid_specs.task import Case
from tests.support import write_spec

ROOT = Path(__file__).parents[2]
SIZED = {"parameters": "{w: 1, n: {default: 3, type: int, min: 2}}", "observables": "{}"}
LADDER = SIZED | {"systems": "{q: {levels: n}}", "hamiltonian": "§"}
CHAIN = LADDER | {"systems": "{s: {levels: 2, count: n}, c: {levels: 20}}"}
CHAIN |= {"initial_state": "ket(0, 0)", "target": '{state: "ket(1, 0)"}'}
H = {"hamiltonian": "§"}
DECAY = {"parameters": "{w: 1, g: {default: 0.1, above: 0}}", "dissipators": "[§]"}
DRAWN = "{w: 1, d: {default: 0, spread: 1}, e: {default: 0, spread: 1}}"
PHASE = {"hamiltonian": "plus_hc(u * q.a * (§))"}
WITHIN = PHASE | {"parameters": "{w: {default: 0.5, above: 0, max: 1}}"}
TURN = {"step": "[{evolve: dt}, {gate: expm(1j * plus_hc(q.a * (§)))}]"}
SIGNED = TURN | {"random": "{r: {between: [-1, 1]}}"}
CHANCE = TURN | {"random": "{r: {between: [0, 0.5]}}"}

REWRITES = [
    (PHASE, "dag(log(w) + asin(w) + acos(w) + sqrt(u + 2))", "log(w)+asin(w)+acos(w)+sqrt(2 + u)"),
    (PHASE, "log(sqrt(w) + 2) * (sqrt(w) > 1)", "log(2 + w^0.5) * (1 < sqrt(w))"),
    (PHASE, "log(abs(w + 0j)) + log([1j, w][1]) + exp(w + 0j)", "log(abs(w)) + log(w) + exp(w)"),
    (PHASE, "sqrt((w + 1j) * conj(w + 1j))", "sqrt(w^2 + 1)"),
    (WITHIN, "dag(log(w + 0j) + asin(w * (1 + 0j)))", "log(w) + asin(w)"),
    (CHANCE, "conj(sqrt(r) + sqrt(1 - r))", "sqrt(r) + sqrt(1 - r)"),
    (H, "w*q.z + u*q.x", "q.x*u + q.z*w"),
    (H, "(w + u)^2 * q.x", "w^2*q.x + 2*u*w*q.x + u*u*q.x"),
    (H, "u * q.x / sqrt(2)", "sqrt(0.5) * u * (q.a + q.adag)"),
    (H, "u * (exp(1j*w*t)*q.a + exp(-1j*t*w)*q.adag)", "u * (cos(w*t)*q.x - sin(w*t)*q.y)"),
    (H, "(u if t < 0.5 else 0) * q.x", "0 if t >= 1/2 else u * q.x"),
    (H, "plus_hc(conj(exp(1j*w*t)) * u * q.a)", "u * plus_hc(exp(-1j*w*t) * q.a)"),
    (H, "u * q.x / (2 + 2*w^2)", "0.5 * u / (w*w + 1) * q.x"),
    (H | {"let": "{f(x): x * q.x, k: 2 * w}"}, "f(u) + k * q.z", "u*q.x + 2*w*q.z"),
    (LADDER, "w*q.n + u*plus_hc(q.a)", "w * q.adag * q.a + u*q.a + u*q.adag"),
    (LADDER, "q.n * (q.n - 1) * u", "u * q.n^2 - u * q.adag * q.a"),
    (
        CHAIN,
        "u * sum(plus_hc(s[i].adag * s[i + 1].a) for i in range(n - 1))",
        "sum(u*s[k+1].a*s[k].adag + u*s[k].a*s[k+1].adag for k in range(n - 1))",
    ),
    (
        CHAIN,
        "u * plus_hc(c.a) * sum(s[i].x for i in range(n)) + sum(e.n for e in s)",
        "sum(s[i].x * (c.a + c.adag) * u + (1 - s[i].z) / 2 for i in range(n))",
    ),
    (DECAY, "{operator: q.a, rate: g}", "{operator: sqrt(g) * q.a, rate: 1}"),
    (DECAY, "{operator: q.a, rate: 0.05}", "{operator: sqrt(0.05) * q.a, rate: 1}"),
    (DECAY, "{operator: q.z, rate: g / 4}", "{operator: q.z / 2, rate: g}"),
    (
        DECAY,
        "{operator: q.a, rate: g}, {operator: q.z, rate: w^2}",
        "{operator: q.z, rate: w*w}, {operator: q.a, rate: g}",
    ),
    ({"stop_when": "§"}, "fidelity > 0.99 and t <= 3", "3 >= t and 0.99 < fidelity"),
    ({"initial_state": "§"}, "unit(ket(0) + ket(1))", "(ket(1) + q.ket(0)) / sqrt(2)"),
    ({"target": "{gate: '§'}"}, "gates.H", "matrix([[1, 1], [1, -1]]) / sqrt(2)"),
]
CHANGES = [
    *((PHASE, f"{f}(w + 0j)", f"dag({f}(w + 0j))") for f in ("log", "asin", "acos")),
    (PHASE, "log(w + 0j)", "log(w)"),  # which has no value below 0
    (PHASE, "asin(w * (1 + 0j))", "asin(w)"),
    (PHASE, "log(sqrt(w)^2)", "log(w)"),
    (PHASE, "log(sum([w, 0j]))", "log(sum([w, 0]))"),
    (PHASE, "log(w if w > 0 else w + 0j)", "log(w * 1)"),
    (PHASE, "sqrt(-(w + 0j))", "sqrt(-w)"),  # -i and i
    (PHASE, "(w + 0j)^0.5", "conj(w + 0j)^0.5"),
    (PHASE, "sqrt(exp(1j * pi))", "sqrt(exp(-1j * pi))"),
    (PHASE, "sqrt((1j * u)^2)", "sqrt(-u^2)"),
    (PHASE, "1j * u", "max(1j * u, 1j * u - 1)"),  # it takes real parts
    *(
        (PHASE, text.format("w"), text.format("(w + 0j)"))
        for text in ("floor({})", "sign({})", "atan2({}, 1)", "min({}, 1)", "{} < 1", "{} % 2")
    ),
    (SIGNED, "sqrt(r)", "conj(sqrt(r))"),
    ({"horizon": "1000", "dt": "1", "stop_when": "t == §"}, "300", "400"),
    ({"reward": "{gain: fidelity, step: § if u == 1 else 0}"}, "1", "5"),
    (H, "(2*pi * 12.6e9 + 1e-9) * q.n + u*q.x", "(2*pi * 12.6e9 + 2e-9) * q.n + u*q.x"),
    (
        {"hamiltonian": "2*pi * 12.6e9 * q.n + u*q.z", "dissipators": "[{operator: q.a, rate: §}]"},
        "1",
        "2",
    ),
    ({"parameters": DRAWN, "hamiltonian": "u*q.x * (§ if -d * e > 1 else 1)"}, "1", "2"),
    ({"hamiltonian": "u*q.x * (§ if horizon > 500 else 1)"}, "1", "2"),
    (H, "u * q.x", "u * q.x * (w - 77.7) / (w - 77.7)"),
    (H, "plus_hc(conj(sqrt(w)) * u * q.a)", "plus_hc(sqrt(w) * u * q.a)"),  # not so below 0
    (H, "u * q.x * abs(w + 500)", "u * q.x * (w + 500)"),
    (LADDER, "u * q.a * q.adag", "u * (q.n + 1)"),  # not so on the top level
    (CHAIN, "u * sum(s[i].x for i in range(n))", "u * sum(s[i].x for i in range(min(n, 30)))"),
    (CHAIN, "u * s[-1].x", "u * s[n - 1 if n < 17 else 0].x"),
    (  # at g = 0 the first is a ket, and the second a density matrix
        DECAY | {"parameters": "{w: 1, g: 0.1}"},
        "{operator: q.a, rate: g}",
        "{operator: sqrt(g) * q.a, rate: 1}",
    ),
]


def lowered(folder, text):
    write_spec(folder, PATH, text)
    return compile_project(folder / "specs", check_physics=False).or_raise().tasks["lab/Flip-v0"]


def verdict(folder, old, new):
    before, after = lowered(folder, old), lowered(folder, new)
    return judge(locks.Lock(folder, before.id, None, document(before), [], [], None), after)


def both(shared, old, new):
    return (task(**shared).replace("§", text) for text in (old, new))


@pytest.mark.parametrize(("shared", "old", "new"), REWRITES, ids=[r[2] for r in REWRITES])
def test_an_everyday_rewrite_is_proved_both_ways(tmp_path, shared, old, new):
    one, other = both(shared, old, new)
    found = verdict(tmp_path, one, other)
    assert (found.kind, "is proved" in found.reason) == ("equivalent", True), found.reason
    assert not prover.unproved(lowered(tmp_path, other), lowered(tmp_path, one))


@pytest.mark.parametrize(("shared", "old", "new"), CHANGES, ids=[c[2] for c in CHANGES])
def test_a_change_is_never_proved(tmp_path, shared, old, new):
    assert prover.unproved(*(lowered(tmp_path, text) for text in both(shared, old, new)))


def test_the_report_tells_a_difference_from_a_failed_proof(tmp_path):
    seen = verdict(tmp_path, *both(H, "u * q.x", "2 * u * q.x"))
    unseen = verdict(tmp_path, *both(H, "u * q.x * tanh(w)", "-u * q.x * tanh(-w)"))
    assert (seen.kind, seen.reason) == ("needs a bump", "it changes the dynamics")
    assert unseen.kind == "needs a bump"
    assert unseen.reason == "no difference was found, but the dynamics could not be proved the same"


@pytest.mark.parametrize(
    "spec", compile_project(ROOT / "specs", False).tasks.values(), ids=lambda t: t.id
)
def test_a_new_parameter_of_a_built_in_task_is_proved_harmless(tmp_path, spec):
    old = document(spec)
    new = copy.deepcopy(old)
    new["model"]["parameters"] = {"gain": 1} | new["model"].get("parameters", {})
    if "hamiltonian" in old["model"]:
        new["model"]["hamiltonian"] = f"gain * ({old['model']['hamiltonian']})"
    else:
        new["stop_when"] = f"gain != 1 or ({old.get('stop_when', 0)})"
    assert not prover.unproved(*(compiled(spec.id, each, tmp_path) for each in (old, new)))


@pytest.mark.parametrize(
    ("kind", "path", "changes"),
    [
        ("task", [], {"novel": "§"}),
        ("task", ["properties", "actions", "additionalProperties"], {"actions": "{u: {novel: §}}"}),
        (
            "model",
            ["$defs", "parameters", "additionalProperties", "then"],
            {"parameters": "{w: {default: 1, novel: §}}"},
        ),
    ],
)
def test_a_key_that_nobody_taught_the_review_needs_a_bump(
    tmp_path, monkeypatch, kind, path, changes
):
    copies = {each: qenvs_schema.load(each) for each in ("task", "model")}
    owner = copies[kind]
    for key in path:
        owner = owner[key]
    owner["properties"]["novel"] = {"description": "A new key.", "type": ["number", "string"]}
    monkeypatch.setattr(schemas, "loaded", copies.get)
    monkeypatch.setattr(validate, "_validator", validate._validator.__wrapped__)
    assert verdict(tmp_path, *both(changes, "1", "1.0")).kind == "nothing to do"
    found = verdict(tmp_path, *both(changes, "1", "2"))
    assert found.kind == "needs a bump"
    assert re.fullmatch(r"the review has no rule for \S*novel", found.reason)


TOKEN = re.compile(r"(?<![\w.])\d+(?:\.\d+)?(?![\w.])|(?<= )(?:[-+*/<>]|[<>=]=)(?= )")
OTHERS = [["+", "-", "*"], ["*", "/"], ["<", ">", "<=", ">=", "=="]]
# Each number, operator and comparison in it matters, though many do only far from the defaults.
SENSITIVE = """
parameters: {w: 0.3, k: {default: 3, type: int}, g: {default: 0.1, min: 0}}
hamiltonian: (7e10 + w * (2 if k > 100 else 3)) * q.z + u / 5 * (4 if horizon >= 500 else t) * q.x
dissipators: "[{operator: q.a, rate: g * (6 if dt * w < 90.5 else 7)}]"
reward: "{gain: fidelity, step: (u - previous.u) * (8 if u == 1.5 else 9) + t / 11}"
stop_when: t == 300 or z - w > 0.75
"""


def mutant(text, chance):
    found = chance.choice(list(TOKEN.finditer(text)))
    others = [sign for group in OTHERS if found[0] in group for sign in group if sign != found[0]]
    new = chance.choice(others or [str(float(found[0]) + 10 ** -chance.randint(0, 12))])
    return text[: found.start()] + new + text[found.end() :]


def test_no_mutant_of_a_spec_in_which_everything_matters_is_proved(tmp_path):
    chance, keys = random.Random(0), yaml.safe_load(SENSITIVE) | {"parameters": None}
    fixed = {"parameters": SENSITIVE.split("parameters: ")[1].splitlines()[0]}
    old = lowered(tmp_path, task(**keys | fixed))
    assert not prover.unproved(old, old)
    for _ in range(50):
        key = chance.choice([key for key in keys if keys[key]])
        changed = mutant(keys[key], chance)
        assert prover.unproved(old, lowered(tmp_path, task(**keys | fixed | {key: changed}))), (
            changed
        )


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(k, marks=pytest.mark.slow) for k in range(2, 60))]
)
def test_a_proved_mutant_of_a_random_spec_shows_no_difference(tmp_path, seed):
    chance = random.Random(seed)
    spec = Case(chance, ["state", "gate", "battery"][seed % 3]).spec
    old = lowered(
        tmp_path, yaml.safe_dump({"spec": 1, "id": "lab/Flip-v0", **spec}, sort_keys=False)
    )
    text, flagged = json.dumps(document(old)), 0
    old = compiled(old.id, json.loads(text), tmp_path)
    assert not prover.unproved(old, old)
    for _ in range(8):
        try:
            new = compiled(old.id, json.loads(mutant(text, chance)), tmp_path)
            evaluated(new, {})
        except ValueError:
            continue
        is_flagged = bool(prover.unproved(old, new))
        assert is_flagged or difference(old, new) is None
        flagged += is_flagged
    assert flagged
