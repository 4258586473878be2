"""The versions of tasks and suites: `lock`, `diff` and `bump`."""

import click

from qenvs.support.suggest import suggestion
from qenvs_gen.cli.loading import project_options, required
from qenvs_gen.cli.printing import count, print_diagnostics, print_json, print_warnings
from qenvs_gen.project import Project
from qenvs_gen.syntax.diagnostics import ProjectError, shown_path


@click.command()
@click.argument("task_ids", metavar="[ID]...", nargs=-1)
@project_options
def lock(task_ids: tuple[str, ...], project: Project | None, as_json: bool) -> None:
    """Record each task and suite that has no lock. Only those named have theirs rewritten."""
    from qenvs_gen.analysis.compile import compile_project
    from qenvs_gen.emit import write
    from qenvs_gen.versions import locks, suite_locks

    specs = required(project).specs
    compiled = compile_project(specs).or_raise()
    print_diagnostics(compiled.diagnostics)
    tasks, suites, written = compiled.tasks, compiled.suites, []
    known = [*sorted(tasks), *sorted(suites)]
    for name in task_ids:
        if name not in known:
            raise click.UsageError(f"There is no task or suite {name!r}. {suggestion(name, known)}")
    unlocked = [name for name in known if not locks.path_of(specs, name).exists()]
    # A suite is released together with its tasks, and after them.
    needed = {entry.id for name in task_ids if name in suites for entry in suites[name].tasks}
    chosen = {*task_ids, *needed.intersection(unlocked)} or unlocked
    for name in (name for name in known if name in chosen):
        made: locks.Lock | suite_locks.SuiteLock
        if name in suites:
            made = suite_locks.record(suites[name], specs, locks.digests(specs, compiled))
            content = count(len(made.tasks), "task")
        else:
            from qenvs_gen.versions.relocking import recorded

            try:
                made = recorded(tasks[name], specs)
            except ValueError as error:
                raise ProjectError(f"{name} cannot be run, so it is not locked. {error}") from None
            content = count(len(made.probes), "probe")
        write.apply(write.Changes({made.path: made.encoded()}, []))
        written.append(name)
        if not as_json:
            click.echo(f"locked {name}: {content} in {shown_path(made.path)}")
    if as_json:
        print_json({"ok": True, "locked": written})
    elif not written:
        click.echo(f"Every task {'and suite ' if suites else ''}has a lock.")


@click.command()
@click.option("--against", "ref", required=True, metavar="REF", help="A git commit or branch.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "markdown", "github"]),
    default="text",
    help="markdown is for a pull-request comment; github gives annotations.",
)
@project_options
def diff(ref: str, style: str, project: Project | None, as_json: bool) -> None:
    """Compare the working specs with the locks at REF. Fails if the change may not be merged."""
    from qenvs_gen.versions import report
    from qenvs_gen.versions.git import Repository
    from qenvs_gen.versions.review import review

    git = Repository(required(project).specs)
    findings = review(git.folder, git.commit(ref))
    if as_json:
        print_json(report.as_data(findings, ref))
    elif style == "github":
        click.echo(report.as_annotations(findings, ref, git.path_from_top))
    else:
        click.echo((report.as_text if style == "text" else report.as_markdown)(findings, ref))
    click.get_current_context().exit(int(not all(f.verdict.may_merge for f in findings)))


@click.command()
@click.argument("name", metavar="ID")
@click.option("--note", required=True, metavar="TEXT", help="What changed, for its page.")
@click.option("--against", "ref", default="HEAD", metavar="REF", help="Where the released lock is.")
@project_options
def bump(name: str, note: str, ref: str, project: Project | None, as_json: bool) -> None:
    """Make the working edit of a task, a suite, or a model and its tasks, the next version."""
    from qenvs_gen.analysis.compile import compile_project
    from qenvs_gen.emit import write
    from qenvs_gen.versions import journal
    from qenvs_gen.versions.bump import Bump, SuiteBump

    if not note.strip():
        raise click.BadParameter("Say what changed.", param_hint="--note")
    specs = required(project).specs
    if journal.path_of(specs).exists():
        names, changes = journal.resumed(specs, name)
        write.apply(changes)
        print_warnings(["This finishes the bump that was cut short, with the note given then."])
    else:
        working = compile_project(specs).or_raise()
        planned = (SuiteBump if name in working.suites else Bump)(specs, working, name, note, ref)
        print_diagnostics(working.diagnostics)
        names, changes = planned.names, planned.changes()
        write.apply(journal.recorded(specs, names, changes))
    written = sorted(map(shown_path, changes.written))
    if as_json:
        print_json({"ok": True, "versions": names, "written": written})
        return
    click.echo("\n".join(f"{old} -> {new}" for old, new in names.items()))
    click.echo("\n".join(f"  wrote {path}" for path in written))
    click.echo("Run `qenvs-gen build`.")
