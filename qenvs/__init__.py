"""Quantum-control environments in JAX. `registry` maps the id of each task to its `TaskSpec`.

>>> import qenvs
>>> qenvs.make("battery/Dicke-v1", n_cells=4).action_dim
1
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from qenvs import _moved, _peer_paths  # noqa: F401
from qenvs.registration import TaskSpec, make, register, registry

if TYPE_CHECKING:
    from qenvs.envs import Environment, EnvState, TimeStep, expected_return, unroll

__version__ = "0.1.0"
__all__ = [
    "EnvState",
    "Environment",
    "TaskSpec",
    "TimeStep",
    "expected_return",
    "make",
    "register",
    "registry",
    "unroll",
]
_SUBMODULES = (
    "agents baselines cutoffs distributions envs gates keys models observables optimize plotting "
    "pulses robust solver tasks testing trajectories wrappers"
)
registry.load_on_first_use("qenvs.tasks")


def __getattr__(name: str) -> Any:
    # JAX takes a second to import, and listing or checking tasks doesn't need it.
    if name in _SUBMODULES.split():
        return importlib.import_module(f"qenvs.{name}")
    if name in __all__:
        return getattr(importlib.import_module("qenvs.envs"), name)
    raise AttributeError(f"module 'qenvs' has no attribute {name!r}")


if sys.modules.get("gymnasium"):  # as in gymnasium.make("qenvs:qubit/StateTransfer-v0")
    importlib.import_module("qenvs.gym")
