"""Deferred values with many entries, each of them one node however long it is.

A node with a `length` stands for any one entry of an array, so every operation on numbers serves
arrays too, and its bounds hold for all entries. Three operations make an array: "table" of known
numbers, "stack" of deferred ones, and "whole" of a symbol that is bound to an array. The
`REDUCTIONS` and "entry" make a number of one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qenvs.expressions.deferred import Deferred, Scalar, Symbol, apply, node

REDUCTIONS = {"sum": "sum", "min": "amin", "max": "amax"}  # as the language and as NumPy say


@dataclass(frozen=True)
class KnownNumbers:
    """Known numbers, as bytes so that equal tables are one node."""

    content: bytes
    is_complex: bool

    @property
    def values(self) -> np.ndarray:
        # A new array each time, since JAX remembers the type that one had in the other precision.
        return np.frombuffer(self.content, complex if self.is_complex else float)

    @cached_property
    def corners(self) -> tuple[complex, complex]:
        """Of the smallest rectangle in the plane that holds them all."""
        real, imag = self.values.real, self.values.imag
        return complex(real.min(), imag.min()), complex(real.max(), imag.max())


def table(values: np.ndarray) -> Scalar:
    """One number stands for them if all are the same."""
    if not np.isfinite(values).all():
        place = int(np.isfinite(values).argmin())
        raise ValueError(f"Entry {place} of this array is {values[place]}, not a finite number.")
    values = values.astype(complex) if values.imag.any() else values.real.astype(float)
    if (values == values[0]).all():
        return values[0].item()
    return node("table", (), KnownNumbers(values.tobytes(), np.iscomplexobj(values)))


def stack(entries: Sequence[Scalar]) -> Deferred:
    """Its arguments are the distinct entries, and if some repeat its data has each one's place."""
    nodes = apply("arguments", *entries).args
    places = {each: place for place, each in enumerate(dict.fromkeys(nodes))}
    repeats = tuple(places[each] for each in nodes) if len(places) < len(nodes) else None
    return node("stack", tuple(places), repeats)


@dataclass(frozen=True)
class Row:
    """The values of many symbols of one role, as one array. It is bound to their `row_key`."""

    names: tuple[str, ...]
    values: Any  # an array of either backend

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    def of(self, names: Sequence[str]) -> Any:
        first, *_ = places = [self.places[name] for name in names]
        is_run = places == list(range(first, first + len(places)))
        return self.values[..., slice(first, places[-1] + 1) if is_run else np.array(places)]


def row_key(role: str) -> Symbol:
    return Symbol("row", role)


def row_binding(role: str, names: Iterable[str], values: object) -> dict[Symbol, Any]:
    return {row_key(role): Row(tuple(names), values)}


def entry_symbol(key: Symbol, place: int) -> Symbol:
    """One entry of the array `key`. It is a symbol of its own, so that proofs can tell it apart."""
    return Symbol(key.role, f"{key.name}[{place}]")


def owner_of(key: Symbol) -> tuple[Symbol, int | None]:
    """The inverse of `entry_symbol`; any other symbol is its own owner."""
    if key.role not in ("variable", "former") or not key.name.endswith("]"):
        return key, None
    name, _, place = key.name[:-1].partition("[")
    return Symbol(key.role, name), int(place)
