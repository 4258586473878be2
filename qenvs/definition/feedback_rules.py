"""The rules of stages, of what they read, and of policies."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from qenvs.definition import claims, operations
from qenvs.definition.claims import Claim, Faults, Place
from qenvs.definition.instructions import Flip
from qenvs.definition.physics import MonitoredDissipator
from qenvs.definition.schedule import Schedule, Scheduled
from qenvs.definition.stages import EvolveStage, MeasureStage, ResetStage, SetStage
from qenvs.definition.targets import GateTarget
from qenvs.definition.task import ReferencePolicy, Task
from qenvs.definition.thresholds import expressions
from qenvs.definition.variables import variable_names
from qenvs.expressions.deferred import (
    Deferred,
    Real,
    Scalar,
    Symbol,
    apply,
    is_complex,
    is_scalar,
    node,
    symbols_of,
)
from qenvs.expressions.evaluation import Backend
from qenvs.expressions.subdivision import Domain
from qenvs.operators import scalars
from qenvs.operators.adjoints import is_surely_unitary, is_surely_zero
from qenvs.operators.arrays import entry_of
from qenvs.operators.completeness import excesses
from qenvs.operators.matrices import gates
from qenvs.operators.states import real_part
from qenvs.operators.tensor import Tensor, describe
from qenvs.operators.trees import numbers_in, tree_of
from qenvs.support import limits
from qenvs.support.suggest import suggestion

_TOLERANCE = 1e-8
_INCOMPLETE = "The Kraus operators are not complete: Σ K†K"
_DETAILS = ("when", "to", "noise", "readout_error")  # the fields of a stage beside its main one


def stage_faults(task: Task, schedule: Schedule, faults: Faults) -> None:
    faults += schedule.errors
    _names(task, faults)
    domain, known = schedule.domain, set[str]()
    scheduled = {each.place: each for each in schedule.stages}
    for place, stage in enumerate(task.stages):
        if isinstance(stage, SetStage):
            _assignments(stage, place, task, domain, known, faults)
        elif each := scheduled.get(place):
            faults.of_stages[place] = _guards(each, task, domain, known, faults)
        if isinstance(stage, MeasureStage):
            known.add(stage.name)
        elif isinstance(stage, EvolveStage):
            known |= {monitor.name for monitor in task.model.monitors}


def _guards(
    each: Scheduled, task: Task, domain: Domain, known: set[str], faults: Faults
) -> list[Claim]:
    """The rules of a stage that stay undecided. The first that it breaks goes to `faults`."""
    left, reported = list[Claim](), len(faults)
    for key, value in vars(each.stage).items():
        with faults.at("step", each.place, *([key] if key in _DETAILS else [])):
            require_earlier(value, known, task)
            own = [*claims.indices(value), *_claims(each, key, task, domain)]
            left += _undecided_if(1.0 if key == "when" else each.when, own, domain)
        if len(faults) > reported:
            break
    return left


def _assignments(
    stage: SetStage, place: int, task: Task, domain: Domain, known: set[str], faults: Faults
) -> None:
    """They need no guards: a wrong index, like a division by 0, leaves NaN."""
    with faults.at("step", place, "when"):
        require_earlier(stage.when, known, task)
        claims.undecided(claims.indices(stage.when), domain)
    acts = stage.when != 0 if is_scalar(stage.when) else 1.0
    for name, value in (stage.set or {}).items():
        with faults.at("step", place, "set", name):
            if name in task.variables:
                task.variables[name].require_fit(name, value)
            require_earlier(value, known, task)
            _undecided_if(1.0 * acts, claims.indices(value), domain)


def _undecided_if(acts: Real, own: list[Claim], domain: Domain) -> list[Claim]:
    """A rule need not hold where its stage is skipped."""
    return claims.undecided((c._replace(value=_where(acts, c.value)) for c in own), domain)


def require_earlier(value: object, known: Container[str], task: Task) -> None:
    for role, name in sorted(symbols_of(*expressions(value))):
        if role == "outcome" and name not in known:
            if name in task.outcome_names:
                raise ValueError(f"{name} is read before it is measured. Put its stage first.")
            hint = suggestion(name, task.outcome_names, "The outcomes are")
            raise ValueError(f"There is no outcome {name!r}. {hint}")


def policy_faults(task: Task, policy: ReferencePolicy, faults: Faults, *place: str | int) -> None:
    """It must be an honest agent: one that reads only what the default observation shows."""
    mode = task.observation.get("mode", "state")
    measured = task.default_observables if mode in ("expectations", "correlations") else ()
    measured += tuple(task.model.correlations) if mode == "correlations" else ()
    if isinstance(task.target, GateTarget):  # it shows them once for each probe
        measured = ()
    seen = [Symbol("measured", name) for name in measured]
    seen += [Symbol("outcome", name) for name in task.outcome_names if mode == "record"]
    parts = {("actions", name): value for name, value in policy.actions.items()}
    for name, memory in policy.memory.items():
        parts |= {("memory", name, key): value for key, value in vars(memory).items()}  # type: ignore[misc]
    for keys, value in parts.items():
        with faults.at(*place, *keys):
            number = entry_of(value) if keys[0] == "actions" else value
            if not is_scalar(number) or is_complex(number):
                raise TypeError(f"A real number is needed here, not {describe(value)}.")
            if keys[0] == "actions":
                task.laid_out({keys[1]: value})
            for name in (n for n in variable_names(value) if not task.variables[n].shown):
                raise ValueError(f"A policy cannot read {name}, a variable that is not shown.")
            for key in sorted(symbols_of(value)):
                if keys[-1] == "start" and key.role != "traced":
                    raise ValueError(f"A memory starts before anything is seen, {key.name} too.")
                if key.role == "draw" and not task.draws[key.name].shown:
                    raise ValueError(f"A policy cannot read {key.name}, a draw that is not shown.")
                if key.role in ("measured", "outcome", "before", "reduced") and key not in seen:
                    shown = ", ".join(each.name for each in seen) or "nothing by name"
                    raise ValueError(
                        f"A policy cannot read {key.name}, which its observation does not hold: "
                        f"in the mode {mode} that is {shown}."
                    )


def _names(task: Task, faults: Faults) -> None:
    owners: list[tuple[Place, str]] = [
        ((key, k, "as"), each.name)
        for key, entries in (("step", task.stages), ("dissipators", task.model.dissipators))
        for k, each in enumerate(entries)
        if isinstance(each, MeasureStage | MonitoredDissipator)
    ]
    taken = {*task.model.controls, *task.all_observables, *task.info_names}
    for place, _ in owners[limits.OUTCOMES :][:1]:
        with faults.at(*place):
            limits.refuse_above(len(owners), limits.OUTCOMES, "A step has {} outcomes")
    for place, name in owners[: limits.OUTCOMES]:
        with faults.at(*place):
            if isinstance(task.target, GateTarget):
                raise ValueError("A gate target has no state to measure. Use a state target.")
            if name in taken:
                raise ValueError(f"The name {name} is taken. Give the outcome another one.")
        taken.add(name)


def _claims(each: Scheduled, key: str, task: Task, domain: Domain) -> Iterator[Claim]:
    """Those of one field of a stage."""
    stage, noise = each.stage, each.noise
    if key not in (*_DETAILS, "name"):
        parts = [part for operator in each.kraus for part in numbers_in(tree_of(operator))]
        for value in (each.time, *parts, each.observable):
            claims.require_finite(value if value is None else _where(each.when, value), domain)
    if key == "evolve" and each.time is not None:
        yield Claim(each.time, 0.0, 0.0, "A time cannot be negative, and this one is -{}.")
    elif key == "channel" and each.instructions:
        yield from _of_a_pauli_channel(each, domain)
    elif key == "gate" and each.kraus and not is_surely_unitary(each.kraus[0], _TOLERANCE):
        yield from _complete(each, claims.NOT_UNITARY, domain)
    elif key == "to" and isinstance(stage, ResetStage) and each.kraus:
        yield from claims.of_a_state(operations.reset_state(stage, task.model.space), _TOLERANCE)
    elif key in ("channel", "measure") and each.kraus:
        yield from _complete(each, _INCOMPLETE, domain)
    elif key == "measure" and each.observable is not None:
        yield from claims.hermitian(each.observable, "The measured operator")
        yield from _fixed_eigenvalues(each) if noise is None else ()
    elif key == "noise" and noise is not None:
        if not is_scalar(noise) or isinstance(noise, bool | complex):
            raise TypeError(f"`noise` is a number above 0, not {describe(noise)}.")
        claims.require_finite(_where(each.when, noise), domain)
        yield claims.holds(noise > 0, "`noise` must be above 0.")
    for row in each.confusion or () if key == "readout_error" else ():
        fault = (
            "Each row of a readout error holds probabilities that add up to 1; one is off by {}."
        )
        imaginary = "A readout error holds real numbers, and this one has an imaginary part of {}."
        for entry in filter(is_complex, row):
            yield Claim(-scalars.abs(real_part(1j * entry)), 1.0, _TOLERANCE, imaginary)
        yield from (Claim(real_part(entry), 1.0, _TOLERANCE, fault) for entry in row)
        yield Claim(-scalars.abs(scalars.sum(row) - 1), 1.0, _TOLERANCE, fault)


def _of_a_pauli_channel(each: Scheduled, domain: Domain) -> list[Claim]:
    (flip,) = each.instructions
    assert isinstance(flip, Flip)
    for weight in expressions(getattr(each.stage, "channel", ())):
        claims.require_finite(_where(each.when, weight), domain)
    excess, fault = scalars.sum(flip.chances) - 1, claims.not_identity(_INCOMPLETE)
    if isinstance(excess, Deferred) and is_surely_zero(gates.I * excess, _TOLERANCE, 1.0):
        return []
    return [Claim(-scalars.abs(excess), 1.0, _TOLERANCE, fault)]


def _is_proved_complete(each: Scheduled, domain: Domain) -> bool:
    """By the algebra of its exponentials, which needs no dense matrix."""
    if (found := excesses(each.kraus)) is None:
        return False
    like = each.kraus[0]
    first = Tensor("operator", like.sites[0].size, {}, like.sites[:1], like.space)
    operators = (excess if isinstance(excess, Tensor) else first + excess for excess in found)
    needed = [claim for excess in operators for claim in claims.zero(excess, 1.0, _TOLERANCE, "")]
    try:
        return not _undecided_if(each.when, needed, domain)
    except ValueError:  # which says nothing of their sum
        return False


def _complete(each: Scheduled, what: str, domain: Domain) -> list[Claim]:
    if any(k.opaque is not None for k in each.kraus) and _is_proved_complete(each, domain):
        return []
    excess = scalars.sum(operator.dag() * operator for operator in each.kraus) - 1
    return claims.zero(
        excess, 1.0, max(_TOLERANCE, 100 * excess.rounding), claims.not_identity(what)
    )


def _fixed_eigenvalues(each: Scheduled) -> list[Claim]:
    operator, spectrum = each.observable, each.spectrum
    if operator is None or spectrum is None or operator.is_constant:
        return []
    fault = "The eigenvalues of a measured operator depend on parameters alone; these move by {}."
    if all(option.is_constant for option in operations.options(operator)):
        whole = spectrum.values[spectrum.labels]
        spectra = (operations.Spectrum.of(option, {}) for option in operations.options(operator))
        each_whole = (np.repeat(s.values[s.labels], len(whole) // len(s.labels)) for s in spectra)
        moved = max(abs(own - whole).max() for own in each_whole)
        return [Claim(-moved, float(abs(whole).max()), 10 * operations.RESOLUTION, fault)]
    expected, first = (
        spectrum.values[spectrum.labels],
        np.searchsorted(spectrum.labels, spectrum.labels),
    )
    is_drawn = any(key.role == "parameter" for key in operator.symbols)

    def departure(backend: Backend, dense: np.ndarray) -> np.ndarray:
        levels = backend.xp.linalg.eigvalsh(dense)
        # A copy, since JAX remembers the type that an array had in the other precision.
        return abs(levels - (levels[first.copy()] if is_drawn else expected.copy())).max()

    value = -real_part(node("array", (operator.as_node(),), departure))
    return [Claim(value, float(abs(expected).max()), 10 * operations.RESOLUTION, fault)]


def _where(acts: Real, value: Tensor | Scalar) -> Any:
    if isinstance(acts, Deferred) and not isinstance(value, Tensor):
        return apply("where", acts, value, 0)
    return scalars.where(acts, lambda: value, lambda: 0)
