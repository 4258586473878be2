"""The compiler from YAML specs to JAX environments."""

from os import PathLike
from pathlib import Path

from qenvs_gen.syntax.diagnostics import SpecError

__all__ = ["SpecError", "load"]


def load(path: str | PathLike[str]) -> str:
    """Compile a task or a suite and register it in this process; its id or its name.

    Call again after an edit. Raises `SpecError` with every fault, and then leaves the version
    before in place.
    """
    from qenvs_gen.project.unwritten_package import register_file

    return register_file(Path(path))
