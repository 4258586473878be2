"""Running a task's generated code without writing it, as a notebook wants."""

import itertools
import linecache
import sys
import warnings
from pathlib import Path
from types import ModuleType

import qenvs
from qenvs_gen.analysis.compile import compile_files
from qenvs_gen.emit.render import render
from qenvs_gen.syntax.diagnostics import shown_path

_loads = itertools.count()
_files: dict[str, Path] = {}  # that each package in memory came from


def register_file(path: Path) -> str:
    compiled = compile_files([path], None, any_name=True).or_raise()
    if not compiled.tasks:
        raise ValueError(f"{shown_path(path)} is a model. Load a task that uses it.")
    for diagnostic in compiled.diagnostics:
        warnings.warn(str(diagnostic), stacklevel=3)
    (task_id,) = compiled.tasks
    if task_id in qenvs.registry:
        owner = qenvs.registry[task_id].factory.__module__
        first = _files.get(owner.partition(".")[0])
        if first != path.resolve():
            raise ValueError(
                f"{task_id!r} is already registered by {shown_path(first) if first else owner}, "
                f"and now again by {shown_path(path)}. Give one of them another id."
            )
    # A new package each time, so that environments made earlier keep their own definition.
    package, files = f"qenvs_loaded_{next(_loads)}", render(compiled)
    index = _module(package, "__init__.py")
    for name in sorted(
        files.keys() - {"__init__.py"},
        key=lambda n: (not n.startswith("models/"), "__init__" not in n),
    ):
        _run(_module(package, name), files[name])
    qenvs.registry.pop(task_id, None)
    _run(index, files["__init__.py"])
    _files[package] = path.resolve()
    return task_id


def _module(package: str, file: str) -> ModuleType:
    name = ".".join([package, *Path(file).with_suffix("").parts]).removesuffix(".__init__")
    module = sys.modules[name] = ModuleType(name)
    is_package = file.endswith("__init__.py")
    module.__package__ = name if is_package else name.rpartition(".")[0]
    if is_package:
        module.__path__ = []
    return module


def _run(module: ModuleType, code: str) -> None:
    """`code` is rendered from a checked spec; it is what `build` would write."""
    label = f"<{module.__name__}>"
    linecache.cache[label] = (len(code), None, code.splitlines(keepends=True), label)
    exec(compile(code, label, "exec"), vars(module))
