"""Drawing one of a few outcomes from one uniform number."""

import jax
import jax.numpy as jnp
from jax import Array

from qenvs.numerics.kernels import real_dtype


def categorical(weights: Array, key: Array) -> Array:
    """An index, with a chance in proportion to its weight."""
    return at_quantile(weights, jax.random.uniform(key, (), real_dtype()))


def at_quantile(weights: Array, uniform: Array) -> Array:
    """Never an index whose weight is 0."""
    below = jnp.cumsum(jax.lax.stop_gradient(weights))
    return (below[:-1] <= uniform * below[-1]).sum()
