"""Comparing two specs' normal forms, in every case of their flags and choices."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from qenvs_gen.analysis import ir
from qenvs_gen.versions.prover.aspects import aspects
from qenvs_gen.versions.prover.declarations import Case, Declarations, OpenCase, RefusedCase
from qenvs_gen.versions.prover.forms import ONE, Form, Unprovable
from qenvs_gen.versions.prover.numbers import Numbers, symbol
from qenvs_gen.versions.prover.symbolic import Symbolic

_MOST_CASES = 512  # of the flags, choices and optional parameters together
_ABSENT = object()


class _Reading(NamedTuple):
    aspects: dict[str, Any]
    given: Declarations
    numbers: Numbers


def unproved(old: ir.Task, new: ir.Task) -> list[str]:
    """What could not be shown to be the same, wherever `old` can be made. Empty is a proof."""
    cases: list[Case] = [{}]
    try:
        for _ in range(2 * _MOST_CASES):
            if not cases:
                return []
            case = cases.pop()
            try:
                facts = frozenset(_read(old, case, frozenset()).numbers.facts)
                before = _read(old, case, facts)
            except OpenCase as fork:
                cases += [{**case, fork.name: option} for option in fork.options]
                continue
            except RefusedCase:
                continue
            if doubts := list(_doubts(before, _read(new, case, facts, before.given))):
                return doubts
        raise Unprovable(f"it has over {_MOST_CASES} cases of its flags and choices")
    except (RefusedCase, OpenCase):
        return ["the arguments that it takes"]
    except Unprovable as reason:
        return [f"the task, since {reason},"]
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        return ["the task, which has no value for some of its flags or choices,"]


def _read(
    spec: ir.Task, case: Case, facts: frozenset[Form], released: Declarations | None = None
) -> _Reading:
    numbers = Numbers(facts | {symbol("time", "t"), symbol("step", "step_index")})
    given = Declarations(case, numbers, released)
    run = Symbolic(spec, given, numbers)
    return _Reading(aspects(run.task(), run.operators), given, numbers)


def _doubts(old: _Reading, new: _Reading) -> Iterator[str]:
    for name, declared in old.given.declared.items():
        now = new.given.declared.get(name)
        if not now or now[:2] != declared[:2] or declared.spread not in (None, now.spread):
            yield f"the declaration of {name}"
    for name in old.aspects | new.aspects:
        if old.aspects.get(name, _ABSENT) != new.aspects.get(name, _ABSENT):
            yield name
    if any(
        (ONE, need) not in old.numbers.needs for _, need in new.numbers.needs - old.numbers.needs
    ):
        yield "the arguments for which it is defined"
