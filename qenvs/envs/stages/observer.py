"""What the agent sees."""

from dataclasses import replace

from qenvs.engines.base import State, Storage
from qenvs.envs.stages.base import Flow, Stage
from qenvs.numerics.kernels import constant


class Observer(Stage):
    """Puts the whole state and t / T before the parts that earlier stages show."""

    def __init__(self, storage: Storage[State], horizon: int) -> None:
        self.storage, self.horizon = storage, horizon

    def start(self, flow: Flow) -> tuple[Flow, None]:
        return self.advance(flow, None)

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        elapsed = constant(flow.steps_taken)[None] / self.horizon
        parts = (self.storage.flat(flow.x), elapsed, *flow.observation)
        return replace(flow, observation=parts), None
