"""Models that hold a `Physics`, and show it as dynamiqs operators on request."""

import contextlib
import copy
import dataclasses
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, ClassVar, Self

import equinox as eqx

from qenvs.definition.bound import BoundDefinition
from qenvs.definition.calibration import parse_properties
from qenvs.definition.parameters import Parameters, ParameterSpec, is_traced
from qenvs.definition.physics import Physics
from qenvs.definition.rules import physics_faults
from qenvs.definition.targets import BatteryTarget
from qenvs.definition.task import Task
from qenvs.definition.variables import variable_names
from qenvs.expressions.deferred import TIME, Deferred, Symbol, in_order
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.models._linear import NO_PARTS, linear_parts
from qenvs.models._overrides import overridden_battery, overridden_physics
from qenvs.models._reading import OPERATORS
from qenvs.models.base import Model
from qenvs.numerics.arrays import QArray, QArrayLike, to_array
from qenvs.operators import scalars
from qenvs.operators.sites import Sites
from qenvs.operators.tensor import Tensor

_OF_THE_BATTERY = ("battery", "battery_hamiltonian", "battery_reduced")
# An override of `observables` may ask for the battery, which is one of the observables.
_finding_battery = ContextVar("finding_battery", default=False)


class DefinedModel(Model):
    """A model whose physics comes from a recipe. Its parameters are its attributes.

    The methods here show the recipe. Where a subclass overrides one, `physics` reads that instead.
    """

    recipe: BoundDefinition = eqx.field(static=True)
    name: ClassVar[str] = "model"

    def __init__(self, /, **arguments: Any) -> None:
        if isinstance(arguments.get("recipe"), BoundDefinition):  # from `dataclasses.replace`
            given, declared = arguments.pop("recipe").arguments, self._declared()
            arguments = {name: given[name] for name in given if name in declared} | arguments
        self.recipe = BoundDefinition(self.name, self.define, arguments)
        physics_faults(self._defined()).raise_if_any()

    def __check_init__(self) -> None:
        # Overrides can be read only now, when a subclass has set its own fields.
        owner, shown = type(self).__name__, self.parameter_values()
        if self._overrides("hamiltonian"):
            raise TypeError(
                f"{owner} overrides hamiltonian, but the solver cannot bound Python code in the "
                "controls and t. Override drift and controls, or write the Hamiltonian in a spec."
            )
        for name in self.recipe.parameters.values:
            value = self.__getattr__(name)
            attribute = value if hasattr(DefinedModel, name) else getattr(self, name)
            if not is_traced(value) and not value == attribute == shown.get(name, value):
                raise ValueError(
                    f"{owner} hides the parameter {name}, which is {value!r}, behind another "
                    "value. Pass the value to super().__init__ instead."
                )
        self._refuse_faulty_overrides()

    @staticmethod
    def define(given: Parameters) -> Physics:
        raise NotImplementedError

    @classmethod
    def from_recipe(cls, recipe: BoundDefinition) -> Self:
        """The model of a recipe for a model or for a task."""
        model = object.__new__(cls)
        object.__setattr__(model, "recipe", recipe)
        return model

    @classmethod
    def from_properties(cls, props: Mapping[str, Any], **arguments: Any) -> Self:
        """With those parameters that `qenvs.pulses.parse_properties` finds, and `arguments`."""
        found, declared = vars(parse_properties(props)), cls._declared()
        if not found.keys() & declared:
            raise TypeError(f"{cls.name} has none of the parameters {', '.join(found)}.")
        own = {name: v for name, v in found.items() if v is not None and name in declared}
        return cls(**own | arguments)

    @classmethod
    def _declared(cls) -> set[str]:
        return set(BoundDefinition(cls.name, cls.define, {}).parameters.values)

    def __getattr__(self, name: str) -> Any:
        if name != "recipe" and name in self.recipe.parameters.values:
            value = self.recipe.parameters[name]
            return self.recipe.parameters.arguments[name] if isinstance(value, Deferred) else value
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")

    def physics(self, /, **values: Any) -> Physics:
        return self._physics(OPERATORS, values)

    def battery(self, physics: Physics, /, **values: Any) -> BatteryTarget:
        target = self._battery(physics, values)
        if self._overrides("battery_reduced"):
            return dataclasses.replace(target, reduce=self._reducer(values))
        return target

    @property
    def dim(self) -> int:
        return self._shown().space.size

    @property
    def n_controls(self) -> int:
        return len(self.controls() if self._overrides("controls") else self._shown().controls)

    def drift(self) -> Any:
        return _qarray(linear_parts(self._with_matrices())[0], refusal=NO_PARTS)

    def controls(self) -> list[Any]:
        return [
            _qarray(drive, refusal=NO_PARTS) for drive in linear_parts(self._with_matrices())[1]
        ]

    def hamiltonian(self, controls: Any, t: Any = 0.0) -> Any:
        """H at the given control amplitudes and time, however they enter."""
        is_changed = self._overrides("drift") or self._overrides("controls")
        shown = self._with_matrices()
        physics = self._physics(("drift", "controls"), {}) if is_changed else shown
        keys = [Symbol("control", name) for name in physics.controls]
        bindings = {TIME: t, **dict(zip(keys, controls, strict=True))}
        return _qarray(physics.whole_hamiltonian, bindings)

    def jump_ops(self) -> list[Any]:
        return [_qarray(scalars.sqrt(rate) * operator) for operator, rate in self._shown().jumps]

    def initial_state(self) -> Any:
        return _qarray(self._with_matrices().start)

    def observables(self) -> dict[str, Any]:
        return self._whole(self._shown().observables)

    def correlation_observables(self) -> dict[str, Any]:
        return self._whole(self._shown().correlations)

    def battery_hamiltonian(self) -> Any:
        physics = self._with_matrices()
        if self._overrides("observables") and not _finding_battery.get():
            token = _finding_battery.set(True)
            try:
                physics = self._physics(("observables",), {})
            finally:
                _finding_battery.reset(token)
        return _qarray(physics.space.operator(self._defined_battery(physics, {}).operator))

    def battery_reduced(self, state: QArrayLike) -> tuple[QArray, QArray]:
        import dynamiqs as dq

        from qenvs.numerics.backend import JAX

        physics = self.physics()
        space, is_own = physics.space, self._overrides("battery_reduced")  # reached by super()
        target = self._battery(physics, {}) if is_own else self.battery(physics)
        whole = dq.asqarray(to_array(state), dims=space.dims)
        if target.reduce is not None:
            return target.reduce(whole, lambda values: evaluate(values, {}, JAX))
        operator = target.placed(space)
        if len(operator.sites) == len(space.sites):
            return whole, _qarray(operator.on(space.sites))
        kept = tuple(sorted(operator.sites))
        return dq.ptrace(whole, tuple(site.position for site in kept)), _qarray(operator.on(kept))

    def parameter_specs(self) -> dict[str, ParameterSpec]:
        return dict(self.recipe.parameters.specs)

    def parameter_values(self) -> dict[str, Any]:
        known = self.recipe.parameters.values
        return {
            name: self.__getattr__(name) if name in known else getattr(self, name)
            for name in self.parameter_specs()
        }

    def with_parameters(self, /, **values: Any) -> Self:
        """A copy with other values of any parameters or new fields; real ones may be traced."""
        recipe, changed = self.recipe, copy.copy(self)
        own = {field.name for field in dataclasses.fields(self)} - {"recipe"}
        for name in values.keys() & (own | self._added_parameters()):
            object.__setattr__(changed, name, values[name])
        kept = {name: self.__getattr__(name) for name in recipe.parameters.values}
        given = {k: v for k, v in values.items() if k in kept or k not in vars(changed)}
        object.__setattr__(
            changed, "recipe", BoundDefinition(recipe.owner, recipe.define, kept | given)
        )
        physics_faults(changed._defined()).raise_if_any()
        if not any(map(is_traced, values.values())):
            changed._refuse_faulty_overrides()
        return changed

    def _overrides(self, member: str) -> bool:
        return getattr(type(self), member) is not getattr(DefinedModel, member)

    def _refuse_faulty_overrides(self) -> None:
        owner = type(self).__name__
        try:
            physics, count = self.physics(), self.n_controls
        except RecursionError:
            raise TypeError(
                f"An override in {owner} reads a member that is derived from it, as n_controls is "
                "from controls(), and physics() from all. Call super() instead."
            ) from None
        if count != len(physics.controls):
            raise ValueError(
                f"n_controls is {count}, but {owner} has {len(physics.controls)} controls. "
                "Override controls() to add or drop one."
            )
        if physics is not self._defined():
            physics_faults(physics).raise_if_any()

    def _tracers(self) -> list[Any]:
        physics = self._defined()
        parts = [
            physics.hamiltonian,
            physics.initial_state,
            *self.recipe.parameters.values.values(),
        ]
        parts += [*physics.observables.values(), *physics.names.values()]
        parts += [part for dissipator in physics.dissipators for part in dissipator]
        roots = [part.as_node() if isinstance(part, Tensor) else part for part in parts]
        return [node.data() for node in in_order(roots) if node.op == "traced"]

    def _added_parameters(self) -> set[str]:
        return self.parameter_specs().keys() - self.recipe.parameters.values.keys()

    def _built(self, values: dict[str, Any]) -> Any:
        known = {k: v for k, v in values.items() if k in self.recipe.parameters.values}
        return self.recipe.at(**known) if known else self.recipe.built

    def _defined(self, /, **values: Any) -> Physics:
        built = self._built(values)
        return built.physics if isinstance(built, Task) else built

    def _shown(self) -> Physics:
        """What the methods show: `physics`, unless that is read from them."""
        is_read = any(map(self._overrides, (*OPERATORS, "dim")))
        return self._defined() if is_read else self.physics()

    def _with_matrices(self) -> Physics:
        if not (shown := self._shown()).space.fits_amplitudes:
            raise ValueError(
                f"A model of {len(shown.space.sites):,} qubits has no matrices or amplitudes: it "
                "runs as a stabiliser circuit. env.info(state) reads its observables."
            )
        return shown

    def _physics(self, among: tuple[str, ...], values: dict[str, Any]) -> Physics:
        """The recipe at `values`, with those of the methods `among` that are overridden."""
        if values and self._overrides("with_parameters"):  # which may change anything
            if not any(isinstance(value, Deferred) for value in values.values()):
                return self.with_parameters(**values)._physics(among, {})
            methods = list(among)
        else:
            methods = [method for method in among if self._overrides(method)]
        defined = self._defined(**values)
        if methods or self._overrides("dim"):
            return overridden_physics(self, defined, self._defined(), methods, values)
        added = sorted(values.keys() & self._added_parameters())
        if added and not any(map(self._overrides, ("physics", *_OF_THE_BATTERY))):
            raise ValueError(f"{type(self).__name__} has no override that could read {added[0]}.")
        return defined

    def _battery(self, physics: Physics, values: dict[str, Any]) -> BatteryTarget:
        """The battery, but for an override of `battery_reduced`."""
        is_read = self._overrides("battery_hamiltonian") or self._overrides("observables")
        if not is_read and not (values and self._overrides("with_parameters")):
            return self._defined_battery(physics, values)
        operator, defined = self._read_battery(physics, values), self._defined()
        nominal = self._read_battery(physics, {}) if values else operator
        sites: Sites = ()
        if defined.space.sites == physics.space.sites:
            with contextlib.suppress(NotImplementedError):
                sites = self._defined_battery(defined, {}).placed(defined.space).sites
        return overridden_battery(operator, nominal, sites, physics.space)

    def _defined_battery(self, physics: Physics, values: dict[str, Any]) -> BatteryTarget:
        if "energy" in physics.observables:
            return BatteryTarget(physics.observables["energy"])
        built = self._built(values)
        if isinstance(built, Task) and isinstance(built.target, BatteryTarget):
            return built.target
        raise NotImplementedError(
            f"{self.recipe.owner} has no battery Hamiltonian: it has no observable named energy."
        )

    def _whole(self, operators: Any) -> dict[str, Any]:
        space = (self._with_matrices() if operators else self._shown()).space
        return {name: _qarray(space.operator(value)) for name, value in operators.items()}


def _qarray(value: Tensor, bindings: Bindings | None = None, refusal: str = "") -> Any:
    import dynamiqs as dq

    from qenvs.numerics.backend import dense

    varying = sorted(name for role, name in value.symbols if role in ("time", "control", "draw"))
    if kept := variable_names(value):
        raise ValueError(
            refusal or f"This operator reads the variable {kept[0]}, so it is no matrix."
        )
    if bindings is None and varying:
        raise ValueError(refusal or f"This operator varies with {varying[0]}, so it is no matrix.")
    return dq.asqarray(dense(value, bindings or {}), dims=tuple(s.size for s in value.sites))
