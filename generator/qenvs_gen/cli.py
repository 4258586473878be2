"""The `qenvs-gen` command. Exit status 0: fine. 1: findings. 2: wrong usage."""

from typing import Any

import click

import qenvs
from qenvs_gen.commands import building, looking, solving, starting, testing, versioning
from qenvs_gen.commands.common import report_failure
from qenvs_gen.diagnostics import ProjectError, SpecError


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
def main() -> None:
    """Compile YAML quantum-control tasks into JAX environments."""


for command in (
    *(starting.init, building.check, building.build, testing.test_tasks),
    *(versioning.lock, versioning.diff, versioning.bump),
    *(looking.list_tasks, looking.show, looking.run, solving.optimize),
):
    main.add_command(command)
