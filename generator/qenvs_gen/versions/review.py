"""Comparing the working specs with locks: those beside them, or those of a commit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from qenvs_gen import checks, ir
from qenvs_gen.compile import compile_project
from qenvs_gen.diagnostics import Diagnostic, Position, SpecError
from qenvs_gen.physics import maker
from qenvs_gen.versions import locks
from qenvs_gen.versions.document import are_identical, document
from qenvs_gen.versions.git import Repository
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
    places = [edit.place for edit in verdict.edits]
    in_model = [place for place in places if place[:1] == ("model",)]
    model = lock.model if in_model and lock.model == task.model.name else None
    node = task.model.source.find(in_model[0][1:]) if model else task.source.find([*places, ()][0])
    remedy = f'Run `qenvs-gen bump {model or lock.id} --note "..."`.'
    if verdict.may_merge:
        remedy = f"`qenvs-gen lock {lock.id}` brings the lock up to date." if places else ""
    return Finding(lock.id, verdict, node.key_at, model, remedy)


def lock_faults(specs: Path, tasks: Mapping[str, ir.Task]) -> list[Diagnostic]:
    """What keeps `build` from changing a released task."""
    faults = []
    for lock in locks.read_all(specs).values():
        found = finding(lock, tasks.get(lock.id))
        if not found.verdict.may_merge:
            edits = "; ".join(map(str, found.verdict.edits[:3]))
            unreleased = (
                f"run `qenvs-gen lock {lock.id}`" if lock.id in tasks else "delete its lock"
            )
            message = (
                f"{lock.id} is locked, but {found.verdict.reason}{f' ({edits})' * bool(edits)}. "
                f"{found.remedy} If it was never released, {unreleased}."
            )
            faults.append(Diagnostic(found.at, message))
    return faults


def released(specs: Path, commit: str) -> dict[str, locks.Lock]:
    files = Repository(specs).files(commit, specs / "locks")
    found = (
        locks.decoded(text, p, specs) for p, text in files.items() if p.match("locks/*/*.json")
    )
    return {lock.id: lock for lock in found}


def review(specs: Path, commit: str) -> list[Finding]:
    """One finding for each task, released or new."""
    tasks = compile_project(specs, check_physics=False).or_raise().tasks
    old, working = released(specs, commit), locks.read_all(specs)
    return [
        _reviewed(old[i], working.get(i), tasks.get(i))
        if i in old
        else _new(tasks[i], i in working)
        for i in sorted(old.keys() | tasks.keys())
    ]


def _new(task: ir.Task, is_locked: bool) -> Finding:
    _require_sound(task)
    remedy = "" if is_locked else "Run `qenvs-gen lock` to release it."
    return Finding(task.id, Verdict("compatible", "it is new"), task.source.at, remedy=remedy)


def _reviewed(lock: locks.Lock, working: locks.Lock | None, task: ir.Task | None) -> Finding:
    if task is not None and not are_identical(lock.task, document(task)):
        _require_sound(task)
    found = finding(lock, task)
    if task is None:
        return found
    if not found.verdict.may_merge:
        return _measured(found, lock, task)
    if working is None or not judge(working, task).may_merge:
        # The next pull request would be held to nothing, or to something else.
        reason = "its lock was deleted" if working is None else "its lock no longer describes it"
        refusal = Verdict("refused", reason, found.verdict.edits)
        return Finding(lock.id, refusal, Position(lock.path), remedy="Restore the lock from git.")
    if (working.pulse, working.probes) == (lock.pulse, lock.probes):
        return replace(found, remedy=found.remedy * (working.task == lock.task))
    return _relocked(replace(found, remedy=""), lock, task)


def _relocked(found: Finding, lock: locks.Lock, task: ir.Task) -> Finding:
    """New probes could hide a change in the runtime, so the released ones are replayed."""
    from qenvs_gen.versions import probes

    measured = _measured(found, lock, task)
    if (measured.probe_change or (math.inf,))[0] <= probes.TOLERANCE:
        return measured
    verdict = replace(
        found.verdict, kind="needs a bump", reason="the released probes no longer hold"
    )
    remedy = "The runtime or a dependency changes its results. Undo that, and restore the lock."
    return replace(measured, verdict=verdict, at=Position(lock.path), remedy=remedy)


def _measured(found: Finding, lock: locks.Lock, task: ir.Task) -> Finding:
    from qenvs_gen.versions import probes

    make = maker(task)
    scores = lock.reference_score, probes.reference_score(make)
    return replace(found, scores=scores, probe_change=probes.largest_change(lock, make))


def _require_sound(task: ir.Task) -> None:
    if faults := checks.task_faults(task):
        raise SpecError(faults)
