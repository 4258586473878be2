"""Faults in specs, and where they are."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

_SHOWN_WIDTH = 120


@dataclass(frozen=True)
class Position:
    path: Path
    line: int = 1
    column: int = 1
    text: str = ""  # the whole line

    @property
    def file(self) -> str:
        return shown_path(self.path)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Diagnostic:
    at: Position
    message: str  # the cause, then the remedy
    severity: Literal["error", "warning"] = "error"

    def __post_init__(self) -> None:
        # A spec's word can be of any length, and a message may quote it.
        object.__setattr__(self, "message", re.sub(r"(\S{200})\S+", r"\1...", self.message))

    def __str__(self) -> str:
        heading = f"{self.at}: {self.severity}: {self.message}"
        if not self.at.text.strip():
            return heading
        start = max(0, self.at.column - _SHOWN_WIDTH // 2 - 20)
        excerpt = "".join(
            c if c.isprintable() else " " for c in self.at.text[start:][:_SHOWN_WIDTH]
        )
        return f"{heading}\n    {excerpt}\n    {' ' * (self.at.column - 1 - start)}^"

    def as_json(self) -> dict[str, Any]:
        place = {"file": self.at.file, "line": self.at.line, "column": self.at.column}
        return place | {"severity": self.severity, "message": self.message, "text": self.at.text}


class SpecError(ValueError):
    """Everything that is wrong with some specs."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = in_order(diagnostics)
        super().__init__("\n".join(map(str, self.diagnostics)))


class ProjectError(Exception):
    """A command cannot go on, for a reason outside the specs' text."""


def fault(at: Position, message: str) -> SpecError:
    return SpecError([Diagnostic(at, message)])


def in_order(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """By place, each once: a shared model's fault is met again in every task that uses it."""
    return sorted(dict.fromkeys(diagnostics), key=lambda d: (d.at.path, d.at.line, d.at.column))


def shown_path(path: Path) -> str:
    absolute = Path(os.path.abspath(path))
    return str(absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else path)
