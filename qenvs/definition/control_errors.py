"""Errors on the controls that have `values`, which act after the rounding.

They reach a control's uses in the dynamics and in a gate's angle. Every other use, an index and a
condition among them, sees the rounded value.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from qenvs.definition.stages import EvolveStage, GateStage, StepStage
from qenvs.definition.task import Channel, Task
from qenvs.expressions.deferred import Deferred, Symbol, in_order, node, symbol, symbols_of
from qenvs.expressions.functions import DECISIONS, PERIODIC
from qenvs.expressions.intervals import Interval
from qenvs.operators.dense import Bounded
from qenvs.operators.qubits.forms import PauliForm
from qenvs.operators.tensor import Tensor

Value = TypeVar("Value")
_OF_ANGLES = PERIODIC | {"exp"}
UNREACHED = (
    "These control errors would change nothing: every control has `values`, and none stands in "
    "the Hamiltonian, a dissipator, a time or a gate's angle, outside an index or a condition. "
    "Leave the errors out, or write a gate as a turn, such as expm(-0.5j * pi * u * q.x)."
)


class ErrorRange(NamedTuple):
    """Where the two numbers of u → scale × u + shift can lie."""

    scale: Interval = (1.0, 1.0)
    shift: Interval = (0.0, 0.0)

    def of(self, span: Interval) -> Interval:
        products = [a * b if a and b else 0.0 for a in self.scale for b in span]
        return min(products) + self.shift[0], max(products) + self.shift[1]

    def after(self, first: "ErrorRange") -> "ErrorRange":
        return ErrorRange(ErrorRange(self.scale).of(first.scale), self.of(first.shift))


def disturbed_symbol(control: str) -> Symbol:
    return Symbol("control", f"{control} with its errors")


def disturbed_ranges(task: Task, errors: ErrorRange) -> dict[Symbol, Interval]:
    def span(channel: Channel) -> Interval:
        low, high = errors.of((channel.low, channel.high))
        return replace(channel, low=low, high=high).applied_range

    return {disturbed_symbol(c.name): span(c) for c in task.channels if c.values}


def disturbed_task(task: Task) -> Task:
    """With a `disturbed_symbol` wherever an error reaches."""
    listed = [channel.name for channel in task.channels if channel.values]
    disturbed = {symbol(Symbol("control", name)): symbol(disturbed_symbol(name)) for name in listed}

    def anywhere(value: Value) -> Value:
        return _rewritten(value, disturbed.get)

    def angle(part: Deferred) -> Deferred | None:
        return anywhere(part) if part.op in _OF_ANGLES or isinstance(part.data, Bounded) else None

    def stage(each: StepStage) -> StepStage:
        if isinstance(each, EvolveStage):
            return replace(each, evolve=anywhere(each.evolve))
        if isinstance(each, GateStage):
            return replace(each, gate=_rewritten(each.gate, angle))
        return each

    model = task.model.rewritten(
        anywhere(task.model.whole_hamiltonian),
        lambda operator, rate: (anywhere(operator), anywhere(rate)),
        anywhere,
    )
    return replace(task, model=model, step=task.step and [stage(each) for each in task.step])


def errors_reach(task: Task) -> bool:
    """Whether control errors can change anything."""
    if not all(channel.values for channel in task.channels):
        return True
    changed = disturbed_task(task)
    acting = [stage for stage in changed.stages if stage.can_act]
    read = [getattr(stage, key, None) for stage in acting for key in ("gate", "evolve")]
    if any(isinstance(stage, EvolveStage) for stage in acting):
        read += [changed.model.hamiltonian, *(p for jump in changed.model.jumps for p in jump)]
        read += [monitor.efficiency for monitor in changed.model.monitors]
    return any(disturbed_symbol(channel.name) in symbols_of(*read) for channel in task.channels)


def _rewritten(value: Value, replacement: Callable[[Deferred], Deferred | None]) -> Value:
    """With each part that has a `replacement` replaced, outside indices and conditions."""
    if isinstance(value, PauliForm):
        return value.rewritten(lambda coefficient: _rewritten(coefficient, replacement))  # type: ignore[return-value]
    if isinstance(value, Tensor):
        terms = ((_rewritten(c, replacement), matrix) for c, matrix in value.weighted())
        return value.with_terms(terms, opaque=_rewritten(value.opaque, replacement))  # type: ignore[return-value]
    made: dict[Deferred, Deferred] = {}
    for part in in_order([value]):
        if (new := part if part.op in DECISIONS else replacement(part)) is None:
            first = 1 if part.op == "where" else 0  # its condition
            arguments = (*part.args[:first], *(made[each] for each in part.args[first:]))
            new = node(part.op, arguments, part.data) if part.args else part
        made[part] = new
    return made[value] if isinstance(value, Deferred) else value  # type: ignore[return-value]
