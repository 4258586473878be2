"""From specs to a package: `init`, `check` and `build`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from qenvs_gen.cli.loading import project_options, required
from qenvs_gen.cli.options import FILE, FOLDER, json_option
from qenvs_gen.cli.printing import count, print_diagnostics, print_json
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import shown_path

if TYPE_CHECKING:
    from qenvs_gen.analysis.compile import Compiled


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=FOLDER)
@click.option("--package", required=True, metavar="NAME", help="Of the package to generate.")
@json_option
def init(folder: Path, package: str, as_json: bool) -> None:
    """Start a project with one working task. Nothing is overwritten."""
    from qenvs_gen.emit import write
    from qenvs_gen.project import scaffold

    if fault := scaffold.package_fault(package):
        raise click.BadParameter(fault, param_hint="--package")
    files, kept = scaffold.new_project(folder, package)
    write.apply(write.Changes(files, []))
    if as_json:
        lists = {"written": [*map(shown_path, files)], "kept": [*map(shown_path, kept)]}
        return print_json({"ok": True, **lists})
    for label, paths in (("wrote", files), ("left as it is:", kept)):
        for path in paths:
            click.echo(f"{label} {shown_path(path)}")
    click.echo(
        f"\nNext, in {folder.resolve().name}/:\n  qenvs-gen build\n  qenvs-gen run\n"
        f'and in Python: qenvs.make("{package}:{package}/Flip-v0")'
    )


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
    tasks, models = count(len(compiled.tasks), "task"), count(len(compiled.models), "model")
    if as_json:
        return _print_report(compiled, True, models=sorted(compiled.models))
    print_diagnostics(compiled.diagnostics)
    suites = count(len(compiled.suites), "suite")
    found = f"{tasks}, {models} and {suites}" if compiled.suites else f"{tasks} and {models}"
    click.echo(f"No faults in {found}.")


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
    written, removed = [*map(shown_path, changes.written)], [*map(shown_path, changes.removed)]
    is_stale = only_check and bool(changes)
    if as_json:
        _print_report(compiled, not is_stale, written=written, removed=removed)
    elif is_stale:
        print_diagnostics(compiled.diagnostics)
        click.echo("\n".join(f"stale: {path}" for path in written + removed), err=True)
        click.echo("The output is out of date. Run `qenvs-gen build`.", err=True)
    else:
        print_diagnostics(compiled.diagnostics)
        suites = f" and {count(len(compiled.suites), 'suite')}" if compiled.suites else ""
        tasks = f"{count(len(compiled.tasks), 'task')}{suites} in {shown_path(project.package)}"
        outcome = f"wrote {count(len(written), 'file')}, removed {len(removed)}"
        click.echo(f"{tasks}: {outcome if changes else 'up to date'}.")
    click.get_current_context().exit(int(is_stale))


def _print_report(compiled: "Compiled", ok: bool, **lists: list[str]) -> None:
    diagnostics = [diagnostic.as_json() for diagnostic in compiled.diagnostics]
    names = {"tasks": sorted(compiled.tasks), "suites": sorted(compiled.suites)}
    print_json({"ok": ok, **names, **lists, "diagnostics": diagnostics})
