"""Gates and states are recognised however they are written. Stim says what each one is."""

import pytest
import stim

from qenvs import language
from qenvs.language import Levels, Space
from qenvs.operators.qubits import kets
from qenvs.operators.qubits.cliffords import as_form, gates_in
from qenvs.operators.qubits.paulis import Pauli, generator, ones
from qenvs.operators.qubits.tableau import SymbolicTableau
from tests.stabiliser.spellings import GATES, placed

H = "(q[i].x + q[i].z) / sqrt(2)"


def value(text, space):
    names = {name: getattr(language, name) for name in language.__all__}
    own = {"ket": space.ket, "n": len(space.sites), **space.systems}
    return eval(text.replace("^", "**"), names | own)


def in_stim(pauli: Pauli, qubits):
    x, z = stim.PauliString(qubits), stim.PauliString(qubits)
    for own, letter, bits in ((x, "X", pauli.x), (z, "Z", pauli.z)):
        for qubit in ones(bits):
            own[qubit] = letter
    return x * z * 1j**pauli.phase


def assert_gate(text, space, expected):
    count = len(space.sites)
    tableau = SymbolicTableau(map(generator, range(2 * count)))
    for gate in gates_in(as_form(value(text, space), space.sites), {}):
        tableau.apply(*gate.listed)
    inverse = expected.inverse()
    images = [f(k) for k in range(count) for f in (inverse.x_output, inverse.z_output)]
    assert [in_stim(row, count) for row in tableau.rows] == images, text


def listed(qubits):
    return " ".join(map(str, qubits))


@pytest.mark.parametrize("count", [5, 17, 131])
def test_each_spelling_of_a_gate(count):
    space, qubits = Space.of(q=Levels(2, count=count)), [count - 1, 1, count // 2, 0]
    for circuit, text in GATES:
        expected, own = stim.Tableau(count), stim.Circuit(circuit).to_tableau()
        expected.append(own, qubits[: len(own)])
        assert_gate(placed(text, qubits), space, expected)


@pytest.mark.parametrize("n", [5, 9, 100])
def test_gates_on_every_qubit(n):
    space, every = Space.of(q=Levels(2, count=n)), listed(range(n))
    chain, y = listed(q for i in range(n - 1) for q in (i, i + 1)), [f"Y{i}" for i in range(n)]
    for text, circuit in {
        "prod(q[i].y for i in range(n))": f"Y {every}",
        "expm(0.25j * pi * prod(q[i].y for i in range(n)))": f"SPP_DAG {'*'.join(y)}",
        f"prod({H} for i in range(n))": f"H {every}",
        "prod(q[i].x + q[i].z for i in range(n)) / 2^(n / 2)": f"H {every}",
        f"expm(0.5j * pi * sum({H} for i in range(n)))": f"H {every}",
        "expm(-0.25j * pi * sum(q[i].x for i in range(n)))": f"SQRT_X {every}",
        "expm(1j * pi * sum(q[i].n * q[i + 1].n for i in range(n - 1)))": f"CZ {chain}",
        "dag(prod(1 + q[i].n * (q[i + 1].x - 1) for i in range(n - 1)))": f"CX {chain}",
        "prod(sqrt(q[i].z) for i in range(n))^3": f"S_DAG {every}",
    }.items():
        assert_gate(text, space, stim.Circuit(circuit).to_tableau())


@pytest.mark.parametrize("count", [3, 14, 60])
def test_each_spelling_of_a_start(count):
    space = Space.of(q=Levels(2, count=count), atom=Levels(["g", "e"]), r=Levels(2, count=count))
    n, own = len(space.sites), listed(range(count))
    pairs = listed(q for i in range(count) for q in (i, count + 1 + i))
    each = f"for i in range({count})"
    bell = f"[q[i].x * r[i].x {each}] + [q[i].z * r[i].z {each}]"
    for text, circuit in {
        f"ket([1] + [0] * {count - 1}, 'e', 0)": f"X 0 {count}",
        "-1j * tensor(r.ket(0), eigenstate(atom.y, 0), q.ket(1))": f"X {own}\nSQRT_X {count}",
        "tensor(q.ket(0), unit(atom.ket('g') - atom.ket('e')), r.ket(0))": f"H {count}\nZ {count}",
        f"prod({H} {each}) * ket(0, 0, 0)": f"H {own}",
        f"tensor(prod({H} {each}) * q.ket(0), atom.x^0 * atom.ket(0), r.ket(0))": f"H {own}",
        f"stabilized({bell} + [-atom.z])": f"H {own}\nCX {pairs}\nX {count}",
        f"tensor(atom.ket(0), stabilized({bell}))": f"H {own}\nCX {pairs}",
    }.items():
        found = [in_stim(g, n) for g in kets.generators(space.state(value(text, space)))]
        expected = stim.Circuit(f"{circuit}\nI {n - 1}").to_tableau()
        canonical = stim.Tableau.from_stabilizers(found).to_stabilizers(canonicalize=True)
        assert canonical == expected.to_stabilizers(canonicalize=True), text


def test_a_small_stabilized_state_is_an_ordinary_ket():
    space = Space.of(q=Levels(2, count=2), c=Levels(3))
    state = "tensor(stabilized([q[0].x * q[1].y, -q[0].z * q[1].z]), c.ket(2))"
    overlap = value(f"dag(ket([0, 1], 2) - 1j * ket([1, 0], 2)) * {state}", space)
    assert overlap == pytest.approx(2**0.5)


@pytest.mark.parametrize("count", [3, 50])
@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("[q[0].x * q[-1].z]", r"places 0 and \d+ of this list anticommute"),
        ("[-q[0].z * q[1].z]", "must be independent"),
        ("[q[-1].x + q[-1].z]", "no Pauli product with a sign"),
        ("[1j * q[-1].z]", "no Pauli product with a sign"),
        ("[2 * q[-1].z]", "no Pauli product with a sign"),
        ("[1]", "no Pauli product with a sign"),
    ],
)
def test_stabilized_refuses(count, last, message):
    space = Space.of(q=Levels(2, count=count))
    with pytest.raises((TypeError, ValueError), match=message):
        value(f"stabilized([q[i].z for i in range(n - 1)] + {last})", space)
    with pytest.raises(ValueError, match=f"takes {count} of them, not {count - 1}"):
        value("stabilized([q[i].z * q[i + 1].z for i in range(n - 1)])", space)
