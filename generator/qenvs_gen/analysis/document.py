"""A task as one spec with its model inlined, its prose dropped and its spelling made uniform.

It knows no key. What the schema does not mark as prose is kept, so a new key is reviewed at once.
"""

import hashlib
import json
import re
from collections.abc import Container, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from qenvs_gen.analysis import ir
from qenvs_gen.analysis.compile import Compiled, Compiler
from qenvs_gen.syntax import printer
from qenvs_gen.syntax.diagnostics import SpecError
from qenvs_gen.syntax.parser import parse, parse_loop
from qenvs_gen.syntax.reading import Node, normalised
from qenvs_gen.syntax.reading import parse as parse_yaml
from qenvs_gen.syntax.schemas import Rule
from qenvs_gen.syntax.tree import Expr

Document = dict[str, Any]
_TYPES = {"real": "float", "integer": "int", "flag": "bool"}


def document(task: ir.Task) -> Document:
    """Only what decides behaviour. It is itself a spec, so the task can be built from it again."""
    written = _whole(task, ())
    declared = written["model"].get("parameters", {}) | written.get("parameters", {})
    for parameter in task.all_parameters:
        # What a default means depends on its parameter: `yes` may be a flag, and `0.10` a choice.
        entry = declared[parameter.name]
        entry = entry if isinstance(entry, dict) else {"default": entry}
        entry["default"] = _as_declared(parameter.default, entry["default"])
        kind = {"type": _TYPES[parameter.type]} if parameter.type in _TYPES else {}
        owner = written if parameter in task.parameters else written["model"]
        owner["parameters"][parameter.name] = {"default": None, **kind} | entry
    for name, value in task.new_defaults:
        written["with"][name] = _as_declared(value, written["with"][name])
    return _without_idle_lets(written)


def unlowered(task: ir.Task) -> Document:
    """The part of its document that the lowering has not read, so no proof can speak for."""
    return _whole(task, {id(expr.source) for expr in task.expressions()})


def are_identical(one: Document, other: Document) -> bool:
    # Unlike `==`, this minds the order of systems and observables.
    return json.dumps(one) == json.dumps(other)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def task_digests(specs: Compiled, locked: Mapping[str, str]) -> dict[str, str]:
    """What a result names each task by: its digest in `locked`, or else that of its document."""
    own = {i: locked.get(i) or digest(document(task)) for i, task in specs.tasks.items()}
    return {i: task.lock for i, task in specs.borrowed.items()} | own


def compiled(task_id: str, written: Document, path: Path) -> ir.Task:
    """The task of a document; `path` is where faults are said to be."""
    model = dict(written["model"])
    required = (c if isinstance(c, dict) else {"that": c} for c in model.get("require", []))
    model["require"] = [c | {"message": f"{c['that']} must hold."} for c in required]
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


def _whole(task: ir.Task, left_out: Container[int]) -> Document:
    own = replace(task.source, value={k: v for k, v in task.source.value.items() if k != "model"})
    model = _written(task.model.source, Rule.of("model"), left_out)
    return {"model": model or {}} | (_written(own, Rule.of("task"), left_out) or {})


def _written(node: Node, rule: Rule, left_out: Container[int]) -> Any:
    """None for what does not count: prose, a default, and the nodes whose id is `left_out`."""
    rule = rule.applied_to(node)
    if rule.get("x-holds") == "prose" or (node.to_json() == rule.get("default") is not None):
        return None
    if rule.get("type") == "boolean":
        return None if id(node) in left_out else node.to_json()
    if not node.value or isinstance(node.value, str):
        return None if id(node) in left_out else _text(node, rule.get("x-holds"))
    if isinstance(node.value, list) and not rule.get("items") and id(node) not in left_out:
        return _as_expression(node)
    if isinstance(node.value, list):
        entries = [_written(entry, rule.child(None), left_out) for entry in node.value]
        return [entry for entry in entries if entry is not None] or None
    fixed = list(rule.get("properties") or ())
    keys = [key for key in fixed if key in node.value]
    free = [key for key in node.value if key not in fixed]
    made = {}
    for key in keys + (sorted(free, key=normalised) if rule.get("x-unordered") else free):
        if (value := _written(node.value[key], rule.child(key), left_out)) is not None:
            made[re.sub(r"\s*([(),])\s*", r"\1", normalised(key)).replace(",", ", ")] = value
    return made[rule.get("x-short")] if list(made) == [rule.get("x-short")] else made or None


def _text(node: Node, holds: str | None) -> Any:
    if not isinstance(node.value, str):
        return node.to_json()
    if holds in ("word", "name"):
        return node.name if holds == "name" else node.text
    if holds == "loop":
        return " ".join(map(spelled, parse_loop(node))).removeprefix("for ")
    return _as_expression(node)


def _as_expression(node: Node) -> Any:
    try:
        return spelled(parse(node))
    except SpecError:  # such as a choice, which is a bare word
        return node.to_json()


def _as_declared(value: Expr, text: str) -> str:
    is_word = value.form == "literal" and value.source and value.source.text == value.value
    if is_word:
        return value.value
    return spelled(value) if value.form == "literal" else text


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
