"""The ascent from one start: a gradient moves continuous channels, single changes discrete ones."""

import abc
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import jax
import numpy as np
from jax import Array
from scipy.optimize import Bounds, minimize

from qenvs.optimize.gradients import Estimator, Gradient
from qenvs.optimize.merit import Merit
from qenvs.optimize.region import Box, Region

_ROUNDING = 1e-15
_SOFTNESS = (10, 0.3, 0.05, 0.005, 0.0005)  # of a soft minimum's stages, in spreads of the values
_LBFGSB = {"maxcor": 30, "ftol": _ROUNDING, "gtol": 1e-14, "maxls": 30}
_MEMORY, _SQUARE_MEMORY = 0.8, 0.99  # of Adam
_PATIENCE = 10  # gradients of 0, after which a start is flat


class _Enough(Exception):
    pass


@dataclass(eq=False)
class Ascent(abc.ABC):
    """`actions` and `value` are always the best so far, so an ascent may be cut short."""

    merit: Merit
    region: Box
    actions: np.ndarray
    limit: int  # of the iterations
    enough: float  # a value at which it stops
    advance: Callable[[int], None]  # the progress bar

    def __post_init__(self) -> None:
        self.value, self.iterations = math.nan, 0
        self.met_nan = self.has_moved = self.is_finished = False

    @property
    def status(self) -> str:
        if not self.is_finished:
            return "interrupted"
        if self.met_nan:
            return "NaN" if math.isnan(self.value) else "met NaN"
        if self.iterations >= self.limit:
            return "iteration limit"
        return "converged" if self.has_moved else "flat"

    def run(self) -> None:
        with contextlib.suppress(_Enough):
            if not self.region.continuous:
                self._offer(self.actions, self.merit.values(self.actions[None])[0])
            while self.iterations < self.limit:
                if self.region.continuous:
                    self._follow_gradient()
                if not self._change_discrete():
                    break
        self.is_finished = True
        self.advance(self.limit - self.iterations)

    @abc.abstractmethod
    def _follow_gradient(self) -> None: ...

    def _offer(self, actions: np.ndarray, value: float) -> None:
        if not math.isfinite(value):
            self.met_nan = True
        elif not value <= self.value:
            self.has_moved |= not math.isnan(self.value)
            self.actions, self.value = actions, float(value)

    def _count(self, *_: object) -> None:
        self.iterations += 1
        self.advance(1)
        if self.value >= self.enough:
            self.has_moved = True
            raise _Enough

    def _has_gained(self, before: float) -> bool:
        return not (math.isnan(self.value) or self.value <= before + _ROUNDING * abs(before))

    def _change_discrete(self) -> bool:
        """Takes the best neighbour for as long as it is better, and says whether any was."""
        first = self.iterations
        while self.region.discrete and self.iterations < self.limit:
            before, neighbours = self.value, self._neighbours(self.actions)
            while batch := list(itertools.islice(neighbours, self.merit.batch_size)):
                for pair in zip(batch, self.merit.values(np.array(batch)), strict=True):
                    self._offer(*pair)
            if not self._has_gained(before):
                break
            self._count()
        return self.iterations > first

    def _neighbours(self, actions: np.ndarray) -> Iterator[np.ndarray]:
        """One sample changed, or exchanged with the next: a finer move, which keeps the area."""
        for channel, step in itertools.product(self.region.discrete, range(len(actions))):
            here = actions[step, channel]
            moves = [[value] for value in self.region.discrete[channel] if value != here]
            if step + 1 < len(actions) and actions[step + 1, channel] != here:
                moves.append([actions[step + 1, channel], here])
            for move in moves:
                changed = actions.copy()
                changed[step : step + len(move), channel] = move
                yield changed


