"""Environments that change what another one is given, or what it shows."""

from typing import TYPE_CHECKING

from qenvs.distributions import Normal, TruncatedNormal, Uniform
from qenvs.support import lazy
from qenvs.wrappers.base import Wrapper
from qenvs.wrappers.base import WrapperState as WrappedState
from qenvs.wrappers.batch import AutoResetBatch, BatchState, BatchStep
from qenvs.wrappers.control import ControlErrors
from qenvs.wrappers.observation import ObservationModel
from qenvs.wrappers.randomization import ParameterRandomization
from qenvs.wrappers.scaling import scale_noise

if TYPE_CHECKING:
    from qenvs.wrappers.gymnasium import GymnasiumEnv, GymnasiumVectorEnv

__all__ = [
    "AutoResetBatch",
    "BatchState",
    "BatchStep",
    "ControlErrors",
    "GymnasiumEnv",
    "GymnasiumVectorEnv",
    "Normal",
    "ObservationModel",
    "ParameterRandomization",
    "TruncatedNormal",
    "Uniform",
    "WrappedState",
    "Wrapper",
    "scale_noise",
]
# Gymnasium is an extra.
__getattr__ = lazy.attributes(
    __name__,
    GymnasiumEnv="qenvs.wrappers.gymnasium:GymnasiumEnv",
    GymnasiumVectorEnv="qenvs.wrappers.gymnasium:GymnasiumVectorEnv",
)
