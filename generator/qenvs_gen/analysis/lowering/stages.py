"""Lowering a task's `step`."""

from dataclasses import replace

from qenvs.support import limits
from qenvs_gen.analysis.checker import Checked, Checker
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.common import Resolver, normalised
from qenvs_gen.analysis.lowering.model import LoweredModel
from qenvs_gen.analysis.lowering.running import Running
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import Expr, Limit

KINDS = {
    "evolve": "EvolveStage",
    "gate": "GateStage",
    "channel": "ChannelStage",
    "reset": "ResetStage",
    "measure": "MeasureStage",
}
_NOT_THE_STATE = "A stage cannot read the state. Measure it, and read the outcome."
_NOT_YET = "It is read before it is measured. Put its stage first."


class Stages:
    def __init__(self, resolver: Resolver, running: Running, model: LoweredModel) -> None:
        self.resolver, self.running = resolver, running
        self.checker = Checker(resolver.faults, self._lookup)
        self.scope = running.scope.adding(model.running).explaining(
            running.observables.plain, _NOT_THE_STATE
        )
        self.scope = self.scope.explaining(["previous"], "A stage sees only its own step.")
        self.later: list[str] = []  # the outcomes of the stages to come

    def lowered(self, source: Node) -> Expr:
        self.later = [normalised(stage.text_of("as")) for stage in source.value]
        made = nodes.entries(source, self._entry)
        return replace(made, value=Limit(limits.STAGES, "A step has too many stages"))

    def _entry(self, source: Node) -> tuple[Expr, ...]:
        scope = self.scope.explaining(self.later, _NOT_YET)
        made = self.resolver.looped(source, scope, lambda inner: (self._stage(source, inner),))
        self.later.pop(0)
        return made

    def _stage(self, source: Node, scope: Scope) -> Expr:
        def checked(node: Node) -> Checked:
            return self.checker.value(self.resolver.parsed(node), scope)

        kind = next(kind for kind in KINDS if source.get(kind))
        subject, meaning = checked(source.value[kind])
        first = [nodes.field(kind, subject, kind)]
        if source.get("as"):
            first.append(nodes.field("name", self.resolver.outcome_name(source, scope), "as"))
        systems = subject if meaning.kind == "list" else Expr("list", None, (subject,))
        keys: dict[str, nodes.Lowering] = {"to": lambda node: _on(systems, checked(node)[0])}
        keys |= dict.fromkeys(["noise", "readout_error", "when"], lambda node: checked(node)[0])
        return nodes.record(KINDS[kind], source, keys, first)

    def _lookup(self, name: str, is_called: bool) -> Meaning | None:
        if name in self.later:
            return None
        found = self.running.of_the_step(name, is_called)
        return found or self.running.guessed("outcome", name, is_called, self.scope)


def _on(systems: Expr, state: Expr) -> Expr:
    """`state`, with `ket(...)` taking a level for each of `systems` alone."""
    if state == nodes.named("space.ket"):
        return replace(state, children=(nodes.call("space.only", systems, source=state.source),))
    return replace(state, children=tuple(_on(systems, child) for child in state.children))
