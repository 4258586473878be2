"""Declaring a task's parameters, and holding the caller's arguments to the declarations."""

import math
import numbers
import operator
import sys
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qenvs.definition.random import Draw
from qenvs.definition.variables import Variable
from qenvs.expressions.deferred import Deferred, Symbol, symbol, traced, within
from qenvs.operators.scalars import whole
from qenvs.operators.tensor import describe
from qenvs.support import limits
from qenvs.support.suggest import suggestion

SETTINGS = ("horizon", "dt", "action_bound")  # what every task takes beside its parameters


@dataclass(frozen=True)
class ParameterSpec:
    """A randomisable parameter: its unit, the values it may take and its reference width."""

    unit: str
    support: tuple[float, float] = (-math.inf, math.inf)
    w_ref: float = 0.0

    def contains(self, value: float) -> bool:
        """Whether `value` is finite and in the support."""
        return math.isfinite(value) and self.support[0] <= float(value) <= self.support[1]


def varying(name: str, span: tuple[float, float] = (-math.inf, math.inf)) -> Deferred:
    """A parameter whose value comes with each episode, from within `span`."""
    return within(symbol(Symbol("parameter", name)), *span)


def as_keywords(values: Mapping[str, Any]) -> str:
    """For a message: `values` as they would be written in a call."""
    return ", ".join(f"{name}={value!r}" for name, value in values.items())


def is_traced(value: object) -> bool:
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.core.Tracer)


def plain(value: Any) -> Any:
    """A NumPy or JAX scalar as the Python value that it holds."""
    is_scalar_array = getattr(value, "shape", None) == () and not is_traced(value)
    return value.item() if is_scalar_array else value


def real_number(value: object, name: str) -> float:
    value = plain(value)
    if isinstance(value, complex) and value.imag == 0:
        value = value.real
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError(f"{name} must be a real number, not {describe(value)}.")
    size: Any = abs(value)
    if not size <= sys.float_info.max:
        raise ValueError(f"{name} must be a finite number, not {describe(value)}.")
    return float(value)


def positive_number(value: object, name: str) -> float:
    number = real_number(value, name)
    if number <= 0:
        raise ValueError(f"{name} must be above 0, not {value!r}.")
    return number


def positive_count(value: object, name: str) -> int:
    count = whole(plain(value), name)
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {value!r}.")
    return count


