"""A model at given parameter values."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from qenvs.definition.random import Draw
from qenvs.definition.variables import Variable
from qenvs.expressions.deferred import (
    TIME,
    Deferred,
    Real,
    Scalar,
    Symbol,
    substituted,
    symbol,
    symbols_of,
)
from qenvs.operators import arrays
from qenvs.operators.scalars import Operand, whole
from qenvs.operators.states import real_part
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Tensor
from qenvs.support import limits


class Family:
    """The controls name0, name1 and so on."""

    def __init__(self, name: str, count: float) -> None:
        if (size := whole(count, f"The count of {name}")) < 1:
            raise ValueError(f"The count of {name} must be at least 1, not {size}.")
        limits.refuse_above(size, limits.CONTROLS, "This family has {} controls")
        self.name, self.channels = name, [f"{name}{k}" for k in range(size)]


def control(name: str, count: float | None = None) -> Any:
    """The amplitude that is applied to a control during a step; of a family, the array of them."""
    if count is not None:
        return arrays.of_list([control(channel) for channel in Family(name, count).channels])
    return symbol(Symbol("control", name))


def time() -> Deferred:
    return symbol(TIME)


class Dissipator(NamedTuple):
    """rate × D[operator]."""

    operator: Operand
    rate: Scalar


@dataclass(frozen=True, kw_only=True, eq=False)
class MonitoredDissipator:
    """A dissipator whose emission is watched with this `efficiency`; `name` is the outcome's."""

    operator: Operand
    rate: Scalar
    monitor: Literal["homodyne", "counting"]
    name: str
    efficiency: Real = 1

    def __iter__(self) -> Iterator[Operand]:
        return iter((self.operator, self.rate))


@dataclass(frozen=True, kw_only=True, eq=False)
class Physics:
    space: Space
    controls: Sequence[Any] = ()  # names, once each `Family` among them is written out
    families: Mapping[str, Sequence[str]] = field(default_factory=dict)  # their channels
    hamiltonian: Operand = 0
    dissipators: Sequence[Dissipator | MonitoredDissipator] = ()
    initial_state: Tensor | None = None
    observables: Mapping[str, Operand] = field(default_factory=dict)
    correlations: Mapping[str, Operand] = field(default_factory=dict)
    names: Mapping[str, Any] = field(default_factory=dict)  # its `let`s, for tasks to use
    random: Mapping[str, Draw] = field(default_factory=dict)
    variables: Mapping[str, Variable] = field(default_factory=dict)
    # What a task's stages add: operators that they apply or measure, and whether they forget.
    applied: Sequence[Tensor] = ()
    measured: Sequence[Tensor] = ()
    loses_information: bool = False

    def __post_init__(self) -> None:
        new = {each.name: each.channels for each in self.controls if isinstance(each, Family)}
        names = [
            name
            for each in self.controls
            for name in (new[each.name] if isinstance(each, Family) else [each])
        ]
        object.__setattr__(self, "controls", names)
        object.__setattr__(self, "families", {**self.families, **new})
        limits.refuse_above(len(names), limits.CONTROLS, "There are {} controls")

    @cached_property
    def family_of(self) -> dict[str, str]:
        """By channel, for those that are in one."""
        return {channel: name for name, channels in self.families.items() for channel in channels}

    @cached_property
    def whole_hamiltonian(self) -> Tensor:
        return self.space.operator(self.hamiltonian)

    @cached_property
    def jumps(self) -> list[tuple[Tensor, Real]]:
        """The dissipators that can act, on the whole space. The monitored ones are among them."""
        return [
            (self.space.operator(each.operator), real_part(each.rate))
            for each in self.dissipators
            if _can_act(each.rate)
        ]

    @cached_property
    def decay(self) -> Tensor:
        """Σ rate L†L, whose mean is the rate of jumps."""
        terms = (rate * (operator.dag() * operator) for operator, rate in self.jumps)
        return sum(terms, self.space.operator(0))

    @property
    def effective_hamiltonian(self) -> Tensor:
        """What moves a ket between its jumps."""
        return self.whole_hamiltonian - 0.5j * self.decay if self.jumps else self.whole_hamiltonian

    @cached_property
    def monitors(self) -> list[MonitoredDissipator]:
        """Also those whose rate is 0, which still have an outcome."""
        return [each for each in self.dissipators if isinstance(each, MonitoredDissipator)]

    @cached_property
    def start(self) -> Tensor:
        return self.space.state(self.initial_state)

    def rewritten(
        self,
        hamiltonian: Tensor,
        jump: Callable[[Tensor, Real], tuple[Tensor, Real]],
        efficiency: Callable[[Real], Real],
    ) -> "Physics":
        """With `jump` applied to each dissipator's operator and rate. Monitors stay monitors."""
        dissipators: list[Dissipator | MonitoredDissipator] = []
        for entry in self.dissipators:
            operator, rate = jump(self.space.operator(entry.operator), real_part(entry.rate))
            if isinstance(entry, MonitoredDissipator):
                share = efficiency(entry.efficiency)
                dissipators.append(replace(entry, operator=operator, rate=rate, efficiency=share))
            else:
                dissipators.append(Dissipator(operator, rate))
        return replace(self, hamiltonian=hamiltonian, dissipators=dissipators)

    def on_clock(self, start: Real, stretch: Real) -> tuple["Physics", Callable[[Any], Any]]:
        """The same motion on a clock τ with t = `start` + `stretch` τ, and that substitution."""
        clock = {TIME: start + stretch * symbol(TIME)}

        def moved(value: Any) -> Any:
            if TIME not in symbols_of(value):
                return value
            is_operator = isinstance(value, Tensor)
            return value.substituted(clock) if is_operator else substituted(value, clock)

        hamiltonian = stretch * moved(self.whole_hamiltonian)
        return self.rewritten(
            hamiltonian, lambda o, r: (moved(o), stretch * moved(r)), moved
        ), moved

    @property
    def is_open(self) -> bool:
        """Whether the state is a density matrix."""
        is_mixed = self.initial_state is not None and self.start.kind != "ket"
        return is_mixed or self.loses_information or any(map(_is_lossy, self.dissipators))


def _can_act(rate: Scalar) -> bool:
    return isinstance(rate, Deferred) or rate.real > 0


def _is_lossy(entry: Dissipator | MonitoredDissipator) -> bool:
    efficiency = getattr(entry, "efficiency", 0)
    return _can_act(entry.rate) and (isinstance(efficiency, Deferred) or efficiency < 1)
