"""Every function and member, through generated code, against values written out here."""

import math

import numpy as np
import pytest
from scipy.linalg import expm

import qenvs
from tests.language.specimens import (
    KEY,
    assert_close,
    basis,
    coherent,
    normalised,
    play,
    projector,
    qubit,
    thermal,
)
from tests.oracle import X, Y, Z, kron, lowering

V = 0.3
NUMBERS = {
    "1e-3 + v": 0.301,
    "abs(2j * v + 0.8)": 1,
    "pi * v": math.pi * V,
    "1 - v - 2 / v / 4": 0.7 - 0.5 / V,
    "2 * v^2 + 1": 1.18,
    "-v^2": -0.09,
    "v^-1": 1 / V,
    "2^v**2": 2**0.09,
    "(2^v)^2": 2**0.6,
    "-v // 0.25": -2,
    "-v % 0.25": 0.2,
    "1 % v": 0.1,
    "1 if 0 < v <= 1 else 2": 1,
    "1 if 0 < v < 0.2 else 2 if v >= 1 else 3": 3,
    "1 if v == 1 or v != 2 and not v > 1 else 2": 1,
    "1 if (v < 1 or v > 2) and v > 2 else 2": 2,
    "v if nothing is None else 1": V,
    "v if nothing is not None else 1": 1,
    "v if axis == 'y' else 1": V,
    "[1, v, 3][1]": V,
    "[k * v for k in range(1, 8, 3)][2]": 2.1,
    "sum(v * i * j for i in range(4) for j in range(i) if j != 1)": 1.8,
    "sum(v for k in range(0))": 0,
    "prod([v, 2, 5])": 3,
    "prod(v + k for k in range(2))": 0.39,
    "min(1, v, 2) + 10 * max([v, -1, 0.1])": 3.3,
    "abs(-v)": V,
    "(v\n + 1)\n * 2": 2.6,
    **{
        f"{name}(v)": getattr(math, name)(V)
        for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "asin", "acos")
    },
}


@pytest.fixture(scope="module", params=["a parameter", "an observable"])
def numbers(request, tmp_path_factory):
    """A parameter is worked out by Python at `make`, and an observable by JAX."""
    model = {"parameters": {"nothing": {"default": None}}}
    model["parameters"]["axis"] = {"default": "y", "choices": ["x", "y"]}
    if request.param == "a parameter":
        model["parameters"]["v"] = V
    else:
        model["observables"] = {"v": f"{V} * q.z"}
    task = {"quantities": {f"n{k}": text for k, text in enumerate(NUMBERS)}}
    info = qenvs.make(qubit(tmp_path_factory.mktemp("numbers"), task, model)).reset(KEY)[1].info
    return {text: info[f"n{k}"] for k, text in enumerate(NUMBERS)}


@pytest.mark.parametrize("text", NUMBERS)
def test_number(numbers, text):
    assert_close(numbers[text], NUMBERS[text])


# Unequal sizes, so that a wrong tensor order cannot pass.
SYSTEMS = {
    "c": {"levels": ["g", "e", "r"]},
    "s": {"levels": 2, "count": 2},
    "j": {"spin": "3/2"},
}
ONE, A, N = np.eye(2), lowering(3), np.diag([0.0, 1, 2])
JP, JZ = np.diag([3**0.5, 2, 3**0.5], -1), np.diag([-1.5, -0.5, 0.5, 1.5])


def whole(c=None, s0=ONE, s1=ONE, j=None):
    return kron(np.eye(3) if c is None else c, s0, s1, np.eye(4) if j is None else j)


def ket(*levels):
    return kron(*map(basis, (3, 2, 2, 4), levels))


def on_all_systems(folder, **model):
    base = {"systems": SYSTEMS, "hamiltonian": "u * c.n", "initial_state": "ket(0, 0, 0)"}
    return qubit(
        folder, {"target": {"state": "ket(0, 0, 0)"}}, base | {"observables": None} | model
    )