@dataclass(eq=False)
class Grape(Ascent):
    """GRAPE with a quasi-Newton method: L-BFGS-B in a box, SLSQP within an instrument's limits."""

    gradient: Gradient
    softness: float = 1.0

    def _follow_gradient(self) -> None:
        if self.merit.robust != "worst":
            return self._ascend(self.limit)
        for stage, share in enumerate(_SOFTNESS):
            spread = float(self.gradient(self.actions, self.softness)[0][1][1])
            self.softness = max(share * spread, 1e-300) if math.isfinite(spread) else 1.0
            if iterations := (self.limit - self.iterations) // (len(_SOFTNESS) - stage):
                self._ascend(self.iterations + iterations)

    def _ascend(self, until: int) -> None:
        if not isinstance(self.region, Region):
            return self._minimize(until - self.iterations)
        # SLSQP gives up when its model of the curvature has gone bad, and a new one often helps.
        while self.iterations < until:
            before = self.value
            self._measure(self.actions)
            self._minimize(until - self.iterations)
            if not self._has_gained(before):
                return

    def _measure(self, actions: np.ndarray) -> tuple[float, np.ndarray] | None:
        """The smoothed value and its gradient in the region's coordinates, if they are finite."""
        (smooth, (value, _)), gradient = self.gradient(actions, self.softness)
        value, gradient = float(value), self.region.pulled_back(np.asarray(gradient))
        if self.region.holds(actions):
            self._offer(actions, value)
        if math.isfinite(value) and np.isfinite(gradient).all():
            return float(smooth), gradient
        self.met_nan = True
        return None

    def _minimize(self, iterations: int) -> None:
        region, start = self.region, self.actions
        z = region.coordinates(start)
        if (first := self._measure(region.samples(z, start))) is None or not first[1].any():
            return
        # The first step is the gradient itself. This makes it short, whatever the reward's unit.
        scale = 10 * abs(first[1]).max()

        def loss(z: np.ndarray, origin: float = 0.0) -> tuple[float, np.ndarray]:
            # Where there is no number, a value worse than the start turns the line search back.
            found = self._measure(region.samples(z, start))
            value, gradient = found or (first[0] - scale, np.zeros_like(z))
            return (origin - value) / scale, -gradient / scale

        if not isinstance(region, Region):
            options = _LBFGSB | {"maxiter": iterations, "maxfun": 100 * iterations}
            minimize(
                loss, z, jac=True, method="L-BFGS-B", bounds=Bounds(-1, 1), options=options,
                callback=self._count,
            )  # fmt: skip
            return

        def finish_iteration(z: np.ndarray) -> None:
            # A step along the tangent of a radius ends just outside it.
            if not region.holds(region.samples(z, start)):
                self._measure(region.drawn_in(z, start))
            self._count()

        minimize(
            loss, z, args=(first[0],), jac=True, method="SLSQP", constraints=region.constraints,
            options={"maxiter": iterations, "ftol": _ROUNDING * max(1, abs(first[0]) / scale)},
            callback=finish_iteration,
        )  # fmt: skip


@dataclass(eq=False)
class Adam(Ascent):
    """Adam with a step that falls to 0, since a line search would chase the jumps of a sample.

    It is written out because Optax is only an extra, which `optimize` must work without.
    """

    estimator: Estimator
    key: Array
    rate: float  # the first step, as a share of half a channel's range
    held_out: Merit  # on other episodes

    def run(self) -> None:
        super().run()
        # Its choices fit the episodes that they were made on, so starts compete on others.
        self.value = math.nan
        self._offer(self.actions, self.held_out.value(self.actions))

    def _follow_gradient(self) -> None:
        actions, channels = self.actions, self.region.continuous
        self._offer(actions, self.merit.value(actions))
        left = self.limit - self.iterations
        steps = -(-left // 2) if self.region.discrete else left
        mean, square = np.zeros((2, len(actions), len(channels)))
        try:
            for step in range(1, steps + 1):
                key = jax.random.fold_in(self.key, self.iterations)
                gradient = self.estimator(actions, key, step / steps)[:, channels]
                if not np.isfinite(gradient).all():
                    self.met_nan = True
                    break
                mean += (1 - _MEMORY) * (gradient - mean)
                square += (1 - _SQUARE_MEMORY) * (gradient**2 - square)
                if step >= _PATIENCE and not square.any():
                    break
                size = np.sqrt(square / (1 - _SQUARE_MEMORY**step))
                move = np.zeros_like(actions)
                move[:, channels] = mean / (1 - _MEMORY**step) / np.where(size > 0, size, 1)
                rate = self.rate * (1 - (step - 1) / steps) ** 2
                actions = self.region.nearest(actions + rate * self.region.half_ranges * move)
                self._count()
        finally:  # Ctrl-C keeps the way so far
            self._offer(actions, self.merit.value(actions))
