"""What a task does at given arguments, in a form that does not depend on how it is written.

An operator is known by its matrix elements between fixed random vectors. Those are numbers, or
functions of the controls and the time, which `agree` compares at many points.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qenvs.definition import operations
from qenvs.definition.distribution import Distribution
from qenvs.definition.physics import MonitoredDissipator
from qenvs.definition.random import Between, Choice, Draw, Gaussian, HaarKet, domain_of
from qenvs.definition.schedule import Schedule, Scheduled
from qenvs.definition.spectral_density import FREQUENCY
from qenvs.definition.stages import STEP_INDEX, MeasureStage, ResetStage, SetStage
from qenvs.definition.targets import BatteryTarget, GateTarget, NoTarget
from qenvs.definition.task import Task
from qenvs.definition.variables import variable_ranges
from qenvs.distributions import SpectralNoise
from qenvs.expressions.deferred import TIME, Deferred, Symbol, substituted, symbol, symbols_of
from qenvs.expressions.evaluation import evaluate
from qenvs.expressions.intervals import Interval
from qenvs.operators import scalars
from qenvs.operators.arrays import Vector
from qenvs.operators.scalars import Operand
from qenvs.operators.sites import Sites, dimension
from qenvs.operators.states import real_part
from qenvs.operators.tensor import Tensor
from qenvs.support import limits
from qenvs_gen.versions.witness.agreement import Function, agree

FAR = 5.0  # stands in for an end that an outcome or a variable does not have, or that a draw moves


class Behaviour:
    """`aspects` holds, under the prover's word for each, nested lists of numbers and texts.

    A field that is not among them is left to the prover, which lets no change to it pass.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.space = task, task.model.space
        self.schedule = self._scheduled()
        self.quantities = {name: self._by_place(value) for name, value in task.quantities.items()}
        noise, shown = task.noise(), [name for name, draw in task.draws.items() if draw.shown]
        observing = {"mode": "state", "shots": None, "history": 1, "delay": 0}
        observables = [
            [(name, self._element(operator)) for name, operator in group.items()]
            for group in (task.all_observables, task.model.correlations)
        ]
        aspects = {
            "the size of the systems": self.space.dims,
            "the draws": [shown, {name: _form(draw) for name, draw in task.draws.items()}],
            "the variables": [
                [name for name, variable in task.variables.items() if variable.shown],
                {name: vars(variable) for name, variable in task.variables.items()},
            ],
            "the horizon": task.horizon,
            "dt": task.dt,
            "the bounds": [[c.low, c.high, c.values or (), c.lowpass] for c in task.channels],
            "the dynamics": [task.physics.is_open, self._dynamics()],
            "the monitors": [self._monitor(each) for each in task.model.monitors],
            "the stages": self._stages(),
            "the initial state": self._start(),
            "the target": [type(task.target).__name__, self._target()],
            "the observables": [task.default_observables, observables],
            "the quantities": self.quantities,
            "the reward": [task.reward.gain, task.reward.step, task.reward.final],
            "the early end": task.stop_when != 0,
            "the sampling of trajectories": task.trajectories,
            "the metric": task.performance_metric,
            "the noise": [_drawn(noise.parameters), _drawn(noise.controls)],
            "the observation mode": {**observing, **task.observation},
        }
        self.aspects = {name: self._comparable(value) for name, value in aspects.items()}

    def ranges(self) -> dict[Symbol, Sequence[float]]:
        """Where the symbols of `aspects` can be; a control goes by its place, not its name."""
        task, steps = self.task, np.unique(np.linspace(0, self.task.horizon, 65).round())
        found: dict[Symbol, Any] = {TIME: steps * task.dt, STEP_INDEX: steps[:-1]}
        if task.step is not None:
            found[TIME] = steps / task.horizon * self.schedule.ranges[TIME][1]
        for key in (Symbol("outcome", name) for name in task.outcome_names):
            ends = np.nan_to_num(self.schedule.ranges[key], posinf=FAR, neginf=-FAR)
            found[key] = self.schedule.values.get(key, (*ends, 0.0, 1.0, 2.0))
        for key, (low, high) in variable_ranges(task.variables, task.symbols).items():
            middle = min(max(low, 0.0), high)
            found[key] = (
                middle - FAR if low == -math.inf else low,
                middle + FAR if high == math.inf else high,
            )
        drawn = domain_of(task.draws)
        found |= {**drawn.ranges, **drawn.values}
        reduced = (key for key in symbols_of(*self.quantities.values()) if key.role == "reduced")
        found |= dict.fromkeys(sorted(reduced), (0.0, 1.0))
        for place, channel in enumerate(task.channels):
            applied = (*channel.applied_range, *(channel.values or ()))
            found[Symbol("control", str(place))] = applied
            found[Symbol("previous", str(place))] = (*applied, 0.0)
        spans: dict[str, Interval] = dict.fromkeys(task.target.quantities, (0.0, 1.0))
        if isinstance(task.target, BatteryTarget):
            low, high = spans["energy"] = self._spectrum(task.target.placed(self.space))
            spans["ergotropy"] = (0.0, high - low)
            spans["power"] = (min(low, 0) / task.dt, max(high, 0) / task.dt)
        for name, operator in task.reported_observables.items():
            spans[name] = self._spectrum(self.space.local_operator(operator))
        earlier = dict.fromkeys(task.quantities, (0.0, 1.0)) | spans
        found |= {Symbol("before", name): span for name, span in earlier.items()}
        return found | {Symbol("measured", name): span for name, span in spans.items()}

    def _scheduled(self) -> Schedule:
        return self.task.schedule()

    def _spectrum(self, operator: Tensor) -> Interval:
        """Gershgorin's bounds."""
        if not operator.is_constant:
            return -FAR, FAR
        diagonal = operator.matrix.diagonal().real
        radii = abs(operator.matrix).sum(axis=1) - abs(diagonal)
        return float((diagonal - radii).min()), float((diagonal + radii).max())

    def _by_place(self, value: Any) -> Any:
        """With the systems in purity(...) and entropy(...) named by their place."""
        places, renamed = {site.name: site.position for site in self.space.sites}, {}
        for key in (key for key in symbols_of(value) if key.role == "reduced"):
            function, _, systems = key.name[:-1].partition("(")
            name = f"{function}{[places[system] for system in systems.split(', ')]}"
            renamed[key] = symbol(Symbol("reduced", name))
        return substituted(value, renamed)

    def _comparable(self, value: Any) -> Any:
        """`value` in the terms of `agree`. The order of a mapping counts for nothing."""
        if isinstance(value, Mapping):
            return [[name, self._comparable(value[name])] for name in sorted(value)]
        if isinstance(value, list | tuple):
            return list(map(self._comparable, value))
        if isinstance(value, Vector):  # as one number, in which every entry has its own weight
            weights = scalars.call("cos", scalars.linspace(1, 2.4 * value.length, value.length))
            return [value.length, self._comparable(scalars.sum(weights * value))]
        if not isinstance(value, Deferred):
            return value
        is_measured = any(role == "measured" for role, _ in value.symbols)
        return Function(value, self.task.model.controls, self.quantities if is_measured else {})

    def _element(self, operator: Operand) -> Operand:
        left, right = _vectors(self.space.sites)[:2]
        return left.dag() * (self.space.operator(operator) * right)

    def _sandwich(self, left: Operand, right: Operand) -> Operand:
        """⟨c| left |a⟩⟨b| right† |d⟩."""
        a, b, c, d = _vectors(self.space.sites)
        return (c.dag() * (left * a)) * (d.dag() * (right * b)).conjugate()

    def _monitor(self, monitor: MonitoredDissipator) -> list[Any]:
        jump = scalars.sqrt(real_part(monitor.rate)) * self._element(monitor.operator)
        return [monitor.name, monitor.monitor, jump, monitor.efficiency]

    def _stages(self) -> list[Any]:
        """No entry for the default step, so that a change of dt is not reported twice."""
        self.schedule.errors.raise_if_any()
        stages = [[type(s.stage).__name__, s.when, self._stage(s)] for s in self.schedule.stages]
        default = [["EvolveStage", 1, self.task.dt]]
        is_fixed = len(stages) == 1 and not any(isinstance(part, Deferred) for part in stages[0])
        return [] if is_fixed and agree(stages, default, {}) else stages

    def _stage(self, each: Scheduled) -> Any:
        stage = each.stage
        if each.time is not None:
            return each.time
        if isinstance(stage, SetStage):
            return list(stage.set.items())
        if isinstance(stage, ResetStage):
            return _placed(operations.reset_state(stage, self.space))
        if isinstance(stage, MeasureStage):
            listed: Sequence[Any] = each.kraus or [each.observable]
            operators = list(map(self._element, listed))
            confusion = each.confusion if operations.loses_information(stage) else None
            noise = 0 if stage.noise is None else stage.noise
            return [stage.name, operators, noise, confusion or ()]
        is_opaque = any(operator.opaque is not None for operator in each.kraus)
        if is_opaque and self.space.size > limits.DENSE_DIMENSION:
            return None  # too large to evaluate, so the proof alone decides
        if self.task.physics.is_open or isinstance(self.task.target, GateTarget):
            return scalars.sum(self._sandwich(k, k) for k in map(self.space.operator, each.kraus))
        return list(map(self._element, each.kraus))

    def _dynamics(self) -> Operand:
        physics = self.task.physics
        if not physics.is_open:
            return self._element(physics.whole_hamiltonian)
        # ⟨c| L(|a⟩⟨b|) |d⟩ is blind to an energy offset, and to how jumps and rates are split.
        sandwich, turning = self._sandwich, -1j * physics.whole_hamiltonian
        total = sandwich(turning, 1) + sandwich(1, turning)
        for jump, rate in physics.jumps:
            loss = jump.dag() * jump
            total += rate * (sandwich(jump, jump) - (sandwich(loss, 1) + sandwich(1, loss)) / 2)
        return total

    def _start(self) -> Operand:
        physics = self.task.physics
        if physics.is_open or isinstance(self.task.target, GateTarget):
            return _as_density(physics.start)
        return _vectors(self.space.sites)[0].dag() * physics.start  # its phase is observed

    def _target(self) -> Any:
        target = self.task.target
        if isinstance(target, NoTarget):
            return None
        if isinstance(target, GateTarget):
            return [target.up_to, target.unitary().size, *self._gate(target)]
        return _placed(target.placed(self.space))

    def _gate(self, target: GateTarget) -> list[Any]:
        """A global phase of the gate counts for nothing. The kets' order sets the probes."""
        gate, kets = target.unitary(), target.kets(self.space)
        a, b, c, d = vectors = _vectors(self.space.sites)
        e, f, g, h = (Tensor.of(v.matrix[: gate.size], "ket") for v in vectors)

        def spanned(left: Tensor, right: Tensor) -> Any:
            weights = right.matrix.toarray()[: gate.size, 0]
            if all(ket.is_constant for ket in kets):  # there may be thousands
                return (left.dag().matrix @ target.basis(self.space) @ weights).item()
            pairs = zip(weights.tolist(), kets, strict=True)
            return scalars.sum(weight * (left.dag() * ket) for weight, ket in pairs)

        return [
            (e.dag() * (gate * f)) * (g.dag() * (gate * h)).conjugate(),
            spanned(a, b) * spanned(c, d).conjugate(),
        ]


