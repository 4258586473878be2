"""Resolving an expression's names and checking its types, in every branch.

Arrays, and types that depend on a function's arguments, are left to the evaluation.
"""

from collections.abc import Callable
from dataclasses import replace

from qenvs import language
from qenvs.expressions.functions import FUNCTIONS
from qenvs.operators.systems import COMMON_MEMBERS, LEVELS_MEMBERS, SPIN_MEMBERS
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis.scope import OF_OPERATORS_TOO, Meaning, Scope
from qenvs_gen.syntax.diagnostics import Diagnostic
from qenvs_gen.syntax.tree import BROKEN, Expr

Checked = tuple[Expr, Meaning]
Lookup = Callable[[str, bool], Meaning | None]  # of a name, and whether it is being called
_ANY = Meaning("")
_METHODS = {
    "proj": Meaning("", "function", arity=(1, 1), result="operator"),
    "op": Meaning("", "function", arity=(2, 2), result="operator"),
    "ket": Meaning("", "function", arity=(1, 1), result="ket"),
    "coherent": Meaning("", "function", arity=(1, 1), result="ket"),
    "thermal": Meaning("", "function", arity=(1, 1), result="operator"),
}
_MEMBERS = {
    "levels": LEVELS_MEMBERS + COMMON_MEMBERS,
    "spin": SPIN_MEMBERS + COMMON_MEMBERS,
    "levels array": ("ket", "coherent", "thermal"),
    "spin array": ("ket", "coherent", "thermal"),
    "gates": tuple(vars(language.gates)),
    "any": LEVELS_MEMBERS + SPIN_MEMBERS + COMMON_MEMBERS,
}
_WORDS = {"any": "this value", "operator": "an operator", "text": "text", "gates": "`gates`"}
_WORDS |= dict.fromkeys(["levels", "spin"], "a system")
_WORDS |= dict.fromkeys(["levels array", "spin array"], "an array of systems")
_ARITHMETIC = {"number", "operator", "ket", "list", "any"}


def nothing(name: str, is_called: bool) -> None:
    """The lookup of a place that makes no names on demand."""


class Checker:
    """`lookup` may supply names that are made on demand; it returns None for the rest."""

    def __init__(self, faults: list[Diagnostic], lookup: Lookup = nothing) -> None:
        self.faults, self.lookup = faults, lookup

    def check(self, expr: Expr, scope: Scope) -> Checked:
        if expr.form == "name":
            return self._name(expr, scope)
        if expr.form == "comprehension":
            clauses, inner = self.clauses(expr.children[1:], scope)
            element = self.value(expr.children[0], inner)[0]
            return _rebuilt(expr, [element, *clauses]), Meaning("", "list")
        if expr.form == "member" and (made := self._previous(expr, scope)):
            return made
        if expr.form == "call" and (clash := _parameter_for_a_level(expr, scope)):
            remedy = f"The level goes in quotes: '{clash.value}'."
            return self._refuse(clash, f"`{clash.value}` is a parameter here. {remedy}")
        parts = [
            (self._callee if place == 0 and expr.form == "call" else self.value)(child, scope)
            for place, child in enumerate(expr.children)
        ]
        result = _rebuilt(expr, [child for child, _ in parts])
        if result.form == "broken":
            return BROKEN, _ANY
        meaning = self._meaning(expr, [meaning for _, meaning in parts])
        if isinstance(meaning, str):
            return self._refuse(expr, meaning)
        if expr.form == "index" and result.children[1].varies and meaning.kind == "any":
            result = replace(result, value="pick")
        is_structural = expr.form == "compare" and any(
            child.form == "literal" and isinstance(child.value, str | None)
            for child in expr.children
        )
        return replace(result, varies=result.varies and not is_structural), meaning

    def value(self, expr: Expr, scope: Scope) -> Checked:
        """As `check`, where a function that is not called would be a mistake."""
        checked, meaning = self.check(expr, scope)
        if meaning.kind == "function":
            return self._refuse(expr, f"`{expr.value}` is a function; call it: {expr.value}(...).")
        return checked, meaning

    def clauses(self, clauses: tuple[Expr, ...], scope: Scope) -> tuple[tuple[Expr, ...], Scope]:
        checked = []
        for clause in clauses:
            source = self.value(clause.children[0], scope)[0]
            made = _rebuilt(clause, [source])
            if clause.form == "for":
                variable = scope.local_variable(clause.value)
                made = replace(made, value=variable)
                scope = scope.adding({clause.value: Meaning(variable, varies=source.varies)})
            checked.append(made)
        return tuple(checked), scope

    def _callee(self, expr: Expr, scope: Scope) -> Checked:
        return self._name(expr, scope, True) if expr.form == "name" else self.check(expr, scope)

    def _name(self, expr: Expr, scope: Scope, is_called: bool = False) -> Checked:
        meaning = scope.names.get(expr.value)
        # What is made on demand hides the module's names, but not a loop's or a function's.
        if meaning is None or meaning.at is not None or meaning.is_library:
            meaning = self.lookup(expr.value, is_called) or meaning
        if meaning is None and (channel := scope.member(expr.value)):
            family = self._name(replace(expr, value=channel[0]), scope)[0]
            parts = (family, Expr("literal", channel[1]))
            entry = replace(expr, form="index", value=None, children=parts, varies=True)
            return entry, Meaning("", "number")
        if meaning is None:
            return self._refuse(expr, scope.why_unknown(expr.value))
        owner, _, member = meaning.variable.partition(".")
        if member:
            inner = (Expr("name", owner),)
            return replace(expr, form="member", value=member, children=inner), meaning
        resolved = replace(expr, value=meaning.variable, varies=meaning.varies)
        return replace(resolved, form="library") if meaning.is_library else resolved, meaning

    def _previous(self, expr: Expr, scope: Scope) -> Checked | None:
        owner = expr.children[0]
        if (owner.form, owner.value) != ("name", "previous") or "previous" in scope.names:
            return None
        known = [name.removeprefix("previous.") for name in scope.names if "previous." in name]
        named = replace(owner, value=f"previous.{expr.value}")
        is_known = expr.value in known or scope.member(named.value)
        if known and not is_known and not self.lookup(named.value, False):
            hint = suggestion(expr.value, known, "The controls are")
            rule = scope.elsewhere["previous"]
            return self._refuse(expr, f"There is no control `{expr.value}`. {hint} {rule}")
        return self._name(named, scope) if known else None

    def _meaning(self, expr: Expr, parts: list[Meaning]) -> Meaning | str:
        """What `expr` is, or why it is nothing."""
        kinds = [part.kind for part in parts]
        match expr.form:
            case "literal":
                return Meaning("", "text" if isinstance(expr.value, str) else "number")
            case "list":
                return Meaning("", "list")
            case "sum" | "product" | "power" | "unary":
                return _arithmetic(expr, kinds)
            case "compare" if {"operator", "ket"} & set(kinds):
                return "Only numbers and text can be compared, not operators or states."
            case "compare":
                return _ANY if "any" in kinds else Meaning("", "number")
            case "if":
                return Meaning("", kinds[1]) if kinds[1] == kinds[2] else _ANY
            case "call":
                return _called(expr, parts[0], kinds[1:])
            case "member":
                return _member(expr, kinds[0])
            case "index" if kinds[0].endswith(" array"):
                return Meaning("", "levels" if kinds[0] == "levels array" else "spin")
            case "index" if kinds[0] not in ("list", "any"):
                found = _words(kinds[0])
                return f"Only lists and systems with a `count` take an index, not {found}."
        return _ANY

    def _refuse(self, expr: Expr, message: str) -> Checked:
        self.faults.append(Diagnostic(expr.at, message))
        return BROKEN, _ANY


