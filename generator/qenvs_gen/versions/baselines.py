"""Which stored baselines still hold: `specs/baselines/<namespace>/<Name>-vN.json`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from qenvs_gen.analysis import ir, scores
from qenvs_gen.analysis.document import digest, document
from qenvs_gen.analysis.scores import Baselines
from qenvs_gen.syntax.diagnostics import ProjectError, shown_path
from qenvs_gen.versions import locks


def path_of(specs: Path, task_id: str) -> Path:
    return specs / "baselines" / f"{task_id}.json"


def blank(specs: Path, task: ir.Task) -> Baselines:
    """No score yet, and the digests of the task as it is now."""
    path = locks.path_of(specs, task.id)
    lock = locks.decoded(path.read_bytes(), path, specs) if path.is_file() else None
    # A lock leaves out the reference, and the `let`s and files that serve it alone.
    written = [task.source.get(key) for key in ("reference_pulse", "reference_policy", "let")]
    texts = [part and part.to_json() for part in (*written, task.model.source.get("let"))]
    files = [file.read_bytes().split() for file in sorted(task.pulse_files)]
    return Baselines(
        task.id,
        lock=digest([lock.task, lock.pulse, lock.probes]) if lock else None,
        task=digest(document(task)),
        reference_text=digest([texts, repr(files)]),
    )


def current(specs: Path, task: ir.Task) -> Baselines:
    """The stored baselines, less those that were measured on something else.

    `build` holds a spec to its lock, so an edit that keeps the lock keeps the baselines.
    """
    now, path = blank(specs, task), path_of(specs, task.id)
    stored = _read(path) if path.is_file() else now
    is_same = stored.lock == now.lock if stored.lock else stored.task == now.task
    if stored.id != task.id or not is_same:
        return now
    reference = stored.reference if stored.reference_text == now.reference_text else None
    return replace(
        now, random=stored.random, pulse=stored.pulse, reference=reference, agent=stored.agent
    )


def all_current(specs: Path, tasks: Mapping[str, ir.Task]) -> dict[str, Baselines]:
    found = (current(specs, task) for i, task in tasks.items() if path_of(specs, i).is_file())
    return {each.id: each for each in found if each.scores}


def _read(path: Path) -> Baselines:
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > scores.FORMAT:
            raise ProjectError(f"{shown_path(path)} was written by a newer qenvs-gen. Upgrade it.")
        return scores.decoded(data)
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ProjectError(
            f"{shown_path(path)} is damaged: {cause}. Restore it from git, or delete it."
        ) from None