def differences(old: Behaviour, new: Behaviour) -> list[str]:
    """The aspects that differ."""
    if old.space.dims != new.space.dims or len(old.task.channels) != len(new.task.channels):
        return ["the size of the systems" if old.space.dims != new.space.dims else "the controls"]
    if type(old) is not type(new):  # one is no circuit, so amplitudes fit
        old, new = Behaviour(old.task), Behaviour(new.task)
    ranges = new.ranges() | old.ranges()
    return [name for name, one in old.aspects.items() if not agree(one, new.aspects[name], ranges)]


def _vectors(sites: Sites) -> list[Tensor]:
    size = dimension(sites)
    columns = np.random.default_rng(size).normal(size=(4, size, 2)) @ np.array([[1], [1j]])
    return [Tensor.of(column / math.sqrt(2 * size), "ket", sites) for column in columns]


def _form(draw: Draw) -> list[Any]:
    numbers: Sequence[Any] = draw.shape
    if isinstance(draw, Between):
        numbers = draw.between
    elif isinstance(draw, Gaussian):
        numbers = [draw.normal]
    elif isinstance(draw, Choice):
        weights = [1] * len(draw.choice) if draw.weights is None else draw.weights
        whole = scalars.sum(weights)
        numbers = [*draw.choice, *(weight / whole for weight in weights)]
    elif isinstance(draw, HaarKet):
        numbers = [site.position for site in draw.sites]
    return [type(draw).__name__, *numbers]


def _placed(state: Tensor) -> list[Any]:
    """A state of some of the systems, whatever their order."""
    state = state.on(tuple(sorted(state.sites)))
    return [[site.position for site in state.sites], _as_density(state)]


def _as_density(state: Tensor) -> Operand:
    left, right = _vectors(state.sites)[:2]
    if state.kind == "ket":
        return (left.dag() * state) * (state.dag() * right)
    return left.dag() * (state * right)


def _drawn(offsets: Mapping[str, Distribution]) -> dict[str, list[Any]]:
    return {name: [type(each).__name__, *_numbers_of(each)] for name, each in offsets.items()}


def _numbers_of(distribution: Any) -> Sequence[Any]:
    if not isinstance(distribution, SpectralNoise):
        return dataclasses.astuple(distribution)
    # Shares of the band that crowd towards its lower end, and avoid round numbers.
    low, high = distribution.band
    shares = np.r_[np.arange(1, 25) * 0.618034 % 1, 0.41 ** np.arange(1, 17)]
    frequencies = low + (high - low) * shares
    (density,) = evaluate([distribution.density.value], {FREQUENCY: frequencies})
    return [low, high, *np.broadcast_to(density + 0.0, frequencies.shape).tolist()]
