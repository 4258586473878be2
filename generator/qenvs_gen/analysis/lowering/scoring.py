"""Lowering what reads observables and quantities: further quantities, the reward, the early end."""

import re
from dataclasses import replace

from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.context import TaskContext
from qenvs_gen.analysis.scope import OF_SYSTEMS, Meaning
from qenvs_gen.syntax.reading import Node, normalised
from qenvs_gen.syntax.tree import Expr

_ONLY_A_STEP = "Only a reward's `step` and `final`, and `stop_when`, see {}."


class Scoring:
    def __init__(self, task: TaskContext) -> None:
        self.task, self.resolver = task, task.resolver
        self.known: list[str] = []  # the quantities so far
        self._variables = dict(task.variables)  # less those of which it has warned
        time = task.running["t"]
        scope = task.scope.explaining(
            [*task.outcomes.plain, *task.stems], _ONLY_A_STEP.format("outcomes")
        )
        scope = scope.explaining([*task.controls, "previous"], _ONLY_A_STEP.format("the controls"))
        offered = {name: Meaning(name, at=time.at) for name in task.observables.plain}
        from_target = {name: Meaning(name, at=time.at) for name in task.of_the_target}
        running = task.variables | {"t": time}
        self.scope = replace(scope, names=from_target | offered | scope.names | running)
        self.functions = {
            k: v for k, v in OF_SYSTEMS.items() if k not in offered | scope.names | running
        }
        self.with_controls = task.running | task.previous
        reported = [*task.of_the_target, *task.source.names("quantities")]
        self.former = {
            f"previous.{name}": task.earlier(name, meaning)
            for name, meaning in task.variables.items()
            if name not in reported and not task.observables.has(name)
        }

    def quantities(self, source: Node) -> Expr:
        made = []
        later = map(normalised, source.value)
        self.scope = self.scope.explaining(later, "A quantity sees only those before it.")
        for text, node in source.value.items():
            value = self.resolver.expression(
                node, self.scope.adding(self.functions), self._of_a_state
            )
            made.append((self.resolver.identifier(text, node.key_at), value))
            self.known.append(made[-1][0])
        return nodes.mapping(source, made)

    def reward(self, source: Node) -> Expr:
        if isinstance(source.value, dict):
            gain = self.resolver.within(self.scope, self._of_a_state)
            keys = {"gain": gain, "step": self.of_a_step, "final": self.of_a_step}
            return nodes.record("Reward", source, keys)
        if re.fullmatch(r"[\w+-]+", source.text):
            return nodes.call("Reward.gain_of", nodes.name(source), source=source)
        message = "A reward is one name. Write an expression as {gain: ...} or {step: ...}."
        return self.resolver.refuse(source.at, message)

    def of_a_step(self, source: Node) -> Expr:
        scope = self.scope.adding(self.with_controls | self.former).explaining(
            ["previous"],
            "`previous.` goes before a control, an observable or a quantity, or a variable.",
        )
        return self.resolver.expression(source, scope, self._of_a_step)

    def _of_a_state(self, name: str, is_called: bool, function: str = "measured") -> Meaning | None:
        task = self.task
        # A battery's `purity` is no name of the user's, so it doesn't hide the function.
        is_the_targets = name in task.of_the_target and not (is_called and name in self.functions)
        is_of_the_state = is_the_targets or task.observables.has(name)
        if is_of_the_state and (variable := self._variables.pop(name, None)) and variable.at:
            where = "In `quantities`, the reward and `stop_when`"
            message = f"{where}, `{name}` is the entry of `info` and not this variable. Rename it."
            self.resolver.warn(variable.at, message)
        if is_of_the_state or name in self.known:
            return task.value(function, name)
        if name in self.with_controls:
            return None
        return task.guessed(function, name, is_called, self.scope)

    def _of_a_step(self, name: str, is_called: bool) -> Meaning | None:
        if name.startswith("previous."):
            return self._of_a_state(name.removeprefix("previous."), False, "measured_before")
        task = self.task
        is_named = name in (*self.known, *task.of_the_target, *task.observables.plain)
        is_in_a_family = task.observables.has(name) and name not in task.outcomes.plain
        if is_named or is_in_a_family or name in self.with_controls:
            return self._of_a_state(name, is_called)
        found = task.of_the_step(name, is_called) or self._of_a_state(name, is_called)
        return found or task.guessed("outcome", name, is_called, self.scope)
