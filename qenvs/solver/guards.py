"""Holding a running episode to the rules that could not be proved ahead."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from qenvs.algebra.deferred import TIME
from qenvs.algebra.evaluation import Bindings
from qenvs.definition.claims import Claim
from qenvs.numerics.backend import numbers


def guarded(x: Array, claims: Sequence[Claim], bindings: Bindings) -> Array:
    """`x`, but an error as it is computed if a claim is broken."""
    for claim in claims:
        (margin,) = numbers([claim.margin(100 * float(jnp.finfo(x.dtype).eps))], bindings)
        x = eqx.error_if(x, margin < 0, claim.fault.replace("{}", "some amount in this episode"))
    return x


def guarded_at(x: Array, claims: Sequence[Claim], bindings: Bindings, times: Array) -> Array:
    """The same, at each of `times`."""
    if not claims:
        return x
    marks = jax.vmap(lambda t: guarded(jnp.ones_like(t), claims, {**bindings, TIME: t}))(times)
    return x * jax.lax.stop_gradient(marks.min())
