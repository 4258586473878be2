"""The statistics of a policy's final metric over many episodes."""

import functools
import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from qenvs.definition.parameters import positive_count
from qenvs.envs.base import Environment, required
from qenvs.envs.chance import has_tails, is_random
from qenvs.envs.policies import Policy
from qenvs.envs.unrolling import one_key
from qenvs.expressions.intervals import EVERYTHING, Interval
from qenvs.numerics.kernels import real_dtype
from qenvs.robust import bootstrap, episodes
from qenvs.robust.episodes import Metric, Player
from qenvs.robust.randomness import can_jump, metric_is_random
from qenvs.robust.ranges import metric_range
from qenvs.support.mean import Mean

MEAN_INTERVAL_FROM, CVAR_INTERVAL_FROM = 256, 1024  # episodes
INTERVALS = ("guarded", "percentile", "bca")
_EPISODES, _BOOTSTRAP, _NOMINAL = range(3)  # branches of the evaluation key
_NO_INTERVAL = (
    "There is no interval: all {n} episodes agree on {metric}, to rounding, though they are "
    "random. A failure with a chance below {chance:.1g} may have been missed, and this metric has "
    "no known range to bound its cost. Play more episodes, or score a fidelity or an observable."
)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Statistics of the final metric, where higher is better, over `n` episodes.

    `cvar` is the mean of the lowest ceil(n / 10). The intervals are at 95%, and None where `n` is
    too small, or where all episodes agree by chance and the metric has no known range. `values` and
    `returns` hold each episode's metric and summed reward. With `trajectories`, `cvar`, `min` and
    `return_min` are None, since they depend on how the losses are sampled.
    """

    metric: str
    n: int
    mean: float
    cvar: float | None
    min: float | None
    mean_interval: tuple[float, float] | None
    cvar_interval: tuple[float, float] | None
    return_mean: float
    return_min: float | None
    nominal: float | None
    nominal_return: float | None
    values: np.ndarray = field(repr=False)
    returns: np.ndarray = field(repr=False)

    def as_dict(self) -> dict[str, Any]:
        """The statistics, without the episodes, as JSON can hold them."""
        kept = {name: v for name, v in vars(self).items() if name not in ("values", "returns")}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in kept.items()}


@dataclass(frozen=True, eq=False)
class Stability:
    """An evaluation for each size, and the range of the mean and of the CVaR across them."""

    results: dict[int, Evaluation]
    mean_spread: float
    cvar_spread: float | None


def performance_metric(env: Environment) -> str:
    """The key of `env.info` that `evaluate` reads by default, or "return"."""
    name = required(env).performance_metric
    if name is None:
        raise ValueError(
            f"{type(env).__name__} names no performance metric. Pass metric=, a key of "
            "env.info(state) or a function of the final state."
        )
    return name


def evaluate(
    env: Environment,
    policy: Policy,
    key: Array,
    n: int = 1024,
    metric: Metric | None = None,
    nominal_env: Environment | None = None,
    *,
    batch_size: int | None = None,
    interval: str = "guarded",
    devices: Sequence[Any] | None = None,
) -> Evaluation:
    """Play `n` episodes; episode i has the key `keys.episode_key(fold_in(key, 0), i)`.

    Args:
        policy: A pulse of shape (horizon, action_dim), `(observation, key) -> action`, or an
            object with memory, as for `qenvs.unroll`.
        metric: A key of `env.info`, "return", or a function of the final state.
        nominal_env: The task without noise, on which the policy is also scored: once, or as the
            mean of `n` episodes if it measures or draws.
        batch_size: Episodes at once on each device; by default 1024, fewer for large states.
        interval: "guarded" allows for failures too rare to have been drawn. "percentile" and
            "bca" are the plain bootstraps, which do not.
        devices: Those that share the episodes; by default all, on every host. Each of their hosts
            must then make the same call, and each gets the whole result.
    """
    n = positive_count(n, "n")
    player = _player(env, policy, key, metric, interval)
    nominal = {}
    # First, so that a nominal task that does not fit fails before a long run.
    if nominal_env is not None:
        same_metric = performance_metric(env) if metric is None else metric
        own = episodes.player(required(nominal_env, "nominal_env"), policy, same_metric, key)
        if is_random(nominal_env):
            own_key = jax.random.fold_in(key, _NOMINAL)
            found = _simulate(own, own_key, n, batch_size, devices).mean(axis=1)
        else:
            found = _deterministic(own, key)
        nominal = dict(zip(("nominal", "nominal_return"), found.tolist(), strict=True))
    played = _simulate(player, key, n, batch_size, devices)
    if n < MEAN_INTERVAL_FROM:
        _warn(
            f"n = {n} gives point estimates only, and no interval: the mean's needs "
            f"n >= {MEAN_INTERVAL_FROM} and the CVaR's n >= {CVAR_INTERVAL_FROM}."
        )
    elif n < CVAR_INTERVAL_FROM and has_tails(env):
        _warn(
            f"n = {n} gives the CVaR as a point estimate; "
            f"its interval needs n >= {CVAR_INTERVAL_FROM}."
        )
    return replace(_summary(player, played, key, metric, interval), **nominal)


def stability(
    env: Environment,
    policy: Policy,
    key: Array,
    sizes: Iterable[int] = (256, 1024, 4096),
    metric: Metric | None = None,
    *,
    batch_size: int | None = None,
    interval: str = "guarded",
    devices: Sequence[Any] | None = None,
) -> Stability:
    """What `evaluate` gives at each of `sizes`, from one run at the largest.

    The samples are nested, so the spreads understate the sampling variation.
    """
    if not isinstance(sizes, Iterable):
        raise TypeError(f"sizes must list numbers of episodes, as (256, 1024) does, not {sizes!r}.")
    counts = sorted({positive_count(size, "Each of sizes") for size in sizes})
    if not counts:
        raise ValueError("sizes is empty; list the numbers of episodes to compare.")
    player, results = _player(env, policy, key, metric, interval), {}
    played = _simulate(player, key, counts[-1], batch_size, devices)
    for n in counts:
        results[n] = _summary(player, played[:, :n], key, metric, interval)
    tails = [result.cvar for result in results.values() if result.cvar is not None]
    mean_spread = float(np.ptp([result.mean for result in results.values()]))
    return Stability(results, mean_spread, float(np.ptp(tails)) if tails else None)


def unseen_failures(
    env: Environment, policy: Policy, metric: str, mean: Mean, n: int
) -> str | None:
    """What `evaluate` would say of a `mean` that shows no error though its episodes are random."""
    if n < MEAN_INTERVAL_FROM or "±" in str(mean) or not math.isfinite(mean.value):
        return None
    key, rng = jax.random.key(0), np.random.default_rng(0)
    player = episodes.player(env, policy, metric, key)
    if not (can_jump(player) and metric_is_random(player, key)):
        return None
    ends = bootstrap.guarded_interval(np.full(n, mean.value), bootstrap.MEAN, rng, _known(player))
    if ends is None:
        return _NO_INTERVAL.format(n=n, metric=metric, chance=3 / n)
    return (
        f"All {n} episodes agree on {metric}, though they are random. Allowing for rarer ones, "
        f"its 95% interval is from {ends[0]:.5g} to {ends[1]:.5g}."
    )


def _player(
    env: Environment, policy: Policy, key: Array, metric: Metric | None, interval: str
) -> Player:
    """Checks the arguments that `evaluate` and `stability` share."""
    if interval not in INTERVALS:
        raise ValueError(f"interval must be one of {INTERVALS}, not {interval!r}.")
    if not (metric is None or isinstance(metric, str) or callable(metric)):
        raise TypeError(
            f"metric must be a key of env.info or a function of the final state, not {metric!r}."
        )
    metric = performance_metric(env) if metric is None else metric
    return episodes.player(required(env), policy, metric, one_key(key))


def _simulate(
    player: Player, key: Array, n: int, batch_size: int | None, devices: Sequence[Any] | None
) -> np.ndarray:
    """A row of metrics and a row of returns."""
    size = None if batch_size is None else positive_count(batch_size, "batch_size")
    run_key, sharing = jax.random.fold_in(key, _EPISODES), _sharing(devices)
    played = episodes.play(player, run_key, n, size, sharing)
    failed = np.flatnonzero(~np.isfinite(played).all(axis=0))
    if len(failed):
        _warn(
            f"{len(failed)} of {n} episodes have a NaN or infinite metric or return; the first is "
            f"episode {failed[0]}. They are kept in values, returns and the statistics.",
            RuntimeWarning,
            depth=2,
        )
    return played


def _sharing(devices: Sequence[Any] | None) -> Sequence[Any]:
    """Empty where JAX's only device does all the work."""
    if devices is None:
        return jax.devices() if jax.device_count() > 1 else ()
    listed = devices if isinstance(devices, Sequence) else ()
    if not listed or not all(isinstance(device, jax.Device) for device in listed):
        raise TypeError(f"devices must list JAX devices, as jax.devices() does, not {devices!r}.")
    return devices


