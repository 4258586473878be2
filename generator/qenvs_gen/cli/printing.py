"""Printing tables, JSON, warnings and errors."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import click

from qenvs_gen.syntax.diagnostics import Diagnostic, SpecError

_LISTED = 32  # entries that a person reads through; --json gives all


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
        coloured = click.style(label, colour, bold=True)
        click.echo(str(diagnostic).replace(label, coloured, 1), err=True)


def print_warnings(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"{click.style('warning:', 'yellow', bold=True)} {note}", err=True)


def report_failure(error: Exception, as_json: bool) -> None:
    if isinstance(error, SpecError) and as_json:
        print_json({"ok": False, "diagnostics": [d.as_json() for d in error.diagnostics]})
    elif isinstance(error, SpecError):
        print_diagnostics(error.diagnostics)
        errors = sum(diagnostic.severity == "error" for diagnostic in error.diagnostics)
        click.echo(f"{count(errors, 'error')}.", err=True)
    elif as_json:
        print_json({"ok": False, "error": str(error)})
    else:
        click.echo(f"{click.style('error:', 'red', bold=True)} {error}", err=True)


def abridged(entries: Sequence[str]) -> list[str]:
    """Of a long list, the first and the last of each run that starts with the same word."""
    if len(entries) <= _LISTED:
        return list(entries)
    kept: list[str] = []
    for _, alike in itertools.groupby(entries, lambda entry: re.split(r"[\d\s]", entry)[0]):
        run = list(alike)
        kept += run if len(run) <= 3 else [run[0], f"... {len(run) - 2} more ...", run[-1]]
    return kept if len(kept) <= _LISTED else [*kept[:_LISTED], f"... {len(entries)} in all"]


def count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def _finite(data: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(value) for value in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
