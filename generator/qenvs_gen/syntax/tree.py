"""A parsed expression."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from qenvs_gen.syntax.diagnostics import Position
from qenvs_gen.syntax.reading import Node

Form = Literal[
    "literal",  # value: a number, a string, a bool or None
    "name",  # value: as written; once resolved, a variable of the generated code
    "library",  # value: a name in qenvs.language
    "list",
    "sum",  # value: the operator before each child but the first
    "product",  # likewise
    "compare",  # likewise
    "logic",  # value: "and" or "or"
    "power",
    "unary",  # value: "-", "+" or "not"
    "if",  # children: condition, value, alternative
    "call",  # children: function, then arguments
    "member",  # value: the member's name
    "index",
    "comprehension",  # children: element, then "for" and "filter" clauses
    "for",  # value: the variable
    "filter",
    "lambda",  # made only by the printer
    "broken",  # stands in for what has already been reported
]


@dataclass(frozen=True)
class Expr:
    form: Form
    value: Any = None
    children: tuple[Expr, ...] = ()
    source: Node | None = field(default=None, compare=False, repr=False)
    offset: int = field(default=0, compare=False, repr=False)
    varies: bool = field(default=False, compare=False)  # it may be deferred

    @property
    def at(self) -> Position:
        assert self.source is not None
        is_scalar = isinstance(self.source.value, str) and self.source.value
        return self.source.position_of(self.offset) if is_scalar else self.source.at

    def walk(self) -> Iterator[Expr]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def variables(self) -> set[str]:
        return {part.value for part in self.walk() if part.form == "name"}


BROKEN = Expr("broken")
