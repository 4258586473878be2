"""Holding a running episode to the rules that could not be proved ahead."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NoReturn

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from qenvs.definition.claims import Claim
from qenvs.engines.base import S
from qenvs.expressions import entries
from qenvs.expressions.deferred import TIME, Real
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import numbers
from qenvs.numerics.derivatives import CustomJvp
from qenvs.numerics.kernels import real_dtype

_WITHOUT_SIZE = {
    "the eigenvalue -{}": "a negative eigenvalue",
    "-{}": "below 0",
    " by {}": "",
    " of {}": "",
}
MOVING_SWITCH = "the Hamiltonian or a dissipator jumps at a time that moves"


class NoGradient(ValueError):
    """Raised when a gradient is taken that would leave out a term."""

    def __str__(self) -> str:
        return (
            f"The gradient would be wrong, because {self.args[0]}, and it cannot follow that "
            "motion. Train with the algorithm ppo, or use `optimize`, which then searches without "
            "gradients. Or make the jump smooth, with tanh."
        )


@CustomJvp
def moving_a_switch(value: Array) -> Array:
    """`value`, which sets the time of a jump, so that it raises if it is differentiated."""
    return value


@moving_a_switch.defjvp
def _refuse(primals: tuple[Array], tangents: tuple[Array]) -> NoReturn:
    raise NoGradient(MOVING_SWITCH)


def guarded(x: S, claims: Sequence[Claim], bindings: Bindings) -> S:
    """`x`, but an error as it is computed if a claim is broken."""
    by_fault: dict[str, list[Real]] = defaultdict(list)  # a loop makes a claim in every round
    for claim in claims:
        by_fault[claim.fault].append(claim.margin(100 * float(jnp.finfo(real_dtype()).eps)))
    for fault, own in by_fault.items():
        (margins,) = numbers([entries.stack(own)], bindings)
        x = eqx.error_if(x, (margins < 0).any(), _without_its_size(fault))
    return x


def _without_its_size(fault: str) -> str:
    """A compiled message cannot hold the number that a fault's text has room for."""
    for with_size, without in _WITHOUT_SIZE.items():
        fault = fault.replace(with_size, without)
    return f"{fault} This showed as the episode ran."


def guarded_at(x: Array, claims: Sequence[Claim], bindings: Bindings, times: Array) -> Array:
    """The same, at each of `times`."""
    if not claims:
        return x
    marks = jax.vmap(lambda t: guarded(jnp.ones_like(t), claims, {**bindings, TIME: t}))(times)
    return x * jax.lax.stop_gradient(marks.min())
