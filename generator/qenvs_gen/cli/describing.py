"""Describing tasks and suites: `list` and `show`."""

from dataclasses import asdict
from typing import Any

import click

import qenvs
from qenvs.registration import Suite, suites
from qenvs.support.suggest import suggestion
from qenvs_gen.cli.loading import chosen_tasks, fresh_package, make, project_options, suites_of
from qenvs_gen.cli.options import set_option
from qenvs_gen.cli.printing import abridged, print_json, print_table
from qenvs_gen.project import Project, registered_by


@click.command("list")
@click.option("--suites", "only_suites", is_flag=True, help="List the suites alone.")
@project_options
def list_tasks(only_suites: bool, project: Project | None, as_json: bool) -> None:
    """List the project's tasks and suites; outside a project, the built-in ones.

    The JSON has the tasks alone, or with --suites the suites.
    """
    package = fresh_package(project, by_name_only=True)
    specs = [] if only_suites else [qenvs.registry[i] for i in registered_by(package)]
    own_suites = [suites[name] for name in suites_of(package)]
    if as_json and only_suites:
        return print_json([_suite_facts(suite) for suite in own_suites])
    if as_json:
        fields = ("id", "model", "description", "deprecated")
        return print_json([{name: getattr(spec, name) for name in fields} for spec in specs])
    rows = []
    for spec in specs:
        sentence = _first_sentence(spec.description)
        rows.append((spec.id, f"(deprecated) {sentence}" if spec.deprecated else sentence))
    if rows:
        print_table(["task", "description"], rows)
    if rows and own_suites:
        click.echo()
    if own_suites or only_suites:
        rows = [(suite.name, _first_sentence(suite.description)) for suite in own_suites]
        print_table(["suite", "description"], rows)


def _first_sentence(text: str) -> str:
    return text.split(". ")[0].rstrip(".")


def _suite_facts(suite: Suite) -> dict[str, Any]:
    tasks = [asdict(entry) for entry in suite.tasks]
    return {"suite": suite.name, "description": suite.description, "tasks": tasks}


def _show_suite(name: str, project: Project | None, as_json: bool) -> None:
    fresh_package(project)
    if name not in suites:
        hint = suggestion(name, [*suites, *qenvs.registry])
        raise click.UsageError(f"There is no task or suite {name!r}. {hint}")
    if as_json:
        return print_json(_suite_facts(suites[name]))
    print_table(["", ""], [("suite", name), ("description", suites[name].description)])
    click.echo()
    rows = [(e.label, f"{e.steps:,}", str(e.zero), str(e.one), e.lock) for e in suites[name].tasks]
    print_table(["task", "steps", "zero", "one", "lock"], rows)


@click.command()
@click.argument("task_id", metavar="ID")
@set_option
@project_options
def show(task_id: str, settings: dict[str, Any], project: Project | None, as_json: bool) -> None:
    """Show a task's arguments, sizes, and how it is propagated; or a suite's tasks."""
    if "/" not in task_id and not settings:
        return _show_suite(task_id, project, as_json)
    from qenvs_gen.cli.feedback_facts import feedback_facts

    spec = qenvs.registry[chosen_tasks(project, [task_id])[0]]
    env: Any = make(task_id, settings)
    task = env.task
    facts = {
        "id": spec.id,
        "description": spec.description,
        "model": spec.model,
        "units": dict(spec.units),
        "systems": {site.name: site.size for site in task.model.space.sites},
        "horizon": env.horizon,
        "dt": env.dt,
        "controls": {
            c.name: {"values": c.values} if c.values else [c.low, c.high] for c in task.channels
        },
        **feedback_facts(task, env),
        "observation_dim": env.observation_dim,
        "observables": list(task.default_observables),
        "info": task.info_names,
        "reward": f"gain of {task.reward.name}" if task.reward.name else "an expression",
        "metric": env.performance_metric,
        **env.episode.engine.describe(),
        "references": list(spec.references),
    }
    if as_json:
        print_json(facts | {"arguments": dict(spec.kwargs)})
        return
    print_table(["", ""], ((key, _in_words(value)) for key, value in facts.items() if value))
    click.echo()
    print_table(["argument", "meaning"], spec.kwargs.items())


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(abridged([f"{key}: {_in_words(entry)}" for key, entry in value.items()]))
    if isinstance(value, list | tuple):
        entries = abridged([_in_words(entry) for entry in value])
        is_numeric = all(isinstance(entry, float) for entry in value)
        return f"[{', '.join(entries)}]" if is_numeric else "; ".join(entries)
    return f"{value:g}" if isinstance(value, float) else str(value)
