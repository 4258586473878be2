"""What an episode has measured, and a record that it replays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array

from qenvs.envs.outcomes import ALL, Held, bound_row
from qenvs.envs.stages.base import Flow, Stage
from qenvs.expressions.deferred import Symbol
from qenvs.expressions.entries import row_binding
from qenvs.numerics.kernels import constant


class Record(NamedTuple):
    outcomes: Held  # of the last step
    log_probability: Array  # of the outcomes of `measure` stages so far
    # Of all that was drawn without a derivative, clicks too, up to a constant.
    log_likelihood: Array


class Recorder(Stage):
    """Closes a step. With `in_a_row` its outcomes are held, and bound, as one array."""

    carry_name = "record"

    def __init__(self, names: Sequence[str], in_a_row: bool) -> None:
        self.names, self.in_a_row = tuple(names), in_a_row and bool(names)

    def start(self, flow: Flow) -> tuple[Flow, Record]:
        return flow, Record(self._outcomes(flow), constant(0), constant(flow.score))

    def advance(self, flow: Flow, carry: Record) -> tuple[Flow, Record]:
        return flow, Record(
            flow.if_running(self._outcomes(flow), carry.outcomes),
            carry.log_probability + flow.log_probability,
            carry.log_likelihood + flow.if_running(flow.log_probability + flow.score, 0.0),
        )

    def bindings(self, carry: Record) -> dict[Symbol, Array]:
        return self._bound(carry.outcomes)

    def unread(self) -> dict[Symbol, Array]:
        if self.in_a_row:
            return self._bound({ALL: constant(np.zeros(len(self.names)))})
        return self._bound({name: constant(0) for name in self.names})

    def _bound(self, held: Held) -> dict[Symbol, Array]:
        if self.in_a_row:
            return row_binding("outcome", self.names, held[ALL])
        return {Symbol("outcome", name): value for name, value in held.items()}

    def _outcomes(self, flow: Flow) -> Held:
        if self.in_a_row:
            return {ALL: bound_row(flow.bindings).values}
        return {name: flow.bindings[Symbol("outcome", name)] for name in self.names}


class Playback(Stage):
    """Opens a step with no outcomes. In a replay it carries the readings of every step."""

    carry_name = "replay"

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def start(self, flow: Flow) -> tuple[Flow, Held]:
        return self.advance(flow, {})

    def advance(self, flow: Flow, carry: Held) -> tuple[Flow, Held]:
        replayed = {
            name: readings.at[flow.step].get(mode="clip") for name, readings in carry.items()
        }
        return flow.bound(self.recorder.unread(), replayed=replayed), carry
