"""Resolving a model, shared or written in its task."""

from dataclasses import dataclass, replace
from typing import Any

from qenvs.definition.parameters import SETTINGS
from qenvs.definition.rules import Place
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering.common import Resolver, normalised
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import Expr

_THROUGH_ARGUMENTS = (
    "Controls and `t` belong in the Hamiltonian, dissipators, rewards and pulses; "
    "they reach a `let` function through its arguments."
)


@dataclass(frozen=True)
class ResolvedModel:
    model: ir.Model
    scope: Scope  # what a task sees of it
    running: dict[str, Meaning]  # the controls and `t`


def resolve_model(
    source: Node,
    resolver: Resolver,
    damaged: frozenset[Place] = frozenset(),
    timing: dict[str, Meaning] | None = None,
) -> ResolvedModel:
    """`timing` is given for a model inside a task, which sees it and orders the steps itself."""
    scope = Scope().explaining([*SETTINGS, "duration"], "Only a task and its own model can see it.")
    scope.taken.update(["t", *SETTINGS, "duration"])
    parameters, scope = resolver.parameters(
        source, scope.explaining(timing or (), "A parameter sees only parameters.")
    )
    scope = replace(scope, names=(timing or {}) | scope.names)
    running, placeholders = (
        {"t": Meaning("t", "number", True, at=source.at)},
        [ir.Placeholder("t", "time")],
    )
    for node in source.entries("controls"):
        name, running[name] = resolver.declare(
            node.text, node.at, scope, kind="number", varies=True
        )
        placeholders.append(ir.Placeholder(running[name].variable, "control", name))
    scope = scope.explaining(running, _THROUGH_ARGUMENTS)
    systems = {
        text: _declare_system(text, node, resolver, scope) for text, node in source.items("systems")
    }
    for _, node in source.items("systems"):
        scope = scope.quoting(level.text for level in node.entries("levels"))
    heads = resolver.let_names(source, scope)
    ket = Meaning("space.ket", "function", arity=(1, 64), result="ket", at=source.at)
    scope = replace(scope, names={"ket": ket} | scope.names).adding(dict(systems.values()))
    lets, scope = resolver.lets(heads, scope)
    members = [
        _system(*systems[text], node, resolver, scope) for text, node in source.items("systems")
    ]
    requirements = [
        ir.Requirement(resolver.expression(node.get("that"), scope), node.text_of("message"))
        for node in source.entries("require")
    ]
    steps: tuple[ir.Step, ...] = (*requirements, ir.Systems(tuple(members)), *lets)
    model = ir.Model(
        name=source.text_of("name") or None,
        description=source.text_of("description"),
        version_note=source.text_of("version_note"),
        units=tuple((key, node.text) for key, node in source.items("units")),
        parameters=parameters,
        steps=steps if timing else resolver.ordered(steps, source),
        controls=tuple(normalised(node.text) for node in source.entries("controls")),
        placeholders=tuple(placeholders),
        hamiltonian=resolver.expression(source.get("hamiltonian"), scope.adding(running)),
        dissipators=tuple(
            _dissipator(n, resolver, scope.adding(running)) for n in source.entries("dissipators")
        ),
        initial_state=resolver.optional(source.get("initial_state"), scope),
        observables=resolver.observables(source, "observables", scope),
        correlations=resolver.observables(source, "correlations", scope),
        source=source,
        damaged=damaged,
    )
    _refuse_unused_controls(model, running, resolver)
    return ResolvedModel(model, scope, running)


def _declare_system(text: str, node: Node, resolver: Resolver, scope: Scope) -> tuple[str, Meaning]:
    kind = ("spin" if node.get("spin") else "levels") + (" array" if node.get("count") else "")
    return resolver.declare(text, node.key_at, scope, kind=kind)


def _system(name: str, meaning: Meaning, node: Node, resolver: Resolver, scope: Scope) -> ir.System:
    source = node.get("spin") or node.get("levels")
    assert source is not None
    if isinstance(source.value, list):
        names = tuple(Expr("literal", level.text, source=level) for level in source.value)
        size = Expr("list", None, names, source)
    else:
        size = resolver.expression(source, scope)
    count = resolver.optional(node.get("count"), scope)
    if size.varies or (count and count.varies):
        resolver.refuse(node.at, "A size cannot depend on a parameter with a `spread`. Remove one.")
    constructor: Any = "Spin" if node.get("spin") else "Levels"
    return ir.System(name, meaning.variable, constructor, size, count, node)


def _dissipator(node: Node, resolver: Resolver, scope: Scope) -> ir.Dissipator:
    loop, inner = resolver.loop(node, scope)
    operator, rate = (node.get(key) if inner else None for key in ("operator", "rate"))
    return ir.Dissipator(loop, *(resolver.expression(n, inner or scope) for n in (operator, rate)))


def _refuse_unused_controls(
    model: ir.Model, running: dict[str, Meaning], resolver: Resolver
) -> None:
    dynamics = (model.hamiltonian, model.dissipators)
    if ("dissipators",) in model.damaged or any(
        e.form == "broken" for e in ir.expressions(dynamics)
    ):
        return
    for name, node in zip(model.controls, model.source.entries("controls"), strict=True):
        if running[name].variable not in ir.variables(dynamics):
            message = (
                f"The control `{name}` is never used. Put it in the Hamiltonian, or remove it."
            )
            resolver.refuse(node.at, message)
