"""A pulse on a grid of parameters and control errors."""

import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.control_errors import ErrorRange
from qenvs.definition.distribution import Distribution
from qenvs.definition.parameters import positive_count, real_number
from qenvs.envs.base import RETURN, Environment, real_array
from qenvs.envs.chance import is_random
from qenvs.envs.loop import run_steps
from qenvs.envs.rounded_errors import has_values, planned_for_errors, require_reach, with_errors
from qenvs.envs.stages.noise import fixed_name
from qenvs.numerics.kernels import constant
from qenvs.robust import episodes
from qenvs.support import limits
from qenvs.support.suggest import suggestion
from qenvs.wrappers.remade import remade

Axis = tuple[float, float, int]
Sweep = Mapping[str, Axis] | Iterable[str] | str
CONTROL_ERRORS = ("amplitude_scale", "offset")
_AT_ONCE = 64  # points


def axes_of(sweep: Sweep) -> dict[str, Axis]:
    """From a mapping of names to (low, high, count), or from texts NAME=LOW:HIGH:COUNT."""
    if isinstance(sweep, Mapping):
        given = list(sweep.items())
    else:
        given = list(map(_parsed, [sweep] if isinstance(sweep, str) else sweep))
    axes: dict[str, Axis] = {}
    for name, axis in given:
        if name in axes or not isinstance(axis, list | tuple) or len(axis) != 3:
            raise ValueError(f"Sweep {name} once, as (low, high, count).")
        low, high = (real_number(end, f"An end of the sweep of {name}") for end in axis[:2])
        count = positive_count(axis[2], f"The count of the sweep of {name}")
        if low > high or (low == high) != (count == 1):
            raise ValueError(
                f"The sweep of {name} needs a low end below its high end and at least 2 points, "
                "or equal ends and 1."
            )
        axes[name] = low, high, count
    points = math.prod(count for _, _, count in axes.values())
    limits.refuse_above(points, limits.SWEEP_POINTS, "The grid has {} points")
    return axes


def _parsed(text: str) -> tuple[str, Axis]:
    try:
        name, span = text.replace("−", "-").split("=")
        low, high, count = span.split(":")
        return name.strip(), (float(low), float(high), int(count))
    except ValueError:
        raise ValueError(f"{text!r} is not NAME=LOW:HIGH:COUNT, such as x=-0.1:0.1:7.") from None


@dataclass(frozen=True)
class _FixedOffsets(Distribution):
    """Has the steps planned for these offsets. Each point fixes its own, so none is drawn."""

    low: float
    high: float
    unit: str = ""

    @property
    def offset_range(self) -> tuple[float, float]:
        return self.low, self.high

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        return jnp.full(shape, constant(self.low))

    def scaled(self, strength: float) -> Self:
        return type(self)(strength * self.low, strength * self.high)

    def __str__(self) -> str:
        return "The sweep"


class _PlannedPoints(eqx.Module):
    """The points of a grid that one planned task serves."""

    env: Any
    offsets: dict[str, Array]
    gains: Array
    shifts: Array

    def __call__(self, actions: Array, metric: str) -> Array:
        key, player = jax.random.key(0), episodes.Player(self.env, actions, metric)

        def play(point: tuple[dict[str, Array], Array, Array]) -> Array:
            offsets, gain, shift = point
            start = self.env.episode.reset(key, offsets)
            pulse = jnp.where(has_values(self.env)[None], actions, actions * (1 + gain) + shift)
            env = with_errors(self.env, 1 + gain, shift)
            run = run_steps(env, pulse, key, start=start, freeze=True)
            return player.score(run.state, run.total)

        points = (self.offsets, self.gains, self.shifts)
        if len(self.gains) <= _AT_ONCE:
            return jax.vmap(play)(points)
        return jax.lax.map(jax.checkpoint(play), points, batch_size=_AT_ONCE)


