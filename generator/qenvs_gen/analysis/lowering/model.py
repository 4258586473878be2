"""Lowering a model, shared or written in its task."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from qenvs.definition.claims import Place
from qenvs.definition.parameters import SETTINGS
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.draws_and_noise import draws_and_lets
from qenvs_gen.analysis.lowering.resolver import Resolver, placeholder
from qenvs_gen.analysis.lowering.running import (
    control_entries,
    declare_controls,
    explaining_them,
    lower_controls,
    lower_variables,
)
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import Expr


class LoweredModel(NamedTuple):
    model: ir.Model
    scope: Scope  # what a task sees of it
    running: dict[str, Meaning]  # the controls and `t`
    variables: dict[str, Meaning]


def lower_model(
    source: Node,
    resolver: Resolver,
    damaged: frozenset[Place] = frozenset(),
    timing: dict[str, Meaning] | None = None,
    task: Node | None = None,
) -> LoweredModel:
    """`timing` is given for a model inside a `task`, which sees it and orders the statements."""
    scope = Scope().explaining([*SETTINGS, "duration"], "Only a task and its own model can see it.")
    if task is not None:
        own = {
            ("draw", "random"): task.names("random"),
            ("variable", "variables"): task.names("variables"),
            ("control", "controls"): [name.name for name, _ in control_entries(task)],
        }
        for (what, key), names in own.items():
            reason = f"It is the task's {what}. Move it to the model's `{key}`."
            scope = scope.explaining(names, reason)
    scope = scope.explaining(source.names("random"), "A parameter sees only parameters.")
    scope.taken.update(["t", *SETTINGS, "duration"])
    parameters, declarations, scope = resolver.parameters(
        source, scope.explaining(timing or (), "A parameter sees only parameters.")
    )
    scope = replace(scope, names=(timing or {}) | scope.names)
    controls = declare_controls(source, resolver, scope)
    running = {"t": Meaning("t", "number", True, at=source.at)} | controls
    scope = explaining_them(source, scope, also=["t"])
    systems = []
    for text, node in source.items("systems"):
        kind = node.kind(["spin", "levels"]) + (" array" if node.get("count") else "")
        systems.append(resolver.declare(text, node.key_at, scope, kind=kind))
        scope = scope.quoting(level.text for level in node.entries("levels"))
    ket = Meaning("space.ket", "function", arity=(1, 64), result="ket", at=source.at)
    scope = replace(scope, names={"ket": ket} | scope.names).adding(dict(systems))
    drawn, lets, scope = draws_and_lets(source, resolver, scope)
    sizes = scope.without_draws("A size is the same in every episode.")
    space = _space(source.value["systems"], systems, resolver, sizes)
    requirements = [_requirement(node, resolver, scope) for node in source.entries("require")]
    kept, variables = lower_variables(source, resolver, scope)
    named, listed = lower_controls(source, controls, resolver, scope)
    named = [*kept, placeholder(running["t"], "time"), *named]
    statements = (*declarations, *drawn, *requirements, *space, *lets, *named)
    result = _physics(source, resolver, scope, scope.adding(running | variables), listed, damaged)
    exported = [*drawn, *lets, *(each for each in named if not each.is_optional)]
    model = ir.Model(
        name=source.text_of("name") or None,
        units=tuple((key, node.text) for key, node in source.items("units")),
        parameters=parameters,
        controls=tuple(controls),
        quadratures=_quadratures(source, controls, resolver),
        statements=statements if timing else resolver.ordered(statements, source),
        result=result if timing else _exporting(result, exported, source),
        source=source,
        damaged=damaged,
    )
    return LoweredModel(model, scope, running, variables)


def _quadratures(
    source: Node, controls: dict[str, Meaning], resolver: Resolver
) -> tuple[tuple[str, str], ...]:
    pairs, paired = [], set[str]()
    for entry in source.entries("quadratures"):
        names = [node.name for node in entry.value]
        for control, node in zip(names, entry.value, strict=True):
            if resolver.is_control(control, node.at, controls) and control in paired:
                message = f"`{control}` stands twice among the quadratures. Name each control once."
                resolver.refuse(node.at, message)
            elif control in controls and controls[control].is_family:
                message = f"`{control}` is a family. Pair single channels, such as {control}0."
                resolver.refuse(node.at, message)
            paired.add(control)
        if len(names) == 2:
            pairs.append((names[0], names[1]))
        else:
            message = f"A drive has two quadratures, not {len(names)}. Write the pair as [I, Q]."
            resolver.refuse(entry.at, message)
    return tuple(pairs)


def _physics(
    source: Node,
    resolver: Resolver,
    scope: Scope,
    running: Scope,
    controls: Expr,
    damaged: frozenset[Place],
) -> Expr:
    def dissipator(node: Node, inner: Scope) -> Expr:
        value = resolver.within(inner)
        keys = {"operator": value, "rate": value, "monitor": nodes.word, "efficiency": value}
        keys["as"] = lambda _: resolver.outcome_name(node, inner)
        kind = "MonitoredDissipator" if node.get("monitor") else "Dissipator"
        return nodes.record(kind, node, keys)

    def dissipators(group: Node) -> Expr:
        made = (resolver.entry(node, running, partial(dissipator, node)) for node in group.value)
        return Expr("entries", None, tuple(made), group)

    keys: dict[str, nodes.Lowering] = {
        "random": lambda _: nodes.named("given.random"),
        "variables": lambda _: nodes.named("given.variables"),
        "hamiltonian": resolver.within(running),
        "dissipators": dissipators,
        "initial_state": resolver.within(scope),
        "observables": lambda node: resolver.observables(node, scope),
        "correlations": lambda node: resolver.observables(node, scope),
    }
    space = nodes.field("space", nodes.variable("space"), None, is_needed=True)
    required = ["hamiltonian"] if ("hamiltonian",) in damaged else []
    return nodes.record("Physics", source, keys, [space, controls], required)


def _exporting(physics: Expr, lets: list[ir.Statement], source: Node) -> Expr:
    pairs = [(let.name, nodes.variable(str(let.variable))) for let in lets]
    names = nodes.field("names", nodes.mapping(source, pairs, allows_none=True), "let")
    return replace(physics, children=(*physics.children, names)) if lets else physics


def _requirement(node: Node, resolver: Resolver, scope: Scope) -> ir.Statement:
    condition, message = resolver.expression(node.get("that"), scope), node.text_of("message")
    value = nodes.call("given.require", condition, nodes.literal(message), source=node.get("that"))
    return ir.Statement(None, value)


def _space(
    source: Node, systems: list[tuple[str, Meaning]], resolver: Resolver, scope: Scope
) -> list[ir.Statement]:
    written = list(source.value.values())
    pairs = zip(systems, written, strict=True)
    shapes = {system: _shape(node, resolver, scope) for (system, _), node in pairs}
    space = nodes.construct(nodes.named("Space.of"), written[-1], **shapes)
    statements = [ir.Statement("space", space, "systems", export=nodes.named("model.space"))]
    for system, meaning in systems:
        own, export = (nodes.entry_of(owner, system) for owner in ("space", "model.space"))
        statements.append(ir.Statement(meaning.variable, own, export=export))
    return statements


def _shape(node: Node, resolver: Resolver, scope: Scope) -> Expr:
    source = node.get("spin") or node.value["levels"]
    is_named = isinstance(source.value, list)
    size = nodes.listed(source, nodes.word) if is_named else resolver.expression(source, scope)
    count = resolver.expression(node.get("count"), scope) if node.get("count") else None
    if size.varies or (count and count.varies):
        resolver.refuse(node.at, "A size cannot depend on a parameter with a `spread`. Remove one.")
    constructor = nodes.named("Spin" if node.get("spin") else "Levels")
    return nodes.construct(constructor, node, size, count=count)
