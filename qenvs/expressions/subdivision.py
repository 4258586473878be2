"""Proving a claim about a deferred value over a whole domain, or finding a point that breaks it.

Boxes on which the bounds prove it are dropped, and the others are split.
"""

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from qenvs.expressions.deferred import TIME, Deferred, Symbol, behind_arrays, in_order
from qenvs.expressions.entries import owner_of
from qenvs.expressions.evaluation import evaluate
from qenvs.expressions.functions import COMPARISONS
from qenvs.expressions.intervals import Ranges, enclosures
from qenvs.expressions.spans import Rectangle

Point = dict[Symbol, float]
_PARTS = 8  # of a box that is split
_BEAM = 240  # boxes that are split at once; beyond that only a violation can be found
_WORK = 10_000  # nodes evaluated over all boxes, for one domain: about half a second
_RANDOM_POINTS = 6
_FAR = 10.0


class ProofResult(NamedTuple):
    """With neither a proof nor a witness, the claim is undecided."""

    is_proved: bool
    witness: Point | None = None


@dataclass
class Domain:
    """Each symbol's range, and the only `values` in it that a discrete one takes."""

    ranges: Ranges
    values: Mapping[Symbol, Sequence[float]] = field(default_factory=dict)
    work: int = 0
    # A loop makes the same claim in every round.
    _found: dict[tuple[type, Deferred], ProofResult] = field(default_factory=dict)

    def nonnegative(self, value: Deferred) -> ProofResult:
        """NaN breaks only the claim of `finite`."""
        return self._finding(_Nonnegative, value)

    def finite(self, value: Deferred) -> ProofResult:
        """But for NaN at one instant, as in sin(t) / t, and for one value of a drawn parameter."""
        return self._finding(_Finite, value)

    def _finding(self, search: "type[_Search]", value: Deferred) -> ProofResult:
        if (search, value) not in self._found:
            self._found[search, value] = search(value, self).finding()
        return self._found[search, value]


