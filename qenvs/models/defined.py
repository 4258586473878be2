"""Models that hold a `Physics`, and show it as dynamiqs operators on request."""

from typing import Any, ClassVar, Self

import equinox as eqx

from qenvs._arrays import to_array
from qenvs.algebra import scalars
from qenvs.algebra.deferred import TIME, Deferred, Symbol, degree
from qenvs.algebra.evaluation import Bindings
from qenvs.algebra.tensor import Tensor
from qenvs.definition.parameters import Parameters, ParameterSpec
from qenvs.definition.physics import Physics
from qenvs.definition.recipe import Recipe
from qenvs.definition.rules import physics_faults
from qenvs.definition.targets import BatteryTarget
from qenvs.definition.task import Task
from qenvs.models.base import Model


class DefinedModel(Model):
    """A model whose physics comes from a recipe. Its parameters are its attributes."""

    recipe: Recipe = eqx.field(static=True)
    name: ClassVar[str] = "model"

    def __init__(self, /, **arguments: Any) -> None:
        self.recipe = Recipe(self.name, self.define, arguments)
        physics_faults(self.physics()).raise_if_any()

    @staticmethod
    def define(given: Parameters) -> Physics:
        raise NotImplementedError

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self:
        """The model of a recipe for a model or for a task."""
        model = object.__new__(cls)
        object.__setattr__(model, "recipe", recipe)
        return model

    def __getattr__(self, name: str) -> Any:
        if name != "recipe" and name in self.recipe.parameters.values:
            value = self.recipe.parameters[name]
            return self.recipe.parameters.arguments[name] if isinstance(value, Deferred) else value
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")

    def physics(self, /, **values: Any) -> Physics:
        built = self.recipe.at(**values) if values else self.recipe.built
        return built.physics if isinstance(built, Task) else built

    def battery(self, physics: Physics, /, **values: Any) -> BatteryTarget:
        if "energy" in physics.observables:
            return BatteryTarget(physics.observables["energy"])
        built = self.recipe.at(**values) if values else self.recipe.built
        if isinstance(built, Task) and isinstance(built.target, BatteryTarget):
            return built.target
        raise NotImplementedError(
            f"{self.recipe.owner} has no battery Hamiltonian: it has no observable named energy."
        )

    @property
    def dim(self) -> int:
        return self.physics().space.size

    @property
    def n_controls(self) -> int:
        return len(self.physics().controls)

    def drift(self) -> Any:
        return self._linear_parts()[0]

    def controls(self) -> list[Any]:
        return self._linear_parts()[1:]

    def hamiltonian(self, controls: Any, t: Any = 0.0) -> Any:
        """H at the given control amplitudes and time, however they enter."""
        physics = self.physics()
        keys = [Symbol("control", name) for name in physics.controls]
        bindings = {TIME: t, **dict(zip(keys, controls, strict=True))}
        return _qarray(physics.whole_hamiltonian, bindings)

    def jump_ops(self) -> list[Any]:
        return [_qarray(scalars.sqrt(rate) * operator) for operator, rate in self.physics().jumps]

    def initial_state(self) -> Any:
        return _qarray(self.physics().start)

    def observables(self) -> dict[str, Any]:
        return self._whole(self.physics().observables)

    def correlation_observables(self) -> dict[str, Any]:
        return self._whole(self.physics().correlations)

    def battery_hamiltonian(self) -> Any:
        physics = self.physics()
        return _qarray(physics.space.operator(self.battery(physics).operator))

    def battery_reduced(self, state: Any) -> tuple[Any, Any]:
        import dynamiqs as dq

        space = self.physics().space
        operator = self.battery(self.physics()).placed(space)
        whole = dq.asqarray(to_array(state), dims=space.dims)
        if len(operator.sites) == len(space.sites):
            return whole, _qarray(operator.on(space.sites))
        kept = tuple(sorted(operator.sites))
        return dq.ptrace(whole, tuple(site.position for site in kept)), _qarray(operator.on(kept))

    def parameter_specs(self) -> dict[str, ParameterSpec]:
        return dict(self.recipe.parameters.specs)

    def parameter_values(self) -> dict[str, Any]:
        return {name: self.__getattr__(name) for name in self.parameter_specs()}

    def with_parameters(self, /, **values: Any) -> Self:
        """A copy with other values of any parameters; real ones may be traced."""
        recipe = self.recipe
        kept = {name: self.__getattr__(name) for name in recipe.parameters.values}
        changed = self.from_recipe(Recipe(recipe.owner, recipe.define, kept | values))
        physics_faults(changed.physics()).raise_if_any()
        return changed

    def _whole(self, operators: Any) -> dict[str, Any]:
        space = self.physics().space
        return {name: _qarray(space.operator(value)) for name, value in operators.items()}

    def _linear_parts(self) -> list[Any]:
        physics = self.physics()
        hamiltonian = physics.whole_hamiltonian
        keys = [Symbol("control", name) for name in physics.controls]
        atoms = [atom for atom in (*hamiltonian.terms, hamiltonian.opaque) if atom is not None]
        if any(TIME in atom.symbols or degree(atom, keys) > 1 for atom in atoms):
            raise ValueError(
                "This Hamiltonian depends on t, or is not linear in its controls, so it has no "
                "drift and control operators. Use hamiltonian(controls, t)."
            )
        drift = self.hamiltonian([0.0] * len(keys))
        return [drift, *(self.hamiltonian([float(k == on) for k in keys]) - drift for on in keys)]


def _qarray(value: Tensor, bindings: Bindings | None = None) -> Any:
    import dynamiqs as dq

    from qenvs.solver.backend import dense

    return dq.asqarray(dense(value, bindings or {}), dims=tuple(s.size for s in value.sites))
