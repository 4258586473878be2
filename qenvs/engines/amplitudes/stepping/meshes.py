"""Cutting a step into pieces on which polynomials provably follow whatever varies with t.

A place in a step, and the length of a piece, are shares of the step.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.expressions.deferred import TIME, Deferred, in_order
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.expressions.intervals import Ranges, enclosures
from qenvs.expressions.smoothness import Fit, fit, may_switch
from qenvs.expressions.spans import Rectangle, Span
from qenvs.numerics.backend import JAX
from qenvs.numerics.kernels import constant

_CELLS = 2_048  # of an episode, each of which is bounded at once
_FEW_PIECES = 32
_MOST_SWITCHES = 20_000
_MOST_TABLE_ENTRIES = 3_000_000


@dataclass(frozen=True)
class Timeline:
    """Real `values` that vary with t, over an episode."""

    values: Sequence[Deferred]
    dt: float
    horizon: int
    degree: int  # of the polynomials


class FixedMesh(NamedTuple):
    """Equal pieces, cut again at each step's `breaks`, which are padded with 1."""

    pieces: int
    breaks: np.ndarray

    def edges(self, step: Array) -> Array:
        edges = constant(np.linspace(0, 1, self.pieces + 1))
        if not self.breaks.size:
            return edges
        return jnp.sort(jnp.concatenate([edges, constant(self.breaks)[step]]))


class Survey:
    """Bounds over the whole episode and the whole range of the controls, worked out ahead."""

    def __init__(self, timeline: Timeline, ranges: Ranges) -> None:
        self.timeline, self.ranges = timeline, ranges
        self._slivers = _slivers(timeline)

    def mesh(
        self, is_enough: Callable[[Fit, float], Any], most: int, fewest: int = 1
    ) -> FixedMesh | None:
        """One for every step and control; None if there is none, or if it would be wasteful."""
        if self._slivers is None or (breaks := self._breaks()) is None:
            return None
        # What most of an episode needs at one setting of the controls tells only the cost.
        highest = {key: (high, high) for key, (_, high) in self.ranges.items()}
        pieces, typical = 1, math.inf
        while pieces <= min(most, max(_FEW_PIECES, 8 * typical)):
            if is_enough(self.fit(pieces), 1 / pieces).all():
                if pieces >= fewest:
                    return FixedMesh(pieces, breaks)
                pieces = typical = fewest
                continue
            if math.isinf(typical):
                fitting = is_enough(self.fit(pieces, highest), 1 / pieces)
                is_typical = np.average(fitting, weights=np.diff(self._cells(pieces), axis=0)[0])
                typical = pieces if is_typical > 0.9 else typical
            pieces = math.ceil(1.4 * pieces)
        return None

    def fit(self, pieces: int, ranges: Ranges | None = None) -> Fit:
        """Over each cell of the episode, for pieces of 1 / `pieces` of a step."""
        line = self.timeline
        start, end = self._cells(pieces)
        within = {**(ranges or self.ranges), TIME: (start, end)}
        return fit(line.values, within, np.minimum(line.dt / pieces, end - start), line.degree)

    def _cells(self, pieces: int) -> np.ndarray:
        """Their starts and ends. Each piece lies in one, and they leave out only the slivers."""
        line, slivers = self.timeline, self._slivers
        assert slivers is not None
        counts = np.linspace(0, line.horizon * pieces, _CELLS + 1).round()
        edges = np.union1d(counts / pieces * line.dt, slivers)
        is_outside = np.searchsorted(slivers, edges[:-1], "right") % 2 == 0
        return np.stack([edges[:-1], edges[1:]])[:, is_outside]

    def _breaks(self) -> np.ndarray | None:
        line, slivers = self.timeline, self._slivers
        assert slivers is not None
        steps, shares = np.divmod(slivers[1::2] / line.dt, 1)
        near = 64 * np.finfo(float).eps * line.horizon
        inside = (shares > near) & (shares < 1 - near) & (steps < line.horizon)
        steps, shares = steps[inside].astype(int), shares[inside]
        ranks = np.arange(len(steps)) - np.searchsorted(steps, steps)
        width = ranks.max(initial=-1) + 1
        if line.horizon * width > min(_MOST_TABLE_ENTRIES, 8 * (len(steps) + line.horizon)):
            return None
        table = np.ones((line.horizon, width))
        table[steps, ranks] = shares
        return table


