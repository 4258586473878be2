"""An expression as a paper would print it."""

import re
from collections.abc import Sequence

from qenvs.expressions.functions import FUNCTIONS
from qenvs_gen.syntax.tree import Expr

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi "
    "psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_MEMBERS = {"a": "a", "adag": r"a^\dagger", "n": r"\hat{n}", "jp": "J^+", "jm": "J^-"}
_MEMBERS |= {axis: rf"\sigma^{axis}" for axis in "xyz"}
_MEMBERS |= {f"j{axis}": f"J^{axis}" for axis in "xyz"}
_SIGNS = {"==": "=", "!=": r"\ne", "<": r"\lt", ">": r"\gt", "<=": r"\le", ">=": r"\ge"}
_SIGNS |= {"is": "=", "is not": r"\ne", "+": "+", "-": "-"}
_LOOSE = ("sum", "compare", "logic", "unary")
_LINE = 150  # characters of TeX, after which a sum goes on in a new line


def aligned(name: str, expr: Expr) -> str:
    """`name` = `expr`, with a long sum broken into lines."""
    lines = [""]
    for term in _terms(expr) if expr.form == "sum" else [typeset(expr)]:
        if lines[-1] and len(lines[-1] + term) > _LINE:
            lines.append("")
        lines[-1] += f" {term}"
    if len(lines) == 1:
        return f"{name} ={lines[0]}"
    return rf"\begin{{aligned}} {name} = {{}} &" + " \\\\\n&".join(lines) + r" \end{aligned}"


def typeset(expr: Expr) -> str:
    parts = expr.children
    match expr.form:
        case "literal":
            return _literal(expr.value)
        case "name":
            return _name(expr.value)
        case "sum":
            return " ".join(_terms(expr))
        case "product":
            return _product(expr)
        case "power":
            base = typeset(parts[0])
            is_simple = parts[0].form in ("name", "literal") and not {" ", "^"} & set(base)
            return f"{base if is_simple else _bracketed(base)}^{{{typeset(parts[1])}}}"
        case "unary":
            return (r"\neg " if expr.value == "not" else expr.value) + factor(parts[0])
        case "compare":
            pairs = zip(expr.value, parts[1:], strict=True)
            return _side(parts[0]) + "".join(f" {_SIGNS[s]} {_side(p)}" for s, p in pairs)
        case "logic":
            inner = (factor(p) if p.form == "logic" else typeset(p) for p in parts)
            return rf" \text{{ {expr.value} }} ".join(inner)
        case "if":
            return rf"\begin{{cases}} {_cases(expr)} \end{{cases}}"
        case "member" if parts[0] == Expr("name", "previous"):
            return rf"\mathrm{{previous}}\left({_name(expr.value)}\right)"
        case "member" if parts[0] == Expr("name", "gates") or expr.value not in _MEMBERS:
            return rf"\mathrm{{{_plain(expr.value)}}}"
        case "member":
            return f"{_MEMBERS[expr.value]}_{{{_system(parts[0])}}}"
        case "index":
            return f"{factor(parts[0])}[{typeset(parts[1])}]"
        case "call":
            return _call(parts[0], parts[1:])
        case "comprehension":
            return rf"\left[{typeset(parts[0])} : {', '.join(map(typeset, parts[1:]))}\right]"
        case "for":
            return rf"{_name(expr.value)} \in {typeset(parts[0])}"
        case "filter":
            return typeset(parts[0])
    return rf"\left[{_listed(parts)}\right]"


def factor(expr: Expr) -> str:
    """In brackets, if it would not hold together in a product."""
    is_signed = expr.form == "product" and typeset(expr)[0] in "+-"
    is_loose = is_signed or expr.form in _LOOSE or _function(expr) in ("plus_hc", "sum", "prod")
    return _bracketed(typeset(expr)) if is_loose else typeset(expr)


def head(text: str) -> str:
    """Of a `let`: a name, or a function with its arguments."""
    return re.sub(r"\w+", lambda word: _name(word[0]), text)


def over(operator: str, clauses: Sequence[Expr]) -> str:
    """The sign of a sum or product, with its range."""
    source = clauses[0].children[0]
    if len(clauses) == 1 and _function(source) == "range" and len(source.children) <= 3:
        first, end = [Expr("literal", 0), *source.children[1:]][-2:]
        ending = re.fullmatch(r"(.* [-+] |)(\d+)", typeset(end))
        if ending is None:
            last = f"{typeset(end)} - 1"
        elif ending[1]:
            offset = int(ending[1][-2] + ending[2]) - 1
            shift = f" {'-' if offset < 0 else '+'} {abs(offset)}" if offset else ""
            last = ending[1][:-3] + shift
        else:
            last = str(int(ending[2]) - 1)
        return rf"\{operator}_{{{_name(clauses[0].value)} = {typeset(first)}}}^{{{last}}}"
    return rf"\{operator}_{{{', '.join(map(typeset, clauses))}}}"


