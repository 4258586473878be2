"""The best fidelity over a final Z rotation of each qubit."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.numerics.kernels import LinearMap, constant, dot, to_stacked

_ROUNDS = 8


def best_over_local_z(overlaps: Array) -> Array:
    """The largest z† A z, where z is the diagonal of a product of one Z rotation per qubit.

    It is Tr A + Re Σ c[d] exp(i d·θ), over the differences d of two bit strings. From a grid of
    starts, each angle in turn moves to its exact optimum, and a Newton step follows where it
    helps. At the maximum the angles need no gradient.
    """
    qubits = len(overlaps).bit_length() - 1
    bits = np.array(list(itertools.product((0, 1), repeat=qubits)))
    rows, columns = np.triu_indices(len(bits), 1)
    steps, groups = np.unique(bits[columns] - bits[rows], axis=0, return_inverse=True)
    collect = np.zeros((len(steps), overlaps.size))
    collect[groups.ravel(), rows * len(bits) + columns] = 2
    real, imag = LinearMap(collect)(to_stacked(overlaps.reshape(1, -1)).T).T
    weights = jax.lax.complex(real, imag)[:, None]
    phases = _best_phases(jax.lax.stop_gradient(weights), steps)
    return jnp.trace(overlaps.real) + _terms(weights, phases, steps).real.sum()


def _terms(weights: Array, phases: Array, steps: np.ndarray) -> Array:
    """c[d] exp(i d·θ) for each d and each start; `phases` holds exp(i θ), a row for each qubit."""
    for phase, step in zip(phases, steps.T, strict=True):
        imag = constant(step[:, None]) * phase.imag[None]
        weights = weights * jax.lax.complex(
            jnp.where(step[:, None] == 0, 1, phase.real[None]), imag
        )
    return weights


def _best_phases(weights: Array, steps: np.ndarray) -> Array:
    qubits = steps.shape[1]

    def sums(factors: np.ndarray, values: Array) -> Array:
        return dot(constant(np.atleast_2d(factors) * 1.0), values)

    def value(phases: Array) -> Array:
        return sums(np.ones(len(steps)), _terms(weights, phases, steps).real)

    def turn(phases: Array, qubit: Array) -> tuple[Array, None]:
        terms, step = _terms(weights, phases, steps), constant(steps.T * 1.0)[qubit][None]
        best = _unit(dot(abs(step), terms.real), -dot(step, terms.imag))
        return jnp.where(jnp.arange(qubits)[:, None] == qubit, phases * best, phases), None

    def improve(_: int, phases: Array) -> Array:
        phases = jax.lax.scan(turn, phases, jnp.arange(qubits))[0]
        terms = _terms(weights, phases, steps)
        pairs = (steps.T[:, None] * steps.T[None]).reshape(qubits**2, -1)
        curvature = sums(pairs, terms.real).reshape(qubits, qubits, -1)
        change = _solved(curvature, -sums(steps.T, terms.imag))
        newton = phases * _unit(jnp.ones_like(change), change)
        return jnp.where(value(newton) > value(phases), newton, phases)

    # The first angle is solved for at once, so it needs no grid.
    grid = np.linspace(0.3, 0.3 + 2 * np.pi, 6 if qubits <= 3 else 3, endpoint=False)
    starts = np.array([(0.0, *start) for start in itertools.product(grid, repeat=qubits - 1)])
    found = jax.lax.fori_loop(0, _ROUNDS, improve, constant(np.exp(1j * starts.T)))
    best = found[:, jnp.argmax(value(found)[0]), None]
    return _unit(best.real, best.imag)


def _unit(real: Array, imag: Array) -> Array:
    size = jnp.sqrt(real * real + imag * imag)
    return jax.lax.complex(jnp.where(size > 0, real / size, 1), jnp.where(size > 0, imag / size, 0))


def _solved(matrix: Array, right: Array) -> Array:
    """Gauss-Jordan for each start. Near a maximum the matrix is positive and needs no pivots."""
    rows = list(jnp.concatenate([matrix, right[:, None]], axis=1))
    for k in range(len(rows)):
        pivot = rows[k] / rows[k][k, None]
        rows = [pivot if j == k else row - row[k, None] * pivot for j, row in enumerate(rows)]
    return jnp.stack([row[-1] for row in rows])
