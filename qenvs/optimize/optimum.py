"""What a search gives: its best pulse, and fair figures for it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, cast

import numpy as np

from qenvs.cutoffs.replay import Figures, Replay, not_replayed, replayed
from qenvs.envs.base import RETURN, Environment
from qenvs.envs.chance import is_random
from qenvs.envs.made import MadeEnvironment
from qenvs.optimize.search import FRESH_KEYS, NOMINAL_KEYS, Problem, PulseSearch
from qenvs.pulses import Pulse
from qenvs.pulses.stored import pulse_for
from qenvs.robust import Evaluation, Swept, cvar, evaluate, sweep
from qenvs.robust.means import STEPS, final_means
from qenvs.robust.sweeps import CONTROL_ERRORS
from qenvs.support import limits
from qenvs.support.mean import Mean

_FRESH_EPISODES = 1024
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


def optimum_of(search: PulseSearch) -> Optimum:
    problem, nominal, best = search.problem, search.nominal, search.best
    if best is None:
        raise NoFiniteStart(
            f"The {problem.maximize} is NaN or infinite at every start. Look for a logarithm, a "
            "root or a division that is not defined for some states."
        )
    actions = best.actions.copy()
    actions.flags.writeable = False
    asked = {name: getattr(problem, name) for name in ("maximize", "robust", "seed")}
    asked |= {"starts": len(search.ascents), "iterations": best.limit} | problem.limits.as_options()
    asked |= {"sweep": problem.sweep} if problem.sweep else {}
    asked |= {} if problem.goal is None else {"shortest": problem.goal}
    found = Optimum(
        actions=actions,
        pulse=pulse_for(nominal, actions, optimize=asked),
        maximize=problem.maximize,
        robust=problem.robust,
        value=best.value,
        starts=tuple(Start(each.value, each.iterations, each.status) for each in search.ascents),
        metric=nominal.performance_metric if problem.maximize == RETURN else problem.maximize,
        without_gradients=search.omitted_term,
        **_results(nominal, actions, problem),
    )
    return replace(found, replay=not_replayed(nominal, _figures(found), "it was interrupted."))


def _results(env: Environment, actions: np.ndarray, problem: Problem) -> dict[str, Any]:
    """The fields `nominal_return`, `info` and `errors`."""
    episodes = _FRESH_EPISODES if is_random(env) else None
    means = final_means(env, actions, problem.key(NOMINAL_KEYS), episodes)
    del means[STEPS]
    errors = MappingProxyType({name: mean.error for name, mean in means.items() if episodes})
    info = {name: mean.value for name, mean in means.items()}
    return {"nominal_return": info.pop(RETURN), "info": MappingProxyType(info), "errors": errors}


def judged(best: Optimum, search: PulseSearch) -> Optimum:
    """The search fits its own draws, points and cutoffs, so only others give a fair figure."""
    problem = search.problem

    def play(env: Environment) -> Figures:
        nominal = env.unobserved(noise=False) if best.robust else env
        again = replace(best, **_results(nominal, best.actions, problem))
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


def _afresh(best: Optimum, problem: Problem, env: Environment) -> Optimum:
    if problem.sweep:
        known = cast(MadeEnvironment, env).model.parameter_specs().keys() | set(CONTROL_ERRORS)
        finer = {
            name: (low, high, _FINER * (count - 1) + 1 if name in known else count)
            for name, (low, high, count) in problem.sweep.items()
        }
        fits = math.prod(count for _, _, count in finer.values()) <= limits.SWEEP_POINTS
        swept = sweep(env, best.actions, finer if fits else problem.sweep, best.metric)
        return replace(best, swept=swept)
    if not (best.robust or is_random(env)):
        return best
    key, metric = problem.key(FRESH_KEYS), best.metric or (lambda _: 0.0)
    found = evaluate(env, best.actions, key, _FRESH_EPISODES, metric)
    values = found.returns if best.maximize == RETURN else found.values
    tail = {"cvar": cvar(values), "worst": values.min()}.get(best.robust or "mean")
    fresh, error = Mean.of(values) if tail is None else (float(tail), None)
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
