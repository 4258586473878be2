"""Each kind of change, as an old and a new spec."""

import hypothesis
import pytest
from hypothesis import strategies as st

from qenvs.testing.property import hypothesis_settings
from qenvs_gen.analysis.compile import compile_project
from qenvs_gen.analysis.document import document
from qenvs_gen.versions import locks, probes
from qenvs_gen.versions.verdict import judge
from tests.generator.specimens import PATH, task
from tests.support import some_slow, write_spec
from tests.versions.conftest import FLIP, HOLD, MODEL

COSMETIC = [
    (FLIP, "# Flip-v0 was", "# It was"),
    (FLIP, "target: {state: ket(1)}", "target:\n    state: 'ket( 1 )'"),
    (FLIP, "Flip a qubit.", "Invert it.\nreferences: [A paper]"),
    (FLIP, "dt: 0.1", "dt: 1e-1"),
    (FLIP, "action_bound: 10", "action_bound: 10.0"),
    (FLIP, "area / duration}", "1}\nchecks: [{name: n, pulse: {u: 0}, expect: {p1: 0}}]"),
    (FLIP, "{area: pi}", "{area: 3}"),
    (MODEL, "description: Decay.", "unit: MHz, type: float"),
    (MODEL, "u^2", "u ** 2"),
    (HOLD, "{min: 0, max: 1}", "{max: 1, min: 0}"),
    (HOLD, "horizon: 2", "deprecated: lab/Flip-v0\nhorizon: 2"),
]
EQUIVALENT = [
    (MODEL, "drive", "coupling"),
    (MODEL, "q.x / 2", "(q.a + q.adag) / 2"),
    (MODEL, "operator: q.a, rate: gamma", "operator: 2j * q.a, rate: gamma / 4"),
    (MODEL, "w * q.n +", "w * (1 - q.z)/2 +"),
    (FLIP, "state: ket(1)", "state: dm(1j * ket(1))"),
    (FLIP, "reward: fidelity", "reward: {gain: fidelity}"),
    (FLIP, "horizon: 4", "horizon: 2 + 2"),
    (HOLD, "p1 > 0.99", "1 - p1 < 0.01"),
]
COMPATIBLE = [
    (FLIP, "dt: 0.1", "dt: 0.1 * slow\nparameters: {slow: 1}"),
    (MODEL, "systems:", "  tilt: 0\nsystems:", "w * q.n", "w * q.n + tilt * q.y"),
]
BEHAVIOURAL = [
    (MODEL, "q.x / 2", "q.y / 2", "the dynamics"),
    (MODEL, "w * q.n +", "w * q.n + 1 +", "the dynamics"),
    (MODEL, "rate: gamma", "rate: 1.001 * gamma", "the dynamics with gamma="),
    (MODEL, "rate: gamma", "rate: gamma if w < 7 else 0", "the dynamics"),
    (MODEL, "q.x / 2", "q.x / 2 * (1 if w < 7 else 2)", "the dynamics with w=7"),
    (MODEL, "u * drive", "(u if abs(u - 0.7) > 1e-4 else 0) * drive", "the dynamics"),
    (MODEL, "initial_state: ket(0)", "initial_state: -ket(0)", "the initial state"),
    (MODEL, "default: 0.3", "default: 0.31", "the default of w"),
    (MODEL, "spread: 0.05", "spread: 0.06", "the spread of w"),
    (MODEL, "min: 0,", "min: 0, max: 100,", "gamma no longer takes"),
    (MODEL, "gamma", "kappa", "gamma was removed"),
    (MODEL, "{p1: q.n, x: q.x}", "{x: q.x, p1: q.n}", "the observables"),
    (MODEL, "x: q.x}", "x: q.y}", "the observables"),
    (FLIP, "state: ket(1)", "state: ket(0)", "the target"),
    (FLIP, "reward: fidelity", "reward: x", "the reward"),
    (FLIP, "horizon: 4", "horizon: 5", "the horizon"),
    (FLIP, "dt: 0.1", "dt: 0.2", "dt"),
    (FLIP, "action_bound: 10", "action_bound: 11", "the bounds"),
    (FLIP, "[p1, x]", "[x, p1]", "the observables"),
    (FLIP, "[p1, x]", "[p1, x]\nobservation: {mode: time}", "the observation mode"),
    (HOLD, "max: 1}", "max: 1, lowpass: 0.1}", "the bounds"),
    (HOLD, "1e-7", "1e-8", "the reward"),
    (HOLD, "0.99", "0.9901", "the early end"),
    (HOLD, "normal: 0.01", "uniform: 0.01", "the noise"),
]


def affected(path):
    return {FLIP: ["lab/Flip-v0"], HOLD: ["lab/Hold-v0"]}.get(path, ["lab/Flip-v0", "lab/Hold-v0"])


@pytest.mark.parametrize(
    ("change", "verdict"),
    [(c, "nothing to do") for c in COSMETIC]
    + some_slow([(c, "equivalent") for c in EQUIVALENT], 4)
    + [(c, "compatible") for c in COMPATIBLE],
    ids=str,
)
def test_a_harmless_change_may_merge(lab, change, verdict):
    lab.edit(*change)
    found = lab.diff()
    for task_id in affected(change[0]):
        assert found[task_id]["verdict"] == verdict
        assert ("is proved" in found[task_id]["reason"]) == (verdict != "nothing to do")


