"""A task as one spec with its model inlined, its prose dropped and its spelling made uniform."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from qenvs.definition.parameters import SETTINGS
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.compile import Compiler
from qenvs_gen.analysis.lowering.common import normalised
from qenvs_gen.syntax import printer
from qenvs_gen.syntax.parser import parse, parse_loop
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.reading import parse as parse_yaml
from qenvs_gen.syntax.tree import Expr

Document = dict[str, Any]
_TYPES = {"real": "float", "integer": "int", "flag": "bool"}


def document(task: ir.Task) -> Document:
    """Only what decides behaviour. It is itself a spec, so the task can be built from it again."""
    source, model = task.source, task.model
    kinds = {parameter.name: parameter for parameter in model.parameters}
    selected = None if task.selected is None else list(task.selected)
    observation = source.get("observation")
    written = _filled(
        model=_filled(
            parameters=_parameters(model.parameters),
            require=[_text(entry.get("that")) for entry in model.source.entries("require")],
            systems={
                normalised(name): _system(node) for name, node in model.source.items("systems")
            },
            let=_lets(model.source),
            controls=list(model.controls),
            hamiltonian=_text(model.source.get("hamiltonian")),
            dissipators=[_tree(entry) for entry in model.source.entries("dissipators")],
            initial_state=_text(model.source.get("initial_state")),
            observables=_observables(model.source, "observables"),
            correlations=_observables(model.source, "correlations"),
        ),
        **{"with": {n: _value(kinds[n], e) for n, e in sorted(task.new_defaults, key=_name)}},
        parameters=_parameters(task.parameters),
        let=_lets(source),
        initial_state=_text(source.get("initial_state")),
        target=_tree(source.get("target")),
        **{name: _text(source.get(name)) for name in SETTINGS},
        actions=_tree(source.get("actions")),
        quantities={normalised(name): _text(node) for name, node in source.items("quantities")},
        reward=task.reward if isinstance(task.reward, str) else _tree(source.get("reward")),
        stop_when=_text(source.get("stop_when")),
        metric=task.metric,
        noise=_tree(source.get("noise")),
        observation=observation and _tree(observation),
    ) | _chosen_observables(task, selected)
    return _without_idle_lets(written)


def are_identical(one: Document, other: Document) -> bool:
    # Unlike `==`, this minds the order of systems and observables.
    return json.dumps(one) == json.dumps(other)


def compiled(task_id: str, written: Document, path: Path) -> ir.Task:
    """The task of a document; `path` is where faults are said to be."""
    model = dict(written["model"])
    model["require"] = [{"that": c, "message": f"{c} must hold."} for c in model.get("require", [])]
    spec = {"spec": 1, "id": task_id, **written, "model": model}
    compiler = Compiler(path.parent, check_physics=False, is_placed=False)
    compiler.add_task(parse_yaml(json.dumps(spec, ensure_ascii=False, indent=1).encode(), path))
    return compiler.finish().or_raise().tasks[task_id]


def spelled(expr: Expr) -> str:
    return printer.flat(_uniform(expr))


def _uniform(expr: Expr) -> Expr:
    if expr.form == "literal" and isinstance(expr.value, str):
        return Expr("name", repr(expr.value))
    if expr.form == "literal" and isinstance(expr.value, float):
        is_whole = expr.value.is_integer() and abs(expr.value) < 1e6
        return replace(expr, value=int(expr.value)) if is_whole else expr
    return replace(expr, children=tuple(map(_uniform, expr.children)))


def _text(node: Node | None) -> Any:
    if node is None:
        return None
    return (
        [_text(entry) for entry in node.value]
        if isinstance(node.value, list)
        else spelled(parse(node))
    )


def _tree(node: Node | None) -> Any:
    """Expressions under keys whose order means nothing."""
    if node is None or not isinstance(node.value, dict):
        return _text(node)
    made = {normalised(key): _tree(child) for key, child in node.value.items() if key != "for"}
    if loop := node.get("for"):
        made["for"] = " ".join(map(spelled, parse_loop(loop))).removeprefix("for ")
    return _filled(**dict(sorted(made.items())))


def _parameters(parameters: tuple[ir.Parameter, ...]) -> Document:
    return {
        parameter.name: _filled(
            default=_value(parameter, parameter.default),
            type=_TYPES.get(parameter.type),
            choices=list(parameter.choices),
            **{key: _text(expr.source) for key, expr in parameter.bounds},
        )
        for parameter in parameters
    }


def _value(parameter: ir.Parameter, expr: Expr) -> str:
    """A choice is a bare word, and a flag may be `yes`, so neither is parsed again."""
    if expr.form != "literal":
        return str(_text(expr.source))
    return expr.value if parameter.choices and isinstance(expr.value, str) else spelled(expr)


def _system(node: Node) -> Document:
    levels = node.get("levels")
    if levels and isinstance(levels.value, list):
        return _filled(
            count=_text(node.get("count")), levels=[entry.text for entry in levels.value]
        )
    return dict(_tree(node))


def _lets(owner: Node) -> Document:
    heads = ((re.sub(r"\s", "", normalised(head)), node) for head, node in owner.items("let"))
    return {head.replace(",", ", "): spelled(parse(node)) for head, node in heads}


def _without_idle_lets(written: Document) -> Document:
    """A `let` that serves only a pulse or a check is no part of the task's behaviour."""
    owners = (written, written["model"])
    lets = [(head, text) for owner in owners for head, text in owner.get("let", {}).items()]
    rest = [{k: v for k, v in owner.items() if k not in ("let", "model")} for owner in owners]
    used, before = _words(rest), set[str]()
    while used != before:
        before = used
        used = used | _words([text for head, text in lets if head.partition("(")[0] in used])

    def pruned(owner: Document) -> Document:
        kept = {h: text for h, text in owner.get("let", {}).items() if h.partition("(")[0] in used}
        return {k: kept if k == "let" else v for k, v in owner.items() if k != "let" or kept}

    return pruned(written | {"model": pruned(written["model"])})


def _words(value: Any) -> set[str]:
    return set(re.split(r"""[][\s{}()"'.,:*/%<>=!+-]+""", json.dumps(value, ensure_ascii=False)))


def _observables(owner: Node, key: str) -> Document:
    entries = {normalised(name): _tree(node) for name, node in owner.items(key)}
    return {
        n: e["operator"] if isinstance(e, dict) and len(e) == 1 else e for n, e in entries.items()
    }


def _chosen_observables(task: ir.Task, selected: list[str] | None) -> Document:
    """Even an empty choice is one: it leaves nothing to measure."""
    if task.observables is not None:
        return {"observables": _observables(task.source, "observables")}
    return {} if selected is None else {"observables": selected}


def _name(entry: tuple[str, Expr]) -> str:
    return entry[0]


def _filled(**entries: Any) -> Document:
    return {key: value for key, value in entries.items() if value not in (None, [], {})}
