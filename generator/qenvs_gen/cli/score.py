"""`score`."""

import contextlib
import os
import sys
from pathlib import Path

import click

from qenvs_gen.cli.loading import project_options, registered_tasks
from qenvs_gen.cli.options import FOLDER
from qenvs_gen.cli.printing import print_json, report_failure
from qenvs_gen.cli.report import SEEDS, print_report
from qenvs_gen.cli.saving import INTERRUPTED
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import ProjectError


@click.command(context_settings={"show_default": True})
@click.argument("suite")
@click.option(
    "--trainer", default="ppo", metavar="ppo|gradient|auto|MODULE:FUNCTION",
    help="auto chooses as `train` does. Your own is "
    "trainer(env, steps, seed) -> policy, imported from the current folder.",
)  # fmt: skip
@click.option("--seeds", type=SEEDS, default=3, help="How many runs each task gets.")
@click.option("-o", "--output", type=FOLDER, required=True, help="The folder of the results.")
@click.option("--retry-failed", is_flag=True, help="Run again what is stored as failed.")
@project_options
def score(
    suite: str,
    trainer: str,
    seeds: int,
    output: Path,
    retry_failed: bool,
    project: Project | None,
    as_json: bool,
) -> None:
    """Train and score an agent on each task of a suite. It goes on from where it last stopped."""
    context = click.get_current_context()
    try:
        import jax

        from qenvs import suites
        from qenvs.suites.scoring import resolved, suite_named

        jax.config.update("jax_enable_x64", True)
        if ":" in trainer and os.getcwd() not in sys.path:
            sys.path.insert(0, os.getcwd())
        # What a trainer prints must stay out of the JSON.
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            try:
                train = resolved(trainer)  # first, as its module may import the project's package
                registered_tasks(project)
                chosen = suite_named(suite)
            except ValueError as error:
                raise click.UsageError(str(error)) from None
            try:
                with jax.enable_x64(True):
                    results = suites.score(
                        chosen, train, seeds, output, name=trainer, retry_failed=retry_failed
                    )
            except (suites.ResultsError, ImportError, ValueError) as error:
                raise ProjectError(str(error)) from None
    except KeyboardInterrupt:
        report_failure(ProjectError("Interrupted. Run the same command to go on."), as_json)
        context.exit(INTERRUPTED)
    (summary,) = suites.report(results)
    if as_json:
        print_json({"ok": not results.failures, **summary.as_data()})
    else:
        print_report([summary])
        if results.failures:
            click.echo("A failed run is kept. --retry-failed runs it again.", err=True)
    context.exit(int(bool(results.failures)))
