"""A suite's spec: its entries, and their faults."""

import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from qenvs.registration import Entry
from qenvs_gen.syntax.diagnostics import Diagnostic, SpecError, fault
from qenvs_gen.syntax.numbers import number, step_count
from qenvs_gen.syntax.reading import Node, normalised


@dataclass(frozen=True)
class SuiteSpec:
    """Its entries have no `lock` yet."""

    source: Node
    name: str
    entries: tuple[tuple[Entry, Node], ...]

    @property
    def tasks(self) -> list[Entry]:
        return [entry for entry, _ in self.entries]

    @property
    def description(self) -> str:
        return self.source.text_of("description")


def lower_suite(source: Node, faults: list[Diagnostic]) -> SuiteSpec:
    """`source` fits the schema. An entry with a fault is left out."""
    found: dict[str, tuple[Entry, Node]] = {}
    for node in source.entries("tasks"):
        try:
            entry = _entry(node)
        except SpecError as error:
            faults += error.diagnostics
            continue
        if entry.label in found:
            lines = f"{found[entry.label][1].at.line} and {node.at.line}"
            message = f"`{entry.label}` stands twice, on lines {lines}. Keep one."
            faults.append(Diagnostic(node.at, message))
        found.setdefault(entry.label, (entry, node))
    return SuiteSpec(source, source.text_of("suite"), tuple(found.values()))


def _entry(node: Node) -> Entry:
    try:
        steps = step_count(node.text_of("steps"))
    except ValueError as error:
        raise fault(node.value["steps"].at, f"`steps`: {error}") from None
    zero, one = _finite(node.value["zero"]), _finite(node.value["one"])
    if not 0 < one - zero < math.inf:
        message = f"`one` must lie a finite way above `zero`, {zero:g}: a higher return is better."
        raise fault(node.value["one"].at, message)
    arguments = {normalised(name): _value(value) for name, value in node.items("with")}
    return Entry(node.text_of("id"), steps, zero, one, dict(sorted(arguments.items())))


def _finite(node: Node) -> float:
    found = number(node.text)
    if found is None or not math.isfinite(found):
        raise fault(node.at, f"`{node.text}` is not a finite number. Write one such as 0.5.")
    return float(found) + 0.0  # -0 is 0


def _value(node: Node) -> object:
    """An argument of `make`, the same however its numbers are spelt."""
    if isinstance(node.value, dict):
        return {key: _value(child) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [_value(child) for child in node.value]
    if not node.is_plain or number(node.text) is None:
        return node.to_json()
    value = _finite(node)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def refused_arguments(
    suite: SuiteSpec, makers: Mapping[str, Callable[..., object]]
) -> Iterator[Diagnostic]:
    """`make` is the judge of each `with`, so no second list of its arguments is kept."""
    for entry, node in suite.entries:
        if not entry.arguments or entry.id not in makers:
            continue
        import jax  # which takes a second, and most checks do without

        try:
            with jax.enable_x64(True), warnings.catch_warnings(action="ignore"):
                makers[entry.id](**entry.arguments)
        except (TypeError, ValueError) as error:
            cause = error.diagnostics[0].message if isinstance(error, SpecError) else str(error)
            given = dict(node.items("with"))
            named = (given[word] for word in re.findall(r"\w+", cause) if word in given)
            at = next(named, node.value["with"]).key_at
            yield Diagnostic(at, f"`make` refuses these arguments of {entry.id}. {cause}")
