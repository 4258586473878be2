"""The `qenvs-gen` command. Exit status 0: fine. 1: findings. 2: wrong usage."""

from typing import Any

import click

import qenvs
from qenvs_gen.cli import (
    baselines,
    check_build,
    doctor,
    export,
    init,
    list_show_run,
    lock_diff_bump,
    optimize,
    test,
    train,
)
from qenvs_gen.cli.cache import use_compilation_cache
from qenvs_gen.cli.common import report_failure
from qenvs_gen.syntax.diagnostics import ProjectError, SpecError


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise
        except (SpecError, ProjectError, OSError) as error:
            report_failure(error, context.meta.get("json", False))
            context.exit(1)

    def list_commands(self, context: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(qenvs.__version__)
@click.option("--no-cache", is_flag=True, help="Neither read nor write compiled programs.")
def main(no_cache: bool) -> None:
    """Compile YAML quantum-control tasks into JAX environments."""
    use_compilation_cache(not no_cache)


for command in (
    *(init.init, check_build.check, check_build.build, test.test_tasks),
    *(lock_diff_bump.lock, lock_diff_bump.diff, lock_diff_bump.bump),
    *(list_show_run.list_tasks, list_show_run.show, list_show_run.run, optimize.optimize),
    *(export.export, train.train, baselines.baselines, doctor.doctor),
):
    main.add_command(command)
