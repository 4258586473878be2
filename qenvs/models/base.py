"""The base class of models that are written by hand."""

import abc
import copy
import inspect
import warnings
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx

from qenvs.definition.parameters import ParameterSpec, is_traced
from qenvs.definition.physics import Dissipator, Physics
from qenvs.definition.targets import BatteryTarget
from qenvs.models._linear import driven
from qenvs.models._reading import OPERATORS, read_members
from qenvs.numerics.arrays import DynamiqsMethod, QArray, QArrayLike, common_dims, to_array
from qenvs.numerics.kernels import constant, real_dtype
from qenvs.operators.tensor import Tensor
from qenvs.support.fields import hide_inherited_methods
from qenvs.support.suggest import suggestion
from qenvs.support.wrong_results import WrongResultWarning


class Model(eqx.Module):
    """H = drift + Σ u[k] controls[k], with a Lindblad term for each jump operator; ħ = 1.

    A subclass gives `dim`, `drift`, `controls` and `initial_state`. To be randomised it lists
    some of its fields in `parameter_specs`, and builds its operators from them with JAX.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        hide_inherited_methods(cls)

    def __check_init__(self) -> None:
        for name in ("evolve", "hamiltonian"):
            if inspect.isroutine(inspect.getattr_static(self, name)) and self._overrides(name):
                warnings.warn(
                    f"{type(self).__name__} overrides {name}, which no environment calls. They "
                    "step drift, controls and jump_ops, so override those.",
                    WrongResultWarning,
                    stacklevel=3,
                )
        if self._overrides("is_open") and bool(self.is_open) != self.physics().is_open:
            raise ValueError(
                f"{type(self).__name__} overrides is_open, but its jump_ops and initial_state say "
                "otherwise. A model is open if it has a jump, or starts from a density matrix."
            )

    @property
    @abc.abstractmethod
    def dim(self) -> int:
        """The size of the whole space."""

    @abc.abstractmethod
    def drift(self) -> Any:
        """The part of H without a control, of shape (dim, dim)."""

    @abc.abstractmethod
    def controls(self) -> list[Any]:
        """The operator (dim, dim) that each control multiplies."""

    @abc.abstractmethod
    def initial_state(self) -> Any:
        """A ket (dim, 1) or a density matrix (dim, dim)."""

    def jump_ops(self) -> list[Any]:
        """Lindblad operators (dim, dim), with √rate included."""
        return []

    def observables(self) -> dict[str, Any]:
        """Hermitian operators (dim, dim) by name."""
        return {}

    def correlation_observables(self) -> dict[str, Any]:
        """Those that `observation="correlations"` adds."""
        return {}

    def battery_hamiltonian(self) -> Any:
        """The operator (dim, dim) of the stored energy."""
        raise NotImplementedError(f"{type(self).__name__} has no battery Hamiltonian.")

    def battery_reduced(self, state: QArrayLike) -> tuple[QArray, QArray]:
        """The battery's state and its Hamiltonian, with everything else traced out."""
        return state, self.battery_hamiltonian()

    def parameter_specs(self) -> dict[str, ParameterSpec]:
        """The parameters that can be randomised."""
        return {}

    def parameter_values(self) -> dict[str, Any]:
        """The present value of each of `parameter_specs`."""
        return {name: getattr(self, name) for name in self.parameter_specs()}

    def with_parameters(self, /, **values: Any) -> Self:
        """A copy with other values, which may be traced."""
        self.refuse_unknown_parameters(*values)
        changed = copy.copy(self)
        for name, value in values.items():
            object.__setattr__(changed, name, value)
        return changed

    def check_parameters(self, /, **values: Any) -> None:
        """Raise unless each is a randomisable parameter, with a value that it may take."""
        self.refuse_unknown_parameters(*values)
        for name, value in values.items():
            if not (is_traced(value) or (spec := self.parameter_specs()[name]).contains(value)):
                raise ValueError(f"{name}={value!r} is outside its limits {spec.support}.")

    def hamiltonian(self, amplitudes: Any) -> Any:
        """H at these amplitudes, one for each control."""
        import dynamiqs as dq

        pairs = zip(amplitudes, self.controls(), strict=True)
        return sum((u * dq.asqarray(drive) for u, drive in pairs), dq.asqarray(self.drift()))

    def pwc_hamiltonian(self, times: Any, amplitudes: Any) -> Any:
        """H(t) for dynamiqs, with `amplitudes` (n_controls, n) between the n + 1 `times`."""
        import dynamiqs as dq

        pairs = zip(amplitudes, self.controls(), strict=True)
        return sum((dq.pwc(times, u, drive) for u, drive in pairs), dq.constant(self.drift()))

    def evolve(
        self,
        state: QArrayLike,
        hamiltonian: QArrayLike,
        duration: float,
        *,
        method: DynamiqsMethod = None,
    ) -> QArray:
        """`state` after `duration` under `hamiltonian` and the model's jumps, by dynamiqs.

        A ket stays a ket unless there are jumps. Environments have a propagator of their own, and
        never call this.
        """
        import dynamiqs as dq

        jumps, tolerance = self.jump_ops(), 1e-11 if real_dtype().itemsize == 8 else 1e-6
        times = constant(duration) * constant([0, 1])
        method = method or dq.method.Dopri8(rtol=tolerance, atol=tolerance, max_steps=10**6)
        options: dict[str, Any] = {"method": method, "progress_meter": False}
        if jumps or not dq.isket(state):
            return dq.mesolve(hamiltonian, jumps, state, times, **options).final_state
        return dq.sesolve(hamiltonian, state, times, **options).final_state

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
        space, read = read_members(self, OPERATORS, values)
        given = len(read["controls"])
        count = self.n_controls if self._overrides("n_controls") else given
        if count > given:
            raise ValueError(f"n_controls is {count}, but controls() returns {given}.")
        drives = {f"u{k}": read["controls"][k] for k in range(count)}
        return Physics(
            space=space,
            controls=list(drives),
            hamiltonian=driven(read["drift"][None], drives),
            dissipators=[Dissipator(jump, 1.0) for jump in read["jump_ops"].values()],
            initial_state=read["initial_state"][None],
            observables=read["observables"],
            correlations=read["correlation_observables"],
        )

    def battery(self, physics: Physics, /, **values: Any) -> BatteryTarget:
        """The battery, as a target on the space of `physics`."""
        reduce = self._reducer(values) if self._overrides("battery_reduced") else None
        return BatteryTarget(self._read_battery(physics, values), physics.space, reduce)

    def _overrides(self, member: str) -> bool:
        return getattr(type(self), member) is not getattr(Model, member)

    def _tracers(self) -> list[Any]:
        """Traced values that the model holds outside its leaves."""
        return []

    def _read_battery(self, physics: Physics, values: dict[str, Any]) -> Tensor:
        _, read = read_members(self, ["battery_hamiltonian"], values, physics.space)
        return read["battery_hamiltonian"][None]

    def _reducer(self, values: dict[str, Any]) -> Callable[..., tuple[Any, Any]]:
        def reduce(state: QArrayLike, resolve: Callable[[list[Any]], list[Any]]) -> tuple[Any, Any]:
            drawn = dict(zip(values, resolve(list(values.values())), strict=True))
            own, energy = (self.with_parameters(**drawn) if drawn else self).battery_reduced(state)
            parts = {"The reduced state": own, "The Hamiltonian of battery_reduced": energy}
            common_dims(parts, to_array(own).shape[:1])
            return own, energy

        return reduce
