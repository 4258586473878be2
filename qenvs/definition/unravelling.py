"""The rules under which sampled trajectories leave a task's mean return as it is.

A sampled ket gives the right mean of whatever is affine in the state, with weights from the record
up to that moment. An outcome that comes later says something about the hidden draws.
"""

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from qenvs.definition.claims import Place
from qenvs.definition.stages import EvolveStage, SetStage
from qenvs.definition.targets import GateTarget, StateTarget
from qenvs.expressions.deferred import TIME, Deferred, Scalar, Symbol, in_order, symbols_of
from qenvs.expressions.entries import owner_of
from qenvs.operators.spectra import factor

if TYPE_CHECKING:
    from qenvs.definition.task import Task

MODES = ("record", "time")
_OF_THE_STATE = ("measured", "before", "reduced")
_LINEAR = ("linear", "real", "imag", "conj", "within", "stack", "whole", "sum")
_OR_DO_WITHOUT = "or do without trajectories."


class _Reads(NamedTuple):
    state: bool
    is_affine: bool
    earlier_state: bool
    news: bool  # what is known only after this step's outcomes
    is_late: bool  # the earlier state has news as its weight


def wrong_mode(mode: object) -> str | None:
    if mode in MODES:
        return None
    return (
        f"With trajectories the observation's mode must be record or time, not {mode}, which "
        f"would show the hidden samples. Choose one of those, {_OR_DO_WITHOUT}"
    )


def nonlinear_names(task: "Task") -> list[str]:
    """The entries of `info` whose mean over sampled kets is not the density matrix's value."""
    names = [name for name in task.target.quantities if name in ("ergotropy", "purity")]
    if isinstance(task.target, StateTarget):
        goal = task.target.placed(task.model.space)
        is_pure = goal.kind == "ket" or (
            goal.is_constant and factor(goal.matrix, goal.rounding).shape[1] == 1
        )
        names += [] if is_pure else ["fidelity"]
    for name, value in task.quantities.items():
        names += [] if _reads(value, names, ()).is_affine else [name]
    return names


def unravelling_faults(task: "Task") -> Iterator[tuple[Place, str]]:
    def fault(*place: str, cause: str, remedy: str) -> tuple[Place, str]:
        return place, f"With trajectories {cause}. {remedy}, {_OR_DO_WITHOUT}"

    if isinstance(task.target, GateTarget):
        yield fault(
            "target", cause="the state is a ket, never a gate's map", remedy="Aim at a state"
        )
        return
    nonlinear, news = nonlinear_names(task), _news(task)
    if (stop := _reads(task.stop_when, nonlinear, news)).state:
        cause = "`stop_when` cannot read the state, since each sampled ket would stop differently"
        yield fault("stop_when", cause=cause, remedy="Stop on an outcome")
    for part in ("gain", "step", "final"):
        value, place = (
            getattr(task.reward, part),
            ["reward"] if task.reward.name else ["reward", part],
        )
        found = _reads(value, nonlinear, news)
        if not found.is_affine:
            read = ", ".join(sorted({k.name for k in symbols_of(value) if k.role in _OF_THE_STATE}))
            cause = f"the reward must be affine in the state, and this function of {read} is not"
            yield fault(*place, cause=cause, remedy="Reward observables or the fidelity to a ket")
        elif found.is_late or (found.earlier_state and part == "final" and stop.news):
            cause = (
                "the weight of a `previous` observable, and whether it is paid, must be known "
                "before the step, but here this step's outcomes decide"
            )
            yield fault(*place, cause=cause, remedy="Use `gain`")
    if task.metric in nonlinear:
        cause = f"the metric must be linear in the state, and {task.metric} is not"
        yield fault("metric", cause=cause, remedy="Choose an observable or the return")


def _news(task: "Task") -> set[Symbol]:
    """What rests on this step's outcomes, once the step is over."""
    news = {Symbol("outcome", name) for name in task.outcome_names}

    def follows(*values: object) -> bool:
        return any(owner_of(key)[0] in news for key in symbols_of(*values))

    for stage in task.stages:
        if isinstance(stage, EvolveStage) and follows(stage.evolve, stage.when):
            news |= {TIME, Symbol("measured", "power")}
        for name, assigned in stage.set.items() if isinstance(stage, SetStage) else ():
            news |= {Symbol("variable", name)} if follows(assigned, stage.when) else set()
    for name, value in task.quantities.items():
        news |= {Symbol("measured", name)} if follows(value) else set()
    return news


def _reads(value: Scalar, nonlinear: Collection[str], news: Collection[Symbol]) -> _Reads:
    if not isinstance(value, Deferred):
        return _Reads(False, True, False, False, False)
    found: dict[Deferred, _Reads] = {}
    for current in in_order([value]):
        if current.op == "symbol":
            role, name = key = current.data
            is_affine = role != "reduced" and not (role in _OF_THE_STATE and name in nonlinear)
            found[current] = _Reads(
                role in _OF_THE_STATE, is_affine, role == "before", owner_of(key)[0] in news, False
            )
            continue
        parts = [found[argument] for argument in current.args]
        # Pairs of a weight and what it multiplies. Any other function weighs its arguments alike.
        weighed = [(a, b) for a in parts for b in parts]
        if current.op in _LINEAR or (current.op == "whole_power" and current.data == 1):
            weighed = []
        elif current.op == "multiply":
            weighed = [(parts[0], parts[1]), (parts[1], parts[0])]
        elif current.op == "where":
            weighed = [(parts[0], each) for each in parts]
        elif current.op == "entry":
            weighed = [(parts[-1], each) for each in parts]
        found[current] = _Reads(
            any(part.state for part in parts),
            all(p.is_affine for p in parts) and not any(a.state and b.state for a, b in weighed),
            any(part.earlier_state for part in parts),
            any(part.news for part in parts),
            any(p.is_late for p in parts) or any(a.news and b.earlier_state for a, b in weighed),
        )
    return found[value]
