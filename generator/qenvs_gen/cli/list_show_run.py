"""`list`, `show` and `run`."""

import warnings
from pathlib import Path
from typing import Any

import click

import qenvs
from qenvs_gen.cli.common import (
    chosen_tasks,
    make,
    print_json,
    print_table,
    print_warnings,
    project_options,
    registered_tasks,
)
from qenvs_gen.cli.feedback_facts import feedback_facts
from qenvs_gen.cli.options import FILE, SEED, plot_option, read_pulse, set_option
from qenvs_gen.project import Project


@click.command("list")
@project_options
def list_tasks(project: Project | None, as_json: bool) -> None:
    """List the project's tasks; outside a project, the built-in ones."""
    specs = [qenvs.registry[i] for i in registered_tasks(project, by_name_only=True)]
    if as_json:
        print_json(
            [
                {
                    "id": s.id,
                    "model": s.model,
                    "description": s.description,
                    "deprecated": s.deprecated,
                }
                for s in specs
            ]
        )
    else:
        rows = (
            (s.id, "(deprecated) " * bool(s.deprecated) + s.description.split(". ")[0].rstrip("."))
            for s in specs
        )
        print_table(["task", "description"], rows)


@click.command()
@click.argument("task_id", metavar="ID")
@set_option
@project_options
def show(task_id: str, settings: dict[str, Any], project: Project | None, as_json: bool) -> None:
    """Show a task's arguments, sizes, and how it is propagated."""
    spec = qenvs.registry[chosen_tasks(project, [task_id])[0]]
    env = make(task_id, settings)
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
        "propagator": env.episode.plan.describe(),
        "references": list(spec.references),
    }
    if as_json:
        print_json(facts | {"arguments": dict(spec.kwargs)})
        return
    print_table(["", ""], ((key, _in_words(value)) for key, value in facts.items() if value))
    click.echo()
    print_table(["argument", "meaning"], spec.kwargs.items())


@click.command()
@click.argument("task_ids", metavar="[ID]...", nargs=-1)
@click.option("--pulse", type=FILE, help="A Pulse file to play.")
@click.option("--seed", type=SEED, default=0, help="Of the noise and of a random pulse.")
@plot_option
@set_option
@project_options
def run(
    task_ids: tuple[str, ...],
    pulse: Path | None,
    seed: int,
    plot: Path | None,
    settings: dict[str, Any],
    project: Project | None,
    as_json: bool,
) -> None:
    """Play one episode of each task: its reference pulse, or a random one if it has none."""
    import jax

    results, chosen = [], chosen_tasks(project, task_ids)
    if plot and len(chosen) != 1:
        raise click.UsageError("--plot draws one task. Give one ID.")
    for task_id in chosen:
        env = make(task_id, settings)
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                source, actions = _actions(task_id, env, pulse, seed)
            state, rewards = env.rollout(actions, jax.random.key(seed))
        except ValueError as error:
            raise click.UsageError(f"{task_id}: {error}") from None
        notes = [str(warning.message) for warning in caught]
        print_warnings(f"{task_id}: {note}" for note in notes)
        info = {name: float(value) for name, value in env.info(state).items()}
        outcome = {
            "steps": int(state.step),
            "return": float(rewards.sum()),
            "metric": env.performance_metric,
        }
        results.append({"id": task_id, "pulse": source, **outcome, "info": info, "warnings": notes})
        if plot:
            from qenvs.plotting import plot_episode

            title = f"{task_id}: {source}" + " pulse" * (pulse is None)
            units = qenvs.registry[task_id].units
            plot_episode(env, actions, plot, title, units, key=jax.random.key(seed))
    if as_json:
        print_json(results[0] if len(task_ids) == 1 else results)
        return
    rows = (
        (r["id"], r["pulse"], r["steps"], r["return"], r["metric"], r["info"][r["metric"]])
        for r in results
    )
    print_table(["task", "pulse", "steps", "return", "metric", "value"], rows)
    if len(task_ids) == 1:
        click.echo()
        print_table(["final info", "value"], results[0]["info"].items())


def _actions(task_id: str, env: Any, file: Path | None, seed: int) -> tuple[str, Any]:
    import numpy as np

    from qenvs.definition.playback import PulseWarning, clipping

    shape = (env.horizon, env.action_dim)
    if file:
        actions = read_pulse(file, env)
        # The rollout refuses another shape.
        if actions.shape == shape and (note := clipping(file.name, actions, env.task.channels)):
            warnings.warn(note, PulseWarning, stacklevel=2)
        return file.name, actions
    if reference := qenvs.registry[task_id].reference:
        try:
            return "reference", reference(env)
        except ValueError as error:  # stored samples fit one horizon only
            warnings.warn(f"The reference pulse does not fit. {error}", PulseWarning, stacklevel=2)
    return "random", np.random.default_rng(seed).uniform(env.action_low, env.action_high, shape)


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_in_words(entry)}" for key, entry in value.items())
    if isinstance(value, list | tuple):
        is_numeric = all(isinstance(entry, float) for entry in value)
        return f"[{', '.join(map(_in_words, value))}]" if is_numeric else "; ".join(value)
    return f"{value:g}" if isinstance(value, float) else str(value)
