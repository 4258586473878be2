"""Finding the best open-loop pulse of a task."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from types import SimpleNamespace
from typing import Any, cast

import jax
import numpy as np
from jax.typing import ArrayLike

from qenvs.definition.parameters import positive_count, real_number
from qenvs.definition.playback import PulseWarning, channels_of, clipping
from qenvs.envs.base import Environment, real_array, required
from qenvs.envs.chance import is_random
from qenvs.optimize.objective import RETURN, has_noise
from qenvs.optimize.optimum import (
    Interrupted,
    NoFiniteStart,
    Optimum,
    Start,
    cautions,
    judged,
    optimum_of,
)
from qenvs.optimize.problem import Problem, Search
from qenvs.optimize.region import ByChannel, Contradiction, Limits
from qenvs.optimize.shortest import Unreachable
from qenvs.optimize.shortest import shortest as least_duration
from qenvs.registration import make
from qenvs.robust.sweeps import Sweep, axes_of
from qenvs.support.suggest import suggestion
from qenvs.wrappers.remade import remade

__all__ = ["Interrupted", "NoFiniteStart", "Optimum", "Start", "optimize"]


def optimize(
    env: Environment | str,
    *,
    starts: int = 4,
    iterations: int | None = None,
    seed: int = 0,
    maximize: str = RETURN,
    robust: str | None = None,
    episodes: int = 64,
    initial: ArrayLike | None = None,
    radius: ByChannel | None = None,
    slew: ByChannel | None = None,
    zero_ends: bool = False,
    bandwidth: float | None = None,
    sweep: Sweep | None = None,
    shortest: float | None = None,
) -> Optimum:
    """Search for the best pulse within the limits, in float64 whatever JAX is set to.

    Args:
        env: An environment or a task's id. Its observation mode and shots play no part.
        iterations: The most that one start may take: by default 1000, 150 if `robust` against
            noise, and 300 if the task measures or draws.
        maximize: "return", or a key of the final `info`, which is then also the metric.
        robust: "mean", "cvar" or "worst" of that, over the noise or the `sweep`. By default the
            noise is left out.
        episodes: How many fixed draws of the noise a robust search uses. If the task measures or
            draws, each gradient plays this many new episodes, and pulses are compared on 8 times
            as many.
        initial: Actions of shape (horizon, action_dim) that replace the first random start.
        radius: `{("a", "b"): R}` keeps √(a² + b²) ≤ R in every step.
        slew: `{"a": S}` keeps neighbouring samples of a within S × dt.
        zero_ends: Make the first and the last samples 0.
        bandwidth: The highest frequency in the samples' discrete Fourier transform, in cycles per
            unit time.
        sweep: `{"name": (low, high, count)}`, a grid as for `qenvs.robust.sweep`, which takes the
            place of the noise. This, `radius` and `slew` also take the command's texts.
        shortest: Change dt to the least, within 0.2%, at which the metric reaches this value.

    Raises:
        ValueError: Also if the limits contradict each other, or `shortest` is not reached.
    """
    env = make(env) if isinstance(env, str) else required(env)
    axes = axes_of(sweep or {})
    robust = "mean" if axes and robust is None else robust
    _check(env, seed, robust, bool(axes))
    if iterations is None:  # by their cost
        iterations = 300 if is_random(env) else 150 if robust and not axes else 1000
    if shortest is not None and maximize == RETURN:
        maximize = env.performance_metric or RETURN
    counts = {"episodes": episodes, "starts": starts, "iterations": iterations}
    problem = Problem(
        maximize,
        robust,
        seed=int(seed),
        limits=Limits.of(radius or {}, slew or {}, zero_ends, bandwidth),
        sweep=axes,
        **{name: positive_count(count, name) for name, count in counts.items()},
    )
    with jax.enable_x64(True):
        _require_known(env.unobserved(noise=False), maximize)
        searches = [Search(env, problem)] if shortest is None else []
        given, clipped = _first_start(env, initial)
        try:
            if shortest is None:
                (search := searches[0]).run(given, range(len(given), problem.starts))
            else:
                search = _shortest(env, problem, real_number(shortest, "shortest"), given, searches)
            best = judged(optimum_of(search, shortest), search)
            notes = cautions(best)
        except KeyboardInterrupt:
            reached = [each for each in searches if shortest is not None and each.value >= shortest]
            found = reached[-1:] or [each for each in searches if each.best][-1:]
            if not found:
                raise
            raise Interrupted(optimum_of(found[0], shortest)) from None
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return replace(best, warnings=tuple(str(note) for note in (clipped, *notes) if note))


def _check(env: Environment, seed: Any, robust: Any, is_swept: bool) -> None:
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise ValueError(f"seed must be a whole number from 0 to 2^32 - 1, not {seed!r}.")
    if robust not in (None, "mean", "cvar", "worst"):
        raise ValueError(f'robust must be "mean", "cvar", "worst" or None, not {robust!r}.')
    if robust and not (is_swept or has_noise(env) or is_random(env)):
        raise ValueError(
            "There is no noise to be robust against. Give the spec a `noise` section and leave it "
            "on, wrap the environment in ParameterRandomization or ControlErrors, or give a sweep."
        )
    if is_swept and is_random(env):
        raise ValueError("A sweep needs a task that neither measures nor draws.")
    if robust == "worst" and env.outcome_names:
        raise ValueError('The worst record jumps as the pulse moves. Use robust="cvar".')
    if not np.isfinite([env.action_low, env.action_high]).all():
        raise ValueError("Every channel needs finite limits.")


def _require_known(env: Environment, maximize: str) -> None:
    known = [RETURN, *jax.eval_shape(lambda key: env.info(env.reset(key)[0]), jax.random.key(0))]
    if maximize not in known:
        hint = suggestion(maximize, known, "The choices are")
        raise ValueError(f"There is no {maximize!r} to maximise. {hint}")


def _first_start(env: Environment, initial: Any) -> tuple[list[np.ndarray], str | None]:
    if initial is None:
        return [], None
    given = np.array(real_array(initial, (env.horizon, env.action_dim), "The initial pulse"))
    if not np.isfinite(given).all():
        raise ValueError("Every sample of the initial pulse must be finite.")
    if clipped := clipping("The initial pulse", given, channels_of(env)):
        warnings.warn(clipped, PulseWarning, stacklevel=3)
    return [given], clipped


def _shortest(
    env: Any, problem: Problem, goal: float, given: list[np.ndarray], searches: list[Search]
) -> Search:
    """Each search joins `searches` as it begins."""
    if is_random(env):
        raise ValueError("shortest needs an exact value, and this task measures or draws.")
    if problem.maximize == "fidelity" and goal > 1:
        raise Unreachable(f"No fidelity is above 1, so {goal:g} cannot be reached.")

    def attempt(dt: float, earlier: Sequence[Any]) -> Any:
        try:
            search = Search(remade(env.unobserved(noise=True), dt=dt), problem)
        except Contradiction:
            if not searches:
                raise
            return SimpleNamespace(dt=dt, value=math.nan, best=None)
        searches.append(search)
        # A pulse may keep its shape, as a phase does, or its area.
        known = [(each.best.actions, each.dt / dt) for each in earlier if each.best]
        warm = [actions for actions, _ in known] + [a * ratio for a, ratio in known[:1]]
        search.run([*warm, *given], range(len(given), problem.starts), goal)
        return search

    return cast(Search, least_duration(attempt, getattr(env, "dt", 1.0), goal, problem.maximize))
