"""A folder of results: a header that says whose it is, and a file for each run.

Each file is written once, whole, and repeats the header. So no lock is needed, a file from
elsewhere is noticed, and the runs can restore a lost header.
"""

import contextlib
import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from qenvs.suites.suite import Entry, Suite
from qenvs.support.files import write_file
from qenvs.support.limits import SUITE_SEEDS
from qenvs.support.score import Score, finite

FORMAT = 1  # every earlier one stays readable
HEADER = "qenvs-results.json"
_RUN_FILE = re.compile(r"(\d+)-.*\.seed-(\d{1,3})\.json")
_DAMAGE = (LookupError, TypeError, ValueError, OverflowError, RecursionError)


class ResultsError(Exception):
    """A folder's results are damaged or incomplete, or do not go with the others."""


@dataclass(frozen=True)
class Run:
    """One seed on one task.

    Attributes:
        task: Its place in the suite.
        metric: The name of the task's metric.
        figures: `total` and `metric` are the mean return and metric, with their standard errors.
            None if the run failed.
        episodes: How many those means are over.
        steps: That a built-in trainer took. None for any other.
        error: Why it failed.
    """

    task: int
    seed: int
    metric: str
    figures: Score | None = None
    episodes: int | None = None
    steps: int | None = None
    error: str | None = None

    def as_data(self) -> dict[str, Any]:
        """For JSON."""
        return vars(self) | {"figures": self.figures and self.figures.as_data()}


@dataclass(frozen=True)
class Results:
    """The runs of one trainer on one suite.

    Attributes:
        suite: As it was when they were made, less its description.
        precision: "float32" or "float64".
        runs: By seed and place in the suite.
    """

    folder: Path
    suite: Suite
    trainer: str
    precision: str
    seeds: int
    runs: Mapping[tuple[int, int], Run] = field(default_factory=dict, repr=False)

    @property
    def scores(self) -> np.ndarray:
        """The normalised scores, of shape (seeds, tasks). A failed run has 0."""
        places = range(len(self.suite.tasks))
        rows = ([self.runs[seed, k] for k in places] for seed in range(self.seeds))
        return np.array([[self.score_of(run) for run in row] for row in rows])

    @property
    def failures(self) -> list[Run]:
        """The runs that failed."""
        return [run for _, run in sorted(self.runs.items()) if not run.figures]

    def score_of(self, run: Run) -> float:
        """Its mean return on the scale of its task; 0 if it failed."""
        entry = self.suite.tasks[run.task]
        return float(entry.normalized(run.figures.total.value)) if run.figures else 0.0

    def name_of(self, run: Run) -> str:
        """Its task and its seed, in words."""
        return f"{self.suite.tasks[run.task].label}, seed {run.seed}"


def load(folder: str | PathLike[str], seeds: int | None = None) -> Results:
    """What `score` stored, or its first `seeds` seeds. Neither the specs nor the trainer is needed.

    Raises:
        ResultsError: If a run is damaged or missing, since leaving it out would move the figures.
    """
    folder = Path(folder)
    found, damaged = read(folder)
    if found is None and not damaged:
        raise ResultsError(f"{folder} holds no results. `qenvs-gen score` makes them.")
    count = checked_seeds(seeds) if seeds is not None else found.seeds if found else SUITE_SEEDS
    faults = [note for path, note in damaged.items() if _seed_of(path) < count]
    if faults or found is None:
        raise ResultsError(" ".join([*faults, "Run the same `qenvs-gen score` to repair that."]))
    if missing := [place for place in places(found.suite, count) if place not in found.runs]:
        seed, task = missing[0]
        fewer = f", or report the finished seeds with --seeds {seed}" if seed else ""
        raise ResultsError(
            f"{folder} is incomplete: it lacks {len(missing)} of {count * len(found.suite.tasks)} "
            f"runs, the first being {found.suite.tasks[task].label}, seed {seed}. "
            f"Run `qenvs-gen score` with --seeds {count} to finish it{fewer}."
        )
    return replace(found, seeds=count, runs={p: found.runs[p] for p in places(found.suite, count)})


def checked_seeds(seeds: object) -> int:
    if isinstance(seeds, int | np.integer) and seeds is not True and 1 <= seeds <= SUITE_SEEDS:
        return int(seeds)
    raise ValueError(f"seeds must be a whole number from 1 to {SUITE_SEEDS:,}, not {seeds!r}.")


def places(suite: Suite, seeds: int) -> list[tuple[int, int]]:
    """Seed by seed, so that whole seeds finish early."""
    return [(seed, task) for seed in range(seeds) for task in range(len(suite.tasks))]


def read(folder: Path) -> tuple[Results | None, dict[Path, str]]:
    """The sound runs, or None if nothing says whose they are; and a note on each damaged file."""
    names = sorted(os.listdir(folder)) if folder.is_dir() else []
    sound: dict[Path, Any] = {}
    damaged: dict[Path, str] = {}
    for path in (folder / name for name in names if name == HEADER or _RUN_FILE.fullmatch(name)):
        with _noting(damaged, path):
            data = _unsealed(path)
            _owner(folder, data["owner"])
            is_header = path.name == HEADER
            if is_header != ("seeds" in data):
                raise ValueError("it is a copy of another file")
            sound[path] = data["owner"], (checked_seeds(data["seeds"]) if is_header else data)
    if not sound:
        return None, damaged
    if folder / HEADER in sound:
        owner, seeds = sound.pop(folder / HEADER)
    else:
        damaged.setdefault(folder / HEADER, f"{folder / HEADER} is missing.")
        ((text, _),) = Counter(_text(owner) for owner, _ in sound.values()).most_common(1)
        owner, seeds = json.loads(text), 1
    found, runs = _owner(folder, owner), {}
    for path, (its_owner, data) in sound.items():
        with _noting(damaged, path):
            run = _run(data["run"])
            if its_owner != owner or path != path_of(found, run.seed, run.task):
                raise ValueError("it is the result of another run")
            runs[run.seed, run.task] = run
    own = {path_of(found, 0, task).name.partition(".")[0] for task in range(len(found.suite.tasks))}
    for stray in [p for p in damaged if p.name != HEADER and p.name.partition(".")[0] not in own]:
        del damaged[stray]  # no run of this suite has its name
    return replace(found, seeds=max([seeds, *(seed + 1 for seed, _ in runs)]), runs=runs), damaged


