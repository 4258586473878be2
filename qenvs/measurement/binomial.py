"""Exact binomial draws, in float32 as well."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln

from qenvs.definition.parameters import positive_count
from qenvs.numerics.batch_last import flattened
from qenvs.numerics.kernels import constant, real_dtype

INVERTED_UP_TO = 10**6  # shots; the search takes about 4 √(n p q) rounds
MOST_SHOTS = 10**12
# For means in this range JAX's sampler is off by up to 0.4%: it cuts Stirling's series short.
_INEXACT_MEANS = (10, 1000)
_OUTCOMES_AT_ONCE = 6  # on each side
_SMALL = np.arange(1.0, 32)
_SMALL_ERRORS = (
    gammaln(_SMALL + 1) - np.log(2 * np.pi * _SMALL) / 2 - _SMALL * np.log(_SMALL / np.e)
)


def shot_count(value: Any, name: str) -> int:
    """`value`, if that many shots can be drawn without bias in the working precision."""
    shots = positive_count(value, name)
    if shots > MOST_SHOTS:
        raise ValueError(f"{name}={shots:,} is above the limit of {MOST_SHOTS:,}.")
    if shots > INVERTED_UP_TO and real_dtype().itemsize < 8:
        raise ValueError(
            f"{name}={shots:,} is above {INVERTED_UP_TO:,}, the limit in float32. "
            'Switch on x64: jax.config.update("jax_enable_x64", True).'
        )
    return shots


def randomness(keys: Array, most: int) -> Array:
    """What `binomial` needs of each key. Hashing all keys at once keeps the compiled code small."""
    return keys if shot_count(most, "shots") > INVERTED_UP_TO else _from_own_bits(keys)


def one_less(high: Array, low: Array) -> Array:
    """1 − u, for the uniform u of two random words. Near 0 it keeps all their 64 bits."""
    return constant(~high) * 2.0**-32 + (constant(~low) + 0.5) * 2.0**-64


def _from_own_bits(keys: Array) -> Array:
    # These keys are leaves, so their own bits can serve; drawing would hash them once more.
    return one_less(*jax.random.key_data(keys)[:, :2].T)


def rarer(hits: Array, misses: Array) -> Array:
    """The chance of the rarer side, which is the one to draw: a p near 1 has lost its digits."""
    total = hits + misses
    p = jnp.where(total > 0, jnp.minimum(hits, misses) / total, 0)
    return jnp.where(p > 0, p, 0)


def binomial(random: Array, trials: Array, hits: Array, misses: Array, most: int) -> Array:
    """The successes in `trials` ≤ `most`, at odds of `hits` to `misses`."""
    p = rarer(hits, misses)
    if most <= INVERTED_UP_TO:
        rare = _inverted(random, trials, p)
    else:
        # JAX's sampler never returns for some zeros.
        possible = (p > 0) & (trials > 0)
        safe = jnp.where(possible, trials, 1), jnp.where(possible, p, 0.5)
        rare = jnp.where(possible, jax.vmap(jax.random.binomial)(random, *safe), 0)
        is_inexact = (trials * p >= _INEXACT_MEANS[0]) & (trials * p < _INEXACT_MEANS[1])
        exact = _inverted(_from_own_bits(random), trials, jnp.where(is_inexact, p, 0))
        rare = jnp.where(is_inexact, exact, rare)
    return jnp.where(hits <= misses, rare, trials - rare)


@flattened
def _inverted(uniform: Array, n: Array, p: Array) -> Array:
    """Spend 1 − `uniform` on the probabilities of m, m + 1, m − 1, ..., where m = ⌊n p⌋."""
    eps = float(jnp.finfo(p.dtype).eps)
    centre = jnp.floor(n * p)
    # In these units the ratios of neighbouring probabilities have parts of order 1.
    high_unit, low_unit = 1 / (centre + 1), 1 / (n - centre + 1)
    rising = high_unit * p / (1 - p)
    falling = jnp.where(centre > 0, low_unit * (1 - p) / jnp.where(centre > 0, p, 1), 0)

    def unfinished(carry: tuple[Array, ...]) -> Array:
        left, above, below = carry[:3]
        return jnp.any((left >= 0) & (above + below > eps / 1024))

    def widen(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        """Once below 0, `left` counts the outcomes since then.

        Dividing is slow, so within a round all terms stand over one growing denominator.
        """
        left, above, below, distance = carry
        rest, upper, lower, beyond = left, above, below, 0 * left
        ups, downs = [], []
        for k in range(_OUTCOMES_AT_ONCE):
            high, low = centre + (distance + k), centre - (distance + k)
            ups.append(((n - high) * rising, (high + 1) * high_unit))
            downs.append((low * falling, (n - low + 1) * low_unit))
            upper, lower = upper * ups[k][0], lower * ups[k][1]
            rest = rest * ups[k][1] - upper
            beyond += constant(rest < 0)
            upper, lower = upper * downs[k][1], lower * downs[k][0]
            rest = rest * downs[k][1] - lower
            beyond += constant(rest < 0)
        (up, up_under), (down, down_under) = (
            map(math.prod, zip(*r, strict=True)) for r in (ups, downs)
        )
        spent = jnp.where(left < 0, jnp.floor(left), 0) - beyond
        left = jnp.where(beyond > 0, spent, rest / (up_under * down_under))
        return left, above * up / up_under, below * down / down_under, distance + _OUTCOMES_AT_ONCE

    peak = _probability(centre, n, p)
    # The chance of any success at all may be far below the rounding of 1.
    others = jnp.where(centre > 0, 1 - peak, -jnp.expm1(n * jnp.log1p(-p)))
    start: tuple[Array, ...] = (others - uniform, peak, peak, constant(0))
    left, _, _, distance = jax.lax.while_loop(unfinished, widen, start)
    passed = 2 * distance + 1 + jnp.floor(left)
    offset = jnp.where(passed % 2 == 1, (passed + 1) / 2, -passed / 2)
    # Rounding can leave the probabilities a few epsilons short of 1.
    return centre + jnp.where(left < 0, offset, 0)


def _probability(k: Array, n: Array, p: Array) -> Array:
    """Of k successes, for k near n p. Loader's saddle-point form has no large terms to cancel."""
    hits, misses = jnp.maximum(k, 1), jnp.maximum(n - k, 1)
    excess = k - n * p
    exponent = k * jnp.log1p(-excess / hits) + misses * jnp.log1p(excess / misses)
    errors = _stirling_error(hits + misses) - _stirling_error(hits) - _stirling_error(misses)
    width = jnp.sqrt(2 * math.pi * hits * misses / (hits + misses))
    # At k = 0 the exponent alone gives (1 − p)^n.
    return jnp.exp(exponent + jnp.where(k > 0, errors, 0)) / jnp.where(k > 0, width, 1)


def _stirling_error(k: Array) -> Array:
    """log k! less Stirling's formula."""
    square = 1 / (k * k)
    series = (1 / 12 - (1 / 360 - (1 / 1260 - square / 1680) * square) * square) / k
    listed = constant(_SMALL_ERRORS).at[k.astype(int) - 1].get(mode="clip")
    return jnp.where(k <= len(_SMALL), listed, series)
