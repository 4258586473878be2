"""Resolving a task."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from qenvs.definition.rules import Place
from qenvs.definition.targets import BatteryTarget, GateTarget, StateTarget
from qenvs.suggest import suggestion
from qenvs_gen import ir
from qenvs_gen.expressions.checker import Checker
from qenvs_gen.expressions.scope import LIBRARY, Meaning, Scope
from qenvs_gen.expressions.tree import BROKEN, Expr
from qenvs_gen.reading import Node
from qenvs_gen.resolve.common import SETTINGS, Resolver, normalised
from qenvs_gen.resolve.model import ResolvedModel, resolve_model
from qenvs_gen.resolve.pulses import resolve_pulse

TARGETS: dict[str, Any] = {"state": StateTarget, "gate": GateTarget, "battery": BatteryTarget}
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
    outcomes = _Outcomes(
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


class _Outcomes:
    """The parts of a task that read observables and quantities."""

    def __init__(
        self,
        resolver: Resolver,
        scope: Scope,
        model: ResolvedModel,
        target: ir.Target,
        observables: tuple[ir.Observable, ...],
        is_lenient: bool,
    ) -> None:
        self.resolver, self.is_lenient = resolver, is_lenient
        self.known = list(TARGETS[target.kind].quantities)
        self.patterns = [_pattern(observable) for observable in observables]
        if target.kind == "gate":
            self.known += [f"state_{name}" for name in self.known]
        self.used: dict[str, Meaning] = {}
        self.previous = {
            name: Meaning(scope.new_variable(f"previous_{name}"), "number", True)
            for name in model.model.controls
        }
        plain = [p for o in observables if not o.loop for p in o.name[:1] if isinstance(p, str)]
        self.scope = scope.explaining(
            [*self.previous, "previous"],
            "Only a reward's `step` and `final`, and `stop_when`, see the controls.",
        ).adding({"t": model.running["t"]})
        self.scope = replace(
            self.scope,
            names={n: Meaning(n, at=model.running["t"].at) for n in plain + self.known}
            | self.scope.names,
        )
        earlier = {f"previous.{name}": meaning for name, meaning in self.previous.items()}
        self.with_controls = model.running | earlier
        self.checker = Checker(resolver.faults, self._lookup)

    def quantities(self, source: Node) -> ir.Named:
        made = []
        later = [normalised(text) for text, _ in source.items("quantities")]
        self.scope = self.scope.explaining(later, "A quantity sees only those before it.")
        for text, node in source.items("quantities"):
            made.append(
                (self.resolver.identifier(text, node.key_at), self._expression(node, self.scope))
            )
            self.known.append(made[-1][0])
        return tuple(made)

    def reward(self, source: Node | None) -> str | ir.Named:
        if source is None:
            return (("gain", BROKEN),)
        if isinstance(source.value, str):
            if not re.fullmatch(r"[\w+-]+", source.text):
                message = "A reward is one name. Write an expression as {gain: ...} or {step: ...}."
                self.resolver.refuse(source.at, message)
                return (("gain", BROKEN),)
            return normalised(source.text)
        scopes = {"gain": self.scope}
        return tuple(
            (
                part,
                self._expression(node, scopes.get(part) or self.scope.adding(self.with_controls)),
            )
            for part, node in source.value.items()
        )

    def stop_when(self, source: Node | None) -> Expr | None:
        return self._expression(source, self.scope.adding(self.with_controls)) if source else None

    def placeholders(self) -> tuple[ir.Placeholder, ...]:
        measured = (ir.Placeholder(m.variable, "measured", name) for name, m in self.used.items())
        return (
            *measured,
            *(ir.Placeholder(m.variable, "previous", n) for n, m in self.previous.items()),
        )

    def _expression(self, source: Node, scope: Scope) -> Expr:
        return self.checker.value(self.resolver.parsed(source), scope)[0]

    def _lookup(self, name: str) -> Meaning | None:
        is_free = name not in self.scope.names and name not in self.scope.elsewhere
        matches = any(re.fullmatch(p, name) for p, is_exact in self.patterns if is_exact or is_free)
        if (
            name in self.known
            or matches
            or (self.is_lenient and is_free and name not in self.with_controls)
        ):
            if name not in self.used:
                self.used[name] = Meaning(self.scope.new_variable(name), "number", True)
            return self.used[name]
        return None


def _pattern(observable: ir.Observable) -> tuple[str, bool]:
    """The names that an observable can have, and whether they are narrow enough to hide others."""
    sources = [clause.children[0] for clause in observable.loop if clause.form == "for"]
    counted = all(s.form == "call" and s.children[0] == Expr("library", "range") for s in sources)
    hole = r"\d+" if counted else r"\w+"
    return "".join(re.escape(p) if isinstance(p, str) else hole for p in observable.name), counted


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
