"""A user's function as an argument of compiled code.

`jit` caches a function by identity. It would compile again for each new lambda, and worse, keep
the old weights of a function that reads them from a variable. So the function is traced afresh,
its arrays become arguments, and compiled code is shared where the traced programs are the same.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr


@dataclass(frozen=True)
class _Program:
    jaxpr: Any = field(compare=False)  # also keeps alive the objects that `signature` names by id
    signature: tuple
    output: Any  # the structure of what it returns


class Staged(eqx.Module):
    """A traced function that returns a pytree of arrays."""

    constants: list[Any]
    weights: Any
    program: _Program = eqx.field(static=True)

    def __call__(self, *arguments: Any) -> Any:
        run = core.jaxpr_as_fun(core.ClosedJaxpr(self.program.jaxpr, self.constants))
        return self.program.output.unflatten(run(*jax.tree.leaves((self.weights, arguments))))


def staged(function: Callable[..., Any], *examples: Any) -> Staged:
    """`function`, for arguments with the shapes and types of `examples`."""
    weights, rest = eqx.partition(function, eqx.is_array)

    def call(weights: Any, *arguments: Any) -> Any:
        return eqx.combine(weights, rest)(*arguments)

    closed, output = jax.make_jaxpr(call, return_shape=True)(weights, *examples)
    signature = (str(closed.jaxpr), *_unprinted(closed.jaxpr))
    program = _Program(closed.jaxpr, signature, jax.tree.structure(output))
    return Staged(list(map(jnp.asarray, closed.consts)), jax.tree.leaves(weights), program)


def largest_array(function: Callable[..., Any], *examples: Any) -> int:
    """The bytes of the largest array on which the results of `function` rest; at least 1."""
    traced = jax.make_jaxpr(function)(*examples).jaxpr
    # An observation that nothing reads is never computed, and can be far larger than the state.
    equations = _equations(dce_jaxpr(traced, [True] * len(traced.outvars))[0])
    arrays = [v.aval for e in equations for v in e.outvars if hasattr(v.aval, "dtype")]
    return max([1, *(array.size * array.dtype.itemsize for array in arrays)])


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner)


def _unprinted(jaxpr: Any) -> Iterator[Any]:
    """What the text of a program may leave out: literals, and the arrays inside an inner `jit`."""
    for equation in _equations(jaxpr):
        literals = (v.val for v in equation.invars if isinstance(v, core.Literal))
        yield from (np.asarray(value).tobytes() for value in literals)
        for parameter in jax.tree.leaves(equation.params):
            yield from map(id, getattr(parameter, "consts", ()))
