"""A piecewise-constant pulse."""

import io
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from qenvs.definition.parameters import positive_count, positive_number
from qenvs.pulses.channels import columns_by_name, misplaced
from qenvs.pulses.decoding import json_entries, npz_entries
from qenvs.pulses.shapes import mhz_to_rad_per_ns, rad_per_ns_to_mhz
from qenvs.registration import registry
from qenvs.support import limits
from qenvs.support.files import write_file

SCHEMA = "qenvs.pulse/v1"


@dataclass(frozen=True, eq=False)
class Pulse:
    """One row of `samples` a step, one column a channel. `dt_ns` is in the task's unit of time."""

    samples: np.ndarray
    dt_ns: float
    channels: tuple[str, ...] = ()
    units: str = "rad/ns"
    metadata: Mapping[str, Any] = field(default_factory=dict)
    # Lists of names that a file without "channels" has under other keys, perhaps misspelt ones.
    _stray_names: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)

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
        object.__setattr__(self, "metadata", self.metadata or {})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pulse) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.samples.shape, self.dt_ns, self.channels))

    @property
    def n_samples(self) -> int:
        """Its steps."""
        return self.samples.shape[0]

    @property
    def n_channels(self) -> int:
        """Its columns."""
        return self.samples.shape[1]

    @property
    def duration_ns(self) -> float:
        """In the unit of `dt_ns`."""
        return self.n_samples * self.dt_ns

    def area(self) -> np.ndarray:
        """Each channel's integral over time."""
        return self.samples.sum(axis=0) * self.dt_ns

    def rabi_mhz(self) -> np.ndarray:
        """The samples as ordinary frequencies in MHz. They must be in rad/ns."""
        own = self.metadata.get("channel_units")
        if others := {self.units, *(own.values() if isinstance(own, dict) else ())} - {"rad/ns"}:
            raise ValueError(f"Only rad/ns converts to MHz, and the pulse is in {min(others)!r}.")
        return rad_per_ns_to_mhz(self.samples)

    def resample(self, sample_dt_ns: float) -> "Pulse":
        """The very same pulse in shorter steps, of which `dt_ns` must be a whole number."""
        ratio = self.dt_ns / positive_number(sample_dt_ns, "sample_dt_ns")
        limits.refuse_above(self.n_samples * ratio, limits.HORIZON, "That gives {} samples")
        if not math.isclose(ratio, factor := round(ratio), rel_tol=1e-9):
            raise ValueError(
                f"A step of {self.dt_ns:g} holds {ratio:.6g} of {sample_dt_ns:g}, which is not a "
                "whole number. `qenvs-gen export --rate` averages onto any grid."
            )
        metadata = {**self.metadata, "resampled": {"factor": factor, "from_dt_ns": self.dt_ns}}
        samples = np.repeat(self.samples, factor, axis=0)
        return replace(self, samples=samples, dt_ns=sample_dt_ns, metadata=metadata)

    def pad(self, n_samples: int | None = None, *, multiple: int | None = None) -> "Pulse":
        """With zeros after its end, up to `n_samples` or to the next `multiple`."""
        if (n_samples is None) == (multiple is None):
            raise ValueError("Give n_samples or multiple, and not both.")
        if multiple is None:
            added = positive_count(n_samples, "n_samples") - self.n_samples
        else:
            added = -self.n_samples % positive_count(multiple, "multiple")
        if added < 0:
            raise ValueError(f"The pulse already has {self.n_samples} samples, over {n_samples}.")
        limits.refuse_above(self.n_samples + added, limits.HORIZON, "That gives {} samples")
        metadata = {"unpadded_n_samples": self.n_samples, **self.metadata}
        return replace(self, samples=np.pad(self.samples, ((0, added), (0, 0))), metadata=metadata)

    @classmethod
    def from_rabi_mhz(
        cls,
        rabi_mhz: Any,
        dt_ns: float,
        *,
        channels: Sequence[str] | None = ("I", "Q"),
        **kwargs: Any,
    ) -> "Pulse":
        """From ordinary frequencies in MHz; `kwargs` are those of `from_actions`."""
        samples = mhz_to_rad_per_ns(rabi_mhz)
        return cls.from_actions(samples, dt_ns, channels=channels, units="rad/ns", **kwargs)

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
        """From `actions` of shape (steps, channels), each held for `dt`.

        `task_id` is recorded with `task_kwargs`, and gives the units unless `units` does.
        """
        is_told = units == "rad/ns"
        if task_id is not None:
            units = units or registry[task_id].units.get("energy", "dimensionless")
            metadata["task_id"] = task_id
        if task_kwargs is not None:
            metadata["task_kwargs"] = dict(task_kwargs)
        pulse = cls(actions, dt, tuple(channels or ()), units or "rad/ns", metadata)
        if not is_told:
            return pulse
        # "rad/ns" is also the default, so the file must show that it is meant.
        told = {"channel_units": dict.fromkeys(pulse.channels, units)}
        return replace(pulse, metadata=told | metadata)

    def to_actions(self, controls: Sequence[str] | None = None) -> np.ndarray:
        """The samples; in the order of `controls`, if the channels are named after those."""
        return self.samples.copy() if controls is None else self.samples[:, self.columns(controls)]

    def columns(self, controls: Sequence[str]) -> list[int]:
        """The column that drives each of `controls`: by name, or else by position."""
        self._refuse_stray_names(controls)
        listed = (
            f"The pulse has the channels {', '.join(self.channels)}, but the controls are "
            f"{', '.join(controls)}"
        )
        if len(controls) != self.n_channels:
            raise ValueError(f"{listed}.")
        if self._is_named or sorted(self.channels) == sorted(controls):
            if columns := columns_by_name(self.channels, controls):
                return columns
            if found := misplaced(self.channels, controls):
                raise ValueError(
                    f"{listed}, and {found[0]!r} does not stand in the place of {found[1]}. "
                    "Name each channel after its control."
                )
        return list(range(self.n_channels))

    def placement(self, controls: Sequence[str]) -> str | None:
        """A note for the user, if several named channels go to `controls` by position."""
        if not self._is_named or len(controls) < 2 or columns_by_name(self.channels, controls):
            return None
        pairs = (f"{own!r} drives {c}" for own, c in zip(self.channels, controls, strict=False))
        return (
            "The pulse's channels are not named after the controls, so they go by position: "
            f"{', '.join(pairs)}."
        )

    @property
    def _is_named(self) -> bool:
        return self.channels != _unnamed(len(self.channels))

    def _refuse_stray_names(self, controls: Sequence[str]) -> None:
        for key, names in self._stray_names.items():
            if misplaced(names, controls):
                raise ValueError(
                    f'The pulse has {", ".join(names)} under "{key}", but the controls are '
                    f'{", ".join(controls)}. If those name its columns, call the key "channels".'
                )

    def to_json(self, path: str | PathLike[str] | None = None, *, indent: int | None = None) -> str:
        """The JSON text, also written to `path` if given. Without `indent` a step is a line."""
        head = {"schema": SCHEMA, "dt_ns": self.dt_ns, "channels": self.channels}
        head |= {"units": self.units, "metadata": dict(self.metadata), **self._stray_names}
        entries = [f"{json.dumps(k)}: {json.dumps(v, default=_listed)}" for k, v in head.items()]
        rows = ",\n    ".join(map(json.dumps, self.samples.tolist()))
        text = "{\n  " + ",\n  ".join([*entries, f'"samples": [\n    {rows}\n  ]']) + "\n}\n"
        text = text if indent is None else json.dumps(json.loads(text), indent=indent) + "\n"
        if path is not None:
            write_file(path, text.encode())
        return text

    @classmethod
    def from_json(cls, source: str | bytes | PathLike[str] | Mapping[str, Any]) -> "Pulse":
        """From a file's path, from JSON text, or from what that holds."""
        if isinstance(source, Mapping | bytes):
            return cls.from_dict(json_entries(source) if isinstance(source, bytes) else source)
        is_text = isinstance(source, str) and source.lstrip().startswith("{")
        content = str(source) if is_text else Path(source).read_bytes()
        return cls.from_dict(json_entries(content))

    def to_dict(self) -> dict[str, Any]:
        """What the JSON file holds, in plain lists and numbers."""
        return json.loads(self.to_json())

    def to_npz(self, path: "str | PathLike[str] | BinaryIO", *, compressed: bool = False) -> None:
        """Write a NumPy archive with the entries of `to_dict`; its `metadata` is JSON text."""
        record, file = self.to_dict(), io.BytesIO()
        record["metadata"] = json.dumps(record["metadata"])
        (np.savez_compressed if compressed else np.savez)(file, **record)
        if isinstance(path, str | PathLike):
            write_file(path, file.getvalue())
        else:
            path.write(file.getvalue())

    @classmethod
    def from_npz(cls, path: "str | PathLike[str] | BinaryIO") -> "Pulse":
        """From a path or an open file."""
        content = Path(path).read_bytes() if isinstance(path, str | PathLike) else path.read()
        return cls.from_dict(npz_entries(content))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Pulse":
        """The inverse of `to_dict`."""
        if not isinstance(data, Mapping) or data.get("schema") != SCHEMA:
            raise ValueError(f'This is not a pulse: it must hold "schema": "{SCHEMA}".')
        kinds = {
            "samples": list,
            "dt_ns": int | float,
            "channels": list,
            "units": str,
            "metadata": dict,
        }
        record = {"channels": [], "units": "rad/ns", "metadata": {}} | dict(data)
        for key, kind in kinds.items():
            if not isinstance(record.get(key), kind):  # type: ignore[arg-type]
                raise ValueError(f'The pulse\'s "{key}" is missing, or of the wrong type.')
        entries: list[Any] = [record[key] for key in kinds]
        pulse = cls(*entries)
        count = len(pulse.channels)
        strays: dict[str, Any] = {
            k: v for k, v in record.items() if k not in kinds and _are_names(v, count)
        }
        return pulse if pulse._is_named else replace(pulse, _stray_names=strays)


def _are_names(value: Any, count: int) -> bool:
    is_row = isinstance(value, list) and len(value) == count
    return is_row and all(isinstance(entry, str) for entry in value)


def _unnamed(count: int) -> tuple[str, ...]:
    return tuple(f"u{k}" for k in range(count))


def _listed(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"A pulse's metadata must fit in JSON, and {value!r} does not.")
    return value.tolist()
