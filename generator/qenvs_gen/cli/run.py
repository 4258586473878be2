"""`run`."""

import itertools
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import qenvs
from qenvs_gen.cli.loading import chosen_tasks, project_options, refusals
from qenvs_gen.cli.options import FILE, SEED, plot_option, set_option, sweep_option
from qenvs_gen.cli.playing import EPISODES, mean_of, played, shown, sweep_report
from qenvs_gen.cli.printing import abridged, print_json, print_table, print_warnings
from qenvs_gen.cli.stored_files import (
    BUILTIN,
    POLICY,
    Settings,
    actions_of,
    read_policy,
    read_pulse,
)
from qenvs_gen.project import Project

if TYPE_CHECKING:
    from qenvs.envs import MadeEnvironment
    from qenvs.robust import Swept


@click.command()
@click.argument("task_ids", metavar="[ID]...", nargs=-1)
@click.option(
    "--pulse", type=FILE,
    help="A Pulse file or an exported table to play, on the task and arguments that it names.",
)  # fmt: skip
@click.option(
    "--policy", "policy_file", type=POLICY, metavar="FILE|builtin",
    help="A file from `train` to play, on the task and arguments that it names; or the policy "
    "that comes with a built-in task.",
)  # fmt: skip
@click.option("--seed", type=SEED, default=0, help="Of the episodes and of a random pulse.")
@click.option(
    "--episodes", type=click.IntRange(min=1),
    help=f"How many to average. Default: {EPISODES} if the task measures or draws, or a policy "
    "meets noise, else 1.",
)  # fmt: skip
@sweep_option
@plot_option()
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

    from qenvs.definition.playback import PulseWarning, clipping
    from qenvs.robust.evaluating import unseen_failures

    if pulse and policy_file:
        raise click.UsageError("--pulse and --policy both say what to play. Give one.")
    results, remarks, chosen = [], [], chosen_tasks(project, task_ids)
    trained, stored, origin = None, None, None
    if policy_file == BUILTIN and len(task_ids) != 1:
        raise click.UsageError("--policy builtin plays one task's policy. Give one ID.")
    if policy_file:
        trained, origin = read_policy(chosen[0] if policy_file == BUILTIN else policy_file)
    elif pulse:
        stored, origin = read_pulse(pulse)
    if origin and not task_ids:
        task_ids = (origin.task_among(chosen),)
        chosen = list(task_ids)
    if (plot or sweep) and len(chosen) != 1:
        option = "--plot draws" if plot else "--sweep plays"
        raise click.UsageError(f"{option} one task. Give one ID.")
    all_settings = [Settings(task_id, origin, settings) for task_id in chosen]
    for task_id, applied in zip(chosen, all_settings, strict=True):
        env = applied.make()
        with refusals(task_id):
            with warnings.catch_warnings(record=True, action="always", category=UserWarning) as met:
                policy: Any = trained
                if policy_file:
                    source = policy_file.name
                elif pulse and stored:
                    source, policy = pulse.name, actions_of(stored, env, applied)
                    if clipped := clipping(source, policy, env.task.channels):
                        warnings.warn(clipped, PulseWarning, stacklevel=1)
                else:
                    source, policy = _reference(task_id, env, seed)
            result = played(env, policy, seed, episodes)
            if sweep and callable(policy):
                raise ValueError("--sweep plays a pulse, and this is a policy.")
            swept = qenvs.robust.sweep(env, policy, sweep) if sweep else None
        notes, metric = [str(warning.message) for warning in met], result["metric"]
        print_warnings(f"{task_id}: {note}" for note in notes)
        results.append({"id": task_id, "pulse": source, **result, "warnings": notes})
        results[-1] |= applied.report() | ({"sweep": sweep_report(swept)} if swept else {})
        count = result.get("episodes", 1)
        if remark := unseen_failures(env, policy, metric, mean_of(result, metric), count):
            results[-1]["remark"] = remark
            remarks.append(f"{task_id}: {remark}")
        title, key = f"{task_id}: {source}", jax.random.key(seed)
        if plot and swept:
            qenvs.plotting.plot_sweep(swept.points, swept.values, plot, title, metric=swept.metric)
        elif plot:
            title += "" if pulse or callable(policy) else " pulse"
            if count > 1:
                title, key = f"{title}, first episode", qenvs.keys.episode_key(key, 0)
            units = qenvs.registry[task_id].units
            qenvs.plotting.plot_episode(env, policy, plot, title, units, key=key)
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
        listed = (
            (n, shown(only, n) if n in only["info"] else "") for n in abridged([*only["info"]])
        )
        print_table(["final info", "value"], listed)
    if sweep and swept:
        click.echo()
        _print_sweep(swept)
    if counts := [r["episodes"] for r in results if "episodes" in r]:
        click.echo(f"\n± gives the standard error of a mean over {counts[0]} episodes.")
    for remark in remarks:
        click.echo(remark)


def _print_sweep(swept: "Swept") -> None:
    points, values = itertools.product(*swept.points.values()), swept.values.ravel()
    headings = [*swept.points, swept.metric, "1 - F"]
    width = len(headings) if swept.metric == "fidelity" else -1
    rows = (
        [*(f"{x:.6g}" for x in point), f"{value:.9g}", f"{1 - value:.2e}"][:width]
        for point, value in zip(points, values, strict=True)
    )
    print_table(headings[:width], rows)


def _reference(task_id: str, env: "MadeEnvironment", seed: int) -> tuple[str, Any]:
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
