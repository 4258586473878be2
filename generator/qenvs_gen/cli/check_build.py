"""`check` and `build`."""

from pathlib import Path

import click

from qenvs_gen.cli.common import (
    count,
    print_diagnostics,
    print_json,
    project_options,
    required,
)
from qenvs_gen.cli.options import FILE
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import shown_path


@click.command()
@click.argument("files", nargs=-1, type=FILE)
@project_options
def check(files: tuple[Path, ...], project: Project | None, as_json: bool) -> None:
    """Validate FILES, or every spec, and write nothing."""
    from qenvs_gen.analysis.compile import compile_files, compile_project

    if files:
        compiled = compile_files(files, project.specs if project else None).or_raise()
    else:
        compiled = compile_project(required(project).specs).or_raise()
    if as_json:
        found = {"tasks": sorted(compiled.tasks), "models": sorted(compiled.models)}
        print_json(
            {"ok": True, **found, "diagnostics": [d.as_json() for d in compiled.diagnostics]}
        )
    else:
        print_diagnostics(compiled.diagnostics)
        tasks, models = count(len(compiled.tasks), "task"), count(len(compiled.models), "model")
        click.echo(f"No faults in {tasks} and {models}.")


@click.command()
@click.option(
    "--check", "only_check", is_flag=True, help="Write nothing; fail if the output is stale."
)
@project_options
def build(only_check: bool, project: Project | None, as_json: bool) -> None:
    """Generate the package of environments from the specs."""
    from qenvs_gen.emit import write
    from qenvs_gen.project.build import plan_build

    project = required(project)
    compiled, changes = plan_build(project)
    if not only_check:
        write.apply(changes)
    written, removed = (
        [shown_path(path) for path in paths] for paths in (changes.written, changes.removed)
    )
    is_stale = only_check and bool(changes)
    if as_json:
        lists = {"tasks": sorted(compiled.tasks), "written": written, "removed": removed}
        print_json(
            {
                "ok": not is_stale,
                **lists,
                "diagnostics": [d.as_json() for d in compiled.diagnostics],
            }
        )
    elif is_stale:
        print_diagnostics(compiled.diagnostics)
        click.echo("\n".join(f"stale: {path}" for path in written + removed), err=True)
        click.echo("The output is out of date. Run `qenvs-gen build`.", err=True)
    else:
        print_diagnostics(compiled.diagnostics)
        outcome = (
            f"wrote {count(len(written), 'file')}, removed {len(removed)}"
            if changes
            else "up to date"
        )
        click.echo(
            f"{count(len(compiled.tasks), 'task')} in {shown_path(project.package)}: {outcome}."
        )
    click.get_current_context().exit(int(is_stale))
