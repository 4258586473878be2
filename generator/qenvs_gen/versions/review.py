"""Comparing the working specs with locks: those beside them, or those of a commit."""

import math
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from qenvs_gen.analysis import checks, ir
from qenvs_gen.analysis.compile import Compiled, compile_project
from qenvs_gen.analysis.document import Document, are_identical, document
from qenvs_gen.analysis.interpreter import maker
from qenvs_gen.analysis.suites import SuiteSpec
from qenvs_gen.syntax.diagnostics import Diagnostic, Position, SpecError
from qenvs_gen.versions import corrections, locks, suite_locks
from qenvs_gen.versions.git import Repository
from qenvs_gen.versions.suite_locks import SuiteLock
from qenvs_gen.versions.verdict import Verdict, judge


@dataclass(frozen=True)
class Finding:
    id: str
    verdict: Verdict
    at: Position
    model: str | None = None  # the shared model, if it was edited
    remedy: str = ""
    scores: tuple[float | None, float | None] = (None, None)  # of the reference pulse
    probe_change: tuple[float, str] | None = None


def finding(lock: locks.Lock, task: ir.Task | None) -> Finding:
    verdict = judge(lock, task)
    if task is None:
        remedy = "Restore its spec, and retire it with `deprecated: <successor>`."
        return Finding(lock.id, verdict, Position(lock.path), remedy=remedy)
    in_model = [edit.place[1:] for edit in verdict.edits if edit.is_in_model]
    own = [edit.place for edit in verdict.edits if not edit.is_in_model]
    is_shared = bool(in_model) and lock.model is not None and lock.model == task.model.name
    if is_shared and (not own or verdict.may_merge or _model_is_to_blame(lock, task)):
        model, node = lock.model, task.model.source.find(in_model[0])
    else:
        model, node = None, task.source.find([*own, *(e.place for e in verdict.edits), ()][0])
    remedy = f'Run `qenvs-gen bump {model or lock.id} --note "..."`.'
    if verdict.may_merge:
        remedy = f"`qenvs-gen lock {lock.id}` brings the lock up to date." if verdict.edits else ""
    elif model and not node.at.path.resolve().is_relative_to(lock.path.resolve().parents[2]):
        remedy = f"This qenvs-gen has another {model}. Copy the earlier one into specs/models."
    return Finding(lock.id, verdict, node.key_at, model, remedy)


def _model_is_to_blame(lock: locks.Lock, task: ir.Task) -> bool:
    """Whether the released task would change with the edited model alone."""
    try:
        on_new_model = replace(lock, task=lock.task | {"model": document(task)["model"]}).compiled()
        return not judge(lock, on_new_model).may_merge
    except ValueError:
        return True


def suite_finding(lock: SuiteLock, suite: SuiteSpec | None, changed: list[str]) -> Finding:
    """`changed` are the tasks that count as other ones than it was released with."""
    verdict = suite_locks.judge(lock, suite)
    if suite is None:
        return Finding(lock.id, verdict, Position(lock.path), remedy="Restore its spec.")
    nodes = {entry.label: node for entry, node in suite.entries}
    if verdict.edits:
        _, *place = verdict.edits[0].place
        node = nodes[str(place[0])].find(place[1:]) if place and place[0] in nodes else None
        remedy = f'Run `qenvs-gen bump {lock.id} --note "..."`.'
        return Finding(lock.id, verdict, (node or suite.source.value["tasks"]).key_at, None, remedy)
    if changed:
        verdict = Verdict("refused", f"it was released with another {', '.join(changed)}")
        remedy = f"Restore the task. After a corrected result, run `qenvs-gen lock {lock.id}`."
        at = next(node.at for entry, node in suite.entries if entry.id in changed)
        return Finding(lock.id, verdict, at, remedy=remedy)
    return Finding(lock.id, verdict, suite.source.at)


