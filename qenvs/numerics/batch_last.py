"""Running small matrix arithmetic with the episodes of a batch along the last axis.

`vmap` puts them first, which leaves an innermost axis of a few entries that no vector unit can use.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def batch_last(kernel: Callable[..., Array], plain: Callable[..., Array]) -> Callable[..., Array]:
    """`plain`, but under `vmap` `kernel`: the same function, on arrays with one more, last axis.

    The first argument is the state. Derivatives are those of `plain`, since JAX cannot transpose
    a custom batching rule.
    """
    batched = jax.custom_batching.custom_vmap(plain)

    @batched.def_vmap
    def side_by_side(_: int, is_batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
        pairs = zip(arrays, is_batched, strict=True)
        moved = [jnp.moveaxis(array, 0, -1) if has else array[..., None] for array, has in pairs]
        return jnp.moveaxis(_in_a_branch(kernel, *moved), -1, 0), True

    @jax.custom_jvp
    def function(*arrays: Array) -> Array:
        return batched(*arrays)

    @function.defjvp
    def derivative(primals: Any, tangents: Any) -> Any:
        return jax.jvp(plain, primals, tangents)

    return function


def flattened(function: Callable[..., Array]) -> Callable[..., Array]:
    """An elementwise `function` of vectors, which under `vmap` gets longer ones. No derivative."""
    batched = jax.custom_batching.custom_vmap(function)

    @batched.def_vmap
    def end_to_end(size: int, _: list[bool], *arrays: Array) -> tuple[Array, bool]:
        whole = [jnp.broadcast_to(array, (size, array.shape[-1])) for array in arrays]
        return batched(*(array.ravel() for array in whole)).reshape(whole[0].shape), True

    return lambda *arrays: batched(*map(jax.lax.stop_gradient, arrays))


def unfused(chance: Array, function: Callable[..., Any], *arrays: Any) -> Any:
    """`function` in loops of its own, since one gather keeps a whole loop off the vector unit.

    XLA never fuses across a branch, here one for a `chance` below 0.
    """
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *arrays))
    return jax.lax.cond(chance[0] < 0, lambda *_: zeros, function, *arrays)


def _in_a_branch(kernel: Callable[..., Array], x: Array, *others: Array) -> Array:
    """XLA's CPU backend would fuse the last product into the transposition, and lose the lanes.

    It ignores a barrier but never fuses across a branch, here one for a batch that is all NaN.
    """
    if jax.default_backend() != "cpu":
        return kernel(x, *others)
    shape = jnp.broadcast_shapes(x.shape, *(other.shape[-1:] for other in others))
    is_lost = jnp.isnan(x[0, 0]).all()
    return jax.lax.cond(
        is_lost, lambda x, *_: jnp.full(shape, jnp.nan, x.dtype), kernel, x, *others
    )
