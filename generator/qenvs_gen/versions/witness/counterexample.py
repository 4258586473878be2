"""Going through the arguments of two specs, until they behave differently."""

import math
from collections.abc import Iterator
from typing import Any

from qenvs.definition.parameters import SETTINGS, as_keywords
from qenvs.definition.rules import task_faults
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.interpreter import Interpreter
from qenvs_gen.syntax import limits
from qenvs_gen.versions.arguments import Accepted, Arguments, domains, evaluated, sweep
from qenvs_gen.versions.witness.agreement import agree
from qenvs_gen.versions.witness.behaviour import Behaviour, differences
from qenvs_gen.versions.witness.circuit_behaviour import behaviour_of

_LARGEST_SPACE = 4_096  # of a moved size, unless the default is larger
_MOST_WORK = 300_000  # steps of evaluating large circuits, after which the search ends


def difference(old: ir.Task, new: ir.Task) -> str | None:
    """The first that is found, in words."""
    before, after = domains(old), domains(new)
    if broken := [r for n in before for r in _narrowings(old, n, before[n], after.get(n))]:
        return "; ".join(broken)
    largest = max(_LARGEST_SPACE, evaluated(old, {})[0].model.space.size)
    work, too_large = 0, list[Arguments]()
    for moved, old_rest, new_rest in _cases(old, new, before):
        if work > _MOST_WORK:
            break
        if any(sizes.items() <= moved.items() for sizes in too_large):
            continue
        interpreter = Interpreter(old_rest | moved)
        try:
            released = interpreter.sound_task(old)
            if released.model.space.size > largest:
                too_large += [moved] if len(moved) == 1 and _is_large(interpreter) else []
                continue
            behaviour = behaviour_of(released)
        except (TypeError, ValueError):
            continue
        finally:
            work += interpreter.work if _is_large(interpreter) else 0
        where = f" with {as_keywords(moved)}" if moved else ""
        where += " drawn" if old_rest else ""
        changed = _departure(behaviour, interpreter.given.values, new, new_rest | moved, where)
        if changed and not task_faults(released):
            return changed
    return None


def _is_large(interpreter: Interpreter) -> bool:
    """Whether its task has too many qubits for amplitudes, or a very long step."""
    space = interpreter.variables.get("space")
    is_long = interpreter.allowed > 1.1 * limits.WORK
    return is_long or (space is not None and not space.fits_amplitudes)


def _cases(
    old: ir.Task, new: ir.Task, known: dict[str, Accepted]
) -> Iterator[tuple[Arguments, Arguments, Arguments]]:
    """What is moved, and what each task is given beside it."""
    yield from ((moved, {}, {}) for moved in sweep(old, new))
    # Unlike an argument, a draw leaves the defaults that rest on it where they are.
    old_rest, new_rest = (evaluated(spec, {})[1].given.values for spec in (old, new))
    for name, domain in known.items():
        for value in domain.others(1.0)[:1] if domain.spread else ():
            yield {name: value}, old_rest, new_rest


def _departure(
    old: Behaviour, values: Arguments, spec: ir.Task, arguments: Arguments, where: str
) -> str | None:
    try:
        task, interpreter = evaluated(spec, arguments)
        changed = differences(old, behaviour_of(task))
    except (TypeError, ValueError) as error:
        return f"it can no longer be made{where}: {str(error).rstrip('.')}"
    changed += [
        f"the default of {name}"
        for name, value in values.items()
        if name not in SETTINGS and not agree(value, interpreter.given[name], {})
    ]
    return f"it changes {', '.join(changed)}{where}" if changed else None


def _narrowings(spec: ir.Task, name: str, old: Accepted, new: Accepted | None) -> Iterator[str]:
    if new is None:
        yield f"the parameter {name} was removed"
    elif old.type != new.type:
        yield f"{name} has another type"
    elif any(_was_valid(spec, name, value) for value in _excluded(old, new)):
        yield f"{name} no longer takes some values"
    elif old.spread is not None and not agree(float(old.spread), float(new.spread or 0), {}):
        yield f"the spread of {name} scales an oracle's observation, and has changed"


def _excluded(old: Accepted, new: Accepted) -> Iterator[Any]:
    """Values that only `old` accepts: just past each new limit, and further out."""
    yield from set(old.choices) - set(new.choices)
    if old.is_optional and not new.is_optional:
        yield None
    for limit, end, way in ((new.low, old.low, -1), (new.high, old.high, 1)):
        if math.isfinite(limit):
            strides = [1] if old.type == "integer" else [1e-9 * abs(limit) + 1e-12, 1.0]
            beyond = [limit + way * stride for stride in strides]
            if math.isfinite(end) and (end * limit == 0 or not agree(end, limit, {})):
                beyond.append(end)
            yield from (value for value in beyond if old.holds(value) and not new.holds(value))


def _was_valid(spec: ir.Task, name: str, value: Any) -> bool:
    """A limit may only spell out what a rule already refused, as for a negative rate."""
    try:
        return not task_faults(evaluated(spec, {name: value})[0])
    except (TypeError, ValueError):
        return False
