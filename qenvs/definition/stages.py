"""What one step does, as a task lists it. A stage acts only where its `when` holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from qenvs.definition.variables import Numbers
from qenvs.expressions.deferred import Deferred, Real, Scalar, Symbol
from qenvs.operators.scalars import Operand
from qenvs.operators.systems import System, SystemArray
from qenvs.operators.tensor import Tensor

STEP_INDEX = Symbol("step", "step_index")


@dataclass(frozen=True, kw_only=True, eq=False)
class StepStage:
    when: Scalar = True

    @property
    def can_act(self) -> bool:
        return isinstance(self.when, Deferred) or bool(self.when)


@dataclass(frozen=True, kw_only=True, eq=False)
class EvolveStage(StepStage):
    """The Hamiltonian and the dissipators act for this time."""

    evolve: Scalar


@dataclass(frozen=True, kw_only=True, eq=False)
class GateStage(StepStage):
    gate: Operand


@dataclass(frozen=True, kw_only=True, eq=False)
class ChannelStage(StepStage):
    """A list of Kraus operators."""

    channel: Sequence[Operand]


@dataclass(frozen=True, kw_only=True, eq=False)
class ResetStage(StepStage):
    """Traces a system out, and puts it in the state `to`, or else in level 0."""

    reset: System | SystemArray | Sequence[System | SystemArray]
    to: Tensor | None = None

    @property
    def systems(self) -> Sequence[System | SystemArray]:
        return self.reset if isinstance(self.reset, Sequence) else [self.reset]


@dataclass(frozen=True, kw_only=True, eq=False)
class SetStage(StepStage):
    """Assigns to variables in order, so each value sees those before it."""

    set: Mapping[str, Numbers]


@dataclass(frozen=True, kw_only=True, eq=False)
class MeasureStage(StepStage):
    """A list of Kraus operators, or an observable; with `noise` that is measured weakly."""

    measure: Operand | Sequence[Operand]
    name: str
    noise: Real | None = None
    readout_error: Operand | Sequence[Sequence[Scalar]] | None = None
