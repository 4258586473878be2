"""Physical models: the base class, one made of matrices, and those generated from specs."""

from qenvs.definition.parameters import ParameterSpec
from qenvs.models.base import Model
from qenvs.models.hamiltonian import HamiltonianModel
from qenvs.support import lazy

# Each name stays with the version that it was released with.
_GENERATED = {
    "DickeBattery": "qenvs.tasks.models.dicke_battery_v0:DickeBattery",
    "DickeBatteryLocal": "qenvs.tasks.models.dicke_battery_local_v0:DickeBatteryLocal",
    "DickeBatteryLocalV1": "qenvs.tasks.models.dicke_battery_local_v1:DickeBatteryLocal",
    "DickeBatteryV1": "qenvs.tasks.models.dicke_battery_v1:DickeBattery",
    "LambdaSystem": "qenvs.tasks.models.lambda_system_v0:LambdaSystem",
    "QubitBattery": "qenvs.tasks.models.two_level_v0:TwoLevel",
    "Transmon": "qenvs.tasks.models.transmon_v0:Transmon",
    "TwoLevel": "qenvs.tasks.models.two_level_v0:TwoLevel",
    "TwoTransmon": "qenvs.tasks.models.two_transmon_v0:TwoTransmon",
}
__all__ = ["HamiltonianModel", "Model", "ParameterSpec", *_GENERATED]
__getattr__ = lazy.attributes(__name__, **_GENERATED)
