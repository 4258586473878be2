"""A model made of the user's own matrices."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from qenvs._arrays import to_tensor
from qenvs.algebra.systems import Space
from qenvs.algebra.tensor import Tensor
from qenvs.definition.parameters import Parameters, ParameterSpec
from qenvs.definition.physics import Dissipator, Physics, control
from qenvs.definition.recipe import Recipe
from qenvs.definition.rules import physics_faults
from qenvs.definition.targets import BatteryTarget
from qenvs.models.base import plain_space
from qenvs.models.defined import DefinedModel


class HamiltonianModel(DefinedModel):
    """H = drift + Σ u[k] controls[k], from NumPy, JAX, dynamiqs or QuTiP operators.

    `initial_state` defaults to the first basis state. `parameters` maps a name to
    `(nominal, operator, unit, support, w_ref)`, and adds value × operator to the drift.
    A battery is either `battery_hamiltonian` on the whole space, or `subsystem_hamiltonian` on
    the factors `battery_subsystems` of `dims`.
    """

    def __init__(
        self,
        drift: Any,
        controls: Sequence[Any],
        jump_ops: Sequence[Any] = (),
        initial_state: Any = None,
        observables: Mapping[str, Any] | None = None,
        battery_hamiltonian: Any = None,
        dims: Sequence[int] | None = None,
        parameters: Mapping[str, tuple] | None = None,
        *,
        battery_subsystems: Sequence[int] | None = None,
        subsystem_hamiltonian: Any = None,
    ) -> None:
        dims = _dims(drift, dims)
        space = plain_space(dims)
        read = functools.partial(_placed, space)
        parts = _Parts(
            dims,
            read(drift, "drift"),
            [read(value, f"controls[{k}]") for k, value in enumerate(controls)],
            [read(value, f"jump_ops[{k}]") for k, value in enumerate(jump_ops)],
            space.ket(*[0] * len(dims))
            if initial_state is None
            else read(initial_state, "initial_state"),
            {name: read(value, name) for name, value in (observables or {}).items()},
            {name: _parameter(space, name, entry) for name, entry in (parameters or {}).items()},
            _battery(space, battery_hamiltonian, battery_subsystems, subsystem_hamiltonian),
        )
        if not parts.controls:
            raise ValueError("controls is empty; a model needs at least one control operator.")
        self.recipe = Recipe("HamiltonianModel", parts, {})
        physics_faults(self.physics()).raise_if_any()

    def battery(self, physics: Physics, /, **values: Any) -> BatteryTarget:
        if "battery" not in physics.names:
            raise NotImplementedError("This HamiltonianModel was given no battery_hamiltonian.")
        operator, space = physics.names["battery"], physics.space
        systems = list(space.systems.values())
        return BatteryTarget(operator, space.only([systems[s.position] for s in operator.sites]))


@dataclass(frozen=True, eq=False)
class _Parts:
    dims: tuple[int, ...]
    drift: Tensor
    controls: list[Tensor]
    jumps: list[Tensor]
    start: Tensor
    observables: dict[str, Tensor]
    parameters: dict[str, tuple[float, Tensor, ParameterSpec]]
    battery: Tensor | None

    def __call__(self, given: Parameters) -> Physics:
        hamiltonian = self.drift
        for name, (nominal, operator, spec) in self.parameters.items():
            low, high = (limit if math.isfinite(limit) else None for limit in spec.support)
            hamiltonian += given.real(name, nominal, min=low, max=high) * operator
            given.specs[name] = spec
        for k, operator in enumerate(self.controls):
            hamiltonian += control(f"u{k}") * operator
        return Physics(
            space=plain_space(self.dims),
            controls=[f"u{k}" for k in range(len(self.controls))],
            hamiltonian=hamiltonian,
            dissipators=[Dissipator(jump, 1.0) for jump in self.jumps],
            initial_state=self.start,
            observables=self.observables,
            names={} if self.battery is None else {"battery": self.battery},
        )


def _dims(drift: Any, dims: Sequence[int] | None) -> tuple[int, ...]:
    if dims is not None:
        return tuple(dims)
    own = getattr(drift, "dims", (to_tensor(drift, "drift").size,))
    return tuple(own[0] if isinstance(own[0], list) else own)  # QuTiP lists rows and columns


def _placed(space: Space, value: Any, what: str) -> Tensor:
    made = to_tensor(value, what)
    if made.size != space.size:
        raise ValueError(f"{what} has size {made.size}, but dims {space.dims} give {space.size}.")
    return made.on(space.sites)


def _parameter(space: Space, name: str, entry: Any) -> tuple[float, Tensor, ParameterSpec]:
    if not isinstance(entry, tuple | list) or len(entry) != 5:
        raise ValueError(f"parameters[{name!r}] is (nominal, operator, unit, support, w_ref).")
    nominal, operator, unit, (low, high), w_ref = entry
    return nominal, _placed(space, operator, name), ParameterSpec(unit, (low, high), w_ref)


def _battery(space: Space, whole: Any, factors: Sequence[int] | None, own: Any) -> Tensor | None:
    if (factors is None) != (own is None):
        raise ValueError("Give battery_subsystems and subsystem_hamiltonian together.")
    if factors is None:
        return None if whole is None else _placed(space, whole, "battery_hamiltonian")
    if not all(k in range(len(space.dims)) for k in factors):
        raise ValueError(f"battery_subsystems={factors!r} must index dims {space.dims}.")
    kept = space.only([space[f"system{k}"] for k in factors])
    operator = replace(_placed(kept, own, "subsystem_hamiltonian"), space=space.sites)
    if whole is not None:
        difference = (_placed(space, whole, "battery_hamiltonian") - operator).matrix
        if abs(difference).max() > 1e-6 * abs(operator.matrix).max():
            raise ValueError("battery_hamiltonian and subsystem_hamiltonian differ; give only one.")
    return operator
