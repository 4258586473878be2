"""Hypothesis strategies for arguments, actions, keys, shots and wrappers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from hypothesis import reject
from hypothesis import strategies as st
from jax import Array

import qenvs
from qenvs.definition.parameters import Parameters
from qenvs.measurement.binomial import INVERTED_UP_TO
from qenvs.models.base import Model

__all__ = [
    "actions", "keys", "model_arguments", "pulses", "shots", "stretched", "task_arguments",
    "wrapper_orders",
]  # fmt: skip
WRAPPERS = ("parameters", "controls", "observation")
_SIZES = 4  # how many of the smallest values of a whole-numbered parameter are tried


def task_arguments(task_id: str) -> st.SearchStrategy[dict[str, Any]]:
    """Keyword arguments of a generated task: inside its limits, and with small sizes."""
    env: Any = qenvs.make(task_id)
    return declared_arguments(env.episode.recipe.define)


@st.composite
def declared_arguments(draw: st.DrawFn, define: Callable[[Parameters], Any]) -> dict[str, Any]:
    """The same, for the `define` of a generated task or model."""
    given = _Drawing(draw)
    try:
        define(given)
    except (ValueError, TypeError, ArithmeticError, AttributeError, IndexError):
        reject()  # `make` refuses these values too, as it does a broken requirement
    return given.arguments


def model_arguments(model: Model) -> st.SearchStrategy[dict[str, Any]]:
    """Values for `model.with_parameters`, inside each parameter's support."""
    nominal = model.parameter_values()
    near = {
        name: _near(float(nominal[name]), *spec.support, spec.w_ref)
        for name, spec in model.parameter_specs().items()
    }
    return st.fixed_dictionaries({}, optional=near)


def actions(env: qenvs.Environment) -> st.SearchStrategy[list[float]]:
    """One action. Zero, the limits and values beyond them all occur."""
    channels = []
    for low, high in zip(env.action_low.tolist(), env.action_high.tolist(), strict=True):
        inside = st.integers(0, 1000).map(lambda k, a=low, b=high: a + (b - a) * k / 1000)  # type: ignore[misc]
        reach = 3 * env.action_bound
        channels.append(st.sampled_from([0.0, high, low, reach, -reach]) | inside)
    return st.tuples(*channels).map(list)


def pulses(env: qenvs.Environment) -> st.SearchStrategy[list[list[float]]]:
    """One to four actions, which `stretched` holds for equal times."""
    return st.lists(actions(env), min_size=1, max_size=min(4, env.horizon))


def stretched(pulse: Sequence[Sequence[float]], steps: int) -> np.ndarray:
    """`pulse` held over `steps`, of shape (steps, action_dim)."""
    return np.array(pulse, float)[np.arange(steps) * len(pulse) // steps]


def seeds() -> st.SearchStrategy[int]:
    return st.integers(0, 2**32 - 1)


def keys() -> st.SearchStrategy[Array]:
    """JAX keys of 32-bit seeds."""
    return seeds().map(jax.random.key)


def shots(most: int = INVERTED_UP_TO) -> st.SearchStrategy[int]:
    """From 1 to `most`, evenly over the orders of magnitude."""
    return st.integers(0, 120).map(lambda k: round(most ** (k / 120)))


def wrapper_orders() -> st.SearchStrategy[list[str]]:
    """The names "parameters", "controls" and "observation", from the innermost to the outermost."""
    return st.permutations(WRAPPERS)


class _Drawing(Parameters):
    """Draws each argument as it is declared, since its limits may rest on earlier ones."""

    def __init__(self, draw: st.DrawFn) -> None:
        super().__init__({})
        self._draw = draw

    def real(self, name: str, default: Any, **details: Any) -> Any:
        low, high = _limits(details, lambda above: math.nextafter(above, math.inf))
        usual = self._chosen(name, default)
        self._maybe(name, _near(usual, low, high, details.get("spread") or 0))
        return super().real(name, default, **details)

    def integer(self, name: str, default: Any, **details: Any) -> Any:
        low, high = _limits(details, lambda above: math.floor(above) + 1)
        if math.isinf(low):
            low = min(high, self._chosen(name, default) or 0) - _SIZES // 2
        first = math.ceil(low)
        self._maybe(name, st.integers(first, math.floor(min(high, first + _SIZES - 1))))
        return super().integer(name, default, **details)

    def flag(self, name: str, default: Any) -> Any:
        self._maybe(name, st.booleans())
        return super().flag(name, default)

    def choice(self, name: str, default: Any, *, choices: Sequence[str]) -> Any:
        self._maybe(name, st.sampled_from(choices))
        return super().choice(name, default, choices=choices)

    def _maybe(self, name: str, values: st.SearchStrategy) -> None:
        if self._draw(st.booleans()):
            self.arguments[name] = self._draw(values)


def _limits(details: dict[str, Any], next_above: Callable[[float], float]) -> tuple[float, float]:
    low, high, above = (details.get(key) for key in ("min", "max", "above"))
    lows = [-math.inf if low is None else low, -math.inf if above is None else next_above(above)]
    return max(lows), math.inf if high is None else high


def _near(usual: float | None, low: float, high: float, spread: float) -> st.SearchStrategy[float]:
    """Values of the size that the default and the spread suggest, and a limit within reach."""
    centre = min(max(usual or 0.0, low), high)
    width = max(abs(usual or 0) / 2, 5 * spread) or 1.0
    first, last = max(low, centre - width), min(high, centre + width)
    grid = [float(f"{x:.3g}") for x in np.linspace(first, last, 21)[1:-1]]
    # Next to a strict limit lies a value, such as a lifetime of 5e-324, that nobody means.
    ends = [end for end in (first, last) if float(f"{end:.12g}") == end and not 0 < end < 1e-300]
    inside = [x for x in grid + ends if low <= x <= high]
    return st.sampled_from(sorted(inside or [centre], key=lambda x: abs(x - centre)))
