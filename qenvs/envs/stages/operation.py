"""Gates, channels and resets."""

from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from qenvs.definition.claims import Claim
from qenvs.definition.schedule import Scheduled
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.guards import guarded
from qenvs.engines.amplitudes.kraus import kraus_maps
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.structured.maps import StructuredMap
from qenvs.envs.stages.base import Flow, Stage
from qenvs.expressions.deferred import Deferred
from qenvs.numerics.backend import numbers
from qenvs.operators import scalars, trees
from qenvs.operators.scaling import Scales


class ListedStage(Stage):
    """An entry of a task's `step`. `claims` are its rules that could not be proved."""

    def __init__(self, listed: Scheduled, scales: Scales, claims: Sequence[Claim]) -> None:
        self.when = scales.rescaled(listed.when)
        self.claims = [claim.rewritten(scales.rescaled) for claim in claims]

    def start(self, flow: Flow) -> tuple[Flow, None]:
        return flow, None

    def is_due(self, flow: Flow) -> Array | bool:
        if not isinstance(self.when, Deferred):
            return True
        return numbers([self.when], flow.bindings)[0] != 0

    def checked(self, flow: Flow) -> Array:
        return guarded(flow.x, self.claims, flow.bindings)

    def changed(self, flow: Flow, x: Array) -> Array:
        return jnp.where(flow.running & self.is_due(flow), x, flow.x)


class Operation(ListedStage):
    def __init__(
        self, listed: Scheduled, layout: Layout, scales: Scales, claims: Sequence[Claim]
    ) -> None:
        super().__init__(listed, scales, claims)
        self.maps = kraus_maps([scales.rescaled(operator) for operator in listed.kraus], layout)

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        x = self.maps.summed(self.checked(flow), flow.bindings)
        return replace(flow, x=self.changed(flow, x)), None


class Circuit(Stage):
    """Gates in a row as one operator, so that small ones join and a density matrix moves once."""

    def __init__(
        self,
        gates: Sequence[Scheduled],
        layouts: tuple[Layout, Layout],
        scales: Scales,
        claims: Sequence[Claim],
    ) -> None:
        self.claims = [claim.rewritten(scales.rescaled) for claim in claims]
        acting = (scalars.where(g.when, lambda g=g: g.kraus[0], lambda: 1) for g in reversed(gates))  # type: ignore[misc]
        tree = trees.product(*(trees.tree_of(scales.rescaled(gate)) for gate in acting))
        self.map, self.is_in_place = StructuredMap(tree, *layouts), layouts[0] == layouts[1]

    def start(self, flow: Flow) -> tuple[Flow, None]:
        return flow, None

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        x = self.map(guarded(flow.x, self.claims, flow.bindings), flow.bindings)
        return replace(flow, x=flow.if_running(x, flow.x) if self.is_in_place else x), None


class Excursion(Stage):
    """Stages that leave the `narrow` layout and come back. A `Circuit` may open them from there."""

    def __init__(self, stages: Sequence[Stage], narrow: Densities, wide: Densities) -> None:
        self.stages, self.narrow, self.wide = stages, narrow, wide

    def start(self, flow: Flow) -> tuple[Flow, None]:
        return flow, None

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        before = flow.x
        if not isinstance(self.stages[0], Circuit):
            flow = replace(flow, x=self.wide.moved_from(self.narrow, before))
        for stage in self.stages:
            flow = stage.advance(flow, None)[0]
        x = self.narrow.moved_from(self.wide, flow.x)
        return replace(flow, x=flow.if_running(x, before)), None