def claim(wanted: Results) -> tuple[Results, dict[Path, str]]:
    """Makes the folder that of `wanted`, unless it is another's; then as `read`."""
    folder, header = wanted.folder, _sealed(wanted, seeds=wanted.seeds)
    folder.mkdir(parents=True, exist_ok=True)
    if not read(folder)[0]:
        with contextlib.suppress(FileExistsError):  # of two that start at once, one wins
            write_file(folder / HEADER, header, exclusive=True)
    found, damaged = read(folder)
    if found and (cause := _other_owner(found, wanted)):
        raise ResultsError(f"{folder} holds results {cause}. Give another folder.")
    if folder / HEADER in damaged or (folder / HEADER).read_bytes() != header:
        write_file(folder / HEADER, header)
    return replace(wanted, runs=found.runs if found else {}), damaged


def store(results: Results, run: Run) -> None:
    content = _sealed(results, run=run.as_data(), score=results.score_of(run))
    write_file(path_of(results, run.seed, run.task), content)


def path_of(results: Results, seed: int, task: int) -> Path:
    name = re.sub(r"[^\w-]", "-", results.suite.tasks[task].id)
    return results.folder / f"{task}-{name}.seed-{seed}.json"


def difference(ours: Suite, theirs: Suite) -> str | None:
    """Why results of `ours` do not compare with those of `theirs`, as in "results of ..."."""
    if ours.name != theirs.name:
        return f"of {ours.name}, not of {theirs.name}"
    if [entry.id for entry in ours.tasks] != [entry.id for entry in theirs.tasks]:
        return f"of {ours.name} with other tasks"
    for one, other in zip(map(_entry_data, ours.tasks), theirs.tasks, strict=True):
        for name, value in _entry_data(other).items():
            if one[name] != value:
                return f"of {ours.name} in which {other.id} has {name} {one[name]}, not {value}"
    return None


def _other_owner(found: Results, wanted: Results) -> str | None:
    if cause := difference(found.suite, wanted.suite):
        return cause
    if found.trainer != wanted.trainer:
        return f"of the trainer {found.trainer}, not of {wanted.trainer}"
    if found.precision != wanted.precision:
        return f"in {found.precision}, not in {wanted.precision}"
    return None


def _entry_data(entry: Entry) -> dict[str, Any]:
    """As it is read back, with lists for tuples."""
    data = {"id": entry.id, "steps": int(entry.steps), "zero": float(entry.zero)}
    data |= {"one": float(entry.one), "arguments": dict(entry.arguments), "lock": entry.lock}
    return json.loads(json.dumps(data, default=lambda v: getattr(v, "tolist", v.__repr__)()))


def _owner(folder: Path, data: Any) -> Results:
    suite = Suite(str(data["suite"]), "", tuple(Entry(**entry) for entry in data["tasks"]))
    for entry in suite.tasks:
        if len(set(finite([entry.zero, entry.one], 2))) < 2:
            raise ValueError("its anchors are equal")
    return Results(folder, suite, str(data["trainer"]), str(data["precision"]), 1)


def _run(data: Any) -> Run:
    figures = None if data["error"] else Score.from_data(data["figures"])
    return Run(**data | {"figures": figures})


def _seed_of(path: Path) -> int:
    return int(match[2]) if (match := _RUN_FILE.fullmatch(path.name)) else -1


def _sealed(results: Results, **fields: object) -> bytes:
    """One line a field, and last a digest of them all."""
    owner = {"suite": results.suite.name, "trainer": results.trainer}
    tasks = list(map(_entry_data, results.suite.tasks))
    data = {"format": FORMAT, **fields}
    data["owner"] = {**owner, "precision": results.precision, "tasks": tasks}
    data["digest"] = _digest(data)
    lines = (f' "{name}": {json.dumps(value)}' for name, value in data.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _unsealed(path: Path) -> dict[str, Any]:
    data = json.loads(path.read_bytes())
    if not isinstance(data, dict):
        raise ValueError("it is no JSON object")
    if isinstance(data["format"], int) and data["format"] > FORMAT:
        raise ResultsError(f"{path} was written by a newer qenvs-gen. Upgrade it.")
    if data.pop("digest") != _digest(data):
        raise ValueError("it was changed after it was written")
    return data


@contextlib.contextmanager
def _noting(damaged: dict[Path, str], path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        is_garbled = isinstance(error, json.JSONDecodeError | UnicodeError)
        damaged[path] = f"{path} is damaged: {'it is not JSON' if is_garbled else cause}."


def _text(data: object) -> str:
    return json.dumps(data, sort_keys=True)


def _digest(data: object) -> str:
    return hashlib.sha256(_text(data).encode()).hexdigest()[:16]
