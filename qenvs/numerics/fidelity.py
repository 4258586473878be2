"""The root fidelity of two density matrices, with a derivative where eigenvalues meet."""

import jax
import jax.numpy as jnp
from jax import Array

from qenvs.numerics.derivatives import CustomJvp
from qenvs.numerics.eigen import matrix_root
from qenvs.numerics.kernels import dot


@CustomJvp
def root_fidelity(density: Array, factor: Array) -> Array:
    """Tr √(W† ρ W), from singular values: eigenvalues would lose the small weights of a tail."""
    return jnp.linalg.svdvals(dot(factor.conj().T, square_root_factor(density))).sum()


@root_fidelity.defjvp
def _root_fidelity_slope(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    def by_eigenvalues(density: Array, factor: Array) -> Array:
        return _roots(jnp.linalg.eigvalsh(dot(factor.conj().T, dot(density, factor)))).sum()

    # Eigenvectors have no derivative where eigenvalues meet.
    return root_fidelity(*primals), jax.jvp(by_eigenvalues, primals, tangents)[1]


def square_root_factor(density: Array) -> Array:
    """W with W W† = `density`. The Hermitian one has a derivative where eigenvalues meet."""
    return matrix_root(density, is_positive=True)


def _roots(eigenvalues: Array) -> Array:
    # The root of rounding residue would cost half the digits, and its slope is infinite.
    residue = eigenvalues <= 4 * jnp.finfo(eigenvalues.dtype).eps * eigenvalues.max()
    return jnp.where(residue, 0, jnp.sqrt(jnp.where(residue, 1, eigenvalues)))
