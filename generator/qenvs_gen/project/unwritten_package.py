"""Running a spec's generated code without writing it, as a notebook wants."""

import itertools
import linecache
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import qenvs
from qenvs.registration import BUILT_IN, suites, with_current_locks
from qenvs_gen.analysis.compile import Compiled, compile_files
from qenvs_gen.analysis.document import task_digests
from qenvs_gen.emit.render import render
from qenvs_gen.syntax.diagnostics import shown_path

_loads = itertools.count()
_files: dict[str, Path] = {}  # that each package in memory came from


def register_file(path: Path) -> str:
    compiled = compile_files([path], None, any_name=True).or_raise()
    if not compiled.tasks and not compiled.suites:
        raise ValueError(f"{shown_path(path)} is a model. Load a task that uses it.")
    for diagnostic in compiled.diagnostics:
        warnings.warn(str(diagnostic), stacklevel=3)
    (name,) = compiled.suites or compiled.tasks
    if owner := _owner(name):
        first = _files.get(owner.partition(".")[0])
        if first != path.resolve():
            raise ValueError(
                f"{name!r} is already registered by {shown_path(first) if first else owner}, "
                f"and now again by {shown_path(path)}. Give one of them another id."
            )
    if compiled.suites:
        # Of its project's tasks, those that a package has registered stay as they are.
        for task in compiled.tasks.values():
            if not (owner := _owner(task.id)) or owner.partition(".")[0] in _files:
                register_file(task.source.at.path)
        digests = task_digests(compiled, {})
        _register(name, path, render(Compiled(suites=compiled.suites), digests=digests))
    else:
        _register(name, path, render(compiled))
    return name


def _owner(name: str) -> str | None:
    if name in qenvs.registry:
        return qenvs.registry[name].factory.__module__
    return suites[name].package if name in suites else None


def _register(registered: str, path: Path, files: dict[str, str]) -> None:
    # A new package each time, so that environments made earlier keep their own definition.
    package = f"qenvs_loaded_{next(_loads)}"
    index = _module(package, "__init__.py")
    for name in sorted(
        files.keys() - {"__init__.py"},
        key=lambda n: (not n.startswith("models/"), "__init__" not in n),
    ):
        _run(_module(package, name), files[name])
    qenvs.registry.pop(registered, None)
    suites.pop(registered, None)
    _run(index, files["__init__.py"])
    _files[package] = path.resolve()
    for suite in list(suites.values()):
        if suite.package != BUILT_IN and any(entry.id == registered for entry in suite.tasks):
            suites[suite.name] = replace(suite, tasks=with_current_locks(suite.tasks))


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
