"""Evaluating a policy over the distribution of episodes that an environment draws from."""

import functools
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.parameters import positive_count
from qenvs.envs.base import Environment, required
from qenvs.envs.chance import is_random
from qenvs.envs.unrolling import one_key
from qenvs.expressions.intervals import EVERYTHING, Interval
from qenvs.numerics.kernels import real_dtype
from qenvs.robust import bootstrap, episodes, guarded
from qenvs.robust.episodes import Metric, Player, Policy
from qenvs.robust.randomness import can_jump, metric_is_random
from qenvs.robust.ranges import metric_range
from qenvs.robust.sweeps import Swept, sweep
from qenvs.support.progress import progress

__all__ = [
    "Evaluation",
    "Stability",
    "Swept",
    "cvar",
    "evaluate",
    "performance_metric",
    "stability",
    "sweep",
]

MEAN_INTERVAL_FROM, CVAR_INTERVAL_FROM = 256, 1024  # episodes
INTERVALS = ("guarded", *bootstrap.METHODS)
_EPISODES, _BOOTSTRAP, _NOMINAL = range(3)  # branches of the evaluation key


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Statistics of the final metric, where higher is better, over `n` episodes.

    `cvar` is the mean of the lowest ceil(n / 10). The intervals are at 95%, and None where `n` is
    too small, or where all episodes agree by chance and the metric has no known range. `values` and
    `returns` hold each episode's metric and summed reward.
    """

    metric: str
    n: int
    mean: float
    cvar: float
    min: float
    mean_interval: tuple[float, float] | None
    cvar_interval: tuple[float, float] | None
    return_mean: float
    return_min: float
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
    cvar_spread: float


def cvar(values: ArrayLike, axis: int = -1) -> np.ndarray | float:
    """The mean of the lowest ceil(n / 10) of the n `values` along `axis`."""
    array = np.asarray(values, float)
    if not array.ndim or not array.size:
        raise ValueError(f"cvar needs at least one value along an axis, not shape {array.shape}.")
    found = np.apply_along_axis(bootstrap.cvar, axis, array)
    return found if found.ndim else float(found)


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
    _check_options(key, interval)
    metric = _metric(env, metric)
    # First, so that a nominal task that does not fit fails before a long run.
    nominal = {}
    if nominal_env is not None and is_random(required(nominal_env, "nominal_env")):
        own_key = jax.random.fold_in(key, _NOMINAL)
        own = episodes.player(nominal_env, policy, metric, key)
        means = np.mean(_simulate(own, own_key, n, batch_size, devices), 1)
        nominal = {"nominal": means[0].item(), "nominal_return": means[1].item()}
    elif nominal_env is not None:
        nominal = _nominal(nominal_env, policy, key, metric)
    player = episodes.player(env, policy, metric, key)
    values, returns = _simulate(player, key, n, batch_size, devices)
    if n < MEAN_INTERVAL_FROM:
        _warn(
            f"n = {n} gives point estimates only, and no interval: the mean's needs "
            f"n >= {MEAN_INTERVAL_FROM} and the CVaR's n >= {CVAR_INTERVAL_FROM}."
        )
    elif n < CVAR_INTERVAL_FROM:
        _warn(
            f"n = {n} gives the CVaR as a point estimate; "
            f"its interval needs n >= {CVAR_INTERVAL_FROM}."
        )
    result = _summary(player, values, returns, key, metric, interval)
    _explain_missing_intervals([result])
    return replace(result, **nominal)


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
    _check_options(key, interval)
    metric = _metric(env, metric)
    player = episodes.player(env, policy, metric, key)
    values, returns = _simulate(player, key, counts[-1], batch_size, devices)
    results = {n: _summary(player, values[:n], returns[:n], key, metric, interval) for n in counts}
    _explain_missing_intervals(results.values())
    spreads = np.ptp([(result.mean, result.cvar) for result in results.values()], axis=0)
    return Stability(results, *spreads.tolist())


def _simulate(
    player: Player, key: Array, n: int, batch_size: int | None, devices: Sequence[Any] | None
) -> tuple[np.ndarray, np.ndarray]:
    size = None if batch_size is None else positive_count(batch_size, "batch_size")
    with progress("Episodes", n) as advance:
        run_key = jax.random.fold_in(key, _EPISODES)
        values, returns = episodes.play(player, run_key, n, size, advance, _sharing(devices))
    failed = np.flatnonzero(~(np.isfinite(values) & np.isfinite(returns)))
    if len(failed):
        _warn(
            f"{len(failed)} of {n} episodes have a NaN or infinite metric or return; the first is "
            f"episode {failed[0]}. They are kept in values, returns and the statistics.",
            RuntimeWarning,
            depth=2,
        )
    return values, returns


def _sharing(devices: Sequence[Any] | None) -> Sequence[Any]:
    """Empty where JAX's only device does all the work."""
    if devices is None:
        return jax.devices() if jax.device_count() > 1 else ()
    if (
        not isinstance(devices, Sequence)
        or not devices
        or not all(isinstance(d, jax.Device) for d in devices)
    ):
        raise TypeError(f"devices must list JAX devices, as jax.devices() does, not {devices!r}.")
    return devices


