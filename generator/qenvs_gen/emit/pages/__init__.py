"""A page for each task, and an index of them with a gallery."""

import functools
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from qenvs_gen.analysis import ir
from qenvs_gen.analysis.compile import Compiled
from qenvs_gen.analysis.document import document
from qenvs_gen.analysis.interpreter import Interpreter
from qenvs_gen.analysis.scores import Baselines
from qenvs_gen.emit import markdown, templating
from qenvs_gen.emit.pages import baselines, feedback, latex, randomness
from qenvs_gen.emit.pages.figures import reference_figure
from qenvs_gen.emit.pages.wigner import wigner_figure
from qenvs_gen.syntax.parser import parse, parse_loop
from qenvs_gen.syntax.reading import Node


def render_pages(
    compiled: Compiled, folder: Path, scores: Mapping[str, Baselines] | None = None
) -> dict[Path, str]:
    scores = scores or {}
    files: dict[Path, str] = {}
    metrics: dict[str, str] = {}
    entries, families = [], defaultdict(list)
    for task_id in sorted(compiled.tasks, key=ir.version):
        families[ir.family(task_id)].append(compiled.tasks[task_id])
    for task_id, spec in sorted(compiled.tasks.items()):
        task, picture = Interpreter().sound_task(spec), folder / f"{task_id}.svg"
        figure, metrics[task_id] = reference_figure(spec, task, picture), task.performance_metric
        files |= {picture: figure.svg} if figure else {}
        phase_space = folder / f"{task_id}.wigner.svg"
        if wigner := wigner_figure(spec, task, phase_space):
            files[phase_space] = wigner.svg
        known, curve = scores.get(task_id), folder / f"{task_id}.learning.svg"
        if known and (learning := baselines.learning_figure(known, curve)):
            files[curve] = learning.svg
        facts = {"spec": spec, "task": task, "figure": figure, "name": task_id.partition("/")[2]}
        versions = families[ir.family(task_id)]
        written = document(spec)
        files[folder / f"{task_id}.md"] = _template("task").render(
            **facts,
            written=written,
            parameters=written["model"].get("parameters", {}) | written.get("parameters", {}),
            versions=versions,
            known=known,
            wigner=wigner,
            equations=_equations(spec, written),
        )
        entries.append(facts)
    if scores:
        rows = [(i, baselines.summary(known, metrics[i])) for i, known in sorted(scores.items())]
        files[folder / "baselines.md"] = _template("baselines").render(rows=rows)
    return files | {folder / "README.md": _template("index").render(entries=entries, scores=scores)}


def _equations(spec: ir.Task, written: dict[str, Any]) -> dict[str, list[Any]]:
    """Typeset from the spec's own text, so that names are the author's."""
    model, used = spec.model.source, [*written["model"].get("let", ()), *written.get("let", ())]
    start = spec.source.get("initial_state") or model.get("initial_state")
    heads = {head.partition("(")[0] for head in used}
    lets = [(head, node) for owner in (model, spec.source) for head, node in owner.items("let")]
    hamiltonian, target = model.get("hamiltonian"), next(iter(written.get("target", ())), None)
    policy = spec.source.get("reference_policy")
    heads |= _names(feedback.expressions(policy) if policy else [], lets)
    return {
        "hamiltonian": [latex.aligned("H", parse(hamiltonian))] if hamiltonian else [],
        "draws": randomness.draws(model, spec.source),
        "drifts": randomness.drifts(spec.source),
        "monitors": [feedback.monitor(d) for d in model.entries("dissipators") if d.get("monitor")],
        "stages": list(map(feedback.stage, spec.source.entries("step"))),
        "memory": feedback.memory(policy) if policy else [],
        "actions": feedback.actions(policy) if policy else [],
        "dissipators": list(map(_dissipator, model.entries("dissipators"))),
        "start": [latex.typeset(parse(start))] if start else [],
        "target": [latex.typeset(parse(spec.source.find(["target", target])))] if target else [],
        "lets": [
            f"{latex.head(head)} = {latex.typeset(parse(node))}"
            for head, node in lets
            if head.partition("(")[0].strip() in heads
        ],
    }


def _names(sources: list[Node], lets: list[tuple[str, Node]]) -> set[str]:
    """Those that `sources` use, also through `lets`."""
    used = set[str]().union(*(parse(source).variables for source in sources))
    for head, node in reversed(lets):
        used |= parse(node).variables if head.partition("(")[0].strip() in used else set()
    return used


def _dissipator(entry: Node) -> str:
    rate, loop = latex.factor(parse(entry.value["rate"])), entry.get("for")
    term = rf"{rate} \, \mathcal{{D}}\left[{latex.typeset(parse(entry.value['operator']))}\right]"
    return f"{latex.over('sum', parse_loop(loop))} {term}" if loop else term


@functools.cache
def _template(name: str) -> jinja2.Template:
    made = templating.environment()
    made.globals.update(baselines=baselines)
    made.filters.update(
        text=markdown.escaped,
        code=markdown.code_cell,
        number=lambda value: f"{value:.6g}",
        first_sentence=lambda text: re.split(r"(?<=\.)\s", text.strip())[0],
    )
    return made.get_template(f"pages/{name}.md.jinja")
