"""The scores of the built-in reference pulses, from dense SciPy matrices written out here.

The specs' checks quote these numbers. Print them with `python -m tests.reference_scores`.
"""

import json
from functools import reduce
from pathlib import Path

import numpy as np
from scipy.linalg import expm

from tests.oracle import X, Z, kron, liouvillian, lowering

TASKS = Path(__file__).parents[1] / "specs" / "tasks"


def stored(task_id):
    return np.array(json.loads((TASKS / f"{task_id}.pulse.json").read_text("utf-8"))["samples"])


def propagator(hamiltonian, pulse, dt, jumps=None):
    """The unitary, or with `jumps` the superoperator."""
    matrices = (hamiltonian(*row) for row in pulse[::-1])
    generators = (-1j * h if jumps is None else liouvillian(h, jumps) for h in matrices)
    return reduce(np.matmul, (expm(dt * generator) for generator in generators))


def gate_fidelity(block, gate):
    k = len(gate)
    return (np.linalg.norm(block) ** 2 + abs(np.vdot(gate, block)) ** 2) / (k * (k + 1))


def driven_transmon(i, q):
    a = lowering(3)
    return np.diag([0, 0, -2 * np.pi * 0.34]) + i / 2 * (a + a.T) + q / 2 * 1j * (a.T - a)


def transmon_gate(pulse, gate):
    return {"fidelity": gate_fidelity(propagator(driven_transmon, pulse, 2.0)[:2, :2], gate)}


def drag(angle):
    offset, sigma, alpha = np.arange(1, 32, 2) - 16, 8, -2 * np.pi * 0.34
    gauss = np.exp(-(offset**2) / (2 * sigma**2))
    lifted = gauss - np.exp(-2)
    height = angle / (2 * lifted.sum())
    pulse = height * np.c_[lifted, gauss * offset / (2 * alpha * sigma**2)]
    return transmon_gate(pulse, expm(-0.5j * angle * X))


def cross_resonance(pulse):
    a, one = lowering(3), np.eye(3)
    drift = 2 * np.pi * (-0.1 * kron(a.T @ a, one) + 0.003 * (kron(a.T, a) + kron(a, a.T)))

    def hamiltonian(ci, cq, ti, tq):
        return drift + kron(driven_transmon(ci, cq), one) + kron(one, driven_transmon(ti, tq))

    # In 320 ns the control precesses 32 whole turns, so its frame adds nothing.
    block = propagator(hamiltonian, pulse, 5.0)[np.ix_([0, 1, 3, 4], [0, 1, 3, 4])]
    return {"fidelity": gate_fidelity(block, expm(-0.25j * np.pi * kron(Z, X)))}


def dicke(pulse, rate):
    """Three cells and three photons in the product basis, cut to at most three excitations."""
    cells = [kron(np.eye(2**k), lowering(2), np.eye(2 ** (2 - k)), np.eye(4)) for k in range(3)]
    a, charge = kron(np.eye(8), lowering(4)), sum(s.T @ s for s in cells)
    free, coupling = charge + a.T @ a, a.T @ sum(cells) + sum(cells).T @ a
    kept = np.flatnonzero(np.diag(free) < 3.5)
    cut = np.ix_(kept, kept)
    jumps = [np.sqrt(rate) * j[cut] for s in cells for j in (s, np.eye(32) / 2 - s.T @ s)]
    total = propagator(lambda g: (free + g * coupling)[cut], pulse, 0.2, jumps if rate else None)
    start = 1.0 * (kept == 3)
    if rate:
        populations = np.diag((total @ kron(start, start)).reshape(len(kept), -1)).real
    else:
        populations = abs(total @ start) ** 2
    return {"energy": np.diag(charge)[kept] @ populations}


def damped_hadamard(pulse):
    def hamiltonian(uz, ux):
        return (0.5 + uz) * Z + (0.05 + ux) * X

    total = propagator(hamiltonian, pulse, 0.2, [np.sqrt(0.1) * lowering(2).T])
    process = np.vdot(kron(X + Z, X + Z) / 2, total).real / 4
    return {"fidelity": (2 * process + 1) / 3}


def four_level(pulse):
    """Nothing returns from the sink, so a ket under a lossy Hamiltonian is exact."""

    def hamiltonian(delta_p, delta_s, p, s):
        upper = np.array([[0, p, 0, p], [0, 0, s, 0], [0, 0, 0, -s], [0, 0, 0, 0]]) / 2
        bright = np.array([0, 1, 0, 1]) / 2
        levels = np.diag([0, delta_p, delta_s, delta_p + 200 * np.pi])
        return levels + upper + upper.T - 1j * np.pi * np.outer(bright, bright)

    return {"fidelity": abs(propagator(hamiltonian, pulse, 0.02)[2, 0]) ** 2}


def bang_bang(pulse):
    def hamiltonian(h):
        return -(Z + h * X) / 2

    start, target = (np.linalg.eigh(hamiltonian(h))[1][:, 0] for h in (-2, 2))
    return {"fidelity": abs(target @ propagator(hamiltonian, pulse, 0.05) @ start) ** 2}


FROM_FILES = {
    "battery/Dicke-v0": lambda pulse: dicke(pulse, 0),
    "battery/DickeLocal-v1": lambda pulse: dicke(pulse, 0.05),
    "qubit/DampedHadamard-v0": damped_hadamard,
    "spin/BangBang-v0": bang_bang,
    "transfer/FourLevel-v0": four_level,
    "transmon/CRGate-v0": cross_resonance,
    "transmon/RobustXGate-v0": lambda pulse: transmon_gate(pulse, X),
}
DRAG_ANGLES = {"transmon/XGate-v0": np.pi, "transmon/SXGate-v0": np.pi / 2}


def score(task_id):
    if task_id in DRAG_ANGLES:
        return drag(DRAG_ANGLES[task_id])
    return FROM_FILES[task_id](stored(task_id))


if __name__ == "__main__":
    for task_id in (*FROM_FILES, *DRAG_ANGLES):
        print(task_id, *(f"{name}: {value:.11f}" for name, value in score(task_id).items()))
