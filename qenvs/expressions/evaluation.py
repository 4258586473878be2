"""Giving deferred values their numbers, with NumPy or with JAX."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
from scipy.linalg import expm

from qenvs.expressions.deferred import Deferred, Symbol, in_order
from qenvs.expressions.entries import REDUCTIONS, row_key
from qenvs.expressions.functions import COMPARISONS

Bindings = Mapping[Any, Any]  # by `Symbol`
_CHEAP = {"symbol", "within", "linear", "multiply", "real", "imag", "conj"}


@dataclass(frozen=True)
class Backend:
    """An array library, its matrix exponential, and functions that replace the library's own."""

    xp: ModuleType
    expm: Callable[[Any], Any]
    replacements: Mapping[str, Callable[..., Any]] = field(default_factory=dict)


NUMPY = Backend(np, expm)


def evaluate(values: Sequence[Any], bindings: Bindings, backend: Backend = NUMPY) -> list[Any]:
    """The value of each of `values`; bound arrays broadcast, and shared parts run once.

    Beside symbols, `bindings` may give parts that were evaluated earlier. The entries of an array
    lie along a last axis.
    """
    known: dict[Deferred, Any] = {k: v for k, v in bindings.items() if isinstance(k, Deferred)}
    with np.errstate(all="ignore"):
        for current in in_order(values, known):
            args = [known[argument] for argument in current.args]
            known[current] = _value(current, args, bindings, backend)
    return [known[value] if isinstance(value, Deferred) else value for value in values]


def settled_parts(values: Sequence[Deferred], draws: Set[Symbol]) -> list[Deferred]:
    """The largest parts that read `draws` alone, and cost more to compute than to carry."""
    costly: set[Deferred] = set()
    read = list(values)
    for current in in_order(values):
        if not current.symbols <= draws:
            read += current.args
        elif current.symbols and (current.op not in _CHEAP or costly & set(current.args)):
            costly.add(current)
    return [part for part in dict.fromkeys(read) if part in costly]


def _value(current: Deferred, args: list[Any], bindings: Bindings, backend: Backend) -> Any:
    xp, op = backend.xp, current.op
    if op == "symbol":
        if current.data not in bindings and (row := bindings.get(row_key(current.data.role))):
            return row.values[..., row.places[current.data.name]]
        return xp.asarray(bindings[current.data])
    if op in ("table", "stack", "whole", "entry", *REDUCTIONS.values()):
        return _of_entries(current, args, bindings, xp)
    return operated(current, _aligned(current, args) if current.length else args, backend)


def operated(current: Deferred, args: list[Any], backend: Backend) -> Any:
    """The operation of a node that acts on each entry, or on matrices."""
    xp, op = backend.xp, current.op
    if op == "linear":
        constant, *weights = current.data
        terms = [a if w == 1 else w * a for w, a in zip(weights, args, strict=True)]
        if constant != 0 or not terms:
            terms.append(constant)
        return sum(terms[1:], terms[0])
    if op == "within":
        return args[0]
    if op == "index":
        is_inside = (args[0] % 1 == 0) & (args[0] >= -current.data) & (args[0] < current.data)
        return xp.where(is_inside, args[0], xp.nan)
    if op == "traced":
        return current.data()
    if op == "array":
        return current.data(backend, *args)
    if op == "whole_power":
        if current.data < 0 and "reciprocal" in backend.replacements:
            return backend.replacements["reciprocal"](args[0]) ** -current.data
        return args[0] ** current.data
    if op == "where":
        return xp.where(args[0] != 0, args[1], args[2])
    result = (backend.replacements.get(op) or getattr(xp, op))(*args)
    return xp.where(result, 1.0, 0.0) if op in COMPARISONS else result


def _aligned(current: Deferred, args: list[Any]) -> list[Any]:
    """With the entries on the last axis, and with equally many axes unless they have none."""
    pairs = zip(current.args, args, strict=True)
    args = [value if a.length or not np.ndim(value) else value[..., None] for a, value in pairs]
    rank = max(map(np.ndim, args))
    return [v[(None,) * (rank - v.ndim)] if 0 < np.ndim(v) < rank else v for v in args]


def _of_entries(current: Deferred, args: list[Any], bindings: Bindings, xp: ModuleType) -> Any:
    match current.op:
        case "table":
            return current.data.values
        case "whole":  # a number stands for equal entries
            return xp.broadcast_to(args[0], (*args[0].shape[:-1], current.length))
        case "stack":
            keys = [argument.data for argument in current.args if argument.op == "symbol"]
            roles = {key.role for key in keys}
            row = bindings.get(row_key(*roles)) if len(roles) == 1 else None
            if row and len(keys) == current.length and all(k.name in row.places for k in keys):
                return row.of([key.name for key in keys])
            distinct = xp.stack(xp.broadcast_arrays(*args), axis=-1)
            return distinct[..., np.array(current.data)] if current.data else distinct
        case "entry":
            values, index = args
            shape = np.broadcast_shapes(values.shape[:-1], np.shape(index))
            place = xp.broadcast_to(xp.nan_to_num(index).astype(int), shape)[..., None]
            rows = xp.broadcast_to(values, (*shape, values.shape[-1]))
            return xp.take_along_axis(rows, place, axis=-1)[..., 0] + 0 * index
    return getattr(xp, current.op)(args[0], axis=-1)
