"""Reading the operators and states that users hand in: NumPy, JAX, dynamiqs or QuTiP."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from qenvs.algebra.deferred import traced
from qenvs.algebra.tensor import Kind, Tensor
from qenvs.definition.parameters import is_traced


def eagerly(*inputs: Any) -> AbstractContextManager:
    """`jit` traces even constants; this keeps them numbers, unless an input is traced."""
    return (
        nullcontext() if any(map(is_traced, jax.tree.leaves(inputs))) else jax.core.eval_context()
    )


def to_array(value: Any) -> Any:
    """A NumPy array, or a tracer. A vector becomes a column."""
    if hasattr(value, "to_jax"):
        with eagerly(value):
            value = value.to_jax()
    elif hasattr(value, "full"):
        value = value.full()
    elif hasattr(value, "toarray"):
        value = value.toarray()
    array = value if is_traced(value) else np.asarray(value)
    return array[:, None] if array.ndim == 1 else array


def to_tensor(value: Any, what: str) -> Tensor:
    """A plain matrix or ket."""
    if isinstance(value, Tensor):
        return value
    array = to_array(value)
    if array.dtype.kind not in "biufc" or array.ndim != 2 or array.shape[1] not in (1, len(array)):
        raise ValueError(
            f"{what} must be a square matrix or a ket, not {array.dtype} of shape {array.shape}."
        )
    kind: Kind = "operator" if array.shape[1] == len(array) else "ket"
    if is_traced(array):
        return Tensor(kind, len(array), opaque=traced(array + 0j))
    made = Tensor.of(array, kind)
    return (
        replace(made, rounding=float(np.finfo(array.dtype).eps))
        if array.dtype.kind in "fc"
        else made
    )
