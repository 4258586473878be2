"""Cutting a step into pieces on which polynomials provably follow whatever varies with t.

A place in a step, and the length of a piece, are shares of the step.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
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
_MOST_CUTS = 20_000  # in an episode, by switches or by halving
_MOST_TABLE_ENTRIES = 3_000_000
_MOST_HALVINGS = 20  # float32 holds every such share exactly
_MOST_HALVES = 128  # in a step

# Whether pieces of that length, with that fit, are short enough; for NumPy's arrays or JAX's.
Criterion = Callable[[Fit, Any], Any]


class Mesh(NamedTuple):
    """Equal pieces, cut again at each step's `breaks`, which are padded with 1."""

    pieces: int
    breaks: np.ndarray

    @property
    def counts(self) -> np.ndarray:
        """How many pieces each step has."""
        return self.pieces + (self.breaks < 1).sum(axis=1)

    def edges(self, step: Array) -> Array:
        edges = constant(np.linspace(0, 1, self.pieces + 1))
        if not self.breaks.size:
            return edges
        return jnp.sort(jnp.concatenate([edges, constant(self.breaks)[step]]))


@dataclass(frozen=True)
class Timeline:
    """Real `values` that vary with t, and bounds on them over an episode and all of `ranges`."""

    values: Sequence[Deferred]
    dt: float
    horizon: int
    ranges: Ranges
    degree: int  # of the polynomials

    def even_mesh(self, is_enough: Criterion, most: int, fewest: int = 1) -> Mesh | None:
        """Equal pieces, cut at each switch; None if none serve, or if they would be wasteful."""
        if self._slivers is None or (breaks := self._switches(self._slivers)) is None:
            return None
        # What most of an episode needs at one setting of the controls tells only the cost.
        highest = {key: (high, high) for key, (_, high) in self.ranges.items()}
        pieces, typical = 1, math.inf
        while pieces <= min(most, max(_FEW_PIECES, 8 * typical)):
            if is_enough(self.fit(pieces), 1 / pieces).all():
                if pieces >= fewest:
                    return Mesh(pieces, breaks)
                pieces = typical = fewest
                continue
            if math.isinf(typical):
                fitting = is_enough(self.fit(pieces, highest), 1 / pieces)
                is_typical = np.average(fitting, weights=np.diff(self._cells(pieces), axis=0)[0])
                typical = pieces if is_typical > 0.9 else typical
            pieces = math.ceil(1.4 * pieces)
        return None

    @np.errstate(all="ignore")
    def halved_mesh(self, is_enough: Criterion) -> tuple[Mesh, np.ndarray] | None:
        """Each step's own pieces, and what the rounding of t can add to each value's area in it.

        None if a control moves a feature, or past the limits.
        """
        timed = [node for node in in_order(self.values) if node.symbols > {TIME}]
        if any(node.op not in ("linear", "multiply") for node in timed):
            return None
        steps, starts = np.arange(self.horizon), np.zeros(self.horizon)
        cut_steps, cuts = steps[:0], starts[:0]
        movement = np.zeros((self.horizon, len(self.values)))
        for length in 0.5 ** np.arange(_MOST_HALVINGS + 1):
            is_crowded = np.bincount(cut_steps).max(initial=0) >= _MOST_HALVES
            if is_crowded or self.horizon + len(cuts) > _MOST_CUTS:
                return None
            times = (steps + starts) * self.dt, (steps + starts + length) * self.dt
            durations = np.full(len(steps), length * self.dt)
            found = fit(self.values, {**self.ranges, TIME: times}, durations, self.degree)
            fits = is_enough(found, length)
            np.add.at(movement, steps[fits], found.width.T[fits])
            if fits.all():
                resolution = np.finfo(float).eps * (np.arange(self.horizon) + 1) / 2
                return Mesh(1, self._by_step(cut_steps, cuts)), movement.T * resolution
            steps, starts, middles = steps[~fits], starts[~fits], starts[~fits] + length / 2
            cut_steps, cuts = np.append(cut_steps, steps), np.append(cuts, middles)
            steps, starts = np.tile(steps, 2), np.append(starts, middles)
        return None

    def fit(self, pieces: int, ranges: Ranges | None = None) -> Fit:
        """Over each cell of the episode, for pieces of 1 / `pieces` of a step."""
        start, end = self._cells(pieces)
        within = {**(ranges or self.ranges), TIME: (start, end)}
        return fit(self.values, within, np.minimum(self.dt / pieces, end - start), self.degree)

    def _cells(self, pieces: int) -> np.ndarray:
        """Their starts and ends. Each piece lies in one, and they leave out only the slivers."""
        assert self._slivers is not None
        counts = np.linspace(0, self.horizon * pieces, _CELLS + 1).round()
        edges = np.union1d(counts / pieces * self.dt, self._slivers)
        is_outside = np.searchsorted(self._slivers, edges[:-1], "right") % 2 == 0
        return np.stack([edges[:-1], edges[1:]])[:, is_outside]

    def _switches(self, slivers: np.ndarray) -> np.ndarray | None:
        """Those inside each step; None if they crowd into a few steps."""
        steps, shares = np.divmod(slivers[1::2] / self.dt, 1)
        near = 64 * np.finfo(float).eps * self.horizon
        inside = (shares > near) & (shares < 1 - near) & (steps < self.horizon)
        steps, shares = steps[inside].astype(int), shares[inside]
        entries = self.horizon * np.bincount(steps).max(initial=0)
        if entries > min(_MOST_TABLE_ENTRIES, 8 * (len(steps) + self.horizon)):
            return None
        return self._by_step(steps, shares)

    def _by_step(self, steps: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """A row of `shares` for each step, padded with 1."""
        order = np.argsort(steps, kind="stable")
        steps = steps[order]
        ranks = np.arange(len(steps)) - np.searchsorted(steps, steps)
        table = np.ones((self.horizon, ranks.max(initial=-1) + 1))
        table[steps, ranks] = shares[order]
        return table

    @cached_property
    @np.errstate(all="ignore")
    def _slivers(self) -> np.ndarray | None:
        """The starts and ends, by turns, of stretches as short as rounding around each switch."""
        timed = [node for node in in_order(self.values) if node.symbols == {TIME}]
        duration = self.horizon * self.dt
        start, end = np.zeros(1), np.full(1, duration)
        while True:
            found = enclosures(timed, {TIME: (start, end)})
            is_cut = np.zeros(len(start), bool)
            for node in timed:
                is_cut |= may_switch(node, found)
            start, end = start[is_cut], end[is_cut]
            if len(start) > _MOST_CUTS:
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
        self, timeline: Timeline, is_enough: Criterion, bindings: Bindings, step: Array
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
