"""The rules of physics that a definition must meet, for `build` and for `make` alike."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from qenvs.definition import circuit, claims, feedback_rules
from qenvs.definition.bound import BoundDefinition
from qenvs.definition.boundary import boundary_faults, require_no_noise_shown
from qenvs.definition.claims import Claim, Faults, Place
from qenvs.definition.parameters import real_number, varying
from qenvs.definition.physics import Physics
from qenvs.definition.random import domain_of
from qenvs.definition.targets import BatteryTarget, GateTarget, StateTarget
from qenvs.definition.task import Task
from qenvs.definition.thresholds import expressions, of_dynamics
from qenvs.definition.unravelling import unravelling_faults
from qenvs.definition.variables import no_limits, variable_names, variable_ranges
from qenvs.expressions.deferred import TIME, Deferred, Scalar, Symbol, is_scalar, symbols_of
from qenvs.expressions.intervals import Interval, Ranges
from qenvs.expressions.subdivision import Domain
from qenvs.operators import scalars
from qenvs.operators.adjoints import is_surely_unitary
from qenvs.operators.arrays import entry_of, length_of
from qenvs.operators.qubits.kets import StabiliserKet
from qenvs.operators.spectra import block_eigh
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Tensor, describe
from qenvs.support import limits
from qenvs.support.suggest import suggestion

_CORNERS_UP_TO = 3  # drawn parameters; more are tried one at a time


def physics_faults(physics: Physics, domain: Domain | None = None) -> Faults:
    """`domain` says where the controls and the time can be; a model alone doesn't know."""
    faults, space = Faults(), physics.space
    keys = [TIME, *(Symbol("control", name) for name in physics.controls)]
    drawn = domain_of(physics.random)
    kept = variable_ranges(physics.variables, symbols_of(*expressions(of_dynamics(physics))))
    ranges = {**dict.fromkeys(keys, (0.1, 0.9)), **drawn.ranges, **kept}
    likely = domain or Domain(ranges, drawn.values)
    known = domain or Domain({})  # where nothing that varies can be refuted

    def require_limits(value: object, reader: str = "A dissipator") -> None:
        for name in variable_names(value):
            if name not in physics.variables:
                raise ValueError(f"{reader} reads {name}. Put it among the model's `variables`.")
            if physics.variables[name].min is None or physics.variables[name].max is None:
                raise no_limits(name, reader)

    named = Counter([*physics.controls, *physics.families])
    if physics.families and (twice := [name for name, count in named.items() if count > 1]):
        name = min(twice, key=len)  # that one is written in the spec
        with faults.at("controls", name):
            raise ValueError(f"Two controls are named {name}, one in a family. Rename one.")
    if not space.fits_amplitudes and (dynamics := circuit.dynamics_faults(physics)):
        faults += _beyond_amplitudes(dynamics, space)
        return faults
    with faults.at("hamiltonian"):
        require_limits(physics.hamiltonian, "The Hamiltonian")
        hamiltonian = physics.whole_hamiltonian
        faults.hold(claims.indices(hamiltonian), known)
        claims.require_finite(hamiltonian, known)
        faults.hold(claims.hermitian(hamiltonian, "The Hamiltonian"), likely)
    for index, entry in enumerate(physics.dissipators):
        operator, rate = entry.operator, entry.rate
        with faults.at("dissipators", index, "operator"):
            require_limits(operator)
            faults.hold(claims.indices(operator), known)
            claims.require_finite(space.local_operator(operator), known)
        with faults.at("dissipators", index, "rate"):
            require_limits(rate)
            faults.hold(_rate(rate, domain), known)
        with faults.at("dissipators", index, "efficiency"):
            require_limits(efficiency := getattr(entry, "efficiency", 1))
            faults.hold(_efficiency(efficiency), known)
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
    for name in (name for name in task.actions or () if task.model.families):
        with faults.at("actions", name):
            task.require_control(name)
    family_of = task.model.family_of
    entries = {n if n in task.actions else family_of.get(n, n): n for n in task.model.controls}
    for entry, name in entries.items():  # one channel speaks for the rest of its family
        with faults.at("actions", entry):
            task.channel(name)
    if not faults and task.horizon is not None and task.dt is not None:
        with faults.at("step"):
            schedule = task.quick_schedule(draws)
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
    if space.fits_amplitudes or isinstance(task.target, StateTarget):
        _target(task, faults, domain)
    for name, variable in task.variables.items():
        with faults.at("variables", name, "start"):
            claims.undecided(claims.indices(variable.start), domain)
            claims.require_finite(entry_of(variable.start), domain)
    boundary_faults(task, faults)
    for name in task.observables or ():
        with faults.at("observables", name):
            faults.undecided += _task_observable(task, name, domain)
    if not draws:  # a drawn parameter may make a real number complex on the way
        _outcomes(task, faults, domain)
    if not space.fits_amplitudes and not faults:
        faults += _beyond_amplitudes(circuit.task_faults(task), space)
    if task.trajectories and not faults:
        faults += unravelling_faults(task)
    return faults


def _beyond_amplitudes(faults: Faults, space: Space) -> list[tuple[Place, str]]:
    return [(place, limits.beyond_amplitudes(space.size, message)) for place, message in faults]


