"""What the keys of a task share, above all the names for values of a running episode."""

import re
from collections.abc import Iterable
from pathlib import Path

from qenvs.definition.claims import Place
from qenvs.definition.targets import TARGETS
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering.model import LoweredModel
from qenvs_gen.analysis.lowering.resolver import Resolver, name_parts, placeholder
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.diagnostics import Position
from qenvs_gen.syntax.reading import Node, normalised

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
        self.model, self.running = lowered.model, lowered.running
        self.controls, model = self.model.controls, self.model.source
        self.pulse_files: dict[Position, ir.PulseFile] = {}
        self.of_the_target = _quantities_of_the_target(source, damaged)
        absent = [] if self.of_the_target else ["fidelity"]
        self.scope = scope.explaining(absent, "It comes with a `target`; this task has none.")
        self.observables = Names([*model.items("observables"), *source.items("observables")])
        self.correlations = Names(model.items("correlations"))
        readers = (*source.entries("step"), *model.entries("dissipators"))
        self.outcomes = Names((entry.text_of("as"), entry) for entry in readers if entry.get("as"))
        self._made: dict[str, dict[str, Meaning]] = {function: {} for function in _PREFIXES}
        self.previous = {f"previous.{name}": self.value("previous", name) for name in self.controls}

    def value(self, function: str, name: str) -> Meaning:
        if name not in self._made[function]:
            variable = self.scope.new_variable(_PREFIXES[function] + name)
            self._made[function][name] = Meaning(variable, "number", True)
        return self._made[function][name]

    def of_the_step(self, name: str, is_called: bool) -> Meaning | None:
        """An outcome or the step's index. Neither hides a name that the spec declares."""
        known = self.scope.names.get(name)
        if known and not known.is_library:
            return None
        if self.outcomes.has(name):
            return self.value("outcome", name)
        return self.value("step_index", name) if name == "step_index" and not is_called else None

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
        return [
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