def _cases(expr: Expr) -> str:
    if expr.form != "if":
        return rf"{typeset(expr)} & \text{{otherwise}}"
    condition, value, otherwise = expr.children
    return rf"{typeset(value)} & \text{{if }} {typeset(condition)} \\ {_cases(otherwise)}"


def _side(expr: Expr) -> str:
    is_condition = expr.form in ("compare", "logic") or expr.value == "not"
    return _bracketed(typeset(expr)) if is_condition else typeset(expr)


def _terms(expr: Expr) -> list[str]:
    def term(sign: str, part: Expr) -> str:
        # Unbracketed, "+ h.c." would seem to take in the terms before it.
        is_loose = _function(part) == "plus_hc" or (
            part.form in _LOOSE and (sign or part.form != "unary")
        )
        return f"{sign} {factor(part) if is_loose else typeset(part)}".lstrip()

    return list(map(term, ["", *expr.value], expr.children))


def _product(expr: Expr) -> str:
    first = expr.children[0]
    done, last = "", typeset(first) if first.form == "unary" else factor(first)
    for sign, part in zip(expr.value, expr.children[1:], strict=True):
        if sign == "/":
            last = rf"\frac{{{last}}}{{{typeset(part)}}}"
        elif sign == "*":
            is_number = re.match(r"(\\frac\{)*\d", factor(part))
            done += last + (r" \cdot " if is_number else r" \, ")
            last = factor(part)
        elif sign == "%":
            done, last = "", _bracketed(rf"{done}{last} \bmod {factor(part)}")
        else:
            done, last = "", rf"\left\lfloor {done}{last} / {factor(part)} \right\rfloor"
    return done + last


def _call(function: Expr, arguments: Sequence[Expr]) -> str:
    inner, name = _listed(arguments), function.value
    if function.form == "member":
        system, ends = _system(function.children[0]), [typeset(a) for a in arguments] or [""]
        if name in ("proj", "op"):
            return rf"|{ends[0]}\rangle\langle {ends[-1]}|_{{{system}}}"
        if name == "ket":
            return rf"|{inner}\rangle_{{{system}}}"
        return rf"\mathrm{{{name}}}_{{{system}}}({inner})"
    if (row := FUNCTIONS.get(name)) and row.latex and len(arguments) == row.arity:
        return row.latex.replace("#", inner)
    if function.form == "name" and len(arguments) == 1:
        (only,) = arguments
        if name in ("sum", "prod") and only.form == "comprehension":
            return f"{over(name, only.children[1:])} {factor(only.children[0])}"
        forms = {
            "stabilized": rf"\left|P = +1 \text{{ for all }} P \in {_union(only)}\right\rangle",
            "dag": rf"{_bracketed(inner)}^\dagger",
            "plus_hc": rf"{inner} + \mathrm{{h.c.}}",
            "expm": rf"\exp{_bracketed(inner)}",
        }
        if name in forms:
            return forms[name]
    if name == "ket":
        return rf"|{inner}\rangle"
    if name == "tensor":
        return _bracketed(r" \otimes ".join(map(factor, arguments)))
    return (rf"\{name}" if name in ("min", "max") else typeset(function)) + _bracketed(inner)


def _union(lists: Expr) -> str:
    is_joined = lists.form == "sum" and set(lists.value) == {"+"}
    return r" \cup ".join(map(typeset, lists.children if is_joined else [lists]))


def _function(expr: Expr) -> str | None:
    is_named = expr.form == "call" and expr.children[0].form == "name"
    return expr.children[0].value if is_named else None


def _system(expr: Expr) -> str:
    if expr.form == "index":
        return f"{_system(expr.children[0])}, {typeset(expr.children[1])}"
    return rf"\mathrm{{{_plain(expr.value)}}}" if expr.form == "name" else typeset(expr)


def _name(name: str) -> str:
    split = re.fullmatch(r"([^\W\d_]+)_?(\w*)", name)
    if split is None or (len(split[1]) > 1 and split[1] not in _GREEK.split()):
        return rf"\mathrm{{{_plain(name)}}}"
    letter = split[1] if len(split[1]) == 1 else rf"\{split[1]}"
    index = rf"\{split[2]}" if split[2] in _GREEK.split() else rf"\mathrm{{{_plain(split[2])}}}"
    return f"{letter}_{{{index}}}" if split[2] else letter


def _literal(value: object) -> str:
    if isinstance(value, str | bool | None):
        return rf"\mathrm{{{_plain(str(value))}}}"
    if isinstance(value, complex):
        return "i" if value == 1j else f"{_literal(value.imag)} i"
    digits, _, power = (f"{value:.12g}" if isinstance(value, float) else str(value)).partition("e")
    mantissa = "" if digits == "1" else rf"{digits} \cdot "
    return f"{mantissa}10^{{{int(power)}}}" if power else digits


def _plain(text: str) -> str:
    """A level's name is any text, and must not become a command."""
    return re.sub(r"[^\w+.,-]", "?", text).replace("_", r"\_")


def _listed(parts: Sequence[Expr]) -> str:
    return ", ".join(map(typeset, parts))


def _bracketed(text: str) -> str:
    return rf"\left({text}\right)"
