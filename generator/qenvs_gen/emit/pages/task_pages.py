"""A page for each task and each suite, and an index of them with a gallery."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import jinja2

from qenvs.definition.task import Channel, Task
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.compile import Compiled
from qenvs_gen.analysis.document import document
from qenvs_gen.analysis.interpreter import Interpreter
from qenvs_gen.analysis.scores import Baselines
from qenvs_gen.emit import markdown, templating
from qenvs_gen.emit.pages import baselines
from qenvs_gen.emit.pages.equations import equations
from qenvs_gen.emit.pages.figures import reference_figure, stabiliser_engine
from qenvs_gen.emit.pages.wigner import wigner_figure

_MOST_LISTED = 8  # members of an array; of other lists, twice as many
_DIGITS = re.compile(r"\d+")


def render_pages(
    compiled: Compiled, folder: Path, scores: Mapping[str, Baselines] | None = None
) -> dict[Path, str]:
    scores = scores or {}
    files: dict[Path, str] = {}
    metrics: dict[str, str] = {}
    entries, by_version = [], sorted(compiled.tasks.values(), key=lambda t: ir.version(t.id))
    for task_id, spec in sorted(compiled.tasks.items()):
        task, written = Interpreter().sound_task(spec), document(spec)
        known, metrics[task_id] = scores.get(task_id), task.performance_metric
        engine = stabiliser_engine(spec, task)
        figure = reference_figure(spec, task, folder / f"{task_id}.svg", engine is not None)
        wigner = wigner_figure(spec, task, folder / f"{task_id}.wigner.svg")
        learning = known and baselines.learning_figure(known, folder / f"{task_id}.learning.svg")
        files |= {each.path: each.svg for each in (figure, wigner, learning) if each}
        facts = {"spec": spec, "task": task, "figure": figure, "name": task_id.partition("/")[2]}
        files[folder / f"{task_id}.md"] = _template("task").render(
            **facts,
            written=written,
            parameters=written["model"].get("parameters", {}) | written.get("parameters", {}),
            versions=[each for each in by_version if ir.family(each.id) == ir.family(task_id)],
            controls=list(_control_rows(task)),
            systems=list(_system_rows(task)),
            engine=engine,
            known=known,
            wigner=wigner,
            equations=equations(spec, written),
        )
        entries.append(facts)
    if scores:
        rows = [(i, baselines.summary(known, metrics[i])) for i, known in sorted(scores.items())]
        files[folder / "baselines.md"] = _template("baselines").render(rows=rows)
    suites = sorted(compiled.suites.values(), key=lambda s: (ir.family(s.name), ir.version(s.name)))
    for suite in suites:
        versions = [each for each in suites if ir.family(each.name) == ir.family(suite.name)]
        page = _template("suite").render(suite=suite, versions=versions, tasks=compiled.tasks)
        files[folder / f"{suite.name}.md"] = page
    index = _template("index").render(entries=entries, scores=scores, suites=suites)
    return files | {folder / "README.md": index}


def _system_rows(task: Task) -> Iterator[tuple[list[str], int]]:
    """Names and their number of levels. A long array has one row, with its first and its last."""
    for members in task.model.space.members.values():
        names, levels = [each.site.name for each in members], members[0].site.size
        rows = [[names[0], names[-1]]] if len(names) > _MOST_LISTED else [[name] for name in names]
        yield from ((row, levels) for row in rows)


def _listed(words: Iterable[str]) -> str:
    """In a long list, only the ends of each run that differs in its digits alone."""
    if len(words := list(words)) <= 2 * _MOST_LISTED:
        return ", ".join(words)
    runs = [list(run) for _, run in itertools.groupby(words, functools.partial(_DIGITS.sub, ""))]
    kept = [w for run in runs for w in (run if len(run) <= 4 else [*run[:2], "…", run[-1]])]
    kept = kept if len(kept) <= 2 * _MOST_LISTED else [*words[:_MOST_LISTED], "…", words[-1]]
    return f"{', '.join(kept)} ({len(words):,} in all)"


def _control_rows(task: Task) -> Iterator[tuple[list[str], Channel]]:
    """A family's equal channels share a row, which names the first and the last."""
    family_of = task.model.family_of
    for (_, channel), row in itertools.groupby(
        task.channels, lambda c: (family_of.get(c.name, c.name), replace(c, name=""))
    ):
        first, *others = (each.name for each in row)
        yield [first, *others[-1:]], channel


@functools.cache
def _template(name: str) -> jinja2.Template:
    made = templating.environment()
    made.globals.update(baselines=baselines)
    made.filters.update(
        text=markdown.escaped,
        listed=_listed,
        code=markdown.code_cell,
        number=lambda value: f"{value:.6g}",
        first_sentence=lambda text: re.split(r"(?<=\.)\s", text.strip())[0],
    )
    return made.get_template(f"pages/{name}.md.jinja")
