"""The files of a new project."""

import keyword
import re
import sys
from importlib import metadata
from pathlib import Path
from typing import get_args

import qenvs_schema
from qenvs_gen.emit.templating import environment
from qenvs_gen.project.folders import settings_in
from qenvs_gen.syntax.diagnostics import ProjectError, shown_path

_COPIED = Path(__file__).parents[1] / "emit" / "templates" / "project"
_OURS = {"qenvs", "qenvs_gen", "qenvs_schema", "specs", "schema", "docs"}


def package_fault(package: str) -> str | None:
    if not re.fullmatch(r"[A-Za-z]\w*", package, re.ASCII) or keyword.iskeyword(package):
        return f"{package!r} cannot be imported. Use letters, digits and _, as in lab_tasks."
    if package in _OURS | sys.stdlib_module_names | metadata.packages_distributions().keys():
        return f"{package!r} is the name of another package or folder. Try {package}_tasks."
    return None


def new_project(folder: Path, package: str) -> tuple[dict[Path, bytes], list[Path]]:
    """What to write, and the files that exist and are left as they are."""

    def rendered(name: str, **context: object) -> bytes:
        template = environment().get_template(f"project/{name}.jinja")
        return template.render(package=package, **context).encode()

    schemas = map(qenvs_schema.path, get_args(qenvs_schema.Kind))
    files = {
        folder / f"specs/tasks/{package}/Flip-v0.yaml": rendered("task.yaml"),
        **{folder / "schema" / schema.name: schema.read_bytes() for schema in schemas},
        folder / ".github/workflows/review.yml": (_COPIED / "review.yml").read_bytes(),
        folder / ".pre-commit-config.yaml": (_COPIED / "pre-commit-config.yaml").read_bytes(),
    }
    settings = folder / "pyproject.toml"
    if settings_in(settings) is not None:
        raise ProjectError(f"{shown_path(settings)} already has a [tool.qenvs-gen] table.")
    if (index := folder / package / "__init__.py").exists():
        raise ProjectError(
            f"{shown_path(index)} exists, and the generated package needs a folder of its own. "
            f"Try --package {package}_tasks."
        )
    kept = [path for path in files if path.exists() or path.is_symlink()]
    before = settings.read_bytes() if settings.exists() else b""
    files[settings] = before + rendered("pyproject.toml", is_new=not before)
    return {path: content for path, content in files.items() if path not in kept}, kept
