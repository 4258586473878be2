"""Choosing how to take a step with explicit time."""

import math
from collections.abc import Sequence

import numpy as np

from qenvs.definition.claims import Claim, located
from qenvs.engines.amplitudes.generator import Generator
from qenvs.engines.amplitudes.method import Method
from qenvs.engines.amplitudes.stepping.charts import chart
from qenvs.engines.amplitudes.stepping.dyson import DysonTable, piece_counts
from qenvs.engines.amplitudes.stepping.meshes import Survey, Timeline
from qenvs.engines.amplitudes.stepping.table import MOST_ENTRIES
from qenvs.engines.amplitudes.stepping.time_series import (
    MOST_BLUR,
    MOST_PIECES,
    PIECE_NORM,
    TOO_SHARP,
    ChartedSeries,
    MarchingSeries,
    TimedSeries,
)
from qenvs.expressions.deferred import TIME, symbol
from qenvs.expressions.intervals import Ranges, enclosures
from qenvs.expressions.smoothness import Fit
from qenvs.expressions.subdivision import Domain
from qenvs.operators import scalars
from qenvs.support import limits


def timed_method(
    centred: Generator,
    plain: Generator,
    tolerance: float,
    dt: float,
    horizon: int,
    ranges: Ranges,
    claims: Sequence[Claim],
) -> Method:
    """A mesh that is fixed ahead if one serves; `plain` has no offsets in its coefficients."""
    # A long piece needs fewer terms for its norm, but magnifies rounding by e to that norm.
    degree, longest = (10, 2 * PIECE_NORM) if tolerance < 1e-10 else (5, PIECE_NORM)
    timeline = Timeline(plain.coefficients, dt, horizon, degree)

    def is_enough(found: Fit, length: float) -> np.ndarray:
        is_short = length * _norm(plain, found) <= 4 * PIECE_NORM
        return _is_close(plain, found, tolerance) & is_short

    mesh, fewest = None, math.ceil(centred.norm / longest)
    if plain.is_bounded:
        mesh = Survey(timeline, ranges).mesh(is_enough, MOST_PIECES, fewest)
    if mesh is None:
        _refuse_long(plain, timeline, ranges)
        _refuse_sharp(plain, dt, ranges)
        marching = MarchingSeries(plain, timeline, tolerance, claims)
        charted = chart(timeline, ranges, marching.is_enough) if plain.is_bounded else None
        if charted is None or (plain.norms[1:] @ charted.blur).max() > MOST_BLUR:
            return marching
        return ChartedSeries(plain, timeline, claims, marching.order, charted)
    timeline = Timeline(centred.coefficients, dt, horizon, degree)
    survey = Survey(timeline, ranges)
    best: Method = TimedSeries(centred, timeline, tolerance, claims, mesh, survey)
    if claims or mesh.breaks.size or centred.layout.size**2 > MOST_ENTRIES / 10:
        return best
    for pieces in piece_counts(centred):
        if _is_close(centred, found := survey.fit(pieces), tolerance).all():
            table = DysonTable(centred, timeline, tolerance, pieces, found.series.max(axis=2))
            if isinstance(best, DysonTable) and table.cost > best.cost:
                break
            best = min(best, table, key=lambda method: method.cost)
    return best


def _norm(generator: Generator, found: Fit) -> np.ndarray:
    return generator.norms[0] + generator.norms[1:] @ found.series[0]


def _is_close(generator: Generator, found: Fit, tolerance: float) -> np.ndarray:
    allowed = tolerance * np.maximum(50, _norm(generator, found))
    return generator.norms[1:] @ found.miss <= allowed


def _refuse_long(generator: Generator, line: Timeline, ranges: Ranges) -> None:
    """If some step is sure to need too many pieces, at the upper limits of the controls."""
    steps = np.unique(np.linspace(0, line.horizon - 1, 16).round())
    edges = (steps[:, None] + np.linspace(0, 1, 65)) * line.dt
    within = {key: (high, high) for key, (_, high) in ranges.items()}
    found = enclosures(line.values, {**within, TIME: (edges[:, :-1], edges[:, 1:])})
    least = [np.broadcast_to(abs(found[v]).low, edges[:, 1:].shape) for v in line.values]
    means = np.nan_to_num(np.mean(least, axis=2), posinf=0)
    pieces = (generator.norms[0] + generator.norms[1:] @ means).max() / PIECE_NORM
    remedy = "Shorten dt, or move to a frame without the fastest frequency."
    limits.refuse_above(20 * pieces, limits.STEP_PRODUCTS, "One step needs {} products", remedy)


def _refuse_sharp(generator: Generator, dt: float, ranges: Ranges) -> None:
    """What every action would meet is refused now; the rest, if an episode meets it."""
    for value, norm in zip(generator.coefficients, generator.norms[1:], strict=True):
        blur = np.finfo(float).eps * norm / dt * symbol(TIME) * scalars.abs(value)
        if value.symbols == {TIME} and (point := Domain(ranges).nonnegative(MOST_BLUR - blur)[1]):
            raise ValueError(f"{TOO_SHARP}{located(point)}. Widen the feature.")
