"""The unit of each control."""

import functools
from collections.abc import Mapping

from qenvs.definition.random import domain_of
from qenvs.definition.task import Task
from qenvs.definition.variables import variable_ranges
from qenvs.expressions.deferred import TIME, Symbol
from qenvs.operators.arrays import WRITTEN_OUT


def channel_units(task: Task, units: Mapping[str, str]) -> dict[str, str]:
    """The declared one; or else the unit of energy for an amplitude, and "" for any other."""
    energy, families = units.get("energy", ""), task.model.families
    is_amplitude = functools.cache(functools.partial(_is_amplitude, task))
    # The first channel speaks for a long family, since each test reads all controls.
    first = {c: own[0] for own in families.values() if len(own) > WRITTEN_OUT for c in own}
    return {
        channel.name: channel.unit
        or (energy if energy and is_amplitude(first.get(channel.name, channel.name)) else "")
        for channel in task.channels
    }


def _is_amplitude(task: Task, name: str) -> bool:
    """Whether the Hamiltonian is linear in this control. A phase has no unit of energy."""
    others = {Symbol("control", c.name): 0.37 * c.low + 0.63 * c.high for c in task.channels}
    drawn = {**domain_of(task.draws).ranges, **variable_ranges(task.variables, task.symbols)}
    others |= {key: 0.37 * low + 0.63 * high for key, (low, high) in drawn.items()}
    bindings, channel = others | {TIME: 0.37 * task.dt}, task.channel(name)
    low, between, high = (
        task.physics.whole_hamiltonian.at(bindings | {Symbol("control", name): value})
        for value in (channel.low, 0.7 * channel.low + 0.3 * channel.high, channel.high)
    )
    return bool(abs(0.7 * low + 0.3 * high - between).max() < 1e-6 * abs(high - low).max())
