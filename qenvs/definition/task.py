"""A task at given parameter values."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from qenvs.definition import operations
from qenvs.definition.distribution import Distribution
from qenvs.definition.parameters import positive_number, real_number
from qenvs.definition.physics import Physics
from qenvs.definition.random import Draw, domain_of
from qenvs.definition.schedule import Schedule
from qenvs.definition.stages import EvolveStage, MeasureStage, StepStage
from qenvs.definition.targets import GateTarget, NoTarget, Target
from qenvs.expressions.deferred import TIME, Deferred, Scalar, Symbol, is_scalar, symbol
from qenvs.expressions.evaluation import evaluate
from qenvs.expressions.intervals import Interval, Ranges
from qenvs.expressions.subdivision import Domain
from qenvs.operators.scalars import Operand
from qenvs.operators.sites import names
from qenvs.operators.systems import System, SystemArray
from qenvs.operators.tensor import Tensor, describe
from qenvs.support.suggest import suggestion

# By control, its amplitude as a function of `t`; or rows of samples. Built only when it is used.
PulseShape = Callable[[], Mapping[str, Any] | Sequence[Sequence[float]]]


def purity(*systems: System | SystemArray) -> Deferred:
    """Tr ρ² of the reduced state of `systems`."""
    return _of_reduced_state("purity", systems)


def entropy(*systems: System | SystemArray) -> Deferred:
    """−Tr ρ ln ρ of the reduced state of `systems`."""
    return _of_reduced_state("entropy", systems)


def _of_reduced_state(function: str, systems: Sequence[System | SystemArray]) -> Deferred:
    for system in systems:
        if not isinstance(system, System | SystemArray):
            raise TypeError(f"{function} takes systems, such as q, not {describe(system)}.")
    sites = sorted({site for system in systems for site in system.sites})
    return symbol(Symbol("reduced", f"{function}({names(sites)})"))


@dataclass(frozen=True, kw_only=True)
class Action:
    """How one entry of the action becomes a control's amplitude."""

    min: float | None = None
    max: float | None = None
    values: Sequence[float] | None = None
    lowpass: float | None = None
    unit: str = ""

    def channel(self, name: str, bound: float | None) -> "Channel":
        lowpass = None if self.lowpass is None else positive_number(self.lowpass, "lowpass")
        if self.values is not None:
            if isinstance(self.values, str) or not isinstance(self.values, Iterable):
                raise TypeError(
                    f"The values of {name} must be a list, not {describe(self.values)}."
                )
            values = [real_number(value, f"A value of {name}") for value in self.values]
            if not values or len(set(values)) < len(values):
                raise ValueError(
                    f"The values of {name} must be distinct, and at least one: {values}."
                )
            return Channel(name, min(values), max(values), tuple(values), lowpass, self.unit)
        if bound is None and (self.min is None or self.max is None):
            raise ValueError(
                f"The control {name} has no limits. Set action_bound, or give it min and max under "
                "actions."
            )
        low = real_number(-(bound or 0) if self.min is None else self.min, f"The min of {name}")
        high = real_number(bound if self.max is None else self.max, f"The max of {name}")
        if low > high:
            raise ValueError(f"The min of {name}, {low:g}, is above its max, {high:g}.")
        return Channel(name, low, high, None, lowpass, self.unit)


@dataclass(frozen=True)
class Channel:
    """An `Action` with its limits worked out."""

    name: str
    low: float
    high: float
    values: tuple[float, ...] | None
    lowpass: float | None
    unit: str = ""

    @property
    def applied_range(self) -> Interval:
        # A filter starts from 0, which the limits need not hold.
        return (min(self.low, 0), max(self.high, 0)) if self.lowpass else (self.low, self.high)


@dataclass(frozen=True, kw_only=True, eq=False)
class Reward:
    """The gain of `gain` over a step, plus `step`, plus `final` on the last step."""

    gain: Scalar = 0
    step: Scalar = 0
    final: Scalar = 0
    name: str | None = None

    @staticmethod
    def gain_of(name: str) -> "Reward":
        return Reward(gain=symbol(Symbol("measured", name)), name=name)


@dataclass(frozen=True, kw_only=True)
class Noise:
    parameters: Mapping[str, Distribution] = field(default_factory=dict)
    controls: Mapping[str, Distribution] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True, eq=False)
class PolicyMemory:
    start: Scalar
    next: Scalar


