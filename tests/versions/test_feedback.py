"""The review and the locks of tasks with stages and monitors."""

from pathlib import Path

import numpy as np
import pytest

from qenvs_gen.analysis.compile import compile_project
from qenvs_gen.analysis.document import compiled, document
from qenvs_gen.analysis.interpreter import maker
from qenvs_gen.versions import locks, probes, prover
from qenvs_gen.versions.verdict import judge
from tests.generator.specimens import PATH, task
from tests.support import write_spec

BASE = {"target": None, "reward": "z", "parameters": "{w: 1, g: {default: 0.1, above: 0}}"}
STEP, JUMPS = {"step": "[§]"}, {"dissipators": "[§]"}
READ = {"step": "[{evolve: dt}, {measure: q.z, as: m}]"}
PAID = READ | {"reward": "{step: '§'}"}
PICKED = {"actions": "{u: {values: [0, 1]}}", "step": "[gate: '§']"}
TWO = {"systems": "{q: {levels: 2}, r: {levels: 2}}", "initial_state": "ket(0, 0)"}
FLIP, LOOK = "{gate: q.x}", "{measure: q.z, as: m}"


def watch(operator="q.a", rate="g", name="c", monitor="homodyne", more=""):
    return f"{{operator: {operator}, rate: {rate}, monitor: {monitor}, as: {name}{more}}}"


SAMPLED = {"observation": "{mode: time}", "trajectories": "§"}
HALF = ", efficiency: 0.5"
REWRITES = [
    ({"step": "§"}, None, "[{evolve: dt}]"),
    (STEP | {"dt": "§"}, (FLIP, None), (FLIP, "1")),
    (READ | {"hamiltonian": "§", "reward": "{step: u}"}, None, "0"),
    (STEP | {"let": "{h: q.x + q.z}"}, "gate: (q.z + q.x) / sqrt(2)", "gate: h / sqrt(2)"),
    (STEP, "gate: expm(1j * (u * q.x + w * q.z))", "gate: expm(q.z * w * 1j + 1j * u * q.x)"),
    (STEP, "{for: i in range(2), measure: q.z, as: 's{i}'}",
     "{measure: q.z, as: s0}, {measure: q.z, as: s1}"),
    (STEP, LOOK, "{measure: 1 - 2 * q.n, as: m, readout_error: 0, when: true}"),
    (STEP, "reset: q", "{reset: [q], to: dm(ket(0))}"),
    (STEP, "channel: [0.6, 0.8 * q.z]", "channel: [-0.8 * q.z, 0.6]"),
    (STEP, "{measure: [cos(u * q.n), sin(u * q.n)], as: m}",
     "{measure: [cos(q.n * u), sin(q.n * u)], as: m}"),
    (STEP, LOOK + ", {gate: q.x, when: m < 0}", LOOK + ", {gate: q.x, when: not m >= 0}"),
    (PICKED, "[1, q.x][u]", "[1, q.a + q.adag][u]"),
    (PAID, "m * (z - previous.z) + step_index", "step_index + m * z - m * previous.z"),
    (PAID, "sign(m) + floor(z)", "z // 1 + (m > 0) - (m < 0)"),
    (TWO | {"quantities": "{p: '§'}"}, "purity(q, r) / 2", "0.5 * purity(r, q)"),
    (JUMPS, watch(), watch("sqrt(g) * q.a", "1", more=", efficiency: 1.0")),
    (JUMPS, watch(more=HALF), watch("q.a / 2", "4 * g", more=HALF)),
    (JUMPS, watch() + ", {operator: q.z, rate: g}", "{operator: q.z, rate: g}, " + watch()),
    (READ | {"observation": "{mode: record§}"}, "", ", history: 2 - 1, delay: 1 - 1"),
    ({"metric": "§", "reward": "{step: z}"}, None, "return"),
    (SAMPLED, None, "false"),
]  # fmt: skip
CHANGES = [
    (SAMPLED, "false", "true", "trajectories"),
    (STEP, f"{FLIP}, {LOOK}", f"{LOOK}, {FLIP}", "stages"),
    (STEP, LOOK, "{measure: q.z, as: n}", "stages"),
    (STEP, LOOK, "{measure: -q.z, as: m}", "stages"),
    (STEP, LOOK, "{measure: q.z, as: m, noise: 1}", "stages"),
    (STEP, LOOK, "{measure: q.z, as: m, readout_error: 1e-6}", "stages"),
    (STEP, LOOK, "{measure: q.z, as: m, readout_error: expm(u^2 * (gates.X - 1))}", "stages"),
    (STEP, "{measure: [q.n, 1 - q.n], as: m}", "{measure: [1 - q.n, q.n], as: m}", "stages"),
    (STEP, FLIP, "gate: -q.x", "stages"),
    (STEP, FLIP, "channel: [q.x]", "stages"),
    (STEP, FLIP, "{gate: q.x, when: step_index != 2}", "stages"),
    (STEP, "reset: q", "{reset: q, to: ket(1)}", "stages"),
    (STEP, "evolve: dt", "evolve: 0.25", "stages with dt"),
    (TWO | STEP, "reset: q", "reset: r", "stages"),
    (PICKED, "[q.y, q.x][u]", "[q.x, q.y][u]", "stages"),
    (PAID, "z", "previous.z", "reward"),
    (TWO | {"quantities": "{p: §}"}, "purity(q)", "purity(r)", "quantities"),
    (JUMPS, watch(), "{operator: q.a, rate: g}", "monitors"),
    (JUMPS, watch(), watch("1j * q.a"), "monitors"),
    (JUMPS, watch("q.z", more=HALF), watch("q.z + 1", more=HALF), "monitors"),
    (JUMPS, watch(), watch(name="d"), "monitors"),
    (JUMPS, watch(), watch(monitor="counting"), "monitors"),
    (JUMPS, watch(more=HALF), watch(more=", efficiency: 0.6"), "monitors"),
    (JUMPS, f"{watch()}, {watch('q.z', name='d')}", f"{watch('q.z', name='d')}, {watch()}",
     "monitors"),
    (JUMPS | {"hamiltonian": "u * q.x + §"}, (watch(), "0"), (watch(), "1"), "dynamics"),
    (JUMPS | {"parameters": "{w: 1, g: {default: 1, min: 0}}"}, watch(more=HALF),
     watch("sqrt(g) * q.a", "1", more=HALF), "with g=0"),
    (READ | {"observation": "{mode: record, history: §}"}, "4", "horizon", "observation"),
    (READ | {"observation": "{mode: record, delay: §}"}, "0", "1", "observation"),
]  # fmt: skip


