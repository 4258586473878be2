"""Many small arrays as one row of machine words, bit for bit.

On small tasks a compiled call costs mostly what it takes to pass its arrays in and out.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qenvs.numerics.kernels import real_dtype


class Slot:
    """Where one array lies in a row. A word is an integer as wide as the working precision."""

    def __init__(self, like: Any, start: int) -> None:
        self.key_impl = None
        if jnp.issubdtype(like.dtype, jax.dtypes.prng_key):
            self.key_impl = key_impl(like)
            like = jax.eval_shape(jax.random.key_data, like)
        self.shape, self.dtype, self.real = like.shape, np.dtype(like.dtype), real_dtype()
        self.is_complex = jnp.issubdtype(self.dtype, jnp.complexfloating)
        self.is_inexact = jnp.issubdtype(self.dtype, jnp.inexact)
        self.span = slice(start, start + math.prod(self.shape) * (1 + self.is_complex))

    def words(self, value: Any) -> Array:
        value = jnp.asarray(value if self.key_impl is None else jax.random.key_data(value))
        if value.shape != self.shape or (
            jnp.issubdtype(value.dtype, jnp.inexact) > self.is_inexact
        ):
            raise TypeError(
                f"An array that is {self.dtype}{list(self.shape)} after reset is "
                f"{value.dtype}{list(value.shape)} after a step; it must keep its shape and type."
            )
        if self.is_complex:
            value = jnp.stack([value.real, value.imag], axis=-1)
        if self.is_inexact:
            return lax.bitcast_convert_type(value.astype(self.real), jnp.result_type(int)).ravel()
        return value.astype(int).ravel()

    def on_device(self, row: Array) -> Array:
        value = row[self.span]
        if self.is_inexact:
            value = lax.bitcast_convert_type(value, self.real)
        if self.is_complex:
            value = lax.complex(value[::2], value[1::2])
        value = value.astype(self.dtype).reshape(self.shape)
        if self.key_impl is None:
            return value
        return jax.random.wrap_key_data(value, impl=self.key_impl)

    def on_host(self, words: np.ndarray, reals: np.ndarray) -> np.ndarray:
        """A fresh array, from one row or a batch of rows; `reals` is `words` viewed as floats."""
        rows = reals if self.is_inexact else words
        if self.is_complex:
            value = rows[..., self.span].copy().view(np.result_type(self.real, np.complex64))
        elif self.shape:
            value = rows[..., self.span]
        else:
            return rows[..., self.span.start].astype(self.dtype)
        return value.astype(self.dtype, order="C").reshape(rows.shape[:-1] + self.shape)


def slots_for(arrays: Sequence[Any]) -> list[Slot]:
    slots: list[Slot] = []
    for like in arrays:
        slots.append(Slot(like, slots[-1].span.stop if slots else 0))
    return slots


def pack(slots: Sequence[Slot], values: Sequence[Any]) -> Array:
    parts = [slot.words(value) for slot, value in zip(slots, values, strict=True)]
    return jnp.concatenate(parts) if parts else jnp.zeros(0, int)


def key_impl(like: Any) -> Any:
    """The generator behind a typed key, of which only the shape and dtype are known."""
    found = []
    jax.eval_shape(lambda key: found.append(jax.random.key_impl(key)), like)
    return found[0]
