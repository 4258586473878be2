"""Lowering what reads observables and quantities: further quantities, the reward, the early end."""

import re
from dataclasses import replace

from qenvs.definition.targets import TARGETS
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.checker import Checker
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.common import Resolver, name, name_parts, normalised, placeholder
from qenvs_gen.analysis.lowering.model import LoweredModel
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import BROKEN, Expr


class Outcomes:
    def __init__(
        self, resolver: Resolver, scope: Scope, model: LoweredModel, task: Node, is_lenient: bool
    ) -> None:
        self.resolver, self.is_lenient = resolver, is_lenient
        kind = next((kind for kind in TARGETS if task.find(["target"]).get(kind)), "state")
        self.known = list(TARGETS[kind].quantities)
        if kind == "gate":
            self.known += [f"state_{name}" for name in self.known]
        groups = [owner.get("observables") for owner in (model.model.source, task)]
        observables = [
            o for g in groups if g and isinstance(g.value, dict) for o in g.value.items()
        ]
        self.patterns = [_pattern(text, node) for text, node in observables]
        self.used: dict[str, Meaning] = {}
        self.previous = {
            name: Meaning(scope.new_variable(f"previous_{name}"), "number", True)
            for name in model.model.controls
        }
        plain = [normalised(text) for text, node in observables if not node.get("for")]
        scope = scope.explaining(
            [*self.previous, "previous"],
            "Only a reward's `step` and `final`, and `stop_when`, see the controls.",
        ).adding({"t": model.running["t"]})
        offered = {name: Meaning(name, at=model.running["t"].at) for name in plain + self.known}
        self.scope = replace(scope, names=offered | scope.names)
        earlier = {f"previous.{name}": meaning for name, meaning in self.previous.items()}
        self.with_controls = model.running | earlier
        self.checker = Checker(resolver.faults, self._lookup)

    def quantities(self, source: Node) -> Expr:
        made = []
        later = map(normalised, source.value)
        self.scope = self.scope.explaining(later, "A quantity sees only those before it.")
        for text, node in source.value.items():
            made.append((self.resolver.identifier(text, node.key_at), self.of_a_state(node)))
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
        return self.checker.value(self.resolver.parsed(source), self.scope)[0]

    def of_a_step(self, source: Node) -> Expr:
        scope = self.scope.adding(self.with_controls)
        return self.checker.value(self.resolver.parsed(source), scope)[0]

    def placeholders(self) -> list[ir.Statement]:
        made = [placeholder(meaning, "measured", name) for name, meaning in self.used.items()]
        return made + [placeholder(m, "previous", name) for name, m in self.previous.items()]

    def _lookup(self, name: str) -> Meaning | None:
        is_free = name not in self.scope.names and name not in self.scope.elsewhere
        matches = any(re.fullmatch(p, name) for p, is_exact in self.patterns if is_exact or is_free)
        is_guessed = self.is_lenient and is_free and name not in self.with_controls
        if name not in self.used and (name in self.known or matches or is_guessed):
            self.used[name] = Meaning(self.scope.new_variable(name), "number", True)
        return self.used.get(name)


def _pattern(text: str, observable: Node) -> tuple[str, bool]:
    """The names that an observable can have, and whether they are narrow enough to hide others."""
    is_counted = not re.search(r"\bin\b(?!\s*range\s*\()", observable.text_of("for"))
    hole = r"\d+" if is_counted else r"\w+"
    return hole.join(map(re.escape, name_parts(text)[::2])), is_counted
