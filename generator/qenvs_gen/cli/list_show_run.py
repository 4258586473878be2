"""`list`, `show` and `run`."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from qenvs_gen.cli.options import FILE, SEED, plot_option, set_option, sweep_option
from qenvs_gen.cli.playing import (
    EPISODES,
    default_episodes,
    played,
    print_sweep,
    shown,
    sweep_report,
)
from qenvs_gen.cli.settings import Settings
from qenvs_gen.cli.stored_files import actions_of, read_policy, read_pulse
from qenvs_gen.project import Project

if TYPE_CHECKING:
    import numpy as np

    from qenvs.definition.task import Channel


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
    from qenvs_gen.cli.feedback_facts import feedback_facts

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
        **env.episode.engine.describe(),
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
@click.option(
    "--pulse", type=FILE,
    help="A Pulse file or an exported table to play, on the task and arguments that it names.",
)  # fmt: skip
@click.option(
    "--policy", "policy_file", type=FILE,
    help="A file from `train` to play, on the task and arguments that it names.",
)  # fmt: skip
@click.option("--seed", type=SEED, default=0, help="Of the episodes and of a random pulse.")
@click.option(
    "--episodes", type=click.IntRange(min=1),
    help=f"How many to average. Default: {EPISODES} if the task measures or draws, or a policy "
    "meets noise, else 1.",
)  # fmt: skip
@sweep_option
@plot_option
@set_option
@project_options
def run(
    task_ids: tuple[str, ...],
    pulse: Path | None,
    policy_file: Path | None,
    seed: int,
    episodes: int | None,
    sweep: tuple[str, ...],
    plot: Path | None,
    settings: dict[str, Any],
    project: Project | None,
    as_json: bool,
) -> None:
    """Play each task's reference policy or pulse, or a random pulse if it has neither."""
    import jax

    from qenvs import keys

    if pulse and policy_file:
        raise click.UsageError("--pulse and --policy both say what to play. Give one.")
    results, chosen = [], chosen_tasks(project, task_ids)
    trained, stored, origin = None, None, None
    if policy_file:
        trained, origin = read_policy(policy_file)
    elif pulse:
        stored, origin = read_pulse(pulse)
    if origin and not task_ids:
        task_ids = (origin.task_among(chosen),)
        chosen = list(task_ids)
    if (plot or sweep) and len(chosen) != 1:
        raise click.UsageError(
            f"{'--plot draws' if plot else '--sweep plays'} one task. Give one ID."
        )
    all_settings = [Settings(task_id, origin, settings) for task_id in chosen]
    for task_id, applied in zip(chosen, all_settings, strict=True):
        env, key, swept = applied.make(), jax.random.key(seed), None
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", UserWarning)
                policy: Any = trained
                if policy_file:
                    source = policy_file.name
                elif pulse and stored:
                    source, policy = pulse.name, actions_of(stored, env, applied)
                    _warn_of_clipping(source, policy, env.task.channels)
                else:
                    source, policy = _reference(task_id, env, seed)
            outcome = played(env, policy, key, episodes or default_episodes(env, policy))
            if sweep and callable(policy):
                raise ValueError("--sweep plays a pulse, and this is a policy.")
            swept = qenvs.robust.sweep(env, policy, sweep) if sweep else None
        except ValueError as error:
            raise click.UsageError(f"{task_id}: {error}") from None
        notes = [str(warning.message) for warning in caught]
        print_warnings(f"{task_id}: {note}" for note in notes)
        results.append({"id": task_id, "pulse": source, **outcome, "warnings": notes})
        results[-1] |= applied.report()
        if swept:
            results[-1]["sweep"] = sweep_report(swept)
        if plot and swept:
            from qenvs.plotting import plot_sweep

            plot_sweep(
                swept.points, swept.values, plot, f"{task_id}: {source}", metric=swept.metric
            )
        elif plot:
            from qenvs.plotting import plot_episode

            title = f"{task_id}: {source}" + " pulse" * (pulse is None and not callable(policy))
            if "episodes" in outcome:
                title, key = f"{title}, first episode", keys.episode_key(key, 0)
            plot_episode(env, policy, plot, title, qenvs.registry[task_id].units, key=key)
    if as_json:
        print_json(results[0] if len(task_ids) == 1 else results)
        return
    rows = (
        (r["id"], r["pulse"], r["steps"], shown(r, "return"), r["metric"], shown(r, r["metric"]))
        for r in results
    )
    print_table(["task", "pulse", "steps", "return", "metric", "value"], rows)
    if origin:
        click.echo("\n" + "\n".join(applied.in_words() for applied in all_settings))
    if len(task_ids) == 1 and (only := results[0])["info"]:
        click.echo()
        print_table(["final info", "value"], ((n, shown(only, n)) for n in only["info"]))
    if sweep and swept:
        click.echo()
        print_sweep(swept)
    if counts := [r["episodes"] for r in results if "episodes" in r]:
        click.echo(f"\n± gives the standard error of a mean over {counts[0]} episodes.")


def _warn_of_clipping(name: str, actions: "np.ndarray", channels: Sequence["Channel"]) -> None:
    from qenvs.definition.playback import PulseWarning, clipping

    if note := clipping(name, actions, channels):
        warnings.warn(note, PulseWarning, stacklevel=2)


def _reference(task_id: str, env: Any, seed: int) -> tuple[str, Any]:
    import numpy as np

    from qenvs.definition.playback import PulseWarning

    shape = (env.horizon, env.action_dim)
    if policy := qenvs.registry[task_id].reference_policy:
        return "reference policy", policy(env)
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
