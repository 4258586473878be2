"""Giving deferred values their numbers, with NumPy or with JAX."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
from scipy.linalg import expm

from qenvs.expressions.deferred import Deferred, Symbol, in_order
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

    Beside symbols, `bindings` may give parts that were evaluated earlier.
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
        return xp.asarray(bindings[current.data])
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
