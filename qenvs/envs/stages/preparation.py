"""The quantum state at a reset."""

from collections.abc import Sequence
from dataclasses import replace

from qenvs.definition.claims import Claim
from qenvs.envs.stages.base import Flow, Stage
from qenvs.solver.guards import guarded
from qenvs.solver.plan import Plan


class Preparation(Stage):
    """`claims` are the model's rules that no evolution is there to guard."""

    def __init__(self, plan: Plan, claims: Sequence[Claim]) -> None:
        self.plan, self.claims = plan, claims

    def start(self, flow: Flow) -> tuple[Flow, None]:
        return replace(flow, x=self.plan.initial(flow.bindings)), None

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        return replace(flow, x=guarded(flow.x, self.claims, flow.bindings)), None