def _nominal(env: Environment, policy: Policy, key: Array, metric: Metric) -> dict[str, Any]:
    player = episodes.player(env, policy, metric, key)
    run_key = jax.random.fold_in(key, _NOMINAL)
    # One at a time, so that equal episodes round alike.
    values, returns = episodes.play(player, run_key, 2, 1, lambda episodes: None)
    first, second = np.stack([values, returns], axis=1)
    if not np.isfinite([first, second]).all():
        _warn("nominal_env gave a NaN or infinite metric or return.", RuntimeWarning, depth=2)
    elif not np.allclose(first, second, rtol=4 * np.finfo(real_dtype()).eps, atol=0):
        _warn(
            "nominal_env is not deterministic under this policy: two episodes differ, with metric "
            f"and return {first.tolist()} and {second.tolist()}. The first is reported.",
            depth=2,
        )
    return {"nominal": float(values[0]), "nominal_return": float(returns[0])}


def _summary(
    player: Player, values: np.ndarray, returns: np.ndarray, key: Array, metric: Metric, method: str
) -> Evaluation:
    seed = np.asarray(jax.random.key_data(jax.random.fold_in(key, _BOOTSTRAP)))
    rng = np.random.default_rng(seed)

    known = functools.cache(lambda: _known(player))

    def interval(statistic: bootstrap.Statistic, least: int) -> Interval | None:
        if len(values) < least:
            return None
        with progress("Bootstrap", bootstrap.RESAMPLES) as advance:
            if method in bootstrap.METHODS:
                return bootstrap.interval(statistic, values, rng, method, advance)
            if known().agree(values) and not metric_is_random(player, key):
                return (statistic.estimate(values),) * 2
            return guarded.interval(values, statistic.share, known(), rng, advance)

    return Evaluation(
        metric=metric if isinstance(metric, str) else getattr(metric, "__name__", "custom"),
        n=len(values),
        mean=bootstrap.mean(values),
        cvar=bootstrap.cvar(values),
        min=float(values.min()),
        mean_interval=interval(bootstrap.MEAN, MEAN_INTERVAL_FROM),
        cvar_interval=interval(bootstrap.CVAR, CVAR_INTERVAL_FROM),
        return_mean=float(returns.mean()),
        return_min=float(returns.min()),
        nominal=None,
        nominal_return=None,
        values=values,
        returns=returns,
    )


def _known(player: Player) -> guarded.Known:
    env, name = player.env, player.metric
    return guarded.Known(
        metric_range(env.planned, name) if env.planned and isinstance(name, str) else EVERYTHING,
        can_jump=can_jump(player),
        eps=float(np.finfo(real_dtype()).eps),
        steps=env.horizon,
    )


def _explain_missing_intervals(results: Iterable[Evaluation]) -> None:
    for result in results:
        if result.n >= MEAN_INTERVAL_FROM and result.mean_interval is None:
            _warn(
                f"There is no interval: all {result.n} episodes agree on {result.metric}, to "
                "rounding, though they are random. A failure with a chance below "
                f"{3 / result.n:.1g} may have been missed, and this metric has no known range to "
                "bound its cost. Play more episodes, or score a fidelity or an observable.",
                depth=2,
            )


def _metric(env: Environment, metric: Metric | None) -> Metric:
    required(env)
    if metric is None:
        return performance_metric(env)
    if not isinstance(metric, str) and not callable(metric):
        raise TypeError(
            f"metric must be a key of env.info or a function of the final state, not {metric!r}."
        )
    return metric


def _check_options(key: Any, interval: str) -> None:
    if interval not in INTERVALS:
        raise ValueError(f"interval must be one of {INTERVALS}, not {interval!r}.")
    one_key(key)


def _warn(message: str, category: type[Warning] = UserWarning, depth: int = 1) -> None:
    """`depth` counts the frames of this module between here and the user's call."""
    warnings.warn(message, category, stacklevel=depth + 2)
