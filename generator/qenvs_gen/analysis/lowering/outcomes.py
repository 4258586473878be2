"""Resolving quantities, the reward and the early end."""

import re
from dataclasses import replace

from qenvs.definition.targets import TARGETS
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.checker import Checker
from qenvs_gen.analysis.lowering.common import Resolver, normalised
from qenvs_gen.analysis.lowering.model import ResolvedModel
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import BROKEN, Expr


class Outcomes:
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
