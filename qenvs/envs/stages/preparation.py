"""The quantum state at a reset."""

from collections.abc import Sequence
from dataclasses import replace

from qenvs.definition.claims import Claim
from qenvs.engines.amplitudes.guards import guarded
from qenvs.engines.amplitudes.plan import Plan
from qenvs.envs.stages.base import Flow, Stage


class Preparation(Stage):
    """It guards the rules `of_draws` once, and in each step those that no evolution guards."""

    def __init__(self, plan: Plan, claims: Sequence[Claim], of_draws: Sequence[Claim]) -> None:
        self.plan, self.claims, self.of_draws = plan, claims, of_draws

    def start(self, flow: Flow) -> tuple[Flow, None]:
        x = guarded(self.plan.initial(flow.bindings), self.of_draws, flow.bindings)
        return replace(flow, x=x), None

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        return replace(flow, x=guarded(flow.x, self.claims, flow.bindings)), None
