"""Everything that generated code imports. A name here is kept for as long as `API` 1 is."""

import functools
from collections.abc import Callable
from math import pi
from typing import Any

from qenvs._factory import TaskArguments, build
from qenvs.definition.parameters import Parameters
from qenvs.definition.physics import Dissipator, Family, MonitoredDissipator, Physics, control, time
from qenvs.definition.random import Between, Choice, Gaussian, HaarKet, HaarUnitary
from qenvs.definition.stages import (
    STEP_INDEX,
    ChannelStage,
    EvolveStage,
    GateStage,
    MeasureStage,
    ResetStage,
    SetStage,
)
from qenvs.definition.targets import BatteryTarget, GateTarget, StateTarget
from qenvs.definition.task import (
    Action,
    Check,
    Noise,
    PolicyMemory,
    ReferencePolicy,
    Reward,
    Task,
    entropy,
    purity,
)
from qenvs.definition.variables import Variable, earlier
from qenvs.distributions import (
    Normal,
    OrnsteinUhlenbeck,
    SpectralNoise,
    Telegraph,
    TruncatedNormal,
    Uniform,
)
from qenvs.expressions.deferred import Deferred, Symbol, symbol
from qenvs.expressions.functions import FUNCTIONS
from qenvs.operators.arrays import of_list
from qenvs.operators.choices import pick
from qenvs.operators.matrices import call, dag, diag, expm, gates, kron, matrix, plus_hc
from qenvs.operators.qubits.kets import stabilized
from qenvs.operators.scalars import (
    both,
    either,
    linspace,
    max,
    min,
    negation,
    prod,
    range,
    sum,
    where,
)
from qenvs.operators.states import dm, dressed, eigenstate, eigenvalue, gibbs, tensor, unit
from qenvs.operators.systems import Levels, Space, Spin

Value = Any  # a number, a deferred number, an array, an operator, a state or a list

__all__ = [
    "Action", "BatteryTarget", "Between", "ChannelStage", "Check", "Choice", "Dissipator",
    "EvolveStage", "GateStage", "GateTarget", "Gaussian", "HaarKet", "HaarUnitary", "Levels",
    "MeasureStage", "MonitoredDissipator", "Noise", "Normal", "OrnsteinUhlenbeck", "Parameters",
    "Physics", "PolicyMemory", "ReferencePolicy", "ResetStage", "Reward", "Space", "SpectralNoise",
    "Spin", "StateTarget", "Task", "TaskArguments", "Telegraph", "TruncatedNormal", "Uniform",
    "Value", "both", "build", "control", "dag", "diag", "dm", "dressed", "eigenstate", "eigenvalue",
    "either", "entropy", "expm", "gates", "gibbs", "kron", "matrix", "max", "measured",
    "measured_before", "min", "negation", "outcome", "pi", "pick", "plus_hc", "previous", "prod",
    "purity", "range", "remembered", "step_index", "sum", "tensor", "time", "unit", "where",
    "Family", "SetStage", "Variable", "array", "earlier", "linspace", "stabilized",
]  # fmt: skip
__all__ += list(FUNCTIONS)


def _named(role: Any, name: str) -> Deferred:
    return symbol(Symbol(role, name))


array: Callable[[Value], Value] = of_list
measured = functools.partial(_named, "measured")  # an observable or a quantity, now
measured_before = functools.partial(_named, "before")  # the same, before this step
previous = functools.partial(_named, "previous")  # a control, as applied one step earlier
outcome = functools.partial(_named, "outcome")  # of a measurement or a monitor, in this step
remembered = functools.partial(_named, "memory")  # an entry of a policy's memory
step_index = functools.partial(symbol, STEP_INDEX)  # 0 in the first step


def __getattr__(name: str) -> Callable[..., Value]:
    """Each row of the table of functions is a name here too."""
    if name not in FUNCTIONS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return functools.partial(call, name)