class _Search(abc.ABC):
    """Points, and the two ends of boxes, are rows with a column for each symbol."""

    def __init__(self, value: Deferred, domain: Domain) -> None:
        self.value, self.domain, self.keys = value, domain, sorted(value.symbols)
        self.nodes = list(in_order([value]))
        self.opaque = behind_arrays([value], with_entries=True)
        ends = [domain.ranges.get(key, (-np.inf, np.inf)) for key in self.keys]
        self.low, self.high = np.array(ends, float).reshape(-1, 2).T

    @abc.abstractmethod
    def slack(self, enclosure: Rectangle) -> Any:
        """Negative unless the claim is proved."""

    @abc.abstractmethod
    def margins(self, points: np.ndarray) -> np.ndarray:
        """Negative where the claim is broken."""

    def last_look(self, points: np.ndarray) -> np.ndarray:
        """The margins where a box is unproved, yet too small to split."""
        return self.margins(points)

    @np.errstate(all="ignore")
    def finding(self) -> ProofResult:
        low, high = self.low[None], self.high[None]
        if self._slack(low, high)[0] >= 0:
            return ProofResult(True)
        is_complete = bool(np.isfinite([low, high]).all())
        # An outcome can take any value, so a violation at a moderate one is real.
        is_outcome = np.array([key.role == "outcome" for key in self.keys])
        self.low = np.where(is_outcome & np.isinf(self.low), -_FAR, self.low)
        self.high = np.where(is_outcome & np.isinf(self.high), _FAR, self.high)
        low, high = self.low[None], self.high[None]
        if not np.isfinite([low, high]).all():
            return ProofResult(False)
        if witness := self._witness(self._first_points(), self.margins):
            return ProofResult(False, witness)
        while len(low) and not self.opaque and self.domain.work < _WORK:
            self.domain.work += len(self.nodes) * (3 + len(self.keys))
            low, high = self._split(low, high)
            slack = self._slack(low, high)
            low, high, slack = low[slack < 0], high[slack < 0], slack[slack < 0]
            points = self._allowed(np.vstack([low / 2 + high / 2, low, high]))
            is_stuck = ~self._can_split(low, high).any(axis=1)
            witness = self._witness(points, self.margins)
            if witness := witness or self._witness(high[is_stuck], self.last_look):
                return ProofResult(False, witness)
            kept = ~is_stuck & _most_promising(slack, self.margins(points[: len(low)]))
            is_single = (low == high).all(axis=1)  # and that point has just been tried
            is_complete &= bool((kept | is_single).all())
            low, high = low[kept], high[kept]
        return ProofResult(is_complete and not len(low))

    def at(self, points: np.ndarray) -> np.ndarray:
        def values(coordinates: np.ndarray) -> Any:
            return evaluate([self.value], dict(zip(self.keys, coordinates, strict=True)))[0]

        if self.opaque:
            return np.array([values(point) for point in points])
        return np.broadcast_to(values(points.T), len(points))

    def _slack(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        ranges = dict(zip(self.keys, zip(low.T, high.T, strict=True), strict=True))
        return np.broadcast_to(self.slack(enclosures([self.value], ranges)[self.value]), len(low))

    def _first_points(self) -> np.ndarray:
        shares = np.random.default_rng(0).random((_RANDOM_POINTS, len(self.keys)))
        inside = (1 - shares) * self.low + shares * self.high  # high - low may overflow
        points = [np.clip(0, self.low, self.high), self.low, self.high, *inside]
        for hint in self._hints() if self.opaque else ():
            points.append([hint.get(key, x) for key, x in zip(self.keys, inside[0], strict=True)])
        return self._allowed(np.array(points))

    def _hints(self) -> Iterator[Point]:
        """No box is split for a matrix or an array, but one is for the numbers that go into it."""
        inputs = {a for n in self.opaque for a in n.args if a.symbols and a not in self.opaque}
        inputs -= {each for each in inputs if each.op == "symbol"}
        findings = [self.domain.finite(value) for value in self.nodes if value in inputs]
        for switch in self.nodes:
            if switch.op in COMPARISONS and switch.symbols and switch not in self.opaque:
                findings += [self.domain.nonnegative(side) for side in (-switch, switch - 1)]
        return (finding.witness for finding in findings if finding.witness)

    def _witness(
        self, points: np.ndarray, margins: Callable[[np.ndarray], np.ndarray]
    ) -> Point | None:
        """One of `points` that breaks the claim, with no more digits than it needs."""
        broken = points[margins(points) < 0] if len(points) else points
        if not len(broken):
            return None
        for digits in (*range(3, 18, 2), 17):
            rounded = np.array([[float(f"{x:.{digits}g}") for x in broken[0]]])
            point = self._allowed(rounded.clip(self.low, self.high))
            if margins(point)[0] < 0:
                break
        return dict(zip(self.keys, point[0].tolist(), strict=True))

    def _allowed(self, points: np.ndarray, side: Any = "left") -> np.ndarray:
        """With each discrete symbol raised to its next value, or from the right lowered to it."""
        points = points.copy()
        for k, key in enumerate(self.keys):
            # At a point all entries of an array are the same, also those that are read singly.
            if (owner := owner_of(key)[0]) != key and owner in self.value.symbols:
                points[:, k] = points[:, self.keys.index(owner)]
            if key in self.domain.values:
                values = np.sort(self.domain.values[key])
                places = np.searchsorted(values, points[:, k], side) - (side == "right")
                points[:, k] = values[places.clip(0, len(values) - 1)]
        return points

    def _can_split(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        is_discrete = np.array([key in self.domain.values for key in self.keys])
        is_wide = (high > np.nextafter(low, np.inf)) & (self._shares(low, high) > 1e-18)
        return np.where(is_discrete, high > low, is_wide)

    def _shares(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return np.nan_to_num((high / 2 - low / 2) / (self.high / 2 - self.low / 2))

    def _split(self, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Along the widest side among those that help most if they are shrunk to a point."""
        count, sides = low.shape
        own = np.eye(sides, dtype=bool)[:, None]
        middle = self._allowed(low + 0.382 * high - 0.382 * low)
        shrunk = (np.where(own, middle, end).reshape(-1, sides) for end in (low, high))
        slack = np.minimum(self._slack(*shrunk), 0).reshape(sides, count).T
        can_split = self._can_split(low, high)
        slack = np.where(can_split, slack, -np.inf)
        helps = can_split & (slack >= 1.1 * slack.max(axis=1, keepdims=True))
        side = np.where(helps, self._shares(low, high), -1).argmax(axis=1)
        steps = np.linspace(0, 1, _PARTS + 1)[:, None, None]
        edges = np.maximum.accumulate(((1 - steps) * low + steps * high).clip(low, high))
        is_cut = np.arange(sides) == side[:, None]
        starts = np.where(is_cut, edges[:-1], low).reshape(-1, sides)
        ends = np.where(is_cut, edges[1:], high).reshape(-1, sides)
        boxes = np.hstack([self._allowed(starts), self._allowed(ends, "right")])
        low, high = np.hsplit(np.unique(boxes, axis=0), 2)
        is_filled = (low <= high).all(axis=1)
        return low[is_filled], high[is_filled]


class _Nonnegative(_Search):
    def slack(self, enclosure: Rectangle) -> Any:
        return enclosure.real.low

    def margins(self, points: np.ndarray) -> np.ndarray:
        return self.at(points).real


class _Finite(_Search):
    def slack(self, enclosure: Rectangle) -> Any:
        return np.where(enclosure.is_regular & (abs(enclosure).high < np.inf), 0.0, -1.0)

    def margins(self, points: np.ndarray) -> np.ndarray:
        values = self.at(points)
        is_broken = ~np.isfinite(values)
        for k, key in enumerate(self.keys):
            if self._is_passed_through(key) and is_broken.any():
                side = np.arange(len(self.keys)) == k
                lasts = ~np.isfinite(self._beside(points, 8 * np.finfo(float).eps * side))
                is_broken &= lasts.any(axis=0) | (np.isinf(values) & (key == TIME))
        return np.where(is_broken, -1.0, 1 / (1 + abs(values)))

    def last_look(self, points: np.ndarray) -> np.ndarray:
        """A pole that lies between two floats shows in how the value grows towards it."""
        nudges = 1e-6 * np.diag(
            [key == TIME or not self._is_passed_through(key) for key in self.keys]
        )
        beside = np.array([np.fmax.reduce(abs(self._beside(points, n))) for n in nudges])
        is_pole = (abs(self.at(points)) > 1e3 * beside) & (beside > 0)
        return np.where(is_pole.any(axis=0), -1.0, 0.0)

    def _is_passed_through(self, key: Symbol) -> bool:
        """Whether an episode stays at no single value of it, except with probability 0."""
        is_weak = key.role == "outcome" and self.domain.ranges.get(key, (0, 0))[0] == -np.inf
        is_drawn = key.role in ("parameter", "draw") and key not in self.domain.values
        return is_weak or is_drawn or key == TIME

    def _beside(self, points: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """The values to either side; at an end of the range, twice on the inner side."""
        nudge = shares * self.high - shares * self.low
        below = np.where(points - nudge < self.low, points + nudge, points - nudge)
        above = np.where(points + nudge > self.high, points - nudge, points + nudge)
        return np.array([self.at(self._allowed(side)) for side in (below, above)])


def _most_promising(slack: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Marks the boxes with the worst bounds, those with the worst values, and some others."""
    if len(slack) <= _BEAM:
        return np.ones(len(slack), bool)
    chance = np.random.default_rng(len(slack)).random(len(slack))
    orders = [np.lexsort([chance, key])[: _BEAM // 3] for key in (slack, margins, chance)]
    return np.isin(np.arange(len(slack)), orders)
