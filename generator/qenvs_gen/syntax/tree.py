"""A parsed expression."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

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
    "index",  # value: "pick" where the index of a list may be deferred
    "comprehension",  # children: element, then "for" and "filter" clauses
    "for",  # value: the variable
    "filter",
    # The rest are made by the lowering.
    "lambda",  # value: its argument, if it has one
    "construct",  # children: function, then fields; value: whether a failed one may be None
    "field",  # value: a Field
    "entries",  # a list of "entry": a value, then the clauses of its loop; value: its Limits
    "entry",
    "mapping",  # of "pair": a name, a value, then clauses; value: whether a value may be None
    "pair",
    "format",  # a text, joined from its children
    "broken",  # stands in for what has already been reported
]


class Field(NamedTuple):
    keyword: str | None  # None for an argument by position
    key: str | None  # of the spec, where a fault in it belongs; None for that of the whole call
    is_needed: bool = False  # the call cannot be made without it


class Limit(NamedTuple):
    """On the length of a list, so that a long loop is refused before it has run."""

    most: int
    fault: str
    only: str | None = None  # the class of the entries that count, unless all do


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
        """Those that it reads from outside itself."""
        if self.form == "name":
            return {self.value}
        if self.form == "lambda":
            return self.children[0].variables - {self.value}
        loop = [child for child in self.children if child.form in ("for", "filter")]
        free = set().union(*(c.variables for c in self.children[: len(self.children) - len(loop)]))
        for clause in reversed(loop):
            free = free - {clause.value} | clause.variables
        return free

    @property
    def is_broken(self) -> bool:
        return any(part.form == "broken" for part in self.walk())


BROKEN = Expr("broken")
