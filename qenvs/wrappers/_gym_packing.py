"""Many small arrays as one row of machine words, bit for bit.

On small tasks a compiled call costs mostly what it takes to pass its arrays in and out.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from qenvs.numerics.kernels import real_dtype


class Packing:
    """The layout of arrays with the shapes and types of `likes`, in the present precision."""

    def __init__(self, likes: Sequence[Any]) -> None:
        self.key_impls: list[Any] = []  # only a key itself, and not its type, tells its generator

        def plain(value: Array) -> Array:
            self.key_impls.append(jax.random.key_impl(value) if _is_key(value) else None)
            return _plain(value)

        self.likes = jax.eval_shape(lambda *values: list(map(plain, values)), *likes)
        self.record = np.dtype([("", _widest(like.dtype), like.shape) for like in self.likes])

    def pack(self, values: Sequence[Any]) -> Array:
        parts = [_words(_plain(v), like) for v, like in zip(values, self.likes, strict=True)]
        return jnp.concatenate(parts) if parts else jnp.zeros(0, int)

    def on_device(self, row: Array) -> list[Array]:
        values, start = [], 0
        for like, impl in zip(self.likes, self.key_impls, strict=True):
            kind = _widest(like.dtype).kind
            value = row[start : start + like.size * (2 if kind == "c" else 1)]
            start += len(value)
            if kind != "i":
                value = lax.bitcast_convert_type(value, real_dtype())
            if kind == "c":
                value = lax.complex(value[::2], value[1::2])
            value = value.astype(like.dtype).reshape(like.shape)
            values.append(value if impl is None else jax.random.wrap_key_data(value, impl=impl))
        return values

    def on_host(self, words: np.ndarray) -> list[np.ndarray]:
        """Fresh arrays, from one row or a batch of rows."""
        record = np.ascontiguousarray(words).view(self.record)[..., 0]
        named = zip(self.record.names or (), self.likes, strict=True)
        return [record[name].astype(like.dtype, order="C") for name, like in named]


def _is_key(value: Any) -> bool:
    return isinstance(value, Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key)


def _plain(value: Any) -> Array:
    return jax.random.key_data(value) if _is_key(value) else jnp.asarray(value)


def _widest(dtype: np.dtype) -> np.dtype:
    """The type that stands for `dtype` in a row."""
    if jnp.issubdtype(dtype, jnp.complexfloating):
        return jnp.result_type(complex)
    return jnp.result_type(float if jnp.issubdtype(dtype, jnp.inexact) else int)


def _words(value: Array, like: jax.ShapeDtypeStruct) -> Array:
    kind = _widest(like.dtype).kind
    if value.shape != like.shape or (kind == "i" and jnp.issubdtype(value.dtype, jnp.inexact)):
        raise TypeError(
            f"An array that is {like.dtype}{list(like.shape)} after reset is "
            f"{value.dtype}{list(value.shape)} after a step; it must keep its shape and type."
        )
    if kind == "i":
        return value.astype(int).ravel()
    reals = jnp.stack([value.real, value.imag], axis=-1) if kind == "c" else value
    return lax.bitcast_convert_type(reals.astype(real_dtype()), jnp.result_type(int)).ravel()