@dataclass(frozen=True, kw_only=True, eq=False)
class ReferencePolicy:
    """Before each action the memory is updated in order, so an entry sees new values above it.

    The expressions hold symbols of the roles "memory", "step", "previous" (a control as it was
    commanded), and "measured" or "outcome" (as they are observed). An omitted control is 0.
    """

    memory: Mapping[str, PolicyMemory] = field(default_factory=dict)
    actions: Mapping[str, Scalar] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Check:
    """Known values of the final `info`, for the task made with `arguments`.

    With a policy, `episodes` or `noise` they are means, and `return` may be among them.
    """

    name: str
    arguments: Callable[[], Mapping[str, Any]] = dict
    pulse: PulseShape | None = None
    policy: Callable[[], ReferencePolicy] | None = None
    episodes: int | None = None
    noise: bool = False
    expect: Callable[[], Mapping[str, Any]]
    tolerance: float = 1e-8


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    model: Physics
    random: Mapping[str, Draw] = field(default_factory=dict)
    initial_state: Tensor | None = None
    target: Target = NoTarget()
    step: Sequence[StepStage] | None = None  # None evolves for dt
    horizon: int
    dt: float
    action_bound: float | None = None
    actions: Mapping[str, Action] = field(default_factory=dict)
    observables: Sequence[str] | Mapping[str, Operand] | None = None
    quantities: Mapping[str, Scalar] = field(default_factory=dict)
    reward: Reward
    stop_when: Scalar = False
    metric: str | None = None
    noise: Callable[[], Noise] = Noise
    observation: Mapping[str, Any] = field(default_factory=dict)
    reference_pulse: PulseShape | None = None
    reference_policy: Callable[[], ReferencePolicy] | None = None
    checks: Sequence[Check] = ()

    @cached_property
    def physics(self) -> Physics:
        """The model, starting from this task's initial state, and with what its stages add."""
        start = self.model.initial_state if self.initial_state is None else self.initial_state
        if start is None and isinstance(self.target, GateTarget):
            start = self.target.kets(self.model.space)[0]
        acting, space = [stage for stage in self.stages if stage.can_act], self.model.space
        return replace(
            self.model,
            initial_state=start,
            applied=[k for stage in acting for k in operations.kraus_operators(stage, space)],
            measured=[o for s in acting if (o := operations.observable(s, space)) is not None],
            loses_information=any(map(operations.loses_information, acting)),
        )

    @property
    def draws(self) -> dict[str, Draw]:
        """The model's `random`, then the task's."""
        return {**self.model.random, **self.random}

    @property
    def stages(self) -> Sequence[StepStage]:
        return [EvolveStage(evolve=self.dt)] if self.step is None else self.step

    @property
    def outcome_names(self) -> tuple[str, ...]:
        """Those of the stages in order, then those of the monitors."""
        measures = [stage for stage in self.stages if isinstance(stage, MeasureStage)]
        return tuple(each.name for each in (*measures, *self.model.monitors))  # type: ignore[attr-defined]

    def schedule(self, draws: Ranges | None = None) -> Schedule:
        """`draws` has the range of each parameter that is deferred here."""
        controls, drawn = (
            {Symbol("control", c.name): c for c in self.channels},
            domain_of(self.draws),
        )
        ranges = {key: c.applied_range for key, c in controls.items()} | dict(draws or {})
        values = {key: c.values for key, c in controls.items() if c.values and not c.lowpass}
        domain = Domain({**ranges, **drawn.ranges}, {**values, **drawn.values})
        return Schedule(self.model, self.stages, self.horizon, domain)

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        return tuple(self.channel(name) for name in self.model.controls)

    def channel(self, name: str) -> Channel:
        return self.actions.get(name, Action()).channel(name, self.action_bound)

    @property
    def ranges(self) -> dict[Symbol, Interval]:
        """Where the controls, the time and the outcomes stay during an episode."""
        return self.schedule().ranges

    @property
    def all_observables(self) -> dict[str, Operand]:
        """The model's, then the task's own."""
        own = self.observables if isinstance(self.observables, Mapping) else {}
        return {**self.model.observables, **own}

    @property
    def default_observables(self) -> tuple[str, ...]:
        return tuple(self.model.observables if self.observables is None else self.observables)

    @property
    def reported_observables(self) -> dict[str, Operand]:
        """The observables in `info`, under the names that they have there."""
        taken, reported = self.target.quantities, {}
        for name, operator in self.all_observables.items():
            if name not in taken:
                reported[name] = operator
            elif isinstance(self.target, GateTarget):
                reported[f"state_{name}"] = operator
        return reported

    @property
    def info_names(self) -> list[str]:
        return [*self.reported_observables, *self.target.quantities, *self.quantities]

    @property
    def performance_metric(self) -> str:
        return self.metric or self.reward.name or (*self.target.quantities, "return")[0]

    def sample(self, pulse: PulseShape) -> np.ndarray:
        """The actions of `pulse`, clipped to the limits."""
        low, high = np.array([(c.low, c.high) for c in self.channels]).T
        return np.clip(self.unclipped(pulse), low, high)

    def unclipped(self, pulse: PulseShape) -> np.ndarray:
        """The values of `pulse` at the midpoints of the steps."""
        shape, controls = pulse(), self.model.controls
        if isinstance(shape, Mapping):
            if unknown := [name for name in shape if name not in controls]:
                hint = suggestion(unknown[0], controls, "The controls are")
                raise ValueError(f"There is no control {unknown[0]!r}. {hint}")
            for name, value in shape.items():
                if isinstance(value, list | range) and (
                    len(value) != self.horizon or not all(map(is_scalar, value))
                ):
                    raise ValueError(
                        f"The pulse of {name} is an expression in t, or {self.horizon} numbers."
                    )
            midpoints = (np.arange(self.horizon) + 0.5) * self.dt
            columns = evaluate([shape.get(name, 0.0) for name in controls], {TIME: midpoints})
            samples = np.stack(np.broadcast_arrays(midpoints, *columns)[1:], axis=1)
        else:
            samples = np.array(shape)
        if samples.shape != (self.horizon, len(controls)):
            raise ValueError(
                f"The pulse has {samples.shape[0]} rows of {samples.shape[-1]}, but the task takes "
                f"{self.horizon} steps of {len(controls)} controls."
            )
        is_real = samples.dtype.kind in "ifc" and np.isfinite(samples).all()
        if not is_real or abs(samples.imag).max() > 1e-12 * abs(samples).max():
            raise ValueError("A pulse must be a real, finite number at every step.")
        return samples.real
