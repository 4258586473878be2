"""Turning a task's `step` into the stages that act on the quantum state."""

import bisect
import itertools
from collections.abc import Iterable
from dataclasses import replace

from qenvs.definition.claims import Claim, Faults
from qenvs.definition.physics import Physics
from qenvs.definition.schedule import Schedule, Scheduled
from qenvs.definition.stages import EvolveStage, MeasureStage, SetStage
from qenvs.engines.base import CircuitEngine, Engine, StagewiseEngine, State
from qenvs.envs.stages.base import Stage
from qenvs.envs.stages.evolution import Evolution
from qenvs.envs.stages.measurement import Measurement, WeakMeasurement
from qenvs.envs.stages.operation import Freeze, Operations, Preparation
from qenvs.envs.stages.segment import CircuitSegment
from qenvs.envs.stages.variables import Assignment, Variables
from qenvs.expressions.deferred import Deferred, symbols_of
from qenvs.operators.scaling import Scales
from qenvs.support import limits


class Dynamics:
    """`stages` are those that can act, rescaled. `faults` has the rules that need a guard."""

    def __init__(
        self,
        physics: Physics,
        schedule: Schedule,
        scales: Scales,
        faults: Faults,
        variables: Variables,
    ) -> None:
        self.variables = variables
        self.physics, self.schedule, self.scales, self.faults = physics, schedule, scales, faults
        self.stages = [_rescaled(listed, scales) for listed in schedule.stages if _acts(listed)]
        self._of_model = self._guards(faults.undecided)

    @property
    def on_the_state(self) -> list[Scheduled]:
        """The stages that an engine sees."""
        return [listed for listed in self.stages if not isinstance(listed.stage, SetStage)]

    def preparation(self, engine: Engine[State]) -> Stage:
        every = itertools.chain(self.faults.undecided, *self.faults.of_stages.values())
        evolves = any(listed.time is not None for listed in self.stages)
        of_draws = self._guards(every, are_settled=True)
        return Preparation(engine, [] if evolves else self._of_model, of_draws)

    def acting(self, engine: Engine[State]) -> list[Stage]:
        if isinstance(engine, CircuitEngine):
            return [*self._of_a_circuit(engine), Freeze()]
        assert isinstance(engine, StagewiseEngine)
        made: list[Stage] = []
        for stands_alone, members in itertools.groupby(
            self.stages,
            lambda listed: isinstance(listed.stage, EvolveStage | MeasureStage | SetStage),
        ):
            row = list(members)
            if stands_alone:
                made += [self._single(engine, listed) for listed in row]
            else:
                made.append(Operations(engine, row, self._of_stages(row)))
        return [*made, Freeze()]

    def _of_a_circuit(self, engine: CircuitEngine[State]) -> list[Stage]:
        between = [s for s in self.stages if isinstance(s.stage, EvolveStage | SetStage)]
        what = "This step has {} assignments, waits and stages that read the outcome before them"
        limits.refuse_above(len(between) + len(engine.segments), limits.COMPILED_STAGES, what)
        made, first = {each.place: self._single(engine, each) for each in between}, 0
        members: list[list[Scheduled]] = [[] for _ in engine.segments]
        starts = [segment.place for segment in engine.segments]
        for listed in (each for each in self.stages if each.place not in made):
            members[bisect.bisect(starts, listed.place) - 1].append(listed)
        for segment, own in zip(engine.segments, members, strict=True):
            made[segment.place] = CircuitSegment(segment, first, self._of_stages(own))
            first += len(segment.outcomes)
        return [made[place] for place in sorted(made)]

    def _single(self, engine: Engine[State], listed: Scheduled) -> Stage:
        if isinstance(listed.stage, SetStage):
            return Assignment(self.variables, listed)
        claims = self._of_stages([listed])
        if listed.time is not None:
            return Evolution(engine, listed, claims, self.schedule, self.physics, self._of_model)
        assert isinstance(engine, StagewiseEngine)
        kind = Measurement if listed.noise is None else WeakMeasurement
        return kind(engine, listed, claims)

    def _of_stages(self, stages: Iterable[Scheduled]) -> list[Claim]:
        return self._guards(c for s in stages for c in self.faults.of_stages.get(s.place, []))

    def _guards(self, claims: Iterable[Claim], are_settled: bool = False) -> list[Claim]:
        """The claims that the reset settles, or else the others."""
        distinct = {(id(claim.value), id(claim.scale), *claim[2:]): claim for claim in claims}
        return [
            claim.rewritten(self.scales.rescaled)
            for claim in distinct.values()
            if ({key.role for key in symbols_of(claim.margin())} == {"draw"}) == are_settled
        ]


def _acts(listed: Scheduled) -> bool:
    is_idle = listed.time is not None and not isinstance(listed.time, Deferred) and listed.time <= 0
    return listed.stage.can_act and not is_idle


def _rescaled(listed: Scheduled, scales: Scales) -> Scheduled:
    stage, rescaled = listed.stage, scales.rescaled
    if listed.instructions:  # their engine sees to it
        return listed
    if isinstance(stage, MeasureStage) and stage.noise is not None:
        stage = replace(stage, noise=rescaled(stage.noise))
    return replace(
        listed,
        stage=stage,
        when=rescaled(listed.when),
        time=rescaled(listed.time),
        kraus=[*map(rescaled, listed.kraus)],
        observable=rescaled(listed.observable),
    )
