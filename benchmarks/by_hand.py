"""Tasks with large gates, beside JAX that is written for that one task, in float64.

python benchmarks/by_hand.py [ROW...]

Both play the same pulses. It fails if their results differ, or if ours is the slower.
"""

import functools
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import comb

import qenvs
import qenvs_gen

Episode = Callable[[Array], Array]
SPECS = Path(__file__).parent / "specs/tasks/benchmark"
FOCK = np.arange(100)
QUADRATURE = np.diag(np.sqrt(FOCK[1:]), 1) + np.diag(np.sqrt(FOCK[1:]), -1)
EIGENVALUES, EIGENVECTORS = np.linalg.eigh(QUADRATURE)


def displace(rows: Array, alpha: Array) -> Array:
    """Each row by D(α) = R exp(−i |α| (a + a†)) R†, where R turns phase space by arg(i α)."""

    def times(values: Array, real_matrix: np.ndarray) -> Array:
        return jax.lax.complex(values.real @ real_matrix, values.imag @ real_matrix)

    turn, kick = jnp.exp(1j * jnp.angle(1j * alpha) * FOCK), jnp.exp(-1j * abs(alpha) * EIGENVALUES)
    return turn * times(kick * times(rows * turn.conj(), EIGENVECTORS), EIGENVECTORS.T)


def snap(env: qenvs.envs.Environment) -> Episode:
    def step(ket: Array, action: Array) -> tuple[Array, None]:
        alpha = jax.lax.complex(action[0], action[1])
        ket = displace(ket, alpha).at[:15].multiply(jnp.exp(1j * action[2:]))
        return displace(ket, -alpha), None

    return lambda pulse: abs(jax.lax.scan(step, jnp.eye(100, dtype=complex)[0], pulse)[0][4]) ** 2


def gkp(env: qenvs.envs.Environment) -> Episode:
    """On the cavity's density matrix alone, for a record without a click."""
    start = jnp.asarray(env.task.physics.start.matrix.toarray()[:100])
    losses = [
        np.sqrt(comb(FOCK, k) * np.exp(-0.01 * FOCK) * np.expm1(0.01) ** k) for k in range(11)
    ]
    angles, axes = np.pi / 2 * np.array([[1, -1, 1, -1], [1, 0, 0, 1]])
    lengths = np.array([0.2j, np.sqrt(2 * np.pi), 0.2j])

    def step(rho: Array, action: Array) -> tuple[Array, None]:
        rho = sum(
            jnp.pad((np.outer(w, w) * rho)[k:, k:], ((0, k), (0, k))) for k, w in enumerate(losses)
        )
        half, betas = (angles + action[:4]) / 2, lengths + action[8:11] + 1j * action[11:14]
        cos, sin = jnp.cos(half), -1j * jnp.sin(half) * jnp.exp(1j * (axes + action[4:8]))
        ground, excited = cos[0] * jnp.eye(100), sin[0] * jnp.eye(100)
        for k, beta in enumerate(betas, 1):
            a, b = displace(excited, -beta / 2), displace(ground, beta / 2)
            ground, excited = cos[k] * a - sin[k].conj() * b, sin[k] * a + cos[k] * b
        frame = jnp.exp(1j * (np.pi / 2 + action[14]) * FOCK)
        rho = (ground * frame).T @ rho @ (ground * frame).conj()
        return rho / jnp.trace(rho), None

    def episode(pulse: Array) -> Array:
        rho = jax.lax.scan(step, start @ start.conj().T, pulse)[0]
        return jnp.trace(displace(rho.T, 1j * np.sqrt(np.pi / 2))).real

    return episode


