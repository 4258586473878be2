"""The rules of physics that a definition must meet, for `build` and for `make` alike."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from qenvs.algebra.deferred import TIME, Deferred, Symbol, is_scalar, symbols_of
from qenvs.algebra.evaluation import Bindings, evaluate
from qenvs.algebra.intervals import Ranges
from qenvs.algebra.spectra import block_eigh
from qenvs.algebra.states import is_hermitian
from qenvs.algebra.tensor import Sparse, Tensor, describe
from qenvs.definition.parameters import real_number
from qenvs.definition.physics import Physics
from qenvs.definition.targets import BatteryTarget, GateTarget, StateTarget
from qenvs.definition.task import Task
from qenvs.suggest import suggestion

Place = tuple[str | int, ...]  # keys from the top of a spec down to an entry
_RANDOM_POINTS = 6


class Fault(NamedTuple):
    place: Place
    message: str


class Faults(list[Fault]):
    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError, ArithmeticError) as error:
            self.append(Fault(place, str(error)))

    def raise_if_any(self) -> None:
        if self:
            lines = (f"{'.'.join(map(str, place))}: {message}" for place, message in self)
            raise ValueError("\n".join(lines))


def physics_faults(physics: Physics, ranges: Ranges | None = None) -> Faults:
    """`ranges` says where the controls and the time can be; a model alone doesn't know."""
    faults, space = Faults(), physics.space
    points = _points(physics, ranges)
    with faults.at("hamiltonian"):
        _hermitian(physics.whole_hamiltonian, "The Hamiltonian", points, ranges is not None)
    for index, (operator, rate) in enumerate(physics.dissipators):
        with faults.at("dissipators", index, "operator"):
            list(_values(space.local_operator(operator), points, ranges is not None))
        with faults.at("dissipators", index, "rate"):
            _rate(rate, points if ranges else [])
    if physics.initial_state is not None:
        with faults.at("initial_state"):
            require_state(physics.start)
    for group in ("observables", "correlations"):
        for name, operator in getattr(physics, group).items():
            with faults.at(group, name):
                if group == "correlations" and name in physics.observables:
                    raise ValueError(f"{name} is already an observable; rename one.")
                _hermitian(space.local_operator(operator), f"The observable {name}")
    return faults


def task_faults(task: Task) -> Faults:
    faults, space = Faults(), task.model.space
    for name in task.model.controls:
        with faults.at("actions", name):
            task.channel(name)
    known_ranges = not faults and task.horizon is not None and task.dt is not None
    faults += physics_faults(task.model, task.ranges if known_ranges else None)
    with faults.at("initial_state"):
        if task.initial_state is not None:
            require_state(space.state(task.initial_state))
        elif task.model.initial_state is None and not isinstance(task.target, GateTarget):
            raise ValueError("There is no initial_state. Give one in the model or the task.")
    _target(task, faults)
    for name in task.observables or ():
        with faults.at("observables", name):
            _task_observable(task, name)
    _outcomes(task, faults)
    return faults


def _task_observable(task: Task, name: str) -> None:
    if isinstance(task.observables, Mapping):
        if name in task.model.observables or name in task.model.correlations:
            raise ValueError(f"The model already has an observable {name}; rename this one.")
        operator = task.model.space.local_operator(task.observables[name])
        _hermitian(operator, f"The observable {name}")
    elif name not in task.model.observables:
        hint = suggestion(name, task.model.observables, "It has")
        raise ValueError(f"The model has no observable {name!r}. {hint}")


def _target(task: Task, faults: Faults) -> None:
    space = task.model.space
    match task.target:
        case StateTarget() as target:
            with faults.at("target", "state"):
                require_state(target.placed(space))
        case BatteryTarget() as target:
            with faults.at("target", "battery"):
                _hermitian(target.placed(space), "The battery's operator")
        case GateTarget() as target:
            with faults.at("target", "gate"):
                gate = target.unitary()
                target.refuse_too_large(space)
                _orthonormal(gate.matrix.toarray(), gate.rounding, "The gate is not unitary: U†U")
                if target.up_to and (gate.size.bit_count() != 1 or not 2 <= gate.size <= 64):
                    raise ValueError(
                        f"local_z needs a gate on 1 to 6 qubits, not {gate.size} states."
                    )
            if isinstance(target.gate, Tensor) and target.gate.kind == "operator":
                with faults.at("target", "gate" if target.subspace is None else "subspace"):
                    problem = "The subspace is not orthonormal: the matrix of its overlaps"
                    _orthonormal(target.basis(space), 0.0, problem)


