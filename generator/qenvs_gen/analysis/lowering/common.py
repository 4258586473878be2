"""What models and tasks both hold: names, parameters, definitions and observables."""

import graphlib
import keyword
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from qenvs._factory import TaskArguments
from qenvs.definition.parameters import SETTINGS
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.checker import Checker
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.diagnostics import Diagnostic, Position, SpecError
from qenvs_gen.syntax.parser import parse, parse_loop
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import BROKEN, Expr

_OF_THE_LANGUAGE = {"t", "pi", *SETTINGS}
# Specs could use these names before `make` did, so a parameter hides the argument.
_HIDDEN_BY_A_PARAMETER = {"history", "delay", "tolerance", "sampler"}
_OF_MAKE = {"task_id", *TaskArguments.__annotations__} - _OF_THE_LANGUAGE - _HIDDEN_BY_A_PARAMETER
_TYPES: dict[str, Any] = {"float": "real", "int": "integer", "bool": "flag"}
_FLAG_WORDS = {"yes": True, "on": True, "no": False, "off": False}


def normalised(name: str) -> str:
    """As Python's parser spells it inside expressions: µ becomes μ."""
    return unicodedata.normalize("NFKC", name.strip())


def name(source: Node) -> Expr:
    return nodes.literal(normalised(source.text), source)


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

    def within(self, scope: Scope) -> nodes.Lowering:
        return lambda source: self.expression(source, scope)

    def by_name(self, source: Node, each: nodes.Lowering, allows_none: bool = False) -> Expr:
        pairs = ((normalised(key), each(node)) for key, node in source.value.items())
        return nodes.mapping(source, pairs, allows_none)

    def are_controls(self, source: Node, controls: Sequence[str]) -> bool:
        """Whether its keys are."""
        unknown = [text for text in source.value if normalised(text) not in controls]
        for text in unknown:
            hint = suggestion(text, controls, "The controls are")
            self.refuse(source.value[text].key_at, f"There is no control `{text}`. {hint}")
        return not unknown

    def looped(
        self, entry: Node, scope: Scope, body: Callable[[Scope], tuple[Expr, ...]]
    ) -> tuple[Expr, ...]:
        """`body` inside the entry's `for`, if it has one, and then that loop's clauses."""
        source = entry.get("for")
        try:
            clauses, inner = self.checker.clauses(parse_loop(source) if source else (), scope)
        except SpecError as error:
            self.faults += error.diagnostics
            return (BROKEN,)
        if any(clause.is_broken for clause in clauses):
            body(inner)  # for its faults
            return (BROKEN,)
        return (*body(inner), *clauses)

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

    def own_name(self, text: str, at: Position) -> str:
        name = self.identifier(text, at)
        if name in _OF_THE_LANGUAGE:
            self.refuse(at, f"`{name}` already has a meaning in the language. Choose another name.")
        return name

    def declare(self, text: str, at: Position, scope: Scope, **meaning: Any) -> tuple[str, Meaning]:
        name = self.own_name(text, at)
        if name in self.declared and name not in _OF_THE_LANGUAGE:
            self.refuse(at, f"`{name}` is already declared at {self.declared[name]}. Rename one.")
        self.declared[name] = at
        return name, Meaning(scope.new_variable(name), at=at, **meaning)

    def parameters(
        self, owner: Node, scope: Scope
    ) -> tuple[tuple[ir.Parameter, ...], list[ir.Statement], Scope]:
        later = [normalised(name) for name, _ in owner.items("parameters")]
        made, statements = [], []
        for text, node in owner.items("parameters"):
            visible = scope.explaining(later, "A parameter sees only the parameters before it.")
            name, meaning = self.declare(text, node.key_at, scope)
            made.append(self._parameter(name, meaning.variable, node, visible))
            statements.append(_declaration(made[-1], node))
            kind: Any = "text" if made[-1].choices else "number"
            varies = "spread" in dict(made[-1].bounds)
            is_real = made[-1].type == "real"
            meaning = replace(meaning, kind=kind, varies=varies, is_real_parameter=is_real)
            scope = scope.adding({name: meaning}).quoting(made[-1].choices)
        return tuple(made), statements, scope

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

    def lets(self, heads: list[Any], scope: Scope) -> tuple[list[ir.Statement], Scope]:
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
            meaning = replace(meaning, draws=inner.draws_read(value.variables - set(variables)))
            taken = None if arguments is None else tuple(variables)
            export = nodes.entry_of("model.names", name)
            made.append(ir.Statement(meaning.variable, value, name, taken, export))
            inner = inner.adding({name: meaning})
        return made, replace(inner, elsewhere=scope.elsewhere)

    def observables(self, source: Node, scope: Scope) -> Expr:
        def lowered(text: str, node: Node, inner: Scope) -> tuple[Expr, Expr]:
            operator = self.expression(node.get("operator") or node, inner)
            return self.family_name(text, node.key_at, inner, bool(node.get("for"))), operator

        pairs = (
            Expr("pair", None, self.looped(node, scope, partial(lowered, text, node)), node)
            for text, node in source.value.items()
        )
        return Expr("mapping", False, tuple(pairs), source)

    def family_name(self, text: str, at: Position, scope: Scope, is_looped: bool) -> Expr:
        """A name such as p{k}, with its loop's variables in the holes."""
        parts = name_parts(text)
        if not re.fullmatch(r"[\w+-]+", "0".join(parts[::2])):
            self.refuse(at, f"`{text}` is not a name. Use letters, digits and _.")
        if is_looped != (len(parts) > 1):
            self.refuse(at, "A family needs both `for: k in range(n)` and {k} in its name.")
            return BROKEN
        made = [nodes.literal(part) for part in parts]
        made[1::2] = [self.expression(Node(p, at, at, raw=at.text), scope) for p in parts[1::2]]
        return Expr("format", None, tuple(made)) if is_looped else made[0]

    def outcome_name(self, entry: Node, scope: Scope) -> Expr:
        """What stands under the `as` of a stage or a dissipator."""
        source, reported = entry.value["as"], len(self.faults)
        self.own_name("0".join(name_parts(source.text)[::2]), source.at)
        if len(self.faults) > reported:
            return BROKEN
        made = self.family_name(source.text, source.at, scope, bool(entry.get("for")))
        if any(part.varies for part in made.children):
            self.refuse(source.at, "A name cannot vary. Put only the loop's variable in {...}.")
        return replace(made, source=source) if len(self.faults) == reported else BROKEN

    def ordered(self, steps: Sequence[ir.Statement], source: Node) -> tuple[ir.Statement, ...]:
        """In the given order, except that each comes after those that it uses."""
        owners = {step.variable: k for k, step in enumerate(steps)}
        needs = {
            k: sorted({owners[v] for v in step.uses if v in owners}) for k, step in enumerate(steps)
        }
        try:
            graphlib.TopologicalSorter(needs).prepare()
        except graphlib.CycleError as error:
            cycle = [steps[k].name for k in reversed(error.args[1]) if steps[k].name]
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
        return ir.Parameter(name, variable, kind, value, tuple(bounds), choices, *prose)


