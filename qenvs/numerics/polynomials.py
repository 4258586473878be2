"""Polynomials in several numbers, whose coefficients are constant matrices."""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.numerics.kernels import clip, combined

_MOST_BLOCKS = 8

_WORTH = 0.6  # the largest share of the work that is worth putting entries back in order for


def chebyshev_sum(degrees: np.ndarray, matrices: np.ndarray, xi: Array) -> Array:
    """Σ matrices[n] Π T_degrees[n, k](ξ[k]). A second axis of `xi` is a batch, and stays the last.

    A symmetry often makes an entry even or odd in a variable. A batch skips the terms that are 0.
    """
    flat = matrices.reshape(len(matrices), -1)
    parity = (degrees % 2) @ 2 ** np.arange(len(xi))
    parity = np.unique(parity, return_inverse=True)[1]
    present = np.array([flat[parity == each].any(axis=0) for each in range(parity.max() + 1)])
    patterns, block = np.unique(present.T, axis=0, return_inverse=True)
    needed = patterns[:, parity]
    needed[~needed.any(axis=1), 0] = True
    if xi.ndim == 1 or len(patterns) > _MOST_BLOCKS or needed[block].mean() > _WORTH:
        return combined(matrices, basis_products(degrees, xi, is_chebyshev=True))
    parts = [
        combined(flat[terms][:, block == k], basis_products(degrees[terms], xi, is_chebyshev=True))
        for k, terms in enumerate(needed)
    ]
    order = np.argsort(np.argsort(block, kind="stable")).reshape(matrices.shape[1:])
    return jnp.concatenate(parts).at[order].get(mode="promise_in_bounds", unique_indices=True)


def basis_products(degrees: np.ndarray, z: Array, *, is_chebyshev: bool) -> Array:
    """For each row n of `degrees`, the product of z[k] to the power n[k], or of T_n[k](z[k])."""
    if not degrees.any():
        return jnp.ones((len(degrees), *z.shape[1:]), z.dtype)
    # Across a choice XLA cannot regroup (c u)² as c² u², which can overflow in SI units.
    values = [jnp.ones_like(z), clip(z, -np.inf, np.inf)]
    for n in range(2, int(degrees.max()) + 1):
        # Doubling keeps each value a short formula, which XLA may repeat wherever it is used.
        halves = values[n // 2] * values[(n + 1) // 2]
        values.append(2 * halves - values[n % 2] if is_chebyshev else halves)
    # With many variables, few degrees in a row are not 0.
    listed, width = jnp.concatenate(values), int(np.count_nonzero(degrees, axis=1).max())
    used = np.argsort(-degrees, axis=1)[:, :width]
    places = np.take_along_axis(degrees, used, axis=1).astype(np.int32) * len(z) + used
    factors = (listed.at[column].get(mode="promise_in_bounds") for column in places.T)
    return functools.reduce(jnp.multiply, factors)
