"""Computing one part of a float32 program in float64.

`jax.enable_x64` alone is not enough: batching, derivatives and compilation happen later, outside
its scope, and narrow the numbers again. So the part is a primitive, whose rules all reenter it.
"""

from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_Flat = Callable[..., Sequence[Array]]
_double = core.Primitive("in_double")
_double.multiple_results = True


def in_double(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`function` as under x64, with its results rounded to the working precision.

    It takes and returns pytrees of arrays, and must not close over a traced value.
    """

    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        if jax.enable_x64.value:
            return function(*arguments, **named)
        leaves, given = jax.tree.flatten((arguments, named))
        returned = []

        def flat(*narrow: Array) -> list[Array]:
            wide, wide_named = jax.tree.unflatten(given, map(_widened, narrow))
            results, structure = jax.tree.flatten(function(*wide, **wide_named))
            returned.append(structure)
            return [result.astype(_narrow_type(result)) for result in map(jnp.asarray, results)]

        results = _bind(flat, *map(jnp.asarray, leaves))
        return jax.tree.unflatten(returned[0], results)

    return call


def _widened(value: Array) -> Array:
    if not jnp.issubdtype(value.dtype, jnp.inexact):
        return value
    return value.astype(complex if jnp.iscomplexobj(value) else float)


def _narrow_type(value: Array) -> jnp.dtype:
    with jax.enable_x64(False):
        return jax.dtypes.canonicalize_dtype(value.dtype)


def _bind(function: _Flat, *arrays: Array) -> Sequence[Array]:
    with jax.enable_x64(True):
        program = jax.make_jaxpr(function)(*arrays)
    return _double.bind(*arrays, program=program)


def _run(*arrays: Array, program: core.ClosedJaxpr) -> Sequence[Array]:
    with jax.enable_x64(True):
        return core.jaxpr_as_fun(program)(*arrays)


def _lowered(
    context: mlir.LoweringRuleContext, *values: mlir.ir.Value, **program: core.ClosedJaxpr
) -> Sequence[mlir.ir.Value]:
    with jax.enable_x64(True):
        return mlir.lower_fun(_run)(context, *values, **program)


def _batched(
    _: object, arrays: Sequence[Array], axes: Sequence[int | None], *, program: core.ClosedJaxpr
) -> tuple[Sequence[Array], list[int | None]]:
    if all(axis is None for axis in axes):
        return _double.bind(*arrays, program=program), [None] * len(program.out_avals)
    results = _bind(jax.vmap(core.jaxpr_as_fun(program), tuple(axes)), *arrays)
    return results, [0] * len(results)


def _of_some(program: core.ClosedJaxpr, arrays: Sequence[Array], places: list[int]) -> _Flat:
    """The program's real and complex results, as a function of the arguments at `places`."""

    def function(*some: Array) -> list[Array]:
        replaced = dict(zip(places, some, strict=True))
        results = _run(*(replaced.get(k, a) for k, a in enumerate(arrays)), program=program)
        return [result for result in results if jnp.issubdtype(result.dtype, jnp.inexact)]

    return function


def _derivative(
    arrays: Sequence[Array], tangents: Sequence[Array], *, program: core.ClosedJaxpr
) -> tuple[Sequence[Array], list[Array | ad.Zero]]:
    moved, count = [k for k, t in enumerate(tangents) if not isinstance(t, ad.Zero)], len(arrays)

    def slopes(*both: Array) -> Sequence[Array]:
        function = _of_some(program, both[:count], moved)
        return jax.jvp(function, tuple(both[k] for k in moved), both[count:])[1]

    found = iter(_bind(slopes, *arrays, *(tangents[k] for k in moved)))
    results = _double.bind(*arrays, program=program)
    return results, [
        next(found) if jnp.issubdtype(a.dtype, jnp.inexact) else ad.Zero(a.to_tangent_aval())
        for a in program.out_avals
    ]


def _transposed(
    cotangents: Sequence[Array], *arrays: Array, program: core.ClosedJaxpr
) -> list[Array | None]:
    linear = [k for k, array in enumerate(arrays) if ad.is_undefined_primal(array)]
    at_zero = [
        jnp.zeros(like.shape, like.dtype) if k in linear else array
        for k, (array, like) in enumerate(zip(arrays, program.in_avals, strict=True))
    ]

    def pulled(*both: Array) -> Sequence[Array]:
        function = _of_some(program, both[: len(arrays)], linear)
        return jax.vjp(function, *(both[k] for k in linear))[1](list(both[len(arrays) :]))

    found = iter(_bind(pulled, *at_zero, *map(ad.instantiate_zeros, cotangents)))
    return [next(found) if k in linear else None for k in range(len(arrays))]


_double.def_impl(_run)
_double.def_abstract_eval(lambda *_, program: program.out_avals)
mlir.register_lowering(_double, _lowered)
batching.fancy_primitive_batchers[_double] = _batched
ad.primitive_jvps[_double] = _derivative
ad.primitive_transposes[_double] = _transposed
