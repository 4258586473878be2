"""A pulse on its way to an instrument."""

import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from qenvs.definition.parameters import positive_number
from qenvs.pulses import Pulse, qasm, spreadsheets
from qenvs.pulses.stored import FULL_SCALE
from qenvs.support import limits

SUFFIXES = (".csv", ".npz", ".qasm")
Drive = tuple[int, ...]  # the columns that one port plays: one, or I and Q


def at_rate(pulse: Pulse, rate: float) -> Pulse:
    """Each new sample is the pulse's mean over its time, with 0 after the end, so areas stay."""
    dt, steps = 1 / positive_number(rate, "The rate"), len(pulse.samples)
    ratio = pulse.dt_ns / dt
    limits.refuse_above(steps * ratio, limits.HORIZON, "That rate gives {} samples")
    if math.isclose(ratio, round(ratio), rel_tol=1e-9):
        return pulse.resample(dt)
    edges = np.arange(math.ceil(steps * ratio * (1 - 1e-9)) + 1) / ratio
    areas = (np.interp(edges, np.arange(steps + 1), np.cumsum([0, *c])) for c in pulse.samples.T)
    means = np.diff(list(areas)).T * ratio
    # Rounding must not take a sample past a limit that the pulse had reached.
    ends = np.minimum(pulse.samples.min(axis=0), 0), np.maximum(pulse.samples.max(axis=0), 0)
    metadata = {**pulse.metadata, "resampled": {"factor": ratio, "from_dt_ns": pulse.dt_ns}}
    return replace(pulse, samples=np.clip(means, *ends), dt_ns=dt, metadata=metadata)


def units_of(pulse: Pulse) -> list[str]:
    """Of each channel."""
    own = pulse.metadata.get("channel_units")
    own = own if isinstance(own, Mapping) else {}
    return [str(own.get(name, pulse.units)) for name in pulse.channels]


def drives_of(pulse: Pulse, pairs: Sequence[tuple[int, int]] = ()) -> list[Drive]:
    """The `pairs` of columns, and each other column alone."""
    units, paired = units_of(pulse), {k for pair in pairs for k in pair}
    for i, q in pairs:
        if units[i] != units[q]:
            raise ValueError(
                f"{pulse.channels[i]} and {pulse.channels[q]} are not the quadratures of one "
                f"drive: their units are {units[i]!r} and {units[q]!r}."
            )
    return sorted([*pairs, *((k,) for k in range(pulse.n_channels) if k not in paired)], key=min)


def full_scales(pulse: Pulse, value: float | None, drives: Sequence[Drive]) -> list[float]:
    """What stands for 1 in each channel: `value`, or else the peak of all drives of its unit."""
    units = units_of(pulse)
    peaks = {drive: float(abs(_wave(pulse.samples, drive)).max()) for drive in drives}
    if value is None:
        return [max(peaks[d] for d in drives if units[d[0]] == unit) or 1.0 for unit in units]
    if len(set(units)) > 1:
        raise ValueError(f"One full scale cannot serve the units {', '.join(sorted(set(units)))}.")
    highest = max(drives, key=peaks.__getitem__)
    if peaks[highest] > positive_number(value, "The full scale") * (1 + 1e-12):
        names = [pulse.channels[k] for k in highest]
        name = names[0] if len(names) == 1 else f"The modulus of {' and '.join(names)}"
        raise ValueError(
            f"{name} reaches {peaks[highest]:.9g}, beyond the full scale of {value:g}. Optimise "
            "within that limit; nothing is clipped here."
        )
    return [float(value)] * len(units)


def _wave(samples: np.ndarray, drive: Drive) -> np.ndarray:
    first = samples[:, drive[0]]
    return first if len(drive) == 1 else first + 1j * samples[:, drive[1]]


def _shares(samples: np.ndarray, scales: Sequence[float], drives: Sequence[Drive]) -> np.ndarray:
    """An instrument refuses a sample above 1, even if only rounding took it there."""
    shares = np.clip(samples / np.array(scales), -1, 1)
    for drive in (drive for drive in drives if len(drive) == 2):
        excess = np.maximum(abs(_wave(shares, drive)) * (1 + 1e-15), 1)
        shares[:, drive] /= excess[:, None]
    return shares


def encoded(
    pulse: Pulse,
    suffix: str,
    time_unit: str,
    scales: Sequence[float] | None,
    drives: Sequence[Drive],
    task: str | None,
    arguments: Mapping[str, object],
) -> bytes:
    """The file's content. With `scales` it holds shares of those, and says so."""
    units = units_of(pulse)
    scaling = {} if scales is None else {"full_scale": list(scales)}
    if scales is not None:
        pulse = replace(pulse, samples=_shares(pulse.samples, scales, drives), units=FULL_SCALE)
    if suffix == ".csv":
        if scales is not None:  # a column in units of 0.3 V is headed [x 0.3 V]
            units = [f"x {s!r} {unit}".strip() for s, unit in zip(scales, units, strict=True)]
        return spreadsheets.encoded(pulse, [time_unit, *units], task, arguments)
    if suffix == ".qasm":
        names = [[pulse.channels[k] for k in drive] for drive in drives]
        facts = {"sample_time": pulse.dt_ns, "time_unit": time_unit, "channels": pulse.channels}
        facts |= {"units": units} | scaling
        facts |= {"task_id": task, "task_kwargs": arguments} if task else {}
        if pairs := [pair for pair in names if len(pair) == 2]:
            facts["quadratures"] = pairs
        waves = [_wave(pulse.samples, drive) for drive in drives]
        return qasm.encoded(waves, list(map("_".join, names)), facts)
    added = {"task_id": task, "task_kwargs": arguments, **scaling}
    if scales is not None:
        added["channel_units"] = dict(zip(pulse.channels, units, strict=True))
    metadata = {**pulse.metadata, **{key: value for key, value in added.items() if value}}
    replace(pulse, metadata=metadata).to_npz(file := io.BytesIO())
    return file.getvalue()
