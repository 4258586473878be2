"""Making a working edit the next version, and putting the released one back."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from click import UsageError

from qenvs.support.suggest import suggestion
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.compile import Compiled, Compiler
from qenvs_gen.emit import write
from qenvs_gen.syntax.diagnostics import ProjectError, SpecError, shown_path
from qenvs_gen.syntax.reading import parse
from qenvs_gen.versions import locks, probes, review, suite_locks
from qenvs_gen.versions.git import Repository
from qenvs_gen.versions.rewrite import rewritten
from qenvs_gen.versions.verdict import judge

Files = dict[Path, bytes]
_NOT_RELEASED = "{} is not released: it has no lock, so just edit it."
_NO_EDIT = (
    "{} is as it was locked, so there is no edit to take. If it was locked again after the edit, "
    "name the released commit with --against."
)
_NO_COMMIT = (
    "No commit up to {} gives {} as locked, so nothing was changed. Undo any renaming of its "
    "files, and any edit to a version that is not the latest. In a shallow clone, fetch the "
    "history."
)


class Bump:
    """Works out every file first, and tries them on a copy, so that a failure loses nothing."""

    def __init__(self, specs: Path, working: Compiled, name: str, note: str, ref: str) -> None:
        self.specs, self.working, self.note, self.ref = specs, working, note, ref
        if name not in self.working.tasks and name not in self.working.models:
            hint = suggestion(name, [*self.working.tasks, *self.working.models, *working.suites])
            raise UsageError(f"The project has no task, model or suite {name!r}. {hint}")
        self.git = Repository(specs)
        self.commit = self.git.commit(ref)
        at_ref, _ = review.released(specs, self.commit, self.working.tasks)
        self.locks = locks.read_all(specs) | at_ref
        self.model = self.working.models.get(name)
        users = [t for t in self.working.tasks.values() if name in (t.id, t.model.name)]
        self.released = [task for task in users if task.id in self.locks]
        self.drafts = [task for task in users if task.id not in self.locks]
        self._refuse_if_needless(name)
        # Of several versions of a task on one model, only the latest goes on.
        latest = {ir.family(t.id): t for t in sorted(self.released, key=lambda t: ir.version(t.id))}
        self.bumped = [task for task in latest.values() if not task.deprecated]
        taken = [*self.working.tasks, *self.working.models, *self.locks]
        self.names = {old: _following(old, taken) for old in (name, *(t.id for t in self.bumped))}

    def changes(self) -> write.Changes:
        files = {self.locks[task.id].path: self.locks[task.id].encoded() for task in self.released}
        files |= self._restored()
        model = {"model": self.names[self.model.name]} if self.model and self.model.name else {}
        if self.model:
            files |= self._moved(self.model.source.at.path, {"name": model["model"]}, {})
        for task in self.bumped:
            path, names = task.source.at.path, {}
            for pulse in self._pulses(task):
                if files.get(pulse, edited := pulse.read_bytes()) != edited:
                    copy = self._copy_of(pulse, task)
                    files[copy] = edited
                    names[os.path.relpath(pulse, path.parent)] = os.path.relpath(copy, path.parent)
            files |= self._moved(path, {"id": self.names[task.id]} | model, names)
        for path in (task.source.at.path for task in self.drafts):
            files[path] = rewritten(path.read_bytes(), model, None, {})
        tasks = self._tried(files, check_physics=True)
        for task in self.bumped:
            lock = probes.record(tasks[self.names[task.id]], self.specs)
            files[lock.path] = lock.encoded()
        return _in_safe_order(files)

    def _refuse_if_needless(self, name: str) -> None:
        if not self.released:
            raise ProjectError(_NOT_RELEASED.format(name))
        if not self.model and self.released[0].deprecated:
            raise ProjectError(f"{name} is deprecated. Take that mark off until it is bumped.")
        found = [review.finding(self.locks[task.id], task) for task in self.released]
        edits = [edit for finding in found for edit in finding.verdict.edits]
        if not any(edit.is_in_model or not self.model for edit in edits):
            raise ProjectError(_NO_EDIT.format(name))
        is_in_the_model = found[0].model in self.working.models and not found[0].verdict.may_merge
        if is_in_the_model and not self.model:
            raise ProjectError(f"The edit is in a shared model. {found[0].remedy}")

    def _restored(self) -> Files:
        """The files of the latest commit in which they still match their locks.

        Only those whose working text goes into a new version, so that no edit is lost.
        """
        paths = [self.model.source.at.path] if self.model else []
        paths += [p for task in self.bumped for p in (task.source.at.path, *self._pulses(task))]
        stuck = [task.id for task in self.released]
        for commit in self.git.history(self.commit, paths):
            files = {p: c for path in paths for p, c in self.git.files(commit, path).items()}
            try:
                tasks = self._tried(files, check_physics=False)
            except ValueError:  # that commit's files do not fit the rest of the project
                continue
            left = [
                t.id for t in self.released if not judge(self.locks[t.id], tasks[t.id]).may_merge
            ]
            if not (stuck := min(left, stuck, key=len)):
                return files
        raise ProjectError(_NO_COMMIT.format(self.ref, ", ".join(stuck)))

    def _tried(self, files: Files, check_physics: bool) -> dict[str, ir.Task]:
        return review.compiled_copy(self.specs, files, True, check_physics).or_raise().tasks

    def _moved(self, path: Path, values: dict[str, str], files: dict[str, str]) -> Files:
        name = (values.get("id") or values["name"]).rpartition("/")[2]
        return {path.with_stem(name): rewritten(path.read_bytes(), values, self.note, files)}

    def _pulses(self, task: ir.Task) -> list[Path]:
        return [self.specs / file.relative_to(self.specs.resolve()) for file in task.pulse_files]

    def _copy_of(self, pulse: Path, task: ir.Task) -> Path:
        old, new = (name.rpartition("/")[2] for name in (task.id, self.names[task.id]))
        name = pulse.name.replace(old, new) if old in pulse.name else f"{new}.{pulse.name}"
        if (copy := pulse.with_name(name)).exists():
            shown = shown_path(copy)
            raise ProjectError(f"The edited pulse would be kept as {shown}, which exists.")
        return copy


class SuiteBump:
    """The same for a suite, which has one file and nothing that depends on it."""

    def __init__(self, specs: Path, working: Compiled, name: str, note: str, ref: str) -> None:
        self.specs, self.working, self.note, self.ref = specs, working, note, ref
        self.suite, self.git = working.suites[name], Repository(specs)
        self.commit = self.git.commit(ref)
        _, folder = review.released(specs, self.commit, [*working.tasks, *working.suites])
        known = suite_locks.read_all(specs) | review.released_suites(specs, self.commit, folder)
        if name not in known:
            raise ProjectError(_NOT_RELEASED.format(name))
        self.lock = known[name]
        if suite_locks.judge(self.lock, self.suite).may_merge:
            raise ProjectError(_NO_EDIT.format(name))
        self.names = {name: _following(name, [*working.suites, *working.models, *known])}

    def changes(self) -> write.Changes:
        path, name = self.suite.source.at.path, self.names[self.suite.name]
        digests = locks.digests(self.specs, self.working)
        lock = suite_locks.record(replace(self.suite, name=name), self.specs, digests)
        files = {
            path.with_stem(name): rewritten(path.read_bytes(), {"suite": name}, self.note, {}),
            path: self._released_text(path),
            lock.path: lock.encoded(),
            self.lock.path: self.lock.encoded(),
        }
        review.compiled_copy(self.specs, files, True, check_physics=False).or_raise()
        return _in_safe_order(files)

    def _released_text(self, path: Path) -> bytes:
        for commit in self.git.history(self.commit, [path]):
            text, compiler = self.git.files(commit, path).get(path, b""), Compiler(self.specs)
            with contextlib.suppress(SpecError):
                compiler.add_suite(parse(text, path))
                suite = compiler.result.or_raise().suites[self.lock.id]
                if suite_locks.judge(self.lock, suite).may_merge:
                    return text
        raise ProjectError(_NO_COMMIT.format(self.ref, self.lock.id))


def _in_safe_order(files: Files) -> write.Changes:
    """New files go first, so that the edit is in one before the old file is restored."""
    new = {p: c for p, c in files.items() if not p.exists()}
    replaced = {p: c for p, c in files.items() if p.exists() and p.read_bytes() != c}
    return write.Changes(new | replaced, [])


def _following(name: str, taken: Iterable[str]) -> str:
    latest = max(ir.version(other) for other in taken if ir.family(other) == ir.family(name))
    return f"{ir.family(name)}-v{latest + 1}"
