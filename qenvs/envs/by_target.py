"""The three kinds of task, for models given in Python."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.bound import BoundDefinition
from qenvs.definition.parameters import SETTINGS, Parameters, plain
from qenvs.definition.physics import Physics
from qenvs.definition.targets import BatteryTarget, GateTarget, NoTarget, StateTarget, Target
from qenvs.definition.task import Reward, Task
from qenvs.envs.episode import Episode
from qenvs.envs.replacing import replaceable
from qenvs.envs.task import TaskEnvironment
from qenvs.models.base import Model
from qenvs.numerics.arrays import (
    Dims,
    DynamiqsMethod,
    QArray,
    QArrayLike,
    dims_of,
    require_dims,
    to_array,
    to_tensor,
)
from qenvs.numerics.backend import dense
from qenvs.numerics.kernels import constant, dot
from qenvs.operators.scalars import whole
from qenvs.operators.tensor import Tensor


class StateTransfer(TaskEnvironment):
    """Reach `target`, a ket (dim, 1) or a density matrix (dim, dim). Pays the gain in fidelity."""

    @replaceable("model", "target", "method")
    def __init__(
        self,
        model: Model,
        target: QArrayLike,
        horizon: int = 20,
        dt: float = 0.1,
        action_bound: float = 2.0,
        method: DynamiqsMethod = None,
    ) -> None:
        state, dims = to_tensor(target, "The target"), dims_of(target, "The target")
        aim = functools.partial(_state_target, state, dims=dims)
        self.episode = _episode(self, model, aim, (horizon, dt, action_bound), "fidelity", method)

    @property
    def target(self) -> QArray:
        import dynamiqs as dq

        assert isinstance(self.task.target, StateTarget)
        goal = self.task.target.placed(self.task.model.space)
        return dq.asqarray(dense(_fixed(goal), {}), dims=tuple(site.size for site in goal.sites))


class BatteryCharging(TaskEnvironment):
    """Charge the model's battery. The reward is the gain in "energy" or in "ergotropy"."""

    @replaceable("model", "reward", "method")
    def __init__(
        self,
        model: Model,
        horizon: int = 20,
        dt: float = 0.1,
        action_bound: float = 2.0,
        reward: str = "energy",
        method: DynamiqsMethod = None,
    ) -> None:
        self.episode = _episode(
            self, model, _battery_target, (horizon, dt, action_bound), reward, method
        )


class GateControl(TaskEnvironment):
    """Make the k × k unitary `target` on the basis states `subspace` (default: the first k).

    The state is the accumulated map: a unitary, or a column-stacking superoperator if the model
    is open. The reward is the gain in average gate fidelity.
    """

    @replaceable("model", "target", "method", "subspace")
    def __init__(
        self,
        model: Model,
        target: QArrayLike,
        horizon: int = 16,
        dt: float = 2.0,
        action_bound: float = 2 * math.pi * 0.05,
        method: DynamiqsMethod = None,
        subspace: Sequence[int] | None = None,
    ) -> None:
        gate, dims = to_tensor(target, "The target"), dims_of(target, "The target")
        aim = functools.partial(_gate_target, gate, subspace, dims=dims)
        self.episode = _episode(self, model, aim, (horizon, dt, action_bound), "fidelity", method)

    @property
    def gate(self) -> GateTarget:
        assert isinstance(self.task.target, GateTarget)
        return self.task.target

    @property
    def target(self) -> Array:
        return dense(_fixed(self.gate.unitary()), {})

    @property
    def n_comp(self) -> int:
        return self.gate.unitary().size

    @property
    def subspace(self) -> tuple[int, ...] | None:
        """The subspace's basis indices; None for the first k, or for other kets."""
        indices = np.nonzero(self.gate.basis(self.task.model.space).T)[1]
        listed = self.gate.subspace is not None and len(indices) == self.n_comp
        return tuple(indices.tolist()) if listed else None

    @property
    def map_dim(self) -> int:
        return self.episode.engine.storage.shape[0]

    def fidelity(self, qstate: QArrayLike) -> Array:
        """The average gate fidelity of `qstate`, a map of shape (map_dim, map_dim)."""
        return self._of_map(qstate)["fidelity"]

    def leakage(self, qstate: QArrayLike) -> Array:
        """The mean population that the map `qstate` takes out of the subspace."""
        return self._of_map(qstate)["leakage"]

    def evolved_state(self, qstate: QArrayLike) -> QArray:
        """The map `qstate` applied to the initial state."""
        import dynamiqs as dq

        whole, start = self._whole(qstate), dense(self.task.physics.start, {})
        if self.observation_kind == "superoperator":
            density = dot(start, start.conj().T) if start.shape[1] == 1 else start
            evolved = dot(whole, density.T.ravel()).reshape(density.shape).T
        else:
            evolved = dot(whole, start)
        return dq.asqarray(evolved, dims=self.task.model.space.dims)

    def step_propagator(self, action: ArrayLike) -> QArray:
        """The map of a first step with `action`, held to its limits as in `step`."""
        if self.task.draws:
            raise ValueError("This task has `random`, so a step's map differs between episodes.")
        nominal = self.unobserved(noise=False)
        return nominal.step(nominal.reset(jax.random.PRNGKey(0))[0], action)[0].qstate

    def _of_map(self, qstate: QArrayLike) -> dict[str, Array]:
        for part in (self.gate.unitary(), *self.gate.kets(self.task.model.space)):
            _fixed(part)
        return self.episode.objective(
            self.episode.engine.storage.from_array(self._whole(qstate)), {}
        )

    def _whole(self, qstate: QArrayLike) -> Array:
        storage, values = self.episode.engine.storage, constant(to_array(qstate) + 0j)
        if values.shape != storage.shape:
            raise ValueError(
                f"The {storage.form} must have shape {storage.shape}, not {values.shape}."
            )
        if storage.form == "propagator":
            require_dims("The map", dims_of(qstate, "The map"), self.task.model.space.dims)
        return values


