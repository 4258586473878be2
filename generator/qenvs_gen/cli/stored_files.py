"""Reading the pulse or the policy that a command is given."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

import qenvs
from qenvs_gen.cli.common import make
from qenvs_gen.cli.settings import Origin, Settings

if TYPE_CHECKING:
    import numpy as np

    from qenvs.agents import TrainedPolicy
    from qenvs.envs import MadeEnvironment
    from qenvs.pulses.stored import StoredPulse


def read_policy(file: Path) -> tuple["TrainedPolicy", Origin]:
    from qenvs.agents import load

    try:
        policy = load(file)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--policy") from None
    return policy, Origin(file, policy.task, policy.arguments)


def read_pulse(file: Path) -> tuple["StoredPulse", Origin]:
    from qenvs.pulses.stored import opened

    try:
        stored = opened(file)
    except ValueError as error:
        raise click.UsageError(f"{file}: {error}") from None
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
