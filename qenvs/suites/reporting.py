"""Setting the results of several trainers side by side."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from qenvs.suites import statistics
from qenvs.suites.measuring import doubt
from qenvs.suites.results import Results, ResultsError, difference, load
from qenvs.support.mean import Mean


class TaskSummary(NamedTuple):
    """Means over seeds, with their standard errors.

    `total` is the return. It and `metric` leave out the `failed` runs, and are None if all failed.
    """

    label: str
    metric_name: str
    metric: Mean | None
    total: Mean | None
    score: Mean
    failed: int


@dataclass(frozen=True)
class Summary:
    """What `report` finds of one folder.

    Attributes:
        label: The folder's path, with an escape for each character that cannot be printed.
        iqm_interval: It covers 95%. None for one seed.
        improvement: By the label of each other folder, the probability of improvement over it.
        warnings: For each run that may owe something to a cutoff.
    """

    label: str
    results: Results
    tasks: tuple[TaskSummary, ...]
    iqm: float
    iqm_interval: tuple[float, float] | None
    improvement: Mapping[str, float]
    warnings: tuple[str, ...]

    def as_data(self) -> dict[str, Any]:
        """For JSON."""
        results, scores = self.results, self.results.scores
        thresholds = np.unique(scores)
        above = statistics.performance_profile(scores, thresholds)
        failures = [
            {"task": self.tasks[run.task].label, "seed": run.seed, "error": run.error}
            for run in results.failures
        ]
        return {
            "folder": self.label,
            "suite": results.suite.name,
            "trainer": results.trainer,
            "precision": results.precision,
            "seeds": results.seeds,
            "iqm": self.iqm,
            "iqm_interval": self.iqm_interval,
            "scores": scores.tolist(),
            "tasks": [self._task_data(k) for k in range(len(self.tasks))],
            "profile": {"thresholds": thresholds.tolist(), "share_above": above.tolist()},
            "probability_of_improvement": dict(self.improvement),
            "failures": failures,
            "warnings": list(self.warnings),
        }

    def _task_data(self, place: int) -> dict[str, Any]:
        task, entry = self.tasks[place], self.results.suite.tasks[place]
        means = {"metric": task.metric, "return": task.total, "score": task.score}
        runs = (self.results.runs[seed, place] for seed in range(self.results.seeds))
        return {
            **{name: getattr(entry, name) for name in ("id", "label", "lock", "zero", "one")},
            **{"steps": entry.steps, "steps_taken": [run.steps for run in runs]},
            **{"metric_name": task.metric_name, "failed": task.failed},
            **{name: mean and mean._asdict() for name, mean in means.items()},
        }


def report(*folders: str | PathLike[str] | Results, seeds: int | None = None) -> list[Summary]:
    """A summary of each folder, or of what `score` returned.

    Args:
        seeds: Read only so many seeds of each folder, as of one that is not finished.

    Raises:
        ResultsError: For results of different suites or locks, and a damaged or missing run.
    """
    every = [each if isinstance(each, Results) else load(each, seeds) for each in folders]
    for other in every[1:]:
        if cause := difference(other.suite, every[0].suite):
            raise ResultsError(
                f"{other.folder} cannot be set beside {every[0].folder}: it holds results {cause}."
            )
    return [_summary(results, every) for results in every]


def printable(text: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def _summary(results: Results, every: list[Results]) -> Summary:
    label, scores = printable(results.folder), results.scores
    improvement = {
        printable(other.folder): statistics.probability_of_improvement(scores, other.scores)
        for other in every
        if other is not results
    }
    doubts = (
        doubt(run.figures, f"In {label}, {results.name_of(run)}")
        for _, run in sorted(results.runs.items())
        if run.figures
    )
    tasks = tuple(_task(results, k, column) for k, column in enumerate(scores.T))
    overall = statistics.iqm(scores), statistics.iqm_interval(scores)
    return Summary(label, results, tasks, *overall, improvement, tuple(filter(None, doubts)))


def _task(results: Results, place: int, scores: np.ndarray) -> TaskSummary:
    def over_seeds(values: list[float]) -> Mean | None:
        return Mean.of(np.array(values)) if values else None

    runs = [results.runs[seed, place] for seed in range(results.seeds)]
    sound = [run.figures for run in runs if run.figures]
    metric = over_seeds([figures.metric.value for figures in sound])
    total = over_seeds([figures.total.value for figures in sound])
    label, failed = results.suite.tasks[place].label, len(runs) - len(sound)
    return TaskSummary(label, runs[0].metric, metric, total, Mean.of(scores), failed)
