"""What a search gives: its best pulse, and fair figures for it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, cast

import numpy as np

from qenvs.cutoffs.replay import Figures, Replay, not_replayed, replayed
from qenvs.envs.base import Environment
from qenvs.envs.chance import is_random
from qenvs.optimize.objective import RETURN
from qenvs.optimize.problem import FRESH_KEYS, NOMINAL_KEYS, Problem, Search
from qenvs.pulses import Pulse
from qenvs.pulses.stored import pulse_for
from qenvs.robust import CVAR_INTERVAL_FROM, Evaluation, bootstrap, evaluate
from qenvs.robust.means import STEPS, final_means
from qenvs.robust.sweeps import CONTROL_ERRORS, Swept
from qenvs.robust.sweeps import sweep as sweep_of
from qenvs.support import limits
from qenvs.support.mean import Mean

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

    `replay` has the return, the metric and those of a robust search again, with each inexact
    cutoff raised. It is None if every cutoff is exact. `without_gradients` says why the search
    used values alone, if it did.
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
    replay: Replay | None = field(default=None, repr=False)
    without_gradients: str | None = None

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


def optimum_of(search: Search, shortest: float | None) -> Optimum:
    problem, nominal, best = search.problem, search.nominal, search.best
    if best is None:
        raise NoFiniteStart(
            f"The {problem.maximize} is NaN or infinite at every start. Look for a logarithm, a "
            "root or a division that is not defined for some states."
        )
    actions = best.actions.copy()
    actions.flags.writeable = False
    total, info, errors = _results(nominal, actions, problem.key(NOMINAL_KEYS))
    asked: dict[str, Any] = {"maximize": problem.maximize, "robust": problem.robust}
    asked |= {"seed": problem.seed}
    asked |= {"starts": len(search.climbs), "iterations": best.limit} | problem.limits.as_options()
    asked |= {"sweep": problem.sweep} if problem.sweep else {}
    asked |= {} if shortest is None else {"shortest": float(shortest)}
    found = Optimum(
        actions=actions,
        pulse=pulse_for(nominal, actions, optimize=asked),
        maximize=problem.maximize,
        robust=problem.robust,
        value=best.value,
        starts=tuple(Start(climb.value, climb.iterations, climb.status) for climb in search.climbs),
        metric=nominal.performance_metric if problem.maximize == RETURN else problem.maximize,
        nominal_return=total,
        info=MappingProxyType(info),
        errors=MappingProxyType(errors),
        without_gradients=search.omitted_term,
    )
    return replace(found, replay=not_replayed(nominal, _figures(found), "it was interrupted."))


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


def judged(best: Optimum, search: Search) -> Optimum:
    """The search fits its own draws, points and cutoffs, so only others give a fair figure."""
    problem = search.problem

    def play(env: Environment) -> Figures:
        nominal = env.unobserved(noise=False) if best.robust else env
        total, info, errors = _results(nominal, best.actions, problem.key(NOMINAL_KEYS))
        again = replace(best, nominal_return=total, info=info, errors=errors)
        return _figures(_afresh(again, problem, env) if best.robust else again)

    best = _afresh(best, problem, search.played)
    return replace(best, replay=replayed(search.played, _figures(best), play))


def _figures(best: Optimum) -> Figures:
    values = {RETURN: best.nominal_return, **best.info}
    names = dict.fromkeys([RETURN, best.metric or RETURN])
    figures = {name: Mean(values[name], best.errors.get(name, 0.0)) for name in names}
    if best.swept:
        figures[f"mean {best.metric} over the sweep"] = Mean(float(best.swept.values.mean()), 0.0)
        figures[f"worst {best.metric} over the sweep"] = Mean(float(best.swept.values.min()), 0.0)
    elif best.robust and best.fresh_value is not None:
        fresh = {f"{best.robust} {best.maximize}": Mean(best.fresh_value, best.fresh_error or 0.0)}
        if best.evaluation:
            fresh[f"mean {best.metric}"] = Mean.of(best.evaluation.values)
        figures |= {f"{name} on fresh episodes": mean for name, mean in fresh.items()}
    return figures


def _afresh(best: Optimum, problem: Problem, played: Environment) -> Optimum:
    env = cast(Any, played)
    if problem.sweep:
        known = env.model.parameter_specs().keys() | set(CONTROL_ERRORS)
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
    tails: dict[str | None, Any] = {"cvar": bootstrap.cvar, "worst": np.min}
    fresh, error = (
        (float(tails[best.robust](values)), None) if best.robust in tails else Mean.of(values)
    )
    evaluation = found if best.metric else None
    return replace(best, fresh_value=fresh, fresh_error=error, evaluation=evaluation)


def cautions(best: Optimum) -> list[Warning]:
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
    if best.replay and (doubt := best.replay.warning("The optimum")):
        notes.append(doubt)
    return notes
