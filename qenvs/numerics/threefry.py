"""JAX's default generator, bit for bit, with its rounds written out.

On a CPU JAX runs the rounds as a loop, which fuses with nothing and takes eight times as long to
compile. A noisy step needs a dozen of them.
"""

import math

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)
_JAX = jax.extend.random.threefry_prng_impl


def fold_in(key: Array, data: ArrayLike) -> Array:
    """`jax.random.fold_in`."""
    if not _is_threefry(key) or jnp.ndim(data):
        return jax.random.fold_in(key, data)
    folded = jnp.stack(hash_of(jax.random.key_data(key), jnp.asarray(data, jnp.uint32)))
    is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    return jax.random.wrap_key_data(folded, impl="threefry2x32") if is_typed else folded


def words(key: Array, counter: ArrayLike) -> tuple[Array, Array]:
    """Two random 32-bit words for each `counter`, from a single hash."""
    if _is_threefry(key):
        return hash_of(jax.random.key_data(key), jnp.asarray(counter, jnp.uint32))
    first, second = jax.random.bits(jax.random.fold_in(key, counter), (2,), jnp.uint32)
    return first, second


def random_words(key: Array, count: int) -> Array:
    """So many random 32-bit words, two from each hash."""
    if not _is_threefry(key):
        return jax.random.bits(key, (count,), jnp.uint32)
    return jnp.concatenate(words(key, np.arange(-(-count // 2), dtype=np.uint32)))[:count]


def for_drawing(key: Array) -> Array:
    """A key with which `jax.random`'s samplers give the same draws as with `key`."""
    if not _is_threefry(key) or not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_UNROLLED)


def _is_threefry(key: Array) -> bool:
    return jax.random.key_impl(key) == "threefry2x32" and jax.random.key_data(key).shape == (2,)


@jax.jit
def hash_of(key: Array | tuple[Array, ...], counter: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), of the block (0, `counter`)."""
    words = (key[0], key[1], key[0] ^ key[1] ^ _PARITY)
    first, second = words[0], counter + words[1]
    for group in range(5):
        for bits in _ROTATIONS[group % 2]:
            first = first + second
            second = first ^ (second << np.uint32(bits) | second >> np.uint32(32 - bits))
        first = first + words[(group + 1) % 3]
        second = second + words[(group + 2) % 3] + np.uint32(group + 1)
    return first, second


def _random_bits(key: Array, width: int, shape: tuple[int, ...]) -> Array:
    high, low = hash_of(key, jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape))
    if width == 64:
        return high.astype(jnp.uint64) << np.uint64(32) | low.astype(jnp.uint64)
    return (high ^ low).astype(f"uint{width}")


_UNROLLED = jax.extend.random.define_prng_impl(
    key_shape=(2,),
    seed=_JAX.seed,
    split=_JAX.split,
    random_bits=_random_bits,
    fold_in=_JAX.fold_in,
    name="unrolled_threefry",
    tag="ufry",
)
