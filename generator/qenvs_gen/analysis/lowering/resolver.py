"""What models and tasks both hold: names, parameters, definitions and observables."""

import graphlib
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from qenvs._factory import TaskArguments
from qenvs.definition.parameters import SETTINGS
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.checker import Checked, Checker, Lookup, nothing
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.scope import Meaning, Scope, family_member
from qenvs_gen.syntax.diagnostics import Diagnostic, Position, SpecError
from qenvs_gen.syntax.parser import parse, parse_loop
from qenvs_gen.syntax.reading import Node, normalised
from qenvs_gen.syntax.tree import BROKEN, Expr, Form

_OF_THE_LANGUAGE = {"t", "pi", *SETTINGS}
# Specs could use these names before `make` did, so a parameter hides the argument.
_HIDDEN_BY_A_PARAMETER = {"history", "delay", "tolerance", "sampler"}
_OF_MAKE = {"task_id", *TaskArguments.__annotations__} - _OF_THE_LANGUAGE - _HIDDEN_BY_A_PARAMETER
_TYPES: dict[str, Any] = {"float": "real", "int": "integer", "bool": "flag"}
_FLAG_WORDS = {"yes": True, "on": True, "no": False, "off": False}


class Resolver:
    """Collects the faults of one file while its parts are resolved."""

    def __init__(self, faults: list[Diagnostic]) -> None:
        self.faults = faults
        self.declared: dict[str, Position] = {}

    def refuse(self, at: Position, message: str) -> Expr:
        self.faults.append(Diagnostic(at, message))
        return BROKEN

    def warn(self, at: Position, message: str) -> None:
        self.faults.append(Diagnostic(at, message, "warning"))

    def parsed(self, source: Node | None) -> Expr:
        try:
            return parse(source) if source else BROKEN
        except SpecError as error:
            self.faults += error.diagnostics
            return BROKEN

    def checked(self, source: Node | None, scope: Scope, lookup: Lookup = nothing) -> Checked:
        return Checker(self.faults, lookup).value(self.parsed(source), scope)

    def expression(self, source: Node | None, scope: Scope, lookup: Lookup = nothing) -> Expr:
        return self.checked(source, scope, lookup)[0]

    def within(self, scope: Scope, lookup: Lookup = nothing) -> nodes.Lowering:
        return lambda source: self.expression(source, scope, lookup)

    def is_control(self, text: str, at: Position, controls: Mapping[str, Meaning]) -> bool:
        """Whether a family is long enough for a channel is left to the runtime's rules."""
        families = (name for name, meaning in controls.items() if meaning.is_family)
        is_known = normalised(text) in controls or bool(family_member(normalised(text), families))
        if not is_known:
            hint = suggestion(text, controls, "The controls are")
            self.refuse(at, f"There is no control `{text}`. {hint}")
        return is_known

    def are_controls(self, source: Node, controls: Mapping[str, Meaning]) -> bool:
        """Whether its keys are. Each one that is not is reported."""
        return all([self.is_control(k, node.key_at, controls) for k, node in source.value.items()])

    def entry(self, source: Node, scope: Scope, *parts: Callable[[Scope], Expr]) -> Expr:
        """A list's value, or a mapping's name and value, repeated by the `for` of `source`."""
        form: Form = "entry" if len(parts) == 1 else "pair"
        try:
            loop = parse_loop(source.value["for"]) if source.get("for") else ()
        except SpecError as error:
            self.faults += error.diagnostics
            return Expr(form, None, (BROKEN,), source)
        clauses, inner = Checker(self.faults).clauses(loop, scope)
        children = (*(part(inner) for part in parts), *clauses)
        is_broken = any(clause.is_broken for clause in clauses)
        return Expr(form, None, (BROKEN,) if is_broken else children, source)

    def identifier(self, text: str, at: Position) -> str:
        name = normalised(text)
        if keyword.iskeyword(name):
            message = f"`{name}` is reserved in Python. Choose another name, such as {name}_."
            self.refuse(at, message)
        elif not name.isidentifier():
            message = f"`{name}` is not a name. Use letters, digits and _, with a letter first."
            self.refuse(at, message)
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
        made, statements, later = [], [], owner.names("parameters")
        for text, node in owner.items("parameters"):
            visible = scope.explaining(later, "A parameter sees only the parameters before it.")
            name, meaning = self.declare(text, node.key_at, scope)
            parameter = self._parameter(name, meaning.variable, node, visible)
            made.append(parameter)
            statements.append(_declaration(parameter, node))
            meaning = replace(
                meaning,
                kind="text" if parameter.choices else "number",
                varies="spread" in dict(parameter.bounds),
                is_real_parameter=parameter.type == "real",
            )
            scope = scope.adding({name: meaning}).quoting(parameter.choices)
        return tuple(made), statements, scope

    def parameter_value(self, kind: str, choices: Sequence[str], node: Node, scope: Scope) -> Expr:
        """A default or an argument: a choice and a flag are written as bare words."""
        if node.text in choices:
            return nodes.word(node)
        if kind == "flag" and node.text.lower() in _FLAG_WORDS and node.text not in scope.names:
            return nodes.literal(_FLAG_WORDS[node.text.lower()], node)
        is_word = node.text.isidentifier() and node.to_json() is not None and node.text != "None"
        if choices and is_word and node.name not in scope.names:
            hint = suggestion(node.text, choices, "The choices are")
            message = f"`{node.text}` is not one of the choices. {hint}"
            return self.refuse(node.position_of(0), message)
        return self.expression(node, scope)

    def lets(self, owner: Node, scope: Scope) -> tuple[list[ir.Statement], Scope]:
        made, later = [], [let_head(key)[0] for key, _ in owner.items("let")]
        inner = scope.explaining(later, "A `let` sees only what stands before it, and not itself.")
        for key, node in owner.items("let"):
            text, arguments = let_head(key)
            name, meaning = self.declare(text, node.key_at, inner)
            local, variables = self._arguments(arguments or (), node.key_at, inner)
            value, result = self.checked(node, local)
            if arguments is None:
                meaning = replace(meaning, kind=result.kind, varies=value.varies)
            else:
                outside = [p for p in value.walk() if p.form == "name" and p.value not in variables]
                meaning = replace(meaning, kind="function", arity=(len(arguments),) * 2)
                meaning = replace(
                    meaning, result=result.kind, varies=any(p.varies for p in outside)
                )
            meaning = replace(meaning, draws=inner.draws_read(value.variables - set(variables)))
            taken = None if arguments is None else tuple(variables)
            made.append(ir.Statement(meaning.variable, value, name, taken, nodes.exported(name)))
            inner = inner.adding({name: meaning})
        return made, replace(inner, elsewhere=scope.elsewhere)

    def _arguments(
        self, texts: Sequence[str], at: Position, scope: Scope
    ) -> tuple[Scope, list[str]]:
        """The scope inside a function, and the variables of its arguments."""
        names, variables = [self.identifier(text, at) for text in texts], []
        if len(set(names)) < len(names):
            self.refuse(at, "This function names an argument twice. Rename one.")
        for name in names:
            variables.append(scope.local_variable(name))
            scope = scope.adding({name: Meaning(variables[-1], varies=True)})
        return scope, variables

    def observables(self, source: Node, scope: Scope) -> Expr:
        pairs = []
        for text, node in source.value.items():
            name = partial(self.family_name, text, node.key_at, bool(node.get("for")))
            operator = partial(self.expression, node.get("operator") or node)
            pairs.append(self.entry(node, scope, name, operator))
        return Expr("mapping", False, tuple(pairs), source)

    def family_name(self, text: str, at: Position, is_looped: bool, scope: Scope) -> Expr:
        """A name such as p{k}, with its loop's variables in the holes."""
        parts = name_parts(text)
        if not re.fullmatch(r"[\w+-]+", "0".join(parts[::2])):
            self.refuse(at, f"`{text}` is not a name. Use letters, digits and _.")
        if is_looped != (len(parts) > 1):
            return self.refuse(at, "A family needs both `for: k in range(n)` and {k} in its name.")
        made = [nodes.literal(part) for part in parts]
        made[1::2] = [self.expression(Node(p, at, at, raw=at.text), scope) for p in parts[1::2]]
        return Expr("format", None, tuple(made)) if is_looped else made[0]

    def outcome_name(self, entry: Node, scope: Scope) -> Expr:
        """What stands under the `as` of a stage or a dissipator."""
        source, reported = entry.value["as"], len(self.faults)
        self.own_name("0".join(name_parts(source.text)[::2]), source.at)
        if len(self.faults) > reported:
            return BROKEN
        made = self.family_name(source.text, source.at, bool(entry.get("for")), scope)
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
            message = f"These depend on each other: {' → '.join(cycle)}. Fix one of them."
            self.refuse(place.at, message)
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


def let_head(key: str) -> tuple[str, list[str] | None]:
    """The name that a key of `let` defines, and its arguments if it is a function."""
    function = re.fullmatch(r"\s*([^()]*?)\s*\(([^()]*)\)\s*", key)
    if function is None:
        return normalised(key), None
    return normalised(function[1]), function[2].split(",") if function[2].strip() else []


def name_parts(text: str) -> list[str]:
    """By turns the texts and the holes of a family's name."""
    return re.split(r"\{([^{}]*)\}", normalised(text))


def placeholder(meaning: Meaning, function: str, *names: str) -> ir.Statement:
    """A variable that stands for a value of the running episode."""
    value = nodes.call(function, *map(nodes.literal, names))
    return ir.Statement(meaning.variable, value, export=value, is_optional=True)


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
