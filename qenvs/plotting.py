"""Pictures: of one episode, with its record and metric; of a sweep; and of training."""

import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, cast

import equinox as eqx
import jax
import matplotlib
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.gridspec import SubplotSpec
from matplotlib.ticker import EngFormatter, FuncFormatter, LogFormatter, MaxNLocator

from qenvs.definition.task import Task
from qenvs.definition.units import channel_units
from qenvs.envs.base import RETURN, Environment
from qenvs.envs.loop import Transition, prepended, run_steps
from qenvs.envs.outcomes import as_row
from qenvs.envs.policies import Agent, Policy, prepared
from qenvs.envs.task import TaskEnvironment
from qenvs.support.files import write_file

__all__ = ["file_format", "plot_episode", "plot_learning_curve", "plot_sweep"]

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a51a3", "#666666")
_INK, _GREY = "#222222", "#888888"
_STRIPS = 8  # more channels than this share them
_CHANNELS = 24  # further ones are left out
_RECORD_STRIPS = 4  # further outcomes are left out
_RASTER_FROM = 8  # outcomes, which are then the rows of one image
_STEP = "step"
_STYLE: Any = {
    **{"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False},
    **{"font.size": 9, "axes.titlesize": 10, "axes.titlelocation": "left", "legend.frameon": False},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": _GREY},
    **{"axes.grid": True, "grid.color": "#ececec", "axes.axisbelow": True, "axes.xmargin": 0},
    **{"axes.formatter.useoffset": False, "svg.hashsalt": "qenvs"},
}


def plot_episode(
    env: Environment,
    actions: Policy,
    path: str | PathLike[str] | None = None,
    title: str = "",
    units: Mapping[str, str] | None = None,
    *,
    key: Array | None = None,
    metric: str | None = None,
) -> Figure:
    """Play `actions` and draw the episode up to its end, with exact values at each step.

    If the task measures, the record stands above the controls, and the observables are those of
    the state that is conditioned on it.

    Args:
        actions: A pulse of shape (horizon, action_dim), or any policy, as for `qenvs.unroll`.
        path: Where to save the figure, in the format of its suffix.
        units: Those of "time" and "energy", as in `qenvs.registry[id].units`.
        key: Of the episode, which matters if `env` has noise, measures or draws.
        metric: The key of `env.info` to draw apart, or "return"; by default the task's metric.
    """
    if path is not None:
        file_format(path)  # before the episode, which may take long
    key = jax.random.key(0) if key is None else key
    policy = prepared(env, actions, key)
    states, (pulse, rewards, outcomes) = jax.tree.map(np.asarray, _play(env, policy, key))
    info, applied, done, clock = states
    info = {RETURN: np.append(0, rewards.cumsum())} | info
    steps = int(done.argmax()) if done.any() else env.horizon
    info = {name: values[: steps + 1] for name, values in info.items()}
    task = cast(TaskEnvironment, env).task
    metric, units = metric or env.performance_metric, units or {}
    if metric is None or metric not in info:
        raise ValueError(f"The metric {metric!r} is not in env.info(state): {sorted(info)}.")
    times, axis = _abscissa(task, clock[: steps + 1], units)
    record = dict(zip(env.outcome_names, outcomes[:steps].T, strict=True))
    above = 1 if len(record) >= _RASTER_FROM else min(len(record), _RECORD_STRIPS)
    observables = {name: info[name] for name in task.reported_observables if name != metric}

    with _figure((10, 5), title, path) as figure:
        halves = figure.add_gridspec(1, 2, wspace=0.04)
        strips = _column(halves[0], above + min(env.action_dim, _STRIPS))
        if len(record) >= _RASTER_FROM:
            _draw_raster(strips[0], times, record)
        elif record:
            _draw_record(strips[:above], task, times, record)
        _draw_pulse(strips[above:], task, times, pulse[:steps], applied[1 : steps + 1], units)
        heading = "Controls" if isinstance(policy, Agent) else "Pulse"
        left_out = f" ({_CHANNELS} of {env.action_dim})" if env.action_dim > _CHANNELS else ""
        strips[above].set_title(heading + left_out)
        panels = _column(halves[1], 2 if observables else 1)
        if observables:
            heading = "Observables, given the record" if record else "Observables"
            _draw_observables(panels[0], times, observables, heading)
        unit = units.get("energy", "") if metric in ("energy", "ergotropy") else ""
        _draw_metric(panels[-1], times, metric, info[metric], unit)
        for column in (strips, panels):
            column[-1].set_xlabel(axis)
            if axis == _STEP:
                column[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
            figure.align_ylabels(column)
    return figure


def plot_learning_curve(
    curve: Sequence[Sequence[float]] | Mapping[str, Sequence[Sequence[float]]],
    path: str | PathLike[str] | None = None,
    title: str = "",
    *,
    levels: Mapping[str, float] | None = None,
) -> Figure:
    """Draw the mean return against the steps of training, in a band of one standard error.

    Args:
        curve: Rows of (steps, mean return, standard error), as in `qenvs.agents.Training.curve`;
            or several such curves, by name.
        path: Where to save the figure, in the format of its suffix.
        levels: Returns to draw as horizontal lines, by name, such as the best fixed pulse's.
    """
    named = curve if isinstance(curve, Mapping) else {"agent": curve}
    curves = {name: np.asarray(rows, float) for name, rows in named.items()}
    if not curves or any(rows.shape[1:] != (3,) or not len(rows) for rows in curves.values()):
        raise ValueError("A curve needs one or more rows of (steps, mean return, standard error).")
    levels = dict(sorted((levels or {}).items(), key=lambda level: -level[1]))

    with _figure((7, 3.6), title, path) as figure:
        axes, lines = figure.add_subplot(), []
        for k, (steps, mean, error) in enumerate(rows.T for rows in curves.values()):
            colour, marker = _COLOURS[k % len(_COLOURS)], "o" if len(steps) == 1 else ""
            axes.fill_between(steps, mean - error, mean + error, color=colour, alpha=0.2, lw=0)
            lines += axes.plot(steps, mean, color=colour, linewidth=1.8, marker=marker)
        for k, level in enumerate(levels.values()):
            dashes = ("--", ":", "-.")[k % 3]
            lines.append(axes.axhline(level, color=(_INK, _GREY)[k // 3 % 2], lw=1, ls=dashes))
        axes.autoscale(axis="y")  # axhline alone leaves a line near the edge without a margin
        if levels or isinstance(curve, Mapping):
            labels = [*curves, *(f"{name}: {level:.4g}" for name, level in levels.items())]
            axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set(xlabel="steps of the environment", ylabel="mean return")
    return figure


def plot_sweep(
    points: Mapping[str, Sequence[float] | np.ndarray],
    values: ArrayLike,
    path: str | PathLike[str] | None = None,
    title: str = "",
    *,
    metric: str = "fidelity",
) -> Figure:
    """Draw a metric against the first swept name; a fidelity as 1 − F, on a log scale.

    Args:
        points: Each name's values, as in what `qenvs.robust.sweep` returns.
        values: With an axis for each name. Each point of the later ones gets a line.
        path: Where to save the figure, in the format of its suffix.
    """
    (name, abscissa), *others = points.items()
    lines = np.asarray(values, float).reshape(len(abscissa), -1).T
    labels = [
        ", ".join(f"{other} = {x:.4g}" for (other, _), x in zip(others, point, strict=True))
        for point in itertools.product(*(each for _, each in others))
    ]
    with _figure((7, 3.6), title, path) as figure:
        axes, is_fidelity = figure.add_subplot(), metric == "fidelity"
        drawn = [
            axes.plot(abscissa, line, ".-", color=_COLOURS[k % len(_COLOURS)])[0]
            for k, line in enumerate(np.maximum(1 - lines, 1e-16) if is_fidelity else lines)
        ]
        if is_fidelity:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.0e}"))
            axes.yaxis.set_minor_formatter(LogFormatter())
        if others and len(drawn) <= len(_COLOURS):
            axes.legend(drawn, labels, loc="upper left", bbox_to_anchor=(1, 1))
        axes.set(xlabel=name, ylabel="infidelity, 1 − F" if is_fidelity else metric, xmargin=0.02)
    return figure


def file_format(path: str | PathLike[str]) -> str:
    """The format that the suffix of `path` names."""
    kind = Path(path).suffix[1:].lower()
    if kind == "pgf" or kind not in FigureCanvasBase.get_supported_filetypes():  # pgf needs TeX
        raise ValueError(f"{path} must end in a picture's suffix, such as .png, .svg or .pdf.")
    return kind


@contextmanager
def _figure(
    size: tuple[float, float], title: str, path: str | PathLike[str] | None
) -> Iterator[Figure]:
    """A figure in our style, which gets its title and is saved once it is drawn."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=size, layout="constrained")
        yield figure
        if title:
            figure.suptitle(title, fontsize=12, fontweight="bold", x=0.01, ha="left")
        if path is not None:
            figure.savefig(picture := io.BytesIO(), format=file_format(path), dpi=130)
            write_file(path, picture.getvalue())


@eqx.filter_jit
def _play(env: Environment, policy: Array | Agent, key: Array) -> Any:
    """What is read of the state at the start and after each step, and what of each step."""

    def read(state: Any) -> Any:
        return env.info(state), state.applied, state.done, state.t

    def record(step: Transition) -> Any:
        outcomes = as_row(env._held_outcomes(step.state), env.outcome_names)
        return read(step.state), (step.action, step.timestep.reward, outcomes)

    start = env.reset(key)
    later, of_steps = run_steps(env, policy, key, record, start=start).records
    return prepended(read(start[0]), later), of_steps


def _abscissa(task: Task, clock: np.ndarray, units: Mapping[str, str]) -> tuple[np.ndarray, str]:
    """The time; or the step's number, if steps differ in length or take none."""
    numbers = np.arange(len(clock))
    length = task.dt if task.step is None else clock[1]
    if task.step is None or (length > 0 and np.allclose(clock / length, numbers, rtol=1e-4)):
        return numbers * length, _labelled("time", units.get("time"))
    return numbers, _STEP


def _draw_record(
    strips: list[Axes], task: Task, times: np.ndarray, record: Mapping[str, np.ndarray]
) -> None:
    shown, total = len(strips), len(record)
    strips[0].set_title(f"Record ({shown} of {total} outcomes)" if shown < total else "Record")
    monitors = {each.name: each.monitor for each in task.model.monitors}
    for axes, (name, readings) in zip(strips, record.items(), strict=False):
        if monitors.get(name) == "homodyne":
            axes.stairs(readings, times, baseline=None, color=_INK, linewidth=0.9)
        else:
            middles = (times[:-1] + times[1:]) / 2
            axes.vlines(middles, 0, readings, color=_GREY, linewidth=0.8)
            axes.plot(middles, readings, "o", color=_INK, markersize=3.5)
            if (readings == readings.round()).all():
                axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
                axes.update_datalim([(times[0], 0), (times[0], 1)])
            axes.set_ymargin(0.15)
        axes.use_sticky_edges = False
        axes.set_ylabel(name)


def _draw_raster(axes: Axes, times: np.ndarray, record: Mapping[str, np.ndarray]) -> None:
    names, rows = list(record), np.array(list(record.values()))
    edges = np.arange(len(names) + 1) - 0.5
    image = axes.pcolormesh(times, edges, rows, cmap="Greys_r", rasterized=True)
    axes.figure.colorbar(image, axes.inset_axes((1.02, 0, 0.025, 1)), ticks=MaxNLocator(2))
    named = np.linspace(0, len(names) - 1, 5).round().astype(int)
    axes.set_yticks(named, [names[k] for k in named])
    axes.invert_yaxis()
    axes.set_title(f"Record ({len(names)} outcomes)")


def _column(place: SubplotSpec, rows: int) -> list[Axes]:
    return list(place.subgridspec(rows, 1).subplots(sharex=True, squeeze=False)[:, 0])


def _draw_pulse(
    strips: list[Axes],
    task: Task,
    times: np.ndarray,
    wanted: np.ndarray,
    applied: np.ndarray,
    units: Mapping[str, str],
) -> None:
    own_units = channel_units(task, units)
    differs = ~np.isclose(wanted, applied, rtol=1e-5, atol=0).all(axis=0)
    for k, channel in enumerate(task.channels[:_CHANNELS]):
        axes, colour = strips[k % len(strips)], _COLOURS[(k + k // _STRIPS) % len(_COLOURS)]
        axes.stairs(applied[:, k], times, fill=True, color=colour, alpha=0.12, linewidth=0)
        drawn = [axes.stairs(applied[:, k], times, baseline=None, color=colour, linewidth=1.6)]
        if differs[k]:
            drawn.append(axes.stairs(wanted[:, k], times, baseline=None, color=_INK, linewidth=0.6))
        if k == differs.argmax() and differs[k]:
            axes.legend(drawn, ["applied", "asked for"], ncols=2, fontsize=8)
        label = _labelled(channel.name, own_units[channel.name], "\n" if len(strips) > 3 else " ")
        axes.set_ylabel(f"{axes.get_ylabel()}\n{label}".strip())
        axes.use_sticky_edges = False
        # Limits far from the pulse would only flatten it.
        reach = 1.5 * abs(applied[:, k]).max()
        for limit in (channel.low, channel.high):
            if abs(limit) <= reach:
                axes.plot(times[[0, -1]], [limit] * 2, color=_GREY, lw=0.8, ls=":", zorder=0.9)


def _draw_observables(
    axes: Axes, times: np.ndarray, values: Mapping[str, np.ndarray], heading: str
) -> None:
    moving = sorted(values, key=lambda name: -np.ptp(values[name]))[: len(_COLOURS)]
    names = [name for name in values if name in moving]
    lines = [
        axes.plot(times, values[name], color=colour, linewidth=1.5)[0]
        for name, colour in zip(names, _COLOURS, strict=False)
    ]
    # Explicit labels, since matplotlib would hide a name that starts with an underscore.
    legend = axes.legend(lines, ["-"] * len(names), loc="upper left", bbox_to_anchor=(1, 1))
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
    if len(names) < len(values):
        heading += f" (the {len(names)} of {len(values)} that move most)"
    axes.set_title(heading)
    axes.set_ylabel("expectation value")


def _draw_metric(axes: Axes, times: np.ndarray, name: str, values: np.ndarray, unit: str) -> None:
    axes.plot(times, values, color=_INK, linewidth=1.8)
    axes.plot(times[-1], values[-1], "o", color=_INK, markersize=4, clip_on=False)
    axes.set_ylabel(_labelled(name, unit))
    final = f"{values[-1]:.6g}"
    if name == "fidelity":
        axes.set_ylim(-0.03, 1.03)
        if 0 < 1 - values[-1] < 1e-3:
            final = f"1 − {1 - values[-1]:.1e}"
    axes.set_title(f"Final {name}: {final}")


def _labelled(name: str, unit: str | None, gap: str = " ") -> str:
    return f"{name}{gap}[{unit}]" if unit else name
