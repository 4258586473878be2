"""Checking the values that a caller gives in place of draws."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.parameters import is_traced
from qenvs.definition.random import Choice, Draw
from qenvs.numerics.arrays import to_array
from qenvs.numerics.kernels import constant, dot, real_dtype
from qenvs.support.suggest import suggestion

_ROUNDINGS = 64  # of the given precision


def fixed_draws(env: Any, given: Any) -> dict[str, Array]:
    """In the working precision. A traced value that is invalid raises as it is computed."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise TypeError(f"draws maps the names of draws to their values, not {given!r}.")
    draws: Mapping[str, Draw] = env.planned.drawn.draws if env.planned else {}
    for name in given:
        if name not in draws:
            hint = suggestion(name, draws, "It draws") if draws else "It has no `random`."
            raise ValueError(f"The task has no draw {name!r}. {hint}")
    return {name: _checked(name, draws[name], value) for name, value in given.items()}


def passed_on(draws: Any) -> dict[str, Any]:
    """As keywords of `reset`; an environment written by hand need not take any."""
    return {"draws": draws} if draws else {}


def _checked(name: str, draw: Draw, given: Any) -> Array:
    has_tracers = any(map(is_traced, jax.tree.leaves(given)))
    is_wrapped = hasattr(given, "to_jax") or hasattr(given, "full")
    value: Any = (jnp if has_tracers else np).asarray(to_array(given) if is_wrapped else given)
    value = value[:, 0] if len(draw.shape) == 1 and value.shape == (*draw.shape, 1) else value
    if value.dtype.kind not in ("biufc" if draw.shape else "biuf"):
        kind = "an array of numbers" if draw.shape else "a real number"
        raise ValueError(f"The draw {name} must be {kind}, not of type {value.dtype}.")
    if value.shape != draw.shape:
        raise ValueError(f"The draw {name} must have shape {draw.shape}, not {value.shape}.")
    precisions = [real_dtype(), *([value.dtype] if value.dtype.kind in "fc" else [])]
    rounding = _ROUNDINGS * max(float(jnp.finfo(each).eps) for each in precisions)
    check = _columns if draw.shape else _number
    if has_tracers:
        value = constant(value + (0j if draw.shape else 0.0))
        cleaned, is_valid, rule = check(jnp, draw, value, rounding)
        return eqx.error_if(cleaned, ~is_valid, f"The draw {name} must be {rule}.")
    # In NumPy a known value is judged at once, also inside `jit`, and compiles nothing.
    value = np.asarray(value, complex if draw.shape else float)
    with np.errstate(invalid="ignore", over="ignore"):
        cleaned, is_valid, rule = check(np, draw, value, rounding)
    if not is_valid:
        shown = "" if draw.shape else f", not {value:g}"
        raise ValueError(f"The draw {name} must be {rule}{shown}.")
    return constant(cleaned)


def _number(xp: Any, draw: Draw, value: Any, rounding: float) -> tuple[Any, Any, str]:
    """The step is planned, and the rules are proved, only for what can be drawn."""
    low, high = draw.reach
    slack = rounding * max(abs(low), abs(high))
    if isinstance(draw, Choice) and draw.values:
        options = xp.asarray(draw.values, value.dtype)
        nearest = options[xp.argmin(abs(options - value))]
        rule = f"one of {', '.join(f'{option:g}' for option in draw.values[:20])}"
        return nearest, abs(nearest - value) <= slack, rule
    is_inside = (value >= low - slack) & (value <= high + slack)
    clipped = xp.where(value < low, low, xp.where(value > high, high, value))
    return clipped, is_inside, f"where it can be drawn, from {low:g} to {high:g}"


def _columns(xp: Any, draw: Draw, value: Any, rounding: float) -> tuple[Any, Any, str]:
    columns, times = value.reshape(len(value), -1), np.matmul if xp is np else dot
    excess = times(columns.conj().T, columns) - xp.eye(columns.shape[1], dtype=value.dtype)
    # One Newton step takes out what rounding has left, as in a float32 value.
    cleaned = (columns - times(columns, excess) / 2).reshape(draw.shape)
    rule = "a normalised ket" if len(draw.shape) == 1 else "a unitary matrix"
    return cleaned, abs(excess).max() <= max(rounding, 1e-7), rule
