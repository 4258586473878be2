"""Real scalars of a ket (n, 1) or a density matrix (n, n), under `jit`, `vmap` and `grad` too."""

import jax.numpy as jnp
from jax import Array

from qenvs.numerics.arrays import QArrayLike, to_array
from qenvs.numerics.fidelity import root_fidelity, square_root_factor
from qenvs.numerics.kernels import constant, dot

__all__ = ["energy", "ergotropy", "fidelity"]


def energy(state: QArrayLike, hamiltonian: QArrayLike) -> Array:
    """Tr[H ρ], for a `hamiltonian` of shape (n, n)."""
    density, operator = _same_size(_density(state), _matrix(hamiltonian))
    return (operator.T * density).sum().real


def ergotropy(state: QArrayLike, hamiltonian: QArrayLike) -> Array:
    """The most energy that a unitary can take out: Tr[H ρ] − Σ r_k e_k.

    The populations r_k of ρ fall as the levels e_k of H rise.
    """
    density, operator = _same_size(_density(state), _matrix(hamiltonian))
    # A common energy does no work, and would round away the differences that do.
    operator = operator - operator[0, 0].real * jnp.eye(len(operator))
    passive = passive_energy(jnp.linalg.eigvalsh(density), jnp.linalg.eigvalsh(operator))
    return energy(density, operator) - passive


def fidelity(state: QArrayLike, target: QArrayLike) -> Array:
    """(Tr √(√σ ρ √σ))², which is |⟨φ|ψ⟩|² for two kets."""
    state, target = _same_size(_matrix(state), _matrix(target))
    if target.shape[1] == 1:
        return energy(state, _density(target))
    if state.shape[1] == 1:
        return energy(state, target)
    return root_fidelity(state, square_root_factor(target)) ** 2


def passive_energy(populations: Array, levels: Array) -> Array:
    """`levels` are in rising order; `populations` in any, with zeros left out or not."""
    return dot(jnp.sort(populations)[::-1], levels[: len(populations)])


def _matrix(value: QArrayLike) -> Array:
    matrix = constant(to_array(value)).astype(jnp.result_type(complex))
    if matrix.ndim != 2 or matrix.shape[1] not in (1, len(matrix)):
        raise ValueError(f"Expected a ket or a square matrix, not shape {matrix.shape}; use vmap.")
    return matrix


def _density(state: QArrayLike) -> Array:
    matrix = _matrix(state)
    return dot(matrix, matrix.conj().T) if matrix.shape[1] == 1 else matrix


def _same_size(first: Array, second: Array) -> tuple[Array, Array]:
    if len(first) != len(second):
        raise ValueError(f"The sizes differ: {len(first)} states against {len(second)}.")
    return first, second
