"""A function of one number as plain data, which compares, hashes and pickles."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from qenvs.expressions.deferred import Deferred, Symbol, apply, in_order, is_scalar, node, symbol


@dataclass(frozen=True)
class Formula:
    variable: Symbol
    steps: tuple[tuple[str, tuple[int, ...], Any], ...]  # an operation, earlier steps, and data

    @staticmethod
    def of(function: Callable[[Any], Any], variable: Symbol) -> "Formula":
        value = function(symbol(variable))
        if not is_scalar(value):
            raise TypeError(f"A number is needed for each {variable.name}, not {value!r}.")
        nodes = list(in_order([apply("real", value) if not isinstance(value, Deferred) else value]))
        if others := sorted(key.name for key in nodes[-1].symbols - {variable}):
            raise ValueError(f"This may vary with {variable.name} alone, and not with {others[0]}.")
        if any(each.op == "array" for each in nodes):
            raise ValueError(f"{variable.name} cannot stand inside a function of a matrix here.")
        places = {each: place for place, each in enumerate(nodes)}
        steps = ((each.op, tuple(places[a] for a in each.args), each.data) for each in nodes)
        return Formula(variable, tuple(steps))

    def __repr__(self) -> str:
        return f"<a function of {self.variable.name}>"

    @property
    def value(self) -> Deferred:
        nodes: list[Deferred] = []
        for op, args, data in self.steps:
            nodes.append(node(op, tuple(nodes[a] for a in args), data))
        return nodes[-1]
