"""A step under continuous measurement: which splitting it takes, and how fine."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from qenvs.definition.claims import Claim
from qenvs.definition.physics import Physics
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.method import Method, MonitoredMethod
from qenvs.engines.amplitudes.monitored.drifts import quickened
from qenvs.engines.amplitudes.monitored.estimate import Errors, is_bounded, worst_errors
from qenvs.engines.amplitudes.monitored.parts import Parts, Planner, varies_in_time
from qenvs.engines.amplitudes.monitored.running import Running
from qenvs.engines.amplitudes.monitored.splitting import Midpoint, Simpson
from qenvs.engines.amplitudes.monitored.tiers import LARGEST_SIDE, ErrorBound, Tiered
from qenvs.engines.amplitudes.monitored.timing import panels_in_time, timed_values
from qenvs.expressions.deferred import TIME
from qenvs.expressions.intervals import Ranges
from qenvs.support import limits

TOLERANCE = 2e-3
_WORTH_A_TIER = 4  # times fewer panels


def monitored_method(
    physics: Physics,
    layout: Layout,
    dt: float,
    horizon: int,
    ranges: Ranges,
    claims: Sequence[Claim],
    tolerance: float | None,
    solver: Any,
    plan: Planner,
) -> MonitoredMethod:
    if solver is not None:
        raise ValueError(
            "A monitored task has its own integrator, so it takes no method. "
            "Use tolerance= to ask for more or less accuracy."
        )
    tolerance = TOLERANCE if tolerance is None else tolerance
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must lie between 0 and 1, not {tolerance!r}.")
    ranges = {**ranges, TIME: (0.0, dt * horizon)}
    parts = Parts(physics, layout, dt, ranges, claims)

    def drift(panels: int) -> Method | None:
        if not parts.has_drift:
            return None
        count, guards = 2 * panels, claims if varies_in_time(parts.drifting) else ()
        return quickened(plan(parts.drift, dt / count, count * horizon, ranges, guards))

    def in_time(terms: Any, tolerance: float, speed: float = math.inf) -> int:
        return panels_in_time(timed_values(terms, ranges), dt, horizon, ranges, tolerance, speed)

    if parts.commute():
        if not varies_in_time(parts.watched):
            return Midpoint(parts, dt, drift(1))
        panels = in_time(parts.watched, tolerance / 10)
        return Simpson(parts, dt, drift(panels), panels)
    fewest = in_time(parts.watched, tolerance)
    if not is_bounded(parts):
        fewest = max(fewest, in_time(parts.drifting, tolerance))
        return Running(parts, dt, horizon, tolerance, fewest, plan)
    errors = worst_errors(parts, dt * horizon)
    is_steady = not varies_in_time([*parts.drifting, *parts.watched])
    if is_steady and errors.of_midpoint(dt).max() <= tolerance:
        return Midpoint(parts, dt, drift(1))
    needed = errors.panels(dt, tolerance)
    what = "A monitored step needs {} panels for its fastest rate or frequency"
    remedy = "Shorten dt, narrow the controls' limits, or raise tolerance."
    limits.refuse_above(np.nan_to_num(needed, nan=np.inf), limits.MONITOR_PANELS, what, remedy)
    fewest = max(fewest, in_time(parts.drifting, tolerance, errors.speed.max()))
    panels = max(int(needed), fewest)
    usual = _usual_blocks(parts, errors, dt, tolerance, fewest, panels // _WORTH_A_TIER)
    if usual is None:
        return Simpson(parts, dt, drift(panels), panels)
    blocks, bound = usual
    coarse, fine = (
        Simpson(parts, dt / blocks, drift(blocks * each), each)
        for each in (1, math.ceil(panels / blocks))
    )
    return Tiered(coarse, fine, blocks, bound)


def _usual_blocks(
    parts: Parts, errors: Errors, dt: float, tolerance: float, fewest: int, most: int
) -> tuple[int, ErrorBound] | None:
    """How many single panels are proved enough for the initial state, if `most` are."""
    start = parts.drift.start
    if not start.is_constant or parts.frame.side > LARGEST_SIDE:
        return None
    whole = (
        abs(start.matrix.toarray()[:, 0]) ** 2 if start.kind == "ket" else start.matrix.diagonal()
    )
    populations = abs(whole[parts.frame.states])
    usual = Errors(*(np.atleast_1d(populations @ each) for each in errors))
    blocks = max(int(usual.panels(dt, tolerance / 2)), fewest)
    while blocks <= most:
        bound = ErrorBound(parts, dt / blocks, errors.of_simpson(dt, blocks) / tolerance)
        if bound.admits(populations):
            return blocks, bound
        blocks *= 2
    return None
