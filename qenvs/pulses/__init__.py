"""Piecewise-constant pulses, their files, and the usual shapes."""

from qenvs.definition.calibration import DeviceProperties, parse_properties
from qenvs.pulses.pulse import SCHEMA as SCHEMA  # a name of qenvs 0.3.2
from qenvs.pulses.pulse import Pulse
from qenvs.pulses.shapes import (
    drag_beta,
    gaussian_amplitude,
    gaussian_drag,
    mhz_to_rad_per_ns,
    rad_per_ns_to_mhz,
    stirap_pulses,
)

__all__ = [
    "DeviceProperties", "Pulse", "drag_beta", "gaussian_amplitude", "gaussian_drag",
    "mhz_to_rad_per_ns", "parse_properties", "rad_per_ns_to_mhz", "stirap_pulses",
]  # fmt: skip
