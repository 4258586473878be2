"""Judging a task against its lock."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from qenvs.definition.parameters import SETTINGS, as_keywords
from qenvs.definition.rules import task_faults
from qenvs_gen.analysis import ir
from qenvs_gen.analysis.document import are_identical, document
from qenvs_gen.syntax.diagnostics import ProjectError, shown_path
from qenvs_gen.versions.agreement import TOLERANCE, agree
from qenvs_gen.versions.arguments import Arguments, Domain, domains, evaluated, sweep
from qenvs_gen.versions.edits import Edit, edits
from qenvs_gen.versions.locks import Lock
from qenvs_gen.versions.meaning import Meaning, differences

Kind = Literal["nothing to do", "equivalent", "compatible", "needs a bump", "refused"]
_LARGEST_SPACE = 4_096  # of a moved size, unless the default is larger


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    reason: str = ""
    edits: tuple[Edit, ...] = ()

    @property
    def may_merge(self) -> bool:
        return self.kind not in ("needs a bump", "refused")


def judge(lock: Lock, task: ir.Task | None) -> Verdict:
    """`task` is None if its spec is gone. Needs no JAX."""
    if task is None:
        return Verdict("refused", "a released task was deleted")
    if are_identical(lock.task, written := document(task)):
        return Verdict("nothing to do")
    made = tuple(edits(lock.task, written))
    try:
        old = lock.compiled()
        before = domains(old)
    except ValueError as error:
        raise ProjectError(
            f"The task in {shown_path(lock.path)} is not valid. Restore it from git. {error}"
        ) from None
    after = domains(task)
    if broken := [
        r for name in before for r in _narrowings(old, name, before[name], after.get(name))
    ]:
        return Verdict("needs a bump", "; ".join(broken), made)
    compared, largest = 0, max(_LARGEST_SPACE, evaluated(old, {})[0].model.space.size)
    for moved, old_rest, new_rest in _cases(old, task, before):
        try:
            released, interpreter = evaluated(old, old_rest | moved)
            if released.model.space.size > largest:
                continue
            meaning = Meaning(released)
        except (TypeError, ValueError):
            continue
        given = as_keywords(moved)
        where = f" with {given}" * bool(given) + " drawn" * bool(old_rest)
        changed = _departure(meaning, interpreter.given.values, task, new_rest | moved, where)
        if changed and not task_faults(released):
            return Verdict("needs a bump", changed, made)
        compared += 1
    evidence = (
        f"operators, states, limits and rewards agree to {TOLERANCE:g} at {compared} sets of "
        "arguments, with each parameter moved"
    )
    wider = [name for name in after if _accepts_more(before.get(name), after[name])]
    if wider := wider + ["require"] * any("require" in edit.place for edit in made):
        return Verdict("compatible", f"{', '.join(wider)} is new or takes more; {evidence}", made)
    return Verdict("equivalent", evidence, made)


def _cases(
    old: ir.Task, new: ir.Task, known: dict[str, Domain]
) -> Iterator[tuple[Arguments, Arguments, Arguments]]:
    """What is moved, and what each task is given beside it."""
    yield from ((moved, {}, {}) for moved in sweep(old, new))
    # Unlike an argument, a draw leaves the defaults that rest on it where they are.
    old_rest, new_rest = (evaluated(spec, {})[1].given.values for spec in (old, new))
    for name, domain in known.items():
        for value in domain.others(1.0)[:1] if domain.spread else ():
            yield {name: value}, old_rest, new_rest


def _departure(
    old: Meaning, values: Arguments, spec: ir.Task, arguments: Arguments, where: str
) -> str | None:
    try:
        task, interpreter = evaluated(spec, arguments)
        changed = differences(old, Meaning(task))
    except (TypeError, ValueError) as error:
        return f"it can no longer be made{where}: {str(error).rstrip('.')}"
    changed += [
        f"the default of {name}"
        for name, value in values.items()
        if name not in SETTINGS and not agree(value, interpreter.given[name], {})
    ]
    return f"it changes {', '.join(changed)}{where}" if changed else None


def _narrowings(spec: ir.Task, name: str, old: Domain, new: Domain | None) -> Iterator[str]:
    if new is None:
        yield f"the parameter {name} was removed"
    elif old.type != new.type:
        yield f"{name} has another type"
    elif any(_was_valid(spec, name, value) for value in _excluded(old, new)):
        yield f"{name} no longer takes some values"
    elif old.spread is not None and not agree(float(old.spread), float(new.spread or 0), {}):
        yield f"the spread of {name} scales an oracle's observation, and has changed"


def _excluded(old: Domain, new: Domain) -> Iterator[Any]:
    """Values that only `old` accepts: just past each new limit, and further out."""
    yield from set(old.choices) - set(new.choices)
    yield from [None] * (old.is_optional > new.is_optional)
    for limit, end, way in ((new.low, old.low, -1), (new.high, old.high, 1)):
        if math.isfinite(limit):
            strides = [1] if old.type == "integer" else [1e-9 * abs(limit) + 1e-12, 1.0]
            beyond = [limit + way * stride for stride in strides]
            beyond += [end] * (
                math.isfinite(end) and (end * limit == 0 or not agree(end, limit, {}))
            )
            yield from (value for value in beyond if old.holds(value) and not new.holds(value))


def _was_valid(spec: ir.Task, name: str, value: Any) -> bool:
    """A limit may only spell out what a rule already refused, as for a negative rate."""
    try:
        return not task_faults(evaluated(spec, {name: value})[0])
    except (TypeError, ValueError):
        return False


def _accepts_more(old: Domain | None, new: Domain) -> bool:
    if old is None:
        return True
    ends = [(old.low, new.low, 1), (old.high, new.high, -1)]
    return (
        any(s * a > s * b and (a * b == 0 or not agree(float(a), float(b), {})) for a, b, s in ends)
        or bool(set(new.choices) - set(old.choices))
        or new.is_optional > old.is_optional
        or (old.spread is None and new.spread is not None)
    )
