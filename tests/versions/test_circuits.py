"""The review and the locks of stabiliser circuits."""

import json
import math
from pathlib import Path

import pytest

from qenvs.engines.stabiliser import chance
from qenvs_gen.analysis.compile import builtin_models, compile_project
from qenvs_gen.analysis.document import compiled, document
from qenvs_gen.analysis.interpreter import maker
from qenvs_gen.versions import probes, prover
from tests.support import write_spec
from tests.versions.conftest import Lab
from tests.versions.test_feedback import verdict

CHAIN = """
spec: 1
id: lab/Chain-v0
description: A chain of parities.
model:
  parameters: {p: {default: 0.1, min: 0, max: 0.5}}
  systems: {q: {levels: 2, count: N}}
  let:
    parity(i): q[i].z * q[i + 1].z
    whole: prod(q[i].x for i in range(N))
    move(i, j): (q[i].x + q[i].z) / sqrt(2) if i == j else q[i].proj(0) + q[i].proj(1) * q[j].x
  controls: [one, other]
  initial_state: stabilized([parity(i) for i in range(N - 1)] + [whole])
  observables: {last: "q[N - 1].z", cat: whole}
trajectories: true
step:
  - gate: "[[move(i, j) for j in range(3)] for i in range(3)][one][other]"
  - gate: expm(1j * pi / 4 * q[1].z) * expm(1j * pi / 4 * q[2].x)
  - for: i in range(N)
    channel: ["sqrt(1 - p)", "sqrt(p) * q[i].x"]
  - for: i in range(N - 1)
    measure: parity(i)
    readout_error: p / 2
    as: s{i}
  - reset: q[0]
horizon: 4
actions: {one: {values: [0, 1, 2]}, other: {values: [0, 1, 2]}}
reward: {final: cat}
observation: {mode: record}
"""
ALL_MOVES = ["j in range(3)] for i in range(3)", "j in range(N)] for i in range(N)"]
REWRITES = [
    ["parity", "bond", "whole", "all_x"],
    ["one", "first", "other", "second", "q[", "qubit[", "{q:", "{qubit:"],
    ["[parity(i) for i in range(N - 1)] + [whole]", "[whole] + [parity(i) for i in range(N - 1)]"],
    ["q[i].z * q[i + 1].z", "q[i + 1].z * q[i].z", "p / 2", "0.5 * p"],
]
CHANGES = [
    (["measure: parity(i)", "measure: parity(i) if i < N - 2 else q[i].z"], "stages"),
    (["measure: parity(i)", "measure: -parity(i) if i == 9 else parity(i)"], "stages"),
    (["[whole]", "[-whole]"], "initial state"),
    (["p / 2", "p / 2.000001"], "stages"),
    (["sqrt(p) * q[i].x", "sqrt(p) * q[i].y"], "stages"),
    (["1j * pi / 4 * q[1].z", "-1j * pi / 4 * q[1].z"], "stages"),
    (["[one][other]", "[other][one]"], "stages"),
    (["reset: q[0]", "{reset: 'q[0]', to: ket(1)}"], "stages"),
    (["q[N - 1].z", "q[(N - 62) % N].z"], "observables"),
]


def chain(folder, qubits, edits=()):
    text = CHAIN
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    write_spec(folder, "tasks/lab/Chain-v0.yaml", text.replace("N", str(qubits)))
    return compile_project(folder / "specs", check_physics=False).or_raise().tasks["lab/Chain-v0"]


@pytest.mark.parametrize("edits", REWRITES, ids=lambda edits: edits[1][:20])
def test_a_rewrite_of_a_circuit_is_proved(tmp_path, edits):
    found = verdict(chain(tmp_path, 19), chain(tmp_path, 19, edits))
    assert found.kind == "equivalent", found.reason


@pytest.mark.parametrize(("edits", "aspect"), CHANGES, ids=lambda value: str(value)[-24:])
def test_a_change_of_a_circuit_is_found_and_never_proved_away(tmp_path, edits, aspect):
    both = chain(tmp_path, 25), chain(tmp_path, 25, edits)
    found = verdict(*both)
    assert (found.kind, found.reason) == ("needs a bump", f"it changes the {aspect}")
    assert prover.unproved(*(compiled(t.id, document(t), Path("lock.json")) for t in both))


def test_other_generators_of_the_same_start_are_no_counterexample(tmp_path):
    edited = chain(tmp_path, 19, ["[whole]", "[whole * parity(3)]"])
    assert verdict(chain(tmp_path, 19), edited).reason.startswith("no difference was found")


@pytest.mark.slow
def test_a_choice_among_all_gates_on_131_qubits_is_reviewed(tmp_path):
    old = chain(tmp_path, 131, ALL_MOVES)
    assert verdict(old, chain(tmp_path, 131, ALL_MOVES + REWRITES[0])).kind == "equivalent"
    for edits, aspect in (CHANGES[6], CHANGES[8]):
        found = verdict(old, chain(tmp_path, 131, ALL_MOVES + edits))
        assert found.reason == f"it changes the {aspect}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("SurfaceMemory-v0", "x_check", "star"), ("Encoder-v0", "move", "turn")],
)
def test_a_name_in_a_built_in_code_may_change(tmp_path, name, old, new):
    path, both = f"tasks/code/{name}.yaml", []
    text = (builtin_models().parent / path).read_text("utf-8")
    for each in (text, text.replace(old, new)):
        write_spec(tmp_path, path, each)
        both += compile_project(tmp_path / "specs", check_physics=False).or_raise().tasks.values()
    assert verdict(*both).kind == "equivalent"


@pytest.mark.slow
def test_a_changed_circuit_is_reported_and_bumped(tmp_path):
    lab = Lab(tmp_path)
    chain(lab.folder, 25)
    lab.git("init", "-b", "main")
    assert lab.run("lock").exit_code == 0
    lab.commit()
    chain(lab.folder, 25, CHANGES[2][0])
    assert lab.verdicts("main") == {"lab/Chain-v0": "needs a bump"}
    assert lab.run("bump", "lab/Chain-v0", "--note", "The odd cat.").exit_code == 0
    assert lab.verdicts("main") == {"lab/Chain-v0": "nothing to do", "lab/Chain-v1": "compatible"}


@pytest.mark.slow
def test_a_lock_pins_a_sampled_circuit_but_not_its_samples(tmp_path, monkeypatch):
    spec = chain(tmp_path, 19)
    lock = probes.record(spec, tmp_path / "specs")
    assert len(lock.encoded()) < 4_000
    assert [probe["arguments"].get("p") for probe in lock.probes] == [None, 0.13, None]
    # It is the chance of whole numbers of flips and misreadings, among 4 × 19 and 4 × 18.
    stored = json.loads(lock.encoded())["probes"][0]["log_likelihood"]
    beyond = stored - 76 * math.log(0.9) - 72 * math.log(0.95)
    counts = [(f, m, c) for f in range(1, 76) for m in range(1, 72) for c in range(20)]
    logs = (f * math.log(1 / 9) + m * math.log(1 / 19) - c * math.log(2) for f, m, c in counts)
    assert min(abs(beyond - each) for each in logs) < 1e-7

    first = type(lock)(**vars(lock) | {"probes": lock.probes[:1]})
    monkeypatch.setattr(chance, "random_words", lambda *_: pytest.fail("A sample was drawn."))
    assert probes.largest_change(first, maker(spec))[0] <= probes.TOLERANCE
    for edits in (CHANGES[1][0], ["p / 2", "p / 2.001"]):
        assert probes.largest_change(first, maker(chain(tmp_path, 19, edits)))[0] > 1e-6
