"""Judging a task against its lock."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from qenvs_gen import ir
from qenvs_gen.versions.agreement import TOLERANCE, agree
from qenvs_gen.versions.arguments import Arguments, Domain, domains, evaluated, sweep
from qenvs_gen.versions.document import are_identical, document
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
    made, old = tuple(edits(lock.task, written)), lock.compiled()
    before, after = domains(old), domains(task)
    if broken := [r for name in before for r in _narrowings(name, before[name], after.get(name))]:
        return Verdict("needs a bump", "; ".join(broken), made)
    compared, largest = 0, max(_LARGEST_SPACE, evaluated(old, {})[0].model.space.size)
    for arguments in sweep(old, task):
        try:
            released, interpreter = evaluated(old, arguments)
            if released.model.space.size > largest:
                continue
            meaning = Meaning(released)
        except (TypeError, ValueError):
            if not arguments:
                raise
            continue
        if reason := _departure(meaning, interpreter.given.values, task, arguments):
            return Verdict("needs a bump", reason, made)
        compared += 1
    evidence = (
        f"operators, states, limits and rewards agree to {TOLERANCE:g} at {compared} sets of "
        "arguments, with each parameter moved"
    )
    if wider := [name for name in after if _accepts_more(before.get(name), after[name])]:
        return Verdict("compatible", f"{', '.join(wider)} is new or takes more; {evidence}", made)
    return Verdict("equivalent", evidence, made)


def _departure(old: Meaning, values: Arguments, spec: ir.Task, arguments: Arguments) -> str | None:
    given = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    where = f" with {given}" if given else ""
    try:
        task, interpreter = evaluated(spec, arguments)
        changed = differences(old, Meaning(task))
    except (TypeError, ValueError) as error:
        return f"it can no longer be made{where}: {str(error).rstrip('.')}"
    changed += [
        f"the default of {name}"
        for name, value in values.items()
        if name not in ("horizon", "dt", "action_bound")
        and not agree(value, interpreter.given[name], {})
    ]
    return f"it changes {', '.join(changed)}{where}" if changed else None


def _narrowings(name: str, old: Domain, new: Domain | None) -> Iterator[str]:
    if new is None:
        yield f"the parameter {name} was removed"
    elif old.type != new.type:
        yield f"{name} has another type"
    elif _accepts_more(new, old, spread_counts=False):
        yield f"{name} no longer takes some values"
    elif old.spread is not None and not agree(float(old.spread), float(new.spread or 0), {}):
        yield f"the spread of {name} scales an oracle's observation, and has changed"


def _accepts_more(old: Domain | None, new: Domain, spread_counts: bool = True) -> bool:
    if old is None:
        return True
    ends = [(old.low, new.low, 1), (old.high, new.high, -1)]
    return (
        any(s * a > s * b and (a * b == 0 or not agree(float(a), float(b), {})) for a, b, s in ends)
        or bool(set(new.choices) - set(old.choices))
        or new.is_optional > old.is_optional
        or (spread_counts and old.spread is None and new.spread is not None)
    )
