"""Lowering a task's `step`."""

from dataclasses import replace
from functools import partial

from qenvs.support import limits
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
}
_NOT_THE_STATE = "A stage cannot read the state. Measure it, and read the outcome."
_NOT_YET = "It is read before it is measured. Put its stage first."


def lower_step(source: Node, task: TaskContext) -> Expr:
    resolver = task.resolver
    outer = task.scope.adding(task.running).explaining(task.observables.plain, _NOT_THE_STATE)
    outer = outer.explaining(["previous"], "A stage sees only its own step.")
    later = [normalised(stage.text_of("as")) for stage in source.value]  # outcomes still to come

    def lookup(name: str, is_called: bool) -> Meaning | None:
        if name in later:
            return None
        return task.of_the_step(name, is_called) or task.guessed("outcome", name, is_called, outer)

    def stage(node: Node, scope: Scope) -> Expr:
        kind, value = node.kind(_KINDS), resolver.within(scope, lookup)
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
    limit = Limit(limits.STAGES, "A step has too many stages")
    return Expr("entries", limit, tuple(entries), source)


def _on(systems: Expr, state: Expr) -> Expr:
    """`state`, with `ket(...)` taking a level for each of `systems` alone."""
    if state == nodes.named("space.ket"):
        return replace(state, children=(nodes.call("space.only", systems, source=state.source),))
    return replace(state, children=tuple(_on(systems, child) for child in state.children))
