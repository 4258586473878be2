"""Evaluating deferred values with JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.expressions.deferred import Deferred
from qenvs.expressions.entries import Row
from qenvs.expressions.evaluation import Backend, Bindings, evaluate
from qenvs.expressions.functions import BY_OP
from qenvs.expressions.spans import EVERYTHING
from qenvs.expressions.together import with_long_stacks
from qenvs.numerics.double import in_double
from qenvs.numerics.eigen import eigh, matrix_root
from qenvs.numerics.exponential import expm
from qenvs.numerics.kernels import constant
from qenvs.operators.eigen import ROUNDED, Hermitian, Precise
from qenvs.operators.tensor import Tensor

_SINGLE, _GOLDEN_ANGLE = float(np.finfo(np.float32).eps), 2.4
jax.tree_util.register_dataclass(Row, data_fields=["values"], meta_fields=["names"])


def _guarded(
    function: Callable[[Array], Array], is_smooth: Callable[[Array], Array], safe: float = 0.5
) -> Callable[[Array], Array]:
    """`function` with gradient 0 where it has none, so an unused branch cannot give NaN."""

    def guarded(x: Array) -> Array:
        smooth = x != 0 if jnp.iscomplexobj(x) else is_smooth(x)
        inside = function(jnp.where(smooth, x, safe))
        return jnp.where(smooth, inside, function(jax.lax.stop_gradient(x)))

    return guarded


def _on_domain(op: str) -> Callable[[Array], Array]:
    low, high = BY_OP[op].domain
    safe = min(max(0.5, low + 0.5), high - 0.5)
    return _guarded(getattr(jnp, op), lambda x: (x > low) & (x < high), safe)


def _real(x: Array) -> Array:
    """A real number passes through a choice, across which XLA cannot regroup constant factors."""
    return jnp.real(x) if jnp.iscomplexobj(x) else jnp.where(jnp.isnan(x), jnp.nan, x)


def _arctan2(y: Array, x: Array) -> Array:
    """With gradient 0 at the origin."""
    is_off = (x != 0) | (y != 0)
    return jnp.where(is_off, jnp.arctan2(y, jnp.where(is_off, x, 1)), 0)


def _precisely(precise: Precise, inputs: Sequence[Array]) -> object:
    """Its function in float64, with the operator built again from its float32 `inputs`."""

    def values(inputs: list[Array]) -> list[Array]:
        known = {
            each: _orthonormal(value) if _is_haar(each, value) else value
            for each, value in zip(precise.inputs, inputs, strict=True)
        }
        return evaluate(precise.values, known, JAX)

    @in_double
    def compute(inputs: list[Array]) -> object:
        fixed, shifts = jax.lax.stop_gradient(inputs), []
        # Each input is moved at its own angle, so that no two roundings cancel in both shifts.
        for wave in (np.cos, np.sin):
            nudges = [
                value * (each.op in ROUNDED) * _SINGLE * wave(_GOLDEN_ANGLE * (k + _places(value)))
                for k, (each, value) in enumerate(zip(precise.inputs, fixed, strict=True))
            ]
            shifts.append(jax.jvp(lambda moved: values(moved)[0], (fixed,), (nudges,))[1])
        matrix, *others = values(inputs)
        return precise.function(JAX, Hermitian(matrix, tuple(shifts)), *others)

    return compute(list(map(constant, inputs)))


def _is_haar(read: Deferred, value: Array) -> bool:
    return value.ndim > 0 and read.op == "symbol" and read.data.role == "draw"


def _places(value: Array) -> np.ndarray:
    return np.arange(value.size).reshape(value.shape)


def _orthonormal(drawn: Array) -> Array:
    """A Haar draw without its rounding, by one Newton step."""
    columns = drawn.reshape(len(drawn), -1)
    return (1.5 * columns - columns @ (columns.conj().T @ columns) / 2).reshape(drawn.shape)


JAX = Backend(
    jnp,
    expm,
    {
        "real": _real,
        "arctan2": _arctan2,
        "root of a matrix": matrix_root,
        "eigh": eigh,
        "in double": _precisely,
        "error_if": eqx.error_if,
        "reciprocal": _guarded(jnp.reciprocal, lambda x: x != 0),
        **{op: _on_domain(op) for op, row in BY_OP.items() if row.domain != EVERYTHING},
    },
)


def dense(value: Tensor, bindings: Bindings) -> Array:
    """The value of an operator or ket, on its own sites."""
    return jnp.asarray(evaluate([value.as_node()], bindings, JAX)[0], jnp.result_type(complex))


def numbers(values: list[Any], bindings: Bindings) -> list[Array]:
    """The real values of deferred numbers."""
    known = with_long_stacks(values, bindings, JAX)
    return [constant(value.real) for value in evaluate(values, known, JAX)]
