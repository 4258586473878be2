"""`test`."""

import json
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

import click

from qenvs_gen.cli.loading import chosen_tasks, project_options, replay_options
from qenvs_gen.cli.options import SEED
from qenvs_gen.cli.printing import print_json
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import ProjectError

if TYPE_CHECKING:
    from qenvs.testing import Result

_COLOURS = {"passed": "green", "failed": "red", "skipped": None, "warned": "yellow"}


@click.command("test")
@click.argument("task_ids", metavar="[ID]...", nargs=-1)
@click.option("--property", "names", multiple=True, metavar="NAME", help="Only this property.")
@click.option("--thorough", is_flag=True, help="More parameters, examples and episodes.")
@click.option("--seed", type=SEED, default=0, help="Of the examples.")
@click.option("--example", metavar="JSON", help="Replay this example of one property.")
@project_options
def test_tasks(
    task_ids: tuple[str, ...],
    names: tuple[str, ...],
    thorough: bool,
    seed: int,
    example: str | None,
    project: Project | None,
    as_json: bool,
) -> None:
    """Run the properties, each spec's checks and its lock's probes, on the tasks ID or on all."""
    try:
        from qenvs import testing
    except ModuleNotFoundError as error:
        raise ProjectError(str(error)) from None
    import jax

    from qenvs.testing.runner import chosen
    from qenvs_gen.versions.lock_property import lock_property

    if example is not None and (len(task_ids), len(names)) != (1, 1):
        raise click.UsageError("--example needs one ID and one --property.")
    replay = lock_property(project.specs if project else None)
    try:
        properties = chosen(
            [replay if n == "lock" else n for n in names or [*testing.PROPERTIES, "lock"]]
        )
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--property") from None
    profile = testing.THOROUGH if thorough else testing.DEFAULT
    reports: list[dict[str, Any]] = []
    for task_id in chosen_tasks(project, task_ids):
        started, results = time.perf_counter(), []
        if not as_json:
            click.secho(task_id, bold=True)
        found = testing.run(task_id, properties, profile=profile, seed=seed)
        for result in found if example is None else [_replayed(task_id, properties[0], example)]:
            results.append(_as_json(result))
            if not as_json:
                _print(result)
        reports.append(
            {"id": task_id, "seconds": time.perf_counter() - started, "results": results}
        )
        jax.clear_caches()
    totals = Counter(result["status"] for report in reports for result in report["results"])
    if as_json:
        print_json({"ok": not totals["failed"], "tasks": reports})
    else:
        summary = ", ".join(f"{totals[status]} {status}" for status in _COLOURS if totals[status])
        click.echo(f"{summary} in {sum(report['seconds'] for report in reports):.0f} s.")
    click.get_current_context().exit(int(totals["failed"] > 0))


def _replayed(task_id: str, prop: Any, text: str) -> "Result":
    from qenvs import testing

    try:
        example = json.loads(text)
        if not isinstance(example, dict):
            raise ValueError("It must be a JSON object, as a failure prints it.")
        return testing.replay(task_id, prop, example)
    except (TypeError, ValueError) as error:
        raise click.BadParameter(str(error), param_hint="--example") from None


def _print(result: "Result") -> None:
    status = click.style(f"{result.status:8}", _COLOURS[result.status])
    if result.status == "failed":
        click.echo(f"  {status} {result}{replay_options()}".replace("\n", "\n  "))
    else:
        click.echo(f"  {status} {result.property.name:17} {result.message}".rstrip())


def _as_json(result: "Result") -> dict[str, Any]:
    facts = {"property": result.property.name, "words": result.property.words}
    facts |= {"status": result.status, "message": result.message}
    if result.status != "failed":
        return facts | {"examples": result.examples}
    return facts | {"example": result.example, "replay": result.replay_command() + replay_options()}
