"""What models and tasks both hold: parameters, definitions and observables."""

import graphlib
import keyword
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from qenvs.definition.parameters import SETTINGS
from qenvs.registration.factory import TaskArguments
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.checker import Checker
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.diagnostics import Diagnostic, Position, SpecError
from qenvs_gen.syntax.parser import parse, parse_loop
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import BROKEN, Expr

_OF_THE_LANGUAGE = {"t", "pi", *SETTINGS}
_OF_MAKE = {"task_id", *TaskArguments.__annotations__} - _OF_THE_LANGUAGE
_TYPES: dict[str, Any] = {"float": "real", "int": "integer", "bool": "flag"}
_FLAG_WORDS = {"yes": True, "on": True, "no": False, "off": False}


def normalised(name: str) -> str:
    """As Python's parser spells it inside expressions: µ becomes μ."""
    return unicodedata.normalize("NFKC", name.strip())


class Resolver:
    """Collects the faults of one file while its parts are resolved."""

    def __init__(self, faults: list[Diagnostic]) -> None:
        self.faults = faults
        self.checker = Checker(faults)
        self.declared: dict[str, Position] = {}

    def refuse(self, at: Position, message: str) -> None:
        self.faults.append(Diagnostic(at, message))

    def parsed(self, source: Node | None) -> Expr:
        try:
            return parse(source) if source else BROKEN
        except SpecError as error:
            self.faults += error.diagnostics
            return BROKEN

    def expression(self, source: Node | None, scope: Scope) -> Expr:
        return self.checker.value(self.parsed(source), scope)[0]

    def optional(self, source: Node | None, scope: Scope) -> Expr | None:
        return None if source is None else self.expression(source, scope)

    def named(self, entries: Iterable[tuple[str, Node]], scope: Scope) -> ir.Named:
        return tuple((normalised(name), self.expression(node, scope)) for name, node in entries)

    def loop(self, entry: Node, scope: Scope) -> tuple[ir.Loop, Scope | None]:
        """The clauses under `for`, and the scope inside them if they can be read."""
        source = entry.get("for")
        try:
            return self.checker.clauses(parse_loop(source) if source else (), scope)
        except SpecError as error:
            self.faults += error.diagnostics
            return (BROKEN,), None

    def identifier(self, text: str, at: Position) -> str:
        name = normalised(text)
        if keyword.iskeyword(name):
            self.refuse(
                at, f"`{name}` is reserved in Python. Choose another name, such as {name}_."
            )
        elif not name.isidentifier():
            self.refuse(
                at, f"`{name}` is not a name. Use letters, digits and _, with a letter first."
            )
        return name

    def declare(self, text: str, at: Position, scope: Scope, **meaning: Any) -> tuple[str, Meaning]:
        name = self.identifier(text, at)
        if name in _OF_THE_LANGUAGE:
            self.refuse(at, f"`{name}` already has a meaning in the language. Choose another name.")
        elif name in self.declared:
            self.refuse(at, f"`{name}` is already declared at {self.declared[name]}. Rename one.")
        self.declared[name] = at
        return name, Meaning(scope.new_variable(name), at=at, **meaning)

    def parameters(self, owner: Node, scope: Scope) -> tuple[tuple[ir.Parameter, ...], Scope]:
        later = [normalised(name) for name, _ in owner.items("parameters")]
        made = []
        for text, node in owner.items("parameters"):
            visible = scope.explaining(later, "A parameter sees only the parameters before it.")
            name, meaning = self.declare(text, node.key_at, scope)
            made.append(self._parameter(name, meaning.variable, node, visible))
            kind: Any = "text" if made[-1].choices else "number"
            varies = "spread" in dict(made[-1].bounds)
            is_real = made[-1].type == "real"
            meaning = replace(meaning, kind=kind, varies=varies, is_real_parameter=is_real)
            scope = scope.adding({name: meaning}).quoting(made[-1].choices)
        return tuple(made), scope

    def parameter_value(self, kind: str, choices: Sequence[str], node: Node, scope: Scope) -> Expr:
        """A default or an argument: a choice and a flag are written as bare words."""
        if node.text in choices:
            return Expr("literal", node.text, source=node)
        if kind == "flag" and node.text.lower() in _FLAG_WORDS and node.text not in scope.names:
            return Expr("literal", _FLAG_WORDS[node.text.lower()], source=node)
        is_word = node.text.isidentifier() and node.to_json() is not None and node.text != "None"
        if choices and is_word and normalised(node.text) not in scope.names:
            hint = suggestion(node.text, choices, "The choices are")
            self.refuse(node.position_of(0), f"`{node.text}` is not one of the choices. {hint}")
            return BROKEN
        return self.expression(node, scope)

    def let_names(
        self, owner: Node, scope: Scope
    ) -> list[tuple[str, Meaning, list[str] | None, Node]]:
        """Declared ahead of their values, so that sizes and timing can refer to them."""
        heads: list[tuple[str, Meaning, list[str] | None, Node]] = []
        for key, node in owner.items("let"):
            function = re.fullmatch(r"\s*([^()]*?)\s*\(([^()]*)\)\s*", key)
            if function is None:
                heads.append((*self.declare(key, node.key_at, scope, varies=True), None, node))
                continue
            listed = function[2].split(",") if function[2].strip() else []
            arguments = [self.identifier(text, node.key_at) for text in listed]
            if len(set(arguments)) < len(arguments):
                self.refuse(node.key_at, "This function names an argument twice. Rename one.")
            details = {"kind": "function", "arity": (len(arguments),) * 2, "varies": True}
            heads.append(
                (*self.declare(function[1], node.key_at, scope, **details), arguments, node)
            )
        return heads

    def lets(self, heads: list[Any], scope: Scope) -> tuple[list[ir.Let], Scope]:
        made, later = [], [name for name, *_ in heads]
        inner = scope.explaining(later, "A `let` sees only what stands before it, and not itself.")
        for name, meaning, arguments, node in heads:
            local, variables = inner, []
            for argument in arguments or ():
                variables.append(local.local_variable(argument))
                local = local.adding({argument: Meaning(variables[-1], varies=True)})
            value, result = self.checker.value(self.parsed(node), local)
            if arguments is None:
                meaning = replace(meaning, kind=result.kind, varies=value.varies)
            else:
                outside = [p for p in value.walk() if p.form == "name" and p.value not in variables]
                meaning = replace(
                    meaning, result=result.kind, varies=any(p.varies for p in outside)
                )
            made.append(
                ir.Let(
                    name, meaning.variable, None if arguments is None else tuple(variables), value
                )
            )
            inner = inner.adding({name: meaning})
        return made, replace(inner, elsewhere=scope.elsewhere)

    def observables(self, owner: Node, key: str, scope: Scope) -> tuple[ir.Observable, ...]:
        made = []
        for text, node in owner.items(key):
            loop, inner = self.loop(node, scope)
            source = node.get("operator") or node
            operator = self.expression(source, inner) if inner else BROKEN
            parts: list[Any] = re.split(r"\{([^{}]*)\}", normalised(text))
            if not re.fullmatch(r"[\w+-]+", "0".join(parts[::2])):
                self.refuse(node.key_at, f"`{text}` is not a name. Use letters, digits and _.")
            if bool(loop) != (len(parts) > 1):
                self.refuse(
                    node.key_at, "A family needs both `for: k in range(n)` and {k} in its name."
                )
                inner = None
            for place in range(1, len(parts), 2):
                hole = Node(parts[place], node.key_at, node.key_at, raw=node.key_at.text)
                parts[place] = self.expression(hole, inner) if inner else BROKEN
            made.append(
                ir.Observable(tuple(part for part in parts if part != ""), loop, operator, node)
            )
        return tuple(made)

    def ordered(self, steps: Sequence[ir.Step], source: Node) -> tuple[ir.Step, ...]:
        """In the given order, except that each step comes after those that it uses."""
        owners = {variable: k for k, step in enumerate(steps) for variable in _defines(step)}
        needs = {
            k: sorted({owners[v] for v in _uses(step) if v in owners})
            for k, step in enumerate(steps)
        }
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            cycle = [getattr(steps[k], "name", "systems") for k in reversed(error.args[1])]
            place = source.get(next((name for name in cycle if source.get(name)), "")) or source
            self.refuse(
                place.at, f"These depend on each other: {' → '.join(cycle)}. Fix one of them."
            )
            return ()
        order: dict[int, None] = {}
        pending = list(reversed(needs))
        while pending:
            waiting = [k for k in needs[pending[-1]] if k not in order]
            if waiting:
                pending += reversed(waiting)
            else:
                order[pending.pop()] = None
        return tuple(steps[k] for k in order)

    def _parameter(self, name: str, variable: str, node: Node, scope: Scope) -> ir.Parameter:
        if name in _OF_MAKE:
            self.refuse(node.key_at, f"`make` has its own argument `{name}`. Choose another name.")
        default = node.get("default") or node
        choices = tuple(choice.text for choice in node.entries("choices"))
        implied = "bool" if isinstance(default.to_json(), bool) else "float"
        kind: Any = "choice" if choices else _TYPES[node.text_of("type") or implied]
        allowed = {"real": ("min", "max", "above", "spread"), "integer": ("min", "max", "above")}
        bounds = []
        for key in ("min", "max", "above", "spread", *(["type"] if choices else [])):
            if (entry := node.get(key)) and key not in allowed.get(kind, ()):
                what = "A size" if kind == "integer" else f"A {kind}"
                self.refuse(entry.key_at, f"{what} cannot have `{key}`. Remove it.")
            elif entry:
                bounds.append((key, self.expression(entry, scope)))
        value = self.parameter_value(kind, choices, default, scope)
        prose = node.text_of("unit"), node.text_of("description")
        return ir.Parameter(name, variable, kind, value, tuple(bounds), choices, *prose, node)


def _defines(step: ir.Step) -> list[str]:
    if isinstance(step, ir.Systems):
        return ["space", *(system.variable for system in step.members)]
    return [step.variable] if isinstance(step, ir.Let) else []


def _uses(step: ir.Step) -> set[str]:
    arguments = getattr(step, "arguments", None) or ()
    return set().union(*(_free(expr) for expr in ir.expressions(step))) - set(arguments)


def _free(expr: Expr) -> set[str]:
    if expr.form != "comprehension":
        return {expr.value} if expr.form == "name" else set().union(*map(_free, expr.children))
    free = _free(expr.children[0])
    for clause in reversed(expr.children[1:]):
        free = free - {clause.value} | _free(clause)
    return free
