"""A task that is too large for amplitudes, and is no circuit, is refused at the first such part."""

import pytest
import yaml

from tests.stabiliser.test_circuits import spec
from tests.support import cli, write_spec
from tests.work import at_most

FLIP = '{gate: "q[1].x", when: u}'
T = "q[7].proj(0) + exp(0.25j * pi) * q[7].proj(1)"


def with_stage(stage, **rest):
    return spec(f"[{FLIP}, {stage}, {FLIP}]", **{"trajectories": True} | rest)


def with_model(**model):
    return spec(f"[{FLIP}]", model=model)


def with_task(**rest):
    return spec(f"[{FLIP}]", **rest)


def qubits(count, **others):
    return with_model(systems={"q": {"levels": 2, "count": count}, **others}, initial_state=None)


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        (with_stage(f'{{gate: "{T}"}}'), T, r"gate on q[7] is no Clifford gate"),
        (with_stage(f'{{gate: "[1, {T}][u]"}}'), T, "no Clifford gate"),
        (with_stage(f'{{gate: "{T}", when: u}}'), T, "no Clifford gate"),
        (with_stage('{gate: "prod(h(i) for i in range(n)) * sqrt(h(7))"}'), "sqrt(h", "Clifford"),
        (with_stage('{gate: "1 + q[0].n * q[1].n * (q[2].x - 1)"}'), "q[1].n", "no Clifford gate"),
        (with_stage('{gate: "2 * q[7].x"}'), "q[7]", "not unitary"),
        (
            with_stage('{gate: "expm(1j * u * q[7].x)"}', actions={"u": {"min": 0, "max": 1}}),
            "expm",
            "depends on u",
        ),
        (with_stage('{measure: "q[7].z", noise: 1, as: m}'), "q[7]", "weak measurement"),
        (with_stage('{measure: "q[7].z + q[8].z", as: m}'), "q[7]", "not a + b P"),
        (
            with_stage('{channel: ["q[7].proj(0) + 0.6 * q[7].n", "0.8 * q[7].a"]}'),
            "q[7]",
            "no multiple of a Pauli product",
        ),
        (with_stage('{channel: [0.6, "0.6 * q[7].x"]}'), "0.6", "not complete"),
        (
            with_stage('{reset: "q[7]", to: "0.6 * ket(0) + 0.8 * ket(1)"}'),
            "reset",
            "no stabiliser",
        ),
        (
            with_stage('{measure: "q[7].z", readout_error: 0.1, as: m}', trajectories=False),
            "q[7]",
            "`trajectories: true`",
        ),
        (with_model(hamiltonian="q[7].x"), "hamiltonian", "no Hamiltonian"),
        (with_model(dissipators=[{"operator": "q[7].a", "rate": 1}]), "q[7]", "no dissipators"),
        (with_model(initial_state="q.thermal(0.1)"), "thermal", "no ket"),
        (with_model(initial_state="unit(ket(0) + ket(1))"), "unit", "stabilized(["),
        (with_task(target={"gate": "gates.X"}), "target", "stabiliser state"),
        (with_task(target={"battery": "q[7].n"}), "target", "stabiliser state"),
        (with_task(target={"state": "q[7].coherent(0.3)", "of": ["q[7]"]}), "target", "stabiliser"),
        (with_task(quantities={"mixed": "entropy(q[7])"}), "entropy", "entropy needs amplitudes"),
        (with_task(quantities={"pure": "purity(q[7])"}), "purity", "purity needs amplitudes"),
        (qubits(50, c={"levels": 3}), "", "on two levels each"),
        (qubits(2049), "", "2,049 members; the limit is 2,048"),
    ],
)
def test_what_is_no_circuit(tmp_path, body, line, message):
    body["model"] = {key: value for key, value in body["model"].items() if value is not None}
    text = "spec: 1\nid: test/Large-v0\n" + yaml.safe_dump(body, sort_keys=False, width=200)
    write_spec(tmp_path, "tasks/test/Large-v0.yaml", text)
    cli("--help")  # imports are no part of the work
    with at_most(20_000_000):
        result = cli("check", "--specs", tmp_path / "specs")
    first = result.output[result.output.rfind("\n", 0, result.output.index(": error:")) + 1 :]
    assert result.exit_code == 1 and message in first.splitlines()[0]
    assert line in text.splitlines()[int(first.split(":")[1]) - 1]
