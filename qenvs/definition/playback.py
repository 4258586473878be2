"""Saying when a pulse is not played as it was written."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from qenvs.definition.parameters import Parameters
from qenvs.definition.task import Channel, Task

_ROUNDING = 1e-6  # of a limit; a pulse that was saved in float32 may pass it by less


class PulseWarning(UserWarning):
    """A pulse is clipped, or its samples are played at another `dt` than their own."""


def channels_of(env: Any) -> list[Channel]:
    """The limits of any environment, also one that has no spec to name its controls."""
    task = env.planned and env.planned.task
    names = task.model.controls if task else [f"channel {k}" for k in range(env.action_dim)]
    limits = zip(names, env.action_low, env.action_high, env.action_values, strict=True)
    return [Channel(name, float(lo), float(hi), values, None) for name, lo, hi, values in limits]


def clipping(what: str, actions: np.ndarray, channels: Sequence[Channel]) -> str | None:
    """How `actions` change on their way to the controls, if by more than rounding."""
    changes = []
    for given, channel in zip(actions.T, channels, strict=True):
        if channel.values is None:
            moved = abs(given - np.clip(given, channel.low, channel.high))
            allowed = f"[{channel.low:g}, {channel.high:g}]"
        else:
            moved = abs(np.subtract.outer(given, channel.values)).min(axis=1)
            allowed = "the nearest of its values"
        if steps := (moved > _ROUNDING * max(abs(channel.low), abs(channel.high))).sum():
            changes.append(
                f"{channel.name} to {allowed} in {steps} of {len(given)} steps, from as far as "
                f"{given[moved.argmax()]:.7g}"
            )
    return f"{what} is clipped: {'; '.join(changes)}." if changes else None


def warn_of_reference(define: Callable[[Parameters], Task], task: Task) -> None:
    """Warn the caller of `reference(env)` if `task` alters the reference pulse of `define`."""
    if task.reference_pulse is None:
        return
    actions = task.unclipped(task.reference_pulse)
    notes = (
        _stretching(define, task),
        clipping("The reference pulse", actions, task.channels),
    )
    for note in filter(None, notes):
        warnings.warn(note, PulseWarning, stacklevel=3)


def _stretching(define: Callable[[Parameters], Task], task: Task) -> str | None:
    shape = task.reference_pulse() if task.reference_pulse else {}
    if isinstance(shape, Mapping) and not any(isinstance(v, list | range) for v in shape.values()):
        return None  # an expression in t holds at any dt
    # `build` holds a pulse file to the default dt, so that is the one it was stored with.
    default = define(Parameters({}))
    if default.reference_pulse is None or math.isclose(default.dt, task.dt, rel_tol=_ROUNDING):
        return None
    if isinstance(shape, Mapping):
        stored: Any = default.reference_pulse()
        lists = [name for name, value in shape.items() if isinstance(value, list | range)]
        if not any(np.array_equal(shape[name], stored[name]) for name in lists):
            return None  # the spec works them out anew
    return (
        f"The reference pulse was stored for dt = {default.dt:g}, but its samples are played at "
        f"dt = {task.dt:g}."
    )
