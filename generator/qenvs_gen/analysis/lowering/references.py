"""Lowering the keys that decide nothing of a task's behaviour: pulses, policies and checks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from qenvs.definition.physics import Family
from qenvs.pulses.stored import StoredPulse, opened
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.context import TaskContext
from qenvs_gen.analysis.lowering.draws_and_noise import is_shown
from qenvs_gen.analysis.lowering.running import control_entries
from qenvs_gen.analysis.scope import Meaning, Scope, family_member
from qenvs_gen.syntax import limits
from qenvs_gen.syntax.reading import Node, normalised
from qenvs_gen.syntax.tree import BROKEN, Expr

_NOT_OBSERVED = "A policy reads only what its observation holds."
_WHY_NOT = {
    "t": "A policy counts its time with `step_index`.",
    "action_bound": "A policy reads parameters and `let` numbers; its actions are clipped anyway.",
    "previous": "In a policy, `previous.` goes only before a control.",
}


def lower_pulse(source: Node, task: TaskContext) -> Expr:
    """A pulse is expressions in `t`, or a pulse file beside the spec."""
    resolver, file = task.resolver, source.get("file")
    if file and "file" not in task.controls and len(source.value) == 1:
        return _stored_pulse(source, file, task)
    if not resolver.are_controls(source, task.controls):
        return BROKEN
    scope = task.scope.without_draws("A pulse is the same in every episode.")
    value = resolver.within(scope.adding({"t": task.running["t"]}))
    return nodes.lazily(nodes.by_name(source, value, allows_none=True))


def _stored_pulse(source: Node, file: Node, task: TaskContext) -> Expr:
    try:
        path = source.at.path.parent / file.text
        stored = _opened(path, task.root)
        channels = _channels(task, stored.pulse.channels)
        rows = stored.pulse.to_actions(channels).tolist()
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        return task.resolver.refuse(file.at, f"The pulse file {file.text} cannot be used: {reason}")
    if note := stored.pulse.placement(channels):
        task.resolver.warn(file.at, note)
    task.pulse_files[source.at] = ir.PulseFile(path.resolve(), stored)
    return nodes.lazily(nodes.literal(tuple(map(tuple, rows)), source))


def _channels(task: TaskContext, in_the_file: Sequence[str]) -> list[str]:
    """A count that is an expression is not known yet, so there the file's channels are taken."""
    channels = []
    for name, count in (*control_entries(task.model.source), *control_entries(task.source)):
        if count is None:
            channels.append(name.name)
            continue
        size = sum(bool(family_member(channel, [name.name])) for channel in in_the_file)
        size = int(count.text) if count.text.isdecimal() else max(size, 1)
        channels += Family(name.name, size).channels
    return channels


def _opened(path: Path, root: Path) -> StoredPulse:
    if not path.resolve().is_relative_to(root.resolve()):
        raise ValueError("it lies outside the specs folder. Put it beside the spec.")
    if path.stat().st_size > limits.PULSE_BYTES or not path.is_file():
        raise ValueError(f"it is not a file within the limit of {limits.PULSE_BYTES:,} bytes.")
    return opened(path)


def lower_policy(source: Node, task: TaskContext) -> Expr:
    """Whether the observation holds an observable or an outcome is left to the runtime's rules."""
    resolver, scope = task.resolver, _policy_scope(task)
    has_ended: dict[str, bool] = {}  # for each memory, whether its definition has

    def lookup(name: str, is_called: bool) -> Meaning | None:
        if name in has_ended and (has_ended[name] or not is_called):
            return task.value("remembered", name)
        return None if name.startswith("previous.") else _observed(name, is_called, task, scope)

    def memory(group: Node) -> Expr:
        entries = {resolver.own_name(key, node.key_at): node for key, node in group.value.items()}
        before = scope.explaining(entries, "A memory starts before anything is remembered.")
        starts = [resolver.expression(n.get("start"), before, lookup) for n in entries.values()]
        has_ended.update(dict.fromkeys(entries, False))
        made = []
        for (name, node), start in zip(entries.items(), starts, strict=True):
            first = [nodes.field("start", start, "start")]
            made.append((name, nodes.record("PolicyMemory", node, {"next": value}, first)))
            has_ended[name] = True
        return nodes.mapping(group, made)

    def actions(group: Node) -> Expr:
        made = nodes.by_name(group, value)
        return made if resolver.are_controls(group, task.controls) else BROKEN

    value = resolver.within(scope, lookup)
    keys = {"memory": memory, "actions": actions}
    return nodes.lazily(nodes.record("ReferencePolicy", source, keys))


def _policy_scope(task: TaskContext) -> Scope:
    """It holds only what an agent could know."""
    draws = (*task.model.source.items("random"), *task.source.items("random"))
    shown = [normalised(text) for text, node in draws if is_shown(node)]
    quantities = [*task.of_the_target, *task.source.names("quantities")]
    scope = task.scope.explaining(quantities, _NOT_OBSERVED)
    scope = scope.explaining(task.controls, "A policy reads its last action as previous.<control>.")
    scope = scope.without_draws("A policy reads only draws with `shown: true`.", shown)
    names = {name: meaning for name, meaning in scope.names.items() if name != "action_bound"}
    names |= {name: meaning for name, meaning in task.variables.items() if meaning.is_shown}
    scope = scope.explaining(task.variables, "A policy reads only variables with `shown: true`.")
    return replace(scope, names=names | task.previous, elsewhere=scope.elsewhere | _WHY_NOT)


def _observed(name: str, is_called: bool, task: TaskContext, scope: Scope) -> Meaning | None:
    """An observable hides another meaning of its name only if the default observation holds it."""
    mode = task.source.find(["observation"]).text_of("mode")
    chosen = [node.name for node in task.source.entries("observables")]
    if task.correlations.has(name):
        is_held = mode == "correlations"
    else:
        is_held = (name in chosen or not chosen) and mode in ("expectations", "correlations")
    is_observable = task.observables.has(name) or task.correlations.has(name)
    if is_observable and (is_held or name not in scope.names) and name not in task.outcomes.plain:
        return task.value("measured", name)
    guess = "outcome" if mode == "record" else "measured"
    return task.of_the_step(name, is_called) or task.guessed(guess, name, is_called, scope)


def lower_check(
    source: Node, task: TaskContext, scope: Scope, parameters: tuple[ir.Parameter, ...]
) -> Expr:
    scope = scope.without_draws("A check holds means over the draws.")
    value, declared = task.resolver.within(scope), {p.name: p for p in parameters}

    def argument(name: str, node: Node) -> tuple[str, Expr]:
        known = declared.get(name)
        kind, choices = (known.type, known.choices) if known else ("real", ())
        return name, task.resolver.parameter_value(kind, choices, node, scope)

    first = [nodes.field("name", nodes.word(source.value["name"]), "name")]
    if pairs := [argument(normalised(text), node) for text, node in source.items("with")]:
        arguments = nodes.mapping(source.value["with"], pairs, allows_none=True)
        first.append(nodes.field("arguments", nodes.lazily(arguments), "with"))
    keys: dict[str, nodes.Lowering] = {
        "pulse": lambda node: lower_pulse(node, task),
        "policy": lambda node: lower_policy(node, task),
        "episodes": value,
        "noise": lambda node: nodes.literal(node.to_json(), node),
        "expect": lambda node: nodes.lazily(nodes.by_name(node, value, allows_none=True)),
        "tolerance": value,
    }
    return nodes.record("Check", source, keys, first)
