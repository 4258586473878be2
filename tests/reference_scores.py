"""The scores of built-in reference pulses and policies, from dense matrices written out here.

The specs' checks quote these numbers. Print them with `python -m tests.reference_scores`.
"""

import json
from functools import reduce
from pathlib import Path

import numpy as np
import yaml
from scipy.integrate import quad, solve_ivp
from scipy.linalg import cosm, expm
from scipy.optimize import minimize
from scipy.signal import lfilter
from scipy.sparse import csr_array
from scipy.sparse.linalg import expm_multiply
from scipy.stats import norm

from tests.oracle import X, Y, Z, kron, liouvillian, lowering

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


def driven_transmon(i, q, levels=3):
    a, n = lowering(levels), np.arange(levels)
    return np.diag(-np.pi * 0.34 * n * (n - 1)) + i / 2 * (a + a.T) + q / 2 * 1j * (a.T - a)


def transmon_gate(pulse, gate, levels=3):
    whole = propagator(lambda i, q: driven_transmon(i, q, levels), pulse, 2.0)
    return {"fidelity": gate_fidelity(whole[:2, :2], gate)}


def drag(angle):
    offset, sigma, alpha = np.arange(1, 32, 2) - 16, 8, -2 * np.pi * 0.34
    gauss = np.exp(-(offset**2) / (2 * sigma**2))
    lifted = gauss - np.exp(-2)
    height = angle / (2 * lifted.sum())
    pulse = height * np.c_[lifted, gauss * offset / (2 * alpha * sigma**2)]
    return transmon_gate(pulse, expm(-0.5j * angle * X))


def cross_resonance(pulse, levels=3):
    a, one = lowering(levels), np.eye(levels)
    drift = 2 * np.pi * (-0.1 * kron(a.T @ a, one) + 0.003 * (kron(a.T, a) + kron(a, a.T)))

    def hamiltonian(ci, cq, ti, tq):
        control, target = driven_transmon(ci, cq, levels), driven_transmon(ti, tq, levels)
        return drift + kron(control, one) + kron(one, target)

    # In 320 ns the control precesses 32 whole turns, so its frame adds nothing.
    qubits = [0, 1, levels, levels + 1]
    block = propagator(hamiltonian, pulse, 5.0)[np.ix_(qubits, qubits)]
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


def dicke_without_rwa(pulse, levels=100):
    """The same battery as a spin 3/2, without losses and with the counter-rotating terms."""
    down, a = np.diag(np.sqrt([3, 4, 3]), 1), lowering(levels)
    charge = np.repeat(np.arange(4), levels)
    free, coupling = np.diag(charge) + kron(np.eye(4), a.T @ a), kron(down + down.T, a + a.T)
    state = np.eye(4 * levels)[3]
    for (g,) in pulse:
        state = expm_multiply(csr_array(-0.2j * (free + g * coupling)), state)
    return {"energy": charge @ abs(state) ** 2}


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


def reset_model():
    """The swaps and one step's relaxation, as matrices on the three populations."""
    rates = np.diag([0.05, 0.1], 1) + np.diag([0.001, 0.002], -1)
    swaps = np.eye(3)[[[0, 1, 2], [1, 0, 2], [2, 1, 0]]]
    return swaps, expm(0.5 * (rates - np.diag(rates.sum(0))))


def reset():
    """A Markov chain on the level, the next swap, and the reading that is still on its way."""
    swaps, relaxation = reset_model()
    read = np.diff(norm.cdf([[-np.inf], [0.5], [1.5], [np.inf]], np.arange(3), 0.3), axis=0)
    chances = np.zeros((3, 3, 3))  # swap, reading, level
    chances[0, 0] = 1 / 3
    for _ in range(8):
        before, chances = chances, np.zeros((3, 3, 3))
        for swap, late in np.ndindex(3, 3):
            chances[0 if swap else late] += read * (swaps[swap] @ before[swap, late]) @ relaxation.T
    return {"ground": chances[..., 0].sum()}


