"""Describing tasks: `list` and `show`."""

from typing import Any

import click

import qenvs
from qenvs_gen.cli.loading import chosen_tasks, make, project_options, registered_tasks
from qenvs_gen.cli.options import set_option
from qenvs_gen.cli.printing import abridged, print_json, print_table
from qenvs_gen.project import Project


@click.command("list")
@project_options
def list_tasks(project: Project | None, as_json: bool) -> None:
    """List the project's tasks; outside a project, the built-in ones."""
    specs = [qenvs.registry[i] for i in registered_tasks(project, by_name_only=True)]
    if as_json:
        fields = ("id", "model", "description", "deprecated")
        return print_json([{name: getattr(spec, name) for name in fields} for spec in specs])
    rows = []
    for spec in specs:
        sentence = spec.description.split(". ")[0].rstrip(".")
        rows.append((spec.id, f"(deprecated) {sentence}" if spec.deprecated else sentence))
    print_table(["task", "description"], rows)


@click.command()
@click.argument("task_id", metavar="ID")
@set_option
@project_options
def show(task_id: str, settings: dict[str, Any], project: Project | None, as_json: bool) -> None:
    """Show a task's arguments, sizes, and how it is propagated."""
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
