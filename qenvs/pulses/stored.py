"""A pulse's file in any format, with the task, the arguments and the units that it states."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from qenvs.definition.parameters import positive_number
from qenvs.definition.units import channel_units
from qenvs.pulses import Pulse, spreadsheets
from qenvs.pulses.decoding import json_entries, npz_entries
from qenvs.pulses.units import DEFAULT, StatedUnits
from qenvs.registration import registry

if TYPE_CHECKING:
    from qenvs.envs import Environment

FULL_SCALE = "full scale"


@dataclass(frozen=True)
class StoredPulse:
    """`pulse` is in the units of its controls, also if the file holds shares of a full scale."""

    pulse: Pulse
    task: str | None
    recorded: Mapping[str, object]  # the arguments of `make`
    units: StatedUnits
    table: spreadsheets.Spreadsheet | None = None  # its times stand in place of `pulse.dt_ns`

    @property
    def timing(self) -> dict[str, object]:
        return {"horizon": self.pulse.n_samples, "dt": self.pulse.dt_ns}

    @property
    def is_resampled(self) -> bool:
        how = self.pulse.metadata.get("resampled")
        return isinstance(how, Mapping) and how.get("factor") != 1

    @property
    def arguments(self) -> dict[str, object]:
        """Those recorded, and the timing that resampling or padding has given it since."""
        is_retimed = self.is_resampled or "unpadded_n_samples" in self.pulse.metadata
        return {**self.recorded, **(self.timing if is_retimed else {})}

    def require_step(self, dt: float) -> None:
        if self.table:
            self.table.require_step(dt)
        elif not math.isclose(self.pulse.dt_ns, dt, rel_tol=1e-6):
            raise ValueError(f"The pulse has steps of {self.pulse.dt_ns:g}, but dt is {dt:g}.")

    def checked_units(self, wanted: Mapping[str, str], units: Mapping[str, str]) -> dict[str, str]:
        """By control, in a task with the `wanted` ones and these `units` of time and energy."""
        driving = [self.pulse.channels[k] for k in self.pulse.columns(list(wanted))]
        return self.units.checked(dict(zip(wanted, driving, strict=True)), wanted, units)


def opened(path: Path) -> StoredPulse:
    suffix, content = path.suffix.lower(), path.read_bytes()
    if suffix in (".csv", ".tsv"):
        table = spreadsheets.decoded(content)
        units = StatedUnits("", list(zip(table.names, table.units, strict=True)), table.time)
        pulse = Pulse(table.samples, 1.0, table.names)
        return StoredPulse(pulse, table.task, table.arguments, units, table)
    record = npz_entries(content) if suffix == ".npz" else json_entries(content)
    pulse = Pulse.from_dict(record)
    task, arguments = _entry(record, pulse, "task_id"), _entry(record, pulse, "task_kwargs") or {}
    if not isinstance(task, str | None) or not isinstance(arguments, dict):
        raise ValueError('The pulse\'s "task_id" must be text, and its "task_kwargs" a mapping.')
    units = StatedUnits(
        overall=str(record.get("units") or _entry(record, pulse, "units", "unit") or ""),
        named=_channel_units(_entry(record, pulse, "channel_units") or {}, pulse),
        time=("The pulse's time", str(_entry(record, pulse, "time_unit", "time_units") or "")),
        # `Pulse` writes all these keys, whereas a unit that someone has typed is meant.
        may_be_default={"channels", "units", "metadata"} <= record.keys(),
        names_task=task is not None,
    )
    if pulse.units == FULL_SCALE:
        pulse, units = _unscaled(pulse, units)
    return StoredPulse(pulse, task, arguments, units)


def pulse_for(env: "Environment", actions: np.ndarray, **metadata: object) -> Pulse:
    """`actions` with the names, the units, the task and the arguments of `env`."""
    dt, episode = getattr(env, "dt", 1.0), env.planned
    if episode is None:
        return Pulse(actions, dt, metadata=metadata)
    spec, unit = registry.get(episode.recipe.owner), None
    if any(channel.unit for channel in episode.task.channels):
        units = channel_units(episode.task, spec.units if spec else {})
        metadata = {"channel_units": units, **metadata}
        unit = next(iter(units.values())) if len(set(units.values())) == 1 else None
    keywords = episode.recipe.keywords | ({"reward": episode.reward} if episode.reward else {})
    return Pulse.from_actions(
        actions,
        dt,
        task_id=spec.id if spec else None,
        task_kwargs=_storable(keywords) if spec else None,
        channels=episode.task.model.controls,
        units=unit,
        **metadata,
    )


def _storable(keywords: dict[str, object]) -> dict[str, object]:
    """Without those that JSON cannot hold, such as a solver. A task's parameters all fit."""
    kept = {}
    for name, value in keywords.items():
        try:
            kept[name] = json.loads(json.dumps(value, default=lambda array: array.tolist()))
        except AttributeError:
            continue
    return kept


def _entry(record: Mapping[str, object], pulse: Pulse, *keys: str) -> object:
    """It belongs in "metadata", but must not be passed over for its place or its case."""
    entries = (*pulse.metadata.items(), *record.items())
    found = [value for key, value in entries if key.strip().casefold() in keys]
    if any(value != found[0] for value in found):
        raise ValueError(f'The pulse has "{keys[0]}" twice, with different values. Keep one.')
    return found[0] if found else None


def _channel_units(given: object, pulse: Pulse) -> list[tuple[str, str]]:
    if isinstance(given, list) and len(given) == pulse.n_channels:
        given = dict(zip(pulse.channels, given, strict=True))
    if not isinstance(given, dict) or not all(isinstance(unit, str) for unit in given.values()):
        raise ValueError('The pulse\'s "channel_units" must map the name of a channel to its unit.')
    return list(given.items())


def _unscaled(pulse: Pulse, units: StatedUnits) -> tuple[Pulse, StatedUnits]:
    metadata = dict(pulse.metadata)
    scales = metadata.pop("full_scale", None)
    if not isinstance(scales, list) or len(scales) != len(pulse.channels):
        raise ValueError('The pulse is in shares of full scale, but lacks "full_scale".')
    samples = pulse.samples * [positive_number(scale, "A full scale") for scale in scales]
    # `export` has moved the label that all channels shared to "channel_units".
    labels = [unit for _, unit in units.named]
    is_shared = len(labels) == pulse.n_channels and len(set(labels)) == 1
    units = replace(units, overall=labels[0], named=()) if is_shared else replace(units, overall="")
    label = labels[0] if labels else DEFAULT
    return replace(pulse, samples=samples, units=label, metadata=metadata), units
