"""A task's formulas, typeset from the spec's own text so that the names are the author's."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from qenvs_gen.analysis import ir
from qenvs_gen.analysis.document import Document
from qenvs_gen.analysis.lowering.resolver import let_head
from qenvs_gen.emit.pages import latex
from qenvs_gen.syntax.parser import parse, parse_loop
from qenvs_gen.syntax.reading import Node

# In these tables, each key has what stands before its value.
_STAGE = {
    "evolve": r"\tau = ",
    "gate": "U = ",
    "channel": "K = ",
    "reset": "",
    "measure": "",
    "to": r"\text{to } ",
    "noise": r"\sigma = ",
    "readout_error": r"\text{readout error } ",
    "when": r"\text{if } ",
}
_DRAW = {
    "between": r"\text{uniform on } ",
    "normal": r"\text{normal with } \sigma = ",
    "choice": r"\text{one of } ",
    "weights": r"\text{ with the weights } ",
    "haar_ket": r"\text{a Haar-random state of } ",
    "haar_unitary": r"\text{a Haar-random unitary of size } ",
}
_VARIABLE = {
    "start": r"\text{starts at } ",
    "min": r"\text{at least } ",
    "max": r"\text{at most } ",
}
_CORRELATION = r"\langle \delta(t) \, \delta(t + \Delta t) \rangle = "
_DRIFT = {
    "normal": _CORRELATION + r"\sigma^2 e^{-|\Delta t| / \tau}, \quad \sigma = ",
    "correlation_time": r"\tau = ",
    "telegraph": _CORRELATION + r"\delta^2 e^{-2 r |\Delta t|}, \quad |\delta| = ",
    "rate": "r = ",
    "spectrum": "S(f) = ",
    "band": r"f \in ",
}
_SIGNALS = {
    "homodyne": r"dy = \sqrt{\eta} \, \langle L + L^\dagger \rangle \, dt + dW",
    "counting": r"\mathbb{E}[dN] = \eta \, \langle L^\dagger L \rangle \, dt",
}


class ShownFormula(NamedTuple):
    kind: str  # chooses the sentence that the page puts before it
    name: str  # of the outcome or the parameter, if it has one
    formula: str


def equations(spec: ir.Task, written: Document) -> dict[str, list[Any]]:
    task, model = spec.source, spec.model.source
    start = task.get("initial_state") or model.get("initial_state")
    hamiltonian, target = model.get("hamiltonian"), next(iter(written.get("target", ())), None)
    policy, noise = task.get("reference_policy"), task.get("noise")
    memory = list(policy.items("memory")) if policy else []
    actions = list(policy.items("actions")) if policy else []
    of_the_policy = [n for _, entry in memory for n in entry.value.values()]
    return {
        "hamiltonian": [latex.aligned("H", parse(hamiltonian))] if hamiltonian else [],
        "dissipators": list(map(_dissipator, model.entries("dissipators"))),
        "monitors": [_monitor(d) for d in model.entries("dissipators") if d.get("monitor")],
        "start": [_typeset(start)] if start else [],
        "target": [_typeset(task.find(["target", target]))] if target else [],
        "draws": [
            rf"{latex.head(name)} \sim {' '.join(_clauses(draw, _DRAW))}"
            for name, draw in (*model.items("random"), *task.items("random"))
        ],
        "variables": [
            rf"{latex.head(name)} \; {_joined(entry, *_clauses(entry, _VARIABLE))}"
            for name, entry in (*model.items("variables"), *task.items("variables"))
        ],
        "lets": _lets(spec, written, of_the_policy + [node for _, node in actions]),
        "stages": list(map(_stage, task.entries("step"))),
        "drifts": [
            ShownFormula(entry.kind(_DRIFT), name, _joined(entry, *_clauses(entry, _DRIFT)))
            for name, entry in (noise.items("parameters") if noise else ())
            if len(entry.value) > 1  # a static offset has one key
        ],
        "memory": [_memory(name, entry) for name, entry in memory],
        "actions": [latex.aligned(latex.head(name), parse(node)) for name, node in actions],
    }


def _lets(spec: ir.Task, written: Document, of_the_policy: list[Node]) -> list[str]:
    """Those that the document keeps, and those that the policy uses, also through others."""
    lets = [*spec.model.source.items("let"), *spec.source.items("let")]
    used = set[str]().union(*(parse(source).variables for source in of_the_policy))
    for head, node in reversed(lets):
        if let_head(head)[0] in used:
            used |= parse(node).variables
    used |= {let_head(h)[0] for owner in (written["model"], written) for h in owner.get("let", ())}
    return [f"{latex.head(h)} = {_typeset(node)}" for h, node in lets if let_head(h)[0] in used]


def _dissipator(entry: Node) -> str:
    rate, loop = latex.factor(parse(entry.value["rate"])), entry.get("for")
    term = rf"{rate} \, \mathcal{{D}}\left[{_typeset(entry.value['operator'])}\right]"
    return f"{latex.over('sum', parse_loop(loop))} {term}" if loop else term


def _monitor(source: Node) -> ShownFormula:
    kind, operator = source.text_of("monitor"), latex.factor(parse(source.value["operator"]))
    jump = rf"L = \sqrt{{{_typeset(source.value['rate'])}}} \, {operator}"
    share = _typeset(source.value["efficiency"]) if source.get("efficiency") else "1"
    efficiency = [] if share == r"\eta" else [rf"\eta = {share}"]
    return ShownFormula(
        kind, source.text_of("as"), _joined(source, _SIGNALS[kind], jump, *efficiency)
    )


def _stage(source: Node) -> ShownFormula:
    if source.get("set"):
        lines = [
            rf"{latex.head(name)} &\leftarrow {_typeset(n)}" for name, n in source.items("set")
        ]
        formula = r"\begin{aligned} " + " \\\\\n".join(lines) + r" \end{aligned}"
        return ShownFormula("set", "", _joined(source, formula, *_clauses(source, _STAGE)))
    kind = "weak" if source.get("noise") else source.kind(_STAGE)
    return ShownFormula(kind, source.text_of("as"), _joined(source, *_clauses(source, _STAGE)))


def _memory(name: str, entry: Node) -> str:
    leads = {"next": rf"{latex.head(name)} \leftarrow ", "start": r"\text{at first } "}
    return _joined(entry, *_clauses(entry, leads))


def _clauses(source: Node, leads: Mapping[str, str]) -> list[str]:
    return [lead + _typeset(source.value[key]) for key, lead in leads.items() if source.get(key)]


def _joined(source: Node, *parts: str) -> str:
    loop = source.get("for")
    return r", \quad ".join([*parts, *map(latex.typeset, parse_loop(loop) if loop else ())])


def _typeset(source: Node) -> str:
    return latex.typeset(parse(source))
