"""What the keys of a task share, above all the names for values of a running episode."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from qenvs.definition.claims import Place
from qenvs.definition.targets import TARGETS
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering import nodes
from qenvs_gen.analysis.lowering.model import LoweredModel
from qenvs_gen.analysis.lowering.resolver import Resolver, name_parts, placeholder
from qenvs_gen.analysis.lowering.running import declare_controls, lower_controls, lower_variables
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.diagnostics import Position
from qenvs_gen.syntax.reading import Node, normalised
from qenvs_gen.syntax.tree import BROKEN, Expr

# The functions of `qenvs.language` that give such a value, and how its variable is named.
_PREFIXES = {"measured": "", "previous": "previous_", "measured_before": "previous_"}
_PREFIXES |= {"step_index": "", "outcome": "", "remembered": ""}


class Names:
    """Of observables or outcomes. Those of a family such as s{i} are known only by their shape."""

    def __init__(self, entries: Iterable[tuple[str, Node]]) -> None:
        self.plain: list[str] = []
        self._counted: list[str] = []
        self._loose: list[str] = []
        for text, entry in entries:
            parts = [re.escape(part) for part in name_parts(text)[::2]]
            if len(parts) == 1:
                self.plain.append(normalised(text))
            elif re.search(r"\bin\b(?!\s*range\s*\()", entry.text_of("for")):
                self._loose.append(r"\w+".join(parts))
            else:
                self._counted.append(r"\d+".join(parts))

    def has(self, name: str) -> bool:
        """Surely enough for it to hide another meaning of the name."""
        return name in self.plain or any(re.fullmatch(shape, name) for shape in self._counted)

    def may_have(self, name: str) -> bool:
        return self.has(name) or any(re.fullmatch(shape, name) for shape in self._loose)


class TaskContext:
    """Pulse files may be read under `root` alone, and `pulse_files` lists those that were."""

    def __init__(
        self,
        source: Node,
        lowered: LoweredModel,
        resolver: Resolver,
        scope: Scope,
        damaged: frozenset[Place],
        root: Path,
    ) -> None:
        self.source, self.resolver, self.damaged, self.root = source, resolver, damaged, root
        self.model, model = lowered.model, lowered.model.source
        self.own_controls = declare_controls(source, resolver, scope)
        self.running = lowered.running | self.own_controls
        self.controls = {n: self.running[n] for n in (*self.model.controls, *self.own_controls)}
        kept, variables = lower_variables(source, resolver, scope)
        named, self.controls_field = lower_controls(source, self.own_controls, resolver, scope)
        self.variables, self._statements = lowered.variables | variables, [*kept, *named]
        self.pulse_files: dict[Position, ir.PulseFile] = {}
        self.of_the_target = _quantities_of_the_target(source, damaged)
        absent = [] if self.of_the_target else ["fidelity"]
        self.scope = scope.explaining(absent, "It comes with a `target`; this task has none.")
        self.observables = Names([*model.items("observables"), *source.items("observables")])
        self.correlations = Names(model.items("correlations"))
        readers = (*source.entries("step"), *model.entries("dissipators"))
        self.outcomes = Names((entry.text_of("as"), entry) for entry in readers if entry.get("as"))
        self._made: dict[str, dict[str, Meaning]] = {function: {} for function in _PREFIXES}
        self.previous = {
            f"previous.{name}": self.earlier(name, meaning)
            if meaning.is_family
            else self.value("previous", name)
            for name, meaning in self.controls.items()
        }
        # By the name of an array of outcomes, the entries that could make it, with their scopes.
        self.stems: dict[str, list[tuple[Node, Scope]]] = {}
        for entry in (entry for entry in readers if entry.get("for")):
            stem, *rest = name_parts(entry.text_of("as"))
            if len(rest) == 2 and not rest[1]:
                seen = lowered.scope if entry.get("monitor") else scope
                self.stems.setdefault(stem, []).append((entry, seen))
        self._arrays: dict[str, Meaning] = {}

    def earlier(self, name: str, now: Meaning) -> Meaning:
        """A family of controls or a variable, one step before."""
        variable = self.scope.new_variable(f"previous_{name}")
        value = nodes.call("earlier", nodes.variable(now.variable))
        self._statements.append(ir.Statement(variable, value, is_optional=True))
        return replace(now, variable=variable, at=None)

    def value(self, function: str, name: str) -> Meaning:
        if name not in self._made[function]:
            variable = self.scope.new_variable(_PREFIXES[function] + name)
            self._made[function][name] = Meaning(variable, "number", True)
        return self._made[function][name]

    def of_the_step(self, name: str, is_called: bool) -> Meaning | None:
        """An outcome, an array of them or the step's index. None hides a declared name."""
        known = self.variables.get(name) or self.scope.names.get(name)
        if known and not known.is_library:
            return None
        if self.outcomes.has(name):
            return self.value("outcome", name)
        if is_called:
            return None
        if name == "step_index":
            return self.value("step_index", name)
        is_free = name not in self.running and (known is None or known.kind == "function")
        return self._outcome_array(name) if is_free and name in self.stems else None

    def _outcome_array(self, stem: str) -> Meaning:
        """The outcomes `as: s{i}` of one loop, in its order."""
        if stem not in self._arrays:
            (entry, scope), *others = self.stems[stem]
            quiet = Resolver([])  # the entry reports its own faults
            made = quiet.entry(
                entry, scope, lambda inner: nodes.call("outcome", quiet.outcome_name(entry, inner))
            )
            listed = Expr("comprehension", None, made.children)
            value = BROKEN if quiet.faults else nodes.call("array", listed, source=entry.get("as"))
            for other, _ in others[:1]:
                message = (
                    f"The array `{stem}` is read, but two loops name its outcomes. Rename one."
                )
                value = self.resolver.refuse(other.value["as"].at, message)
            self._arrays[stem] = Meaning(self.scope.new_variable(stem), varies=True)
            statement = ir.Statement(self._arrays[stem].variable, value, is_optional=True)
            self._statements.append(statement)
        return self._arrays[stem]

    def guessed(self, function: str, name: str, is_called: bool, scope: Scope) -> Meaning | None:
        """For a name that means nothing in `scope`, but that a family over words could make."""
        known = scope.names.get(name)
        is_taken = known and not (known.is_library and known.kind == "function")
        if is_taken or is_called or name in scope.elsewhere:
            return None
        names = self.outcomes if function == "outcome" else self.observables
        # A part of the spec that is missing may have named anything.
        is_possible = names.may_have(name) or self.damaged or self.model.damaged
        return self.value(function, name) if is_possible else None

    def placeholders(self) -> list[ir.Statement]:
        """With the statements of its own controls and variables."""
        return self._statements + [
            placeholder(meaning, function, *([] if function == "step_index" else [name]))
            for function, made in self._made.items()
            for name, meaning in made.items()
        ]


def _quantities_of_the_target(task: Node, damaged: frozenset[Place]) -> list[str]:
    if not task.get("target"):
        return ["fidelity"] if ("target",) in damaged else []
    kind = task.value["target"].kind(TARGETS)
    names = list(TARGETS[kind].quantities)
    return names + [f"state_{name}" for name in names if kind == "gate"]
