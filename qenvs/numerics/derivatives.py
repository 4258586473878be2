"""Custom derivatives that stay right under any nesting of `jit`, `vmap`, `scan` and `grad`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir

Result = TypeVar("Result")
_Flat = Callable[..., Sequence[Array]]


class CustomJvp(jax.custom_jvp[Result]):  # noqa: TID251
    """`jax.custom_jvp`, with a batch on the first axis of every result.

    Under `jit` JAX batches a function and its rule apart, and assumes that they agree on that axis.
    If they do not, and the batch is as long as another axis, a gradient is silently wrong.
    """

    def __init__(self, function: Callable[..., Result], nondiff_argnums: Sequence[int] = ()):
        first = functools.wraps(function)(lambda *given: _batch_first(function(*given)))
        super().__init__(first, nondiff_argnums)

    def defjvp(self, jvp: Callable[..., Any], symbolic_zeros: bool = False) -> Callable[..., Any]:
        def rule(*given: object) -> tuple[Result, Result]:
            value, tangent = jvp(*given)
            return _batch_first(value), tangent  # JAX puts a tangent's batch where its value's is

        return super().defjvp(rule, symbolic_zeros)


def _batch_first(values: Result) -> Result:
    """A reshape moves a batch to the first axis."""
    return jax.tree.map(lambda x: jnp.reshape(x, (1, *jnp.shape(x)))[0], values)


def differentiated_as(
    plain: Callable[..., Result], fast: Callable[..., Result]
) -> Callable[..., Result]:
    """`fast`, which gives way to `plain` wherever it is differentiated."""
    function = CustomJvp(lambda *arrays: fast(*arrays))
    function.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    return function


def keeping_its_rule(function: _Flat, *arrays: Array) -> Sequence[Array]:
    """`function(*arrays)` within a rule. A `scan` would drop its own rule from a second derivative.

    It must not close over a traced value.
    """
    return _kept.bind(*arrays, function=jax.jit(function))


def _batched(
    _: object, arrays: Sequence[Array], axes: Sequence[int | None], *, function: _Flat
) -> tuple[Sequence[Array], list[int | None]]:
    if all(axis is None for axis in axes):
        results = _kept.bind(*arrays, function=function)
        return results, [None] * len(results)
    results = keeping_its_rule(jax.vmap(function, tuple(axes)), *arrays)
    return results, [0] * len(results)


_kept = core.Primitive("keeping_its_rule")
_kept.multiple_results = True
_kept.def_impl(lambda *arrays, function: function(*arrays))
_kept.def_abstract_eval(lambda *avals, function: function.trace(*avals).jaxpr.out_avals)
mlir.register_lowering(_kept, mlir.lower_fun(_kept.impl))
batching.fancy_primitive_batchers[_kept] = _batched
ad.primitive_jvps[_kept] = lambda arrays, tangents, function: jax.jvp(
    function, tuple(arrays), tuple(map(ad.instantiate_zeros, tangents))
)
