"""A segment of a stabiliser circuit: many gates, channels and measurements as one stage."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from qenvs import keys
from qenvs.definition.claims import Claim
from qenvs.engines.base import Segment, State
from qenvs.engines.guards import guarded
from qenvs.envs.outcomes import ALL, bound_row
from qenvs.envs.stages.base import Flow, Stage
from qenvs.expressions.entries import row_binding


class CircuitSegment(Stage):
    """`first` is the place of its first outcome among those of the step."""

    def __init__(self, segment: Segment[State], first: int, claims: Sequence[Claim]) -> None:
        self.segment, self.claims = segment, claims
        self.own = slice(first, first + len(segment.outcomes))

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        hidden = keys.hidden_key(flow.key, flow.step + 1, self.segment.place)
        outcome_key = functools.partial(keys.outcome_key, flow.key, flow.step)
        given = flow.replayed.get(ALL)
        given = None if given is None else jnp.where(flow.running, given[self.own], 0)
        x = guarded(flow.x, self.claims, flow.bindings)
        x, values, logarithms, score = self.segment.play(
            x, flow.bindings, hidden, outcome_key, given
        )
        flow = flow.bound({}, x=x, score=flow.score + score)
        if not self.segment.outcomes:
            return flow, None
        so_far = bound_row(flow.bindings)
        row = jax.lax.dynamic_update_slice(so_far.values, values, [self.own.start])
        total = flow.log_probability + jnp.where(flow.running, logarithms.sum(), 0)
        return flow.bound(row_binding("outcome", so_far.names, row), log_probability=total), None
