"""A whole build: compile, render, and work out what changes on disk."""

from qenvs_gen.analysis.compile import Compiled, compile_project
from qenvs_gen.emit import write
from qenvs_gen.emit.pages.task_pages import render_pages
from qenvs_gen.emit.render import render
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import ProjectError, shown_path
from qenvs_gen.versions.baselines import all_current
from qenvs_gen.versions.locks import digests
from qenvs_gen.versions.review import lock_faults


def plan_build(project: Project, code_only: bool = False) -> tuple[Compiled, write.Changes]:
    """`code_only` skips physics, locks and pages, to tell quickly whether the code is fresh."""
    compiled = compile_project(project.specs, check_physics=not code_only).or_raise()
    if not (compiled.tasks or compiled.models or compiled.suites):
        raise ProjectError(
            f"{shown_path(project.specs)} holds no specs. A task goes in "
            "tasks/<namespace>/<Name>-v0.yaml under it."
        )
    if not code_only:
        compiled.diagnostics += lock_faults(project.specs, compiled)
        compiled.or_raise()
    baselines = all_current(project.specs, compiled.tasks)
    code = render(compiled, baselines, digests(project.specs, compiled))
    files = {project.package / path: text for path, text in code.items()}
    folders = [project.package]
    if project.pages and not code_only:
        files |= render_pages(compiled, project.pages, baselines)
        folders += [project.pages, *(path for path in project.pages.glob("*") if path.is_dir())]
    return compiled, write.changes(files, folders)
