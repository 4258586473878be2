"""`optimize`: the checks of its arguments, and its searches."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jax.typing import ArrayLike

from qenvs.definition.parameters import positive_count, real_number
from qenvs.definition.playback import PulseWarning, channels_of, clipping
from qenvs.envs.base import RETURN, Environment, real_array, required
from qenvs.envs.chance import has_noise, has_tails, is_random
from qenvs.optimize.optimum import Optimum, cautions, judged, optimum_of
from qenvs.optimize.region import ByChannel, Contradiction, Limits
from qenvs.optimize.search import Problem, PulseSearch
from qenvs.optimize.shortest import Unreachable, least_step
from qenvs.registration import make
from qenvs.robust.sweeps import Sweep, axes_of
from qenvs.support.long_work import Interrupted, checked_seed
from qenvs.support.suggest import suggestion
from qenvs.wrappers.remade import remade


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
    if iterations is None:  # by their cost
        iterations = 300 if is_random(env) else 150 if robust and not axes else 1000
    if shortest is not None and maximize == RETURN:
        maximize = env.performance_metric or RETURN
    counts = {"episodes": episodes, "starts": starts, "iterations": iterations}
    problem = Problem(
        maximize,
        robust,
        seed=checked_seed(seed),
        limits=Limits.of(radius or {}, slew or {}, zero_ends, bandwidth),
        sweep=axes,
        goal=None if shortest is None else real_number(shortest, "shortest"),
        **{name: positive_count(count, name) for name, count in counts.items()},
    )
    with jax.enable_x64(True):
        _check(env, problem)
        given, clipped = _first_start(env, initial)
        searches: list[PulseSearch] = []  # each joins as it begins, so that Ctrl-C loses nothing
        try:
            if problem.goal is None:
                searches.append(search := PulseSearch(env, problem))
                search.run(given, range(len(given), problem.starts))
            else:
                search = _shortest(env, problem, problem.goal, given, searches)
            best = judged(optimum_of(search), search)
            notes = cautions(best)
        except KeyboardInterrupt:
            found = [each for each in searches if each.best]
            reached = [each for each in found if shortest is not None and each.value >= shortest]
            if not found:
                raise
            raise Interrupted(optimum_of((reached or found)[-1])) from None
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return replace(best, warnings=tuple(str(note) for note in (clipped, *notes) if note))


def _check(env: Environment, problem: Problem) -> None:
    robust, is_swept, maximize = problem.robust, bool(problem.sweep), problem.maximize
    if robust not in (None, "mean", "cvar", "worst"):
        raise ValueError(f'robust must be "mean", "cvar", "worst" or None, not {robust!r}.')
    if robust and not (is_swept or has_noise(env) or is_random(env)):
        raise ValueError(
            "There is no noise to be robust against. Give the spec a `noise` section and leave it "
            "on, wrap the environment in ParameterRandomization or ControlErrors, or give a sweep."
        )
    if is_swept and is_random(env):
        raise ValueError("A sweep needs a task that neither measures nor draws.")
    if robust in ("cvar", "worst") and not has_tails(env):
        raise ValueError(
            f'robust="{robust}" would depend on how trajectories are sampled. Aim at the mean, or '
            "make the task with trajectories=False."
        )
    if robust == "worst" and env.outcome_names:
        raise ValueError('The worst record jumps as the pulse moves. Use robust="cvar".')
    if not np.isfinite([env.action_low, env.action_high]).all():
        raise ValueError("Every channel needs finite limits.")
    exact = env.unobserved(noise=False)
    known = [RETURN, *jax.eval_shape(lambda key: exact.info(exact.reset(key)[0]), problem.key(0))]
    if maximize not in known:
        hint = suggestion(maximize, known, "The choices are")
        raise ValueError(f"There is no {maximize!r} to maximise. {hint}")


def _first_start(
    env: Environment, initial: ArrayLike | None
) -> tuple[list[np.ndarray], str | None]:
    if initial is None:
        return [], None
    given = np.array(real_array(initial, (env.horizon, env.action_dim), "The initial pulse"))
    if not np.isfinite(given).all():
        raise ValueError("Every sample of the initial pulse must be finite.")
    if clipped := clipping("The initial pulse", given, channels_of(env)):
        warnings.warn(clipped, PulseWarning, stacklevel=3)
    return [given], clipped


def _shortest(
    env: Environment,
    problem: Problem,
    goal: float,
    given: list[np.ndarray],
    searches: list[PulseSearch],
) -> PulseSearch:
    if is_random(env):
        raise ValueError("shortest needs an exact value, and this task measures or draws.")
    if problem.maximize == "fidelity" and goal > 1:
        raise Unreachable(f"No fidelity is above 1, so {goal:g} cannot be reached.")
    latest: dict[float, PulseSearch] = {}  # by step length

    def attempt(dt: float, earlier: Sequence[float]) -> float:
        # A pulse may keep its shape, as a phase does, or its area.
        known = [(b.actions, t / dt) for t in earlier if t in latest and (b := latest[t].best)]
        warm = [actions for actions, _ in known] + [a * ratio for a, ratio in known[:1]]
        try:
            search = latest[dt] = PulseSearch(remade(env.unobserved(noise=True), dt=dt), problem)
        except Contradiction:
            if not searches:
                raise
            return math.nan
        searches.append(search)
        search.run([*warm, *given], range(len(given), problem.starts))
        return search.value

    return latest[least_step(attempt, getattr(env, "dt", 1.0), goal, problem.maximize)]