class Grid(eqx.Module):
    """Called with a pulse, it gives the final metric at each point, row by row.

    A randomisable parameter moves as noise would, so the target and the limits stay nominal.
    Any other parameter makes the task anew for each of its values.
    """

    parts: list[_PlannedPoints]
    order: Array
    metric: str = eqx.field(static=True)

    def __init__(self, env: Environment, axes: Mapping[str, Axis], metric: str) -> None:
        nominal: Any = env.unobserved(noise=False).unwrapped
        if nominal.planned is None or is_random(nominal):
            raise ValueError("A sweep needs a planned task that neither measures nor draws.")
        values = nominal.model.parameter_values()
        declared = {*values, *nominal.episode.recipe.parameters.values} - {"horizon"}
        if unknown := [name for name in axes if name not in (*declared, *CONTROL_ERRORS)]:
            hint = suggestion(unknown[0], sorted({*declared, *CONTROL_ERRORS}), "The choices are")
            raise ValueError(f"There is no parameter or control error {unknown[0]!r}. {hint}")
        grid = np.array(list(itertools.product(*(np.linspace(*axis) for axis in axes.values()))))
        points = dict(zip(axes, grid.T, strict=True))
        drawn = {name: points[name] - float(values[name]) for name in axes if name in values}
        made = [name for name in axes if name in declared and name not in drawn]
        errors = [
            points[n] if n in axes and n not in declared else 0 * grid[:, 0] for n in CONTROL_ERRORS
        ]
        groups: dict[tuple[float, ...], list[int]] = {}
        for k in range(len(grid)):
            groups.setdefault(tuple(float(points[name][k]) for name in made), []).append(k)
        limits.refuse_above(
            len(groups),
            limits.SWEEP_PLANS,
            "The sweep makes the task anew {} times",
            f"Give {', '.join(made)} a `spread`, or fewer points.",
        )
        spans = {
            name: _FixedOffsets(offsets.min(), offsets.max()) for name, offsets in drawn.items()
        }
        self.parts = []
        for point, members in groups.items():
            changes = {n: int(v) if v.is_integer() else v for n, v in zip(made, point, strict=True)}
            own = remade(nominal, **changes) if changes else nominal
            offsets = {fixed_name(name): constant(each[members]) for name, each in drawn.items()}
            gains, shifts = (constant(each[members]) for each in errors)
            own = own.with_draws(spans) if spans else own
            if any(each.any() for each in errors):
                require_reach(own)
                ends = (
                    (float(each.min()), float(each.max())) for each in (1 + errors[0], errors[1])
                )
                own = planned_for_errors(own, ErrorRange(*ends))
            self.parts.append(_PlannedPoints(own, offsets, gains, shifts))
        self.order = jnp.asarray(np.argsort(np.concatenate(list(groups.values()))))
        self.metric = metric

    def __call__(self, actions: Array) -> Array:
        return jnp.concatenate([part(actions, self.metric) for part in self.parts])[self.order]


@dataclass(frozen=True, eq=False)
class Swept:
    """The final `metric` on a grid: `values` has an axis for each entry of `points`."""

    metric: str
    points: dict[str, np.ndarray]
    values: np.ndarray


def sweep(env: Environment, actions: ArrayLike, grid: Sweep, metric: str | None = None) -> Swept:
    """Play a pulse at each point of a grid, without the task's noise.

    Args:
        actions: Shape (horizon, action_dim).
        grid: (low, high, count) for each name: a parameter's values, or those of the control
            error "amplitude_scale" (relative) or "offset".
        metric: A key of the final `info`, or "return"; by default the task's metric.
    """
    axes, metric = axes_of(grid), metric or env.performance_metric or RETURN
    if not axes:
        raise ValueError("The grid names nothing to sweep.")
    pulse = real_array(actions, (env.horizon, env.action_dim), "The pulse")
    values = np.asarray(eqx.filter_jit(Grid.__call__)(Grid(env, axes, metric), pulse))
    points = {name: np.linspace(*axis) for name, axis in axes.items()}
    return Swept(metric, points, values.reshape([count for _, _, count in axes.values()]))
