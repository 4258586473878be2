"""Writing a checked expression as Python, broken into lines where a person would break it."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import replace

from qenvs_gen.syntax.tree import Expr

WIDTH = 100
_BINDING = {"lambda": 0, "if": 1, "or": 2, "and": 3, "not": 4, "compare": 5, "sum": 6}
_BINDING |= {"product": 7, "unary": 8, "power": 9}
_TIGHTEST = 10
_BRACKETS = {"list": "[]", "entries": "[]", "mapping": "{}"}
_CONSUMERS = {"sum", "prod", "min", "max"}  # they take a generator, without the list's brackets


def literal(value: object) -> str:
    """The one way that a spec's number or text gets into code."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if value.isprintable() else ascii(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} has no literal.")
    if not isinstance(value, bool | int | float | complex | None):
        raise TypeError(f"{value!r} has no literal.")
    return repr(value)


def python(expr: Expr, indent: int = 0, used: int = 0) -> str:
    """`expr` as it goes on a line that is indented by `indent` and holds `used` more columns."""
    return _wrapped(_waiting(expr), indent, used, in_brackets=False)


def flat(expr: Expr, at_least: int = 0) -> str:
    """On one line, in brackets if it binds less tightly than `at_least`."""
    if _binding(expr) < at_least:
        return f"({flat(expr)})"
    parts = expr.children
    match expr.form:
        case "literal":
            return literal(expr.value)
        case "name" | "library":
            return expr.value
        case "unary":
            sign = "not " if expr.value == "not" else expr.value
            return sign + flat(parts[0], _binding(expr) + 1)
        case "power":
            base, exponent = flat(parts[0], _TIGHTEST), flat(parts[1], _BINDING["unary"])
            return f"{base}**{exponent}" if " " not in base + exponent else f"{base} ** {exponent}"
        case "member":
            owner = flat(parts[0], _TIGHTEST)
            return f"({owner}).{expr.value}" if owner.isdigit() else f"{owner}.{expr.value}"
        case "index":
            return f"{flat(parts[0], _TIGHTEST)}[{flat(parts[1])}]"
        case "lambda" | "field":
            return _lead(expr) + flat(parts[0])
        case "pair" | "entry":
            count = 2 if expr.form == "pair" else 1
            once, loop = ": ".join(map(flat, parts[:count])), " ".join(map(flat, parts[count:]))
            if not loop:
                return once
            return f"**{{{once} {loop}}}" if expr.form == "pair" else f"*({once} {loop})"
        case "format":
            return _formatted(parts)
        case "for":
            return f"for {expr.value} in {flat(parts[0], _BINDING['or'])}"
        case "filter":
            return f"if {flat(parts[0], _BINDING['or'])}"
    if expr.form in _BINDING or expr.form == "logic":
        return " ".join(lead + flat(part, tightness) for lead, part, tightness in _operands(expr))
    opening, entries, separator, closing = _bracketed(expr)
    return opening + f"{separator} ".join(map(flat, entries)) + closing


def _wrapped(expr: Expr, indent: int, used: int, in_brackets: bool, at_least: int = 0) -> str:
    line = flat(expr, at_least)
    if indent + used + len(line) < WIDTH:
        return line
    if expr.form == "literal" and isinstance(expr.value, tuple):
        expr = Expr("list", None, tuple(Expr("literal", entry) for entry in expr.value))
    if expr.form in ("lambda", "field") or _is_single(expr):
        lead = _lead(expr)
        return lead + _wrapped(expr.children[-1], indent, used + len(lead), False)
    inner, outer = "\n" + " " * (indent + 4), "\n" + " " * indent
    if expr.form in ("sum", "product", "logic", "if"):
        if not in_brackets or _binding(expr) < at_least:
            return f"({inner}{_wrapped(expr, indent + 4, 0, True)}{outer})"
        return outer.join(
            lead + _wrapped(part, indent, len(lead), False, tightness)
            for lead, part, tightness in _operands(expr)
        )
    if expr.form not in ("call", "construct", "comprehension", *_BRACKETS):
        return line
    opening, entries, separator, closing = _bracketed(expr)
    lines = [_wrapped(entry, indent + 4, 0, len(entries) == 1) for entry in entries]
    last = separator if len(entries) > 1 or expr.form in ("construct", *_BRACKETS) else ""
    return opening + inner + (separator + inner).join(lines) + last + outer + closing