KINDS: dict[type, type[TaskEnvironment]] = {
    StateTarget: StateTransfer,
    BatteryTarget: BatteryCharging,
    GateTarget: GateControl,
    NoTarget: TaskEnvironment,
}


def _fixed(value: Tensor) -> Tensor:
    if drawn := sorted(name for role, name in value.symbols if role == "draw"):
        raise ValueError(
            f"The target depends on the draw {drawn[0]}, so each episode has its own. "
            "Read env.draws(state) or env.info(state)."
        )
    return value


def _episode(
    env: TaskEnvironment,
    model: Model,
    aim: Callable[..., Target],
    timing: tuple,
    reward: str,
    method: DynamiqsMethod,
) -> Episode:
    if not isinstance(model, Model):
        raise TypeError(f"model must be a qenvs.models.Model, not {model!r}.")
    define = functools.partial(_define, model, aim, reward)
    recipe = BoundDefinition(type(env).__name__, define, dict(zip(SETTINGS, timing, strict=True)))
    return Episode(recipe, model, method=method)


def _define(model: Model, aim: Callable[..., Target], reward: str, given: Parameters) -> Task:
    values = {name: value for name, value in given.arguments.items() if name not in SETTINGS}
    physics = model.physics(**values)
    return Task(
        model=physics,
        target=aim(model, physics, values),
        horizon=given.horizon(None),
        dt=given.dt(None),
        action_bound=given.action_bound(None),
        reward=Reward.gain_of(reward),
    )


def _state_target(
    state: Tensor, _: Model, physics: Physics, __: Any, dims: Dims | None = None
) -> Target:
    require_dims("The target", dims, physics.space.dims)
    return StateTarget(state)


def _battery_target(model: Model, physics: Physics, values: dict[str, Any]) -> Target:
    return model.battery(physics, **values)


def _gate_target(
    gate: Tensor,
    subspace: Sequence[int] | None,
    _: Model,
    physics: Physics,
    __: Any,
    dims: Dims | None = None,
) -> Target:
    if gate.size >= physics.space.size:  # the factors of a smaller gate are its subspace's own
        require_dims("The target", dims, physics.space.dims)
    if subspace is None:
        return GateTarget(gate)
    size, indices = physics.space.size, [whole(plain(k), "An index of subspace") for k in subspace]
    if not all(0 <= index < size for index in indices):
        raise ValueError(f"subspace={tuple(indices)} must hold indices from 0 to {size - 1}.")
    return GateTarget(gate, [Tensor.of(np.eye(size, 1, -index), "ket") for index in indices])
