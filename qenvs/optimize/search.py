"""The climb from one start: L-BFGS-B on continuous channels, single changes on discrete ones."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.optimize import Bounds, minimize

from qenvs.envs.base import Environment
from qenvs.envs.chance import is_random
from qenvs.optimize.objective import Landscape

_MODES = 6  # of a smooth start
_STRENGTHS = (0.3, 0.1, 0.6, 0.03)  # of successive starts, as a share of a channel's half range
_ROUNDING = 1e-15
_SOFTNESS = (10, 0.3, 0.05, 0.005, 0.0005)  # of the stages of a climb on the worst value
_LBFGSB = {"maxcor": 30, "ftol": _ROUNDING, "gtol": 1e-14, "maxls": 30}


def random_start(env: Environment, seed: int, number: int) -> np.ndarray:
    """A few slow cosines about the middle of each range; rough pulses end in worse optima."""
    rng = np.random.default_rng([seed, number])
    times = (np.arange(env.horizon) + 0.5) / env.horizon
    modes = np.cos(np.pi * np.outer(times, np.arange(_MODES)))
    shape = modes @ rng.normal(size=(_MODES, env.action_dim))
    if is_random(env) and number % 2:  # a noisy gradient cannot undo a change of sign
        shape[:] = shape[0]
    shape *= _STRENGTHS[number % len(_STRENGTHS)] / np.sqrt(np.mean(shape**2, axis=0))
    low, high = env.action_low, env.action_high
    actions = (low + high) / 2 + (high - low) / 2 * shape
    for channel, values in enumerate(env.action_values):
        if values is not None:
            actions[:, channel] = rng.choice(values, env.horizon)
    return allowed(env, actions)


def allowed(env: Environment, actions: np.ndarray) -> np.ndarray:
    """The nearest pulse that the environment would take as it is."""
    actions = np.clip(actions, env.action_low, env.action_high)
    for channel, values in enumerate(env.action_values):
        if values is not None:
            distances = abs(np.subtract.outer(actions[:, channel], values))
            actions[:, channel] = np.take(values, distances.argmin(axis=1))
    return actions


class _Enough(Exception):
    pass


class Climb:
    """`actions` and `value` are always the best so far, so a climb may be cut short."""

    def __init__(
        self, landscape: Landscape, start: np.ndarray, limit: int, advance: Callable[[int], None]
    ) -> None:
        self.landscape, self.env = landscape, landscape.env
        self.limit, self.advance = limit, advance
        self.actions, self.value, self.iterations = start, math.nan, 0
        self._enough = math.inf
        self.met_nan = self.has_moved = self.is_finished = False
        is_discrete = np.array([values is not None for values in self.env.action_values])
        can_vary = self.env.action_low < self.env.action_high
        self.smooth = np.flatnonzero(can_vary & ~is_discrete)
        self.discrete = np.flatnonzero(can_vary & is_discrete)

    @property
    def status(self) -> str:
        if not self.is_finished:
            return "interrupted"
        if self.met_nan:
            return "NaN" if math.isnan(self.value) else "met NaN"
        if self.iterations >= self.limit:
            return "iteration limit"
        return "converged" if self.has_moved else "flat"

    def run(self, enough: float = math.inf) -> None:
        self._enough = enough
        with contextlib.suppress(_Enough):
            if not len(self.smooth):
                self._offer(self.actions, self.landscape.values(self.actions[None])[0])
            while self.iterations < self.limit:
                if len(self.smooth):
                    self._follow_gradient()
                if not self._change_discrete():
                    break
        self.is_finished = True
        self.advance(self.limit - self.iterations)

    def _offer(self, actions: np.ndarray, value: float) -> None:
        if not math.isfinite(value):
            self.met_nan = True
        elif not value <= self.value:
            self.has_moved |= not math.isnan(self.value)
            self.actions, self.value = actions, float(value)

    def _count(self, *_: object) -> None:
        self.iterations += 1
        self.advance(1)
        if self.value >= self._enough:
            self.has_moved = True
            raise _Enough

    def _follow_gradient(self) -> None:
        if not self.landscape.is_soft:
            return self._ascend(self.limit)
        for stage, share in enumerate(_SOFTNESS):
            self.landscape.soften(self.actions, share)
            left = self.limit - self.iterations
            if iterations := left // (len(_SOFTNESS) - stage):
                self._ascend(self.iterations + iterations)

    def _ascend(self, until: int) -> None:
        low, high = self.env.action_low[self.smooth], self.env.action_high[self.smooth]
        middle, half, start = (low + high) / 2, (high - low) / 2, self.actions

        def measure(x: np.ndarray) -> tuple[float, np.ndarray] | None:
            actions = start.copy()
            actions[:, self.smooth] = np.clip(middle + half * x.reshape(-1, len(half)), low, high)
            value, smooth, gradient = self.landscape.value_and_gradient(actions)
            gradient = (gradient[:, self.smooth] * half).ravel()
            self._offer(actions, value)
            if math.isfinite(value) and np.isfinite(gradient).all():
                return smooth, gradient
            self.met_nan = True
            return None

        x = ((start[:, self.smooth] - middle) / half).ravel()
        if (first := measure(x)) is None or not first[1].any():
            return
        # The first step is the gradient itself. This makes it short, whatever the reward's unit.
        scale = 10 * abs(first[1]).max()

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            # Where there is no number, a value worse than the start turns the line search back.
            value, gradient = measure(x) or (first[0] - scale, np.zeros_like(x))
            return -value / scale, -gradient / scale

        left = until - self.iterations
        options = _LBFGSB | {"maxiter": left, "maxfun": 100 * left}
        minimize(
            loss, x, jac=True, method="L-BFGS-B", bounds=Bounds(-1, 1), options=options,
            callback=self._count,
        )  # fmt: skip

    def _change_discrete(self) -> bool:
        """Takes the best neighbour for as long as it is better; whether any was."""
        before = self.iterations
        while len(self.discrete) and self.iterations < self.limit:
            value, neighbours = self.value, self._neighbours(self.actions)
            while batch := list(itertools.islice(neighbours, self.landscape.batch_size)):
                for pair in zip(batch, self.landscape.values(np.array(batch)), strict=True):
                    self._offer(*pair)
            if math.isnan(self.value) or self.value <= value + _ROUNDING * abs(value):
                break
            self._count()
        return self.iterations > before

    def _neighbours(self, actions: np.ndarray) -> Iterator[np.ndarray]:
        """One sample changed, or exchanged with the next: a finer move, which keeps the area."""
        for channel, step in itertools.product(self.discrete, range(len(actions))):
            here = actions[step, channel]
            moves = [[value] for value in self.env.action_values[channel] or () if value != here]
            if step + 1 < len(actions) and actions[step + 1, channel] != here:
                moves.append([actions[step + 1, channel], here])
            for move in moves:
                changed = actions.copy()
                changed[step : step + len(move), channel] = move
                yield changed