class Parameters:
    """The arguments of one call of `make`. Each declaration returns the value in force."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        # Python normalises the names in a call, so µ must match whichever way it arrives.
        self.arguments = {unicodedata.normalize("NFKC", k): v for k, v in arguments.items()}
        self.values: dict[str, Any] = {}
        self.specs: dict[str, ParameterSpec] = {}
        self.pending: list[tuple[Deferred, str]] = []  # conditions on deferred values, with faults
        self._new_defaults: dict[str, Any] = {}
        self._draws: dict[str, Draw] = {}
        self._variables: dict[str, Variable] = {}

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def new_defaults(self, /, **defaults: Callable[[], Any]) -> None:
        """Replace the defaults of parameters that are declared later."""
        self._new_defaults.update(defaults)

    def real(
        self,
        name: str,
        default: Any,
        *,
        min: Any = None,
        max: Any = None,
        above: Any = None,
        unit: str = "",
        spread: Any = None,
    ) -> Any:
        value = self._chosen(name, default)
        if is_traced(value):
            value = traced(value)
        if value is None and default is None:
            return self._keep(name, None)
        if not isinstance(value, Deferred):
            value = real_number(value, name)
        self._hold_to_limits(name, value, min, max, above)
        if spread is not None and not any(
            isinstance(x, Deferred) for x in (spread, min, max, above)
        ):
            lowest = [-math.inf if min is None else min.real]
            lowest += [] if above is None else [math.nextafter(above.real, math.inf)]
            support = (float(np.max(lowest)), math.inf if max is None else float(max.real))
            width = positive_number(spread, f"The spread of {name}")
            self.specs[name] = ParameterSpec(unit, support, width)
        return self._keep(name, value)

    def integer(
        self, name: str, default: Any, *, min: Any = None, max: Any = None, above: Any = None
    ) -> Any:
        value = self._chosen(name, default)
        if value is None and default is None:
            return self._keep(name, None)
        count = whole(value, name)
        self._hold_to_limits(name, count, min, max, above)
        return self._keep(name, count)

    def flag(self, name: str, default: Any) -> Any:
        value = self._chosen(name, default)
        if not isinstance(value, bool) and not (value is None and default is None):
            raise ValueError(f"{name} must be True or False, not {describe(value)}.")
        return self._keep(name, value)

    def choice(self, name: str, default: Any, *, choices: Sequence[str]) -> Any:
        value = self._chosen(name, default)
        if not (isinstance(value, str) and value in choices) and not (value is default is None):
            hint = suggestion(value, choices, "The choices are")
            raise ValueError(f"{name} cannot be {describe(value)}. {hint}")
        return self._keep(name, value)

    def draw(self, name: str, form: Draw) -> Any:
        """A value that is drawn at each reset. `random` lists those declared so far."""
        limits.refuse_above(len(self._draws) + 1, limits.DRAWS, "There are {} draws")
        for condition, message in form.conditions():
            self.require(condition, message)
        value = form.deferred(Symbol("draw", name))
        self._draws[name] = form
        return value

    @property
    def random(self) -> dict[str, Draw]:
        return dict(self._draws)

    def variable(self, name: str, form: Variable) -> Any:
        """A value that is kept from step to step. `variables` lists those declared so far."""
        entries = sum(each.size for each in (*self._variables.values(), form))
        limits.refuse_above(entries, limits.ARRAY_ENTRIES, "The variables have {} entries together")
        for condition, message in form.conditions(name):
            self.require(condition, message)
        self._variables[name] = form
        return form.deferred(name)

    @property
    def variables(self) -> dict[str, Variable]:
        return dict(self._variables)

    def require(self, condition: Any, message: str) -> None:
        if isinstance(condition, Deferred):
            self.pending.append((condition, message))
        elif not condition:
            given = as_keywords(self.arguments)
            raise ValueError(f"{message} Given: {given}." if given else message)

    def horizon(self, default: Any) -> Any:
        steps = positive_count(self._chosen("horizon", default), "horizon")
        limits.refuse_above(steps, limits.HORIZON, "The horizon is {} steps")
        return self._keep("horizon", steps)

    def dt(self, default: Any) -> Any:
        return self._keep("dt", positive_number(self._chosen("dt", default), "dt"))

    def action_bound(self, default: Any) -> Any:
        bound = positive_number(self._chosen("action_bound", default), "action_bound")
        return self._keep("action_bound", bound)

    def refuse_unknown(self, owner: str, also_known: Sequence[str] = ()) -> None:
        for name, value in self.arguments.items():
            if name not in self.values:
                hint = suggestion(name, [*self.values, *also_known], "It takes")
                raise TypeError(f"{owner} has no argument {name}={describe(value)}. {hint}")

    def _chosen(self, name: str, default: Any) -> Any:
        if name in self.arguments:
            return plain(self.arguments[name])
        return self._new_defaults[name]() if name in self._new_defaults else default

    def _keep(self, name: str, value: Any) -> Any:
        self.values[name] = value
        return value

    def _hold_to_limits(self, name: str, value: Any, low: Any, high: Any, above: Any) -> None:
        rules = [(low, "at least", operator.ge), (high, "at most", operator.le)]
        for limit, relation, holds in [*rules, (above, "above", operator.gt)]:
            if limit is None:
                continue
            if isinstance(limit, Deferred):
                self.pending.append((holds(value, limit), f"{name} must be {relation} its limit."))
            elif isinstance(value, Deferred):
                self.pending.append((holds(value, limit), f"{name} must be {relation} {limit:g}."))
            elif not holds(value, real_number(limit, f"The limit of {name}")):
                raise ValueError(f"{name} must be {relation} {limit:g}, not {value!r}.")
