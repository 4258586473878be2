"""Physical models: the base class, one made of matrices, and those generated from specs."""

import importlib
from typing import Any

from qenvs.definition.parameters import ParameterSpec
from qenvs.models.base import Model
from qenvs.models.hamiltonian import HamiltonianModel
from qenvs.support import former_paths

# Each name stays with the version that it was released with.
_GENERATED = {
    "DickeBattery": "dicke_battery_v0",
    "DickeBatteryLocal": "dicke_battery_local_v0",
    "DickeBatteryLocalV1": "dicke_battery_local_v1",
    "DickeBatteryV1": "dicke_battery_v1",
    "LambdaSystem": "lambda_system_v0",
    "QubitBattery": "two_level_v0",
    "Transmon": "transmon_v0",
    "TwoLevel": "two_level_v0",
    "TwoTransmon": "two_transmon_v0",
}
__all__ = ["HamiltonianModel", "Model", "ParameterSpec", *_GENERATED]


def __getattr__(name: str) -> Any:
    if name not in _GENERATED:
        return former_paths.submodule(__name__, name)
    module = importlib.import_module(f"qenvs.tasks.models.{_GENERATED[name]}")
    return getattr(module, "TwoLevel" if name == "QubitBattery" else name.removesuffix("V1"))
