"""A model taken apart into its monitors and its drift, which is everything that nobody sees."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from qenvs.definition.claims import Claim
from qenvs.definition.physics import Dissipator, Physics
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.method import Method, Watched
from qenvs.engines.amplitudes.monitored.draws import noise
from qenvs.engines.amplitudes.monitored.exact import Exact, eigenvectors
from qenvs.engines.amplitudes.monitored.expanded import Expanded
from qenvs.engines.amplitudes.monitored.frame import Frame, Operator
from qenvs.engines.amplitudes.monitored.instrument import Duration, Instrument, Monitor
from qenvs.engines.amplitudes.monitored.tabulated import Tabulated, can_tabulate
from qenvs.engines.guards import guarded
from qenvs.expressions.deferred import TIME, Deferred, symbols_of
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.intervals import Ranges
from qenvs.numerics.kernels import constant
from qenvs.operators.states import real_part

# (physics, dt, horizon, ranges, claims) ↦ how to step a model without monitors
Planner = Callable[[Physics, float, int, Ranges, Sequence[Claim]], Method]


class Parts:
    def __init__(
        self, physics: Physics, layout: Layout, dt: float, ranges: Ranges, claims: Sequence[Claim]
    ) -> None:
        self.frame, self.ranges, self.claims = Frame(layout), ranges, claims
        unseen = [
            Dissipator(each.operator, each.rate * (1 - getattr(each, "efficiency", 0)))  # type: ignore[operator]
            for each in physics.dissipators
        ]
        self.drift = replace(physics, dissipators=unseen)
        self.hamiltonian = Operator(physics.whole_hamiltonian, self.frame)
        self.jumps = [(Operator(jump, self.frame), rate) for jump, rate in self.drift.jumps]
        self.monitors: list[Monitor] = []
        self.silent: list[Monitor] = []
        for each in physics.monitors:
            rate = real_part(each.rate * each.efficiency)
            operator = Operator(physics.space.operator(each.operator), self.frame)
            acts = (isinstance(rate, Deferred) or rate > 0) and not _is_zero(operator)
            monitor = Monitor(each.name, each.monitor == "counting", operator, rate)
            (self.monitors if acts else self.silent).append(monitor)
        instruments = [_instrument(monitor, ranges, dt) for monitor in self.monitors]
        clashing = {
            monitor.name
            for a, b in itertools.combinations(self.monitors, 2)
            if not a.operator.commutes_with(b.operator)
            for monitor in (a, b)
        }
        # Whether each monitor has an error of its own, even without a drift.
        self.is_rough = [
            each.monitor.name in clashing or not isinstance(each, Exact) for each in instruments
        ]
        # Those that clash act in one order and then in the other, which is of second order.
        halves = [(each, 0.5) for each in instruments if each.monitor.name in clashing][:-1]
        whole = [(each, 1.0) for each in instruments if (each, 0.5) not in halves]
        self.sequence = [*halves, *whole, *reversed(halves)]

    @property
    def has_drift(self) -> bool:
        return bool(self.jumps) or not _is_zero(self.hamiltonian)

    @property
    def drifting(self) -> list[tuple[Operator, Any]]:
        return [(self.hamiltonian, 1.0), *self.jumps]

    @property
    def watched(self) -> list[tuple[Operator, Any]]:
        return [(monitor.operator, monitor.rate) for monitor in self.monitors]

    def commute(self) -> bool:
        """Whether taking the parts one after the other is exact."""
        return not any(self.is_rough) and all(
            a.commutes_with(b) for a, _ in self.watched for b, _ in self.drifting
        )

    def unread(self, x: Array) -> Watched:
        return Watched(x, {monitor.name: constant(0.0) for monitor in self.monitors}, constant(0.0))

    def read(
        self, so_far: Watched, bindings: Bindings, time: Duration, key: Array, node: Any
    ) -> Watched:
        """Let every monitor act for `time`. Each `node` of a step has its own random numbers."""
        x, signals, score = so_far.x, dict(so_far.signals), so_far.score
        x = guarded(x, self.claims, bindings)
        for place, (instrument, share) in enumerate(self.sequence):
            drawn = noise(key, len(self.silent) + node * len(self.sequence) + place)
            x, signal, scored = instrument.read(x, bindings, time.times(share), drawn)
            signals[instrument.monitor.name] += signal
            score += scored
        return Watched(x, signals, score)

    def silence(self, dt: float, key: Array) -> dict[str, Array]:
        """The signals of the monitors that never act."""
        return {
            m.name: constant(0.0) if m.is_counting else jnp.sqrt(dt) * noise(key, place).normal
            for place, m in enumerate(self.silent)
        }


def varies_in_time(terms: list[tuple[Operator, Any]]) -> bool:
    return any(TIME in symbols_of(operator.tensor, rate) for operator, rate in terms)


def _is_zero(operator: Operator) -> bool:
    return not operator.is_opaque and not operator.matrices


def _instrument(monitor: Monitor, ranges: Ranges, dt: float) -> Instrument:
    vectors = eigenvectors(monitor.operator)
    if vectors is not None:
        return Exact(monitor, vectors, ranges, dt)
    return Tabulated(monitor) if can_tabulate(monitor) else Expanded(monitor)
