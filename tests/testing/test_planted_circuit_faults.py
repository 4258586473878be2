"""On a tableau too, each planted fault fails the property that is about it."""

import dataclasses
import functools
import math

import jax.numpy as jnp
import numpy as np
import pytest

import qenvs
from qenvs import keys, testing
from qenvs import language as lang
from qenvs.definition import instructions
from qenvs.engines.stabiliser import chance, engine, own_tableaux, shots
from qenvs.operators.qubits import cliffords
from qenvs.testing import runner
from qenvs.testing.circuits.tableau import Tableau, clifford
from qenvs.wrappers import observation
from tests.support import built
from tests.testing.test_planted_faults import after

QUBITS = 20  # too many for amplitudes
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


def circuit(step, mode="record", trajectories=False):
    def define(given):
        space = lang.Space.of(q=lang.Levels(2, count=QUBITS))
        q, u = space["q"], lang.control("u")
        observables = {"first": q[0].z, "along": q[1].y, "sum": sum(q[k].x for k in range(8))}
        model = lang.Physics(
            space=space, controls=["u"], initial_state=space.ket(0), observables=observables
        )
        return lang.Task(
            model=model,
            step=step(q, u),
            horizon=3,
            dt=1,
            actions={"u": lang.Action(values=[0, 1])},
            reward=lang.Reward(final=lang.measured("first")),
            observation={"mode": mode},
            trajectories=trajectories,
        )

    return lambda: lang.build("circuit", define, {})


def flips(q, count):
    return [lang.ChannelStage(channel=[0.9**0.5, 0.1**0.5 * q[k].x]) for k in range(count)]


def measures(operators, **options):
    return [lang.MeasureStage(measure=o, name=f"m{k}", **options) for k, o in enumerate(operators)]


def turns(q, u):
    quarter = [(1 - 1j * q[k].x) / 2**0.5 for k in range(2)]
    return [lang.GateStage(gate=quarter[0], when=u), lang.GateStage(gate=quarter[1])]


def parity_of_three(q, _):
    """Any two of the readings are independent, but their product is 1."""
    return [*flips(q, 1), *measures([q[1].x, q[2].x, q[1].x * q[2].x])]


NOISY = circuit(
    lambda q, u: flips(q, 12) + measures([q[k].z for k in range(10)], readout_error=0.1),
    trajectories=True,
)
PARITY = circuit(parity_of_three, trajectories=True)
MEASURED = circuit(lambda q, u: turns(q, u) + measures([q[0].z, q[2].x, q[3].x, q[2].z, q[4].z]))
UNITARY = circuit(turns, mode="expectations")


def a_gate_with_wrong_signs(patch):
    def inverted(gate, *_):
        return tuple(change._replace(phase=(change.phase + 2) % 4) for change in gate)

    after(patch, cliffords, "_clifford", inverted)


def a_product_read_with_the_wrong_sign(patch):
    def negated(found, *_):
        pauli, values = found
        return pauli._replace(phase=pauli.phase + 2 * (pauli.x.bit_count() > 1)), values

    after(patch, instructions, "_measured", negated)


def an_observable_with_the_wrong_sign(patch):
    after(patch, engine.Stabiliser, "pauli_values", lambda read, *_: lambda x: -read(x))


def a_row_that_is_lost(patch):
    def lost(result, *_):
        return result[0]._replace(z=result[0].z.at[-2].set(0)), result[1]

    after(patch, own_tableaux, "measured", lost)


def chances_a_fifth_too_high(patch):
    drawn = chance.happen
    patch.setattr(chance, "happen", lambda chances, *rest: drawn(1.2 * chances, *rest))


def one_key_for_flips_and_misreadings(patch):
    for module in (engine, chance):
        patch.setattr(module, "fold_in", lambda key, _: key)


def one_hidden_key_for_all_steps(patch):
    leaf = keys.hidden_key
    patch.setattr(keys, "hidden_key", lambda key, step, stage: leaf(key, 0 * step, stage))


