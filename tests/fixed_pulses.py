"""The best that a fixed pulse can do in four feedback tasks, and a pulse that does it.

Their metrics are linear in the state, so a fixed pulse's mean score is that of the unconditioned
evolution. Print the scores with `python -m tests.fixed_pulses`.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import expm
from scipy.optimize import minimize

from tests.oracle import kron
from tests.reference_scores import code_model, fock_model, reset_model


def half_parity():
    """Local gates and dephasing keep a state separable, and so at most half a Bell state."""
    pulse = np.zeros((30, 2))
    pulse[0] = -np.pi / 2, np.pi / 2
    return 1 / 2, pulse


def reset():
    """Every one of the 3^8 pulses."""
    swaps, relaxation = reset_model()
    pulses = np.array(list(itertools.product(range(3), repeat=8)))
    populations = np.full((len(pulses), 3, 1), 1 / 3)
    for chosen in pulses.T:
        populations = relaxation @ swaps[chosen] @ populations
    best = populations[:, 0, 0].argmax()
    return populations[best, 0, 0], pulses[best, :, None].astype(float)


def fock_state(starts=8):
    """A gradient search in the truncated space, which would find any use of the cutoff.

    Without a cutoff the state is a mixture of coherent ones, so 2 exp(-2) is an upper bound. The
    Ramsey phase drops out of the mean state.
    """
    start, push, damping, effects = fock_model(12)
    values, vectors = np.linalg.eigh(1j * push)

    def step(rho, alpha):
        shift = (vectors @ jnp.diag(jnp.exp(-1j * alpha * values)) @ vectors.conj().T).real
        rho = (damping @ (shift @ rho @ shift.T).ravel()).reshape(rho.shape) * effects.sum(0)
        return rho, rho[2, 2]

    loss = jax.jit(jax.value_and_grad(lambda pulse: -jax.lax.scan(step, start, pulse)[1].mean()))
    guesses = [*np.random.default_rng(0).uniform(-0.2, 0.2, (starts, 50))]
    guesses += [np.full(50, alpha) for alpha in (-0.2, 0, 0.2)]
    found = [minimize(loss, guess, jac=True, bounds=[(-0.2, 0.2)] * 50) for guess in guesses]
    best = min(found, key=lambda result: result.fun)
    return -best.fun, np.c_[best.x, np.zeros(50)]


def binomial_code(starts=4, sweeps=12):
    """Every one of the 2^10 patterns of recoveries, with the angles swept from several starts.

    The fidelity is a trigonometric polynomial of degree 2 in each angle, so five values fix it,
    and each angle in turn goes to its global best.
    """
    words, turn, recovery, loss = code_model()
    parity = np.diag((-1.0) ** np.arange(5))
    idle = (np.eye(25) + kron(parity, parity)) / 2 @ loss
    after = [idle] * 9 + [np.eye(25)]
    nodes, grid = np.arange(5) * 2 * np.pi / 5, np.linspace(-np.pi, np.pi, 361)
    gaps = np.subtract.outer(nodes, grid)
    interpolation = (1 + 2 * np.cos(gaps) + 2 * np.cos(2 * gaps)) / 5
    turns = [expm(angle * turn) for angle in (*nodes, *grid)]
    at_nodes, on_grid = np.split(np.array([kron(u, u) for u in turns]), [5])
    recoveries = np.array([np.eye(25), kron(recovery, recovery)])
    patterns = np.array(list(itertools.product((0, 1), repeat=10)) * starts)
    angles = np.random.default_rng(0).integers(len(grid), size=patterns.shape)
    angles[:1024] = len(grid) // 2
    code = np.tile(kron(words, words), (len(patterns), 1, 1))
    for _ in range(sweeps):
        wanted, behind = {}, code
        for k in reversed(range(10)):
            wanted[k] = recoveries[patterns[:, k]] @ (after[k].T @ behind)
            behind = on_grid[angles[:, k]].transpose(0, 2, 1) @ wanted[k]
        state = code
        for k in range(10):
            at_five = np.tensordot(wanted[k] @ state.transpose(0, 2, 1), at_nodes, [(1, 2), (1, 2)])
            angles[:, k] = (at_five @ interpolation).argmax(1)
            state = after[k] @ (recoveries[patterns[:, k]] @ (on_grid[angles[:, k]] @ state))
    best = (code * state).sum((1, 2)).argmax()

    def infidelity(thetas):
        state = code[0]
        for theta, recover, then in zip(thetas, patterns[best], after, strict=True):
            gate = expm(theta * turn)
            state = then @ recoveries[recover] @ kron(gate, gate) @ state
        return 1 - np.vdot(code[0], state) / 4

    polished = minimize(infidelity, grid[angles[best]])
    return 1 - polished.fun, np.c_[(polished.x + np.pi) % (2 * np.pi) - np.pi, patterns[best]]


BEST = {
    "feedback/BinomialCode-v0": binomial_code,
    "feedback/FockState-v0": fock_state,
    "feedback/HalfParity-v0": half_parity,
    "feedback/Reset-v0": reset,
}

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for task_id, search in BEST.items():
        print(task_id, f"{search()[0]:.6f}")
