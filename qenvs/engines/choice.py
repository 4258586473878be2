"""The one place that picks an engine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from qenvs.definition.circuit import Circuit, circuit_of
from qenvs.definition.physics import Physics
from qenvs.definition.schedule import Schedule, Scheduled
from qenvs.definition.task import Task
from qenvs.engines.amplitudes.engine import Amplitudes
from qenvs.engines.amplitudes.plan import layout_for
from qenvs.engines.amplitudes.sampled import SampledKets
from qenvs.engines.base import CircuitEngine, StagewiseEngine, State
from qenvs.engines.stabiliser.chance import Rescale
from qenvs.engines.stabiliser.frames import Frames
from qenvs.engines.stabiliser.own_tableaux import OwnTableaux
from qenvs.engines.stabiliser.shared_run import NotShared
from qenvs.operators.qubits.tableau import SymbolicTableau
from qenvs.support import limits

if TYPE_CHECKING:
    from dynamiqs.method import Method

_TABLEAU_FROM = 6  # qubits; on fewer, amplitudes are about as quick
_LONG_STAGES, _LONG_OUTCOMES = 256, 64  # with more, amplitudes take minutes to compile


def stabiliser_for(
    task: Task, schedule: Schedule, rescaled: Rescale, may_drop_amplitudes: bool
) -> CircuitEngine[State] | None:
    """None if the task is no stabiliser circuit, or runs as well on amplitudes."""
    space, stages, outcomes = task.model.space, len(task.stages), len(task.outcome_names)
    is_long = stages > _LONG_STAGES or outcomes > _LONG_OUTCOMES
    is_quicker = may_drop_amplitudes and len(space.sites) >= _TABLEAU_FROM
    if space.fits_amplitudes and not (is_long or is_quicker):
        return None
    try:
        circuit = circuit_of(task, schedule)
    except ValueError as fault:
        if not space.fits_amplitudes:
            raise
        remedy = f"Only a stabiliser circuit may have more, and this is none. {fault}"
        limits.refuse_above(stages, limits.COMPILED_STAGES, "A step has {} stages", remedy)
        limits.refuse_above(outcomes, limits.COMPILED_OUTCOMES, "A step has {} outcomes", remedy)
        return None
    return cast(CircuitEngine[State], _stabiliser(circuit, rescaled))


def _stabiliser(circuit: Circuit, rescaled: Rescale) -> Frames | OwnTableaux:
    start = SymbolicTableau.stabilized_by(circuit.start, len(circuit.space.sites))
    try:
        return Frames(circuit, start, rescaled)
    except NotShared as cause:
        return OwnTableaux(circuit, start, rescaled, str(cause))


def engine_for(
    physics: Physics,
    stages: Sequence[Scheduled] = (),
    *,
    is_map: bool = False,
    is_whole: bool = False,
    trajectories: bool = False,
    solver: "Method | None" = None,
    tolerance: float | None = None,
) -> StagewiseEngine[State]:
    """The engine of amplitudes for a step of `stages`.

    Args:
        is_map: Follow a gate's whole map, in place of a state.
        is_whole: Hold any state of the space, and not just those that the start can reach.
        trajectories: Sample a ket where the state would be mixed.
        solver: A dynamiqs method for the evolutions.
        tolerance: The accuracy of monitored steps.
    """
    limits.refuse_above(
        physics.space.size, limits.DIMENSION, "This needs the amplitudes of {} states"
    )
    is_sampled = trajectories and physics.is_open
    layout = layout_for(physics, is_map, solver, is_whole, is_sampled)
    kind = SampledKets if is_sampled else Amplitudes
    return cast(StagewiseEngine[State], kind(physics, stages, layout, solver, tolerance))
