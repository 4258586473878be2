"""The policies that come with the built-in tasks."""

from pathlib import Path

FOLDER = Path(__file__).with_name("trained")


def path_of(folder: Path, task_id: str) -> Path:
    return folder / f"{task_id}.npz"


def builtin_files() -> dict[str, Path]:
    """By the id of their task."""
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(FOLDER.glob("*/*.npz"))}
