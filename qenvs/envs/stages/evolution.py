"""The Hamiltonian and the dissipators act for a time, and the monitors read."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from qenvs import keys
from qenvs.definition.claims import Claim
from qenvs.definition.physics import Physics
from qenvs.definition.schedule import Schedule, Scheduled
from qenvs.definition.stages import STEP_INDEX, EvolveStage
from qenvs.definition.thresholds import of_dynamics, smooth_inputs, thresholds
from qenvs.engines.base import Engine, State
from qenvs.engines.guards import guarded, moving_a_switch
from qenvs.envs.stages.base import Flow, Stage
from qenvs.envs.stages.operation import is_due
from qenvs.expressions.deferred import TIME, Deferred, Symbol, symbol
from qenvs.expressions.evaluation import evaluate, settled_parts
from qenvs.expressions.intervals import Ranges, bounds
from qenvs.numerics.backend import JAX, numbers
from qenvs.numerics.kernels import constant
from qenvs.operators import scalars

_START, _LENGTH = Symbol("clock", "the start of an evolution"), Symbol("clock", "its length")


class Evolution(Stage):
    """An `evolve` stage. `claims` and `model_claims` are its rules and the model's to guard.

    Unless it is a step's only evolution and always as long, it is planned on a clock of its own.
    That starts at 0, and where the length varies it ends at 1 and the generator is stretched.
    """

    def __init__(
        self,
        engine: Engine[State],
        listed: Scheduled,
        claims: Sequence[Claim],
        schedule: Schedule,
        physics: Physics,
        model_claims: Sequence[Claim],
    ) -> None:
        assert isinstance(listed.stage, EvolveStage)
        self.listed, self.claims = listed, claims
        self.monitors, self.step_length = physics.monitors, schedule.step_length
        self.is_stretched = isinstance(listed.stage.evolve, Deferred)
        self.is_whole_step = len(schedule.times) == 1 and self.step_length is not None
        later = [time for place, time in schedule.times.items() if place > listed.place]
        self.time_left = 0.0 if self.step_length is None else float(scalars.sum(later))
        dt = 1.0 if isinstance(time := listed.stage.evolve, Deferred) else float(time.real)
        horizon, ranges = schedule.horizon, dict(schedule.ranges)
        if not self.is_whole_step:
            longest = max(bounds(schedule.times[listed.place], ranges)[1], 0.0)
            latest = max(ranges[TIME][1] - longest, 0.0)
            ranges |= {_START: (0.0, latest), _LENGTH: (0.0, longest), TIME: (0.0, dt)}
            stretch = symbol(_LENGTH) if self.is_stretched else 1
            (physics, moved), horizon = physics.on_clock(symbol(_START), stretch), 1
            model_claims = [claim.rewritten(moved) for claim in model_claims]
        self.evolver = engine.evolver(physics, dt, horizon, ranges, model_claims)
        self._switch_movers = _switch_movers(physics, ranges, schedule)
        self._draws = {key for key in schedule.ranges if key.role == "draw"}
        if self._draws:
            self.carry_name = f"settled {listed.place}"

    def start(self, flow: Flow) -> tuple[Flow, Any]:
        """It carries the functions of draws, which XLA would work out again in every step."""
        return flow, evaluate(self._settled, flow.bindings, JAX)

    @property
    def _settled(self) -> list[Deferred]:
        return settled_parts(self.evolver.inputs(), self._draws)

    def advance(self, flow: Flow, carry: Any) -> tuple[Flow, Any]:
        (length,) = numbers([self.listed.time], flow.bindings)
        length, step = jnp.where(length < 0, 0, length), flow.step
        settled: dict[Any, Array] = dict(zip(self._settled, carry or (), strict=True))
        bindings, due = flow.bindings | settled, is_due(self.listed, flow)
        if not self.is_whole_step:
            # Nothing is proved for an evolution that is skipped, or comes after the end.
            start = jnp.where(flow.running & due, flow.t, 0)
            bindings = bindings | {_START: start, _LENGTH: length, TIME: constant(0)}
            step = jnp.zeros_like(step)
        bindings |= {key: moving_a_switch(bindings[key]) for key in self._switch_movers}
        key = keys.monitor_key(flow.key, flow.step, self.listed.place)
        x = guarded(flow.x, self.claims, flow.bindings)
        x, signals, score = self.evolver.evolve(x, bindings, step, key)
        x = jax.tree.map(lambda new, old: jnp.where(due, new, old), x, flow.x)
        score = flow.score + jnp.where(due, score, 0)
        flow = flow.bound(self._outcomes(flow, signals, length), score=score)
        t = self._end(flow, length)
        return flow.bound({TIME: t}, x=x, t=t, time_evolved=flow.time_evolved + length), carry

    def _end(self, flow: Flow, length: Array) -> Array:
        if self.step_length is None:
            return flow.if_running(flow.t + length, flow.t)
        t = constant(flow.steps_taken) * self.step_length  # a running sum would gather rounding
        return flow.if_running(t - self.time_left, t) if self.time_left else t

    def _outcomes(
        self, flow: Flow, signals: Mapping[str, Array], length: Array
    ) -> dict[Symbol, Array]:
        """The clicks of the step so far, and its mean currents."""
        outcomes, total = {}, flow.time_evolved + length
        for monitor in self.monitors:
            key, signal = Symbol("outcome", monitor.name), signals[monitor.name]
            if monitor.monitor == "counting":
                outcomes[key] = flow.bindings[key] + jnp.where(length == 0, 0, signal)
                continue
            # On a stretched clock dW has variance 1, and the operator √length more.
            factor = jnp.sqrt(jnp.where(length == 0, 1, length)) if self.is_stretched else 1
            integral = jnp.where(length == 0, 0, factor * signal)
            earlier = flow.bindings[key] * flow.time_evolved
            outcomes[key] = (earlier + integral) / jnp.where(total == 0, 1, total)
        return outcomes


def _switch_movers(physics: Physics, ranges: Ranges, schedule: Schedule) -> list[Symbol]:
    """The continuous numbers that set the time of a jump."""
    timed = (sides for sides in thresholds(of_dynamics(physics), ranges) if TIME in sides)
    fixed = {TIME, STEP_INDEX, *schedule.values}
    if smooth_inputs(list(schedule.times.values())) <= fixed:
        fixed |= {_START, _LENGTH}
    return sorted({key for sides in timed for key in sides} - fixed)