def code_model():
    """The code words as columns, the generator of theta, the recovery, and one step's loss."""
    fock = np.eye(5)
    words = np.c_[(fock[0] + fock[4]) / np.sqrt(2), fock[2]]
    moves = words - fock[:, [3, 1]]
    turn = np.outer(fock[4], fock[0]) - np.outer(fock[0], fock[4])
    loss = expm(liouvillian(np.zeros((5, 5)), [np.sqrt(0.05) * lowering(5)])).real
    return words, turn, fock - moves @ moves.T, loss


def binomial_code():
    """The policy has no memory, so a round of loss, reading and answer is one channel."""
    words, turn, recovery, loss = code_model()
    even, odd = (np.diag(1.0 * (np.arange(5) % 2 == k)) for k in (0, 1))
    undo = expm((np.pi / 4 - np.arctan(np.exp(-0.1))) * turn)
    branches = [(0.97, undo @ even), (0.03, undo @ odd), (0.97, recovery @ odd)]
    answer = sum(p * kron(k, k) for p, k in [*branches, (0.03, recovery @ even)])
    code = kron(words, words)
    return {"fidelity": np.trace(code.T @ np.linalg.matrix_power(answer @ loss, 9) @ code) / 4}


def picked(chances, rng):
    """An index for each row of probabilities."""
    return (chances.cumsum(1)[:, :-1] < rng.random((len(chances), 1))).sum(1)


def turned(rho, generator, angles):
    """Each real density matrix after exp(angle * generator), for a real antisymmetric one."""
    values, vectors = np.linalg.eigh(1j * generator)
    parts = np.einsum("ik,jk->kij", vectors, vectors.conj())
    turns = np.tensordot(np.exp(-1j * np.outer(angles, values)), parts, 1).real.copy()
    return turns @ rho @ turns.transpose(0, 2, 1)


def normalised(rho):
    return rho / np.einsum("eii->e", rho)[:, None, None]


def half_parity(episodes, rng):
    """Final fidelities. All the dissipators commute, so a step is one Gaussian measurement."""
    za, zb, one = np.array([1, 1, -1, -1]), np.array([1, -1, 1, -1]), np.eye(2)
    total, seen, unseen = (za + zb) / 2, 0.4 * 2 * 0.1, 0.6 * 2 * 0.1
    gaps = [np.subtract.outer(z, z) ** 2 for z in (total, za, zb)]
    dephasing = np.exp(-(unseen * gaps[0] + 0.01 * 0.1 * (gaps[1] + gaps[2])) / 2)
    rho = np.full((episodes, 4, 4), 1 / 4)
    for _ in range(30):
        sine = np.tensordot(rho, kron(X, Z) + kron(Z, X))
        cosine = np.tensordot(rho, kron(X, X) - kron(Z, Z))
        both = (-0.5j * (kron(Y, one) + kron(one, Y))).real
        rho = turned(rho, both, np.arctan2(sine, cosine) / 2)
        signal = rng.normal(2 * seen * total[picked(np.einsum("eii->ei", rho), rng)], seen**0.5)
        kraus = np.exp(np.outer(signal, total) - seen * total**2)
        rho = normalised(rho * dephasing * kraus[:, :, None] * kraus[:, None, :])
    return rho[:, 1:3, 1:3].sum((1, 2)) / 2


def fock_model(levels):
    """The start, the generator of a displacement, a step's damping, and the atom's effects."""
    a, n = lowering(levels), np.arange(levels)
    start = np.cumprod(np.r_[1, np.sqrt(2 / n[1:])])
    jumps = [np.sqrt(0.002 * 1.05) * a, np.sqrt(0.002 * 0.05) * a.T]
    damping = expm(liouvillian(0 * a, jumps)).real
    effects = [np.cos(np.pi / 8 * (n - 2) + sign * np.pi / 4) for sign in (-1, 1)]
    start = np.outer(start, start) / (start @ start)
    return start, a.T - a, damping, np.array([np.outer(e, e) for e in effects])


def fock_state(episodes, rng, levels=12):
    """Returns, with the atom traced out."""
    start, push, damping, effects = fock_model(levels)
    effects = 0.95 * effects + 0.05 * effects[::-1]
    closeness = np.diag(1 / (1 + (np.arange(levels) - 2) ** 2))
    slope = closeness @ push - push @ closeness
    curvature = slope @ push - push @ slope
    rho, returns = np.tile(start, (episodes, 1, 1)), 0
    for _ in range(50):
        step = np.tensordot(rho, slope) / np.maximum(-np.tensordot(rho, curvature), 0.01)
        rho = turned(rho, push, np.clip(step, -0.2, 0.2))
        rho = (rho.reshape(episodes, -1) @ damping.T).reshape(rho.shape)
        rho = normalised(rho * effects[picked(np.einsum("eii,kii->ek", rho, effects), rng)])
        returns += rho[:, 2, 2] / 50
    return returns


