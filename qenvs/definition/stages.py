"""What one step does, as a task lists it. A stage acts only where its `when` holds."""

from dataclasses import dataclass
from typing import Any

from qenvs.expressions.deferred import Deferred, Symbol, symbol

STEP_INDEX = Symbol("step", "step_index")


def step_index() -> Any:
    """0 in the first step."""
    return symbol(STEP_INDEX)


def outcome(name: str) -> Any:
    """What a measurement or a monitor has read in this step."""
    return symbol(Symbol("outcome", name))


@dataclass(frozen=True, kw_only=True, eq=False)
class StepStage:
    when: Any = True

    @property
    def can_act(self) -> bool:
        return isinstance(self.when, Deferred) or bool(self.when)


@dataclass(frozen=True, kw_only=True, eq=False)
class EvolveStage(StepStage):
    """The Hamiltonian and the dissipators act for this time."""

    evolve: Any


@dataclass(frozen=True, kw_only=True, eq=False)
class GateStage(StepStage):
    gate: Any


@dataclass(frozen=True, kw_only=True, eq=False)
class ChannelStage(StepStage):
    """A list of Kraus operators."""

    channel: Any


@dataclass(frozen=True, kw_only=True, eq=False)
class ResetStage(StepStage):
    """Traces a system out, and puts it in the state `to`, or else in level 0."""

    reset: Any
    to: Any = None


@dataclass(frozen=True, kw_only=True, eq=False)
class MeasureStage(StepStage):
    """A list of Kraus operators, or an observable; with `noise` that is measured weakly."""

    measure: Any
    name: str
    noise: Any = None
    readout_error: Any = None
