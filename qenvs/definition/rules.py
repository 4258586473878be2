"""The rules of physics that a definition must meet, for `build` and for `make` alike."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from qenvs.definition import claims, feedback_rules
from qenvs.definition.claims import Claim
from qenvs.definition.faults import Fault as Fault
from qenvs.definition.faults import Faults
from qenvs.definition.faults import Place as Place
from qenvs.definition.parameters import real_number
from qenvs.definition.physics import Physics
from qenvs.definition.random import domain_of
from qenvs.definition.targets import BatteryTarget, GateTarget, StateTarget
from qenvs.definition.task import Task
from qenvs.expressions.deferred import TIME, Deferred, Symbol, is_scalar, symbols_of
from qenvs.expressions.intervals import Ranges
from qenvs.expressions.subdivision import Domain
from qenvs.operators import scalars
from qenvs.operators.adjoints import is_surely_unitary
from qenvs.operators.spectra import block_eigh
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Tensor, describe
from qenvs.support.suggest import suggestion


def physics_faults(physics: Physics, domain: Domain | None = None) -> Faults:
    """`domain` says where the controls and the time can be; a model alone doesn't know."""
    faults, space = Faults(), physics.space
    keys = [TIME, *(Symbol("control", name) for name in physics.controls)]
    drawn = domain_of(physics.random)
    likely = domain or Domain({**dict.fromkeys(keys, (0.1, 0.9)), **drawn.ranges}, drawn.values)
    with faults.at("hamiltonian"):
        hamiltonian = physics.whole_hamiltonian
        faults.undecided += _indices([hamiltonian], domain)
        faults.undecided += _hermitian(hamiltonian, "The Hamiltonian", likely, domain is not None)
    for index, (operator, rate) in enumerate(physics.dissipators):
        with faults.at("dissipators", index, "operator"):
            faults.undecided += _indices([operator], domain)
            _finite(space.local_operator(operator), domain)
        with faults.at("dissipators", index, "rate"):
            faults.undecided += _indices([rate], domain) + _rate(rate, domain)
        with faults.at("dissipators", index, "efficiency"):
            efficiency = getattr(physics.dissipators[index], "efficiency", 1)
            faults.undecided += _efficiency(efficiency, domain)
    if physics.initial_state is not None:
        with faults.at("initial_state"):
            faults.undecided += require_state(physics.start, likely)
    for group in ("observables", "correlations"):
        for name, operator in getattr(physics, group).items():
            with faults.at(group, name):
                if group == "correlations" and name in physics.observables:
                    raise ValueError(f"{name} is already an observable; rename one.")
                local = space.local_operator(operator)
                faults.undecided += _hermitian(local, f"The observable {name}", likely)
    return faults


def task_faults(task: Task, draws: Ranges | None = None) -> Faults:
    """`draws` has the range of each parameter that is deferred in `task`."""
    faults, space, domain = Faults(), task.model.space, None
    for name in task.model.controls:
        with faults.at("actions", name):
            task.channel(name)
    if not faults and task.horizon is not None and task.dt is not None:
        with faults.at("step"):
            schedule = task.schedule(draws)
            domain = schedule.domain
            feedback_rules.stage_faults(task, schedule, faults)
    of_the_model = physics_faults(task.model, domain)
    faults += of_the_model
    faults.undecided, domain = of_the_model.undecided, domain or Domain({})
    with faults.at("initial_state"):
        if task.initial_state is not None:
            faults.undecided += require_state(space.state(task.initial_state), domain)
        elif task.model.initial_state is None and not isinstance(task.target, GateTarget):
            raise ValueError("There is no initial_state. Give one in the model or the task.")
    _target(task, faults, domain)
    for name in task.observables or ():
        with faults.at("observables", name):
            faults.undecided += _task_observable(task, name, domain)
    if not draws:  # a drawn parameter may make a real number complex on the way
        _outcomes(task, faults, domain)
    return faults


def _task_observable(task: Task, name: str, domain: Domain) -> list[Claim]:
    if isinstance(task.observables, Mapping):
        if name in task.model.observables or name in task.model.correlations:
            raise ValueError(f"The model already has an observable {name}; rename this one.")
        operator = task.model.space.local_operator(task.observables[name])
        return _hermitian(operator, f"The observable {name}", domain)
    if name not in task.model.observables:
        hint = suggestion(name, task.model.observables, "It has")
        raise ValueError(f"The model has no observable {name!r}. {hint}")
    return []


def _target(task: Task, faults: Faults, domain: Domain) -> None:
    space = task.model.space
    match task.target:
        case StateTarget() as target:
            with faults.at("target", "state"):
                faults.undecided += require_state(target.placed(space), domain)
        case BatteryTarget() as target:
            with faults.at("target", "battery"):
                energy = target.placed(space)
                faults.undecided += _hermitian(energy, "The battery's operator", domain)
        case GateTarget() as target:
            with faults.at("target", "gate"):
                gate = target.unitary()
                target.refuse_too_large(space)
                faults.undecided += _unitary(gate, domain)
                if target.up_to and (gate.size.bit_count() != 1 or not 2 <= gate.size <= 64):
                    raise ValueError(
                        f"local_z needs a gate on 1 to 6 qubits, not {gate.size} states."
                    )
            if isinstance(target.gate, Tensor) and target.gate.kind == "operator":
                with faults.at("target", "gate" if target.subspace is None else "subspace"):
                    faults.undecided += _subspace(target, space, domain)


