"""From an action to the controls that reach the system."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.control_errors import disturbed_symbol
from qenvs.definition.task import Channel, Task
from qenvs.envs.stages.base import Flow, Stage
from qenvs.expressions.deferred import Symbol
from qenvs.numerics.kernels import clip, constant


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
        pairs = enumerate(self.task.channels)
        return jnp.stack([_amplitude(c, action[k], before[k], self.task.dt) for k, c in pairs])

    def controls(self, applied: Array, role: Any = "control") -> dict[Symbol, Array]:
        return {Symbol(role, name): applied[k] for k, name in enumerate(self.task.model.controls)}

    def _shown(self, flow: Flow, applied: Array) -> tuple[Array, ...]:
        return (*flow.observation, *(applied[k, None] for k in self.filtered))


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


def commanded(action: Array, low: Any, high: Any, values: Sequence[Any]) -> Array:
    """Each channel clipped, and rounded to its `values` if it has any."""
    return jnp.stack(list(map(_allowed, action, map(float, low), map(float, high), values)))


def _allowed(action: Array, low: float, high: float, values: Sequence[float] | None) -> Array:
    amplitude = clip(action, low, high)
    if values is None:
        return amplitude
    allowed = constant(values)
    return jnp.where(jnp.isnan(action), jnp.nan, allowed[jnp.argmin(abs(allowed - amplitude))])


def _amplitude(channel: Channel, action: Array, before: Array, dt: float) -> Array:
    amplitude = _allowed(action, channel.low, channel.high, channel.values)
    return _filtered(channel, amplitude, before, dt)


def _filtered(channel: Channel, amplitude: Array, before: Array | float, dt: float) -> Array:
    if channel.lowpass is None:
        return amplitude
    memory = float(np.exp(-dt / channel.lowpass))
    return memory * before + (1 - memory) * amplitude
