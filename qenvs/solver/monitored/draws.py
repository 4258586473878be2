"""The random numbers of one measurement, and the laws that are drawn from them."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc
from scipy.special import gammaln, pdtrc

from qenvs.numerics import threefry
from qenvs.numerics.kernels import constant, dot, real_dtype, weighted_sum

_INVERTED_UP_TO = 24.0  # mean clicks
_SUMMED_BY_PRODUCT = 128  # weights; XLA's own running sum is slow on short axes
_COMPACT = 4.0  # of the mean of exp(distance² / 4) over a mixture's components


class Noise(NamedTuple):
    """One hash serves a measurement; `normal` and `second` are the same bits."""

    uniform: Array
    second: Array
    normal: Array


def noise(key: Array, index: Any) -> Noise:
    first, second = threefry.words(key, index)
    # Single precision reaches 5.4 standard deviations, at a third of the cost.
    centred = (
        (second >> 8).astype(jnp.int32).astype(jnp.float32) - np.float32(2**23 - 0.5)
    ) * np.float32(2.0**-23)
    normal = math.sqrt(2) * jax.lax.erf_inv(centred).astype(real_dtype())
    return Noise(_unit(first), _unit(second), normal)


def _unit(word: Array) -> Array:
    below_one = 1 - jnp.finfo(real_dtype()).epsneg
    signed = (word >> 1).astype(jnp.int32)  # a vector unit converts only these
    return jnp.minimum((signed.astype(real_dtype()) + 0.5) * 2.0**-31, below_one)


def picked(weights: Array, uniform: Array) -> Array:
    """A one-hot draw, never of an entry with weight 0. Rare late entries keep their precision."""
    weights, count = jax.lax.stop_gradient(weights), len(weights)
    places = constant(np.arange(count))
    if count <= _SUMMED_BY_PRODUCT:
        tails = dot(weights, constant(np.tri(count)))
        last = weighted_sum(1, (tails >= uniform * tails[0]).astype(weights.dtype)) - 1
    else:
        # These sums are rounded in different orders, so they may rise at a weight of 0.
        tails = jnp.cumsum(weights[::-1])[::-1]
        last = jnp.where((tails >= uniform * tails[0]) & (weights > 0), places, 0).max()
    return (places == last).astype(weights.dtype)


def poisson(mean: Array, most: float, uniform: Array) -> Array:
    """A Poisson number whose `mean` is at most `most`."""
    mean = jax.lax.stop_gradient(mean)
    if not most <= _INVERTED_UP_TO:
        seed = jax.lax.bitcast_convert_type(uniform, jnp.uint32).ravel().sum(dtype=jnp.uint32)
        key = jax.random.key(seed, impl="threefry2x32")
        return jax.random.poisson(key, mean).astype(mean.dtype)
    counts = np.arange(1, 2 + np.sum(pdtrc(np.arange(100), most) > 1e-10))
    chances = jnp.exp(constant(counts) * jnp.log(mean) - mean - constant(gammaln(counts + 1)))
    tails = dot(chances, constant(np.tri(len(counts))))
    return weighted_sum(1, (tails > uniform).astype(mean.dtype))


@jax.custom_jvp
def mixture(weights: Array, means: Array, chosen: Array, normal: Array) -> tuple[Array, Array]:
    """A draw from unit Gaussians at `means`, whose component is `chosen`; and its score."""
    value = weighted_sum(1, chosen * means) + normal
    return value, 0 * value  # under `vmap` a constant would lack the axis that its derivative has


@mixture.defjvp
def _mixture_slope(primals: Any, tangents: Any) -> Any:
    """Where the components overlap, the draw keeps its quantile, which needs no score.

    Across a gap that derivative is rarely huge, so there the component's choice is scored.
    """
    weights, means, chosen, _ = primals
    value, score = mixture(*primals)
    total = weights.sum()
    centre, offsets = (weights * means).sum() / total, value - means
    reach = jnp.exp(jnp.minimum((means - centre) ** 2 / 4, 60))
    is_compact = (weights * reach).sum() <= _COMPACT * total
    densities = weights * jnp.exp(-(offsets**2) / 2) / math.sqrt(2 * math.pi)
    side = jnp.where(value > centre, 1, -1)  # the smaller tail has no cancellation
    tails = side * erfc(side * offsets / math.sqrt(2)) / 2
    tails -= (weights * tails).sum() / total
    by_weight = jnp.where(is_compact, tails / densities.sum(), 0)
    by_mean = jnp.where(is_compact, densities / densities.sum(), chosen)
    scored = jnp.where(is_compact, 0, chosen / (chosen * weights).sum() - 1 / total)
    moved = (by_weight * tangents[0] + by_mean * tangents[1]).sum()
    return (value, score), (moved, (scored * tangents[0]).sum())
