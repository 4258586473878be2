"""Lowering what reads observables and quantities: further quantities, the reward, the early end."""

import re
from dataclasses import replace

from qenvs_gen.analysis.checker import Checker
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.common import Resolver, name, normalised
from qenvs_gen.analysis.lowering.model import LoweredModel
from qenvs_gen.analysis.lowering.running import Running
from qenvs_gen.analysis.scope import OF_SYSTEMS, Meaning
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import BROKEN, Expr

_ONLY_A_STEP = "Only a reward's `step` and `final`, and `stop_when`, see {}."


class Scoring:
    def __init__(
        self, resolver: Resolver, running: Running, model: LoweredModel, of_the_target: list[str]
    ) -> None:
        self.resolver, self.running, self.of_the_target = resolver, running, of_the_target
        self.known: list[str] = []  # the quantities so far
        controls, time = model.model.controls, model.running["t"]
        scope = running.scope.explaining(running.outcomes.plain, _ONLY_A_STEP.format("outcomes"))
        scope = scope.explaining([*controls, "previous"], _ONLY_A_STEP.format("the controls"))
        offered = {name: Meaning(name, at=time.at) for name in running.observables.plain}
        from_target = {name: Meaning(name, at=time.at) for name in of_the_target}
        self.scope = replace(scope, names=from_target | offered | scope.names | {"t": time})
        self.functions = {k: v for k, v in OF_SYSTEMS.items() if k not in offered | scope.names}
        self.with_controls = model.running | running.previous(controls)

    def quantities(self, source: Node) -> Expr:
        made = []
        later = map(normalised, source.value)
        self.scope = self.scope.explaining(later, "A quantity sees only those before it.")
        checker = Checker(self.resolver.faults, self._of_a_state)
        for text, node in source.value.items():
            value = checker.value(self.resolver.parsed(node), self.scope.adding(self.functions))[0]
            made.append((self.resolver.identifier(text, node.key_at), value))
            self.known.append(made[-1][0])
        return nodes.mapping(source, made)

    def reward(self, source: Node) -> Expr:
        if isinstance(source.value, dict):
            keys = {"gain": self.of_a_state, "step": self.of_a_step, "final": self.of_a_step}
            return nodes.record("Reward", source, keys)
        if re.fullmatch(r"[\w+-]+", source.text):
            return nodes.call("Reward.gain_of", name(source), source=source)
        message = "A reward is one name. Write an expression as {gain: ...} or {step: ...}."
        self.resolver.refuse(source.at, message)
        return BROKEN

    def of_a_state(self, source: Node) -> Expr:
        checker = Checker(self.resolver.faults, self._of_a_state)
        return checker.value(self.resolver.parsed(source), self.scope)[0]

    def of_a_step(self, source: Node) -> Expr:
        checker = Checker(self.resolver.faults, self._of_a_step)
        scope = self.scope.adding(self.with_controls).explaining(
            ["previous"], "`previous.` goes before a control, an observable or a quantity."
        )
        return checker.value(self.resolver.parsed(source), scope)[0]

    def _of_a_state(self, name: str, is_called: bool, function: str = "measured") -> Meaning | None:
        # A battery's `purity` is no name of the user's, so it doesn't hide the function.
        is_the_targets = name in self.of_the_target and not (is_called and name in self.functions)
        if is_the_targets or name in self.known or self.running.observables.has(name):
            return self.running.value(function, name)
        if name in self.with_controls:
            return None
        return self.running.guessed(function, name, is_called, self.scope)

    def _of_a_step(self, name: str, is_called: bool) -> Meaning | None:
        if name.startswith("previous."):
            return self._of_a_state(name.removeprefix("previous."), False, "measured_before")
        running = self.running
        is_named = name in (*self.known, *self.of_the_target, *running.observables.plain)
        is_in_a_family = running.observables.has(name) and name not in running.outcomes.plain
        is_free = not (is_named or is_in_a_family or name in self.with_controls)
        return (
            (running.of_the_step(name, is_called) if is_free else None)
            or self._of_a_state(name, is_called)
            or (running.guessed("outcome", name, is_called, self.scope) if is_free else None)
        )
