"""The one place that picks an engine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from qenvs.definition.physics import Physics
from qenvs.definition.schedule import Scheduled
from qenvs.engines.amplitudes.engine import Amplitudes
from qenvs.engines.amplitudes.plan import layout_for
from qenvs.engines.amplitudes.sampled import SampledKets
from qenvs.engines.base import Engine, State

if TYPE_CHECKING:
    from dynamiqs.method import Method


def engine_for(
    physics: Physics,
    stages: Sequence[Scheduled] = (),
    *,
    is_map: bool = False,
    is_whole: bool = False,
    trajectories: bool = False,
    solver: "Method | None" = None,
    tolerance: float | None = None,
) -> Engine[State]:
    """The engine for a step of `stages`.

    Args:
        is_map: Follow a gate's whole map, in place of a state.
        is_whole: Hold any state of the space, and not just those that the start can reach.
        trajectories: Sample a ket where the state would be mixed.
        solver: A dynamiqs method for the evolutions.
        tolerance: The accuracy of monitored steps.
    """
    is_sampled = trajectories and physics.is_open
    layout = layout_for(physics, is_map, solver, is_whole, is_sampled)
    kind = SampledKets if is_sampled else Amplitudes
    return cast(Engine[State], kind(physics, stages, layout, solver, tolerance))
