"""From an action to the controls that reach the system."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.control_errors import disturbed_symbol
from qenvs.definition.task import Channel, Task
from qenvs.envs.stages.base import Flow, Stage
from qenvs.expressions.deferred import Symbol
from qenvs.expressions.entries import row_binding
from qenvs.numerics.kernels import clip, constant

T = TypeVar("T")
_SINGLY = 16  # channels; so few numbers fuse better with what reads them than an array does


class Actuator(Stage):
    """Clips, rounds and filters. It carries the applied controls, and shows the filtered ones."""

    carry_name = "applied"

    def __init__(self, task: Task) -> None:
        self.task = task
        self.filtered = [k for k, c in enumerate(task.channels) if c.lowpass is not None]

    def start(self, flow: Flow) -> tuple[Flow, Array]:
        applied = constant(np.zeros(len(self.task.channels)))
        return flow.bound({}, observation=self._shown(flow, applied)), applied

    def advance(self, flow: Flow, carry: Array) -> tuple[Flow, Array]:
        applied = flow.if_running(self.applied(flow.action, carry), carry)
        controls = self.controls(applied) | self.controls(carry, "previous")
        return flow.bound(controls, observation=self._shown(flow, applied)), applied

    def applied(self, action: Array, before: Array) -> Array:
        runs = _runs(replace(channel, name="") for channel in self.task.channels)
        return jnp.hstack([_amplitude(c, action[k], before[k], self.task.dt) for k, c in runs])

    def controls(self, applied: Array, role: Any = "control") -> dict[Symbol, Array]:
        return control_bindings(self.task.model.controls, applied, role)

    def _shown(self, flow: Flow, applied: Array) -> tuple[Array, ...]:
        runs = _runs(channel.lowpass is not None for channel in self.task.channels)
        return (*flow.observation, *(jnp.ravel(applied[k]) for k, is_shown in runs if is_shown))


class RoundedErrors(Stage):
    """Disturbs each control with `values` after its rounding. It carries the filtered ones."""

    def __init__(self, task: Task) -> None:
        self.dt = task.dt
        self.channels = {k: channel for k, channel in enumerate(task.channels) if channel.values}
        if any(channel.lowpass for channel in self.channels.values()):
            self.carry_name = "disturbed"

    def start(self, flow: Flow) -> tuple[Flow, dict[int, Array]]:
        return flow, {k: constant(0) for k, channel in self.channels.items() if channel.lowpass}

    def advance(self, flow: Flow, carry: dict[int, Array] | None) -> tuple[Flow, dict[int, Array]]:
        scale, shift = (jnp.broadcast_to(each, flow.action.shape) for each in flow.errors or (1, 0))
        before, now = carry or {}, {}
        for k, channel in self.channels.items():
            rounded = _allowed(flow.action[k], channel.low, channel.high, channel.values)
            now[k] = _filtered(channel, scale[k] * rounded + shift[k], before.get(k, 0.0), self.dt)
        bindings = {disturbed_symbol(channel.name): now[k] for k, channel in self.channels.items()}
        return flow.bound(bindings), flow.if_running({k: now[k] for k in before}, before)


def control_bindings(names: Sequence[str], values: Array, role: Any) -> dict[Symbol, Array]:
    """Each channel, and if they are many, all as one array too."""
    found = dict(zip((Symbol(role, name) for name in names), jnp.unstack(values), strict=True))
    return found | row_binding(role, names, values) if len(names) > _SINGLY else found


def commanded(action: Array, low: Any, high: Any, values: Sequence[Any]) -> Array:
    """Each channel clipped, and rounded to its `values` if it has any."""
    runs = _runs(zip(map(float, low), map(float, high), values, strict=True))
    return jnp.hstack([_allowed(action[k], *limits) for k, limits in runs])


def _runs(settings: Iterable[T]) -> Iterator[tuple[int | slice, T]]:
    """The place of each channel, or of a long run of equal ones, which is then one array."""
    first = 0
    for setting, members in itertools.groupby(settings):
        end = first + len(list(members))
        places = [slice(first, end)] if end - first > _SINGLY else range(first, end)
        yield from ((place, setting) for place in places)
        first = end


def _allowed(action: Array, low: float, high: float, values: Sequence[float] | None) -> Array:
    amplitude = clip(action, low, high)
    if values is None:
        return amplitude
    if tuple(values) == tuple(low + k for k in range(len(values))) and low % 1 == 0:
        return low + abs(jnp.ceil(amplitude - low - 0.5))  # an index needs no search
    allowed = constant(values)
    distances = abs(jnp.expand_dims(allowed, range(amplitude.ndim)) - amplitude[..., None])
    return jnp.where(jnp.isnan(action), jnp.nan, allowed[jnp.argmin(distances, axis=-1)])


def _amplitude(channel: Channel, action: Array, before: Array, dt: float) -> Array:
    amplitude = _allowed(action, channel.low, channel.high, channel.values)
    return _filtered(channel, amplitude, before, dt)


def _filtered(channel: Channel, amplitude: Array, before: Array | float, dt: float) -> Array:
    if channel.lowpass is None:
        return amplitude
    memory = float(np.exp(-dt / channel.lowpass))
    return memory * before + (1 - memory) * amplitude
