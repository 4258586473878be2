"""Diagonalising, with derivatives that stay finite where eigenvalues meet."""

import functools

import jax.numpy as jnp
from jax import Array

from qenvs.numerics.derivatives import CustomJvp
from qenvs.numerics.kernels import dot
from qenvs.operators.eigen import are_shared

_Eigen = tuple[Array, Array, Array]


@CustomJvp
def eigh(matrix: Array) -> _Eigen:
    """Levels, vectors, and zeros whose derivative is the coupling among equal levels."""
    levels, vectors = jnp.linalg.eigh(matrix)
    return levels, vectors, 0 * vectors


@eigh.defjvp
def _eigh_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[_Eigen, _Eigen]:
    levels, vectors, within = eigh(*primals)
    change = dot(vectors.conj().T, dot(tangents[0], vectors))
    is_shared, gaps = are_shared(levels), levels[None, :] - levels[:, None]
    turn = jnp.where(is_shared, 0, change / jnp.where(is_shared, 1, gaps))
    coupling = jnp.where(is_shared & ~jnp.eye(len(levels), dtype=bool), change, 0)
    return (levels, vectors, within), (change.diagonal().real, dot(vectors, turn), coupling)


@functools.partial(CustomJvp, nondiff_argnums=(1,))
def matrix_root(matrix: Array, is_positive: bool = False) -> Array:
    """Of a Hermitian matrix. If it `is_positive`, a negative eigenvalue is rounding."""
    roots, vectors = _roots(matrix, is_positive)
    return dot(vectors * roots[None, :], vectors.conj().T)


@matrix_root.defjvp
def _root_slope(
    is_positive: bool, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    """From R dR + dR R = dA, which holds also where eigenvalues meet."""
    roots, vectors = _roots(*primals, is_positive)
    sums = roots[:, None] + roots[None, :]
    inverse = jnp.where(sums != 0, 1 / jnp.where(sums != 0, sums, 1), 0)
    change = inverse * dot(vectors.conj().T, dot(tangents[0], vectors))
    return matrix_root(*primals, is_positive), dot(vectors, dot(change, vectors.conj().T))


def _roots(matrix: Array, is_positive: bool) -> tuple[Array, Array]:
    levels, vectors = jnp.linalg.eigh(matrix)
    # The root of rounding residue would cost half the digits.
    residue = (4 if is_positive else 8) * jnp.finfo(levels.dtype).eps * abs(levels).max()
    is_residue = (levels if is_positive else abs(levels)) <= residue
    return jnp.sqrt(jnp.where(is_residue, 0, levels) + 0j), vectors
