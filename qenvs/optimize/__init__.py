"""Finding the best open-loop pulse of a task."""

import json
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from types import MappingProxyType, SimpleNamespace
from typing import Any, cast

import jax
import numpy as np
from jax.typing import ArrayLike

from qenvs.cutoffs import CutoffWarning, cutoff_warning
from qenvs.definition.parameters import positive_count, real_number
from qenvs.definition.playback import PulseWarning, channels_of, clipping
from qenvs.definition.units import channel_units
from qenvs.envs.base import Environment, real_array, required
from qenvs.envs.chance import is_random
from qenvs.optimize.objective import RETURN, has_noise
from qenvs.optimize.problem import FRESH_KEYS, NOMINAL_KEYS, Problem, Search
from qenvs.optimize.region import ByChannel, Contradiction, Limits
from qenvs.optimize.shortest import Unreachable
from qenvs.optimize.shortest import shortest as least_duration
from qenvs.pulses import Pulse
from qenvs.registration import make, registry
from qenvs.robust import CVAR_INTERVAL_FROM, Evaluation, bootstrap, evaluate
from qenvs.robust.means import STEPS, final_means
from qenvs.robust.sweeps import CONTROL_ERRORS, Sweep, Swept, axes_of
from qenvs.robust.sweeps import sweep as sweep_of
from qenvs.support import limits
from qenvs.support.mean import Mean
from qenvs.support.suggest import suggestion
from qenvs.wrappers.remade import remade

__all__ = ["Interrupted", "NoFiniteStart", "Optimum", "Start", "optimize"]

_FINER = 4  # times as many intervals as a sweep has, on which its result is judged


@dataclass(frozen=True)
class Start:
    """How one start ended. `status` is "converged", "iteration limit", "flat" (nothing nearby
    was better), "met NaN" (on the way), "NaN" (it has no value) or "interrupted"."""

    value: float
    iterations: int
    status: str


@dataclass(frozen=True, eq=False)
class Optimum:
    """The best pulse found. `value` is what was maximised, the largest of `values`.

    `nominal_return` and `info` are from an episode without noise. After a robust search,
    `fresh_value` is the same statistic as `value` on episodes that the search never saw, and
    `evaluation` describes the metric on those.

    A task that measures or draws always has those two. Its `value` is the best of noisy means, so
    it flatters the pulse. Its `nominal_return` and `info` are means over other fresh episodes, and
    `errors` holds their standard errors, with the key "return" for the first. `fresh_error` is
    that of `fresh_value`, if it is a mean.

    After a sweep, `swept` has the metric on a grid that is four times as fine. After a search for
    the shortest pulse, its step length is `pulse.dt_ns`.
    """

    actions: np.ndarray = field(repr=False)
    pulse: Pulse = field(repr=False)
    maximize: str
    robust: str | None
    value: float
    starts: tuple[Start, ...] = field(repr=False)
    metric: str | None
    nominal_return: float
    info: Mapping[str, float] = field(repr=False)
    fresh_value: float | None = None
    evaluation: Evaluation | None = field(default=None, repr=False)
    warnings: tuple[str, ...] = ()
    fresh_error: float | None = None
    errors: Mapping[str, float] = field(default_factory=dict, repr=False)
    swept: Swept | None = field(default=None, repr=False)

    @property
    def values(self) -> np.ndarray:
        return np.array([start.value for start in self.starts])

    @property
    def metric_value(self) -> float | None:
        if self.metric is None:
            return None
        return {RETURN: self.nominal_return, **self.info}[self.metric]


class NoFiniteStart(ArithmeticError):
    """Every start gave NaN or an infinity."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended the search; `best` is what it had found."""

    def __init__(self, best: Optimum) -> None:
        super().__init__()
        self.best = best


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
            best = _judged(_best(search, shortest), search)
            notes = _cautions(best, search.nominal)
        except KeyboardInterrupt:
            reached = [each for each in searches if shortest is not None and each.value >= shortest]
            found = reached[-1:] or [each for each in searches if each.best][-1:]
            if not found:
                raise
            raise Interrupted(_best(found[0], shortest)) from None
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
            search = Search(remade(env, dt=dt), problem)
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