def phase_variance(flips):
    """Of qubit/Decoupling-v0 under CPMG, by the filter function of noise that a step holds."""
    dt, middles = 0.05, (np.arange(64) + 0.5) / 64
    signs = (-1) ** np.floor(flips * middles + 0.5)

    def integrand(log_f):  # S df = amplitude^2 d(log f)
        return (
            0.3**2 * abs(dt * signs @ np.exp(2j * np.pi * np.exp(log_f) * dt * np.arange(64))) ** 2
        )

    return quad(integrand, np.log(0.001), np.log(10), limit=500, epsabs=1e-11, epsrel=0)[0]


def fluxonium(pulse, levels=40):
    a = lowering(levels)
    idle = 2 * np.pi * (8**0.5 * a.T @ a + 4 * cosm(2**0.25 * (a + a.T)))
    energies, states = np.linalg.eigh(idle)
    charge = states.T @ (0.5j * 2**-0.25 * (a.T - a)) @ states
    energies, kets = energies - energies[0], np.eye(levels, 2, dtype=complex)
    kets[1, 1] = phase = charge[1, 0] / abs(charge[1, 0])
    for step, (i, q) in enumerate(pulse):

        def slope(t, y, i=i, q=q):  # in the interaction picture
            turn = np.exp(1j * energies * t)[:, None]
            drive = 2 * np.pi * (i * turn[1].real + q * turn[1].imag)
            return (-1j * drive * turn * (charge @ (y.reshape(-1, 2) / turn))).ravel()

        solved = solve_ivp(slope, (step, step + 1), kets.ravel(), "DOP853", rtol=1e-12, atol=1e-14)
        kets = solved.y[:, -1].reshape(-1, 2)
    return {"fidelity": gate_fidelity(kets[:2] / [[1], [phase]], X)}


def coupler(pulse, levels=4):
    one, lower = np.eye(levels), lowering(levels)
    a, c, b = kron(lower, one, one), kron(one, lower, one), kron(one, one, lower)
    modes = zip((5, 6.5, 4.85), (a, c, b), strict=True)
    idle = sum(w * m.T @ m - 0.11 * m.T @ m.T @ m @ m for w, m in modes)
    idle = idle + 0.08 * (c + c.T) @ (a + a.T + b + b.T)
    states = np.linalg.eigh(idle)[1]
    kets = states[:, abs(states[[0, 1, levels**2, levels**2 + 1]]).argmax(axis=1)]
    whole = propagator(lambda shift: 2 * np.pi * (idle + shift * c.T @ c), pulse, 0.5)
    block = kets.conj().T @ whole @ kets

    def loss(angles):
        turned = kron(*(np.diag([1, np.exp(1j * angle)]) for angle in angles))
        return -gate_fidelity(block, turned @ np.diag([1, 1, 1, -1]))

    start = np.angle(block.diagonal()[[2, 1]] / block[0, 0])
    best = minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-14})
    return {"fidelity": -best.fun}


def filtered_cz(pulse):
    pole, a, one = np.exp(-0.05 * np.pi), lowering(3), np.eye(3)
    ladders = kron(a, one), kron(one, a)
    arrived = lfilter([(1 - pole) ** 2], np.poly([pole, pole]), pulse, axis=0)

    def hamiltonian(g, *own):
        total = g * (ladders[0].T @ ladders[1] + ladders[1].T @ ladders[0])
        for b, (d, x, y) in zip(ladders, np.reshape(own, (3, 2)).T, strict=True):
            total = total + d * b.T @ b - 0.2 * np.pi * b.T @ b.T @ b @ b
            total = total + (x + 1j * y) * b + (x - 1j * y) * b.T
        return total

    block = propagator(hamiltonian, arrived, 1.0)[np.ix_([0, 1, 3, 4], [0, 1, 3, 4])]
    return {"fidelity": gate_fidelity(block, np.diag([1, 1, 1, -1]))}