def _deterministic(player: Player, key: Array) -> np.ndarray:
    """The metric and the return of one episode, with a warning if a second one differs."""
    # One at a time, so that equal episodes round alike.
    first, second = episodes.play(player, jax.random.fold_in(key, _NOMINAL), 2, 1).T
    if not np.isfinite([first, second]).all():
        _warn("nominal_env gave a NaN or infinite metric or return.", RuntimeWarning, depth=2)
    elif not np.allclose(first, second, rtol=4 * np.finfo(real_dtype()).eps, atol=0):
        _warn(
            "nominal_env is not deterministic under this policy: two episodes differ, with metric "
            f"and return {first.tolist()} and {second.tolist()}. The first is reported.",
            depth=2,
        )
    return first


def _summary(
    player: Player, played: np.ndarray, key: Array, metric: Metric | None, method: str
) -> Evaluation:
    (values, returns), n = played, played.shape[1]
    seed = np.asarray(jax.random.key_data(jax.random.fold_in(key, _BOOTSTRAP)))
    rng, known = np.random.default_rng(seed), functools.cache(lambda: _known(player))

    def interval(estimate: float, share: float) -> Interval | None:
        if not np.isfinite(values).all():
            return math.nan, math.nan
        if method != "guarded":
            return bootstrap.plain_interval(values, share, rng, method)
        if known().agree(values) and not metric_is_random(player, key):
            return estimate, estimate
        return bootstrap.guarded_interval(values, share, rng, known())

    mean, cvar = bootstrap.mean(values), float(bootstrap.cvar(values))
    tails = has_tails(player.env)
    name = getattr(metric, "__name__", "custom") if callable(metric) else str(player.metric)
    result = Evaluation(
        metric=name,
        n=n,
        mean=mean,
        cvar=cvar if tails else None,
        min=float(values.min()) if tails else None,
        mean_interval=interval(mean, bootstrap.MEAN) if n >= MEAN_INTERVAL_FROM else None,
        cvar_interval=interval(cvar, bootstrap.CVAR) if tails and n >= CVAR_INTERVAL_FROM else None,
        return_mean=float(returns.mean()),
        return_min=float(returns.min()) if tails else None,
        nominal=None,
        nominal_return=None,
        values=values,
        returns=returns,
    )
    if n >= MEAN_INTERVAL_FROM and result.mean_interval is None:
        _warn(_NO_INTERVAL.format(n=n, metric=name, chance=3 / n), depth=2)
    return result


def _known(player: Player) -> bootstrap.Known:
    env, name = player.env, player.metric
    ends = metric_range(env.planned, name) if env.planned and isinstance(name, str) else EVERYTHING
    return bootstrap.Known(ends, can_jump(player), float(np.finfo(real_dtype()).eps), env.horizon)


def _warn(message: str, category: type[Warning] = UserWarning, depth: int = 1) -> None:
    """`depth` counts the frames of this module between here and the user's call."""
    warnings.warn(message, category, stacklevel=depth + 2)
