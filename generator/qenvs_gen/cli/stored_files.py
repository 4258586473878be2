"""The pulse or the policy that a command is given, and the task and arguments that it brings."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

import qenvs
from qenvs_gen.cli.loading import make, refusals

if TYPE_CHECKING:
    import numpy as np

    from qenvs.agents import TrainedPolicy
    from qenvs.envs import MadeEnvironment
    from qenvs.pulses.stored import StoredPulse


@dataclass(frozen=True)
class Origin:
    """The task and the arguments of `make` that a file records."""

    file: Path
    task: str | None
    arguments: Mapping[str, object]

    def task_among(self, own: Sequence[str]) -> str:
        """The task must be registered, since `make` would import a package that the file names."""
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
        """The part of a report in JSON that names the arguments."""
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


class _PolicyPath(click.Path):
    def convert(
        self,
        value: "str | os.PathLike[str]",
        param: click.Parameter | None,
        ctx: click.Context | None,
    ) -> "str | bytes | os.PathLike[str]":
        """A file of that name is ./builtin."""
        if value == BUILTIN.name:
            return BUILTIN
        return Path(os.fsdecode(super().convert(value, param, ctx)))


BUILTIN = Path("<built in>/builtin")
POLICY = _PolicyPath(exists=True, dir_okay=False)


def read_policy(source: Path | str) -> tuple["TrainedPolicy", Origin]:
    """From a file, or the built-in one of the task with this id."""
    from qenvs.agents.files import builtin_file, load

    try:
        policy = load(source if isinstance(source, Path) else builtin_file(source))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--policy") from None
    file = source if isinstance(source, Path) else BUILTIN
    return policy, Origin(file, policy.task, policy.arguments)


def read_pulse(file: Path) -> tuple["StoredPulse", Origin]:
    from qenvs.pulses.stored import opened

    with refusals(file):
        stored = opened(file)
    return stored, Origin(file, stored.task, stored.arguments)


def actions_of(stored: "StoredPulse", env: "MadeEnvironment", settings: Settings) -> "np.ndarray":
    """Raises a ValueError unless the pulse has the step and the units of `env`."""
    from qenvs.definition.playback import PulseWarning
    from qenvs.definition.units import channel_units

    if settings.is_for_another_task:
        stored = _in_units_of_its_task(stored)
    units, controls = qenvs.registry[settings.task_id].units, env.task.model.controls
    found = stored.checked_units(channel_units(env.task, units), units)
    stored.require_step(env.dt)
    if "dt" in settings.from_file:
        require_same_task(stored, env)
    for note in filter(None, [stored.pulse.placement(controls), stored.units.assumption(found)]):
        warnings.warn(note, PulseWarning, stacklevel=2)
    return stored.pulse.to_actions(controls)


def require_same_task(stored: "StoredPulse", env: "MadeEnvironment") -> None:
    if stored.is_resampled and env.task.step is not None:
        raise ValueError(
            "The pulse was resampled, but its task acts once in each step, so other steps make "
            "another task."
        )


def _in_units_of_its_task(stored: "StoredPulse") -> "StoredPulse":
    """A label that stands for the units of one task as a whole says nothing of another's."""
    from qenvs.definition.units import channel_units

    spec, stated = qenvs.registry.get(stored.task or ""), stored.units
    if spec is None or stated.named or stated.overall != spec.units.get("energy"):
        return stored
    own = make(spec.id, {})
    if own.planned is None or own.action_dim != stored.pulse.n_channels:
        return stored
    units = channel_units(own.task, spec.units)
    channels = [stored.pulse.channels[k] for k in stored.pulse.columns(list(units))]
    named = list(zip(channels, units.values(), strict=True))
    return replace(stored, units=replace(stated, overall="", named=named))