def _outcomes(task: Task, faults: Faults, domain: Domain) -> None:
    def of_a_step(value: Any) -> None:
        _outcome(value, known)
        feedback_rules.require_earlier([value], list(task.outcome_names), task)
        _indices([value], domain)  # what stays undecided shows as NaN

    known = [*task.reported_observables, *task.target.quantities]
    for name, value in task.quantities.items():
        with faults.at("quantities", name):
            if name in known:
                raise ValueError(f"info already holds {name}; rename this quantity.")
            _outcome(value, known)
        known.append(name)
    for part in ("gain", "step", "final"):
        with faults.at("reward", *([] if task.reward.name else [part])):
            of_a_step(getattr(task.reward, part))
    with faults.at("stop_when"):
        of_a_step(task.stop_when)
    with faults.at("metric"):
        if task.metric is not None:
            _in_info(task.metric, [*known, "return"])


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
        if role in ("measured", "before"):
            _in_info(name, known)


def _in_info(name: str, known: list[str]) -> None:
    if name not in known:
        raise ValueError(f"{name!r} names no quantity or observable. {suggestion(name, known)}")


def _indices(values: list[Any], domain: Domain | None) -> list[Claim]:
    return claims.undecided(feedback_rules.indices(values), domain) if domain else []


def _efficiency(value: Any, domain: Domain | None) -> list[Claim]:
    value = value if isinstance(value, Deferred) else real_number(value, "An efficiency")
    claim = claims.holds((value >= 0) * (value <= 1), "An efficiency lies between 0 and 1.")
    return claims.undecided([claim], domain or Domain({}))


def _finite(value: Tensor, domain: Domain | None) -> None:
    if not all(np.isfinite(matrix.data).all() for matrix in value.terms.values()):
        raise ValueError("This holds a number that is not finite.")
    if domain is not None:
        claims.require_finite(value, domain)


def _hermitian(operator: Tensor, what: str, domain: Domain, is_known: bool = True) -> list[Claim]:
    _finite(operator, domain if is_known else None)
    return claims.undecided(claims.hermitian(operator, what), domain)


def _rate(rate: Any, domain: Domain | None) -> list[Claim]:
    if not isinstance(rate, Deferred):
        if real_number(rate, "A rate") < 0:
            raise ValueError(
                f"A rate cannot be negative, and this one is {rate.real:g}. Check its sign."
            )
    elif domain is not None:
        claims.require_finite(rate, domain)
        return claims.undecided(claims.nonnegative_rate(rate, domain), domain)
    return []


def require_state(state: Tensor, domain: Domain | None = None) -> list[Claim]:
    """Raises unless it is a state; the claims that are undecided, if it is not constant."""
    tolerance, domain = _tolerance(state.rounding), domain or Domain({})
    _finite(state, domain)
    if not state.is_constant:
        return claims.undecided(claims.of_a_state(state, tolerance), domain)
    if state.kind == "operator":
        _hermitian(state, "The density matrix", domain)
    matrix = state.matrix
    if state.kind == "ket":
        size, measure = float(np.linalg.norm(matrix.data)), "norm"
    else:
        size, measure = float(matrix.trace().real), "trace"
    if abs(size - 1) > tolerance:
        raise ValueError(
            f"The state is not normalised: its {measure} is {size:.10g}. unit(...) normalises it."
        )
    if state.kind == "operator" and (lowest := block_eigh(matrix)[0].min()) < -tolerance:
        raise ValueError(claims.NOT_POSITIVE.replace("-{}", f"{lowest:.3g}"))
    return []


def _unitary(gate: Tensor, domain: Domain) -> list[Claim]:
    problem, tolerance = "The gate is not unitary: U†U", _tolerance(gate.rounding)
    if gate.is_constant:
        _orthonormal(gate.matrix.toarray(), gate.rounding, problem)
    if gate.is_constant or is_surely_unitary(gate, tolerance):
        return []
    fault = f"{problem} differs from the identity by {{}}. Check its factors."
    return claims.undecided(claims.zero(gate.dag() * gate - 1, 1.0, tolerance, fault), domain)


def _subspace(target: GateTarget, space: Space, domain: Domain) -> list[Claim]:
    problem, kets = (
        "The subspace is not orthonormal: the matrix of its overlaps",
        target.kets(space),
    )
    if all(ket.is_constant for ket in kets):
        _orthonormal(target.basis(space), 0.0, problem)
        return []
    fault = f"{problem} differs from the identity by {{}}. Check its factors."
    pairs = itertools.combinations_with_replacement(range(len(kets)), 2)
    errors = [kets[i].dag() * kets[j] - float(i == j) for i, j in pairs]
    return claims.undecided([Claim(-scalars.abs(e), 1.0, 1e-8, fault) for e in errors], domain)


def _orthonormal(columns: np.ndarray, rounding: float, problem: str) -> None:
    error = abs(columns.conj().T @ columns - np.eye(columns.shape[1])).max()
    if not error <= _tolerance(rounding):
        raise ValueError(f"{problem} differs from the identity by {error:.3g}. Check its factors.")


def _tolerance(rounding: float) -> float:
    return max(1e-8, 100 * rounding)
