"""The policy file that `run --policy` is given."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

import qenvs

if TYPE_CHECKING:
    from qenvs.agents import TrainedPolicy


def read_policy(file: Path) -> "TrainedPolicy":
    from qenvs.agents import load

    try:
        return load(file)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--policy") from None


def task_of(policy: "TrainedPolicy", file: Path) -> str:
    """Only a task that is registered: `make` would import a package that the file names."""
    if policy.task is None:
        raise click.UsageError(f"{file} was not trained on a registered task. Give an ID.")
    if policy.task not in qenvs.registry:
        raise click.UsageError(
            f"{file} is for the task {policy.task!r}, which is not known here. Run this in its "
            "project, or give --specs and --out."
        )
    return policy.task