def cavity_state():
    """Two measurements tell the photon number modulo 4, and a Fock state stays one until then."""
    spec = yaml.safe_load((TASKS / "feedback" / "CavityState-v0.yaml").read_text("utf-8"))
    raising, a = kron(np.eye(20), lowering(2).T), kron(lowering(20), np.eye(2))
    weights, total = 0.5 ** np.arange(20) / (2 - 2.0**-19), 0.0
    for rest, sequence in enumerate(spec["let"]["sequences"]):
        whole = np.eye(40)
        for x, y, u, v in sequence:
            for half in ((x + 1j * y) * raising, (u + 1j * v) * a @ raising):
                whole = expm(-0.5j * (half + half.conj().T)) @ whole
        total += (weights * abs(whole[[3, 5, 7], 1::2].sum(axis=0)) ** 2 / 3)[rest::4].sum()
    return {"fidelity": total}


def bayes_risk(steps):
    """The mean posterior variance under the reference policy, summed over all records."""
    grid = (np.arange(2000) + 0.5) / 2000
    joint, variances = np.full((1, 2000), 1 / 2000), np.array([1 / 12])
    for _ in range(steps):
        wait = np.minimum(variances**-0.5, 200)[:, None]
        fringe = np.exp(-0.01 * wait) * np.cos(grid * wait)
        joint = np.vstack([joint * (1 + fringe), joint * (1 - fringe)]) / 2
        chances = joint.sum(axis=1)
        variances = joint @ grid**2 / chances - (joint @ grid / chances) ** 2
    return chances @ variances


FROM_FILES = {
    "transmon/FilteredCZ-v0": filtered_cz,
    "fluxonium/XGate-v0": fluxonium,
    "transmon/CouplerCZ-v0": coupler,
    "battery/Dicke-v0": lambda pulse: dicke(pulse, 0),
    "battery/Dicke-v1": lambda pulse: dicke(pulse, 0),
    "battery/DickeLocal-v2": lambda pulse: dicke(pulse, 0.05),
    "battery/DickeLocal-v1": lambda pulse: dicke(pulse, 0.05),
    "qubit/DampedHadamard-v0": damped_hadamard,
    "spin/BangBang-v0": bang_bang,
    "transfer/FourLevel-v0": four_level,
    "transmon/CRGate-v0": cross_resonance,
    "transmon/CRGate-v1": lambda pulse: cross_resonance(pulse, 6),
    "transmon/RobustXGate-v0": lambda pulse: transmon_gate(pulse, X),
    "transmon/RobustXGate-v1": lambda pulse: transmon_gate(pulse, X, 5),
}
POLICIES = {"feedback/BinomialCode-v0": binomial_code, "feedback/Reset-v0": reset}
POLICIES["feedback/CavityState-v0"] = cavity_state
SAMPLED = {"feedback/FockState-v0": fock_state, "feedback/HalfParity-v0": half_parity}
DRAG_ANGLES = {"transmon/XGate-v0": np.pi, "transmon/SXGate-v0": np.pi / 2}


def score(task_id):
    if task_id in DRAG_ANGLES:
        return drag(DRAG_ANGLES[task_id])
    if task_id in POLICIES:
        return POLICIES[task_id]()
    return FROM_FILES[task_id](stored(task_id))


def sampled(task_id, thousands, **options):
    """The mean of the task's metric over so many thousand episodes, and its standard error."""
    rng = np.random.default_rng(0)
    values = np.concatenate([SAMPLED[task_id](1000, rng, **options) for _ in range(thousands)])
    return values.mean(), values.std() / np.sqrt(len(values))


if __name__ == "__main__":
    for task_id in (*FROM_FILES, *DRAG_ANGLES, *POLICIES):
        print(task_id, *(f"{name}: {value:.11f}" for name, value in score(task_id).items()))
    print("sensing/Bayes-v0", f"risk after ten steps: {bayes_risk(10):.11f}")
    print("qubit/Decoupling-v0", *(f"{phase_variance(flips):.9f}" for flips in (0, 1, 8)))
    for task_id in SAMPLED:
        print(task_id, "{:.4f} +- {:.4f}".format(*sampled(task_id, 200)))