def _best(search: Search, shortest: float | None) -> Optimum:
    problem, nominal, best = search.problem, search.nominal, search.best
    if best is None:
        raise NoFiniteStart(
            f"The {problem.maximize} is NaN or infinite at every start. Look for a logarithm, a "
            "root or a division that is not defined for some states."
        )
    actions = best.actions.copy()
    actions.flags.writeable = False
    total, info, errors = _results(nominal, actions, problem.key(NOMINAL_KEYS))
    asked = {"maximize": problem.maximize, "robust": problem.robust, "seed": problem.seed}
    asked |= {"starts": len(search.climbs), "iterations": best.limit} | problem.limits.as_options()
    asked |= {"sweep": problem.sweep} if problem.sweep else {}
    asked |= {} if shortest is None else {"shortest": float(shortest)}
    return Optimum(
        actions=actions,
        pulse=_pulse(nominal, actions, asked),
        maximize=problem.maximize,
        robust=problem.robust,
        value=best.value,
        starts=tuple(Start(climb.value, climb.iterations, climb.status) for climb in search.climbs),
        metric=nominal.performance_metric if problem.maximize == RETURN else problem.maximize,
        nominal_return=total,
        info=MappingProxyType(info),
        errors=MappingProxyType(errors),
    )


def _results(
    env: Environment, actions: np.ndarray, key: Any
) -> tuple[float, dict[str, float], dict[str, float]]:
    """The return, the final `info`, and the standard errors of those that are means."""
    if not is_random(env):
        state, rewards = env.rollout(actions)
        info = {name: float(v) for name, v in env.info(state).items() if np.ndim(v) == 0}
        return float(rewards.sum()), info, {}
    means = final_means(env, actions, key, CVAR_INTERVAL_FROM)
    del means[STEPS]
    info = {name: mean.value for name, mean in means.items()}
    return info.pop(RETURN), info, {name: mean.error for name, mean in means.items()}


def _pulse(env: Any, actions: np.ndarray, search: dict[str, Any]) -> Pulse:
    described: dict[str, Any] = {}
    if episode := env.planned:
        described["channels"] = episode.task.model.controls
        if any(channel.unit for channel in episode.task.channels):
            units = channel_units(
                episode.task, spec.units if (spec := registry.get(episode.recipe.owner)) else {}
            )
            described["channel_units"] = units
            if len(set(units.values())) == 1:
                described["units"] = next(iter(units.values()))
        if episode.recipe.owner in registry:
            given = episode.recipe.arguments
            given = given | ({"reward": episode.reward} if episode.reward else {})
            # An argument that JSON cannot hold must not keep the pulse from being saved.
            text = json.dumps(given, default=lambda v: getattr(v, "tolist", v.__repr__)())
            described |= {"task_id": episode.recipe.owner, "task_kwargs": json.loads(text)}
    return Pulse.from_actions(actions, getattr(env, "dt", 1.0), **described, optimize=search)


def _judged(best: Optimum, search: Search) -> Optimum:
    """The search fits its own draws or points, so only others give a fair figure."""
    problem, env = search.problem, search.played
    if problem.sweep:
        known = env.model.parameter_specs().keys() | set(CONTROL_ERRORS)  # type: ignore[attr-defined]
        finer = {
            name: (low, high, _FINER * (count - 1) + 1 if name in known else count)
            for name, (low, high, count) in problem.sweep.items()
        }
        fits = math.prod(count for _, _, count in finer.values()) <= limits.SWEEP_POINTS
        swept = sweep_of(env, best.actions, finer if fits else problem.sweep, best.metric)
        return replace(best, swept=swept)
    if not (best.robust or is_random(env)):
        return best
    key, metric = problem.key(FRESH_KEYS), best.metric or (lambda _: 0.0)
    found = evaluate(env, best.actions, key, CVAR_INTERVAL_FROM, metric)
    values = found.returns if best.maximize == RETURN else found.values
    tails = {"cvar": bootstrap.cvar, "worst": np.min}
    fresh, error = (
        (float(tails[best.robust](values)), None) if best.robust in tails else Mean.of(values)
    )
    evaluation = found if best.metric else None
    return replace(best, fresh_value=fresh, fresh_error=error, evaluation=evaluation)


def _cautions(best: Optimum, nominal: Environment) -> list[Warning]:
    notes: list[Warning] = []
    statuses = [start.status for start in best.starts]
    if failed := sum("NaN" in status for status in statuses):
        text = (
            f"{failed} of {len(statuses)} starts met a NaN or infinite {best.maximize} or "
            f"gradient, and {statuses.count('NaN')} of them found no finite value."
        )
        notes.append(RuntimeWarning(text))
    if set(statuses) == {"flat"}:
        text = (
            f"No start could be improved: the {best.maximize} is flat around each. If it only "
            "counts steps or thresholds, maximise a smooth entry of info instead."
        )
        notes.append(RuntimeWarning(text))
    if nominal.planned is not None and (
        crowded := cutoff_warning(nominal, best.actions, "The optimum")
    ):
        notes.append(CutoffWarning(crowded))
    return notes