@np.errstate(all="ignore")
def _slivers(line: Timeline) -> np.ndarray | None:
    """Starts and ends by turns of the stretches, as short as rounding, that hold every switch."""
    timed = [node for node in in_order(line.values) if node.symbols == {TIME}]
    duration = line.horizon * line.dt
    start, end = np.zeros(1), np.full(1, duration)
    while True:
        found = enclosures(timed, {TIME: (start, end)})
        is_cut = np.zeros(len(start), bool)
        for node in timed:
            is_cut |= may_switch(node, found)
        start, end = start[is_cut], end[is_cut]
        if len(start) > _MOST_SWITCHES:
            return None
        if not len(start) or (end - start).max() <= 8 * np.spacing(duration):
            break
        edges = np.linspace(start, end, 9).T
        start, end = edges[:, :-1].ravel(), edges[:, 1:].ravel()
    edges, uses = np.unique(np.concatenate([start, end]), return_counts=True)
    slivers = edges[uses % 2 == 1]
    return slivers if (np.diff(slivers)[::2] <= 64 * np.spacing(duration)).all() else None


class Piece(NamedTuple):
    length: Array
    is_bounded: Array  # if not, it is as short as rounding allows, and is left out
    movement: Array  # how far each value can move in it


class Marcher:
    """Finds each next piece as an episode runs, with the controls that are really applied."""

    def __init__(
        self,
        timeline: Timeline,
        is_enough: Callable[[Fit, Any], Any],
        bindings: Bindings,
        step: Array,
    ) -> None:
        self.timeline, self.is_enough, self.step = timeline, is_enough, constant(step)
        self.resolution = 2 * jnp.finfo(self.step.dtype).eps * (self.step + 1)
        timed = [node for node in in_order(timeline.values) if TIME in node.symbols]
        inputs = [*timeline.values, *(argument for node in timed for argument in node.args)]
        steady = list(dict.fromkeys(node for node in inputs if TIME not in node.symbols))
        values = jax.lax.stop_gradient(list(map(constant, evaluate(steady, bindings, JAX))))
        self._known = {
            node: Rectangle(Span(v.real, v.real, jnp), Span(v.imag, v.imag, jnp))
            for node, v in zip(steady, values, strict=True)
        }

    def piece(self, start: Array) -> Piece:
        """Nearly the longest from `start` that is short enough; at a switch, exactly that."""
        line, rest = self.timeline, 1 - start
        shortest = jnp.minimum(self.resolution, rest)

        def attempt(search: tuple[Array, Array, Array, Piece]) -> tuple[Array, Array, Array, Piece]:
            length, too_long, is_cut, best = search
            times = ((self.step + start) * line.dt, (self.step + (start + length)) * line.dt)
            found = fit(line.values, {TIME: times}, length * line.dt, line.degree, self._known, jnp)
            fits = self.is_enough(found, length)
            tried = Piece(length, jnp.isfinite(found.width).all(), found.width)
            is_kept = fits | (length <= shortest)
            best = jax.tree.map(lambda new, old: jnp.where(is_kept, new, old), tried, best)
            too_long, is_cut = (
                jnp.where(fits, too_long, length),
                jnp.where(fits, is_cut, found.is_cut),
            )
            low = best.length
            between = jnp.where(too_long > 2 * low, jnp.sqrt(low * too_long), (low + too_long) / 2)
            return jnp.maximum(between, shortest), too_long, is_cut, best

        def goes_on(search: tuple[Array, Array, Array, Piece]) -> Array:
            _, too_long, is_cut, best = search
            slack = jnp.where(is_cut, self.resolution / 2, jnp.maximum(best.length / 4, shortest))
            # In a batch it also runs for an episode that has already crossed its step.
            return (rest > 0) & ((best.length == 0) | (too_long - best.length > slack))

        none = Piece(0 * rest, jnp.asarray(False), jnp.zeros(len(line.values), rest.dtype))
        return jax.lax.while_loop(goes_on, attempt, (rest, rest, jnp.asarray(False), none))[3]

    def after(self, start: Array, piece: Piece) -> Array:
        return jnp.where(piece.length < 1 - start, start + piece.length, 1)
