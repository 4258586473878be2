"""A search on one environment: its starts, and the ascent that suits the task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.envs.base import Environment
from qenvs.envs.chance import has_noise, is_random
from qenvs.envs.differentiability import omitted_term
from qenvs.optimize import gradients
from qenvs.optimize.ascent import Adam, Ascent, Grape
from qenvs.optimize.merit import Merit, episodes_fitting
from qenvs.optimize.region import Box, Limits, Region
from qenvs.robust.sweeps import Axis, Grid
from qenvs.support.progress import progress
from qenvs.support.threads import one_thread

FIXED_KEYS, FRESH_KEYS, GRADIENT_KEYS, NOMINAL_KEYS = range(4)  # branches of the seed's key
_COMPARED = 16  # episodes on which pulses are compared, for each one of a gradient
_MODES = 6  # of a smooth start
# For successive starts, as shares of half a channel's range: their size, and Adam's first step.
_STRENGTHS, _RATES = (0.3, 0.1, 0.6, 0.03), (0.1, 0.03, 0.1, 0.02)


@dataclass(frozen=True)
class Problem:
    """The checked options of `optimize`."""

    maximize: str
    robust: str | None
    episodes: int
    starts: int
    iterations: int
    seed: int
    limits: Limits
    sweep: dict[str, Axis]
    goal: float | None  # a value at which a search stops

    def key(self, branch: int) -> Array:
        return jax.random.fold_in(jax.random.key(self.seed), branch)


class PulseSearch:
    """`ascents` grows as it runs, so it may be cut short."""

    def __init__(self, env: Environment, problem: Problem) -> None:
        self.problem, self.nominal = problem, env.unobserved(noise=False)
        is_noisy = problem.robust and not problem.sweep
        self.played = env.unobserved(noise=True) if is_noisy else self.nominal
        self.region = Region(env, problem.limits) if problem.limits.as_options() else Box(env)
        self.dt: float = getattr(env, "dt", 1.0)
        self.ascents: list[Ascent] = []
        self.omitted_term = omitted_term(self.played, quantity=problem.maximize)

    @property
    def best(self) -> Ascent | None:
        finite = (ascent for ascent in self.ascents if not math.isnan(ascent.value))
        return max(finite, key=lambda ascent: ascent.value, default=None)

    @property
    def value(self) -> float:
        return self.best.value if self.best else math.nan

    def run(self, given: Sequence[np.ndarray], starts: range) -> None:
        """Ascends from the `given` pulses, then from the random `starts`, until the goal is met."""
        env, problem, is_refused = self.played, self.problem, bool(self.omitted_term)
        # On fixed draws of the noise a threshold would be a staircase, so those are sampled too.
        is_sampled = problem.robust != "worst" and (is_random(env) or is_refused and has_noise(env))
        if is_sampled:
            whole = self._merit(_COMPARED * problem.episodes, None)
            merit, held_out = (replace(whole, keys=whole.keys[half::2]) for half in (0, 1))
            estimate = gradients.evolution_strategy if is_refused else gradients.score_function
            estimator, key = estimate(merit, problem.episodes), problem.key(GRADIENT_KEYS)
        else:
            grid = Grid(env, problem.sweep, problem.maximize) if problem.sweep else None
            merit = self._merit(problem.episodes if problem.robust else 1, grid)
            exact = gradients.central_differences if is_refused else gradients.backpropagation
            gradient = exact(merit)
        pulses = [*given, *(random_start(env, problem.seed, number) for number in starts)]
        enough = math.inf if problem.goal is None else problem.goal
        what = "Optimising" if problem.goal is None else f"Trying dt = {self.dt:.6g}"
        with one_thread(), progress(what, len(pulses) * problem.iterations) as advance:
            for number, pulse in enumerate(pulses):
                start, rate = self.region.nearest(pulse), _RATES[number % len(_RATES)]
                common = merit, self.region, start, problem.iterations, enough, advance
                if is_sampled:
                    self.ascents.append(Adam(*common, estimator, key, rate, held_out))
                else:
                    self.ascents.append(Grape(*common, gradient))
                self.ascents[-1].run()
                if self.value >= enough:
                    return

    def _merit(self, episodes: int, grid: Grid | None) -> Merit:
        problem, numbers = self.problem, np.arange(episodes, dtype=np.uint32)
        fixed = jax.vmap(keys.episode_key, (None, 0))(problem.key(FIXED_KEYS), numbers)
        fitting = episodes_fitting(self.played, problem.maximize, fixed[0])
        return Merit(self.played, fixed, grid, problem.maximize, problem.robust, fitting)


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
    return actions
