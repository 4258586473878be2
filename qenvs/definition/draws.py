"""A task whose parameters are drawn anew in each episode."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

from qenvs.definition import claims
from qenvs.definition.bound import BoundDefinition
from qenvs.definition.faults import Faults
from qenvs.definition.parameters import varying
from qenvs.definition.rules import task_faults
from qenvs.definition.targets import BatteryTarget
from qenvs.definition.task import Task
from qenvs.expressions.deferred import Symbol
from qenvs.expressions.intervals import Interval

_CORNERS_UP_TO = 3  # drawn parameters; more are tried one at a time


def drawn_task(recipe: BoundDefinition[Task], reach: Mapping[str, Interval]) -> tuple[Task, Faults]:
    """With these parameters deferred, and the rules to guard. Raises if a draw could be invalid."""
    _try_ends(recipe, reach)
    task, conditions = recipe.with_conditions(**{n: varying(n, reach[n]) for n in reach})
    nominal = recipe.built
    ranges = {Symbol("parameter", name): span for name, span in reach.items()}
    # The limits, and a target state or gate, stay at their nominal values.
    target = task.target if isinstance(task.target, BatteryTarget) else nominal.target
    task = replace(task, actions=nominal.actions, target=target)
    faults = task_faults(task, ranges)
    try:
        faults.raise_if_any()
        required = claims.undecided(
            [claims.holds(*each) for each in conditions], task.schedule(ranges).domain
        )
    except ValueError as error:
        raise ValueError(f"A draw could be invalid. {error}") from None
    faults.undecided += required
    return task, faults


def _try_ends(recipe: BoundDefinition[Task], reach: Mapping[str, Interval]) -> None:
    """As `make` would take them, which also tries what cannot be deferred."""
    ends = [{name: end} for name in reach for end in reach[name]]
    if 1 < len(reach) <= _CORNERS_UP_TO:
        ends = [dict(zip(reach, c, strict=True)) for c in itertools.product(*reach.values())]
    for values in ends:
        try:
            task_faults(recipe.at(**values)).raise_if_any()
        except ValueError as error:
            raise ValueError(f"A draw could reach {values}, which is invalid. {error}") from None
