"""Resolving a task."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from qenvs.definition.parameters import SETTINGS
from qenvs.definition.rules import Place
from qenvs.definition.targets import TARGETS
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering.common import Resolver, normalised
from qenvs_gen.analysis.lowering.model import ResolvedModel, resolve_model
from qenvs_gen.analysis.lowering.outcomes import Outcomes
from qenvs_gen.analysis.lowering.pulses import resolve_pulse
from qenvs_gen.analysis.scope import LIBRARY, Meaning, Scope
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import BROKEN, Expr

_DISTRIBUTIONS = {"normal": "Normal", "uniform": "Uniform", "truncated_normal": "TruncatedNormal"}


def resolve_task(
    source: Node,
    shared: ResolvedModel | None,
    resolver: Resolver,
    damaged: frozenset[Place],
    root: Path,
) -> ir.Task:
    """`shared` is the model that the task names; files may be read under `root` alone."""
    timing = {name: Meaning(name, "number", at=source.at) for name in (*SETTINGS, "duration")}
    inner = frozenset(place[1:] for place in damaged if place[0] == "model")
    resolved = shared or resolve_model(source.value["model"], resolver, inner, timing)
    model, scope = resolved.model, replace(resolved.scope, taken=set(resolved.scope.taken))
    # A task may reuse the name of a model's `let`, but not of a parameter, control or system.
    own_lets = {step.name for step in model.steps if isinstance(step, ir.Let)}
    visible = scope.names | resolved.running
    resolver.declared = {
        n: m.at for n, m in visible.items() if m.at and n not in {*own_lets, "ket", "duration"}
    }
    only_parameters = _only(scope, [p.name for p in model.parameters])
    parameters, only_parameters = resolver.parameters(source, only_parameters)
    scope = replace(scope, names=timing | scope.names).adding(
        {p.name: only_parameters.names[p.name] for p in parameters}
    )
    scope = scope.quoting(only_parameters.words)
    lets, scope = resolver.lets(resolver.let_names(source, scope), scope)
    actions = _actions(source, model, resolver, scope)
    steps = (*(() if shared else model.steps), *_timing(source, actions, resolver, scope), *lets)
    listed = source.get("observables")
    is_list = listed is not None and isinstance(listed.value, list)
    observables = (
        None if is_list or not listed else resolver.observables(source, "observables", scope)
    )
    target = _target(source.get("target"), resolver, scope)
    outcomes = Outcomes(
        resolver, scope, resolved, target, (*model.observables, *(observables or ())), bool(damaged)
    )
    quantities = outcomes.quantities(source)
    in_time = scope.adding({"t": resolved.running["t"]})

    def pulse(node: Node | None) -> ir.Pulse | None:
        return resolve_pulse(node, model.controls, resolver, in_time, root) if node else None

    deprecated = source.get("deprecated")
    return ir.Task(
        id=source.text_of("id"),
        description=source.text_of("description"),
        version_note=source.text_of("version_note"),
        references=tuple(node.text for node in source.entries("references")),
        deprecated=deprecated.to_json() if deprecated else False,
        model=model if shared else replace(model, steps=()),
        new_defaults=_new_defaults(source, model, resolver, resolved.scope),
        parameters=parameters,
        steps=resolver.ordered(steps, source),
        initial_state=resolver.optional(source.get("initial_state"), scope),
        target=target,
        actions=actions,
        selected=tuple(normalised(n.text) for n in source.entries("observables"))
        if is_list
        else None,
        observables=observables,
        quantities=quantities,
        reward=outcomes.reward(source.get("reward")),
        stop_when=outcomes.stop_when(source.get("stop_when")),
        placeholders=outcomes.placeholders(),
        metric=normalised(source.text_of("metric")) or None,
        parameter_noise=_draws(source, "parameters", resolver, scope),
        control_noise=_draws(source, "controls", resolver, scope),
        observation=tuple(
            (
                key,
                Expr("literal", node.text, source=node)
                if key == "mode"
                else resolver.expression(node, scope),
            )
            for key, node in source.items("observation")
        ),
        reference_pulse=pulse(source.get("reference_pulse")),
        checks=tuple(
            _check(n, model.parameters + parameters, pulse, resolver, scope)
            for n in source.entries("checks")
        ),
        source=source,
        damaged=damaged,
    )


def _only(scope: Scope, parameters: list[str]) -> Scope:
    names = LIBRARY | {name: scope.names[name] for name in parameters}
    hidden = [*(name for name in scope.names if name not in names), *SETTINGS, "duration"]
    return replace(scope, names=names).explaining(hidden, "A default sees only earlier parameters.")


def _new_defaults(source: Node, model: ir.Model, resolver: Resolver, scope: Scope) -> ir.Named:
    names, made = [parameter.name for parameter in model.parameters], []
    for text, node in source.items("with"):
        if (name := normalised(text)) not in names:
            hint = suggestion(name, names, "It has")
            resolver.refuse(node.key_at, f"The model has no parameter `{name}`. {hint}")
            continue
        parameter, visible = (
            model.parameters[names.index(name)],
            _only(scope, names[: names.index(name)]),
        )
        made.append(
            (name, resolver.parameter_value(parameter.type, parameter.choices, node, visible))
        )
    return tuple(made)


def _actions(
    source: Node, model: ir.Model, resolver: Resolver, scope: Scope
) -> tuple[tuple[str, ir.Named], ...]:
    for text, node in source.items("actions"):
        if normalised(text) not in model.controls:
            hint = suggestion(text, model.controls, "The controls are")
            resolver.refuse(node.key_at, f"There is no control `{text}`. {hint}")
    entries = source.items("actions")
    return tuple(
        (normalised(text), resolver.named(node.value.items(), scope)) for text, node in entries
    )


def _timing(
    source: Node, actions: tuple[tuple[str, ir.Named], ...], resolver: Resolver, scope: Scope
) -> list[ir.Let]:
    given = [name for name in SETTINGS if name != "action_bound" or source.get(name)]
    lets = [
        ir.Let(name, name, None, resolver.expression(source.get(name), scope), True)
        for name in given
    ]
    product = Expr("product", ("*",), (Expr("name", "horizon"), Expr("name", "dt")), source)
    lets.append(ir.Let("duration", "duration", None, product))
    limits = [(key, expr) for _, entries in actions for key, expr in entries if key != "lowpass"]
    if "action_bound" not in given and limits and "action_bound" not in ir.variables(tuple(limits)):
        lets.append(ir.Let("action_bound", "action_bound", None, _largest(limits, source)))
    return lets


def _largest(limits: list[tuple[str, Expr]], source: Node) -> Expr:
    """The largest magnitude among the controls' own limits."""

    def call(function: str, *arguments: Expr) -> Expr:
        return Expr("call", None, (Expr("library", function), *arguments), source)

    ends = [[call("min", e), call("max", e)] if key == "values" else [e] for key, e in limits]
    return call(
        "max", Expr("list", None, tuple(call("abs", e) for pair in ends for e in pair), source)
    )


