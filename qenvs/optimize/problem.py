"""What a search is asked for, and its climbs on one environment."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from qenvs import keys
from qenvs.envs.base import Environment
from qenvs.envs.chance import is_random
from qenvs.envs.differentiability import omitted_term
from qenvs.optimize.differences import DifferencedLandscape, PerturbedLandscape
from qenvs.optimize.limited import LimitedClimb
from qenvs.optimize.objective import Landscape, has_noise
from qenvs.optimize.region import Limits, Region
from qenvs.optimize.sampled import FIXED, SampledClimb, SampledLandscape
from qenvs.optimize.search import Climb, allowed, random_start
from qenvs.robust.sweeps import Axis, Grid
from qenvs.support.progress import progress
from qenvs.support.threads import one_thread

FIXED_KEYS, FRESH_KEYS, GRADIENT_KEYS, NOMINAL_KEYS = range(4)  # branches of the seed's key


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

    def key(self, branch: int) -> Any:
        return jax.random.fold_in(jax.random.key(self.seed), branch)


class Search:
    """`climbs` grows as it runs, so it may be cut short."""

    def __init__(self, env: Environment, problem: Problem) -> None:
        self.problem, self.nominal = problem, env.unobserved(noise=False)
        is_noisy = problem.robust and not problem.sweep
        self.played = env.unobserved(noise=True) if is_noisy else self.nominal
        self.region = Region(env, problem.limits) if problem.limits else None
        self.dt: float = getattr(env, "dt", 1.0)
        self.climbs: list[Climb] = []
        self.omitted_term = omitted_term(self.played, quantity=problem.maximize)

    @property
    def best(self) -> Climb | None:
        finite = (climb for climb in self.climbs if not math.isnan(climb.value))
        return max(finite, key=lambda climb: climb.value, default=None)

    @property
    def value(self) -> float:
        return self.best.value if self.best else math.nan

    def allowed(self, actions: np.ndarray) -> np.ndarray:
        actions = allowed(self.played, actions)
        return self.region.nearest(actions) if self.region else actions

    def run(self, given: Sequence[np.ndarray], starts: range, enough: float = math.inf) -> None:
        """From the `given` pulses and then the random `starts`, until a value is `enough`."""
        problem, climb_from = self.problem, self._climber()
        pulses = [*given, *(random_start(self.played, problem.seed, number) for number in starts)]
        what = "Optimising" if math.isinf(enough) else f"Trying dt = {self.dt:.6g}"
        with one_thread(), progress(what, len(pulses) * problem.iterations) as advance:
            for number, pulse in enumerate(pulses):
                self.climbs.append(
                    climb_from(number, self.allowed(pulse), problem.iterations, advance)
                )
                self.climbs[-1].run(enough)
                if self.value >= enough:
                    return

    def _climber(self) -> Callable[..., Climb]:
        """Makes the climb of a start, from its number and the rest of `Climb`'s arguments."""
        env, problem, region = self.played, self.problem, self.region
        # On fixed draws of the noise a threshold would be a staircase, so those are sampled too.
        is_stepped = self.omitted_term and has_noise(env)
        is_sampled = (is_random(env) or bool(is_stepped)) and problem.robust != "worst"
        count = problem.episodes * (FIXED if is_sampled else 1)
        numbers = np.arange(count if is_sampled or problem.robust else 1, dtype=np.uint32)
        fixed = jax.vmap(keys.episode_key, (None, 0))(problem.key(FIXED_KEYS), numbers)
        if is_sampled:
            kind = PerturbedLandscape if self.omitted_term else SampledLandscape
            sampled = kind(env, problem.maximize, fixed, problem.robust, problem.episodes)
            own = {"key": problem.key(GRADIENT_KEYS), "region": region}
            return lambda number, *start: SampledClimb(sampled, *start, number=number, **own)
        grid = Grid(env, problem.sweep, problem.maximize) if problem.sweep else None
        landscape = DifferencedLandscape if self.omitted_term else Landscape
        exact = landscape(env, problem.maximize, fixed, problem.robust, grid)
        if region:
            return lambda _, *start: LimitedClimb(exact, *start, region=region)
        return lambda _, *start: Climb(exact, *start)
