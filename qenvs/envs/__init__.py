"""Environments: pure functions from a state and an action to the next state."""

from qenvs.envs.base import Environment, EnvState, TimeStep
from qenvs.envs.by_target import BatteryCharging, GateControl, StateTransfer
from qenvs.envs.task import TaskEnvironment

__all__ = [
    "BatteryCharging",
    "EnvState",
    "Environment",
    "GateControl",
    "StateTransfer",
    "TaskEnvironment",
    "TimeStep",
]
