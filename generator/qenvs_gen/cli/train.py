"""`train`."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qenvs_gen.cli.common import (
    chosen_tasks,
    make,
    print_json,
    print_table,
    print_warnings,
    project_options,
    report_failure,
)
from qenvs_gen.cli.options import (
    ALGORITHM,
    NEW_FILE,
    SECONDS,
    SEED,
    in_a_folder,
    picture_option,
    set_option,
    steps_option,
)
from qenvs_gen.cli.saving import INTERRUPTED, save
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import ProjectError

if TYPE_CHECKING:
    from qenvs.agents import Training
    from qenvs.support.mean import Mean


@click.command(context_settings={"show_default": True})
@click.argument("task_id", metavar="ID")
@click.option(
    "--algorithm", type=ALGORITHM, default="ppo",
    help="ppo is model-free and takes any action; gradient differentiates the simulator.",
)  # fmt: skip
@steps_option("Steps of the environment, such as 1e6. They and the seed decide the result.")
@click.option(
    "--seconds", type=SECONDS,
    help="In place of --steps, about how long to train. Default: a few minutes.",
)  # fmt: skip
@click.option("--seed", type=SEED, default=0, help="Of the weights and the episodes.")
@click.option(
    "-o", "--output", type=NEW_FILE, callback=in_a_folder,
    help="The policy file to write. Default: <Name>-vN.policy.npz, numbered if that exists.",
)  # fmt: skip
@picture_option("the learning curve")
@set_option
@project_options
def train(
    task_id: str,
    output: Path | None,
    plot: Path | None,
    settings: dict[str, Any],
    project: Project | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Train an agent on a task, and save its policy for `run --policy`."""
    if output and plot and output.resolve() == plot.resolve():
        raise click.UsageError("--output and --plot name the same file.")
    if options["steps"] and options["seconds"]:
        raise click.UsageError("--steps and --seconds both set the budget. Give one.")
    context = click.get_current_context()
    try:
        (task_id,) = chosen_tasks(project, [task_id])
        env = make(task_id, settings)
        trained, stop = _trained(task_id, env, options)
    except KeyboardInterrupt:
        report_failure(
            ProjectError("Interrupted before training began; nothing is saved."), as_json
        )
        context.exit(INTERRUPTED)

    with _uninterrupted():
        from qenvs.agents.files import to_bytes

        file = save(to_bytes(trained.policy), output, task_id, "policy", "npz")
    is_fresh = stop is None
    is_interrupted = isinstance(stop, KeyboardInterrupt)
    notes = ["Training was interrupted; this is the best policy so far."] * is_interrupted
    if trained.replay and (doubt := trained.replay.warning("The policy")):
        notes.append(str(doubt))
    if output and file != output:
        notes.append(f"{output} could not be written, so the policy is in {file}.")
    error = f"{task_id}: {stop} The best policy so far is in {file}."
    has_diverged = stop is not None and not is_interrupted

    if as_json:
        report = {"id": task_id, "seed": options["seed"], **_report(env, trained, is_fresh)}
        report |= {"output": str(file), "warnings": notes}
        print_json(report | ({"ok": False, "error": error} if has_diverged else {}))
    else:
        _print(env, trained, is_fresh, file)
        if has_diverged:
            report_failure(ProjectError(error), as_json)
    print_warnings(notes)
    if plot:
        from qenvs.plotting import plot_learning_curve

        plot_learning_curve(trained.curve, plot, f"{task_id}: {options['algorithm']}")
    context.exit(INTERRUPTED if is_interrupted else int(has_diverged or output not in (None, file)))


def _trained(
    task_id: str, env: Any, options: dict[str, Any]
) -> tuple["Training", BaseException | None]:
    """The best policy, and what cut its training short."""
    from qenvs import agents
    from qenvs.cutoffs import CutoffWarning

    try:
        with warnings.catch_warnings(action="ignore", category=CutoffWarning):  # printed later
            return agents.train(env, **{n: v for n, v in options.items() if v is not None}), None
    except (agents.Interrupted, agents.Diverged) as stop:
        if stop.best is None:
            raise ProjectError(f"{task_id}: {stop}") from None
        return stop.best, stop
    except ImportError as error:
        raise ProjectError(str(error)) from None
    except ValueError as error:
        raise click.UsageError(f"{task_id}: {error}") from None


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


def _means(env: Any, trained: "Training") -> dict[str, "Mean"]:
    metric = {env.performance_metric: trained.metric} if trained.metric else {}
    return {"return": trained.score} | metric


def _report(env: Any, trained: "Training", is_fresh: bool) -> dict[str, Any]:
    return {
        "algorithm": trained.policy.algorithm,
        "arguments": trained.policy.arguments,
        "return": trained.score.value,
        "metric": env.performance_metric,
        "metric_value": trained.metric.value if trained.metric else None,
        "errors": {name: mean.error for name, mean in _means(env, trained).items()},
        "replay": trained.replay and trained.replay.as_data(),
        "episodes": trained.episodes,
        "fresh": is_fresh,
        "steps": trained.steps,
        "seconds": trained.seconds,
        "setup_seconds": trained.setup_seconds,
        "curve": [point._asdict() for point in trained.curve],
    }


def _print(env: Any, trained: "Training", is_fresh: bool, file: Path) -> None:
    means = _means(env, trained)
    which = "fresh episodes" if is_fresh else "episodes that chose it"
    rows = [(f"mean {name}, {trained.episodes} {which}", str(mean)) for name, mean in means.items()]
    rows += trained.replay.rows() if trained.replay else []
    rows += [
        ("steps", f"{trained.steps:_}"),  # as --steps takes it
        ("training", f"{trained.seconds:.1f} s"),
        ("set-up and compilation", f"{trained.setup_seconds:.1f} s"),
    ]
    print_table(["", ""], rows)
    click.echo(f"\nWrote {file}")
