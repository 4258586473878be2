"""Plain dense SciPy physics, which shares no code with the solver."""

import functools

import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import expm, sqrtm

X, Y, Z = np.array([[0, 1.0], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1.0, -1])


def kron(*factors):
    return functools.reduce(np.kron, factors)


def lowering(levels):
    return np.diag(np.sqrt(np.arange(1.0, levels)), 1)


def liouvillian(hamiltonian, jumps=()):
    """On density matrices with their columns stacked."""
    one = np.eye(len(hamiltonian))
    total = -1j * (np.kron(one, hamiltonian) - np.kron(hamiltonian.T, one))
    for jump in jumps:
        loss = jump.conj().T @ jump
        total = total + np.kron(jump.conj(), jump) - (np.kron(one, loss) + np.kron(loss.T, one)) / 2
    return total


def density(state):
    state = np.asarray(state).reshape(len(state), -1)
    return state @ state.conj().T if state.shape[1] == 1 else state


def final_value(env, actions):
    """The ket, density matrix or map of a linear model after `actions`."""
    model = env.model
    drift, controls = np.asarray(model.drift()), np.array([np.asarray(c) for c in model.controls()])
    jumps = [np.asarray(jump) for jump in model.jump_ops()]
    total = np.eye(model.dim**2 if model.is_open else model.dim)
    for action in np.clip(actions, env.action_low, env.action_high):
        hamiltonian = drift + np.tensordot(action, controls, 1)
        generator = liouvillian(hamiltonian, jumps) if model.is_open else -1j * hamiltonian
        total = expm(env.dt * generator) @ total
    if env.observation_kind != "state":
        return total
    start = np.asarray(model.initial_state())
    if not model.is_open:
        return total @ start
    return (total @ density(start).ravel("F")).reshape(model.dim, model.dim, order="F")


def integrate(hamiltonian, start, actions, dt, jumps=lambda u, t: (), breaks=()):
    """The density matrix under `hamiltonian(u, t)`, by an adaptive solver."""
    rho = density(start).astype(complex)
    for step, u in enumerate(actions):
        inside = [b for b in breaks if step * dt < b < (step + 1) * dt]
        edges = [step * dt, *inside, (step + 1) * dt]
        for begin, end in zip(edges, edges[1:], strict=False):

            def slope(t, y, u=u, begin=begin, end=end):
                t = np.clip(t, begin + 1e-14, end - 1e-14)
                return liouvillian(hamiltonian(u, t), jumps(u, t)) @ y

            solution = solve_ivp(
                slope, (begin, end), rho.ravel("F"), "DOP853", rtol=1e-12, atol=1e-13
            )
            rho = solution.y[:, -1].reshape(rho.shape, order="F")
    return rho


def fidelity(rho, sigma):
    root = sqrtm(sigma)
    return np.sqrt(np.clip(np.linalg.eigvalsh(root @ rho @ root), 0, None)).sum() ** 2


def random_pulse(env, seed=0, beyond=1.0):
    shape = (env.horizon, env.action_dim)
    return beyond * np.random.default_rng(seed).uniform(env.action_low, env.action_high, shape)
