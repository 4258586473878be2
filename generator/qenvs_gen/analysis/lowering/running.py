"""The names that stand for values of a running episode, and the variables that hold them."""

import re
from collections.abc import Iterable

from qenvs_gen.analysis import ir
from qenvs_gen.analysis.lowering.common import name_parts, normalised, placeholder
from qenvs_gen.analysis.scope import Meaning, Scope
from qenvs_gen.syntax.reading import Node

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


class Running:
    """`is_lenient` if a part of the spec that may have named something is missing."""

    def __init__(self, scope: Scope, model: Node, task: Node, is_lenient: bool) -> None:
        self.scope, self.is_lenient = scope, is_lenient
        self.observables = Names([*_named(model, "observables"), *_named(task, "observables")])
        self.correlations = Names(_named(model, "correlations"))
        readers = (*task.entries("step"), *model.entries("dissipators"))
        self.outcomes = Names((entry.text_of("as"), entry) for entry in readers if entry.get("as"))
        self._made: dict[str, dict[str, Meaning]] = {function: {} for function in _PREFIXES}

    def value(self, function: str, name: str) -> Meaning:
        if name not in self._made[function]:
            variable = self.scope.new_variable(_PREFIXES[function] + name)
            self._made[function][name] = Meaning(variable, "number", True)
        return self._made[function][name]

    def previous(self, controls: Iterable[str]) -> dict[str, Meaning]:
        return {f"previous.{name}": self.value("previous", name) for name in controls}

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
        return self.value(function, name) if names.may_have(name) or self.is_lenient else None

    def placeholders(self) -> list[ir.Statement]:
        return [
            placeholder(meaning, function, *([] if function == "step_index" else [name]))
            for function, made in self._made.items()
            for name, meaning in made.items()
        ]


def _named(owner: Node, key: str) -> Iterable[tuple[str, Node]]:
    group = owner.get(key)
    return group.value.items() if group and isinstance(group.value, dict) else ()