def lock_faults(specs: Path, compiled: Compiled) -> list[Diagnostic]:
    """What keeps `build` from changing a released task or suite."""
    faults, digests = [], locks.digests(specs, compiled)
    findings = [finding(lock, compiled.tasks.get(i)) for i, lock in locks.read_all(specs).items()]
    for name, lock in suite_locks.read_all(specs).items():
        findings.append(suite_finding(lock, compiled.suites.get(name), lock.changed_tasks(digests)))
    for found in findings:
        if not found.verdict.may_merge:
            edits = "; ".join(map(str, found.verdict.edits[:3]))
            reason = f"{found.verdict.reason} ({edits})" if edits else found.verdict.reason
            exists = found.id in compiled.tasks or found.id in compiled.suites
            way_out = f"run `qenvs-gen lock {found.id}`" if exists else "delete its lock"
            remedy = f"{found.remedy} If it was never released, {way_out}."
            faults.append(Diagnostic(found.at, f"{found.id} is locked, but {reason}. {remedy}"))
    return faults


def released(specs: Path, commit: str, ids: Collection[str]) -> tuple[dict[str, locks.Lock], Path]:
    """The locks at `commit`, and where its specs are: elsewhere, if the folder has been moved."""
    git, folder = Repository(specs), specs
    if not git.files(commit, specs / "locks"):
        moved = (
            path.parents[1 + name.count("/")]
            for path in git.names(commit)
            for name in ids
            if path.as_posix().endswith(f"/locks/{name}.json") and not path.exists()
        )
        folder = next(moved, specs)
    files = git.files(commit, folder / "locks")
    found = (
        locks.decoded(text, specs / path.relative_to(folder), specs)
        for path, text in files.items()
        if path.match("locks/*/*.json")
    )
    return {lock.id: lock for lock in found}, folder


def released_suites(specs: Path, commit: str, folder: Path) -> dict[str, SuiteLock]:
    """`folder` is where the specs are at `commit`."""
    return {
        path.stem: suite_locks.decoded(text, specs / path.relative_to(folder), specs)
        for path, text in Repository(specs).files(commit, folder / "locks").items()
        if path.parent == folder / "locks" and path.match(suite_locks.PATTERN)
    }


def review(specs: Path, commit: str) -> list[Finding]:
    """One finding for each task and each suite, released or new."""
    compiled = compile_project(specs, check_physics=False).or_raise()
    tasks, working = compiled.tasks, locks.read_all(specs)
    old, folder = released(specs, commit, [*tasks, *compiled.suites])
    edited = [i for i in old if i in tasks and not are_identical(old[i].task, document(tasks[i]))]
    files = Repository(specs).files(commit, folder) if edited else {}
    # A lock may spell its task otherwise than the spec, though nobody has touched either.
    present = (path for path in folder.rglob("*") if path.is_file())
    is_untouched = not edited or files == {path: path.read_bytes() for path in present}
    if is_untouched:
        merged = {i: document(tasks[i]) for i in edited}
    else:
        earlier = compiled_copy(folder, files, keeps_the_rest=False, check_physics=False)
        merged = {} if earlier.errors else {i: document(t) for i, t in earlier.tasks.items()}
        for task_id in edited:
            _require_sound(tasks[task_id])
    for task_id in sorted(tasks.keys() - old.keys()):
        _require_sound(tasks[task_id])
    findings = [
        _reviewed(old[i], merged.get(i), working.get(i), tasks.get(i))
        if i in old
        else _new(i, tasks[i].source.at, i in working)
        for i in sorted(old.keys() | tasks.keys())
    ]
    # A released task has its own verdict, and a built-in one changes only by a correction.
    vouched = {f.id for f in findings if f.id in old and f.verdict.may_merge} | {*compiled.borrowed}
    old_suites = released_suites(specs, commit, folder)
    return [*findings, *_reviewed_suites(specs, compiled, old_suites, vouched)]


