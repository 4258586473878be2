"""The matrix exponential by a Taylor polynomial and squaring, with no linear solve."""

import math
from collections.abc import Callable

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import Array

from qenvs.solver.kernels import dot

Product = Callable[[Array, Array], Array]
_MOST_SQUARINGS = 64


def taylor_order(norm: float, tolerance: float) -> int:
    """The lowest degree whose remainder is below `tolerance`, for a matrix of this norm."""
    order, next_term = 1, norm**2 / 2
    while order + 2 < 2 * norm or 2 * next_term > tolerance:
        order += 1
        next_term *= norm / (order + 1)
    return order


def taylor_products(order: int) -> int:
    """How many matrix products `expm1_taylor` takes."""
    block = math.isqrt(order - 1) + 1
    return block - 1 + (order - 1) // block


def expm1_taylor(matrix: Array, order: int, product: Product) -> Array:
    """exp(matrix) − 1 to `order`, by Paterson and Stockmeyer's scheme.

    Leaving out the identity keeps slow modes from being rounded away next to it.
    """
    block = math.isqrt(order - 1) + 1
    powers = [matrix]
    while len(powers) < block:
        powers.append(product(matrix, powers[-1]))
    total = None
    for start in reversed(range(0, order, block)):
        terms = [
            p * (1 / math.factorial(start + k)) for k, p in enumerate(powers[: order - start], 1)
        ]
        if total is not None:
            terms.append(product(powers[-1], total))
        total = sum(terms[1:], terms[0])
    assert total is not None
    return total


def doubled(change: Array, product: Product) -> Array:
    """exp(2A) − 1 from exp(A) − 1."""
    return 2 * change + product(change, change)


def expm(matrix: Array) -> Array:
    """exp(matrix) for any norm, with as many squarings as the largest in a batch needs."""
    norm = jax.lax.stop_gradient(abs(matrix).sum(axis=0).max())
    needed = jnp.nan_to_num(jnp.ceil(jnp.log2(jnp.maximum(norm, 1))), posinf=0)
    order = taylor_order(1.0, float(jnp.finfo(matrix.dtype).eps) / 2)
    scale = jnp.ldexp(jnp.ones_like(norm), -needed.astype(int))
    change = expm1_taylor(matrix * scale.astype(matrix.dtype), order, dot)

    def square(change: Array, index: Array) -> tuple[Array, None]:
        def if_needed(change: Array) -> Array:
            return jnp.where(index < needed, doubled(change, dot), change)

        return jax.lax.cond(eqxi.unvmap_any(index < needed), if_needed, lambda c: c, change), None

    change = jax.lax.scan(square, change, jnp.arange(_MOST_SQUARINGS, dtype=needed.dtype))[0]
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    return jnp.where(needed <= _MOST_SQUARINGS, identity + change, jnp.nan)
