"""What a stored pulse records of the environment that it was made for."""

import json
from typing import TYPE_CHECKING

import numpy as np

from qenvs.definition.units import channel_units
from qenvs.pulses import Pulse
from qenvs.registration import registry

if TYPE_CHECKING:
    from qenvs.envs import Environment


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
