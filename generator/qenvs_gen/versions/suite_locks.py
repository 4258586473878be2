"""The locks of suites, `specs/locks/<name>-vN.json`, and judging a suite against its lock."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from qenvs.registration import Entry
from qenvs_gen.analysis.suites import SuiteSpec
from qenvs_gen.versions import locks
from qenvs_gen.versions.edits import edits
from qenvs_gen.versions.verdict import Verdict

PATTERN = "locks/*-v*.json"
_FIELDS = {"id": str, "steps": int, "zero": float, "one": float, "arguments": dict, "lock": str}


@dataclass(frozen=True)
class SuiteLock:
    path: Path
    id: str
    tasks: tuple[Entry, ...]  # each with the digest that its task had

    def encoded(self) -> bytes:
        return locks.encoded({"id": self.id, "tasks": list(map(asdict, self.tasks))})

    def changed_tasks(self, digests: Mapping[str, str]) -> list[str]:
        """Those that are no longer the ones it was released with."""
        return sorted({e.id for e in self.tasks if digests.get(e.id, e.lock) != e.lock})


def record(suite: SuiteSpec, specs: Path, digests: Mapping[str, str]) -> SuiteLock:
    tasks = tuple(replace(entry, lock=digests[entry.id]) for entry in suite.tasks)
    return SuiteLock(locks.path_of(specs, suite.name), suite.name, tasks)


def read_all(specs: Path) -> dict[str, SuiteLock]:
    return {p.stem: decoded(p.read_bytes(), p, specs) for p in sorted(specs.glob(PATTERN))}


def decoded(content: bytes, path: Path, specs: Path) -> SuiteLock:
    with locks.opened(content, path, specs, {"id": str, "tasks": list}) as data:
        for entry in data["tasks"]:
            if not isinstance(entry, dict) or {k: type(v) for k, v in entry.items()} != _FIELDS:
                raise ValueError(f"a task does not have exactly {', '.join(_FIELDS)}")
    return SuiteLock(path, data["id"], tuple(Entry(**entry) for entry in data["tasks"]))


def judge(lock: SuiteLock, suite: SuiteSpec | None) -> Verdict:
    """Of the suite's own text. `suite` is None if its spec is gone."""
    if suite is None:
        return Verdict("refused", "a released suite was deleted")
    if made := tuple(edits(_document(lock.tasks), _document(suite.tasks))):
        return Verdict("needs a bump", "it changes its tasks, budgets or anchors", made)
    return Verdict("nothing to do")


def _document(tasks: Iterable[Entry]) -> dict[str, object]:
    return {"tasks": {e.label: {"steps": e.steps, "zero": e.zero, "one": e.one} for e in tasks}}
