"""Names of a package that are imported when they are first used."""

import importlib
import importlib.util
import pkgutil
from collections.abc import Callable
from typing import Any


def attributes(package: str, /, **homes: str) -> Callable[[str], Any]:
    """The `__getattr__` of `package`. It finds submodules, and each name at its "module:name"."""

    def find(name: str) -> Any:
        if name in homes:
            return pkgutil.resolve_name(homes[name])
        if name.isidentifier() and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
