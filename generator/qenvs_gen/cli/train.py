"""`train`."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import qenvs
from qenvs_gen.cli import options
from qenvs_gen.cli.loading import chosen_tasks, make, project_options, refusals
from qenvs_gen.cli.printing import print_json, print_table, print_warnings, report_failure
from qenvs_gen.cli.saving import INTERRUPTED, save
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import ProjectError

if TYPE_CHECKING:
    from qenvs.agents import Training
    from qenvs.support.mean import Mean


@click.command(context_settings={"show_default": True})
@click.argument("task_id", metavar="ID")
@click.option(
    "--algorithm", type=options.ALGORITHM,
    help="ppo is model-free and takes any action; gradient differentiates the simulator. "
    "Default: gradient wherever it can be taken.",
)  # fmt: skip
@options.steps_option("Steps of the environment, such as 1e6. They and the seed decide the result.")
@click.option(
    "--seconds", type=options.SECONDS,
    help="In place of --steps, about how long to train. Default: two minutes.",
)  # fmt: skip
@click.option("--seed", type=options.SEED, default=0, help="Of the weights and the episodes.")
@options.output_option(
    "The policy file to write. Default: <Name>-vN.policy.npz, numbered if that exists."
)
@options.plot_option("the learning curve")
@options.set_option
@project_options
def train(
    task_id: str,
    output: Path | None,
    plot: Path | None,
    settings: dict[str, Any],
    project: Project | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Train an agent on a task, and save its policy for `run --policy`."""
    if given["steps"] and given["seconds"]:
        raise click.UsageError("--steps and --seconds both set the budget. Give one.")
    context = click.get_current_context()
    try:
        (task_id,) = chosen_tasks(project, [task_id])
        env = make(task_id, settings)
        trained, stop = _trained(task_id, env, given)
    except KeyboardInterrupt:
        early = ProjectError("Interrupted before training began; nothing is saved.")
        report_failure(early, as_json)
        context.exit(INTERRUPTED)

    is_interrupted, has_diverged = isinstance(stop, KeyboardInterrupt), isinstance(stop, Exception)
    notes = ["Training was interrupted; this is the best policy so far."] if is_interrupted else []
    if trained.replay and (doubt := trained.replay.warning("The policy")):
        notes.append(str(doubt))
    with _uninterrupted():
        from qenvs.agents.files import to_bytes
        from qenvs.robust.evaluating import unseen_failures

        file = save(to_bytes(trained.policy), output, task_id, "policy.npz", notes)
    error = f"{task_id}: {stop} The best policy so far is in {file}."
    metric, means, remark = str(env.performance_metric), {"return": trained.score}, None
    if trained.metric:
        means[metric] = trained.metric
    if trained.metric and stop is None:
        remark = unseen_failures(env, trained.policy, metric, trained.metric, trained.episodes)

    if as_json:
        report = {"id": task_id, "seed": given["seed"], **_report(trained, metric, means)}
        report |= {"fresh": stop is None, "output": str(file), "warnings": notes}
        report |= {"remark": remark} if remark else {}
        print_json(report | ({"ok": False, "error": error} if has_diverged else {}))
    else:
        _print(trained, means, "episodes that chose it" if stop else "fresh episodes")
        click.echo(f"\n{remark}\nWrote {file}" if remark else f"\nWrote {file}")
        if has_diverged:
            report_failure(ProjectError(error), as_json)
    print_warnings(notes)
    if plot:
        title = f"{task_id}: {trained.policy.algorithm}"
        qenvs.plotting.plot_learning_curve(trained.curve, plot, title)
    context.exit(INTERRUPTED if is_interrupted else int(has_diverged or output not in (None, file)))


def _trained(
    task_id: str, env: "qenvs.Environment", given: dict[str, Any]
) -> tuple["Training", BaseException | None]:
    """The best policy, and what cut its training short."""
    from qenvs import agents
    from qenvs.cutoffs import CutoffWarning  # which is printed later

    try:
        with refusals(task_id), warnings.catch_warnings(action="ignore", category=CutoffWarning):
            return agents.train(env, **{n: v for n, v in given.items() if v is not None}), None
    except (agents.Interrupted, agents.Diverged) as stop:
        if stop.best is None:
            raise ProjectError(f"{task_id}: {stop}") from None
        return stop.best, stop


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not lose what the first one is saving."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    usual = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _report(trained: "Training", metric: str, means: dict[str, "Mean"]) -> dict[str, Any]:
    return {
        "algorithm": trained.policy.algorithm,
        "reason": trained.reason,
        "trajectories": trained.trajectories,
        "arguments": trained.policy.arguments,
        "return": trained.score.value,
        "metric": metric,
        "metric_value": trained.metric.value if trained.metric else None,
        "errors": {name: mean.error for name, mean in means.items()},
        "replay": trained.replay and trained.replay.as_data(),
        "episodes": trained.episodes,
        "steps": trained.steps,
        "seconds": trained.seconds,
        "setup_seconds": trained.setup_seconds,
        "curve": [point._asdict() for point in trained.curve],
    }


def _print(trained: "Training", means: dict[str, "Mean"], which: str) -> None:
    rows = [(f"mean {name}, {trained.episodes} {which}", str(mean)) for name, mean in means.items()]
    rows += trained.replay.rows() if trained.replay else []
    rows += [
        ("steps", f"{trained.steps:_}"),  # as --steps takes it
        ("training", f"{trained.seconds:.1f} s"),
        ("set-up and compilation", f"{trained.setup_seconds:.1f} s"),
    ]
    print_table(["", ""], rows)
    click.echo(f"\n{trained.choices()}")