OPERATORS = {
    "c.a": whole(c=A),
    "c.adag": whole(c=A.T),
    "c.n": whole(c=N),
    "c.proj(1)": whole(c=np.diag([0, 1, 0])),
    "c.proj('r')": whole(c=np.diag([0, 0, 1])),
    "c.op('g', 2)": whole(c=basis(3, 0) @ basis(3, 2).T),
    "s[0].x": whole(s0=X),
    "s[1].y": whole(s1=Y),
    "s[0].z": whole(s0=Z),
    "s[1].a": whole(s1=np.array([[0, 1], [0, 0]])),
    "j.jp": whole(j=JP),
    "j.jm": whole(j=JP.T),
    "j.jx": whole(j=(JP + JP.T) / 2),
    "j.jy": whole(j=(JP - JP.T) / 2j),
    "j.jz": whole(j=JZ),
    "j.proj(0)": whole(j=np.diag([1, 0, 0, 0])),
    "j.op(3, 1)": whole(j=basis(4, 3) @ basis(4, 1).T),
    "c.a * c.adag": whole(c=np.diag([1, 2, 0])),
    "j.jp * c.a * s[1].y": whole(c=A, s1=Y, j=JP),
    "(c.a + c.adag)^3": whole(c=3 * (A + A.T)),
    "j.jp**2 / 2": whole(j=JP @ JP / 2),
    "c.a^0": whole(),
    "2": 2 * whole(),
    "1 - c.n + 2j": whole(c=np.diag([1, 0, -1]) + 2j * np.eye(3)),
    "dag(1j * c.a * j.jp)": whole(c=-1j * A.T, j=JP.T),
    "plus_hc(1j * c.a)": whole(c=1j * (A - A.T)),
    "expm(0.3j * s[0].x)": whole(s0=np.cos(0.3) * ONE + 1j * np.sin(0.3) * X),
    "expm(1j * pi * c.n)": whole(c=np.diag([1, -1, 1])),
    "expm(c.a * j.jp - 0.2 * s[1].y)": expm(whole(c=A, j=JP) - 0.2 * whole(s1=Y)),
    "sum(s[i].z for i in range(2))": whole(s0=Z) + whole(s1=Z),
    "prod([s[0].x, s[0].y])": whole(s0=1j * Z),
    "dm(ket('e', [0, 1], 2))": projector(ket(1, 0, 1, 2)),
}


@pytest.fixture(scope="module")
def operators(tmp_path_factory):
    # Only a dissipator takes any operator.
    jumps = [{"operator": text, "rate": 1} for text in OPERATORS]
    task_id = on_all_systems(tmp_path_factory.mktemp("operators"), dissipators=jumps)
    return dict(zip(OPERATORS, qenvs.make(task_id).model.jump_ops(), strict=True))


@pytest.mark.parametrize("text", OPERATORS)
def test_operator(operators, text):
    assert_close(np.asarray(operators[text]), OPERATORS[text])


ENERGY = "(c.n + 10 * s[0].y + 30 * s[1].x + 100 * j.jz)"
DOWN_Y, DOWN_X = np.array([[1], [-1j]]) / 2**0.5, np.array([[1], [-1]]) / 2**0.5
STATES = {
    "ket('r', [0, 1], 3)": ket(2, 0, 1, 3),
    "ket(1, 1, 0)": ket(1, 1, 1, 0),
    "ket(0, [1 - k for k in range(2)], 0)": ket(0, 1, 0, 0),
    "0.6 * ket(0, 0, 0) - ket(1, 0, 2) * 0.8j": 0.6 * ket(0, 0, 0, 0) - 0.8j * ket(1, 0, 0, 2),
    "unit(sum(k * ket(k, 0, 0) for k in range(3)))": (ket(1, 0, 0, 0) + 2 * ket(2, 0, 0, 0))
    / 5**0.5,
    "s[1].y * c.adag * ket(0, 0, 0)": 1j * ket(1, 0, 1, 0),
    "tensor(c.ket('e'), s.ket([1, 0]), j.ket(2))": ket(1, 1, 0, 2),
    "tensor(c.coherent(1 - 2j), s.ket(0), j.ket(1))": kron(
        coherent(3, 1 - 2j), basis(4, 0), basis(4, 1)
    ),
    "tensor(c.thermal(0.7), s.ket(1), j.ket(0))": kron(thermal(3, 0.7), projector(basis(16, 12))),
    "tensor(c.thermal(0), s.coherent(0), j.ket(0))": projector(ket(0, 0, 0, 0)),
    "dm(unit(ket(0, 0, 0) + 1j * ket(2, 1, 3)))": projector(ket(0, 0, 0, 0) + 1j * ket(2, 1, 1, 3))
    / 2,
    "unit(dm(ket(0, 0, 0)) + 3 * dm(ket(0, 0, 1)))": np.diag([0.25, 0.75] + [0] * 46),
    "gibbs(c.n * s[0].y + j.jx, 0.7)": normalised(
        expm(-0.7 * (whole(c=N, s0=Y) + whole(j=JP + JP.T) / 2))
    ),
    "gibbs(c.n, 1e4)": whole(c=np.diag([1, 0, 0])) / 16,
    "tensor(gibbs(c.n, 2), s.ket(0), j.ket(0))": kron(
        normalised(expm(-2 * N)), projector(basis(16, 0))
    ),
    # Four components tie for the largest, and the first is made positive.
    f"eigenstate({ENERGY}, 0)": kron(basis(3, 0), DOWN_Y, DOWN_X, basis(4, 0)),
    f"eigenstate({ENERGY}, 4)": kron(basis(3, 1), DOWN_Y.conj(), DOWN_X, basis(4, 0)),
    "tensor(c.ket(0), eigenstate(s[0].z + s[0].y, 0), s[1].ket(0), j.ket(0))": kron(
        basis(3, 0), np.array([[1j * np.sin(np.pi / 8)], [np.cos(np.pi / 8)]]), basis(8, 0)
    ),
}


