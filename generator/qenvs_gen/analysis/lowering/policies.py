"""Lowering a policy. Its scope holds only what an agent could know."""

from dataclasses import replace

from qenvs_gen.analysis.checker import Checker
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.common import Resolver, normalised
from qenvs_gen.analysis.lowering.model import LoweredModel
from qenvs_gen.analysis.lowering.running import Running
from qenvs_gen.analysis.scope import Meaning
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import BROKEN, Expr

_NOT_OBSERVED = "A policy reads only what its observation holds."
_WHY_NOT = {
    "t": "A policy counts its time with `step_index`.",
    "action_bound": "A policy reads parameters and `let` numbers; its actions are clipped anyway.",
    "previous": "In a policy, `previous.` goes only before a control.",
}


class Policies:
    """Whether the observation holds an observable or an outcome is left to the runtime's rules."""

    def __init__(
        self,
        resolver: Resolver,
        running: Running,
        model: LoweredModel,
        task: Node,
        of_the_target: list[str],
    ) -> None:
        controls = model.model.controls
        self.resolver, self.running, self.controls = resolver, running, controls
        self.mode = task.find(["observation"]).text_of("mode")
        self.chosen = [normalised(node.text) for node in task.entries("observables")]
        self.checker = Checker(resolver.faults, self._lookup)
        quantities = [normalised(text) for text, _ in task.items("quantities")]
        scope = running.scope.explaining([*of_the_target, *quantities], _NOT_OBSERVED)
        scope = scope.explaining(controls, "A policy reads its last action as previous.<control>.")
        scope = scope.without_draws("A policy reads only draws with `shown: true`.", model.shown)
        names = {name: meaning for name, meaning in scope.names.items() if name != "action_bound"}
        names |= running.previous(controls)
        self.scope = replace(scope, names=names, elsewhere=scope.elsewhere | _WHY_NOT)
        self.memory: dict[str, bool] = {}  # of the policy at hand: whether its definition has ended

    def lowered(self, source: Node) -> Expr:
        self.memory = {}
        keys: dict[str, nodes.Lowering] = {"memory": self._memory, "actions": self._actions}
        return nodes.lazily(nodes.record("ReferencePolicy", source, keys))

    def _memory(self, source: Node) -> Expr:
        entries = {self.resolver.own_name(k, node.key_at): node for k, node in source.value.items()}
        before = self.scope.explaining(entries, "A memory starts before anything is remembered.")
        starts = {
            name: self.checker.value(self.resolver.parsed(node.get("start")), before)[0]
            for name, node in entries.items()
        }
        self.memory, made = dict.fromkeys(entries, False), []
        for name, node in entries.items():
            start = nodes.field("start", starts[name], "start")
            made.append((name, nodes.record("PolicyMemory", node, {"next": self._value}, [start])))
            self.memory[name] = True
        return nodes.mapping(source, made)

    def _actions(self, source: Node) -> Expr:
        made = self.resolver.by_name(source, self._value)
        return made if self.resolver.are_controls(source, self.controls) else BROKEN

    def _value(self, source: Node) -> Expr:
        return self.checker.value(self.resolver.parsed(source), self.scope)[0]

    def _lookup(self, name: str, is_called: bool) -> Meaning | None:
        running = self.running
        if name in self.memory and (self.memory[name] or not is_called):
            return running.value("remembered", name)
        if name.startswith("previous."):
            return None
        is_observable = running.observables.has(name) or running.correlations.has(name)
        is_hiding = name not in self.scope.names or self._is_shown(name)
        if is_observable and is_hiding and name not in running.outcomes.plain:
            return running.value("measured", name)
        guess = "outcome" if self.mode == "record" else "measured"
        found = running.of_the_step(name, is_called)
        return found or running.guessed(guess, name, is_called, self.scope)

    def _is_shown(self, name: str) -> bool:
        if self.running.correlations.has(name):
            return self.mode == "correlations"
        is_chosen = name in self.chosen or not self.chosen
        return is_chosen and self.mode in ("expectations", "correlations")