@pytest.mark.parametrize("change", BEHAVIOURAL, ids=str)
def test_a_change_of_behaviour_needs_a_bump(lab, change, monkeypatch):
    # The verdict never rests on the probes, and measuring the effect takes seconds.
    monkeypatch.setattr(probes, "largest_change", lambda *_: (0.0, ""))
    monkeypatch.setattr(probes, "reference_score", lambda _: None)
    lab.edit(*change[:3])
    found = lab.diff()
    blocked = [task_id for task_id, entry in found.items() if entry["verdict"] == "needs a bump"]
    assert blocked == affected(change[0])
    assert all(change[3] in found[task_id]["reason"] for task_id in blocked)


SI = {"dt": "1e-10", "action_bound": "2e10"}
RATE = "[{operator: q.a, rate: §}]"
DRAWN = "{w: {default: 1, spread: 0.1}§}"


@pytest.mark.parametrize(
    ("shared", "old", "new", "may_merge"),
    [
        ({"quantities": "{pct: 100 * fidelity}", "stop_when": "pct > §"}, "99", "20", False),
        (
            {"target": "{battery: q.n}", "reward": "energy", "stop_when": "power > §"},
            "3",
            "3.5",
            False,
        ),
        (SI | {"parameters": "{w: 3e10, g: 0}", "dissipators": RATE}, "g", "2 * g", False),
        ({"actions": "{u: {values: §}}"}, "[-2, 2]", "[2, -2]", False),
        (
            {"actions": "{u: {values: [0, 0.5, 1]}}", "reward": "{step: § * (u == 0.5)}"},
            "1",
            "5",
            False,
        ),
        ({"reward": "{step: § * (t == dt)}"}, "1", "5", False),
        ({"hamiltonian": "u*q.x + § * q.z"}, "w", "abs(w)", False),
        ({"let": "{c: §}", "hamiltonian": "u*q.x + min(w, c) * q.z"}, "50", "60", False),
        ({"hamiltonian": "u*q.x + § * q.z"}, "1", "(t < 5)", False),
        (
            {"parameters": "{w: {default: 0§}}", "dissipators": RATE.replace("§", "w")},
            "",
            ", min: 0",
            True,
        ),
        ({"parameters": "{w: {default: 1§}}"}, ", min: 0", ", above: 0", False),
    ],
    ids=str,
)
def test_changes_that_the_defaults_hide(tmp_path, shared, old, new, may_merge):
    before, after = (compiled(tmp_path, task(**shared).replace("§", text)) for text in (old, new))
    lock = locks.Lock(tmp_path, before.id, None, document(before), [], [], None)
    assert judge(lock, after).may_merge == may_merge


def test_a_new_parameter_must_not_cut_off_a_draw(tmp_path):
    before = compiled(tmp_path, task(parameters=DRAWN.replace("§", "")))
    text = task(parameters=DRAWN.replace("§", ", v: w"), hamiltonian="v*q.z + u*q.x")
    lock = locks.Lock(tmp_path, before.id, None, document(before), [], [], None)
    assert (
        judge(lock, compiled(tmp_path, text)).reason == "it changes the dynamics with w=1.1 drawn"
    )


def compiled(folder, text):
    write_spec(folder, PATH, text)
    return compile_project(folder / "specs").or_raise().tasks["lab/Flip-v0"]


NUMBERS = [
    (MODEL, "{} * q.y", 0.02),
    (MODEL, "{} * u", 0.01),
    (MODEL, "default: {}", 0.3),
    (MODEL, "q.x / {}", 2),
    (FLIP, "dt: {}", 0.1),
    (FLIP, "action_bound: {}", 10),
    (HOLD, "step: -{}", 0.1),
    (HOLD, "p1 > {}", 0.99),
    (HOLD, "normal: {}", 0.01),
]


def test_random_edits_are_flagged_if_and_only_if_they_change_behaviour(lab):
    original, released = lab.files(), locks.read_all(lab.specs)
    spelling = st.sampled_from(["{!r}", "{:.17e}", "+{!r}", "({!r})", "{!r} * 1", "({!r} / 4 * 4)"])
    factors = st.integers(-7, -1).map(lambda power: 1 - 3 * 10.0**power)
    rate = st.sampled_from(["gamma", "gamma * gamma", "gamma * w^2", "0"])

    @hypothesis.seed(0)
    @hypothesis_settings(20)
    @hypothesis.given(
        st.sampled_from(NUMBERS),
        spelling,
        st.just(1.0) | factors,
        st.just("gamma") | rate,
        st.lists(st.sampled_from(COSMETIC[:3] + COSMETIC[5:7]), unique=True),
    )
    def edit(number, spelled, factor, rate, cosmetic):
        for path, content in original.items():
            path.write_bytes(content)
        path, pattern, value = number
        lab.edit(path, pattern.format(value), pattern.format(spelled.format(value * factor)))
        lab.edit(MODEL, "rate: gamma", f"rate: {rate}")
        for change in cosmetic:
            lab.edit(*change)
        task_id = affected(path)[0]
        verdict = judge(released[task_id], compile_project(lab.specs, False).tasks[task_id])
        assert verdict.may_merge == (factor == 1 and rate == "gamma")

    edit()