def qaoa(env: qenvs.envs.Environment) -> Episode:
    spins = len(env.task.model.space.sites)
    states = np.arange(2**spins)
    walls = np.bitwise_count(states ^ (states >> 1 | (states & 1) << spins - 1))
    energies = spins - 2.0 * np.arange(spins + 1)

    def step(ket: Array, action: Array) -> tuple[Array, None]:
        cos, sin = jnp.cos(action[1]), -1j * jnp.sin(action[1])

        def turn_one(ket: Array, _: None) -> tuple[Array, None]:
            """The first spin, which then becomes the last."""
            pair = ket.reshape(2, -1)
            return (cos * pair + sin * pair[::-1]).T.ravel(), None

        ket = ket * jnp.exp(-1j * action[0] * energies)[walls]
        return jax.lax.scan(turn_one, ket, length=spins)[0], None

    def episode(pulse: Array) -> Array:
        ket = jax.lax.scan(step, jnp.full(2**spins, 0.5 ** (spins / 2), complex), pulse)[0]
        return (ket.real**2 + ket.imag**2) @ energies[walls] / spins

    return episode


def ecd(env: qenvs.envs.Environment) -> Episode:
    def step(kets: Array, action: Array) -> tuple[Array, None]:
        beta = jax.lax.complex(action[0], action[1])
        cos, sin = jnp.cos(action[2] / 2), -1j * jnp.sin(action[2] / 2) * jnp.exp(1j * action[3])
        ground, excited = cos * kets[0] - sin.conj() * kets[1], sin * kets[0] + cos * kets[1]
        # D(−α) is D(α) between two parities, so both halves share their products.
        parities = np.stack([(-1.0) ** FOCK, np.ones(100)])
        return parities * displace(parities * jnp.stack([excited, ground]), beta / 2), None

    start = jnp.zeros((2, 100), complex).at[0, 0].set(1)
    return lambda pulse: (abs(jax.lax.scan(step, start, pulse)[0]) ** 2 @ FOCK).sum()


def beam_splitter(env: qenvs.envs.Environment) -> Episode:
    """In blocks of one total number of photons, modulo the cutoff."""
    number, lower = FOCK[:30], np.triu(QUADRATURE[:30, :30])
    blocks = 30 * number + (number[:, None] - number) % 30
    hop = np.kron(lower.T, lower)
    levels, vectors = np.linalg.eigh((hop + hop.T)[blocks[:, :, None], blocks[:, None]])

    def times(indices: str, ket: Array) -> Array:
        return jax.lax.complex(*(jnp.einsum(indices, vectors, p) for p in (ket.real, ket.imag)))

    def step(ket: Array, action: Array) -> tuple[Array, None]:
        turn = jnp.exp(1j * (action[1] + np.pi / 2) * number)
        spectrum = times("bji,bj->bi", ket * turn.conj()) * jnp.exp(-1j * action[0] * levels)
        return times("bij,bj->bi", spectrum) * (turn * jnp.exp(-1j * action[2] * number**2)), None

    start = env.task.physics.start.matrix.toarray().ravel()[blocks]
    return lambda pulse: (abs(jax.lax.scan(step, start, pulse)[0]) ** 2 @ number).sum()


def photon_counting(env: qenvs.envs.Environment) -> Episode:
    """For a record in which every outcome is 0."""

    def step(rho: Array, action: Array) -> tuple[Array, None]:
        alpha, kraus = jax.lax.complex(action[0], action[1]), jnp.cos(action[2] * FOCK + action[3])
        rho = displace(displace(rho.T, alpha).T.conj(), alpha).conj()
        return rho * jnp.outer(kraus, kraus / (kraus**2 @ rho.diagonal().real)), None

    start = env.task.physics.start.matrix.toarray()
    return lambda pulse: jax.lax.scan(step, start, pulse)[0].diagonal().real @ FOCK


