"""Finding the best open-loop pulse of a task."""

import json
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from types import MappingProxyType
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from qenvs import keys
from qenvs.cutoffs import CutoffWarning, cutoff_warning
from qenvs.definition.parameters import positive_count
from qenvs.definition.playback import PulseWarning, channels_of, clipping
from qenvs.envs.base import Environment, real_array, required
from qenvs.envs.chance import is_random
from qenvs.optimize.objective import RETURN, Landscape, has_noise
from qenvs.optimize.sampled import FIXED, SampledClimb, SampledLandscape
from qenvs.optimize.search import Climb, allowed, random_start
from qenvs.pulses import Pulse
from qenvs.registration import make, registry
from qenvs.robust import CVAR_INTERVAL_FROM, Evaluation, bootstrap, evaluate
from qenvs.robust.means import STEPS, final_means
from qenvs.support.mean import Mean
from qenvs.support.progress import progress
from qenvs.support.suggest import suggestion
from qenvs.support.threads import one_thread

__all__ = ["Interrupted", "NoFiniteStart", "Optimum", "Start", "optimize"]

_FIXED, _FRESH, _GRADIENTS, _NOMINAL = range(4)  # branches of the seed's key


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
) -> Optimum:
    """Search for the best pulse within the limits, in float64 whatever JAX is set to.

    Args:
        env: An environment or a task's id. Its observation mode and shots play no part.
        iterations: The most that one start may take: by default 1000, 150 if `robust`, and
            300 if the task measures or draws.
        maximize: "return", or a key of the final `info`, which is then also the metric.
        robust: "mean" or "cvar" of that over the noise. By default the noise is left out.
        episodes: How many fixed draws of the noise a robust search uses. If the task measures or
            draws, each gradient plays this many new episodes, and pulses are compared on 8 times
            as many.
        initial: Actions of shape (horizon, action_dim) that replace the first random start.
    """
    env = make(env) if isinstance(env, str) else required(env)
    _check(env, seed, robust)
    if iterations is None:
        iterations = 300 if is_random(env) else 150 if robust else 1000  # by their cost
    starts, iterations = positive_count(starts, "starts"), positive_count(iterations, "iterations")
    episodes = positive_count(episodes, "episodes")
    with jax.enable_x64(True):
        key, nominal = jax.random.key(seed), env.unobserved(noise=False)
        known = [RETURN, *jax.eval_shape(lambda key: nominal.info(nominal.reset(key)[0]), key)]
        if maximize not in known:
            hint = suggestion(maximize, known, "The choices are")
            raise ValueError(f"There is no {maximize!r} to maximise. {hint}")
        pulses = [random_start(env, seed, number) for number in range(starts)]
        clipped = None
        if initial is not None:
            given = np.array(real_array(initial, pulses[0].shape, "The initial pulse"))
            if not np.isfinite(given).all():
                raise ValueError("Every sample of the initial pulse must be finite.")
            pulses[0] = allowed(env, given)
            if clipped := clipping("The initial pulse", given, channels_of(env)):
                warnings.warn(clipped, PulseWarning, stacklevel=2)

        played = env.unobserved(noise=True) if robust else nominal
        climb_from = _climber(played, maximize, robust, episodes, key)
        climbs: list[Climb] = []
        try:
            with (
                one_thread(),
                progress("Optimising", starts * iterations) as advance,
            ):
                for number, pulse in enumerate(pulses):
                    climbs.append(climb_from(number, pulse, iterations, advance))
                    climbs[-1].run()
            best = _best(climbs, nominal, maximize, robust, seed)
            if robust or is_random(env):
                best = _judged(best, played, jax.random.fold_in(key, _FRESH))
            notes = _cautions(best, nominal)
        except KeyboardInterrupt:
            if all(math.isnan(climb.value) for climb in climbs):
                raise
            raise Interrupted(_best(climbs, nominal, maximize, robust, seed)) from None
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return replace(best, warnings=tuple(str(note) for note in (clipped, *notes) if note))