def spec(folder, keys, holes):
    """With the § of `keys` filled in by turns. None leaves a key out."""
    fillings, changes = iter(holes if isinstance(holes, tuple) else [holes]), dict(BASE)
    for key, text in keys.items():
        filling = next(fillings) if "§" in text else ""
        changes[key] = None if filling is None else text.replace("§", filling)
    write_spec(folder, PATH, task(**changes))
    return compile_project(folder / "specs", check_physics=False).or_raise().tasks["lab/Flip-v0"]


def verdict(old, new):
    return judge(locks.Lock(Path("lock.json"), old.id, None, document(old), [], [], None), new)


@pytest.mark.parametrize(("keys", "old", "new"), REWRITES)
def test_a_rewrite_is_proved(tmp_path, keys, old, new):
    found = verdict(spec(tmp_path, keys, old), spec(tmp_path, keys, new))
    assert found.kind == "equivalent", found.reason


@pytest.mark.parametrize(("keys", "old", "new", "reason"), CHANGES)
def test_a_change_is_found_and_never_proved_away(tmp_path, keys, old, new, reason):
    both = [spec(tmp_path, keys, each) for each in (old, new)]
    found = verdict(*both)
    assert found.kind == "needs a bump" and found.reason.startswith("it changes")
    assert reason in found.reason
    assert prover.unproved(*(compiled(t.id, document(t), Path("lock.json")) for t in both))


def test_a_reference_policy_is_no_part_of_the_behaviour(tmp_path):
    keys = READ | {"observation": "{mode: record}", "reference_policy": "{actions: {u: §}}"}
    assert verdict(spec(tmp_path, keys, "m"), spec(tmp_path, keys, "-m")).kind == "nothing to do"


def test_a_monitored_lock_holds_the_unconditioned_evolution(tmp_path):
    keys = JUMPS | {"hamiltonian": "u * q.z", "initial_state": "ket(1)", "parameters": "{g: 0.3}"}
    decaying = spec(tmp_path, keys | {"reward": "{step: c}"}, watch())
    lock = probes.record(decaying, tmp_path / "specs")
    assert lock.probes[0]["info"]["z"] == pytest.approx(1 - 2 * np.exp(-0.3), abs=1e-9)
    assert lock.probes[0]["observation_dim"] == maker(decaying)().observation_dim
    assert probes.largest_change(lock, maker(decaying))[0] <= probes.TOLERANCE
