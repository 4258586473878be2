"""Environments: pure functions from a state and an action to the next state."""

from qenvs.envs.base import Environment, EnvState, TimeStep
from qenvs.envs.by_target import BatteryCharging, GateControl, StateTransfer
from qenvs.envs.expectation import expected_return
from qenvs.envs.made import MadeEnvironment
from qenvs.envs.policies import MemoryPolicy
from qenvs.envs.task import TaskEnvironment
from qenvs.envs.unrolling import Trajectory, unroll
from qenvs.support import lazy

__all__ = [
    "BatteryCharging",
    "EnvState",
    "Environment",
    "GateControl",
    "MadeEnvironment",
    "MemoryPolicy",
    "StateTransfer",
    "TaskEnvironment",
    "TimeStep",
    "Trajectory",
    "expected_return",
    "unroll",
]
__getattr__ = lazy.attributes(__name__)
