"""The import paths and the names of qenvs 0.3.2 that are aliases here."""

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from typing import Any

from qenvs.registration import TaskSpec, make, register, registry
from qenvs.support import former_paths

_MODELS = "custom dicke dicke_local lambda_system qubit_battery transmon two_level two_transmon"
former_paths.keep(
    "qenvs",
    modules={
        **dict.fromkeys(["envs.battery", "envs.gate", "envs.state_transfer"], "envs"),
        **{f"models.{name}": "models pulses" for name in _MODELS.split()},
        **dict.fromkeys(["wrappers.core", "wrappers.vector"], "wrappers"),
    },
    names={},
)


class _RegistryPath(MetaPathFinder, Loader):
    """Importing `qenvs.registry` gives the mapping itself, since the import rebinds that name."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "qenvs.registry" else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return registry

    def exec_module(self, module: Any) -> None:
        """It has nothing to run."""


vars(registry).update(TaskSpec=TaskSpec, make=make, register=register, registry=registry)
sys.meta_path.append(_RegistryPath())
