"""Everything that generated code imports. A name here is kept for as long as `API` 1 is."""

from math import pi
from typing import Any

from qenvs.algebra.matrices import dag, diag, expm, gates, kron, matrix, plus_hc
from qenvs.algebra.scalars import (
    abs,
    acos,
    asin,
    both,
    cos,
    either,
    exp,
    log,
    max,
    min,
    negation,
    prod,
    range,
    sin,
    sqrt,
    sum,
    tan,
    tanh,
    where,
)
from qenvs.algebra.states import dm, eigenstate, gibbs, tensor, unit
from qenvs.algebra.systems import Levels, Space, Spin
from qenvs.definition.parameters import Parameters
from qenvs.definition.physics import Dissipator, Physics, control, time
from qenvs.definition.targets import BatteryTarget, GateTarget, StateTarget
from qenvs.definition.task import Action, Check, Noise, Reward, Task, measured, previous
from qenvs.distributions import Normal, TruncatedNormal, Uniform
from qenvs.registration.factory import TaskArguments, build

Value = Any  # a number, a deferred number, an operator, a state or a list

__all__ = [
    "Action", "BatteryTarget", "Check", "Dissipator", "GateTarget", "Levels", "Noise", "Normal",
    "Parameters", "Physics", "Reward", "Space", "Spin", "StateTarget", "Task", "TaskArguments",
    "TruncatedNormal", "Uniform", "Value", "abs", "acos", "asin", "both", "build", "control",
    "cos", "dag", "diag", "dm", "eigenstate", "either", "exp", "expm", "gates", "gibbs", "kron",
    "log", "matrix", "max", "measured", "min", "negation", "pi", "plus_hc", "previous", "prod",
    "range", "sin", "sqrt", "sum", "tan", "tanh", "tensor", "time", "unit", "where",
]  # fmt: skip
