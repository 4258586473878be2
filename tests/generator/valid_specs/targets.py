"""Each kind of target: its entry in a spec, and what it adds to `info`.

A reader takes the density matrix, the channel so far (a function of a matrix) and the time.
"""

import itertools

import numpy as np
from scipy.linalg import expm
from scipy.optimize import minimize

from tests.generator.valid_specs.quantum import dag
from tests.generator.valid_specs.terms import apply, fixed, literal, times, total
from tests.oracle import X, Y, Z, density, kron

ONE_QUBIT = {
    "I": np.eye(2),
    "X": X,
    "Y": Y,
    "Z": Z,
    "H": (X + Z) / np.sqrt(2),
    "S": np.diag([1, 1j]),
    "T": np.diag([1, np.sqrt(1j)]),
    "SX": ((1 + 1j) * np.eye(2) + (1 - 1j) * X) / 2,
}
TWO_QUBITS = {
    "CZ": np.diag([1, 1, 1, -1]),
    "CNOT": np.eye(4)[[0, 1, 3, 2]],
    "SWAP": np.eye(4)[[0, 2, 1, 3]],
    "ISWAP": np.diag([1, 1j, 1j, 1])[[0, 2, 1, 3]],
}


def _some_systems(rng, space):
    return rng.sample(list(space.systems), rng.randint(1, len(space.systems)))


def _root(rho):
    """W with W W† = rho. Rounding is dropped, since its square root would be 1e-8."""
    weights, kets = np.linalg.eigh(rho)
    return kets * np.sqrt(np.where(weights > 2e-15, weights, 0))


def state(rng, space, number):
    entry = {"of": _some_systems(rng, space)} if rng.random() < 0.6 else {}
    part = space.of(entry.get("of", space.systems))
    goal = part.state(rng.random() < 0.5, number)

    def read(rho, channel, t):
        overlap = dag(_root(density(goal.value))) @ _root(space.reduced(rho, part))
        return {"fidelity": np.linalg.norm(overlap, "nuc") ** 2}

    return {"state": goal.text, **entry}, read, ["fidelity"]


def battery(rng, space, number):
    names = _some_systems(rng, space)
    if rng.random() < 0.5:
        entry, part = {"of": names}, space.of(names)
        stored = times(number, rng.choice([part.hermitian, part.generic])())
    else:
        entry, part = {}, space.of(names)
        stored = total([times(literal(rng), part.local(True, site)) for site in part.sites])

    def read(rho, channel, t):
        own = space.reduced(rho, part)
        energy = np.trace(own @ stored.value).real
        passive = np.linalg.eigvalsh(own)[::-1] @ np.linalg.eigvalsh(stored.value)
        return {
            "energy": energy,
            "ergotropy": energy - passive,
            "power": energy / t if t else 0.0,
            "purity": np.trace(rho @ rho).real,
        }

    return {"battery": stored.text, **entry}, read, ["energy", "ergotropy", "power", "purity"]


def _unitary(rng, k, angle):
    def named(gates):
        name = rng.choice(list(gates))
        return fixed(f"gates.{name}", gates[name])

    if k == 3:
        form = "matrix([[0, 1j, 0], [0, 0, 1], [1, 0, 0]]) * diag([1, exp(1j * {}), -1])"
        cycle = np.array([[0, 1j, 0], [0, 0, 1], [1, 0, 0]])
        return apply(form, lambda a: cycle @ np.diag([1, np.exp(1j * a), -1]), angle)
    if k > 2 and (k > 4 or rng.random() < 0.4):
        return apply("kron({}, {})", np.kron, _unitary(rng, 2, angle), _unitary(rng, k // 2, angle))
    gate = named(ONE_QUBIT if k == 2 else TWO_QUBITS)
    if k == 4 or rng.random() < 0.5:
        return gate
    form = "expm(-1j * {} * gates.Y) * dag({})"
    return apply(form, lambda a, g: expm(-1j * a * Y) @ dag(g), angle, gate)


def gate(rng, space, number):
    k = rng.choice([k for k in (2, 2, 3, 4, 4, 8) if k <= space.size])
    unitary = _unitary(rng, k, number)
    entry, basis = {"gate": unitary.text}, np.eye(space.size)[:, :k]
    if rng.random() < 0.7:
        kets = [space.basis(index) for index in rng.sample(range(space.size), k)]
        if rng.random() < 0.6:
            turn = apply("expm(-0.4j * {})", lambda h: expm(-0.4j * h), space.generic())
            kets = [apply("{} * {}", np.matmul, turn, ket) for ket in kets]
        texts, basis = [ket.text for ket in kets], np.array([ket.value for ket in kets]).T
        entry["subspace"] = rng.choice([texts, f"[{', '.join(texts)}]"])
    if k != 3 and rng.random() < 0.5:
        entry["up_to"] = "local_z"

    def read(rho, channel, t):
        # blocks[i, j] is the image of |i⟩⟨j| within the subspace.
        dyads = [[np.outer(a, b.conj()) for b in basis.T] for a in basis.T]
        blocks = np.array([[dag(basis) @ channel(dyad) @ basis for dyad in row] for row in dyads])
        kept = np.einsum("iiaa", blocks).real

        def process(angles):
            goal = kron(*(np.array([1, np.exp(1j * a)]) for a in angles)) if len(angles) else 1
            goal = np.reshape(goal, (-1, 1)) * unitary.value
            return np.einsum("ai,ijab,bj", goal.conj(), blocks, goal).real

        best = _maximum(process, k.bit_length() - 1) if "up_to" in entry else process([])
        return {"fidelity": (kept + best) / (k * (k + 1)), "leakage": 1 - kept / k}

    return entry, read, ["fidelity", "leakage"]


def _maximum(function, count):
    grid = itertools.product(np.arange(8) * np.pi / 4 + 0.1, repeat=count)
    starts = sorted(grid, key=function)[-6:]
    search = {"method": "BFGS", "jac": "3-point", "options": {"gtol": 1e-9}}
    return max(-minimize(lambda x: -function(x), start, **search).fun for start in starts)


TARGETS = {"state": state, "gate": gate, "battery": battery}