def _outcomes(task: Task, faults: Faults) -> None:
    known = [*task.reported_observables, *task.target.quantities]
    for name, value in task.quantities.items():
        with faults.at("quantities", name):
            if name in known:
                raise ValueError(f"info already holds {name}; rename this quantity.")
            _outcome(value, known)
        known.append(name)
    for part in ("gain", "step", "final"):
        with faults.at("reward", *([] if task.reward.name else [part])):
            _outcome(getattr(task.reward, part), known)
    with faults.at("stop_when"):
        _outcome(task.stop_when, known)
    with faults.at("metric"):
        if task.metric is not None:
            _in_info(task.metric, known)


def _outcome(value: Any, known: list[str]) -> None:
    if not is_scalar(value):
        raise TypeError(
            f"A number is needed here, not {describe(value)}. Name it as an observable."
        )
    if not isinstance(value, Deferred):
        real_number(value + 0, "This")
    elif value.is_complex:
        raise TypeError("This can be complex; a real number is needed. Take abs(...) of it.")
    for role, name in sorted(symbols_of(value)):
        if role == "measured":
            _in_info(name, known)


def _in_info(name: str, known: list[str]) -> None:
    if name not in known:
        raise ValueError(f"{name!r} names no quantity or observable. {suggestion(name, known)}")


def _points(physics: Physics, ranges: Ranges | None) -> list[Bindings]:
    """Where to test controlled terms: random points, the limits, and zero where it is allowed."""
    keys = [TIME, *(Symbol("control", name) for name in physics.controls)]
    low, high = np.array([ranges[key] if ranges else (0.1, 0.9) for key in keys]).T
    shares = np.random.default_rng(0).random((_RANDOM_POINTS + 3, len(keys)))
    points = (1 - shares) * low + shares * high  # high - low may overflow
    points[-3:, 1:] = np.array([low, high, np.clip(0, low, high)])[:, 1:]
    return [dict(zip(keys, point, strict=True)) for point in points]


def _values(value: Tensor, points: list[Bindings], must_be_finite: bool) -> Iterator[Sparse]:
    """`value` at each point. A traced value has no number yet, and goes unchecked."""
    if _is_traced(value):
        return
    for point in points if value.symbols else [{}]:
        with np.errstate(all="ignore"):
            matrix = value.at(point)
        if np.isfinite(matrix.data).all():
            yield matrix
        elif must_be_finite or not value.symbols:
            place = ", ".join(f"{key.name} = {point[key]:g}" for key in sorted(value.symbols))
            raise ValueError(f"This holds a number that is not finite{place and ' at '}{place}.")


def _is_traced(value: Any) -> bool:
    return any(role == "traced" for role, _ in symbols_of(value))


def _hermitian(
    operator: Tensor, what: str, points: list[Bindings] | None = None, must_be_finite: bool = True
) -> None:
    for matrix in _values(operator, points or [], must_be_finite):
        if not is_hermitian(matrix, operator.rounding):
            raise ValueError(
                f"{what} is not Hermitian: it differs from its adjoint by "
                f"{abs(matrix - matrix.conj().T).max():.3g}. plus_hc(A) adds the missing A†."
            )


def _rate(rate: Any, points: list[Bindings]) -> None:
    if _is_traced(rate):
        return
    values = [evaluate([rate], p)[0] for p in points] if isinstance(rate, Deferred) else [rate]
    for value in values:
        if real_number(value, "A rate") < 0:
            raise ValueError(
                f"A rate cannot be negative, and this one is {value:g}. Check its sign."
            )


def require_state(state: Tensor) -> None:
    tolerance = _tolerance(state.rounding)
    for matrix in _values(state, [], True):
        if state.kind == "ket":
            size, measure = float(np.linalg.norm(matrix.data)), "norm"
        else:
            _hermitian(state, "The density matrix")
            size, measure = float(matrix.trace().real), "trace"
        if abs(size - 1) > tolerance:
            raise ValueError(
                f"The state is not normalised: its {measure} is {size:.10g}. "
                "unit(...) normalises it."
            )
        if state.kind == "operator" and (lowest := block_eigh(matrix)[0].min()) < -tolerance:
            raise ValueError(
                f"The density matrix is not positive: it has the eigenvalue {lowest:.3g}. "
                "Mix states with weights from 0."
            )


def _orthonormal(columns: np.ndarray, rounding: float, problem: str) -> None:
    error = abs(columns.conj().T @ columns - np.eye(columns.shape[1])).max()
    if not error <= _tolerance(rounding):
        raise ValueError(f"{problem} differs from the identity by {error:.3g}. Check its factors.")


def _tolerance(rounding: float) -> float:
    return max(1e-8, 100 * rounding)
