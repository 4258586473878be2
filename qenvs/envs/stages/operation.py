"""Gates, channels and resets."""

from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from qenvs.algebra.deferred import Deferred
from qenvs.algebra.scaling import Scales
from qenvs.definition.claims import Claim
from qenvs.definition.schedule import Scheduled
from qenvs.envs.stages.base import Flow, Stage
from qenvs.numerics.backend import numbers
from qenvs.solver.guards import guarded
from qenvs.solver.kraus import KrausMaps
from qenvs.solver.layout import Layout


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
        self.maps = KrausMaps([scales.rescaled(operator) for operator in listed.kraus], layout)

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        x = self.maps.summed(self.checked(flow), flow.bindings)
        return replace(flow, x=self.changed(flow, x)), None
