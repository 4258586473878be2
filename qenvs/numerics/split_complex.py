"""Complex arrays as two real ones, on which XLA's CPU code uses the vector unit."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import ArrayLike

from qenvs.numerics.derivatives import CustomJvp
from qenvs.numerics.kernels import constant


class Split(NamedTuple):
    real: Array
    imag: Array

    @staticmethod
    def of(value: ArrayLike) -> "Split":
        whole = value if isinstance(value, Array) else np.asarray(value)
        return Split(constant(whole.real), constant(whole.imag))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape

    def map(self, function: Callable[[Array], Array]) -> "Split":
        return Split(function(self.real), function(self.imag))

    def reshape(self, *shape: int) -> "Split":
        return self.map(lambda part: part.reshape(shape))

    def at(self, index: ArrayLike) -> "Split":
        return self.map(lambda part: part[index])

    def stored(self) -> "Split":
        """The same numbers, worked out in a loop of their own.

        XLA's CPU code would repeat that work wherever they are broadcast, and a gather would keep
        the vector unit from all that is fused with it.
        """
        return jax.lax.platform_dependent(self, cpu=_through_a_call, default=lambda same: same)

    def conj(self) -> "Split":
        return Split(self.real, -self.imag)

    def plus(self, other: "Split") -> "Split":
        return Split(self.real + other.real, self.imag + other.imag)

    def times(self, other: "Split", product: Callable[..., Array] = jnp.multiply) -> "Split":
        """Entry by entry, or by any other bilinear `product`."""
        return Split(
            product(self.real, other.real) - product(self.imag, other.imag),
            product(self.real, other.imag) + product(self.imag, other.real),
        )


_unchanged = jax.jit(lambda same: same)


def _through_a_call(value: Split) -> Split:
    # `optimization_barrier` is removed before loops are fused.
    with set_xla_metadata(inlineable="false"):
        return _unchanged(value)


@CustomJvp
@jax.jit
def phase_minus_one(angle: Array) -> Split:
    """exp(i angle) − 1, which is precise near 0. XLA's own sine takes one number at a time."""
    # 2π in two parts, so that subtracting whole turns rounds no more than the angle is rounded.
    turns = jnp.round(angle * (0.5 / math.pi))
    x = (angle - turns * 6.28125 - turns * (2 * math.pi - 6.28125)) / 2
    terms, square = 11 if angle.dtype.itemsize == 8 else 7, x * x
    sine = cosine = jnp.zeros_like(x)
    for k in reversed(range(terms)):
        sine = (-1) ** k / math.factorial(2 * k + 1) + square * sine
        cosine = (-1) ** k / math.factorial(2 * k) + square * cosine
    return Split(-2 * (x * sine) ** 2, 2 * x * sine * cosine).stored()


@phase_minus_one.defjvp
def _phase_slope(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Split, Split]:
    value = phase_minus_one(*primals)
    return value, Split(-value.imag * tangents[0], (value.real + 1) * tangents[0])


def phase(angle: Array) -> Split:
    change = phase_minus_one(angle)
    return Split(change.real + 1, change.imag)
