"""How many panels it takes to follow what varies with t, by interval arithmetic."""

from collections.abc import Iterator, Sequence

import numpy as np

from qenvs.engines.amplitudes.monitored.split_model import Rated
from qenvs.expressions.deferred import TIME, Deferred, timed_inputs
from qenvs.expressions.intervals import Ranges, bounds, enclosures
from qenvs.expressions.smoothness import fit
from qenvs.support import limits

_MOST_SPANS = 4_096  # a longer episode is bounded several steps at a time
_MOST_CELLS = 200_000
_LEBESGUE = 7  # by which `fit` allows for interpolating


def timed_values(terms: Sequence[Rated], ranges: Ranges) -> list[Deferred]:
    """The bounded numbers through which t enters."""
    values = [v for op, rate in terms for v in (*op.coefficients, op.tensor.opaque, rate)]
    return [part for value in timed_inputs(values) for part in _bounded(value, ranges)]


def _bounded(value: Deferred, ranges: Ranges) -> Iterator[Deferred]:
    """A steady factor or term without a bound changes no shape in time, so it is left out."""
    if TIME not in value.symbols:
        return
    if all(np.isfinite(bounds(part, ranges)).all() for part in timed_inputs([value])):
        yield from timed_inputs([value])
    elif value.op in ("linear", "multiply", "real", "imag", "conj"):
        for argument in value.args:
            yield from _bounded(argument, ranges)
    else:
        raise ValueError(
            f"In a monitored model whatever varies with t needs a bound, but {value!r} has none. "
            "Draw its parameters from a bounded distribution."
        )


def panels_in_time(
    values: Sequence[Deferred],
    dt: float,
    horizon: int,
    ranges: Ranges,
    tolerance: float,
    speed: float = np.inf,
) -> int:
    """With these, a cubic on each panel follows every value to `tolerance`, on a step's average.

    An unseen value counts only as far as it can turn a monitor, at `speed`, within a panel.
    """
    if not values:
        return 1
    edges = np.unique(np.linspace(0, horizon, _MOST_SPANS + 1).round())
    # A switch between two steps is no feature of either.
    margin = 8 * np.finfo(float).eps * edges[1:]
    start, end = (edges[:-1] + margin) * dt, (edges[1:] - margin) * dt
    owners, settled, panels = np.arange(len(start)), np.zeros((len(values), len(start))), 1
    while True:
        cells = {**ranges, TIME: (start, end)}
        found, boxes = fit(values, cells, dt / panels, 3), enclosures(values, cells)
        miss = np.fmin(found.miss / _LEBESGUE, found.width) * min(1, speed * dt / panels)
        sizes = np.array([np.broadcast_to(boxes[value].real.size, start.shape) for value in values])
        is_open = ~(miss <= tolerance / 2 * sizes).all(axis=0)

        def by_step(part: np.ndarray, owners: np.ndarray = owners, n: int = panels) -> np.ndarray:
            return np.array([np.bincount(owners, row, len(edges) - 1) for row in part]) / n

        settled += by_step(sizes * ~is_open)
        scale = (settled + by_step(sizes * is_open)).max(axis=1, keepdims=True)
        if (by_step(miss * is_open) <= tolerance / 2 * scale).all():
            return panels
        panels *= 2
        if panels > limits.MONITOR_PANELS or is_open.sum() > _MOST_CELLS:
            raise ValueError(
                "A rate or an operator of this monitored model changes too sharply with t to be "
                "followed. Widen the feature, put a switch between two steps, or raise tolerance."
            )
        start, end, owners = start[is_open], end[is_open], np.tile(owners[is_open], 2)
        middle = (start + end) / 2
        start, end = np.concatenate([start, middle]), np.concatenate([middle, end])
