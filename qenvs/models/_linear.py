"""A Hamiltonian as a drift and one operator for each control."""

import math
from collections.abc import Mapping
from typing import Any

from qenvs.definition.physics import Physics, control
from qenvs.expressions.deferred import (
    Symbol,
    apply,
    combination,
    degree,
    parts,
    substituted,
    symbols_of,
)
from qenvs.operators.arrays import folded
from qenvs.operators.tensor import Tensor

# In `Physics.names`: (H, drift, operators). A traced matrix makes the sum too opaque to split.
STATED_PARTS = "linear parts"
NO_PARTS = (
    "This Hamiltonian depends on t, or is not linear in its controls, so it has no "
    "drift and control operators. Use hamiltonian(controls, t)."
)


def linear_parts(physics: Physics) -> tuple[Tensor, list[Tensor]]:
    """The drift and the controls' operators, which may still depend on t and on parameters."""
    stated = physics.names.get(STATED_PARTS)
    if stated and stated[0] is physics.hamiltonian:
        return stated[1:]
    whole, keys = physics.whole_hamiltonian, [Symbol("control", n) for n in physics.controls]
    if any(degree(atom, keys) > 1 for atom in (*whole.terms, whole.opaque)):
        raise ValueError(NO_PARTS)
    off = dict.fromkeys(keys, 0.0)
    drift = whole.with_terms((_at(c, off), matrix) for c, matrix in whole.weighted())
    drives = [
        whole.with_terms(
            ((_at(c, off | {key: 1.0}) - _at(c, off), matrix) for c, matrix in whole.weighted()),
            opaque=None,
        )
        for key in keys
    ]
    return drift, drives


def driven(drift: Tensor, drives: Mapping[str, Tensor]) -> Tensor:
    """drift + Σ control × operator."""
    return sum((control(name) * operator for name, operator in drives.items()), drift)


def _at(value: Any, controls: Mapping[Symbol, float]) -> Any:
    """A coefficient of degree 0 or 1 in `controls`, at their values."""
    if symbols_of(value).isdisjoint(controls):
        return value
    if value.op == "symbol":
        return controls[value.data]
    if value.op == "sum":
        known = {key: apply("arguments", controls[key]).args[0] for key in controls}
        return folded(substituted(value, known))
    if value.op == "multiply":
        return math.prod(_at(factor, controls) for factor in value.args)
    return combination((w, 1 if a is None else _at(a, controls)) for a, w in parts(value).items())
