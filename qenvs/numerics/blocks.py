"""Weighted sums of constant matrices that skip the blocks where those are 0."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.numerics.kernels import combined

_MOST_BLOCKS = 8
_WORTH = 0.6  # the largest share of the work that is worth putting entries back in order for


def combined_by_kind(
    matrices: np.ndarray, kinds: np.ndarray, weights: Callable[[np.ndarray], Array]
) -> Array:
    """Σ w[k] matrices[k], where `weights` gives w at some places k.

    Matrices with the same row of `kinds` tend to have their zeros in the same entries.
    """
    flat = matrices.reshape(len(matrices), -1)
    kind = np.unique(kinds, axis=0, return_inverse=True)[1]
    present = np.array([flat[kind == each].any(axis=0) for each in range(kind.max() + 1)])
    patterns, block = np.unique(present.T, axis=0, return_inverse=True)
    needed = patterns[:, kind]
    needed[~needed.any(axis=1), 0] = True
    if len(patterns) > _MOST_BLOCKS or needed[block].mean() > _WORTH:
        return combined(matrices, weights(np.arange(len(matrices))))
    parts = [
        combined(flat[terms][:, block == number], weights(np.flatnonzero(terms)))
        for number, terms in enumerate(needed)
    ]
    order = np.argsort(np.argsort(block, kind="stable")).reshape(matrices.shape[1:])
    return jnp.concatenate(parts).at[order].get(mode="promise_in_bounds", unique_indices=True)
