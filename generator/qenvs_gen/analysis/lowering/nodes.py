"""Building the parts of a lowered spec."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from qenvs_gen.syntax.reading import Node, normalised
from qenvs_gen.syntax.tree import BROKEN, Expr, Field

Lowering = Callable[[Node], Expr]  # of the value under one key


def variable(name: str) -> Expr:
    return Expr("name", name)


def literal(value: Any, source: Node | None = None) -> Expr:
    return Expr("literal", value, source=source)


def word(source: Node) -> Expr:
    return literal(source.text, source)


def name(source: Node) -> Expr:
    return literal(source.name, source)


def listed(source: Node, each: Lowering) -> Expr:
    return Expr("list", None, tuple(map(each, source.value)), source)


def named(path: str, source: Node | None = None) -> Expr:
    """A name of `qenvs.language`, or one of the template's variables; `a.b` is its member."""
    owner, _, member = path.rpartition(".")
    if owner:
        return Expr("member", member, (named(owner),), source)
    return Expr("name" if path in ("given", "model", "space") else "library", path, source=source)


def entry_of(path: str, key: str) -> Expr:
    return Expr("index", None, (named(path), literal(key)))


def exported(name: str) -> Expr:
    """How a task's module gets a `let` or a draw from that of a shared model."""
    return entry_of("model.names", name)


def call(function: str, *arguments: Expr, source: Node | None = None) -> Expr:
    return Expr("call", None, (named(function), *arguments), source)


def field(keyword: str | None, value: Expr, key: str | None, is_needed: bool = False) -> Expr:
    return Expr("field", Field(keyword, key, is_needed), (value,))


def construct(function: Expr, source: Node, /, *arguments: Expr, **keywords: Expr | None) -> Expr:
    """A call that reports the faults of all its arguments, and fails if one of them does."""
    fields = [field(None, value, None) for value in arguments]
    fields += [field(keyword, value, None) for keyword, value in keywords.items() if value]
    return Expr("construct", False, (function, *fields), source)


def record(
    name: str,
    source: Node,
    keys: Mapping[str, Lowering],
    first: Iterable[Expr] = (),
    required: Collection[str] = (),
) -> Expr:
    """`name(key=...)` for each of `keys` that `source` has. It is made even if a field fails."""
    fields = list(first)
    for key, lowered in keys.items():
        if (node := source.get(key)) or key in required:
            keyword = "name" if key == "as" else key  # Python reserves `as`
            fields.append(field(keyword, lowered(node) if node else BROKEN, key))
    return Expr("construct", True, (named(name), *fields), source)


def mapping(source: Node, pairs: Iterable[tuple[str, Expr]], allows_none: bool = False) -> Expr:
    made = (Expr("pair", None, (literal(name), value), source) for name, value in pairs)
    return Expr("mapping", allows_none, tuple(made), source)


def by_name(source: Node, each: Lowering, allows_none: bool = False) -> Expr:
    pairs = ((normalised(key), each(node)) for key, node in source.value.items())
    return mapping(source, pairs, allows_none)


def lazily(value: Expr, argument: str | None = None) -> Expr:
    return Expr("lambda", argument, (value,), value.source)