def _reviewed_suites(
    specs: Path, compiled: Compiled, old: Mapping[str, SuiteLock], vouched: Collection[str]
) -> Iterator[Finding]:
    working, digests = suite_locks.read_all(specs), locks.digests(specs, compiled)
    for name in sorted(old.keys() | compiled.suites.keys()):
        suite = compiled.suites.get(name)
        if suite and name not in old:
            yield _new(name, suite.source.at, name in working)
            continue
        is_locked = suite and working.get(name) == suite_locks.record(suite, specs, digests)
        changed = old[name].changed_tasks(digests)
        doubted = [task_id for task_id in changed if not (is_locked and task_id in vouched)]
        found = suite_finding(old[name], suite, doubted)
        if found.verdict.may_merge and not is_locked:
            yield _without_its_lock(found, old[name].path, is_deleted=name not in working)
        elif found.verdict.may_merge and changed:
            reason = f"earlier results on {', '.join(changed)} can no longer be compared"
            yield replace(found, verdict=Verdict("compatible", reason))
        else:
            yield found


def compiled_copy(
    folder: Path, files: Mapping[Path, bytes], keeps_the_rest: bool, check_physics: bool
) -> Compiled:
    """The project as it would be with these `files` in its specs `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        specs = Path(scratch, "specs")
        if keeps_the_rest:
            shutil.copytree(folder, specs)
        for path, content in files.items():
            copy = specs / path.relative_to(folder)
            if copy.resolve().is_relative_to(specs.resolve()):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
        return compile_project(specs, check_physics)


def _new(name: str, at: Position, is_locked: bool) -> Finding:
    remedy = "" if is_locked else "Run `qenvs-gen lock` to release it."
    return Finding(name, Verdict("compatible", "it is new"), at, remedy=remedy)


def _without_its_lock(found: Finding, path: Path, is_deleted: bool) -> Finding:
    """The next pull request would be held to nothing, or to something else."""
    reason = "its lock was deleted" if is_deleted else "its lock no longer describes it"
    refusal = Verdict("refused", reason, found.verdict.edits)
    return Finding(found.id, refusal, Position(path), remedy="Restore the lock from git.")


def _reviewed(
    lock: locks.Lock, merged: Document | None, working: locks.Lock | None, task: ir.Task | None
) -> Finding:
    """`merged` is the spec at the ref, which may have gained a parameter since it was locked."""
    found = finding(lock, task)
    if task is None:
        return found
    if found.verdict.may_merge and merged and not are_identical(merged, lock.task):
        found = finding(replace(lock, task=merged), task)
    if not found.verdict.may_merge:
        return _measured(found, lock, task)
    if working is None or not judge(working, task).may_merge:
        return _without_its_lock(found, lock.path, is_deleted=working is None)
    if (working.pulse, working.probes) == (lock.pulse, lock.probes):
        return found if working.task == lock.task else replace(found, remedy="")
    return _relocked(replace(found, remedy=""), lock, task)


def _relocked(found: Finding, lock: locks.Lock, task: ir.Task) -> Finding:
    """New probes could hide a change in the runtime, so the released ones are replayed."""
    from qenvs_gen.versions import probes

    held = corrections.without_corrected_probes(lock)
    measured = _measured(found, held, task)
    if (measured.probe_change or (math.inf,))[0] <= probes.TOLERANCE:
        corrected = Verdict("compatible", f"it has {corrections.CORRECTED}", found.verdict.edits)
        return measured if held.probes == lock.probes else replace(measured, verdict=corrected)
    verdict = Verdict("needs a bump", "the released probes no longer hold", found.verdict.edits)
    remedy = "The runtime or a dependency changes its results. Undo that, and restore the lock."
    return replace(measured, verdict=verdict, at=Position(lock.path), remedy=remedy)


def _measured(found: Finding, lock: locks.Lock, task: ir.Task) -> Finding:
    from qenvs_gen.versions import probes

    make = maker(task)
    scores = lock.reference_score, probes.reference_score(make)
    return replace(found, scores=scores, probe_change=probes.largest_change(lock, make))


def _require_sound(task: ir.Task) -> None:
    if faults := [fault for fault in checks.task_faults(task) if fault.severity == "error"]:
        raise SpecError(faults)