def drawn_task(
    recipe: BoundDefinition[Task], reach: Mapping[str, Interval], as_made: Callable[[Task], Task]
) -> tuple[Task, Faults]:
    """With these parameters deferred, and the rules to guard. Raises if a draw could be invalid.

    `as_made` applies the options of `make`, since the rules depend on them.
    """
    _try_ends(lambda values: as_made(recipe.at(**values)), reach)
    task, conditions = recipe.with_conditions(**{n: varying(n, reach[n]) for n in reach})
    require_no_noise_shown(task)
    nominal = recipe.built
    ranges = {Symbol("parameter", name): span for name, span in reach.items()}
    # The limits, and a target state or gate, stay at their nominal values.
    target = task.target if isinstance(task.target, BatteryTarget) else nominal.target
    task = as_made(replace(task, actions=nominal.actions, target=target))
    faults = task_faults(task, ranges)
    try:
        faults.raise_if_any()
        faults.hold(
            (claims.holds(*each) for each in conditions), task.quick_schedule(ranges).domain
        )
    except ValueError as error:
        raise ValueError(f"A draw could be invalid. {error}") from None
    return task, faults


def _try_ends(task_at: Callable[[dict[str, float]], Task], reach: Mapping[str, Interval]) -> None:
    """As `make` would take them, which also tries what cannot be deferred."""
    ends = [{name: end} for name in reach for end in reach[name]]
    if 1 < len(reach) <= _CORNERS_UP_TO:
        ends = [dict(zip(reach, c, strict=True)) for c in itertools.product(*reach.values())]
    for values in ends:
        try:
            task_faults(task_at(values)).raise_if_any()
        except ValueError as error:
            raise ValueError(f"A draw could reach {values}, which is invalid. {error}") from None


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
                faults.hold(_unitary(gate), domain)
                if target.up_to and (gate.size.bit_count() != 1 or not 2 <= gate.size <= 64):
                    raise ValueError(
                        f"local_z needs a gate on 1 to 6 qubits, not {gate.size} states."
                    )
            if isinstance(target.gate, Tensor) and target.gate.kind == "operator":
                with faults.at("target", "gate" if target.subspace is None else "subspace"):
                    faults.hold(_subspace(target, space), domain)


def _outcomes(task: Task, faults: Faults, domain: Domain) -> None:
    def of_a_step(value: Scalar) -> None:
        _outcome(value, known)
        feedback_rules.require_earlier(value, list(task.outcome_names), task)
        claims.undecided(claims.indices(value), domain)  # what stays undecided shows as NaN

    def require_no_variable(name: str | None) -> None:
        if name in task.variables and name not in known:
            raise ValueError(
                f"{name} is a variable, and so not in `info`. Put it there under `quantities`, "
                f"as {{{name}: {name}}}."
            )

    known = [*task.reported_observables, *task.target.quantities]
    for name, value in task.quantities.items():
        with faults.at("quantities", name):
            if name in known:
                raise ValueError(f"info already holds {name}; rename this quantity.")
            _outcome(value, known)
        known.append(name)
    for part in ("gain", "step", "final"):
        with faults.at("reward", *([] if task.reward.name else [part])):
            if part == "gain":
                require_no_variable(task.reward.name)
            of_a_step(getattr(task.reward, part))
    with faults.at("stop_when"):
        of_a_step(task.stop_when)
    with faults.at("metric"):
        if task.metric is not None:
            require_no_variable(task.metric)
            _in_info(task.metric, [*known, "return"])


def _outcome(value: Scalar, known: list[str]) -> None:
    if not is_scalar(value):
        remedy = "Use sum, or pick an entry." if length_of(value) else "Name it as an observable."
        raise TypeError(f"A number is needed here, not {describe(value)}. {remedy}")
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


def _efficiency(value: Scalar) -> list[Claim]:
    value = value if isinstance(value, Deferred) else real_number(value, "An efficiency")
    return [claims.holds((value >= 0) * (value <= 1), "An efficiency lies between 0 and 1.")]


def _hermitian(operator: Tensor, what: str, domain: Domain) -> list[Claim]:
    claims.require_finite(operator, domain)
    return claims.undecided(claims.hermitian(operator, what), domain)


def _rate(rate: Scalar, domain: Domain | None) -> Iterator[Claim]:
    if not isinstance(rate, Deferred):
        if real_number(rate, "A rate") < 0:
            raise ValueError(
                f"A rate cannot be negative, and this one is {rate.real:g}. Check its sign."
            )
    elif domain is not None:
        yield from claims.indices(rate)
        claims.require_finite(rate, domain)
        yield from claims.nonnegative_rate(rate, domain)


def require_state(state: Tensor, domain: Domain | None = None) -> list[Claim]:
    """Raises unless it is a state; the claims that are undecided, if it is not constant."""
    if isinstance(state, StabiliserKet):
        return []
    tolerance, domain = _tolerance(state.rounding), domain or Domain({})
    claims.require_finite(state, domain)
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


def _unitary(gate: Tensor) -> list[Claim]:
    fault, tolerance = claims.not_identity(claims.NOT_UNITARY), _tolerance(gate.rounding)
    if gate.is_constant:
        return [_orthonormal(gate.matrix.toarray(), tolerance, fault)]
    if is_surely_unitary(gate, tolerance):
        return []
    return claims.zero(gate.dag() * gate - 1, 1.0, tolerance, fault)


def _subspace(target: GateTarget, space: Space) -> list[Claim]:
    fault = claims.not_identity("The subspace is not orthonormal: the matrix of its overlaps")
    kets = target.kets(space)
    if all(ket.is_constant for ket in kets):
        return [_orthonormal(target.basis(space), 1e-8, fault)]
    pairs = itertools.combinations_with_replacement(range(len(kets)), 2)
    errors = [kets[i].dag() * kets[j] - float(i == j) for i, j in pairs]
    return [Claim(-scalars.abs(error), 1.0, 1e-8, fault) for error in errors]


def _orthonormal(columns: np.ndarray, tolerance: float, fault: str) -> Claim:
    error = abs(columns.conj().T @ columns - np.eye(columns.shape[1])).max()
    return Claim(-error, 1.0, tolerance, fault)


def _tolerance(rounding: float) -> float:
    return max(1e-8, 100 * rounding)
