"""The random numbers of one measurement, and the laws that are drawn from them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc
from scipy.special import gammaln, ndtri, pdtrc

from qenvs.numerics import threefry
from qenvs.numerics.double import in_double
from qenvs.numerics.kernels import constant, dot, real_dtype, weighted_sum

_INVERTED_UP_TO = 24.0  # mean clicks
_BY_JAX = (1e-3, 1e3)  # mean clicks; its sampler computes in float32, and is right only in between
_MOST_CLICKS = {4: 1e13, 8: 4e15}  # by the bytes of a number; rounding would distort larger counts
_TAIL = 2**10  # words at each end, which make the normal numbers beyond 5 standard deviations
_LOGS = np.linspace(-40, -15, 50)  # of the chance to lie further out
_TAIL_FIT = np.polyfit(_LOGS + 27, -ndtri(np.exp(_LOGS)), 6)
_SUMMED_BY_PRODUCT = 128  # weights; XLA's own running sum is slow on short axes
_COMPACT = 4.0  # of the mean of exp(distance² / 4) over a mixture's components

Arguments = ParamSpec("Arguments")
Counted = tuple[Array, Array, tuple[Array, Array | None]]  # clicks, their score, Kraus factors


class Uniform(NamedTuple):
    """A uniform number, as bits. The hash's other word is scrambled to give the later ones."""

    word: Array
    other: Array

    def value(self) -> Array:
        below_one = 1 - jnp.finfo(real_dtype()).epsneg
        signed = (self.word >> 1).astype(jnp.int32)  # a vector unit converts only these
        return jnp.minimum((constant(signed) + _fraction(self.other)) * 2.0**-31, below_one)


class Noise(NamedTuple):
    """One hash serves a measurement; `normal` and `second` are the same bits."""

    uniform: Uniform
    second: Uniform
    normal: Array


def noise(key: Array, index: Any) -> Noise:
    first, second = threefry.words(key, index)
    # Single precision costs a third as much, but its 24 bits end at 5.4 standard deviations.
    centred = (
        (second >> 8).astype(jnp.int32).astype(jnp.float32) - np.float32(2**23 - 0.5)
    ) * np.float32(2.0**-23)
    normal = math.sqrt(2) * jax.lax.erf_inv(centred).astype(real_dtype())
    outer = jnp.minimum(second, ~second).astype(jnp.int32)
    further = (outer.astype(jnp.float32) + _fraction(first)) * np.float32(2.0**-32)
    logarithm, tail = jnp.log(further) + 27, jnp.zeros_like(further)
    for coefficient in _TAIL_FIT.tolist():
        tail = tail * logarithm + coefficient
    normal = jnp.where(outer < _TAIL, jnp.sign(centred) * tail, normal)
    return Noise(Uniform(first, second), Uniform(second, first), normal)


def _fraction(word: Array) -> Array:
    """In (0, 1). Times the golden ratio, any run of words spreads evenly over it."""
    scrambled = (word * np.uint32(0x9E3779B9) >> 9).astype(jnp.int32)
    return (scrambled.astype(jnp.float32) + np.float32(0.5)) * np.float32(2.0**-23)


def picked(weights: Array, uniform: Uniform | Array) -> Array:
    """A one-hot draw, never of an entry with weight 0."""
    return _picked(jax.lax.stop_gradient(weights), uniform)


@in_double
def _picked(weights: Array, given: Uniform | Array) -> Array:
    uniform, count = given.value() if isinstance(given, Uniform) else given, len(weights)
    places = constant(np.arange(count))
    if count <= _SUMMED_BY_PRODUCT:
        tails = dot(weights, constant(np.tri(count)))
        last = weighted_sum(1, (tails >= uniform * tails[0]).astype(weights.dtype)) - 1
    else:
        # These sums are rounded in different orders, so they may rise at a weight of 0.
        tails = jnp.cumsum(weights[::-1])[::-1]
        last = jnp.where((tails >= uniform * tails[0]) & (weights > 0), places, 0).max()
    return (places == last).astype(weights.dtype)


def counting(function: Callable[Arguments, Counted], most: float) -> Callable[Arguments, Counted]:
    """`function`, in a precision that holds the count which it draws and returns first.

    Each click can turn the state, so the count's last digit matters. Its mean is at most `most`.
    """
    if most <= _BY_JAX[1]:
        return function

    def checked(*arguments: Arguments.args, **named: Arguments.kwargs) -> Counted:
        clicks, score, factors = in_double(function)(*arguments, **named)
        return _held(clicks, most), score, factors

    return checked


def poisson(mean: Array, most: float, uniform: Uniform) -> Array:
    """A Poisson number whose `mean` is at most `most`."""
    mean = jax.lax.stop_gradient(mean)
    if most <= 1:  # every rare count is then a high one, for which small uniform numbers are fine
        return _inverted(mean, most, uniform)
    if most <= _INVERTED_UP_TO:
        return in_double(lambda mean, uniform: _inverted(mean, most, uniform))(mean, uniform)
    middle = (constant((uniform.word >> 1).astype(jnp.int32)) + 0.5) * 2.0**-31
    seed = jax.lax.bitcast_convert_type(middle, jnp.uint32).ravel().sum(dtype=jnp.uint32)
    is_few, is_many = mean < _BY_JAX[0], mean > _BY_JAX[1]
    key = jax.random.key(seed, impl="threefry2x32")
    some = jax.random.poisson(key, jnp.where(is_many, 0, mean)).astype(mean.dtype)
    few = _inverted(mean, _BY_JAX[0], uniform)
    return _held(jnp.select([is_few, is_many], [few, _many(mean, uniform)], some), most)


def _inverted(mean: Array, most: float, uniform: Uniform) -> Array:
    # The counts that are left out fall to no click at all, which may be rare itself.
    counts = np.arange(1, 2 + np.sum(pdtrc(np.arange(100), most) > 1e-10 * math.exp(-most)))
    chances = jnp.exp(constant(counts) * jnp.log(mean) - mean - constant(gammaln(counts + 1)))
    tails = dot(chances, constant(np.tri(len(counts))))
    return weighted_sum(1, (tails > uniform.value()).astype(mean.dtype))


@in_double
def _many(mean: Array, uniform: Uniform) -> Array:
    """The quantile's expansion about the normal one, whose error falls as mean^(−3/2)."""
    z, width = jax.scipy.special.ndtri(uniform.value()), jnp.sqrt(mean)
    skew = 1 / 3 + z**2 / 6 - (z / 36 + z**3 / 72) / width
    excess = width * z + skew + (-8 / 405 + 7 * z**2 / 810 + z**4 / 270) / mean
    return jnp.floor(mean) + jnp.floor(mean - jnp.floor(mean) + excess)


def _held(clicks: Array, most: float) -> Array:
    limit = _MOST_CLICKS[clicks.dtype.itemsize]
    if most <= limit / 2:
        return clicks
    remedy = "Shorten dt" if clicks.dtype.itemsize == 8 else "Switch on x64, or shorten dt"
    message = f"A step has over {limit:.0e} clicks, too many to count in {clicks.dtype}. {remedy}."
    return eqx.error_if(clicks, clicks > limit, message)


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