def name_parts(text: str) -> list[str]:
    """By turns the texts and the holes of a family's name."""
    return re.split(r"\{([^{}]*)\}", normalised(text))


def placeholder(meaning: Meaning, function: str, *names: str) -> ir.Statement:
    """A variable that stands for a value of the running episode."""
    value = nodes.call(function, *map(nodes.literal, names))
    return ir.Statement(meaning.variable, value, export=value, is_optional=True)


def without_idle(statements: Sequence[ir.Statement], result: Expr) -> tuple[ir.Statement, ...]:
    used = result.variables.union(*(s.uses for s in statements if not s.is_optional))
    return tuple(s for s in statements if not s.is_optional or s.variable in used)


def _declaration(parameter: ir.Parameter, source: Node) -> ir.Statement:
    details = dict(parameter.bounds)
    if choices := source.get("choices"):
        details["choices"] = nodes.listed(choices, nodes.word)
    if parameter.unit and parameter.type == "real":
        details["unit"] = nodes.literal(parameter.unit)
    read = nodes.named(f"given.{parameter.type}", source.get("type"))
    arguments = (nodes.literal(parameter.name), parameter.default)
    value = nodes.construct(read, source.get("default") or source, *arguments, **details)
    export = nodes.entry_of("given", parameter.name)
    return ir.Statement(parameter.variable, value, parameter.name, export=export)
