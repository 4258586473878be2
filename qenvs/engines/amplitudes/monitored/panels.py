"""A step under continuous measurement: which splitting it takes, and how fine."""

import math
from dataclasses import replace

import numpy as np

from qenvs.engines.amplitudes.method import Equation, Method
from qenvs.engines.amplitudes.monitored.estimate import Errors, is_bounded, worst_errors
from qenvs.engines.amplitudes.monitored.split_model import Rated, SplitModel, varies_in_time
from qenvs.engines.amplitudes.monitored.splitting import WEIGHTS, Midpoint, Simpson, Splitting
from qenvs.engines.amplitudes.monitored.tiers import LARGEST_SIDE, ErrorBound, Tiered
from qenvs.engines.amplitudes.monitored.timing import panels_in_time, timed_values
from qenvs.engines.amplitudes.monitored.unbounded import Unbounded
from qenvs.engines.amplitudes.stepping.choice import choose
from qenvs.expressions.deferred import TIME
from qenvs.support import limits

TOLERANCE = 2e-3
_WORTH_A_TIER = 4  # times fewer panels


def choose_splitting(equation: Equation, tolerance: float | None) -> tuple[Splitting, str]:
    """The splitting that keeps an episode's error within `tolerance`, and the reason for it."""
    if equation.solver is not None:
        raise ValueError(
            "A monitored task has its own integrator, so it takes no method. "
            "Use tolerance= to ask for more or less accuracy."
        )
    tolerance = TOLERANCE if tolerance is None else tolerance
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must lie between 0 and 1, not {tolerance!r}.")
    dt, horizon = equation.dt, equation.horizon
    ranges = {**equation.ranges, TIME: (0.0, dt * horizon)}
    model = SplitModel(replace(equation, ranges=ranges), dt)

    def unseen(panels: int) -> Method | None:
        count, claims = 2 * panels, equation.claims if varies_in_time(model.unseen_terms) else ()
        part = replace(model.equation, physics=model.unseen, claims=claims)
        part = replace(part, dt=dt / count, horizon=count * horizon)
        return choose(part)[0] if model.has_unseen else None

    def simpson(panels: int, blocks: int = 1) -> Simpson:
        fitted = SplitModel(model.equation, max(WEIGHTS) * dt / (2 * panels * blocks))
        return Simpson(fitted, dt / blocks, unseen(panels * blocks), panels)

    def in_time(terms: list[Rated], tolerance: float, speed: float = math.inf) -> int:
        return panels_in_time(timed_values(terms, ranges), dt, horizon, ranges, tolerance, speed)

    commutes, is_short = model.commutes(), dt <= model.longest_reading
    if commutes and is_short and not varies_in_time(model.watched_terms):
        return Midpoint(model, dt, unseen(1)), "all parts of the model commute"
    fewest = _allowed(max(WEIGHTS) * dt / 2 / model.longest_reading)
    fewest = max(fewest, in_time(model.watched_terms, tolerance / 10 if commutes else tolerance))
    if commutes:
        reason = "all parts of the model commute, but a monitor varies with t or decays quickly"
        return simpson(fewest), reason
    if not is_bounded(model):
        fewest = max(fewest, in_time(model.unseen_terms, tolerance))
        return Unbounded(model, tolerance, fewest), "an operator or a rate has no bound"
    errors = worst_errors(model)
    reason = f"that keeps the estimated error of splitting the model within {tolerance:g}"
    is_steady = not varies_in_time([*model.unseen_terms, *model.watched_terms])
    if is_steady and is_short and errors.of_midpoint(dt).max() <= tolerance:
        return Midpoint(model, dt, unseen(1)), reason
    needed = _allowed(float(errors.panels(dt, tolerance)))
    fewest = max(fewest, in_time(model.unseen_terms, tolerance, errors.speed.max()))
    panels = max(needed, fewest)
    usual = _usual_blocks(model, errors, dt, tolerance, fewest, panels // _WORTH_A_TIER)
    if usual is None:
        return simpson(panels), reason
    blocks, bound = usual
    coarse, fine = simpson(1, blocks), simpson(math.ceil(panels / blocks), blocks)
    return Tiered(coarse, fine, blocks, bound), reason


def _allowed(panels: float) -> int:
    what = "A monitored step needs {} panels for its fastest rate or frequency"
    remedy = "Shorten dt, narrow the controls' limits, or raise tolerance."
    limits.refuse_above(np.nan_to_num(panels, nan=np.inf), limits.MONITOR_PANELS, what, remedy)
    return math.ceil(panels)


def _usual_blocks(
    model: SplitModel, errors: Errors, dt: float, tolerance: float, fewest: int, most: int
) -> tuple[int, ErrorBound] | None:
    """How many single panels are proved enough for the initial state, if `most` are."""
    start = model.unseen.start
    if not start.is_constant or model.frame.side > LARGEST_SIDE:
        return None
    whole = (
        abs(start.matrix.toarray()[:, 0]) ** 2 if start.kind == "ket" else start.matrix.diagonal()
    )
    populations = abs(whole[model.frame.states])
    usual = Errors(*(np.atleast_1d(populations @ each) for each in errors))
    blocks = max(int(usual.panels(dt, tolerance / 2)), fewest)
    while blocks <= most:
        bound = ErrorBound(model, dt / blocks, errors.of_simpson(dt, blocks) / tolerance)
        if bound.admits(populations):
            return blocks, bound
        blocks *= 2
    return None
