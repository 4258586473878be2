"""`report`."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from qenvs.support import limits
from qenvs_gen.cli.options import json_option, plot_option
from qenvs_gen.cli.printing import print_json, print_table, print_warnings
from qenvs_gen.syntax.diagnostics import ProjectError

if TYPE_CHECKING:
    from qenvs.suites import Summary

SEEDS = click.IntRange(1, limits.SUITE_SEEDS)
_THRESHOLDS = (0, 0.25, 0.5, 0.75, 0.9, 1)
_RESULTS = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command()
@click.argument("folders", metavar="FOLDER...", nargs=-1, required=True, type=_RESULTS)
@click.option("--seeds", type=SEEDS, help="Read only so many seeds of each. Default: all.")
@plot_option("the scores, the IQM and the performance profile")
@json_option
def report(folders: tuple[Path, ...], seeds: int | None, plot: Path | None, as_json: bool) -> None:
    """Set the results of `score` side by side."""
    from qenvs import suites

    try:
        summaries = suites.report(*folders, seeds=seeds)
    except suites.ResultsError as error:
        raise ProjectError(str(error)) from None
    if plot:
        suites.plot_report(summaries, plot)
    if as_json:
        print_json([summary.as_data() for summary in summaries])
    else:
        print_report(summaries)


def print_report(summaries: Sequence["Summary"]) -> None:
    from qenvs.suites import performance_profile
    from qenvs.suites.reporting import printable

    def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        """One folder needs no column of folders."""
        kept = [k for k, name in enumerate(headings) if name != "folder" or len(summaries) > 1]
        print_table([headings[k] for k in kept], ([row[k] for k in kept] for row in rows))

    suite = summaries[0].results.suite
    tasks = [
        [task.label, each.label, task.metric_name, task.metric or "-", task.score, task.failed]
        for place in range(len(suite.tasks))
        for each in summaries
        for task in [each.tasks[place]]
    ]
    table([suite.name, "folder", "metric", "value", "score", "failed"], tasks)
    click.echo("Means over seeds, ± their standard errors.\n")
    overall = [
        [printable(s.results.trainer), s.label, s.results.seeds, f"{s.iqm:.3f}", _interval(s)]
        for s in summaries
    ]
    table(["trainer", "folder", "seeds", "IQM", "95% interval"], overall)
    click.echo("\nPerformance profile: the share of runs with a score")
    profiles = [
        [s.label, *(f"{share:.2f}" for share in performance_profile(s.results.scores, _THRESHOLDS))]
        for s in summaries
    ]
    table(["folder", *(f"> {threshold}" for threshold in _THRESHOLDS)], profiles)
    if len(summaries) > 1:
        click.echo()
    for one, other in itertools.combinations(summaries, 2):
        chance = one.improvement[other.label]
        click.echo(f"Probability of improvement of {one.label} over {other.label}: {chance:.3f}")
    for each in summaries:
        for run in each.results.failures:
            where = f"{each.label}, {each.results.name_of(run)}"
            click.echo(f"Failed, and scored 0: {where}: {printable(run.error)}")
        print_warnings(each.warnings)


def _interval(summary: "Summary") -> str:
    ends = summary.iqm_interval
    return f"[{ends[0]:.3f}, {ends[1]:.3f}]" if ends else "needs 2 seeds"
