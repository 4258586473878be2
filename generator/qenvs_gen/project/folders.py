"""Where a project's specs and generated package are."""

import importlib.util
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from click import UsageError

import qenvs
from qenvs.registration import BUILT_IN, suites
from qenvs.support.suggest import suggestion
from qenvs_gen.syntax.diagnostics import ProjectError, shown_path

_KEYS = ("specs", "out", "pages")


@dataclass(frozen=True)
class Project:
    specs: Path
    out: Path | None
    pages: Path | None = None  # of the generated documentation, if the project wants it

    @property
    def package(self) -> Path:
        if self.out is None:
            remedy = "Give --out DIR, or set `out` in pyproject.toml."
            raise UsageError(f"There is no output folder. {remedy}")
        return self.out

    def register(self) -> list[str]:
        """Import the generated package; the ids of its tasks."""
        return registered_by(self.imported())

    def imported(self) -> str:
        """Import the generated package; the name that it has then."""
        index = self.package / "__init__.py"
        if not index.is_file():
            raise ProjectError(
                f"{shown_path(self.package)} is not built yet. Run `qenvs-gen build`."
            )
        if self.package.resolve() == Path(qenvs.__file__).with_name("tasks").resolve():
            return importlib.import_module(BUILT_IN).__name__
        # A command is about this project, so here its tasks and suites win over built-in ones.
        others = {task_id: qenvs.registry.pop(task_id) for task_id in list(qenvs.registry)}
        other_suites = {name: suites.pop(name) for name in list(suites)}
        name = f"qenvs_project_{sum(key.startswith('qenvs_project_') for key in sys.modules)}"
        try:
            spec = importlib.util.spec_from_file_location(name, index)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        finally:
            qenvs.registry.entries = others | qenvs.registry.entries
            suites.update(other_suites | suites)
        return name


def registered_by(package: str) -> list[str]:
    specs = qenvs.registry.items()
    return sorted(i for i, spec in specs if spec.factory.__module__.startswith(f"{package}."))


def find_project(specs: Path | None, out: Path | None) -> Project | None:
    """From the options, else from the nearest pyproject.toml with a [tool.qenvs-gen] table."""
    configured = {} if specs and out else _configuration()
    # Another project's specs must not replace this one's output.
    if specs and "specs" in configured and specs.resolve() != configured["specs"].resolve():
        configured = {}
    folder = specs or configured.get("specs")
    if folder is None:
        return None
    if not folder.is_dir():
        raise ProjectError(f"The specs folder {shown_path(folder)} does not exist.")
    return Project(folder, out or configured.get("out"), None if out else configured.get("pages"))


def _configuration() -> dict[str, Path]:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (table := settings_in(folder / "pyproject.toml")) is not None:
            return {key: folder / value for key, value in ({"specs": "specs"} | table).items()}
    return {}


def settings_in(file: Path) -> dict[str, str] | None:
    """The [tool.qenvs-gen] table, if there is one."""
    try:
        text = file.read_text(encoding="utf-8-sig") if file.is_file() else ""
        tools = tomllib.loads(text).get("tool", {})
    except ValueError as error:
        raise ProjectError(f"{shown_path(file)} is not valid UTF-8 TOML: {error}.") from None
    table = tools.get("qenvs-gen") if isinstance(tools, dict) else tools
    heading = f"{shown_path(file)}: [tool.qenvs-gen]"
    if not isinstance(table, dict | None):
        raise ProjectError(f"{heading} must be a table with `specs` and `out`.")
    for key, value in (table or {}).items():
        if key not in _KEYS or not isinstance(value, str):
            hint = suggestion(key, _KEYS) if key not in _KEYS else "Give a folder's path."
            raise ProjectError(f"{heading} cannot take {key} = {value!r}. {hint}")
    return table
