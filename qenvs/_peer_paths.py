"""The import paths and the names of qenvs 0.3.2 that are aliases here."""

import sys

from qenvs import registration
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

# There the registry is a module. An import that finds one in `sys.modules` does not bind its name
# in the package, so the attribute `qenvs.registry` stays the mapping.
sys.modules["qenvs.registry"] = registration
vars(registry).update(TaskSpec=TaskSpec, make=make, register=register, registry=registry)
