"""The stages that act on the quantum state, planned from a task's `step` in one layout."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from qenvs.definition.claims import Claim
from qenvs.definition.faults import Faults
from qenvs.definition.physics import Physics
from qenvs.definition.schedule import Schedule, Scheduled
from qenvs.definition.stages import GateStage, MeasureStage
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.kraus import keeps_structure
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.narrowing import narrowed
from qenvs.engines.amplitudes.plan import Plan, layout_for
from qenvs.envs.stages.base import Stage
from qenvs.envs.stages.evolution import Evolution
from qenvs.envs.stages.measurement import measurement
from qenvs.envs.stages.operation import Circuit, Excursion, Operation
from qenvs.envs.stages.preparation import Preparation
from qenvs.envs.stages.record import Recorder, Replay
from qenvs.expressions.deferred import Deferred, symbols_of
from qenvs.operators.scaling import Scales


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
        wide = layout or layout_for(physics, is_map, solver)
        stages = [listed for listed in schedule.stages if _acts(listed)]
        layout, ends_inside = narrowed(wide, physics, stages, solver is None)
        planned = functools.partial(
            Plan, is_map=is_map, solver=solver, layout=layout, tolerance=tolerance
        )
        every = [*faults.undecided, *(c for own in faults.of_stages.values() for c in own)]
        of_draws = [claim.rewritten(scales.rescaled) for claim in every if _is_settled(claim)]
        of_model = [c.rewritten(scales.rescaled) for c in faults.undecided if not _is_settled(c)]
        model: dict[str, Any] = {"physics": physics, "model_claims": of_model, "planned": planned}

        def planned_run(run: Sequence[Scheduled], source: Layout, own: Layout) -> list[Stage]:
            """In the layout `own`; a circuit at the start takes its input from `source`."""
            made: list[Stage] = []
            for is_gate, members in itertools.groupby(
                run, lambda s: isinstance(s.stage, GateStage)
            ):
                group = list(members)
                if is_gate and any(keeps_structure(listed.kraus[0], own) for listed in group):
                    claims = [claim for listed in group for claim in guards(listed)]
                    made.append(Circuit(group, (own if made else source, own), scales, claims))
                else:
                    made += [planned_stage(listed, own) for listed in group]
            return made

        def guards(listed: Scheduled) -> list[Claim]:
            return [c for c in faults.of_stages.get(listed.place, []) if not _is_settled(c)]

        def planned_stage(listed: Scheduled, own: Layout) -> Stage:
            if listed.time is not None:
                return Evolution(listed, schedule, scales, guards(listed), **model)
            make = measurement if isinstance(listed.stage, MeasureStage) else Operation
            return make(listed, own, scales, guards(listed))

        acting: list[Stage] = []
        for is_inside, run in _runs(stages, ends_inside):
            if is_inside:
                acting += planned_run(run, layout, layout)
            else:
                assert isinstance(layout, Densities) and isinstance(wide, Densities)
                acting.append(Excursion(planned_run(run, layout, wide), layout, wide))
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


def _acts(listed: Scheduled) -> bool:
    is_idle = listed.time is not None and not isinstance(listed.time, Deferred) and listed.time <= 0
    return listed.stage.can_act and not is_idle


def _runs(
    stages: Sequence[Scheduled], ends_inside: Sequence[bool]
) -> Iterator[tuple[bool, list[Scheduled]]]:
    """Stages in a row, and whether they start and end in the stored layout."""
    stays = [a and b for a, b in itertools.pairwise([True, *ends_inside])]
    for is_inside, pairs in itertools.groupby(zip(stays, stages, strict=True), lambda p: p[0]):
        yield is_inside, [listed for _, listed in pairs]


def _is_settled(claim: Claim) -> bool:
    """Whether the reset decides it."""
    return {key.role for key in symbols_of(claim.margin())} == {"draw"}
