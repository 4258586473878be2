"""Values whose derivatives are unbiased estimates of those of their means."""

import jax
import jax.numpy as jnp
from jax import Array

from qenvs.numerics.derivatives import CustomJvp


@CustomJvp
def likelihood_ratio(log_likelihood: Array) -> Array:
    """p / p₀ at p = p₀. That is 1, so nothing is computed unless it is differentiated."""
    return jnp.ones_like(log_likelihood)


@likelihood_ratio.defjvp
def _ratio_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    ratio = likelihood_ratio(*primals)
    return ratio, ratio * tangents[0]


def weighted(values: Array, log_likelihoods: Array, baselines: Array) -> Array:
    """`values`, with the derivative of their likelihoods added.

    Any baseline that is independent of a value's own draws leaves the mean as it is.
    """
    baselines = jax.lax.stop_gradient(baselines)
    ratios = likelihood_ratio(log_likelihoods)
    return ratios * values - (ratios - 1) * jnp.where(jnp.isfinite(baselines), baselines, 0)


def with_derivative_of(mean: Array, sample: Array) -> Array:
    """The value of `sample`, and the derivatives of its known `mean`."""
    return jax.lax.stop_gradient(sample) + (mean - jax.lax.stop_gradient(mean))
