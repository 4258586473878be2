"""The group of all commands, and the settings that they share."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import click

import qenvs
from qenvs_gen.cli.baselines import baselines
from qenvs_gen.cli.building import build, check, init
from qenvs_gen.cli.describing import list_tasks, show
from qenvs_gen.cli.doctor import doctor
from qenvs_gen.cli.export import export
from qenvs_gen.cli.optimize import optimize
from qenvs_gen.cli.printing import report_failure
from qenvs_gen.cli.report import report
from qenvs_gen.cli.run import run
from qenvs_gen.cli.score import score
from qenvs_gen.cli.test import test_tasks
from qenvs_gen.cli.train import train
from qenvs_gen.cli.versioning import bump, diff, lock
from qenvs_gen.syntax.diagnostics import ProjectError, SpecError

_COMMANDS = [init, check, build, test_tasks, lock, diff, bump, list_tasks, show, run, optimize]
_COMMANDS += [export, train, baselines, score, report, doctor]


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


@click.group(
    cls=_Commands, commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(qenvs.__version__)
@click.option("--no-cache", is_flag=True, help="Neither read nor write compiled programs.")
def main(no_cache: bool) -> None:
    """Compile YAML quantum-control tasks into JAX environments."""
    if "jax" in sys.modules:  # a program that calls the commands keeps its settings
        return
    # JAX's cache is set through its variables, so that the user's own win and nothing is imported.
    if no_cache:
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "qenvs-gen")
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # On each hit, the XLA of JAX 0.10.0 logs a false error about the processor.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # An entry that cannot be read or written is compiled as if there were no cache.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
