"""A pulse as a CSV table: a time column, and a column for each channel, with units in brackets."""

import csv
import io
import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from qenvs.pulses import Pulse
from qenvs.registration import registry

_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")  # a spreadsheet would run what starts so
# The last group in brackets is the unit, unless it is an index, as in g[0].
_HEADING = re.compile(
    r"(.*?)(?:\s+|(?![\[(][\d, ]+[\])]))"
    r"(?:\[((?:[^\[\]]|\[[^\[\]]*\])*)\]|\(((?:[^()]|\([^()]*\))*)\))",
    re.DOTALL,
)
_SCALED = re.compile(r"x (\d[\d.e+-]*) ?(.*)", re.DOTALL | re.IGNORECASE)
_SETTINGS = "made for:"  # starts a heading with no numbers below it
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,3})?", re.IGNORECASE | re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be over a thousand


class Spreadsheet(NamedTuple):
    names: tuple[str, ...]
    units: tuple[str, ...]  # "" where none is given
    samples: np.ndarray  # in those units
    time: tuple[str, str]  # that column's name and unit
    times: np.ndarray
    rounding: np.ndarray  # half of the last digit of each time
    task: str | None
    arguments: dict[str, object]

    def require_step(self, dt: float) -> None:
        offsets = self.times - self.times[0] - dt * np.arange(len(self.times))
        allowed = np.minimum(self.rounding + self.rounding[0], 0.1 * dt) + 1e-6 * abs(self.times)
        if (off := np.flatnonzero(abs(offsets) > allowed)).size:
            raise ValueError(
                f"The pulse's times must rise in steps of dt, {dt:g}, but sample {off[0] + 1} is "
                f"at {self.times[off[0]]:g}, after {self.times[off[0] - 1]:g}."
            )


def encoded(
    pulse: Pulse, units: Sequence[str], task: str | None, arguments: Mapping[str, object]
) -> bytes:
    """`units` are those of time and of each channel. A row's time is when its sample starts."""
    headings = list(map(_heading, ("time", *pulse.channels), units))
    # Among the headings, since a row of its own would stop a program that reads the numbers.
    if arguments:
        words = [f"{name}={json.dumps(value)}" for name, value in arguments.items()]
        headings.append(f"{_SETTINGS} {shlex.join([task, *words] if task else words)}")
    rows = ([f"{k * pulse.dt_ns:.15g}", *row] for k, row in enumerate(pulse.samples.tolist()))
    csv.writer(text := io.StringIO()).writerows([headings, *rows])
    # Without the mark Excel reads UTF-8 as another encoding.
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")


def decoded(content: bytes) -> Spreadsheet:
    try:
        delimiter, (_, headings), rows = _rows(content.decode("utf-8-sig"))
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f'This is not readable ({error}). Save it as "CSV UTF-8".') from None
    if not rows:
        raise ValueError("The table has no row of samples below its headings.")
    columns, settings = [], ""
    for place in range(max(len(headings), *(len(cells) for _, cells in rows))):
        heading = headings[place] if place < len(headings) else ""
        cells = [(line, row[place] if place < len(row) else "") for line, row in rows]
        texts = [text for _, text in cells]
        if heading.lower().startswith(_SETTINGS) and not any(map(_NUMBER.fullmatch, texts)):
            settings += heading[len(_SETTINGS) :] + " "
            continue
        is_counter = any(texts == [str(k + first) for k in range(len(rows))] for first in (0, 1))
        is_remarks = any(texts) and not any(c.isdigit() for text in texts for c in text)
        if heading and is_remarks and not _is_time(_name_and_unit(heading)[0]):
            continue
        if heading:
            columns.append((*_name_and_unit(heading), cells))
        elif any(texts) and not (is_counter and not columns):
            line, text = next(cell for cell in cells if cell[1])
            raise ValueError(f"Line {line}: {text!r} stands in a column with no heading.")
    _refuse_ambiguous([cell for _, _, cells in columns for cell in cells], delimiter)
    clock = next(k for k, (name, _, _) in enumerate(columns) if _is_time(name))
    time_name, time_unit, cells = columns.pop(clock)
    times = [_number(*cell, "time") for cell in cells]
    names, units, samples = list[str](), list[str](), []
    for name, unit, cells in columns:
        scaled = _SCALED.fullmatch(unit)
        factor, unit = (float(scaled[1]), scaled[2]) if scaled else (1.0, unit)
        names, units = [*names, name], [*units, unit]
        samples.append([factor * float(_number(*cell, name)) for cell in cells])
    rounding = np.array([10.0 ** int(time.as_tuple().exponent) / 2 for time in times])
    arrays = np.array(samples).T, (time_name, time_unit), np.array(times, float), rounding
    return Spreadsheet(tuple(names), tuple(units), *arrays, *_task_and_arguments(settings))


