"""Baselines as the cells of tables, and the agent's learning curve."""

import statistics
from pathlib import Path

from qenvs.support.mean import Mean
from qenvs_gen.analysis.scores import Baselines, Score, TrainedAgent
from qenvs_gen.emit.pages.figures import Picture, stamped

LABELS = {
    "random": "Random",
    "pulse": "Best fixed pulse",
    "reference": "Reference",
    "agent": "Agent",
}
SUMMARY = ("Metric", *LABELS.values(), "Between seeds", "Budget of a seed")
LEGEND = (
    "Figures are means, with the task's noise on. A return is often the metric's gain since the "
    "start. ± spans the 95% interval that the episodes leave; a figure without it was the same in "
    "every episode played. Between seeds stands the standard deviation of their mean returns."
)
_NORMAL_95 = 1.96


def summary(known: Baselines, metric: str) -> list[str]:
    """A cell under each of `SUMMARY`. A metric follows its return in brackets."""

    def cell(score: Score) -> str:
        beside = "" if metric == "return" else f" ({interval(score.metric)})"
        return interval(score.total) + beside

    scores, agent = known.scores, known.agent
    cells = [metric, *(cell(scores[name]) if name in scores else "" for name in LABELS)]
    return [*cells, spread(agent), budget(agent)] if agent else [*cells, "", ""]


def rows(known: Baselines) -> list[tuple[str, str, str, str]]:
    """For each baseline and each replay its label, return, metric and normalised return."""
    low, high = known.returns.get("random"), max(known.returns.values(), default=0)

    def row(label: str, score: Score) -> tuple[str, str, str, str]:
        total = score.total.value
        normalised = "" if low is None or high <= low else f"{(total - low) / (high - low):.3f}"
        return label, interval(score.total), interval(score.metric), normalised

    found = []
    for name, score in known.scores.items():
        found.append(row(LABELS[name], score))
        if score.raised:
            found.append(row(f"… with {score.raised.levels}", score.raised))
    return found


def interval(mean: Mean) -> str:
    return str(Mean(mean.value + 0.0, _NORMAL_95 * mean.error))


def spread(agent: TrainedAgent) -> str:
    means = [seed.score.total.value for seed in agent.seeds]
    return f"{statistics.stdev(means):.2g}" if len(means) > 1 else "one seed"


def budget(agent: TrainedAgent) -> str:
    return f"{agent.steps:,} steps of {agent.algorithm}"


def learning_figure(known: Baselines, path: Path) -> Picture | None:
    if (agent := known.agent) is None:
        return None
    curves = {f"seed {k}": seed.curve for k, seed in enumerate(agent.seeds)}
    levels = {LABELS[name].lower(): v for name, v in known.returns.items() if name != "agent"}
    levels.pop("random", None)  # it would flatten the part that matters
    title = f"{known.id}: {agent.algorithm}"

    def draw() -> tuple[object, str]:
        from qenvs.plotting import plot_learning_curve

        return plot_learning_curve(curves, None, title, levels=levels), str(agent.score.total)

    return stamped(path, [title, curves, levels], known.id, draw)
