"""A step as drifts of equal length, with the monitors acting at the nodes between them."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from qenvs.engines.amplitudes.method import Method, MonitoredMethod, Watched
from qenvs.engines.amplitudes.monitored.instrument import Duration
from qenvs.engines.amplitudes.monitored.parts import Parts
from qenvs.expressions.deferred import TIME
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import constant, real_dtype

_WEIGHTS = (1 / 3, 2 / 3, 4 / 3)  # of a step's first and last node, of even ones and of odd ones


class Splitting(MonitoredMethod):
    def __init__(self, parts: Parts, dt: float, drift: Method | None) -> None:
        self.parts, self.dt, self.drift = parts, dt, drift

    def watch(self, x: Array, bindings: Bindings, step: Array, key: Array) -> Watched:
        x, signals, score = self.cross(x, bindings, step, key)
        return Watched(x, {**signals, **self.parts.silence(self.dt, key)}, score)

    @abc.abstractmethod
    def cross(self, x: Array, bindings: Bindings, step: Array, key: Array) -> Watched:
        """The step, with the signals of the monitors that act."""

    def describe(self) -> str:
        drift = f", between drifts by {self.drift.describe()}" if self.drift else ""
        return f"monitors {self.placement()}{drift}"

    @abc.abstractmethod
    def placement(self) -> str: ...

    def drifted(self, x: Array, bindings: Bindings, index: Array) -> Array:
        return self.drift.advance(x, bindings, index) if self.drift else x

    def at(self, bindings: Bindings, step: Array, share: Any) -> Bindings:
        """With t just inside the step, since a rate may switch where it ends."""
        margin = jnp.minimum(16 * jnp.finfo(real_dtype()).eps * (constant(step) + 1), 0.25)
        return {**bindings, TIME: (constant(step) + jnp.clip(share, margin, 1 - margin)) * self.dt}

    def node(
        self,
        so_far: Watched,
        bindings: Bindings,
        step: Array,
        key: Array,
        index: Array,
        panels: Any,
    ) -> Watched:
        """Drift up to node `index` of Simpson's rule, and read the monitors with its weight."""
        drifts, x = 2 * panels, so_far.x
        if self.drift:
            place = step * drifts + index - 1
            x = jax.lax.cond(index > 0, lambda x: self.drifted(x, bindings, place), lambda x: x, x)
        kind = jnp.where(index % drifts == 0, 0, 1 + index % 2)
        now = self.at(bindings, step, constant(index) / constant(drifts))
        choices = tuple(w * self.dt / drifts for w in _WEIGHTS) if isinstance(panels, int) else ()
        time = Duration(constant(_WEIGHTS)[kind] * self.dt / constant(drifts), choices, kind)
        return self.parts.read(so_far._replace(x=x), now, time, key, index)


class Midpoint(Splitting):
    def placement(self) -> str:
        return "read once in a step"

    def cross(self, x: Array, bindings: Bindings, step: Array, key: Array) -> Watched:
        parts, x = self.parts, self.drifted(x, bindings, 2 * step)
        time = Duration(self.dt, (self.dt,))
        read = parts.read(parts.unread(x), self.at(bindings, step, 0.5), time, key, 0)
        return read._replace(x=self.drifted(read.x, bindings, 2 * step + 1))


class Simpson(Splitting):
    def __init__(self, parts: Parts, dt: float, drift: Method | None, panels: int) -> None:
        super().__init__(parts, dt, drift)
        self.panels = panels

    def placement(self) -> str:
        return f"read at {2 * self.panels + 1} nodes of Simpson's rule"

    def cross(self, x: Array, bindings: Bindings, step: Array, key: Array) -> Watched:
        @jax.checkpoint
        def visit(so_far: Watched, index: Array) -> tuple[Watched, None]:
            return self.node(so_far, bindings, step, key, index, self.panels), None

        return jax.lax.scan(visit, self.parts.unread(x), jnp.arange(2 * self.panels + 1))[0]
