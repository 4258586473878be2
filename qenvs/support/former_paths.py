"""Keeping a module importable under a path that it has left, for programs and for pickles."""

import importlib
import sys
from collections.abc import Mapping
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _FormerPaths(MetaPathFinder, Loader):
    def __init__(self, modules: Mapping[str, str], names: Mapping[str, str]) -> None:
        self.modules, self.names = modules, names

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in self.modules else None

    def exec_module(self, module: ModuleType) -> None:
        home = importlib.import_module(self.modules[module.__name__])
        vars(module)["__getattr__"] = lambda name: getattr(home, self.names.get(name, name))


def keep(package: str, modules: Mapping[str, str], names: Mapping[str, str]) -> None:
    """`modules` maps former paths in `package` to present ones, and `names` what is in them."""
    whole = {f"{package}.{old}": f"{package}.{new}" for old, new in modules.items()}
    sys.meta_path.append(_FormerPaths(whole, names))
