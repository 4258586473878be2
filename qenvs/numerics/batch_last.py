"""Running small matrix arithmetic with the episodes of a batch along the last axis.

`vmap` puts them first, which leaves an innermost axis of a few entries that no vector unit can use.
"""

from collections.abc import Callable
from typing import TypeVar

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import Array

from qenvs.numerics.derivatives import differentiated_as

Result = TypeVar("Result")


def batch_last(
    kernel: Callable[..., Result], plain: Callable[..., Result] | None = None
) -> Callable[..., Result]:
    """`plain`, but under `vmap` on a CPU `kernel`: the same, on arrays with one more, last axis.

    By default `kernel` serves as both. Derivatives are those of `plain`, since JAX cannot
    transpose a custom batching rule.
    """
    plain = plain or kernel
    batched = jax.custom_batching.custom_vmap(plain)

    @batched.def_vmap
    def by_platform(size: int, is_batched: list[bool], *arrays: Array) -> tuple[Result, Result]:
        axes = tuple(0 if has else None for has in is_batched)

        def to_first(last: Array) -> Array:
            return jnp.broadcast_to(jnp.moveaxis(last, -1, 0), (size, *last.shape[:-1]))

        def on_cpu(*arrays: Array) -> Result:
            return jax.tree.map(to_first, unfused(kernel, *map(to_last, arrays, axes)))

        results = jax.lax.platform_dependent(*arrays, cpu=on_cpu, default=jax.vmap(plain, axes))
        return results, jax.tree.map(lambda _: True, results)

    return differentiated_as(plain, batched)


def to_last(array: Array, axis: int | None) -> Array:
    """`array` with its batch axis last, or with a last axis of length 1 if it has none."""
    return array[..., None] if axis is None else jnp.moveaxis(array, axis, -1)


def flattened(function: Callable[..., Array]) -> Callable[..., Array]:
    """An elementwise `function` of vectors, which under `vmap` gets longer ones. No derivative."""
    batched = jax.custom_batching.custom_vmap(function)

    @batched.def_vmap
    def end_to_end(size: int, _: list[bool], *arrays: Array) -> tuple[Array, bool]:
        whole = [jnp.broadcast_to(array, (size, array.shape[-1])) for array in arrays]
        return batched(*(array.T.ravel() for array in whole)).reshape(-1, size).T, True

    return lambda *arrays: batched(*map(jax.lax.stop_gradient, arrays))


def unfused(function: Callable[..., Result], *arrays: object) -> Result:
    """`function` in loops of its own, between arrays that are in memory.

    On a CPU, XLA would fuse it with a transposition or a gather, which keeps the whole loop off the
    vector unit. It ignores a barrier but never fuses across a branch, here one that is never taken.
    """
    first = jax.tree.leaves(arrays)[0]
    probe = first[(0,) * first.ndim].astype(jnp.float32)  # of integers, XLA knows that x < x fails
    never = jax.lax.platform_dependent(
        probe, cpu=lambda x: eqxi.unvmap_any(x < x), default=lambda _: False
    )
    function = jax.jit(function, inline=True)  # so that it is traced once
    zeros = jax.tree.map(jnp.zeros_like, function.eval_shape(*arrays))
    return jax.lax.cond(never, lambda *_: zeros, function, *arrays)
