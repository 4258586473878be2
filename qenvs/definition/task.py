"""A task at given parameter values."""

from collections import UserList
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from qenvs.definition import operations
from qenvs.definition.distribution import Distribution
from qenvs.definition.parameters import positive_number, real_number
from qenvs.definition.physics import Family, Physics
from qenvs.definition.random import Draw, domain_of
from qenvs.definition.schedule import Schedule
from qenvs.definition.stages import EvolveStage, MeasureStage, StepStage
from qenvs.definition.targets import GateTarget, NoTarget, Target
from qenvs.definition.thresholds import expressions, of_dynamics
from qenvs.definition.unravelling import nonlinear_names
from qenvs.definition.variables import Variable, variable_ranges
from qenvs.expressions.deferred import TIME, Deferred, Scalar, Symbol, is_scalar, symbol, symbols_of
from qenvs.expressions.evaluation import evaluate
from qenvs.expressions.intervals import Interval, Ranges
from qenvs.expressions.subdivision import Domain
from qenvs.operators.arrays import Vector, entry_of, length_of
from qenvs.operators.scalars import Operand
from qenvs.operators.sites import names
from qenvs.operators.systems import System, SystemArray
from qenvs.operators.tensor import Tensor, describe
from qenvs.support import limits
from qenvs.support.suggest import suggestion

# By control, its amplitude as a function of `t`; or rows of samples. Built only when it is used.
PulseShape = Callable[[], Mapping[str, Any] | Sequence[Sequence[float]]]
_FEW_QUBITS = 6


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

    def within(self, family: "Action") -> "Action":
        """With what it leaves open taken from its family's entry."""
        has_limits = self.min is not None or self.max is not None
        given = {key: value for key, value in vars(self).items() if value is not None}
        given["unit"] = self.unit or family.unit
        return replace(replace(family, values=None) if has_limits else family, **given)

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


class _Lazy(UserList[Tensor]):
    """Operators that are worked out when they are first read. A stabiliser engine never does."""

    def __init__(self, make: Callable[[], list[Tensor]]) -> None:
        self._make = make

    @cached_property
    def data(self) -> list[Tensor]:  # type: ignore[override]
        return self._make()