def _task_and_arguments(text: str) -> tuple[str | None, dict[str, object]]:
    is_in_capitals = text.isupper()

    def respelt(word: str, known: Iterable[str]) -> str:
        return next((name for name in known if is_in_capitals and name.lower() == word), word)

    try:
        words = shlex.split(text.lower() if is_in_capitals else text)
        task = respelt(words.pop(0), registry) if words and "=" not in words[0] else None
        known = registry[task].kwargs if task and task in registry else {}
        entries = (word.partition("=") for word in words)
        return task, {respelt(name, known): json.loads(value) for name, _, value in entries}
    except (ValueError, RecursionError):
        raise ValueError(
            f'The heading "{_SETTINGS}{text.rstrip()}" is damaged: it holds a task, and then '
            "NAME=VALUE for each argument. Correct it, or export the pulse again."
        ) from None


def _rows(text: str) -> tuple[str, tuple[int, list[str]], list[tuple[int, list[str]]]]:
    """The delimiter, the headings and the rows below them; each with its line."""
    for delimiter in ",;\t":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        cleaned = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
        rows = [(line, cells) for line, cells in cleaned if any(cells)]
        for place in reversed(range(len(rows))):  # a title above the table may also say "time"
            names = [_name_and_unit(cell)[0] for cell in rows[place][1] if cell]
            if len(names) > 1 and any(map(_is_time, names)):
                if any(cells == rows[place][1] for _, cells in rows[:place]):
                    raise ValueError(f"Line {rows[place][0]} repeats the headings. Keep one table.")
                return delimiter, rows[place], rows[place + 1 :]
    raise ValueError('The table needs a row of headings: "time", and then each channel\'s name.')


def _heading(name: str, unit: str) -> str:
    text = f"'{name}" if name.startswith(_FORMULA) else name
    return f"{text} [{unit}]" if unit or _HEADING.fullmatch(name) else text


def _name_and_unit(heading: str) -> tuple[str, str]:
    parts = _HEADING.fullmatch(heading)
    name, unit = (parts[1], parts[2] or parts[3] or "") if parts else (heading, "")
    return name[1:] if name[:1] == "'" and name[1:].startswith(_FORMULA) else name, unit.strip()


def _is_time(name: str) -> bool:
    return name.casefold() in ("time", "t")


def _number(line: int, text: str, column: str) -> Decimal:
    text = text.replace("−", "-")
    if not _NUMBER.fullmatch(text):
        found = f"{text!r} is not a plain number" if text else "there is no number"
        raise ValueError(f"Line {line}: {found} in the column {column}.")
    return Decimal(text.replace(",", "."))


def _refuse_ambiguous(cells: list[tuple[int, str]], delimiter: str) -> None:
    """A comma may be the decimal mark, if no point is and some number shows that it is."""
    numbers = [(line, text.replace("−", "-")) for line, text in cells]
    numbers = [cell for cell in numbers if _NUMBER.fullmatch(cell[1])]
    points, commas = ([cell for cell in numbers if mark in cell[1]] for mark in ".,")
    doubtful = commas or (points if delimiter == ";" else [])
    if doubtful and ((commas and points) or all(_GROUPED.fullmatch(text) for _, text in doubtful)):
        raise ValueError(
            f"Line {doubtful[0][0]}: the mark in {doubtful[0][1]!r} may be a decimal or a "
            "thousands separator. Save the table with decimal points, and commas between columns."
        )
