"""Recording a task's lock, so that results stay comparable if and only if its behaviour does."""

from dataclasses import replace
from pathlib import Path

from qenvs_gen.analysis import ir
from qenvs_gen.analysis.document import digest
from qenvs_gen.analysis.interpreter import maker
from qenvs_gen.syntax.diagnostics import ProjectError
from qenvs_gen.versions import locks, probes
from qenvs_gen.versions.verdict import judge


def recorded(task: ir.Task, specs: Path) -> locks.Lock:
    """It inherits the digest of the lock that it replaces, if the task still keeps to that."""
    new = probes.record(task, specs)
    try:
        old = locks.decoded(new.path.read_bytes(), new.path, specs)
        if not judge(old, task).may_merge:
            return new
    except (FileNotFoundError, ProjectError):  # a damaged lock vouches for nothing
        return new
    is_same = (old.pulse, old.probes) == (new.pulse, new.probes)
    if is_same or probes.largest_change(old, maker(task))[0] <= probes.TOLERANCE:
        return new if old.named_by == new.named_by else replace(new, digest=old.named_by)
    # The runtime gives other results for the same spec.
    return replace(new, digest=digest([new.task, new.probes]))
