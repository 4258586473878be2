"""`init`."""

from pathlib import Path

import click

from qenvs_gen.cli.common import print_json
from qenvs_gen.syntax.diagnostics import shown_path


@click.command()
@click.argument(
    "folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path)
)
@click.option("--package", required=True, metavar="NAME", help="Of the package to generate.")
@click.option("--json", "as_json", is_flag=True, help="Report as JSON.")
def init(folder: Path, package: str, as_json: bool) -> None:
    """Start a project with one working task. Nothing is overwritten."""
    from qenvs_gen.emit import write
    from qenvs_gen.project import scaffold

    click.get_current_context().meta["json"] = as_json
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
