"""A task's stages, monitors and reference policy, as sentences and formulas."""

from typing import NamedTuple

from qenvs_gen.analysis.lowering.step import KINDS
from qenvs_gen.emit.pages import latex
from qenvs_gen.syntax.parser import parse, parse_loop
from qenvs_gen.syntax.reading import Node

_SIGNALS = {
    "homodyne": r"dy = \sqrt{\eta} \, \langle L + L^\dagger \rangle \, dt + dW",
    "counting": r"\mathbb{E}[dN] = \eta \, \langle L^\dagger L \rangle \, dt",
}
_DETAILS = {
    "to": r"\text{to }",
    "noise": r"\sigma =",
    "readout_error": r"\text{readout error }",
    "when": r"\text{if }",
}


class Entry(NamedTuple):
    kind: str
    outcome: str  # its name, if it has one
    formula: str


def stage(source: Node) -> Entry:
    kind = next(kind for kind in KINDS if source.get(kind))
    subject = parse(source.value[kind])
    symbol = {"evolve": r"\tau = ", "gate": "U = ", "channel": "K = ", "reset": ""}.get(kind)
    details = [f"{lead} {_of(source, key)}" for key, lead in _DETAILS.items() if source.get(key)]
    formula = _joined(source, (symbol or "") + latex.typeset(subject), *details)
    return Entry("weak" if source.get("noise") else kind, source.text_of("as"), formula)


def monitor(source: Node) -> Entry:
    kind, operator = source.text_of("monitor"), latex.factor(parse(source.value["operator"]))
    jump = rf"L = \sqrt{{{_of(source, 'rate')}}} \, {operator}"
    share = _of(source, "efficiency") if source.get("efficiency") else "1"
    efficiency = [] if share == r"\eta" else [rf"\eta = {share}"]
    return Entry(kind, source.text_of("as"), _joined(source, _SIGNALS[kind], jump, *efficiency))


def memory(policy: Node) -> list[str]:
    return [
        rf"{latex.head(name)} \leftarrow {_of(entry, 'next')}, "
        rf"\quad \text{{at first }} {_of(entry, 'start')}"
        for name, entry in policy.items("memory")
    ]


def actions(policy: Node) -> list[str]:
    return [latex.aligned(latex.head(name), parse(node)) for name, node in policy.items("actions")]


def expressions(policy: Node) -> list[Node]:
    remembered = [node for _, entry in policy.items("memory") for node in entry.value.values()]
    return [*remembered, *(node for _, node in policy.items("actions"))]


def _of(source: Node, key: str) -> str:
    return latex.typeset(parse(source.value[key]))


def _joined(source: Node, *parts: str) -> str:
    loop = source.get("for")
    return r", \quad ".join([*parts, *map(latex.typeset, parse_loop(loop) if loop else ())])
