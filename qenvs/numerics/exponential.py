"""The matrix exponential by a Taylor polynomial and squaring, with no linear solve."""

import math
from collections.abc import Callable, Sequence

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.numerics.batch_last import unfused
from qenvs.numerics.kernels import added, dot, real_product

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
    return (order + 1) // 2


def expm1_taylor(matrix: Array, order: int, product: Product) -> Array:
    """exp(matrix) − 1 to at least `order`, by Horner's scheme in the matrix's square.

    Leaving out the identity keeps slow modes from being rounded away next to it. In a loop each
    product is computed once; written out, XLA would repeat it inside every product that uses it.
    """
    square = product(matrix, matrix)
    inverses = [1 / math.factorial(k + 1) for k in range(2 * taylor_products(order))]
    last, *pairs = np.reshape(inverses, (-1, 2))[::-1].tolist()

    def extend(total: Array, pair: Array) -> tuple[Array, None]:
        return pair[0] * matrix + pair[1] * square + product(square, total), None

    start = last[0] * matrix + last[1] * square
    return jax.lax.scan(extend, start, jnp.array(pairs, matrix.dtype).reshape(-1, 2))[0]


def expm1_hermitian(summed: Array, order: int) -> Array:
    """exp(−i H) − 1 to at least `order`, as real above imaginary parts. The last axis is a batch.

    `summed` is Re H + Im H, which holds all of H, as one part is symmetric and one antisymmetric.
    Cosine and sine are Hermitian too, so in that form each of their products is half the work.
    """

    def parts(matrix: Array) -> tuple[Array, Array]:
        return (matrix + matrix.swapaxes(0, 1)) / 2, (matrix - matrix.swapaxes(0, 1)) / 2

    def times(left: Array, right: Array) -> Array:
        real, imag = parts(left)
        return real_product(real, right) + real_product(imag, right.swapaxes(0, 1))

    powers = [unfused(times, summed, summed)]  # of H²
    while 4 * len(powers) + 1 < order:
        powers.append(unfused(times, powers[0], powers[-1]))

    def series(offset: int) -> Array:
        """Σ (−H²)^k / (2 k + `offset`)! from k = 1, by Paterson and Stockmeyer's scheme."""

        def terms(powers: Sequence[Array], after: int) -> Array:
            numbered = enumerate(powers, after + 1)
            return added([(-1) ** k / math.factorial(2 * k + offset) * p for k, p in numbered])

        later = unfused(lambda *powers: terms(powers, len(powers)), *powers)
        return unfused(lambda later, *p: terms(p, 0) + times(p[-1], later), later, *powers)

    cosine, sine = parts(series(0)), parts(summed + unfused(times, summed, series(1)))
    return jnp.concatenate([cosine[0] + sine[1], cosine[1] - sine[0]])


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
