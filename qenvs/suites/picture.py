"""The picture of a report."""

import itertools
from collections.abc import Sequence
from os import PathLike

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qenvs.plotting import _COLOURS, _GREY, _figure
from qenvs.suites.reporting import Summary
from qenvs.suites.statistics import performance_profile

_LONGEST_LABEL = 40


def plot_report(summaries: Sequence[Summary], path: str | PathLike[str] | None = None) -> Figure:
    """Draw each run's score, the IQM with its interval, and the performance profile.

    Several folders also get their probabilities of improvement.

    Args:
        summaries: What `report` returned.
        path: Where to save the figure, in the format of its suffix.
    """
    if not summaries:
        raise ValueError("There are no results to draw.")
    first, count = summaries[0], len(summaries)
    rows = len(first.tasks) + 1
    pairs = list(itertools.combinations(summaries, 2))
    heights = [max(2.6, rows * (0.25 + 0.08 * count)), *([0.3 * len(pairs)] if pairs else [])]
    with _figure((10, sum(heights) + len(heights)), first.results.suite.name, path) as figure:
        grid = figure.add_gridspec(len(heights), 2, height_ratios=heights, wspace=0.04)
        runs, profile = figure.add_subplot(grid[0, 0]), figure.add_subplot(grid[:, 1])
        every = np.concatenate([[0, 1], *(each.results.scores.ravel() for each in summaries)])
        ends = np.array([every.min(), every.max()]) + np.array([-0.04, 0.04]) * np.ptp(every)
        lines = []
        for k, summary in enumerate(summaries):
            colour, scores = _COLOURS[k % len(_COLOURS)], summary.results.scores
            _draw_runs(runs, summary, 0.6 * ((k + 0.5) / count - 0.5), colour)
            thresholds = np.union1d(scores, ends)
            above = performance_profile(scores, thresholds)
            lines += profile.step(thresholds, above, where="post", color=colour, linewidth=1.8)
        for anchor in (0, 1):
            runs.axvline(anchor, color=_GREY, linewidth=0.8, linestyle=":")
        runs.set_yticks(range(rows), [*(_short(task.label) for task in first.tasks), "IQM"])
        runs.set(xlabel="score", xmargin=0.04, ylim=(rows - 0.5, -0.5))
        runs.set_title("Each run, and the IQM with its 95% interval")
        profile.set(xlabel="score τ", ylabel="share of runs above τ", ylim=(-0.02, 1.02))
        profile.set_title("Performance profile")
        legend = profile.legend(lines, ["-"] * count)  # which would hide a label such as "_a"
        for text, summary in zip(legend.get_texts(), summaries, strict=True):
            text.set_text(_short(summary.label))
        if pairs:
            _draw_improvement(figure.add_subplot(grid[1, 0]), pairs)
    return figure


def _draw_runs(axes: Axes, summary: Summary, shift: float, colour: str) -> None:
    results, last = summary.results, len(summary.tasks) + shift
    for run in results.runs.values():
        marker = "o" if run.figures else "x"
        axes.plot(results.score_of(run), run.task + shift, marker, color=colour, ms=5, alpha=0.7)
    if summary.iqm_interval:
        axes.plot(summary.iqm_interval, [last] * 2, color=colour, linewidth=2.5, alpha=0.6)
    axes.plot(summary.iqm, last, "D", color=colour, markersize=5)


def _draw_improvement(axes: Axes, pairs: list[tuple[Summary, Summary]]) -> None:
    chances = [one.improvement.get(other.label, 0.5) for one, other in pairs]
    names = [f"{_short(one.label)} over {_short(other.label)}" for one, other in pairs]
    axes.barh(range(len(pairs)), chances, 0.6, color=_GREY, tick_label=names)
    axes.axvline(0.5, color="black", linewidth=0.8, linestyle=":")
    axes.set(xlim=(0, 1), ylim=(len(pairs) - 0.5, -0.5), title="Probability of improvement")


def _short(label: str) -> str:
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[:half]}…{label[1 - half :]}"
