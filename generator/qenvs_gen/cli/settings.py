"""Which task and arguments apply when a command is given a pulse's or a policy's file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import click

import qenvs
from qenvs_gen.cli.common import make

if TYPE_CHECKING:
    from qenvs.envs import MadeEnvironment


@dataclass(frozen=True)
class Origin:
    """The task and the arguments of `make` that a file records."""

    file: Path
    task: str | None
    arguments: Mapping[str, object]

    def task_among(self, own: Sequence[str]) -> str:
        """Only a task that is registered: `make` would import a package that the file names."""
        if self.task is None and len(own) == 1:
            return own[0]
        if self.task is None:
            raise click.UsageError(f"{self.file} names no task. Give an ID.")
        if self.task not in qenvs.registry:
            raise click.UsageError(
                f"{self.file} is for the task {self.task!r}, which is not known here. Run this in "
                "its project, give --specs and --out, or give the ID of another task."
            )
        return self.task


@dataclass(frozen=True)
class Settings:
    """The file's arguments, if it is for this task, and those of `--set` on top."""

    task_id: str
    origin: Origin | None
    given: Mapping[str, object] = field(default_factory=dict)

    @property
    def is_for_another_task(self) -> bool:
        return self.origin is not None and self.origin.task not in (None, self.task_id)

    @property
    def from_file(self) -> dict[str, object]:
        recorded = self.origin.arguments if self.origin and not self.is_for_another_task else {}
        return {name: value for name, value in recorded.items() if name not in self.given}

    @property
    def unused(self) -> dict[str, object]:
        recorded = self.origin.arguments if self.origin else {}
        return {name: value for name, value in recorded.items() if name not in self.from_file}

    @property
    def arguments(self) -> dict[str, object]:
        return {**self.from_file, **self.given}

    def make(self, **changes: object) -> "MadeEnvironment":
        try:
            return make(self.task_id, self.arguments | changes)
        except click.UsageError as error:
            if not self.from_file:
                raise
            raise click.UsageError(f"{error.message} {self.in_words()}") from None

    def report(self) -> dict[str, object]:
        """For --json."""
        if self.origin is None:
            return {"arguments": self.arguments}
        file = {"task": self.origin.task, "applied": self.from_file, "not_applied": self.unused}
        return {"arguments": self.arguments, "file": file}

    def in_words(self) -> str:
        from qenvs.definition.parameters import as_keywords  # NumPy would slow `--help` down

        assert self.origin is not None
        name, task = self.origin.file.name, self.origin.task
        sources = {f"from {name}": self.from_file, "from --set": self.given}
        applied = [f"{as_keywords(values)} {where}" for where, values in sources.items() if values]
        text = f"{self.task_id} is made with {', and '.join(applied) or 'its defaults'}."
        if self.is_for_another_task:
            dropped = f", so its {as_keywords(self.unused)} did not apply" if self.unused else ""
            return f"{text} {name} is for {task}{dropped}."
        if self.unused:
            return f"{text} --set overrides the file's {as_keywords(self.unused)}."
        return text if task else f"{text} {name} names no task."
