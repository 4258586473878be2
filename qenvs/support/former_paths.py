"""Keeping a module importable under a path that it has left, for programs and for pickles."""

import importlib
import sys
from collections.abc import Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _FormerPaths(MetaPathFinder, Loader):
    def __init__(self, modules: Mapping[str, list[str]], names: Mapping[str, str]) -> None:
        self.modules, self.names = modules, names

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in self.modules else None

    def exec_module(self, module: ModuleType) -> None:
        homes = [importlib.import_module(path) for path in self.modules[module.__name__]]

        def find(name: str) -> Any:
            name = self.names.get(name, name)
            return getattr(next((home for home in homes if hasattr(home, name)), homes[0]), name)

        vars(module)["__getattr__"] = find


def keep(package: str, modules: Mapping[str, str], names: Mapping[str, str]) -> None:
    """`modules` maps former paths in `package` to present ones, and `names` what is in them.

    A module that was split has several, with spaces between them.
    """
    whole = {
        f"{package}.{old}": [f"{package}.{home}" for home in new.split()]
        for old, new in modules.items()
    }
    sys.meta_path.append(_FormerPaths(whole, names))
