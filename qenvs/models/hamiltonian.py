"""A model made of the user's own matrices."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from qenvs.definition.bound import BoundDefinition
from qenvs.definition.parameters import Parameters, ParameterSpec, plain
from qenvs.definition.physics import Dissipator, Physics
from qenvs.definition.rules import physics_faults
from qenvs.definition.targets import BatteryTarget
from qenvs.models._linear import STATED_PARTS, driven
from qenvs.models._overrides import systems_at
from qenvs.models._reading import placed, plain_space
from qenvs.models.defined import DefinedModel
from qenvs.numerics.arrays import Dims, QArrayLike, common_dims, dims_of, require_dims, to_tensor
from qenvs.operators import scalars
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Tensor


class HamiltonianModel(DefinedModel):
    """H = drift + Σ u[k] controls[k], from NumPy, JAX, dynamiqs or QuTiP operators.

    Args:
        drift, controls, jump_ops, observables: Of shape (dim, dim), as in `Model`.
        initial_state: A ket or a density matrix; by default the first basis state.
        battery_hamiltonian: A battery on the whole space.
        dims: Sizes of the tensor factors; by default, those that the operators declare.
        parameters: `name: (nominal, operator, unit, support, w_ref)` adds value × operator to H.
        battery_subsystems, subsystem_hamiltonian: A battery on these distinct factors; give both.
    """

    def __init__(
        self,
        drift: QArrayLike,
        controls: Sequence[Any],
        jump_ops: Sequence[Any] = (),
        initial_state: "QArrayLike | None" = None,
        observables: Mapping[str, Any] | None = None,
        battery_hamiltonian: "QArrayLike | None" = None,
        dims: Sequence[int] | None = None,
        parameters: Mapping[str, tuple] | None = None,
        *,
        battery_subsystems: Sequence[int] | None = None,
        subsystem_hamiltonian: "QArrayLike | None" = None,
    ) -> None:
        if self._overrides("define"):
            raise TypeError(
                f"{type(self).__name__} overrides define, which a HamiltonianModel never calls. "
                "Override drift, controls and the like."
            )
        controls, jump_ops = list(controls), list(jump_ops)
        entries = {name: _entry(name, entry) for name, entry in (parameters or {}).items()}
        given = {
            "drift": drift,
            **{f"controls[{k}]": value for k, value in enumerate(controls)},
            **{f"jump_ops[{k}]": value for k, value in enumerate(jump_ops)},
            "initial_state": initial_state,
            **{f"observables[{name!r}]": value for name, value in (observables or {}).items()},
            **{f"parameters[{name!r}]": entry[1] for name, entry in entries.items()},
            "battery_hamiltonian": battery_hamiltonian,
        }
        dims = common_dims(given, _dims(drift, dims))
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
            {name: (at, read(value, name), spec) for name, (at, value, spec) in entries.items()},
            _battery(space, battery_hamiltonian, battery_subsystems, subsystem_hamiltonian),
        )
        if not parts.controls:
            raise ValueError("controls is empty; a model needs at least one control operator.")
        self.recipe = BoundDefinition("HamiltonianModel", parts, {})
        physics_faults(self._defined()).raise_if_any()

    @classmethod
    @functools.wraps(__init__, assigned=())  # for its signature
    def from_operators(cls, *arguments: Any, **keywords: Any) -> Self:
        """The same as the constructor."""
        return cls(*arguments, **keywords)

    def _defined_battery(self, physics: Physics, values: dict[str, Any]) -> BatteryTarget:
        if "battery" not in physics.names:
            raise NotImplementedError("This HamiltonianModel was given no battery_hamiltonian.")
        operator, space = physics.names["battery"], physics.space
        if operator.space != space.sites:
            raise ValueError("dim has changed, so battery_hamiltonian must be overridden too.")
        return BatteryTarget(operator, systems_at(space, operator.sites))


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
        drift = self.drift
        for name, (nominal, operator, spec) in self.parameters.items():
            low, high = (limit if math.isfinite(limit) else None for limit in spec.support)
            drift += given.real(name, nominal, min=low, max=high) * operator
            given.specs[name] = spec
        drives = {f"u{k}": operator for k, operator in enumerate(self.controls)}
        hamiltonian = driven(drift, drives)
        names: dict[str, Any] = {STATED_PARTS: (hamiltonian, drift, self.controls)}
        if self.battery is not None:
            names["battery"] = self.battery
        return Physics(
            space=plain_space(self.dims),
            controls=list(drives),
            hamiltonian=hamiltonian,
            dissipators=[Dissipator(jump, 1.0) for jump in self.jumps],
            initial_state=self.start,
            observables=self.observables,
            names=names,
        )


def _dims(drift: QArrayLike, dims: Any) -> Dims:
    if dims is None:
        return dims_of(drift, "drift") or (to_tensor(drift, "drift").size,)
    if not isinstance(plain(dims), Iterable):
        raise ValueError(f"dims must list the sizes of the tensor factors, not {dims!r}.")
    return tuple(scalars.whole(plain(size), "An entry of dims") for size in dims)


def _placed(space: Space, value: Any, what: str) -> Tensor:
    require_dims(what, dims_of(value, what), space.dims, "its space")
    return placed(space, to_tensor(value, what), what)


def _entry(name: str, entry: Any) -> tuple[float, Any, ParameterSpec]:
    if not isinstance(entry, tuple | list) or len(entry) != 5:
        raise ValueError(f"parameters[{name!r}] is (nominal, operator, unit, support, w_ref).")
    nominal, operator, unit, (low, high), w_ref = entry
    return nominal, operator, ParameterSpec(unit, (low, high), w_ref)


def _indices(factors: Any, dims: Dims) -> list[int]:
    is_list = isinstance(plain(factors), Iterable) and not isinstance(factors, bytes | Mapping)
    indices = [plain(k) for k in factors] if is_list else []
    are_valid = all(type(k) is int and 0 <= k < len(dims) for k in indices)
    if not indices or not are_valid or len(set(indices)) < len(indices):
        raise ValueError(
            f"battery_subsystems={factors!r} must index dims {dims}: it is a list of distinct "
            f"integers from 0 to {len(dims) - 1}."
        )
    return indices


def _battery(space: Space, whole: Any, factors: Sequence[int] | None, own: Any) -> Tensor | None:
    if (factors is None) != (own is None):
        raise ValueError("Give battery_subsystems and subsystem_hamiltonian together.")
    if factors is None:
        return None if whole is None else _placed(space, whole, "battery_hamiltonian")
    kept = space.only([space[f"system{k}"] for k in _indices(factors, space.dims)])
    operator = replace(_placed(kept, own, "subsystem_hamiltonian"), space=space.sites)
    if whole is not None:
        difference = (_placed(space, whole, "battery_hamiltonian") - operator).matrix
        if abs(difference).max() > 1e-6 * abs(operator.matrix).max():
            raise ValueError("battery_hamiltonian and subsystem_hamiltonian differ; give only one.")
    return operator
