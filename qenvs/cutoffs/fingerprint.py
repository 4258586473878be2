"""Parts of a definition as plain values, which are equal if the parts were built alike."""

import dataclasses
from collections.abc import Mapping

from scipy import sparse

from qenvs.definition.task import Task
from qenvs.expressions.deferred import Deferred, Symbol, in_order, symbols_of
from qenvs.operators.systems import Space, System, SystemArray


def of_dynamics(task: Task) -> object:
    return _plain([task.model.hamiltonian, task.model.dissipators, task.stages, task.variables])


def of_task(task: Task) -> object:
    """All that decides the return and the metric of a pulse."""
    scoring = [task.reward.gain, task.reward.step, task.reward.final, task.stop_when]
    scoring += task.quantities.values()
    read = {symbol.name for symbol in symbols_of(*scoring)} | {task.performance_metric}
    observables = {name: o for name, o in task.all_observables.items() if name in read}
    setting = [task.horizon, task.dt, task.channels, task.draws, task.physics.initial_state]
    return of_dynamics(task), _plain([scoring, observables, setting, task.target])


def _plain(value: object) -> object:
    match value:
        case Deferred():
            return [(node.op, _plain(node.data)) for node in in_order([value])]
        case System() | SystemArray() | Space():
            return value.sites
        case Symbol():
            return value
        case Mapping():
            return _plain(list(value.items()))
        case list() | tuple():
            return [_plain(each) for each in value]
    if sparse.issparse(value):
        return [part.tobytes() for part in sparse.find(value)]
    if dataclasses.is_dataclass(value):
        return [_plain(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if callable(value):  # a function of matrices, whose arguments are nodes of their own
        return None
    return getattr(value, "tobytes", lambda: value)()
