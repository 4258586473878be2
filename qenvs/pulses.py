"""Piecewise-constant pulses, and their JSON files."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from qenvs.definition.parameters import positive_number
from qenvs.registration import registry

SCHEMA = "qenvs.pulse/v1"
_MOST_DIGITS = 300  # so that a whole number fits in a float


@dataclass(frozen=True, eq=False)
class Pulse:
    """One row of `samples` a step, one column a channel. `dt_ns` is in the task's unit of time."""

    samples: np.ndarray
    dt_ns: float
    channels: tuple[str, ...] = ()
    units: str = "rad/ns"
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        try:
            samples = np.array(self.samples)
        except ValueError:
            raise ValueError("Every row of a pulse needs the same number of samples.") from None
        if samples.dtype.kind not in "iuf" or not np.isfinite(samples).all():
            raise ValueError("Every sample of a pulse must be a real, finite number.")
        if samples.ndim != 2 or not samples.size:
            raise ValueError(f"A pulse has shape (steps, channels), not {samples.shape}.")
        channels = tuple(self.channels or _unnamed(samples.shape[1]))
        if len(channels) != samples.shape[1] or not all(isinstance(c, str) for c in channels):
            raise ValueError(f"The pulse has {samples.shape[1]} columns, but channels {channels}.")
        object.__setattr__(self, "samples", samples.astype(float))
        object.__setattr__(self, "channels", channels)
        object.__setattr__(self, "dt_ns", positive_number(self.dt_ns, "dt"))

    @classmethod
    def from_actions(
        cls,
        actions: Any,
        dt: float,
        *,
        task_id: str | None = None,
        task_kwargs: Mapping[str, Any] | None = None,
        channels: Sequence[str] | None = None,
        units: str | None = None,
        **metadata: Any,
    ) -> "Pulse":
        """`task_id` is recorded with `task_kwargs`, and gives the units unless `units` does."""
        if task_id is not None:
            units = units or registry[task_id].units.get("energy", "dimensionless")
            metadata["task_id"] = task_id
        if task_kwargs is not None:
            metadata["task_kwargs"] = dict(task_kwargs)
        return cls(actions, dt, tuple(channels or ()), units or "rad/ns", metadata)

    def to_actions(self, controls: Sequence[str] | None = None) -> np.ndarray:
        """The samples; in the order of `controls`, if the channels are named after those."""
        if controls is None:
            return self.samples.copy()
        if sorted(self.channels) == sorted(controls):
            return self.samples[:, [self.channels.index(name) for name in controls]]
        pairs = zip(self.channels, controls, strict=False)
        is_named = self.channels != _unnamed(len(self.channels))
        if is_named and any(own != name and own in controls for own, name in pairs):
            raise ValueError(
                f"The pulse has the channels {', '.join(self.channels)}, but the controls are "
                f"{', '.join(controls)}. Name each channel after its control."
            )
        return self.samples.copy()

    def to_json(self, path: str | PathLike[str] | None = None) -> str:
        """The JSON text, which is also written to `path` if that is given."""
        head = {"schema": SCHEMA, "dt_ns": self.dt_ns, "channels": self.channels}
        head |= {"units": self.units, "metadata": dict(self.metadata)}
        entries = [f'"{key}": {json.dumps(value, default=_listed)}' for key, value in head.items()]
        rows = ",\n    ".join(map(json.dumps, self.samples.tolist()))
        text = "{\n  " + ",\n  ".join([*entries, f'"samples": [\n    {rows}\n  ]']) + "\n}\n"
        if path is not None:
            Path(path).write_text(text, encoding="utf-8")
        return text

    @classmethod
    def from_json(cls, source: str | PathLike[str]) -> "Pulse":
        """From a file's path, or from JSON text."""
        is_text = isinstance(source, str) and source.lstrip().startswith("{")
        content = str(source) if is_text else Path(source).read_bytes()
        try:
            record = json.loads(content, parse_int=_whole_number)
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"This is not valid JSON: {error}.") from None
        if not isinstance(record, dict) or record.get("schema") != SCHEMA:
            raise ValueError(f'This is not a pulse: it must hold "schema": "{SCHEMA}".')
        kinds = {
            "samples": list,
            "dt_ns": int | float,
            "channels": list,
            "units": str,
            "metadata": dict,
        }
        record = {"channels": [], "units": "rad/ns", "metadata": {}} | record
        for key, kind in kinds.items():
            if not isinstance(record.get(key), kind):  # type: ignore[arg-type]
                raise ValueError(f'The pulse\'s "{key}" is missing, or of the wrong type.')
        entries: list[Any] = [record[key] for key in kinds]
        return cls(*entries)


def require_step(pulse_dt: float, dt: float) -> None:
    if not math.isclose(pulse_dt, dt, rel_tol=1e-6):
        raise ValueError(f"The pulse has steps of {pulse_dt:g}, but dt is {dt:g}.")


def _unnamed(count: int) -> tuple[str, ...]:
    return tuple(f"u{k}" for k in range(count))


def _whole_number(digits: str) -> int:
    if len(digits) > _MOST_DIGITS:
        raise ValueError(f"A number in the pulse has more than {_MOST_DIGITS} digits.")
    return int(digits)


def _listed(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"A pulse's metadata must fit in JSON, and {value!r} does not.")
    return value.tolist()