def _is_single(expr: Expr) -> bool:
    """An entry or a pair without a loop."""
    return (expr.form, len(expr.children)) in (("entry", 1), ("pair", 2))


def _lead(expr: Expr) -> str:
    """What stands before its last child."""
    if expr.form == "field" and expr.value.keyword:
        return f"{expr.value.keyword}="
    if expr.form == "pair":
        return f"{flat(expr.children[0])}: "
    if expr.form == "lambda":
        return f"lambda {expr.value}: " if expr.value else "lambda: "
    return ""


def _formatted(parts: tuple[Expr, ...]) -> str:
    is_text = [part.form == "literal" and isinstance(part.value, str) for part in parts]
    pattern = "".join(p.value if text else "{}" for p, text in zip(parts, is_text, strict=True))
    holes = [flat(part) for part, text in zip(parts, is_text, strict=True) if not text]
    if all(re.fullmatch(r"[\w +*/%()\[\],.-]+", hole) for hole in holes):
        return "f" + literal(pattern.format(*(f"{{{hole}}}" for hole in holes)))
    return f"{literal(pattern)}.format({', '.join(holes)})"


def _binding(expr: Expr) -> int:
    is_word = expr.form == "logic" or (expr.form == "unary" and expr.value == "not")
    return _BINDING.get(expr.value if is_word else expr.form, _TIGHTEST)


def _operands(expr: Expr) -> list[tuple[str, Expr, int]]:
    """Each operand, with the sign before it and how tightly it must bind."""
    own = _binding(expr)
    if expr.form == "if":
        condition, value, alternative = expr.children
        return [("", value, own + 1), ("if ", condition, own + 1), ("else ", alternative, own)]
    signs = [expr.value] * (len(expr.children) - 1) if expr.form == "logic" else expr.value
    leads = ["", *(f"{sign} " for sign in signs)]
    return [(lead, child, own + 1) for lead, child in zip(leads, expr.children, strict=True)]


def _bracketed(expr: Expr) -> tuple[str, tuple[Expr, ...], str, str]:
    if expr.form == "comprehension":
        return "[", expr.children, "", "]"
    if expr.form in _BRACKETS:
        return _BRACKETS[expr.form][0], expr.children, ",", _BRACKETS[expr.form][1]
    function, *arguments = expr.children
    opening = f"{flat(function, _TIGHTEST)}("
    takes_generator = function.form == "library" and function.value in _CONSUMERS
    if takes_generator and [argument.form for argument in arguments] == ["comprehension"]:
        return opening, arguments[0].children, "", ")"
    return opening, tuple(arguments), ",", ")"


def _waiting(expr: Expr) -> Expr:
    """Python's `if`, `and`, `or`, `not` and index cannot wait for a deferred value; calls can."""
    parts = tuple(map(_waiting, expr.children))

    def call(function: str, first: Expr, *later: Expr) -> Expr:
        lambdas = (Expr("lambda", None, (part,)) for part in later)
        return Expr("call", None, (Expr("library", function), first, *lambdas), varies=True)

    if expr.form == "index" and expr.value:
        return Expr("call", None, (Expr("library", "pick"), *parts), varies=True)
    if expr.form == "if" and parts[0].varies:
        return call("where", *parts)
    if expr.form == "unary" and expr.value == "not" and expr.varies:
        return call("negation", parts[0])
    if expr.form == "compare" and len(parts) > 2 and any(part.varies for part in parts):
        pairs = [
            Expr("compare", (s,), parts[k : k + 2], varies=True) for k, s in enumerate(expr.value)
        ]
        expr, parts = Expr("logic", "and"), tuple(pairs)
    if expr.form == "logic" and any(part.varies for part in parts[:-1]):
        return _folded(parts, lambda a, b: call("both" if expr.value == "and" else "either", a, b))
    return replace(expr, children=parts)


def _folded(parts: tuple[Expr, ...], join: Callable[[Expr, Expr], Expr]) -> Expr:
    """Joined as a balanced tree, so that a long condition doesn't nest deeply."""
    if (middle := len(parts) // 2) == 0:
        return parts[0]
    return join(_folded(parts[:middle], join), _folded(parts[middle:], join))
