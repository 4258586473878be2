"""The random numbers of one reading, and the laws that are drawn from them.

Outcomes lie along the first axis of an array, and episodes along the second.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, ParamSpec

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc
from scipy.special import gammaln, ndtri, pdtrc

from qenvs.numerics import threefry
from qenvs.numerics.derivatives import CustomJvp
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
Counted = tuple[Array, Array, tuple[Array, Array | None]]  # a signal, its score, Kraus factors


class UniformBits(NamedTuple):
    """A uniform number, as bits. The hash's other word is scrambled to give the later ones."""

    word: Array
    other: Array

    def value(self) -> Array:
        below_one = 1 - jnp.finfo(real_dtype()).epsneg
        signed = (self.word >> 1).astype(jnp.int32)  # a vector unit converts only these
        return jnp.minimum((constant(signed) + _fraction(self.other)) * 2.0**-31, below_one)


class Variates(NamedTuple):
    """One hash serves a reading; `normal` and `second` are the same bits."""

    uniform: UniformBits
    second: UniformBits
    normal: Array


def variates(key: Array, index: Array | int) -> Variates:
    first, second = threefry.words(key, index)
    # Single precision holds these 24 bits exactly. They end at 5.4 standard deviations.
    centred = (constant((second >> 8).astype(jnp.int32)) - (2**23 - 0.5)) * 2.0**-23
    normal = math.sqrt(2) * jax.lax.erf_inv(centred)
    outer = jnp.minimum(second, ~second).astype(jnp.int32)
    further = (outer.astype(jnp.float32) + _fraction(first)) * np.float32(2.0**-32)
    logarithm, tail = jnp.log(further) + 27, jnp.zeros_like(further)
    for coefficient in _TAIL_FIT.tolist():
        tail = tail * logarithm + coefficient
    normal = jnp.where(outer < _TAIL, jnp.sign(centred) * tail, normal)
    return Variates(UniformBits(first, second), UniformBits(second, first), normal)


def _fraction(word: Array) -> Array:
    """In (0, 1). Times the golden ratio, any run of words spreads evenly over it."""
    scrambled = (word * np.uint32(0x9E3779B9) >> 9).astype(jnp.int32)
    return (scrambled.astype(jnp.float32) + np.float32(0.5)) * np.float32(2.0**-23)


def total(values: Array) -> Array:
    """The sum over the first axis, which stays. XLA's own sum is slow on a short axis."""
    return dot(constant(np.ones((1, len(values)))), values)


def picked(weights: Array, uniform: UniformBits) -> Array:
    """A one-hot draw, never of an entry with weight 0."""
    return _picked(jax.lax.stop_gradient(weights), uniform)


@in_double
def _picked(weights: Array, bits: UniformBits) -> Array:
    uniform, count = bits.value(), len(weights)
    places = jax.lax.broadcasted_iota(weights.dtype, weights.shape, 0)
    if count <= _SUMMED_BY_PRODUCT:
        tails = dot(constant(np.tri(count).T), weights)
        last = total((tails >= uniform * tails[:1]).astype(weights.dtype)) - 1
    else:
        # These sums are rounded in different orders, so they may rise at a weight of 0.
        tails = jax.lax.cumsum(weights, reverse=True)
        is_reached = (tails >= uniform * tails[:1]) & (weights > 0)
        last = jnp.where(is_reached, places, 0).max(axis=0, keepdims=True)
    return (places == last).astype(weights.dtype)


def clicks_by(chances: Array, uniform: UniformBits) -> tuple[Array, Array, Array]:
    """A count from 0 on with these `chances`, its score function, and its one-hot vector."""
    chosen = picked(chances, uniform)
    score = jnp.log(total(chosen * chances) / total(chances))
    return dot(constant(np.arange(len(chances))[None]), chosen), score, chosen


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


def poisson(mean: Array, most: float, uniform: UniformBits) -> Array:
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


def _inverted(mean: Array, most: float, uniform: UniformBits) -> Array:
    # The counts that are left out fall to no click at all, which may be rare itself.
    counts = np.arange(1, 2 + np.sum(pdtrc(np.arange(100), most) > 1e-10 * math.exp(-most)))
    chances = jnp.exp(constant(counts) * jnp.log(mean) - mean - constant(gammaln(counts + 1)))
    tails = dot(chances, constant(np.tri(len(counts))))
    return weighted_sum(1, (tails > uniform.value()).astype(mean.dtype))


@in_double
def _many(mean: Array, uniform: UniformBits) -> Array:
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


@CustomJvp
def mixture(weights: Array, means: Array, chosen: Array, normal: Array) -> tuple[Array, Array]:
    """A draw from unit Gaussians at `means`, whose component is `chosen`; and its score."""
    value = total(chosen * means) + normal
    return value, 0 * value  # under `vmap` a constant would lack the axis that its derivative has


@mixture.defjvp
def _mixture_slope(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple:
    """Where the components overlap, the draw keeps its quantile, which needs no score.

    Across a gap that derivative is rarely huge, so there the component's choice is scored.
    """
    weights, means, chosen, _ = primals
    value, score = mixture(*primals)
    mass = total(weights)
    centre, offsets = total(weights * means) / mass, value - means
    reach = jnp.exp(jnp.minimum((means - centre) ** 2 / 4, 60))
    is_compact = total(weights * reach) <= _COMPACT * mass
    densities = weights * jnp.exp(-(offsets**2) / 2) / math.sqrt(2 * math.pi)
    side = jnp.where(value > centre, 1, -1)  # the smaller tail has no cancellation
    tails = side * erfc(side * offsets / math.sqrt(2)) / 2
    tails -= total(weights * tails) / mass
    by_weight = jnp.where(is_compact, tails / total(densities), 0)
    by_mean = jnp.where(is_compact, densities / total(densities), chosen)
    scored = jnp.where(is_compact, 0, chosen / total(chosen * weights) - 1 / mass)
    moved = total(by_weight * tangents[0] + by_mean * tangents[1])
    return (value, score), (moved, total(scored * tangents[0]))
