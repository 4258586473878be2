"""Quantum-control environments in JAX. `registry` maps the id of each task to its `TaskSpec`.

>>> import qenvs
>>> qenvs.make("battery/Dicke-v1", n_cells=4).action_dim
1
"""

import importlib
import sys
from typing import TYPE_CHECKING

from qenvs import _moved, _peer_paths  # noqa: F401
from qenvs.registration import TaskSpec, make, register, registry
from qenvs.support import lazy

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
# JAX takes a second to import, and listing or checking tasks doesn't need it.
_OF_ENVS = ("Environment", "EnvState", "TimeStep", "expected_return", "unroll")
__getattr__ = lazy.attributes(__name__, **{name: f"qenvs.envs:{name}" for name in _OF_ENVS})

if sys.modules.get("gymnasium"):  # as in gymnasium.make("qenvs:qubit/StateTransfer-v0")
    importlib.import_module("qenvs.gym")