def _check(env: Environment, seed: Any, robust: Any) -> None:
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
        raise ValueError(f"seed must be a whole number from 0 to 2^32 - 1, not {seed!r}.")
    if robust not in (None, "mean", "cvar"):
        raise ValueError(f'robust must be "mean", "cvar" or None, not {robust!r}.')
    if robust and not (has_noise(env) or is_random(env)):
        raise ValueError(
            "There is no noise to be robust against. Give the spec a `noise` section and leave it "
            "on, or wrap the environment in ParameterRandomization or ControlErrors."
        )
    if not np.isfinite([env.action_low, env.action_high]).all():
        raise ValueError("Every channel needs finite limits.")


def _climber(
    env: Environment, maximize: str, robust: str | None, episodes: int, key: Any
) -> Callable[..., Climb]:
    """Makes the climb of a start, from its number and the rest of `Climb`'s arguments."""
    count = FIXED * episodes if is_random(env) else episodes if robust else 1
    numbers = np.arange(count, dtype=np.uint32)
    fixed = jax.vmap(keys.episode_key, (None, 0))(jax.random.fold_in(key, _FIXED), numbers)
    if not is_random(env):
        exact = Landscape(env, maximize, fixed, robust)
        return lambda _, *start: Climb(exact, *start)
    sampled = SampledLandscape(env, maximize, fixed, robust, episodes)
    own_key = jax.random.fold_in(key, _GRADIENTS)
    return lambda number, *start: SampledClimb(sampled, *start, key=own_key, number=number)


def _best(
    climbs: list[Climb], nominal: Environment, maximize: str, robust: str | None, seed: int
) -> Optimum:
    finite = [climb for climb in climbs if not math.isnan(climb.value)]
    if not finite:
        raise NoFiniteStart(
            f"The {maximize} is NaN or infinite at every start. Look for a logarithm, a root or a "
            "division that is not defined for some states."
        )
    best = max(finite, key=lambda climb: climb.value)
    actions = best.actions.copy()
    actions.flags.writeable = False
    total, info, errors = _results(nominal, actions, seed)
    search = {"maximize": maximize, "robust": robust, "seed": int(seed), "starts": len(climbs)}
    return Optimum(
        actions=actions,
        pulse=_pulse(nominal, actions, search | {"iterations": best.limit}),
        maximize=maximize,
        robust=robust,
        value=best.value,
        starts=tuple(Start(climb.value, climb.iterations, climb.status) for climb in climbs),
        metric=nominal.performance_metric if maximize == RETURN else maximize,
        nominal_return=total,
        info=MappingProxyType(info),
        errors=MappingProxyType(errors),
    )


def _results(
    env: Environment, actions: np.ndarray, seed: int
) -> tuple[float, dict[str, float], dict[str, float]]:
    """The return, the final `info`, and the standard errors of those that are means."""
    if not is_random(env):
        state, rewards = env.rollout(actions)
        info = {name: float(v) for name, v in env.info(state).items() if np.ndim(v) == 0}
        return float(rewards.sum()), info, {}
    key = jax.random.fold_in(jax.random.key(seed), _NOMINAL)
    means = final_means(env, actions, key, CVAR_INTERVAL_FROM)
    del means[STEPS]
    info = {name: mean.value for name, mean in means.items()}
    return info.pop(RETURN), info, {name: mean.error for name, mean in means.items()}


def _pulse(env: Any, actions: np.ndarray, search: dict[str, Any]) -> Pulse:
    described: dict[str, Any] = {}
    if episode := env.planned:
        described["channels"] = episode.task.model.controls
        if episode.recipe.owner in registry:
            given = episode.recipe.arguments
            given = given | ({"reward": episode.reward} if episode.reward else {})
            # An argument that JSON cannot hold must not keep the pulse from being saved.
            text = json.dumps(given, default=lambda v: getattr(v, "tolist", v.__repr__)())
            described |= {"task_id": episode.recipe.owner, "task_kwargs": json.loads(text)}
    return Pulse.from_actions(actions, getattr(env, "dt", 1.0), **described, optimize=search)


def _judged(best: Optimum, env: Environment, key: Any) -> Optimum:
    """The search fits its own draws, so only others give a fair figure."""
    found = evaluate(env, best.actions, key, CVAR_INTERVAL_FROM, best.metric or (lambda _: 0.0))
    values = found.returns if best.maximize == RETURN else found.values
    fresh, error = (bootstrap.cvar(values), None) if best.robust == "cvar" else Mean.of(values)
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
