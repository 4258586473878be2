"""Finding the project and its tasks, and printing: what every command does."""

import functools
import json
import math
import shlex
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

import qenvs
from qenvs.registration import UnknownTask
from qenvs_gen.project import Project, find_project, registered_by
from qenvs_gen.syntax.diagnostics import Diagnostic, ProjectError, SpecError
from qenvs_gen.syntax.reading import SUFFIXES
from qenvs_gen.versions import journal

_FOLDER = click.Path(file_okay=False, path_type=Path)


def project_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --specs, --out and --json, and passes on `project` and `as_json`."""

    @click.option("--specs", type=_FOLDER, help="The specs folder. Default: from pyproject.toml.")
    @click.option(
        "--out", type=_FOLDER, help="The generated package. Default: from pyproject.toml."
    )
    @click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
    @functools.wraps(command)
    def with_project(specs: Path | None, out: Path | None, as_json: bool, **rest: Any) -> None:
        click.get_current_context().meta.update(json=as_json, folders={"specs": specs, "out": out})
        if specs and not specs.is_dir():
            raise click.BadParameter(f"{specs} does not exist.", param_hint="--specs")
        project = find_project(specs, out)
        if project and command.__name__ != "bump" and journal.path_of(project.specs).exists():
            print_warnings(["A bump was cut short. Run the same `qenvs-gen bump` to finish it."])
        command(project=project, as_json=as_json, **rest)

    return with_project


def replay_options() -> str:
    """What another command needs to find the same project."""
    folders = click.get_current_context().meta["folders"]
    return "".join(f" --{name} {shlex.quote(str(f))}" for name, f in folders.items() if f)


def required(project: Project | None) -> Project:
    if project is None:
        raise click.UsageError(
            "No pyproject.toml with a [tool.qenvs-gen] table was found. Give --specs DIR and "
            "--out DIR, or start a project with `qenvs-gen init`."
        )
    return project


def registered_tasks(project: Project | None, by_name_only: bool = False) -> list[str]:
    """The project's tasks, from a build that must be fresh; without one, the built-in tasks.

    `by_name_only` compiles nothing, so it notices only specs that were added or removed.
    """
    if project is None:
        return registered_by("qenvs.tasks")
    if by_name_only:
        files = project.specs.glob("tasks/[!.]*/[!.]*")
        specs = [f"{f.parent.name}/{f.stem}" for f in files if f.suffix.lower() in SUFFIXES]
        if (built := project.register()) == sorted(specs):
            return built
    else:
        from qenvs_gen.project.build import plan_build

        if not plan_build(project, code_only=True)[1]:
            return project.register()
    raise ProjectError("The generated package is out of date. Run `qenvs-gen build`.")


def chosen_tasks(project: Project | None, ids: Sequence[str]) -> list[str]:
    """`ids`, or all the project's, registered from a fresh build and with float64 switched on."""
    import jax

    jax.config.update("jax_enable_x64", True)
    own = registered_tasks(project)
    try:
        return [qenvs.registry[task_id].id for task_id in ids] or own
    except UnknownTask as error:
        raise click.UsageError(str(error)) from None


def make(task_id: str, settings: dict[str, Any]) -> Any:
    try:
        return qenvs.make(task_id, **settings)
    except (TypeError, ValueError) as error:
        raise (click.UsageError if settings else ProjectError)(str(error)) from None


def print_json(data: Any) -> None:
    click.echo(json.dumps(_finite(data), indent=2, ensure_ascii=False))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False, show_header=any(headings))
    for place, heading in enumerate(headings):
        table.add_column(heading, no_wrap=place == 0, overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:.6f}" if isinstance(cell, float) else str(cell) for cell in row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 120
    console.print(table)


def print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        label = f"{diagnostic.severity}:"
        colour = "red" if diagnostic.severity == "error" else "yellow"
        click.echo(
            str(diagnostic).replace(label, click.style(label, colour, bold=True), 1), err=True
        )


def print_warnings(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"{click.style('warning:', 'yellow', bold=True)} {note}", err=True)


def report_failure(error: Exception, as_json: bool) -> None:
    if isinstance(error, SpecError) and as_json:
        print_json({"ok": False, "diagnostics": [d.as_json() for d in error.diagnostics]})
    elif isinstance(error, SpecError):
        print_diagnostics(error.diagnostics)
        click.echo(
            f"{count(sum(d.severity == 'error' for d in error.diagnostics), 'error')}.", err=True
        )
    elif as_json:
        print_json({"ok": False, "error": str(error)})
    else:
        click.echo(f"{click.style('error:', 'red', bold=True)} {error}", err=True)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _finite(data: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
