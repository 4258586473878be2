"""A spec's parameters in a symbolic run.

A number is a symbol. A flag, a choice, and whether an optional parameter is None each have one
value in a run, and the proof makes a run for every such case.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from qenvs_gen.versions.prover.arrays import ArrayForm
from qenvs_gen.versions.prover.forms import ONE, ZERO, Atom, Form, Unprovable, free_in
from qenvs_gen.versions.prover.numbers import Numbers, symbol
from qenvs_gen.versions.prover.values import Construct, is_listed, sites_of

Case = Mapping[str, Any]


class Declared(NamedTuple):
    type: str
    default: Any
    spread: Form | None


class OpenCase(Exception):
    """The case does not say yet which of its `options` a parameter has."""

    def __init__(self, name: str, options: Sequence[Any]) -> None:
        self.name, self.options = name, options


class RefusedCase(Exception):
    """A requirement rules this case out."""


class Declarations:
    """Stands in for `Parameters`. One that is not among the `released` keeps its default."""

    def __init__(self, case: Case, numbers: Numbers, released: "Declarations | None") -> None:
        self.case, self.numbers, self.released = case, numbers, released
        self.declared: dict[str, Declared] = {}
        self.values: dict[str, Any] = {}
        self.random: dict[str, Construct] = {}
        self.variables: dict[str, Construct] = {}
        self._new_defaults: dict[str, Callable[[], Any]] = {}
        self.real, self.integer, self.flag, self.choice = (
            functools.partial(self._declare, kind) for kind in ("real", "integer", "flag", "choice")
        )
        self.dt, self.action_bound = (
            functools.partial(self.real, name, above=ZERO) for name in ("dt", "action_bound")
        )
        self.horizon = functools.partial(self.integer, "horizon", min=ONE)

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def new_defaults(self, /, **defaults: Callable[[], Any]) -> None:
        self._new_defaults = defaults

    def draw(self, name: str, form: Construct) -> Form:
        self.random[name], drawn = form, symbol("draw", name)
        fields, numbers = dict(form.fields), self.numbers
        if is_listed(listed := fields.get("between", fields.get("choice"))) and listed:
            low, high = (numbers.extreme(name, list(listed)) for name in ("min", "max"))
            above = [drawn - low, high - drawn, *([drawn] if numbers.sign(low) >= 0 else [])]
            numbers.known |= {each.normalised for each in above}
        if form.name not in ("HaarKet", "HaarUnitary"):
            return drawn
        return Form.of(Atom(form.name, drawn, sites=sites_of(fields.get("haar_ket"))))

    def variable(self, name: str, form: Construct) -> Form | ArrayForm:
        self.variables[name], start = form, dict(form.fields)["start"]
        value = symbol("variable", name)
        return ArrayForm(start.length, value) if isinstance(start, ArrayForm) else value

    def require(self, condition: Any, _: str) -> None:
        if not isinstance(condition, Form):
            raise Unprovable("a requirement is not a number")
        if (holds := self.numbers.nonzero(condition)) == ZERO:
            raise RefusedCase
        self.numbers.need(holds)

    def _declare(self, kind: str, name: str, default: Any, **details: Any) -> Any:
        options = {"flag": [ZERO, ONE], "choice": list(details.get("choices", ()))}
        allowed: list[Any] = options.get(kind, [symbol("parameter", name)])
        allowed += [None] if default is None else []
        default = self._new_defaults[name]() if name in self._new_defaults else default
        self.declared[name] = Declared(kind, default, details.get("spread"))
        if self.released and name not in self.released.declared:
            value = self._nominal(default)
        elif self.released or name in self.case or len(allowed) == 1:
            value = self.released[name] if self.released else self.case.get(name, allowed[0])
            if value not in allowed:
                raise RefusedCase
        else:
            raise OpenCase(name, allowed)
        if isinstance(value, Form):
            for key, way in (("min", 1), ("above", 1), ("max", -1)):
                if details.get(key) is not None:
                    self.numbers.assume((value - details[key]) * way, strictly=key == "above")
            if kind == "integer" and value.rational is None and value != allowed[0]:
                self.numbers.defined("whole", value)
        self.values[name] = value
        return value

    def _nominal(self, default: Any) -> Any:
        """Unlike an argument, a draw leaves the defaults that rest on it where they are."""
        drawn = (symbol("parameter", n) for n, each in self.declared.items() if each.spread)
        return default.atom("nominal") if free_in(default) & free_in(tuple(drawn)) else default
