"""Lock files: `specs/locks/<namespace>/<Name>-vN.json`."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qenvs_gen.analysis import document, ir
from qenvs_gen.analysis.compile import Compiled
from qenvs_gen.syntax.diagnostics import ProjectError, shown_path

FORMAT = 1  # every earlier one stays readable
_FIELDS: dict[str, Any] = {"id": str, "model": str | None, "task": dict, "probes": list}
_FIELDS |= {"pulse": list, "reference_score": int | float | None, "digest": str | None}
_WIDTH = 100


@dataclass(frozen=True)
class Lock:
    path: Path
    id: str
    model: str | None  # the name of its shared model
    task: document.Document
    pulse: list[list[float]]  # that the probes play, stretched over the horizon
    probes: list[dict[str, Any]]
    reference_score: float | None
    digest: str | None = None  # that results name it by, unless it is that of `task`

    @property
    def named_by(self) -> str:
        return self.digest or document.digest(self.task)

    def compiled(self) -> ir.Task:
        return document.compiled(self.id, self.task, self.path)

    def encoded(self) -> bytes:
        names = ("id", "model", "task", "reference_score", "pulse", "probes")
        data = {name: getattr(self, name) for name in names}
        return encoded(data | ({"digest": self.digest} if self.digest else {}))


def encoded(data: dict[str, Any]) -> bytes:
    return (_json({"format": FORMAT} | data, 0, 0) + "\n").encode()


def digests(specs: Path, compiled: Compiled) -> dict[str, str]:
    """Of the project's tasks, and of those that its suites borrow."""
    return document.task_digests(compiled, {i: x.named_by for i, x in read_all(specs).items()})


def path_of(specs: Path, task_id: str) -> Path:
    return specs / "locks" / f"{task_id}.json"


def read_all(specs: Path) -> dict[str, Lock]:
    found = (decoded(p.read_bytes(), p, specs) for p in sorted(specs.glob("locks/*/*.json")))
    return {lock.id: lock for lock in found}


def decoded(content: bytes, path: Path, specs: Path) -> Lock:
    with opened(content, path, specs, _FIELDS) as data:
        if not isinstance(data["task"].get("model"), dict):
            raise ValueError("its task has no model")
        probes = data["probes"]
        if not all(isinstance(p, dict) and isinstance(p.get("arguments"), dict) for p in probes):
            raise ValueError("a probe has no arguments")
    return Lock(path, **{name: data.get(name) for name in _FIELDS})  # type: ignore[arg-type]


@contextmanager
def opened(
    content: bytes, path: Path, specs: Path, fields: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """A lock's data. A ValueError, also from the caller's own checks, says that it is damaged."""
    try:
        data = json.loads(content)
        if not isinstance(data, dict) or not isinstance(data.get("format"), int):
            raise ValueError("it has no format number")
        if data["format"] > FORMAT:
            raise ProjectError(f"{shown_path(path)} was written by a newer qenvs-gen. Upgrade it.")
        for name, kind in fields.items():
            if not isinstance(data.get(name), kind):
                raise ValueError(f"`{name}` is missing or of the wrong type")
        if path_of(specs, data["id"]) != path:
            raise ValueError(f"it holds {data['id']}, which differs from its path")
        yield data
    except (ValueError, RecursionError) as error:
        raise ProjectError(
            f"{shown_path(path)} is not a valid lock: {error}. Restore it from git."
        ) from None


def _json(value: Any, indent: int, used: int) -> str:
    """What fits stays on one line, so that a diff shows one line for one change."""
    line = json.dumps(value, ensure_ascii=False, allow_nan=False)
    if not isinstance(value, dict | list) or indent + used + len(line) < _WIDTH:
        return line
    if isinstance(value, dict):
        pairs = [(f"{json.dumps(key, ensure_ascii=False)}: ", each) for key, each in value.items()]
    else:
        pairs = [("", each) for each in value]
    lines = [" " * (indent + 1) + key + _json(entry, indent + 1, len(key)) for key, entry in pairs]
    return line[0] + "\n" + ",\n".join(lines) + "\n" + " " * indent + line[-1]