def one_coin_for_all_stages(patch):
    leaf = keys.outcome_key
    patch.setattr(keys, "outcome_key", lambda key, step, stage: leaf(key, step, 0 * stage))


def impossible_records_allowed(patch):
    def allowing(segment, *_):
        def play(*given):
            played = segment.play(*given)
            x, values, logarithms, score = played
            return type(played)(x, values, jnp.maximum(logarithms, -math.log(2)), score)

        return segment._replace(play=play)

    after(patch, engine.Stabiliser, "segment", allowing)


def a_leak_into_the_observation(patch):
    def leaking(result, _, __, inner, *rest):
        seen = result[1].observation.at[-1].add(1e-6 * inner.info["first"])
        return result[0], dataclasses.replace(result[1], observation=seen)

    after(patch, observation.ObservationModel, "_observed", leaking)


def all_shots_alike(patch):
    drawn = shots._random_flips
    patch.setattr(shots, "_random_flips", lambda x, key, shot: drawn(x, key, 0 * shot))


@pytest.mark.parametrize(
    ("plant", "task", "failing", "passing"),
    [
        (a_gate_with_wrong_signs, UNITARY, ["propagator"], ["conserved", "quantities"]),
        (a_product_read_with_the_wrong_sign, PARITY, ["born"], []),
        slow(
            an_observable_with_the_wrong_sign, UNITARY, ["quantities", "unbiased", "eigenstate"], []
        ),
        slow(a_row_that_is_lost, MEASURED, ["conserved"], []),
        (chances_a_fifth_too_high, NOISY, ["born", "mean-state"], ["propagator"]),
        slow(one_key_for_flips_and_misreadings, NOISY, ["born"], ["keys"]),
        slow(one_hidden_key_for_all_steps, NOISY, ["outcome-noise", "keys"], ["born"]),
        slow(one_coin_for_all_stages, MEASURED, ["born"], ["propagator"]),
        slow(impossible_records_allowed, MEASURED, ["total-probability"], ["replay"]),
        (a_leak_into_the_observation, NOISY, ["time-mode", "record-mode"], []),
        slow(all_shots_alike, UNITARY, ["variance"], ["counts", "outcomes"]),
    ],
    ids=lambda value: getattr(value, "__name__", "").replace("<lambda>", ""),
)
def test_a_planted_fault_is_found(plant, task, failing, passing, monkeypatch):
    plant(monkeypatch)
    monkeypatch.setattr(runner, "_SHRINKING_SECONDS", 0.05)
    results = list(testing.run(task, failing + passing))
    assert [r.status for r in results] == ["failed"] * len(failing) + ["passed"] * len(passing)
    assert not any("Error at" in result.message for result in results), "a crash is no finding"


LAWS = ["propagator", "born", "mean-state"]


@pytest.mark.parametrize(
    ("task", "names"),
    [
        (NOISY, [*LAWS, "time-mode", "record-mode"]),
        (PARITY, LAWS),
        slow(NOISY, ["outcome-noise", "keys"]),
        slow(MEASURED, [*LAWS, "conserved", "outcome-noise", "replay", "total-probability"]),
        slow(UNITARY, ["propagator", "eigenstate", "unbiased", "variance", "lattice"]),
    ],
    ids=["noisy", "parity", "keys", "measured", "unitary"],
)
def test_without_a_fault_the_same_task_passes(task, names):
    assert {result.status for result in testing.check(task, names)} == {"passed"}


def test_what_has_no_meaning_is_skipped_with_the_cause():
    causes = {"replay": "hidden draws", "trajectories": "too large for a density matrix"}
    for result in testing.run(NOISY, causes):
        assert result.status == "skipped" and causes[result.property.name] in result.message


