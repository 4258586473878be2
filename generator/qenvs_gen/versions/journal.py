"""A bump's plan, kept on disk while it is carried out, so that a killed one can be finished."""

import hashlib
import json
from pathlib import Path

from qenvs_gen.emit.write import Changes
from qenvs_gen.syntax.diagnostics import ProjectError, shown_path

_BYTES = "latin-1"  # gives each byte a character, so that any file fits in JSON


def path_of(specs: Path) -> Path:
    return specs / ".unfinished-bump.json"


def recorded(specs: Path, names: dict[str, str], changes: Changes) -> Changes:
    """`changes`, with their plan written first and removed last."""
    files = {
        path.relative_to(specs).as_posix(): {"was": _digest(path), "text": content.decode(_BYTES)}
        for path, content in changes.written.items()
    }
    plan = json.dumps({"names": names, "files": files}, indent=1).encode()
    return Changes({path_of(specs): plan} | changes.written, [path_of(specs)])


def resumed(specs: Path, name: str) -> tuple[dict[str, str], Changes]:
    """The new names and the remaining changes of the bump of `name` that was cut short."""
    journal = path_of(specs)
    give_up = (
        f"To give it up, delete {shown_path(journal)}. Your edit is in the old version's files or "
        "in the new one's, and `git status` shows both."
    )
    try:
        plan = json.loads(journal.read_bytes())
        names, files = dict(plan["names"]), plan["files"]
        bumped = next(iter(names))
        texts = {Path(p): (f["was"], f["text"].encode(_BYTES)) for p, f in files.items()}
        if any(path.anchor or ".." in path.parts for path in texts):
            raise ValueError("a path leaves the specs folder")
    except (ValueError, LookupError, TypeError, AttributeError, StopIteration):
        raise ProjectError(f"The plan of an unfinished bump is damaged. {give_up}") from None
    if name != bumped:
        raise ProjectError(f"The bump of {bumped} is unfinished. Run it again first. {give_up}")
    written = {}
    for relative, (was, content) in texts.items():
        path = specs / relative
        if path.exists() and path.read_bytes() == content:
            continue
        if _digest(path) != was:
            raise ProjectError(
                f"{shown_path(path)} has changed since the bump of {name} was cut short, so that "
                f"cannot be finished. {give_up}"
            )
        written[path] = content
    return names, Changes(written, [journal])


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None
