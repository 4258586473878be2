"""Evaluating deferred values with JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from qenvs.algebra.evaluation import Backend, Bindings, evaluate
from qenvs.algebra.tensor import Tensor
from qenvs.numerics.exponential import expm
from qenvs.numerics.kernels import constant


def _guarded(
    function: Callable[[Array], Array], is_smooth: Callable[[Array], Array]
) -> Callable[[Array], Array]:
    """`function` with gradient 0 where it has none, so an unused branch cannot give NaN."""

    def guarded(x: Array) -> Array:
        smooth = x != 0 if jnp.iscomplexobj(x) else is_smooth(x)
        inside = function(jnp.where(smooth, x, 0.5))
        return jnp.where(smooth, inside, function(jax.lax.stop_gradient(x)))

    return guarded


def _real(x: Array) -> Array:
    """A real number passes through a choice, across which XLA cannot regroup constant factors."""
    return jnp.real(x) if jnp.iscomplexobj(x) else jnp.where(jnp.isnan(x), jnp.nan, x)


def _arctan2(y: Array, x: Array) -> Array:
    """With gradient 0 at the origin."""
    is_off = (x != 0) | (y != 0)
    return jnp.where(is_off, jnp.arctan2(y, jnp.where(is_off, x, 1)), 0)


def _roots(matrix: Array) -> tuple[Array, Array]:
    levels, vectors = jnp.linalg.eigh(matrix)
    is_residue = abs(levels) < 8 * jnp.finfo(levels.dtype).eps * abs(levels).max()
    return jnp.sqrt(jnp.where(is_residue, 0, levels) + 0j), vectors


@jax.custom_jvp
def _matrix_root(matrix: Array) -> Array:
    roots, vectors = _roots(matrix)
    return (vectors * roots[None, :]) @ vectors.conj().T


@_matrix_root.defjvp
def _matrix_root_slope(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """From R dR + dR R = dA, which holds also where eigenvalues meet."""
    roots, vectors = _roots(*primals)
    sums = roots[:, None] + roots[None, :]
    inverse = jnp.where(sums != 0, 1 / jnp.where(sums != 0, sums, 1), 0)
    slope = vectors @ (inverse * (vectors.conj().T @ tangents[0] @ vectors)) @ vectors.conj().T
    return _matrix_root(*primals), slope


JAX = Backend(
    jnp,
    expm,
    {
        "real": _real,
        "arctan2": _arctan2,
        "root of a matrix": _matrix_root,
        "sqrt": _guarded(jnp.sqrt, lambda x: x > 0),
        "log": _guarded(jnp.log, lambda x: x > 0),
        "reciprocal": _guarded(jnp.reciprocal, lambda x: x != 0),
        "arcsin": _guarded(jnp.arcsin, lambda x: abs(x) < 1),
        "arccos": _guarded(jnp.arccos, lambda x: abs(x) < 1),
    },
)


def dense(value: Tensor, bindings: Bindings) -> Array:
    """The value of an operator or ket, on its own sites."""
    return jnp.asarray(evaluate([value.as_node()], bindings, JAX)[0], jnp.result_type(complex))


def numbers(values: list[Any], bindings: Bindings) -> list[Array]:
    """The real values of deferred numbers."""
    return [constant(value.real) for value in evaluate(values, bindings, JAX)]
