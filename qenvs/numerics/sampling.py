"""Draws whose rare values keep their chances in float32 too.

JAX makes a float32 draw from 23 random bits, so a chance below 1e-7 becomes 0 or 1e-7.
"""

import math
from collections.abc import Callable

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qenvs.numerics.double import in_double
from qenvs.numerics.kernels import constant, real_dtype

Shape = tuple[int, ...]
_EDGE = 1 - 2.0**-53  # the last number below 1
_TAIL = 4.5  # standard deviations; only 28 of the 2²³ values lie beyond


def from_uniform(
    function: Callable[..., Array], key: Array, *arguments: ArrayLike, shape: Shape = ()
) -> Array:
    """`function(u, *arguments)` in float64, for a uniform u in [0, 1) with 52 random bits.

    The leading bits are those of `jax.random.uniform` in the working precision.
    """
    leading = jax.random.uniform(key, shape, real_dtype())
    if real_dtype().itemsize == 8:
        return function(leading, *arguments)

    @in_double
    def refined(leading: Array, key: Array, *arguments: ArrayLike) -> Array:
        further = jnp.floor(2.0**29 * jax.random.uniform(key, shape, real_dtype()))
        return function(leading + 2.0**-52 * further, *arguments)

    return refined(leading, key, *arguments)


def normal(key: Array, shape: Shape = ()) -> Array:
    """`jax.random.normal`, whose float32 tails go on beyond 5.4 standard deviations."""
    drawn = jax.random.normal(key, shape, real_dtype())
    if real_dtype().itemsize == 8:
        return drawn
    is_far = abs(drawn) > _TAIL

    def refined() -> Array:
        fine = from_uniform(lambda u: _normal_at(2 * u - _EDGE), key, shape=shape)
        return jnp.where(is_far, fine, drawn)

    return jax.lax.cond(eqxi.unvmap_any(is_far), refined, lambda: drawn)


def truncated_normal(key: Array, low: ArrayLike, high: ArrayLike, shape: Shape = ()) -> Array:
    """A standard normal draw, given that it lies between `low` ≤ 0 and `high` ≥ 0."""

    def inverted(uniform: Array, low: Array, high: Array) -> Array:
        first, last = (jax.lax.erf(end / math.sqrt(2)) for end in (low, high))
        return _normal_at(jnp.clip(uniform * (last - first) + first, -_EDGE, _EDGE))

    ends = constant(low), constant(high)
    inside = jnp.nextafter(*map(jax.lax.stop_gradient, (jnp.stack(ends), jnp.stack(ends[::-1]))))
    return jnp.clip(from_uniform(inverted, key, *ends, shape=shape), *inside)


def categorical(weights: Array, key: Array) -> Array:
    """An index, with a chance in proportion to its weight."""
    return from_uniform(at_quantile, key, jax.lax.stop_gradient(weights))


def at_quantile(uniform: Array, weights: Array) -> Array:
    """Never an index whose weight is 0."""
    below = jnp.cumsum(weights)
    return (below[:-1] <= uniform * below[-1]).sum()


def _normal_at(centred: Array) -> Array:
    """For a uniform number between −1 and 1."""
    return math.sqrt(2) * jax.lax.erf_inv(centred)
