"""Options that several commands take: files, a seed and the arguments of `make`."""

import ast
import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

import click

from qenvs.support import limits

ALGORITHM = click.Choice(["ppo", "gradient"])
SECONDS = click.FloatRange(min=0, min_open=True)
SEED = click.IntRange(0, 2**32 - 1)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def in_a_folder(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Fails now, and not after the work."""
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"The folder {path.parent} does not exist.")
    return path


def _picture(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path:
        from qenvs.plotting import file_format

        try:
            file_format(path)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
    return in_a_folder(context, option, path)


def picture_option(what: str) -> Any:
    about = f"Draw {what} into this .png, .svg or .pdf file."
    return click.option("--plot", type=NEW_FILE, callback=_picture, help=about)


plot_option = picture_option("the pulse, the observables and the metric")


def _settings(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    words = {"true": True, "false": False, "null": None}
    settings = {}
    for entry in given:
        name, equals, text = entry.replace("−", "-").partition("=")
        if not equals:
            raise click.BadParameter(f"{entry!r} is not NAME=VALUE.")
        if re.fullmatch(r"[-+]?\d+,\d+(e[-+]?\d+)?", text):
            raise click.BadParameter(f"{entry!r} has a decimal comma. Write a point, as in 0.1.")
        try:
            settings[name] = (
                words[text.lower()] if text.lower() in words else ast.literal_eval(text)
            )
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
        number = Decimal(text)
        if 1 <= number <= limits.TRAINING_STEPS and number == int(number):
            return int(number)
    except InvalidOperation:
        pass
    raise click.BadParameter(
        f"{text!r} is not a whole number from 1 to {limits.TRAINING_STEPS:.0e}, such as 1e6 or "
        "1_000_000."
    )


def steps_option(about: str) -> Any:
    return click.option("--steps", callback=_steps, metavar="N", help=about)
