"""A large gate's own inputs, stepped apart from the whole map.

The fidelity reads these alone, so the compiler drops the whole map wherever nothing looks at it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import jax

from qenvs.definition.targets import GateTarget, Target
from qenvs.engines.base import Engine, Sector, State
from qenvs.envs.stages.base import Flow, Stage
from qenvs.numerics.kernels import added

T = TypeVar("T")
_WORTH = 2  # how many times cheaper it must be, since whoever reads the whole map pays for both


class Inputs(NamedTuple):
    """For each sector, its states and its stages' carries."""

    sectors: tuple[tuple[State, tuple[Any, ...]], ...] = ()  # none: read them off the whole map


def without_inputs(state: T) -> T:
    """A state less what follows from its whole map."""

    def is_inputs(part: object) -> bool:
        return isinstance(part, Inputs)

    return jax.tree.map(lambda p: Inputs() if is_inputs(p) else p, state, is_leaf=is_inputs)


def subspace_stage(
    target: Target, whole: Engine[State], acting: Callable[[Engine[State]], list[Stage]]
) -> "Subspace | None":
    """None unless it saves work. `acting` plans the step's stages for an engine."""
    sectors = whole.sectors(target) if isinstance(target, GateTarget) and whole.cost else []
    stages = [acting(sector.engine) for sector in sectors]
    costs = [sector.engine.cost for sector in sectors]
    is_cheaper = sectors and all(costs) and _WORTH * sum(costs) <= whole.cost
    return Subspace(sectors, stages) if is_cheaper else None


class Subspace(Stage):
    """It stands before the stages that it repeats, and leaves their result in `flow.judged`."""

    carry_name = "inputs"

    def __init__(self, sectors: list[Sector[State]], stages: list[list[Stage]]) -> None:
        self.sectors, self.stages = sectors, stages

    def start(self, flow: Flow) -> tuple[Flow, Inputs]:
        states = [sector.from_map(flow.x) for sector in self.sectors]
        carries = [
            tuple(stage.start(flow)[1] for stage in own if stage.carry_name) for own in self.stages
        ]
        inputs = Inputs(tuple(zip(states, carries, strict=True)))
        return replace(flow, judged=self.as_map(inputs)), inputs

    def advance(self, flow: Flow, carry: Inputs | None) -> tuple[Flow, Inputs]:
        before = carry if carry and carry.sectors else self.start(flow)[1]
        pairs = zip(self.stages, before.sectors, strict=True)
        inputs = Inputs(tuple(_advanced(stages, flow, *own) for stages, own in pairs))
        return replace(flow, judged=self.as_map(inputs)), inputs

    def as_map(self, inputs: Inputs | None) -> State | None:
        """The map that agrees with the whole one on the subspace, and is 0 beside it."""
        if not inputs or not inputs.sectors:
            return None
        maps = (s.as_map(x) for s, (x, _) in zip(self.sectors, inputs.sectors, strict=True))
        return jax.tree.map(lambda *parts: added(parts), *maps)


def _advanced(
    stages: Sequence[Stage], flow: Flow, x: State, carries: tuple[Any, ...]
) -> tuple[State, tuple[Any, ...]]:
    flow, held = replace(flow, x=x, x_before=x), iter(c for c in carries if c is not None)
    for stage in stages:
        flow = stage.advance(flow, next(held) if stage.carry_name else None)[0]
    return flow.x, carries  # they hold functions of the draws, which never change
