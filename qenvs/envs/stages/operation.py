"""The stages that prepare the quantum state, and that change it without a reading."""

from collections.abc import Sequence
from dataclasses import replace

from jax import Array

from qenvs import keys
from qenvs.definition.claims import Claim
from qenvs.definition.schedule import Scheduled
from qenvs.engines.base import Engine, StagewiseEngine, State
from qenvs.engines.guards import guarded
from qenvs.envs.stages.base import Flow, Stage
from qenvs.expressions.deferred import Deferred
from qenvs.numerics.backend import numbers


class Preparation(Stage):
    """It guards the rules `of_draws` once, and in each step those that no evolution guards."""

    def __init__(
        self, engine: Engine[State], claims: Sequence[Claim], of_draws: Sequence[Claim]
    ) -> None:
        self.engine, self.claims, self.of_draws = engine, claims, of_draws

    def start(self, flow: Flow) -> tuple[Flow, None]:
        flow = flow.moved(self.engine.prepare(flow.bindings, keys.hidden_key(flow.key, 0, 0)))
        return replace(flow, x=guarded(flow.x, self.of_draws, flow.bindings)), None

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        return replace(flow, x=guarded(flow.x, self.claims, flow.bindings)), None


class Operations(Stage):
    """Gates, channels and resets in a row. `claims` are their rules that could not be proved."""

    def __init__(
        self, engine: StagewiseEngine[State], stages: Sequence[Scheduled], claims: Sequence[Claim]
    ) -> None:
        self.apply, self.claims, self.place = engine.operation(stages), claims, stages[0].place

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        x = guarded(flow.x, self.claims, flow.bindings)
        key = keys.hidden_key(flow.key, flow.step + 1, self.place)
        return flow.moved(self.apply(x, flow.bindings, key)), None


class Freeze(Stage):
    """Undoes what the stages before it did to the state of an episode that had ended."""

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        return replace(flow, x=flow.if_running(flow.x, flow.x_before)), None


def is_due(listed: Scheduled, flow: Flow) -> Array | bool:
    if not isinstance(listed.when, Deferred):
        return True
    return numbers([listed.when], flow.bindings)[0] != 0
