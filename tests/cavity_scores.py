"""The scores that the cavity tasks quote, from dense matrices that share no code with the solver.

`python -m tests.cavity_scores` prints them.
"""

import json
from pathlib import Path

import numpy as np
from scipy.linalg import expm
from scipy.special import comb, gammaln

LEVELS = 100
NUMBER = np.arange(LEVELS)
LOWER = np.diag(np.sqrt(NUMBER[1:]), 1)
SNAP_PULSE = Path(__file__).parents[1] / "specs/tasks/cavity/Snap-v0.pulse.json"


def displacement(alpha):
    return expm(alpha * LOWER.T - np.conj(alpha) * LOWER)


def snap():
    ket = np.eye(LEVELS)[0]
    for re, im, *phases in json.loads(SNAP_PULSE.read_text("utf-8"))["samples"]:
        there = displacement(re + 1j * im)
        ket = there.conj().T @ (np.exp(1j * np.pad(phases, (0, LEVELS - 15))) * (there @ ket))
    return {"fidelity": abs(ket[4]) ** 2}


def grid_state(delta):
    ket = 0
    for k in range(-2, 3):
        for m in range(-5, 6):
            alpha = np.sqrt(np.pi / 2) * (2 * k + 1j * m)
            peak = alpha**NUMBER * np.exp(-gammaln(NUMBER + 1) / 2)
            ket += (
                (-1) ** (k * m) * np.exp(-(abs(delta * alpha) ** 2)) * peak / np.linalg.norm(peak)
            )
    return ket / np.linalg.norm(ket)


def gkp(steps=20, kappa=0.01):
    """The mean over all readings, under the plain small-big-small protocol."""
    x, y, up = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.eye(2, k=-1)
    circuit = np.eye(2 * LEVELS)[:, :LEVELS]
    for sign, axis, beta in [(1, y, 0.2j), (-1, x, np.sqrt(2 * np.pi)), (1, x, 0.2j), (-1, y, 0)]:
        circuit = np.kron(expm(-0.25j * np.pi * sign * axis), np.eye(LEVELS)) @ circuit
        if beta:
            echoed = np.kron(up, displacement(beta / 2)) + np.kron(up.T, displacement(-beta / 2))
            circuit = echoed @ circuit
    readings = 1j ** NUMBER[:, None] * circuit.reshape(2, LEVELS, LEVELS)
    chances = (comb(NUMBER, k) * np.exp(-kappa * NUMBER) * np.expm1(kappa) ** k for k in range(20))
    losses = [np.diag(np.sqrt(chance[k:]), k) for k, chance in enumerate(chances)]
    state = np.outer(ket := grid_state(0.34), ket.conj())
    for kraus in [losses, readings] * steps:
        state = sum(operator @ state @ operator.conj().T for operator in kraus)
    return {"logical": np.trace(displacement(1j * np.sqrt(np.pi / 2)) @ state).real}


SCORES = {"cavity/Snap-v0": snap, "cavity/GKP-v0": gkp}

if __name__ == "__main__":
    for task_id, score in SCORES.items():
        print(task_id, score())
