"""What an episode has measured, and a record that it replays."""

from collections.abc import Sequence
from typing import NamedTuple

from jax import Array

from qenvs.envs.stages.base import Flow, Stage
from qenvs.expressions.deferred import Symbol
from qenvs.numerics.kernels import constant

Readings = dict[str, Array]


class Record(NamedTuple):
    outcomes: Readings  # of the last step
    log_probability: Array  # of the outcomes of `measure` stages so far
    # Of all that was drawn without a derivative, clicks too, up to a constant.
    log_likelihood: Array


class Playback(Stage):
    """Opens a step with no outcomes. In a replay it carries the readings of every step."""

    carry_name = "replay"

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def start(self, flow: Flow) -> tuple[Flow, Readings]:
        return self.advance(flow, {})

    def advance(self, flow: Flow, carry: Readings) -> tuple[Flow, Readings]:
        unread = {Symbol("outcome", name): constant(0) for name in self.names}
        replayed = {
            name: readings.at[flow.step].get(mode="clip") for name, readings in carry.items()
        }
        return flow.bound(unread, replayed=replayed), carry


class Recorder(Stage):
    carry_name = "record"

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names

    def start(self, flow: Flow) -> tuple[Flow, Record]:
        return flow, Record(self._outcomes(flow), constant(0), constant(flow.score))

    def advance(self, flow: Flow, carry: Record) -> tuple[Flow, Record]:
        return flow, Record(
            flow.if_running(self._outcomes(flow), carry.outcomes),
            carry.log_probability + flow.log_probability,
            carry.log_likelihood + flow.if_running(flow.log_probability + flow.score, 0.0),
        )

    def bindings(self, carry: Record) -> dict[Symbol, Array]:
        return {Symbol("outcome", name): value for name, value in carry.outcomes.items()}

    def _outcomes(self, flow: Flow) -> Readings:
        return {name: flow.bindings[Symbol("outcome", name)] for name in self.names}
