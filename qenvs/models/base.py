"""The base class of models that are written by hand."""

import abc
import copy
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx

from qenvs._arrays import eagerly, to_array, to_tensor
from qenvs.algebra import deferred
from qenvs.algebra.systems import Levels, Space
from qenvs.algebra.tensor import Tensor
from qenvs.definition.parameters import ParameterSpec
from qenvs.definition.physics import Dissipator, Physics, control
from qenvs.definition.targets import BatteryTarget
from qenvs.suggest import suggestion


class Model(eqx.Module):
    """H = drift + Σ u[k] controls[k], with a Lindblad term for each jump operator; ħ = 1.

    A subclass gives `dim`, `drift`, `controls` and `initial_state`. To be randomised it lists
    some of its fields in `parameter_specs`, and builds its operators from them with JAX.
    """

    @property
    @abc.abstractmethod
    def dim(self) -> int: ...

    @abc.abstractmethod
    def drift(self) -> Any: ...

    @abc.abstractmethod
    def controls(self) -> list[Any]: ...

    @abc.abstractmethod
    def initial_state(self) -> Any: ...

    def jump_ops(self) -> list[Any]:
        return []

    def observables(self) -> dict[str, Any]:
        return {}

    def correlation_observables(self) -> dict[str, Any]:
        return {}

    def battery_hamiltonian(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no battery Hamiltonian.")

    def battery_reduced(self, state: Any) -> tuple[Any, Any]:
        """The battery's state and its Hamiltonian, with everything else traced out."""
        return state, self.battery_hamiltonian()

    def parameter_specs(self) -> dict[str, ParameterSpec]:
        """The parameters that can be randomised."""
        return {}

    def parameter_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.parameter_specs()}

    def with_parameters(self, /, **values: Any) -> Self:
        """A copy with other values, which may be traced."""
        self.refuse_unknown_parameters(*values)
        changed = copy.copy(self)
        for name, value in values.items():
            object.__setattr__(changed, name, value)
        return changed

    @property
    def n_controls(self) -> int:
        return len(self.controls())

    @property
    def is_open(self) -> bool:
        """Whether its state is a density matrix."""
        return self.physics().is_open

    def refuse_unknown_parameters(self, *names: str) -> None:
        for name in names:
            if name not in self.parameter_specs():
                raise ValueError(
                    f"{name!r} is not a randomisable parameter; in a spec, `spread` makes it one. "
                    + suggestion(name, self.parameter_specs(), "Randomisable")
                )

    def physics(self, /, **values: Any) -> Physics:
        """What the solver reads. `values` replaces parameters, with numbers or deferred ones."""
        with eagerly(self):
            start, drives = self.initial_state(), range(self.n_controls)
            jumps = range(len(self.jump_ops()))
            observables, correlations = self.observables(), self.correlation_observables()
        dims = getattr(start, "dims", None)
        space = plain_space(dims if isinstance(dims, tuple) else (self.dim,))

        def read(what: str, pick: Callable[[Model], Any]) -> Tensor:
            return self.read(what, pick, values).on(space.sites)

        def named(method: str, name: str) -> Tensor:
            return read(f"The observable {name}", lambda m: getattr(m, method)()[name])

        def nth(method: str, k: int) -> Tensor:
            return read(f"{method}[{k}]", lambda m: getattr(m, method)()[k])

        drift = read("The drift", lambda m: m.drift())
        return Physics(
            space=space,
            controls=[f"u{k}" for k in drives],
            hamiltonian=sum((control(f"u{k}") * nth("controls", k) for k in drives), drift),
            dissipators=[Dissipator(nth("jump_ops", k), 1.0) for k in jumps],
            initial_state=read("The initial state", lambda m: m.initial_state()),
            observables={name: named("observables", name) for name in observables},
            correlations={name: named("correlation_observables", name) for name in correlations},
        )

    def battery(self, physics: Physics, /, **values: Any) -> BatteryTarget:
        """The battery, as a target on the space of `physics`."""
        operator = self.read("The battery Hamiltonian", lambda m: m.battery_hamiltonian(), values)
        overridden = type(self).battery_reduced is not Model.battery_reduced
        reduce = self._reducer(values) if overridden else None
        return BatteryTarget(operator, physics.space, reduce)

    def read(self, what: str, pick: Callable[["Model"], Any], values: dict[str, Any]) -> Tensor:
        """`pick(model)` at `values`. Python code hides how it depends on a deferred one."""
        waiting = {k: v for k, v in values.items() if isinstance(v, deferred.Deferred)}
        known = {k: v for k, v in values.items() if k not in waiting}
        with eagerly(self, known):
            model = self.with_parameters(**known) if known else self
            nominal = to_tensor(pick(model), what)
        if not waiting:
            return nominal

        def drawn(_: Any, *numbers: Any) -> Any:
            return to_array(pick(model.with_parameters(**dict(zip(waiting, numbers, strict=True)))))

        opaque = deferred.node("array", tuple(waiting.values()), drawn)
        return Tensor(nominal.kind, nominal.size, opaque=opaque, rounding=nominal.rounding)

    def _reducer(self, values: dict[str, Any]) -> Callable[..., tuple[Any, Any]]:
        def reduce(state: Any, resolve: Callable[[list[Any]], list[Any]]) -> tuple[Any, Any]:
            drawn = dict(zip(values, resolve(list(values.values())), strict=True))
            return (self.with_parameters(**drawn) if drawn else self).battery_reduced(state)

        return reduce


def plain_space(dims: tuple[int, ...]) -> Space:
    return Space.of(**{f"system{k}": Levels(size) for k, size in enumerate(dims)})