def test_the_reference_agrees_with_kets():
    single = {(0, 0): np.eye(2), (1, 0): [[0, 1], [1, 0]], (0, 1): np.diag([1, -1])}
    single[1, 1] = [[0, -1j], [1j, 0]]
    words = list(np.ndindex(8, 8))
    matrices = {
        (x, z): functools.reduce(np.kron, [single[x >> q & 1, z >> q & 1] for q in range(3)])
        for x, z in words
    }
    random, state = np.random.default_rng(0), Tableau([((0, 3), 0), ((0, 6), -1), ((7, 0), 0)])
    ket = (np.eye(8)[0b001] + np.eye(8)[0b110]) / 2**0.5
    for _ in range(200):
        word, coin = words[random.integers(1, 64)], int(random.integers(2))
        if random.random() < 0.7:
            state.apply(clifford((((0, 0), 0.5**0.5), (word, 1j * 0.5**0.5))))
            ket = ket + 1j * matrices[word] @ ket
        else:
            ket = ket + (1 - 2 * (state.measure(word, coin)[0] & 1)) * matrices[word] @ ket
        ket = ket / np.linalg.norm(ket)
        means = [np.vdot(ket, matrices[each] @ ket).real for each in words]
        np.testing.assert_allclose([state.mean(each) for each in words], means, atol=1e-12)


EVERYTHING = """
model:
  parameters:
    p: {default: 0.1, min: 0, max: 1, spread: 0.01}
  systems: {q: {levels: 2, count: QUBITS}}
  let:
    n: QUBITS
    h(i): (q[i].x + q[i].z) / sqrt(2)
    cx(i, j): q[i].proj(0) + q[i].proj(1) * q[j].x
    pairs: "[q[i].z * q[i + 1].z for i in range(n - 1)]"
  controls: [pick, risk]
  initial_state: stabilized([prod(q[i].x for i in range(n))] + pairs)
  observables: {ends: "q[0].z * q[n - 1].z", mixed: "q[0].x - 2 * q[1].y + 1"}
random:
  side: {choice: [0, 1], shown: true}
  secret: {choice: [0, 1]}
variables:
  seen: {start: "array([0, 0])", shown: true}
  total: {start: 0, max: 3}
target: {state: ket(0)}
step:
  - gate: "[h(0), cx(0, 1) * h(0), expm(-1j * pi / 4 * q[0].y * q[n - 1].x), q[2].y][pick]"
  - {gate: "q[3].x", when: secret == 1}
  - {measure: "[q[0].z, -q[0].x][side]", as: a}
  - {gate: "expm(1j * pi / 4 * q[0].z * q[1].x)", when: a < 0}
  - {measure: "[q[1].proj(1), q[1].proj(0)]", as: b, when: a > 0}
  - {measure: "3 + 2 * q[2].x * q[3].x", as: c}
  - set: {seen: "seen + array([a, b])", total: total + (c == 5)}
  - {gate: h(4), when: total > 0}
  - {evolve: 0.5, when: b == 1}
  - {for: i in range(n - 1), measure: "q[i].z * q[i + 1].z", as: "s{i}"}
horizon: 4
actions: {pick: {values: [0, 1, 2, 3]}, risk: {min: 0.1, max: 0.9}}
reward: {step: ends + a - risk^2, final: fidelity}
observation: {mode: record}
"""
HIDING = """  - {reset: "q[5]", to: "unit(q[5].ket(0) + 1j * q[5].ket(1))"}
  - {measure: "q[5].y", as: r, readout_error: [[0.9, 0.1], [0.3, 0.7]]}
  - {for: i in range(n), channel: ["sqrt(1 - p * risk)", "sqrt(p * risk) * q[i].y"]}
trajectories: true
noise: {parameters: {p: {telegraph: 0.08, rate: 1}}}
horizon:"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("qubits", "extra", "names"),
    [
        (6, "horizon:", ["conserved", "replay", "total-probability"]),
        (70, HIDING, ["drift-propagator", "variables"]),
    ],
    ids=["exact", "hidden"],
)
def test_every_kind_of_stage_raises_no_false_alarm(tmp_path, qubits, extra, names):
    task_id = built(tmp_path, EVERYTHING.replace("QUBITS", str(qubits)).replace("horizon:", extra))
    names = [*LAWS, *names, "quantities", "fixed-draws", "shown"]
    results = testing.check(functools.partial(qenvs.make, task_id), names)
    assert {result.status for result in results} == {"passed"}
