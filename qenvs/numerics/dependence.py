"""What each number of a traced function depends on, as far as its gradient cares.

A jump has a derivative in the mean only if its argument both moves with what is differentiated and
has a density. Autodiff cannot see that derivative, so such a jump marks all that it reaches.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

MOVES, RANDOM, JUMPS = 1, 2, 4  # bits; RANDOM is for continuous laws alone
_COMPARISONS = {"lt", "le", "gt", "ge"}
_STEPS = {"floor", "ceil", "round", "sign", "argmax", "argmin"}
_OTHER_JUMPS = {"rem", "atan2", "top_k"}
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}
_ELEMENTWISE = {
    *_COMPARISONS,
    *("add", "sub", "mul", "div", "neg", "abs", "max", "min", "integer_pow", "square", "sqrt"),
    *("exp", "expm1", "log", "log1p", "tanh", "logistic", "sin", "cos"),
    *("eq", "ne", "and", "or", "not", "select_n", "convert_element_type", "copy"),
}
_REARRANGING = {"slice", "squeeze", "reshape", "broadcast_in_dim", "concatenate", "stack", "split"}


@dataclass(eq=False)
class _Value:
    bits: np.ndarray  # for each entry, or one for all
    made_by: core.JaxprEqn | None = None
    inputs: Sequence["_Value"] = ()
    literal: np.ndarray | None = None


def is_moving_threshold(bits: int | np.ndarray) -> np.ndarray:
    return np.equal(bits & (MOVES | RANDOM), MOVES | RANDOM)


def dependence(
    jaxpr: core.Jaxpr, constants: Sequence[int], arguments: Sequence[int | np.ndarray]
) -> list[np.ndarray]:
    """The bits of each result, from those of the constants and the arguments."""
    given = [[_Value(np.asarray(bits)) for bits in group] for group in (constants, arguments)]
    with jax.core.eval_context():
        return [value.bits for value in _run(jaxpr, *given)]


def _run(jaxpr: core.Jaxpr, constants: list[_Value], arguments: list[_Value]) -> list[_Value]:
    known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

    def read(atom: core.Var | core.Literal) -> _Value:
        if isinstance(atom, core.Literal):
            return _Value(np.asarray(0), literal=np.asarray(atom.val))
        return known[atom]

    for equation in jaxpr.eqns:
        results = _results(equation, list(map(read, equation.invars)))
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _results(equation: core.JaxprEqn, inputs: list[_Value]) -> list[_Value]:
    name, everything = equation.primitive.name, _joined(value.bits for value in inputs)
    bodies = list(core.jaxprs_in_params(equation.params))
    if name in _CALLS and len(bodies) == 1:
        return _run(bodies[0], [_Value(np.asarray(0)) for _ in bodies[0].constvars], inputs)
    if name in _REARRANGING and any(value.bits.ndim for value in inputs):
        pairs = zip(inputs, equation.invars, strict=True)
        spread = [jnp.broadcast_to(value.bits, _array(atom).shape) for value, atom in pairs]
        moved = jax.tree.leaves(equation.primitive.bind(*spread, **equation.params))
        return [_Value(np.asarray(bits)) for bits in moved]
    bits = np.asarray(everything)
    if name in _ELEMENTWISE:
        kept = inputs[1:] if name == "select_n" and _is_continuous(inputs) else inputs
        bits = np.bitwise_or.reduce(np.broadcast_arrays(*(value.bits for value in kept)))
    for body in bodies:  # a loop or a branch, in which anything may meet anything
        alike = [[everything] * len(group) for group in (body.constvars, body.invars)]
        bits = bits | _joined(dependence(body, *alike))
    if _is_step(equation):
        bits = (bits & JUMPS) | JUMPS * is_moving_threshold(bits)
    elif name in _OTHER_JUMPS or (name == "sort" and len(inputs) > 1):
        bits = bits | JUMPS * is_moving_threshold(bits)
    return [_Value(np.asarray(bits), equation, inputs) for _ in equation.outvars]


def _is_step(equation: core.JaxprEqn) -> bool:
    """Whether its result is piecewise constant."""
    name = equation.primitive.name
    if name == "convert_element_type":
        ends = (*equation.invars, *equation.outvars)
        return [jnp.issubdtype(_array(end).dtype, jnp.inexact) for end in ends] == [True, False]
    if name in ("argmax", "argmin"):
        return _array(equation.invars[0]).size > _array(equation.outvars[0]).size
    return name in _COMPARISONS or name in _STEPS


def _is_continuous(choice: Sequence[_Value]) -> bool:
    """Whether both branches agree where the condition x > c changes, as in a leaky ReLU."""
    condition, *branches = choice
    if condition.made_by is None or condition.made_by.primitive.name not in _COMPARISONS:
        return False
    x, edge = sorted(condition.inputs, key=lambda side: side.literal is not None)
    if edge.literal is None or edge.literal.ndim or _joined([x.bits]) & JUMPS:
        return False
    values = [_value_at(branch, x, float(edge.literal)) for branch in branches]
    return None not in values and len(set(values)) == 1


def _value_at(value: _Value, x: _Value, edge: float) -> float | None:
    """Of every entry, where `x` is `edge`; None if it depends on anything else."""
    if value is x:
        return edge
    if value.literal is not None:
        return None if value.literal.ndim else float(value.literal)
    name = value.made_by and value.made_by.primitive.name
    if not value.made_by or name not in (*_ELEMENTWISE, "broadcast_in_dim"):
        return None
    arguments = [_value_at(each, x, edge) for each in value.inputs]
    if None in arguments:
        return None
    if name == "broadcast_in_dim":
        return arguments[0]
    pairs = zip(arguments, value.made_by.invars, strict=True)
    typed = (jnp.asarray(argument).astype(_array(atom).dtype) for argument, atom in pairs)
    return float(value.made_by.primitive.bind(*typed, **value.made_by.params))


def _array(atom: core.Var | core.Literal) -> jax.core.ShapedArray:
    return cast(jax.core.ShapedArray, atom.aval)


def _joined(groups: Iterable[np.ndarray]) -> int:
    each = (int(np.bitwise_or.reduce(bits, axis=None)) for bits in groups)
    return functools.reduce(operator.or_, each, 0)