@dataclass(frozen=True, kw_only=True, eq=False)
class Task:
    model: Physics
    random: Mapping[str, Draw] = field(default_factory=dict)
    controls: InitVar[Sequence[str | Family]] = ()  # its own, which join those of `model`
    variables: Mapping[str, Variable] = field(default_factory=dict)  # the model's come first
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
    trajectories: bool = False

    def __post_init__(self, controls: Sequence[str | Family]) -> None:
        object.__setattr__(self, "variables", {**self.model.variables, **self.variables})
        if controls:
            joined = replace(self.model, controls=[*self.model.controls, *controls])
            object.__setattr__(self, "model", joined)

    @cached_property
    def physics(self) -> Physics:
        """The model, starting from this task's initial state, and with what its stages add."""
        start = self.model.initial_state if self.initial_state is None else self.initial_state
        if start is None and isinstance(self.target, GateTarget):
            start = self.target.kets(self.model.space)[0]
        acting, space = [stage for stage in self.stages if stage.can_act], self.model.space
        # A stabiliser circuit has no matrices, and needs none.
        planned = acting if space.fits_amplitudes else []
        return replace(
            self.model,
            initial_state=start,
            applied=_Lazy(
                lambda: [k for s in planned for k in operations.kraus_operators(s, space)]
            ),
            measured=_Lazy(
                lambda: [o for s in planned if (o := operations.observable(s, space)) is not None]
            ),
            loses_information=any(map(operations.loses_information, acting)),
        )

    @property
    def draws(self) -> dict[str, Draw]:
        """The model's `random`, then the task's."""
        return {**self.model.random, **self.random}

    @property
    def stages(self) -> Sequence[StepStage]:
        return [EvolveStage(evolve=self.dt)] if self.step is None else self.step

    @cached_property
    def outcome_names(self) -> tuple[str, ...]:
        """Those of the stages in order, then those of the monitors."""
        measures = [stage for stage in self.stages if isinstance(stage, MeasureStage)]
        return tuple(each.name for each in (*measures, *self.model.monitors))  # type: ignore[attr-defined]

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        """All that its dynamics, its stages and its scores read."""
        stages = [vars(stage) for stage in self.stages if isinstance(stage, StepStage)]
        scores = [self.quantities, vars(self.reward), self.stop_when]
        return symbols_of(*expressions([of_dynamics(self.model), stages, scores]))

    def schedule(self, draws: Ranges | None = None) -> Schedule:
        """`draws` has the range of each parameter that is deferred here."""
        return self._scheduled(draws) if draws else self._nominal_schedule

    @cached_property
    def _nominal_schedule(self) -> Schedule:
        return self._scheduled({})

    def quick_schedule(self, draws: Ranges | None = None) -> Schedule:
        """The same; but without matrices if those could be large and all stages are a circuit's."""
        space = self.model.space
        is_large = len(space.dims) > _FEW_QUBITS or len(self.stages) > limits.COMPILED_STAGES
        if set(space.dims) == {2} and is_large and space.fits_amplitudes:
            found = self._scheduled(draws, True) if draws else self._nominal_circuit
            if not found.errors:
                return found
        return self.schedule(draws)

    @cached_property
    def _nominal_circuit(self) -> Schedule:
        return self._scheduled({}, True)

    def _scheduled(self, draws: Ranges, as_circuit: bool = False) -> Schedule:
        controls, drawn = (
            {Symbol("control", c.name): c for c in self.channels},
            domain_of(self.draws),
        )
        ranges = {key: c.applied_range for key, c in controls.items()} | dict(draws)
        ranges |= variable_ranges(self.variables, self.symbols if self.variables else ())
        values = {key: c.values for key, c in controls.items() if c.values and not c.lowpass}
        domain = Domain({**ranges, **drawn.ranges}, {**values, **drawn.values})
        return Schedule(self.model, self.stages, self.horizon, domain, as_circuit)

    @cached_property
    def channels(self) -> tuple[Channel, ...]:
        return tuple(self.channel(name) for name in self.model.controls)

    def channel(self, name: str) -> Channel:
        action = self.actions.get(name, Action())
        if (family := self.model.family_of.get(name, "")) in self.actions:
            action = action.within(self.actions[family])
        return action.channel(name, self.action_bound)

    def require_control(self, name: str) -> None:
        """Raises unless it is a channel or a family."""
        model = self.model
        if name not in model.families and name not in model.controls:
            known = [model.family_of.get(each, each) for each in model.controls]
            hint = suggestion(name, dict.fromkeys(known), "The controls are")
            if channels := model.families.get(name.rstrip("0123456789")):
                hint = f"That family goes from {channels[0]} to {channels[-1]}."
            raise ValueError(f"There is no control {name!r}. {hint}")

    def laid_out(self, commands: Mapping[str, Any]) -> list[tuple[Any, int]]:
        """The action, as values that each fill so many channels. An omitted control is 0.

        A family takes one value for all its channels, or an array; a channel's own entry wins.
        """
        model, parts = self.model, list[tuple[Any, int]]()
        for name, value in commands.items():
            self.require_control(name)
            if length_of(value) not in (0, count := len(model.families.get(name, ()))):
                what = f"has {count} channels" if count else "is one control"
                raise ValueError(f"{name} {what}, but is given {value!r}.")
        for name in dict.fromkeys(model.family_of.get(each, each) for each in model.controls):
            value, channels = commands.get(name, 0.0), model.families.get(name, [name])
            if commands.keys().isdisjoint(channels):
                parts.append((value, len(channels)))
            else:
                each = value if isinstance(value, Vector) else [value] * len(channels)
                parts += [(commands.get(c, v), 1) for c, v in zip(channels, each, strict=True)]
        return parts

    @property
    def ranges(self) -> dict[Symbol, Interval]:
        """Where the controls, the time and the outcomes stay during an episode."""
        return self.quick_schedule().ranges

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
        every = [*self.reported_observables, *self.target.quantities, *self.quantities]
        left_out = nonlinear_names(self) if self.trajectories else ()
        return [name for name in every if name not in left_out]

    @property
    def performance_metric(self) -> str:
        own = [name for name in self.target.quantities if name in self.info_names]
        return self.metric or self.reward.name or (*own, "return")[0]

    def sample(self, pulse: PulseShape) -> np.ndarray:
        """The actions of `pulse`, clipped to the limits."""
        low, high = np.array([(c.low, c.high) for c in self.channels]).T
        return np.clip(self.unclipped(pulse), low, high)

    def unclipped(self, pulse: PulseShape) -> np.ndarray:
        """The values of `pulse` at the midpoints of the steps."""
        shape, controls = pulse(), self.model.controls
        if isinstance(shape, Mapping):
            parts = self.laid_out(shape)
            for name, value in shape.items():
                if isinstance(value, list | range) and (
                    len(value) != self.horizon or not all(map(is_scalar, value))
                ):
                    raise ValueError(
                        f"The pulse of {name} is an expression in t, or {self.horizon} numbers."
                    )
            midpoints = (np.arange(self.horizon) + 0.5) * self.dt
            blocks = []
            for value, count in parts:
                (found,) = evaluate([entry := entry_of(value)], {TIME: midpoints})
                found = found if getattr(entry, "length", 0) else np.asarray(found)[..., None]
                blocks.append(np.broadcast_to(found, (self.horizon, count)))
            samples = np.hstack(blocks)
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
