"""The stages that act on the quantum state, planned from a task's `step` in one layout."""

import functools
from dataclasses import replace
from typing import Any

from qenvs.algebra.deferred import Deferred, symbols_of
from qenvs.algebra.scaling import Scales
from qenvs.definition.claims import Claim
from qenvs.definition.faults import Faults
from qenvs.definition.physics import Physics
from qenvs.definition.schedule import Schedule
from qenvs.definition.stages import MeasureStage
from qenvs.envs.stages.base import Stage
from qenvs.envs.stages.evolution import Evolution
from qenvs.envs.stages.measurement import measurement
from qenvs.envs.stages.operation import Operation
from qenvs.envs.stages.preparation import Preparation
from qenvs.envs.stages.record import Recorder, Replay
from qenvs.solver.layout import Layout
from qenvs.solver.plan import Plan, layout_for


class Dynamics:
    """`plans` has one plan for each evolution; with none, one that only holds the state."""

    def __init__(
        self,
        physics: Physics,
        schedule: Schedule,
        scales: Scales,
        faults: Faults,
        outcome_names: tuple[str, ...],
        *,
        is_map: bool,
        solver: Any,
        tolerance: float | None,
        layout: Layout | None = None,
    ) -> None:
        layout = layout or layout_for(physics, is_map, solver)
        planned = functools.partial(
            Plan, is_map=is_map, solver=solver, layout=layout, tolerance=tolerance
        )
        every = [*faults.undecided, *(c for own in faults.of_stages.values() for c in own)]
        of_draws = [claim.rewritten(scales.rescaled) for claim in every if _is_settled(claim)]
        of_model = [c.rewritten(scales.rescaled) for c in faults.undecided if not _is_settled(c)]
        model: dict[str, Any] = {"physics": physics, "model_claims": of_model, "planned": planned}
        acting: list[Stage] = []
        for listed in schedule.stages:
            claims = [c for c in faults.of_stages.get(listed.place, []) if not _is_settled(c)]
            if not listed.stage.can_act:
                continue
            if listed.time is None:
                make = measurement if isinstance(listed.stage, MeasureStage) else Operation
                acting.append(make(listed, layout, scales, claims))
            elif isinstance(listed.time, Deferred) or listed.time > 0:
                acting.append(Evolution(listed, schedule, scales, claims, **model))
        self.plans = [stage.plan for stage in acting if isinstance(stage, Evolution)]
        unguarded = [] if self.plans else of_model
        if not self.plans:
            still = replace(physics, hamiltonian=0, dissipators=())
            self.plans = [planned(still, dt=1.0, horizon=1, ranges=schedule.ranges, solver=None)]
        if outcome_names:
            acting = [Replay(outcome_names), *acting, Recorder(outcome_names)]
        self.preparation, self.acting = Preparation(self.plans[0], unguarded, of_draws), acting

    @property
    def cost(self) -> float:
        """Of its evolutions; 0 if one of them is not planned ahead."""
        costs = [plan.method().cost for plan in self.plans]
        return sum(costs) if all(costs) else 0


def _is_settled(claim: Claim) -> bool:
    """Whether the reset decides it."""
    return {key.role for key in symbols_of(claim.margin())} == {"draw"}
