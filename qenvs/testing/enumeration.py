"""Every record that a few steps can give, each replayed by the environment."""

from typing import Any, NamedTuple

import numpy as np

from qenvs.definition.stages import EvolveStage
from qenvs.expressions.deferred import TIME, Symbol, symbols_of
from qenvs.testing import staged_setups
from qenvs.testing.dense.step import parts
from qenvs.testing.dense.work import TooMuchWork
from qenvs.testing.task_under_test import TaskUnderTest, at

_MOST_RECORDS, _MOST_WORK, _MOST_NUMBERS = 4_096, 2e9, 2e7


class Records(NamedTuple):
    readings: dict[str, np.ndarray]  # a row for each record, and a column for each step
    volumes: np.ndarray  # 1, times a lattice's spacing for each weak reading
    states: Any  # the last


def most_records(tested: TaskUnderTest) -> int:
    affordable = min(_MOST_WORK / staged_setups.cost(tested), _MOST_NUMBERS / tested.entries)
    return int(min(_MOST_RECORDS, affordable))


def unwatched(tested: TaskUnderTest) -> str | None:
    """Why the records cannot be listed ahead of the monitors' signals, if they cannot."""
    deciding = symbols_of(*(p for stage in staged_setups.measures(tested) for p in parts(stage)))
    if TIME in deciding:
        waits = (stage for stage in tested.task.stages if isinstance(stage, EvolveStage))
        deciding |= symbols_of(*(part for stage in waits for part in parts(stage)))
    for monitor in tested.task.model.monitors:
        if Symbol("outcome", monitor.name) in deciding:
            return f"a measurement depends on the monitor {monitor.name}, which is not replayed"
    return None


def listed(tested: TaskUnderTest, start: Any, actions: np.ndarray, most: int) -> list[Records]:
    """The possible records after each step, for as many steps as have at most `most`."""
    names = [stage.name for stage in staged_setups.measures(tested)]
    nothing = {name: np.zeros((1, 0)) for name in names}
    found = [Records(nothing, np.ones(1), staged_setups.copies(start, 1))]
    for action in actions:
        try:
            found.append(_extended(tested, found[-1], action, most))
        except TooMuchWork:
            break
    return found[1:]


def chances(start: Any, states: Any, volumes: np.ndarray) -> np.ndarray:
    return volumes * np.exp(states.record.log_probability - start.record.log_probability)


def _extended(tested: TaskUnderTest, before: Records, action: np.ndarray, most: int) -> Records:
    rows, work, known = [], staged_setups.allowance(), dict[float, Any]()
    for parent, (t, done) in enumerate(zip(before.states.t, before.states.done, strict=True)):
        if not done and t not in known:  # nothing else that a stage reads differs between them
            step = staged_setups.dense_step(tested, at(before.states, parent), action, work)
            known[t] = step.records(most)
        rows += [(parent, *record) for record in ([({}, 1.0)] if done else known[t])]
        if len(rows) > most:
            raise TooMuchWork
    parents, records, volumes = zip(*rows, strict=True)
    before = at(before, np.array(parents))
    new = {
        n: np.array([r.get(Symbol("outcome", n), 0.0) for r in records]) for n in before.readings
    }
    actions = staged_setups.copies(action, len(rows))
    states, _ = staged_setups.stepped(tested, before.states, actions, new)
    readings = {name: np.column_stack([before.readings[name], new[name]]) for name in new}
    possible = states.record.log_probability != -np.inf
    return at(Records(readings, before.volumes * volumes, states), possible)
