"""Options that several commands take: files, a seed and the arguments of `make`."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from qenvs_gen.syntax.numbers import step_count

ALGORITHM = click.Choice(["ppo", "gradient"])
SECONDS = click.FloatRange(min=0, min_open=True)
SEED = click.IntRange(0, 2**32 - 1)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
_NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _json(context: click.Context, _: click.Parameter, as_json: bool) -> bool:
    context.meta["json"] = as_json  # so that a failure is reported in JSON too
    return as_json


json_option = click.option(
    "--json", "as_json", is_flag=True, callback=_json, help="Report as JSON."
)


def _new_file(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    """Fails now, and not after the work."""
    if path is None:
        return None
    if option.name == "plot":
        from qenvs.plotting import file_format

        try:
            file_format(path)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
    if not path.parent.is_dir():
        raise click.BadParameter(f"The folder {path.parent} does not exist.")
    other = context.params.get("output" if option.name == "plot" else "plot")
    if isinstance(other, Path) and other.resolve() == path.resolve():
        raise click.UsageError("--output and --plot name the same file.")
    return path


def output_option(about: str, required: bool = False) -> Any:
    names = "-o", "--output"
    return click.option(*names, type=_NEW_FILE, callback=_new_file, required=required, help=about)


def plot_option(what: str = "the pulse, the observables and the metric") -> Any:
    about = f"Draw {what} into this .png, .svg or .pdf file."
    return click.option("--plot", type=_NEW_FILE, callback=_new_file, help=about)


def _settings(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    words = {"true": "True", "false": "False", "null": "None"}
    settings = {}
    for entry in given:
        name, equals, text = entry.replace("−", "-").partition("=")
        if not equals:
            raise click.BadParameter(f"{entry!r} is not NAME=VALUE.")
        if re.fullmatch(r"[-+]?\d+,\d+(e[-+]?\d+)?", text):
            raise click.BadParameter(f"{entry!r} has a decimal comma. Write a point, as in 0.1.")
        try:
            settings[name] = ast.literal_eval(words.get(text.lower(), text))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            settings[name] = text
    return settings


set_option = click.option(
    "--set", "settings", multiple=True, callback=_settings, metavar="NAME=VALUE",
    help="An argument of make, such as n_cells=4. May be repeated.",
)  # fmt: skip


sweep_option = click.option(
    "--sweep", multiple=True, metavar="NAME=LOW:HIGH:COUNT",
    help="A grid of a parameter's values, or of amplitude_scale or offset. May be repeated.",
)  # fmt: skip


def _steps(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    try:
        return step_count(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def steps_option(about: str) -> Any:
    return click.option("--steps", callback=_steps, metavar="N", help=about)
