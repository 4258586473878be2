"""The rules under which sampled trajectories leave a task's mean return as it is.

A sampled ket gives the right mean of whatever is affine in the state, with weights from the record
up to that moment. An outcome that comes later says something about the hidden draws.
"""

from collections.abc import Iterator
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
    state: bool = False
    is_affine: bool = True  # in the state
    earlier_state: bool = False
    news: bool = False  # what is known only after this step's outcomes
    is_late: bool = False  # the earlier state has news as its weight


def wrong_mode(mode: object) -> str | None:
    if mode in MODES:
        return None
    return (
        f"With trajectories the observation's mode must be record or time, not {mode}, which "
        f"would show the hidden samples. Choose one of those, {_OR_DO_WITHOUT}"
    )


def nonlinear_names(task: "Task") -> list[str]:
    """The entries of `info` whose mean over sampled kets is not the density matrix's value."""
    return [name for name, reads in _Reader(task).info.items() if not reads.is_affine]


def unravelling_faults(task: "Task") -> Iterator[tuple[Place, str]]:
    def fault(*place: str, cause: str, remedy: str) -> tuple[Place, str]:
        return place, f"With trajectories {cause}. {remedy}, {_OR_DO_WITHOUT}"

    if isinstance(task.target, GateTarget):
        yield fault(
            "target", cause="the state is a ket, never a gate's map", remedy="Aim at a state"
        )
        return
    reader = _Reader(task)
    if (stop := reader.of(task.stop_when)).state:
        cause = "`stop_when` cannot read the state, since each sampled ket would stop differently"
        yield fault("stop_when", cause=cause, remedy="Stop on an outcome")
    for part in ("gain", "step", "final"):
        value, place = (
            getattr(task.reward, part),
            ["reward"] if task.reward.name else ["reward", part],
        )
        found = reader.of(value)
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
    if task.metric in nonlinear_names(task):
        cause = f"the metric must be linear in the state, and {task.metric} is not"
        yield fault("metric", cause=cause, remedy="Choose an observable or the return")


class _Reader:
    """Finds what an expression reads once a step is over. `info` has that for its entries."""

    def __init__(self, task: "Task") -> None:
        self.news = {Symbol("outcome", name) for name in task.outcome_names}
        for stage in task.stages:
            if isinstance(stage, EvolveStage) and self._is_news(stage.evolve, stage.when):
                self.news.add(TIME)
            for name, assigned in stage.set.items() if isinstance(stage, SetStage) else ():
                if self._is_news(assigned, stage.when):
                    self.news.add(Symbol("variable", name))
        self.info = dict.fromkeys(task.reported_observables, _Reads(state=True))
        for name in task.target.quantities:
            is_affine = name in ("energy", "power") or (name == "fidelity" and _is_pure(task))
            self.info[name] = _Reads(state=True, is_affine=is_affine)
        for name, value in task.quantities.items():
            self.info[name] = self.of(value)

    def of(self, value: Scalar) -> _Reads:
        found: dict[Deferred, _Reads] = {}
        for each in in_order([value]):
            parts = [found[argument] for argument in each.args]
            found[each] = (
                self._of_symbol(each.data) if each.op == "symbol" else _joined(each, parts)
            )
        return found[value] if isinstance(value, Deferred) else _Reads()

    def _of_symbol(self, key: Symbol) -> _Reads:
        if key.role == "measured":
            return self.info[key.name]
        if key.role == "before":
            now = self.info[key.name]
            return _Reads(now.state, now.is_affine, earlier_state=now.state)
        is_reduced = key.role == "reduced"
        return _Reads(
            state=is_reduced, is_affine=not is_reduced, news=owner_of(key)[0] in self.news
        )

    def _is_news(self, *values: object) -> bool:
        return any(owner_of(key)[0] in self.news for key in symbols_of(*values))


def _joined(node: Deferred, parts: list[_Reads]) -> _Reads:
    # Pairs of a weight and what it multiplies. Any other function weighs its arguments alike.
    weighed = [(a, b) for a in parts for b in parts] if node.op not in _LINEAR else []
    if node.op == "whole_power" and node.data == 1:
        weighed = []
    elif node.op == "multiply":
        weighed = [(parts[0], parts[1]), (parts[1], parts[0])]
    elif node.op in ("where", "entry"):
        weighed = [(parts[0 if node.op == "where" else -1], each) for each in parts]
    return _Reads(
        any(part.state for part in parts),
        all(p.is_affine for p in parts) and not any(a.state and b.state for a, b in weighed),
        any(part.earlier_state for part in parts),
        any(part.news for part in parts),
        any(p.is_late for p in parts) or any(a.news and b.earlier_state for a, b in weighed),
    )


def _is_pure(task: "Task") -> bool:
    if not isinstance(task.target, StateTarget):
        return False
    goal = task.target.placed(task.model.space)
    if goal.kind == "ket":
        return True
    return goal.is_constant and factor(goal.matrix, goal.rounding).shape[1] == 1
