"""Each step's own pieces, found ahead by halving, for a feature in t that no control moves.

A place in a step, and the length of a piece, are shares of the step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.engines.amplitudes.stepping.meshes import Timeline
from qenvs.expressions.deferred import TIME, in_order
from qenvs.expressions.intervals import Ranges
from qenvs.expressions.smoothness import Fit, fit
from qenvs.numerics.kernels import constant, indices

_DEEPEST = 20  # halvings; float32 holds every such share exactly
_MOST_IN_A_STEP = 128
_MOST_IN_ALL = 20_000


class Chart(NamedTuple):
    """The pieces of all steps in order, and how many each step has."""

    starts: np.ndarray
    lengths: np.ndarray
    counts: np.ndarray
    blur: np.ndarray  # what the rounding of t can add to each value's area, in each step

    def spans(self, step: Array) -> tuple[Array, Array]:
        """Starts and lengths. Empty pieces fill up a step that has fewer than another."""
        ranks, count = jnp.arange(self.counts.max()), jnp.asarray(indices(self.counts))[step]
        first = jnp.asarray(np.cumsum(self.counts))[step] - count
        places = first + jnp.minimum(ranks, count - 1)
        lengths = jnp.where(ranks < count, constant(self.lengths)[places], 0)
        return constant(self.starts)[places], lengths


@np.errstate(all="ignore")
def chart(line: Timeline, ranges: Ranges, is_enough: Callable[[Fit, Any], Any]) -> Chart | None:
    """One that serves every control; None if a control moves a feature, or past the limits."""
    timed = [node for node in in_order(line.values) if node.symbols > {TIME}]
    if any(node.op not in ("linear", "multiply") for node in timed):
        return None
    steps, starts = np.arange(line.horizon), np.zeros(line.horizon)
    kept: list[tuple[np.ndarray, ...]] = []
    for depth in range(_DEEPEST + 1):
        if len(steps) + sum(len(each[0]) for each in kept) > _MOST_IN_ALL:
            return None
        length = 0.5**depth
        times = (steps + starts) * line.dt, (steps + starts + length) * line.dt
        lengths = np.full(len(steps), length)
        found = fit(line.values, {**ranges, TIME: times}, lengths * line.dt, line.degree)
        fits = is_enough(found, length)
        kept.append((steps[fits], starts[fits], lengths[fits], found.width.T[fits]))
        if fits.all():
            return _sorted(line, *map(np.concatenate, zip(*kept, strict=True)))
        steps = np.repeat(steps[~fits], 2)
        starts = (starts[~fits, None] + [0, length / 2]).ravel()
    return None


def _sorted(line: Timeline, *pieces: np.ndarray) -> Chart | None:
    steps, starts, lengths, widths = pieces
    counts, order = np.bincount(steps), np.lexsort((starts, steps))
    if counts.max() > _MOST_IN_A_STEP:
        return None
    blur = np.zeros((line.horizon, len(line.values)))
    np.add.at(blur, steps, widths * np.finfo(float).eps * (steps[:, None] + 1) / 2)
    return Chart(starts[order], lengths[order], counts, blur.T)
