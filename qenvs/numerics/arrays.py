"""Reading the operators, states and numbers that users hand in: NumPy, JAX, dynamiqs or QuTiP."""

import math
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.parameters import is_traced
from qenvs.expressions.deferred import traced
from qenvs.numerics.kernels import real_dtype
from qenvs.operators.tensor import Kind, Tensor

if TYPE_CHECKING:  # dynamiqs takes seconds to import
    import dynamiqs as dq

Dims = tuple[int, ...]
QArray: TypeAlias = "dq.QArray"
QArrayLike: TypeAlias = "dq.QArrayLike"  # also nested lists and QuTiP's objects
DynamiqsMethod: TypeAlias = "dq.method.Method | None"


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
        made = Tensor(kind, len(array), opaque=traced(array + 0j))
    else:
        made = Tensor.of(array, kind)
    return (
        replace(made, rounding=float(np.finfo(array.dtype).eps))
        if array.dtype.kind in "fc"
        else made
    )


def dims_of(value: Any, what: str) -> Dims | None:
    """The sizes of the tensor factors that a QuTiP or dynamiqs value declares."""
    dims = getattr(value, "dims", None)
    if not isinstance(dims, list | tuple) or not dims:
        return None
    if not isinstance(dims[0], list):
        return tuple(dims) if all(isinstance(size, Integral) for size in dims) else None
    rows, columns = dims  # QuTiP lists both
    if isinstance(rows[0], list) or (rows != columns and any(size != 1 for size in columns)):
        raise ValueError(f"{what} has dims {dims}; it must be a square matrix or a ket.")
    return tuple(rows)


def require_dims(what: str, dims: Dims | None, wanted: Dims, owner: str = "the model") -> None:
    """Plain dims, with one factor, fit any others of the same size."""
    if dims is None:
        return
    ours, theirs = _factors(dims), _factors(wanted)
    are_crossed = len(ours) > 1 and len(theirs) > 1 and ours != theirs
    if are_crossed or math.prod(dims) != math.prod(wanted):
        raise ValueError(
            f"{what} has size {math.prod(dims)} and dims {dims}, but {owner} has dims {wanted}. "
            "Check the size and the order of the tensor factors."
        )


def common_dims(values: Mapping[str, Any], default: Dims) -> Dims:
    """The factors that `values` agree on; `default`, if it has several or they declare none."""
    found, owner = default, "the model"
    for what, value in values.items():
        dims = dims_of(value, what)
        require_dims(what, dims, found, owner)
        if dims and len(_factors(found)) < 2 and len(dims) > len(found):
            found, owner = dims, what
    return found


def _factors(dims: Dims) -> Dims:
    return tuple(size for size in dims if size != 1)


def real_array(values: ArrayLike, shape: tuple[int, ...], what: str) -> Array:
    """`values` in the working precision; a wrong shape is never broadcast."""
    array = jnp.asarray(values)
    if jnp.iscomplexobj(array):
        raise ValueError(f"{what} must be real, not {array.dtype}. Use a channel for each part.")
    if array.shape != shape:
        raise ValueError(f"{what} must have shape {shape}, not {array.shape}.")
    return array.astype(real_dtype())
