"""The entries of `info` as they were before a step."""

from qenvs.envs.stages.base import Flow, Stage
from qenvs.envs.stages.objective import Objective
from qenvs.expressions.deferred import Symbol


class Lookback(Stage):
    """It reads them again, so the state carries nothing more."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def start(self, flow: Flow) -> tuple[Flow, None]:
        return flow, None

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        info = self.objective.read(flow.x, flow.bindings)[0]
        return flow.bound({Symbol("before", name): value for name, value in info.items()}), None