def _target(source: Node | None, resolver: Resolver, scope: Scope) -> ir.Target:
    if source is None:
        return ir.Target("state", BROKEN, None, None, None)
    kind = next(kind for kind in TARGETS if source.get(kind))
    of, inner = resolver.optional(source.get("of"), scope), scope
    if of and kind == "state" and scope.names["ket"].variable == "space.ket":
        inner = scope.adding({"ket": replace(scope.names["ket"], variable="kept.ket")})
    subspace = resolver.optional(source.get("subspace"), scope)
    return ir.Target(
        kind,
        resolver.expression(source.get(kind), inner),
        of,
        subspace,
        source.text_of("up_to") or None,
    )


def _draws(source: Node, group: str, resolver: Resolver, scope: Scope) -> tuple[ir.Draw, ...]:
    noise, made = source.get("noise"), []
    for text, node in noise.items(group) if noise else ():
        ((kind, value),) = node.value.items()
        parts = [value.get(key) for key in ("std", "low", "high")] if value.get("std") else [value]
        arguments = tuple(resolver.expression(part, scope) for part in parts)
        made.append(ir.Draw(normalised(text), _DISTRIBUTIONS[kind], arguments))
    return tuple(made)


def _check(
    source: Node,
    parameters: tuple[ir.Parameter, ...],
    pulse: Callable[[Node | None], ir.Pulse | None],
    resolver: Resolver,
    scope: Scope,
) -> ir.Check:
    kinds = {p.name: (p.type, p.choices) for p in parameters}
    arguments = tuple(
        (
            normalised(text),
            resolver.parameter_value(*kinds.get(normalised(text), ("real", ())), node, scope),
        )
        for text, node in source.items("with")
    )
    expect, tolerance = resolver.named(source.items("expect"), scope), source.get("tolerance")
    return ir.Check(
        source.text_of("name"),
        arguments,
        pulse(source.get("pulse")),
        expect,
        resolver.optional(tolerance, scope),
    )