@pytest.fixture(scope="module")
def states(tmp_path_factory):
    return on_all_systems(
        tmp_path_factory.mktemp("states"),
        parameters={"which": {"default": 0, "type": "int"}},
        initial_state=" else ".join(f"({text}) if which == {k}" for k, text in enumerate(STATES))
        + " else eigenstate(c.n + j.jz, 0)",
    )


@pytest.mark.parametrize("text", STATES)
def test_state(states, text):
    model = qenvs.make(states, which=list(STATES).index(text)).model
    assert_close(np.asarray(model.initial_state()), STATES[text])
    assert model.is_open == (STATES[text].shape[1] > 1)


def test_a_degenerate_level_has_no_eigenstate(states):
    with pytest.raises(ValueError, match="degenerate"):
        qenvs.make(states, which=len(STATES))


GATES = {
    "gates.I": ONE,
    "gates.X": X,
    "gates.Y": Y,
    "gates.Z": Z,
    "gates.H": (X + Z) / 2**0.5,
    "gates.S": np.diag([1, 1j]),
    "gates.T": np.diag([1, np.exp(0.25j * np.pi)]),
    "gates.SX": expm(0.25j * np.pi * (ONE - X)),
    "gates.CZ": np.diag([1, 1, 1, -1]),
    "gates.CNOT": np.eye(4)[[0, 1, 3, 2]],
    "gates.SWAP": np.eye(4)[[0, 2, 1, 3]],
    "gates.ISWAP": expm(0.25j * np.pi * (kron(X, X) + kron(Y, Y))),
    "matrix([[0, 1j], [1, 0]])": np.array([[0, 1j], [1, 0]]),
    "diag([1, -1j, exp(2j)])": np.diag([1, -1j, np.exp(2j)]),
    "kron(gates.X, diag([1, 1j, -1]), gates.Y)": kron(X, np.diag([1, 1j, -1]), Y),
    "dag(gates.S) * gates.X": np.array([[0, 1], [-1j, 0]]),
    "gates.T^2": np.diag([1, 1j]),
    "(1 + 1j * gates.Y) / sqrt(2)": (ONE + 1j * Y) / 2**0.5,
    "expm(-0.4j * kron(gates.Z, gates.X))": expm(-0.4j * kron(Z, X)),
}


@pytest.fixture(scope="module")
def gates(tmp_path_factory):
    task = {"target": {"gate": f"[{', '.join(GATES)}][which]"}}
    model = {"parameters": {"which": {"default": 0, "type": "int"}}, "observables": None}
    model |= {"systems": {"q": {"levels": 12}}, "hamiltonian": "u * q.n"}
    return qubit(tmp_path_factory.mktemp("gates"), task, model)


@pytest.mark.parametrize("text", GATES)
def test_plain_matrix(gates, text):
    target = qenvs.make(gates, which=list(GATES).index(text)).task.target
    assert_close(target.unitary().matrix.toarray(), GATES[text])


def test_a_name_may_hide_a_function_or_be_greek(tmp_path):
    model = """
        parameters: {gamma: 2, H: 3, T: 5, S: 7, J: 11, N: 13, Ω: 0.5, µ: 4, max: 6}
        let:
          sin(θ): θ + gamma
          exp: cos(0) + 1
          ϕ: sin(exp) * µ
        controls: [δ]
        hamiltonian: δ * Ω * q.x
        observables: {σ: ϕ * q.z}
    """
    task = "quantities: {Σ: σ + H * T * S * J * N + max}"
    (step,) = play(qenvs.make(qubit(tmp_path, task, model), Ω=1.5, µ=2), [1])
    assert_close(step.info["Σ"], 8 * np.cos(1.5) + 15015 + 6)


def test_arguments_and_loop_variables_hide_only_inside(tmp_path):
    model = """
        parameters: {k: 10, w: 100}
        let:
          f(k, t): k * t + w
          g(w): f(w, 2) + k
          total: sum(k for k in range(3)) + k
    """
    task = "quantities: {called: g(3), summed: total}"
    info = qenvs.make(qubit(tmp_path, task, model)).reset(KEY)[1].info
    assert_close([info["called"], info["summed"]], [116, 13])
