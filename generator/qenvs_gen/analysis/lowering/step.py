"""Lowering a task's `step`."""

from dataclasses import replace
from functools import partial

from qenvs.support import limits
from qenvs.support.suggest import suggestion
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.context import TaskContext
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.reading import Node, normalised
from qenvs_gen.syntax.tree import Expr, Limit

_KINDS = {
    "evolve": "EvolveStage",
    "gate": "GateStage",
    "channel": "ChannelStage",
    "reset": "ResetStage",
    "measure": "MeasureStage",
    "set": "SetStage",
}
_LIMITS = (
    Limit(limits.STAGES, "A step has too many stages"),
    Limit(limits.OUTCOMES, "A step has too many outcomes", _KINDS["measure"]),
)
_NOT_THE_STATE = "A stage cannot read the state. Measure it, and read the outcome."
_NOT_YET = "It is read before it is measured. Put its stage first."


def lower_step(source: Node, task: TaskContext) -> Expr:
    resolver = task.resolver
    outer = task.scope.adding(task.running | task.variables)
    outer = outer.explaining(task.observables.plain, _NOT_THE_STATE)
    reported = [*task.of_the_target, *task.source.names("quantities")]
    outer = outer.explaining(reported, _NOT_THE_STATE)
    outer = outer.explaining(["previous"], "A stage sees only its own step.")
    later = [normalised(stage.text_of("as")) for stage in source.value]  # outcomes still to come

    def lookup(name: str, is_called: bool) -> Meaning | None:
        if name in later:
            return None
        return task.of_the_step(name, is_called) or task.guessed("outcome", name, is_called, outer)

    def stage(node: Node, scope: Scope) -> Expr:
        kind, value = node.kind(_KINDS), resolver.within(scope, lookup)
        if kind == "set":
            return nodes.record(
                _KINDS[kind], node, {kind: partial(_set, task, value), "when": value}
            )
        subject, meaning = resolver.checked(node.value[kind], scope, lookup)
        systems = subject if meaning.kind == "list" else Expr("list", None, (subject,))
        keys: dict[str, nodes.Lowering] = {
            kind: lambda _: subject,
            "as": lambda _: resolver.outcome_name(node, scope),
            "to": lambda state: _on(systems, value(state)),
            **dict.fromkeys(["noise", "readout_error", "when"], value),
        }
        return nodes.record(_KINDS[kind], node, keys)

    entries = []
    for node in source.value:
        entries.append(
            resolver.entry(node, outer.explaining(later, _NOT_YET), partial(stage, node))
        )
        later.pop(0)
    return Expr("entries", _LIMITS, tuple(entries), source)


def _set(task: TaskContext, value: nodes.Lowering, source: Node) -> Expr:
    made = nodes.by_name(source, value)
    for text, node in source.value.items():
        if normalised(text) not in task.variables:
            hint = suggestion(text, task.variables, "The variables are")
            if "[" in text:
                hint = "Assign to the whole array."
            elif not task.variables:
                hint = "Declare it under `variables`."
            made = task.resolver.refuse(node.key_at, f"There is no variable `{text}`. {hint}")
    return made


def _on(systems: Expr, state: Expr) -> Expr:
    """`state`, with `ket(...)` taking a level for each of `systems` alone."""
    if state == nodes.named("space.ket"):
        return replace(state, children=(nodes.call("space.only", systems, source=state.source),))
    return replace(state, children=tuple(_on(systems, child) for child in state.children))
