"""Finding the project and its tasks."""

import functools
import importlib
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import qenvs
from qenvs.registration import BUILT_IN, UnknownTask, suites
from qenvs_gen.cli.options import FOLDER, json_option
from qenvs_gen.cli.printing import print_warnings
from qenvs_gen.project import Project, find_project, registered_by
from qenvs_gen.syntax.diagnostics import ProjectError
from qenvs_gen.syntax.reading import spec_files
from qenvs_gen.versions import journal

if TYPE_CHECKING:
    from qenvs.envs import MadeEnvironment


def project_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --specs, --out and --json, and passes on `project` and `as_json`."""

    @click.option("--specs", type=FOLDER, help="The specs folder. Default: from pyproject.toml.")
    @click.option("--out", type=FOLDER, help="The generated package. Default: from pyproject.toml.")
    @json_option
    @functools.wraps(command)
    def with_project(specs: Path | None, out: Path | None, **rest: Any) -> None:
        click.get_current_context().meta["folders"] = {"specs": specs, "out": out}
        if specs and not specs.is_dir():
            raise click.BadParameter(f"{specs} does not exist.", param_hint="--specs")
        project = find_project(specs, out)
        if project and command.__name__ != "bump" and journal.path_of(project.specs).exists():
            print_warnings(["A bump was cut short. Run the same `qenvs-gen bump` to finish it."])
        command(project=project, **rest)

    return with_project


def replay_options() -> str:
    """What another command needs to find the same project."""
    folders = click.get_current_context().meta["folders"]
    return "".join(f" --{name} {shlex.quote(str(f))}" for name, f in folders.items() if f)


def required(project: Project | None) -> Project:
    if project is None:
        raise click.UsageError(
            "No pyproject.toml with a [tool.qenvs-gen] table was found. Give --specs DIR and "
            "--out DIR, or start a project with `qenvs-gen init`."
        )
    return project


def registered_tasks(project: Project | None, by_name_only: bool = False) -> list[str]:
    """The project's tasks, from a build that must be fresh; without one, the built-in tasks."""
    return registered_by(fresh_package(project, by_name_only))


def suites_of(package: str) -> list[str]:
    return sorted(name for name, suite in suites.items() if suite.package == package)


def fresh_package(project: Project | None, by_name_only: bool = False) -> str:
    """Import the project's package, or else the built-in one; its name.

    `by_name_only` compiles nothing, so it notices only specs that were added or removed.
    """
    if project is None:
        return importlib.import_module(BUILT_IN).__name__
    if by_name_only:
        package, specs = project.imported(), project.specs
        built = sorted([*registered_by(package), *suites_of(package)])
        if built == sorted([*spec_files(specs, "tasks/*/*"), *spec_files(specs, "suites/*")]):
            return package
    else:
        from qenvs_gen.project.build import plan_build

        if not plan_build(project, code_only=True)[1]:
            return project.imported()
    raise ProjectError("The generated package is out of date. Run `qenvs-gen build`.")


def chosen_tasks(project: Project | None, ids: Sequence[str]) -> list[str]:
    """`ids`, or all the project's, registered from a fresh build and with float64 switched on."""
    import jax

    jax.config.update("jax_enable_x64", True)
    own = registered_tasks(project)
    try:
        return [qenvs.registry[task_id].id for task_id in ids] or own
    except UnknownTask as error:
        raise click.UsageError(str(error)) from None


def make(task_id: str, settings: Mapping[str, Any]) -> "MadeEnvironment":
    try:
        return qenvs.make(task_id, **settings)
    except (TypeError, ValueError) as error:
        raise (click.UsageError if settings else ProjectError)(str(error)) from None


@contextmanager
def refusals(subject: object) -> Iterator[None]:
    """What the runtime refuses about `subject` is wrong usage, and a missing extra is a finding."""
    try:
        yield
    except ValueError as error:
        raise click.UsageError(f"{subject}: {error}") from None
    except ImportError as error:
        raise ProjectError(str(error)) from None
