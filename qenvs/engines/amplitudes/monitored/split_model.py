"""A model taken apart into its monitors and its unseen evolution, which is all the rest."""

import functools
import itertools
import math
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from qenvs.definition.physics import Dissipator
from qenvs.engines.amplitudes.method import Equation, Watched
from qenvs.engines.amplitudes.monitored.detector import Detector, Monitor
from qenvs.engines.amplitudes.monitored.ensemble import Ensemble
from qenvs.engines.amplitudes.monitored.frame import Frame, Operator
from qenvs.engines.amplitudes.monitored.general import GeneralDetector
from qenvs.engines.amplitudes.monitored.linear import LinearDetector, decay_rate, ratio
from qenvs.engines.amplitudes.monitored.normal import NormalDetector, eigenvectors
from qenvs.engines.amplitudes.monitored.variates import Variates, variates
from qenvs.engines.guards import guarded
from qenvs.expressions.deferred import TIME, Deferred, symbols_of
from qenvs.numerics.batch_last import unfused
from qenvs.numerics.kernels import constant
from qenvs.operators.states import real_part

Rated = tuple[Operator, Deferred | float]
_SECOND_SET = 2**30  # where its counters start, beyond those of every first set


class SplitModel:
    """Its detectors serve readings that take no longer than `time`."""

    def __init__(self, equation: Equation, time: float) -> None:
        physics, self.equation, self.ranges = equation.physics, equation, equation.ranges
        self.frame = frame = Frame(equation.layout)
        undetected = [
            Dissipator(each.operator, each.rate * (1 - getattr(each, "efficiency", 0)))  # type: ignore[operator]
            for each in physics.dissipators
        ]
        self.unseen = replace(physics, dissipators=undetected)
        self.hamiltonian = Operator(physics.whole_hamiltonian, frame)
        self.jumps = [(Operator(jump, frame), rate) for jump, rate in self.unseen.jumps]
        self.has_unseen = bool(self.jumps) or not self.hamiltonian.is_zero
        self.monitors: list[Monitor] = []
        self.silent: list[Monitor] = []
        for each in physics.monitors:
            rate = real_part(each.rate * each.efficiency)
            operator = Operator(physics.space.operator(each.operator), frame)
            acts = (isinstance(rate, Deferred) or rate > 0) and not operator.is_zero
            monitor = Monitor(each.name, each.monitor == "counting", operator, rate)
            (self.monitors if acts else self.silent).append(monitor)
        self.unseen_terms: list[Rated] = [(self.hamiltonian, 1.0), *self.jumps]
        self.watched_terms: list[Rated] = [(each.operator, each.rate) for each in self.monitors]
        groups = self._groups(time)
        operators = [group[0].monitor.operator for group in groups]
        clashing = [
            group
            for group, own in zip(groups, operators, strict=True)
            if not all(other is own or own.commutes_with(other) for other in operators)
        ]
        # Those that clash act in one order and then in the other, which is of second order.
        halves = [(each, 0.5) for group in clashing[:-1] for each in group]
        whole = [(each, 1.0) for group in groups if group not in clashing[:-1] for each in group]
        returning = [(each, 0.5) for group in reversed(clashing[:-1]) for each in group]
        self.sequence, self.detectors = [*halves, *whole, *returning], [*itertools.chain(*groups)]
        rough = {each.monitor.name for group in clashing for each in group}
        rough |= {each.monitor.name for each in self.detectors if not each.is_exact}
        # Whether each monitor has an error of its own, even if nothing else acts.
        self.is_rough = [monitor.name in rough for monitor in self.monitors]
        linear = [each for each in self.detectors if isinstance(each, LinearDetector)]
        self.longest_reading = min((each.longest for each in linear), default=math.inf)

    def commutes(self) -> bool:
        """Whether taking the parts one after the other is exact."""
        return not any(self.is_rough) and all(
            a.commutes_with(b) for a, _ in self.watched_terms for b, _ in self.unseen_terms
        )

    def unread(self, x: Array) -> Watched:
        nothing = jnp.zeros_like(x[:1])
        return Watched(x, {monitor.name: nothing for monitor in self.monitors}, nothing)

    @jax.named_scope("readings")
    def read(self, so_far: Watched, ensemble: Ensemble, time: Array, node: Array | int) -> Watched:
        """Let every monitor act for `time`. Each `node` of a step has its own random numbers."""
        frame, signals, score = self.frame, dict(so_far.signals), so_far.score
        x = ensemble.map(lambda i, x: guarded(x, self.equation.claims, i.bindings), so_far.x)
        matrix = frame.matrix(x)

        def draw(place: int, which: int) -> Variates:
            index = len(self.silent) + node * len(self.sequence) + place + which * _SECOND_SET
            # XLA would otherwise hash the key again for each entry of the state that it acts on.
            drawn = unfused(lambda _: ensemble.map(lambda i: variates(i.key, index)), x)
            return jax.tree.map(jnp.atleast_2d, drawn)

        for place, (detector, share) in enumerate(self.sequence):
            own = functools.cache(functools.partial(draw, place))
            matrix, signal, scored = detector.read(matrix, ensemble, share * time, own)
            unit = 1 if detector.monitor.is_counting else jnp.sqrt(share * time)
            signals[detector.monitor.name] += unit * signal
            matrix, score = frame.normalised(matrix), score + scored
        return Watched(frame.coordinates(matrix), signals, score)

    def silence(self, dt: float, key: Array) -> dict[str, Array]:
        """The signals of the monitors that never act."""
        return {
            m.name: constant(0.0) if m.is_counting else jnp.sqrt(dt) * variates(key, place).normal
            for place, m in enumerate(self.silent)
        }

    def _groups(self, time: float) -> list[list[Detector]]:
        """A detector for each monitor. Those of one lowering operator act as one, in a group."""
        groups: list[list[Detector]] = []
        ranges, left = self.ranges, self.monitors

        def is_linear(monitor: Monitor) -> bool:
            return decay_rate(monitor) > 0 and math.isfinite(monitor.highest_rate([1], ranges))

        while left:
            first, *left = left
            if (vectors := eigenvectors(first.operator)) is not None:
                groups.append([NormalDetector(first, vectors, ranges, time)])
            elif is_linear(first):
                lowering, linear = first.operator.matrices[0], filter(is_linear, left)
                group = [first, *(m for m in linear if ratio(m.operator.matrices[0], lowering))]
                groups.append([LinearDetector(each, group, ranges, time) for each in group])
                left = [each for each in left if each not in group]
            else:
                groups.append([GeneralDetector(first)])
        return groups


def varies_in_time(terms: list[Rated]) -> bool:
    return any(TIME in symbols_of(operator.tensor, rate) for operator, rate in terms)