def _rebuilt(expr: Expr, children: list[Expr]) -> Expr:
    if expr.form == "broken" or any(child.form == "broken" for child in children):
        return BROKEN
    return replace(expr, children=tuple(children), varies=any(c.varies for c in children))


def _parameter_for_a_level(call: Expr, scope: Scope) -> Expr | None:
    """With levels [g, e] and a coupling g = 1, ket(g) would silently be the level e."""
    callee, *arguments = call.children
    if callee.form not in ("name", "member") or callee.value not in ("ket", "proj", "op"):
        return None
    for argument in arguments:
        for level in argument.children if argument.form == "list" else [argument]:
            is_word = level.form == "name" and level.value in scope.words
            if is_word and scope.names.get(level.value, _ANY).is_real_parameter:
                return level
    return None


def _arithmetic(expr: Expr, kinds: list) -> Meaning | str:
    for kind in kinds:
        if kind not in _ARITHMETIC:
            hint = " Use one of its operators, such as q.n." if kind != "text" else ""
            return f"Cannot calculate with {_words(kind)}.{hint}"
    if expr.form == "sum" and {"ket", "operator"} <= set(kinds):
        return "Cannot add a ket and an operator. dm(ket) makes an operator of a ket."
    if "any" in kinds or "list" in kinds:
        return _ANY
    return Meaning("", "ket" if "ket" in kinds else "operator" if "operator" in kinds else "number")


def _called(expr: Expr, function: Meaning, kinds: list) -> Meaning | str:
    callee, count = expr.children[0], len(expr.children) - 1
    name = f"`{callee.value}`" if callee.form in ("name", "member") else "This"
    if function.kind != "function":
        return f"{name} is not a function. Remove the brackets, or write a product with *."
    least, most = function.arity
    if not least <= count <= most:
        side, limit = ("at least ", least) if count < least else ("at most ", most)
        wanted = f"{'' if least == most else side}{limit} argument{'' if limit == 1 else 's'}"
        return f"{name} takes {wanted}, not {count}."
    if function.is_library and function.variable in OF_OPERATORS_TOO:
        return Meaning("", kinds[0] if kinds[0] in ("operator", "any") else "number")
    acts_on_entries = function.is_library and function.variable in (*FUNCTIONS, "min", "max")
    return _ANY if acts_on_entries and "any" in kinds else Meaning("", function.result)


def _member(expr: Expr, kind: str) -> Meaning | str:
    missing = f"There is no `.{expr.value}` on {_words(kind)}."
    if expr.value == "dag" and (kind == "any" or kind not in _MEMBERS):
        return f"{missing} Write the adjoint as dag(A)."
    if kind not in _MEMBERS:
        return f"{missing} Only systems have members."
    if expr.value not in _MEMBERS[kind] and kind.endswith(" array"):
        return f"{missing} Pick one member, as in {expr.children[0].value}[0].{expr.value}."
    if expr.value not in _MEMBERS[kind]:
        return f"{missing} {suggestion(expr.value, _MEMBERS[kind], 'It has')}"
    return _METHODS.get(expr.value, Meaning("", "operator"))


def _words(kind: str) -> str:
    return _WORDS.get(kind, f"a {kind}")
