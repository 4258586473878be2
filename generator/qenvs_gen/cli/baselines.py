"""`baselines`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import qenvs
from qenvs_gen.cli.loading import chosen_tasks, project_options, required
from qenvs_gen.cli.options import ALGORITHM, FOLDER, SECONDS, steps_option
from qenvs_gen.cli.printing import print_json, print_table, print_warnings, report_failure
from qenvs_gen.cli.saving import INTERRUPTED
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import ProjectError

if TYPE_CHECKING:
    from qenvs_gen.analysis.scores import Baselines


@click.command(context_settings={"show_default": True})
@click.argument("task_ids", metavar="[ID]...", nargs=-1)
@click.option("--seeds", type=click.IntRange(1, 100), default=3, help="How many agents to train.")
@click.option(
    "--seconds", type=SECONDS, default=120.0,
    help="About how long each one trains, and the search for the best pulse may take.",
)  # fmt: skip
@steps_option("In place of --seconds, each one's steps of the environment, such as 1e6.")
@click.option("--algorithm", type=ALGORITHM, help="Default: as `train` chooses.")
@click.option("--again", is_flag=True, help="Measure anew what is already stored.")
@click.option("--policies", type=FOLDER, help="A folder for the policy of each task's best seed.")
@project_options
def baselines(
    task_ids: tuple[str, ...],
    again: bool,
    policies: Path | None,
    project: Project | None,
    as_json: bool,
    **budget: Any,
) -> None:
    """Measure and store each task's scores to beat. It goes on from where it last stopped."""
    from qenvs_gen.emit import write
    from qenvs_gen.project.build import plan_build
    from qenvs_gen.project.measuring import Budget, completed, doubts, keep_if_best
    from qenvs_gen.versions import baselines as stored

    project = required(project)
    chosen, tasks = chosen_tasks(project, task_ids), plan_build(project)[0].tasks
    if foreign := [task_id for task_id in chosen if task_id not in tasks]:
        raise click.UsageError(f"{foreign[0]} is not a task of this project.")
    results, errors, status = [], {}, 0
    try:
        for task_id in chosen:
            known = (stored.blank if again else stored.current)(project.specs, tasks[task_id])
            path = stored.path_of(project.specs, task_id)
            try:
                for measured in completed(known, Budget(**budget)):
                    name, known, training = measured
                    if policies:
                        keep_if_best(measured, policies)
                    write.apply(write.Changes({path: known.encoded()}, []))
                    # The package holds the scores, and a stale one would keep this from resuming.
                    write.apply(plan_build(project, code_only=True)[1])
                    click.echo(f"{task_id}: measured the {name}", err=True)
                    if training and known.agent and len(known.agent.seeds) == 1:
                        click.echo(f"{task_id}: {training.choices()}", err=True)
            except (ArithmeticError, ImportError, ValueError) as error:
                errors[task_id], status = str(error), 1
                report_failure(ProjectError(f"{task_id}: {error}"), False)
            results.append(known)
    except KeyboardInterrupt:
        click.echo("Interrupted. Run the same command, without --again, to go on.", err=True)
        status = INTERRUPTED
    write.apply(plan_build(project)[1])
    notes = [note for known in results for note in doubts(known)]
    if as_json:
        report = {"ok": not status, "tasks": list(map(_as_data, results)), "errors": errors}
        print_json(report | {"warnings": notes})
    else:
        _print(results)
    print_warnings(notes)
    click.get_current_context().exit(status)


def _as_data(known: "Baselines") -> dict[str, Any]:
    found: dict[str, Any] = {name: score.as_data() for name, score in known.scores.items()}
    if agent := known.agent:
        seeds = [seed.score.total._asdict() for seed in agent.seeds]
        found["agent"] |= {"algorithm": agent.algorithm, "steps": agent.steps, "seeds": seeds}
    return {"id": known.id, "lock": known.lock, "metric": _metric(known), **found}


def _metric(known: "Baselines") -> str:
    return str(qenvs.make(known.id).performance_metric)


def _print(results: list["Baselines"]) -> None:
    from qenvs_gen.emit.pages.baselines import LEGEND, budget, rows, spread

    for known in results:
        metric = _metric(known)
        width = 2 if metric == "return" else 3
        print_table([known.id, "return", metric][:width], (row[:width] for row in rows(known)))
        if agent := known.agent:
            click.echo(f"Each seed took {budget(agent)}. Between seeds: {spread(agent)}.")
        click.echo()
    click.echo(LEGEND)
