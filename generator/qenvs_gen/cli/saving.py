"""Saving the result of long work, so that it is never lost."""

import tempfile
from pathlib import Path

from qenvs.support.files import write_file
from qenvs_gen.syntax.diagnostics import ProjectError

INTERRUPTED = 130  # the exit status after Ctrl-C


def save(content: bytes, output: Path | None, task_id: str, ending: str, notes: list[str]) -> Path:
    """Only a file that the user named is overwritten; if it cannot be, a temporary one is made.

    `ending` is that of a default name, such as "pulse.json".
    """
    name, noun = task_id.rpartition("/")[2], ending.partition(".")[0]
    try:
        if output is None:
            return _save_numbered(Path(), name, ending, content)
        write_file(output, content)
        return output
    except OSError as error:
        try:
            file = _save_numbered(Path(tempfile.gettempdir()), name, ending, content)
        except OSError:
            raise ProjectError(f"The {noun} could not be saved: {error}") from None
    if output:
        notes.append(f"{output} could not be written, so the {noun} is in {file}.")
    return file


def _save_numbered(folder: Path, name: str, ending: str, content: bytes) -> Path:
    path, number = folder / f"{name}.{ending}", 1
    while True:
        try:
            write_file(path, content, exclusive=True)
            return path
        except FileExistsError:
            number += 1
            path = folder / f"{name}.{number}.{ending}"