def ansatz(env: qenvs.envs.Environment) -> Episode:
    states = order = np.arange(2**18)
    bits = states >> np.arange(17, -1, -1)[:, None] & 1
    for i in range(17):
        order = order[states ^ bits[i] << 16 - i]
    coupling = (1 - 2 * (bits[1:] ^ bits[:-1])).sum(axis=0)

    def turn_one(ket: Array, angle: Array) -> tuple[Array, None]:
        (up, down), cos, sin = ket.reshape(2, -1), angle.real, angle.imag
        return jnp.stack([cos * up - sin * down, sin * up + cos * down], 1).ravel(), None

    def step(ket: Array, action: Array) -> tuple[Array, None]:
        phases = jnp.exp(-1j * action[18] * np.arange(18, -19, -2))[bits.sum(axis=0)]
        return (jax.lax.scan(turn_one, ket, jnp.exp(1j * action[:18]))[0] * phases)[order], None

    def episode(pulse: Array) -> Array:
        ket = jax.lax.scan(step, jnp.zeros(2**18, complex).at[0].set(1), pulse)[0]
        pairs = (ket.reshape(2**i, 2, -1) for i in range(18))
        field = sum((pair[:, 0].conj() * pair[:, 1]).real.sum() for pair in pairs)
        return (ket.real**2 + ket.imag**2) @ coupling + field

    return episode


# The task or its spec, its arguments, the episode by hand, and the size of a batch.
ROWS = {
    "snap": ("cavity/Snap-v0", {}, snap, 256),
    "snap-gradient": ("cavity/Snap-v0", {}, snap, 64),
    "gkp": ("cavity/GKP-v0", {"horizon": 8}, gkp, 16),
    "qaoa": ("spin/QAOA-v0", {}, qaoa, 16),
    "qaoa-18": ("spin/QAOA-v0", {"n": 18}, qaoa, 2),
    "ecd": ("ECD-v0.yaml", {}, ecd, 256),
    "ecd-gradient": ("ECD-v0.yaml", {}, ecd, 64),
    "beam-splitter": ("BeamSplitter-v0.yaml", {}, beam_splitter, 64),
    "photon-counting": ("PhotonCounting-v0.yaml", {}, photon_counting, 16),
    "ansatz-18": ("Ansatz-v0.yaml", {}, ansatz, 2),
}


def ours(env: qenvs.envs.Environment, pulse: Array) -> Array:
    record = {name: jnp.zeros(env.horizon) for name in env.outcome_names}
    return env.rollout(pulse, outcomes=record or None)[1].sum()


def timed(episode: Episode, pulses: Array) -> tuple[Array, float, float]:
    """The results, the seconds of the first call, and the least of five more."""
    program, seconds = jax.jit(jax.vmap(episode)), []
    for _ in range(6):
        started = time.perf_counter()
        results = program(pulses).block_until_ready()
        seconds.append(time.perf_counter() - started)
    return results, seconds[0], min(seconds[1:])


def main(names: list[str]) -> int:
    jax.config.update("jax_enable_x64", True)
    print("| Task | Steps/s | By hand | Ratio | First call, s | By hand |\n|---|" + "---:|" * 5)
    failed = False
    for name in names or ROWS:
        task, arguments, by_hand, batch = ROWS[name]
        started = time.perf_counter()
        env = qenvs.make(qenvs_gen.load(SPECS / task) if "." in task else task, **arguments)
        making = time.perf_counter() - started
        shares = np.random.default_rng(0).uniform(-0.2, 0.2, (batch, env.horizon, env.action_dim))
        pulses, of = (
            jnp.asarray(shares * env.action_high),
            jax.grad if "gradient" in name else jax.jit,
        )
        found, first, own = timed(of(functools.partial(ours, env)), pulses)
        wanted, their_first, theirs = timed(of(by_hand(env)), pulses)
        is_right, steps = np.allclose(found, wanted, rtol=0, atol=1e-8), batch * env.horizon
        rates = f"{steps / own:,.0f} | {steps / theirs:,.0f} | {theirs / own:.1f}×"
        verdict = "" if is_right else " The results differ."
        print(
            f"| {name} | {rates} | {making + first:.1f} | {their_first:.1f} |{verdict}", flush=True
        )
        failed |= not is_right or own > theirs
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
