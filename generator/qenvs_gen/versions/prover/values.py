"""What a symbolic run handles beside forms. A list is a tuple of these, and text is itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from qenvs_gen.versions.prover.forms import ONE, Atom, Form, Support, product


@dataclass(frozen=True)
class SystemForm:
    """One system, or with a `count` an array of them."""

    site: Support
    size: Form
    is_spin: bool
    level_names: tuple[str, ...]
    count: Form | None


@dataclass(frozen=True)
class SpaceForm:
    systems: tuple[SystemForm, ...]


@dataclass(frozen=True)
class Construct:
    """A call of one of the runtime's classes. Fields by position are named 0, 1 and so on."""

    name: str
    fields: tuple[tuple[Any, Any], ...]


@dataclass(frozen=True)
class Range:
    start: Form
    stop: Form
    stride: Form


@dataclass(frozen=True)
class Loop:
    index: Atom
    span: Range
    entries: int = 1  # that each round adds; they come by turns

    @property
    def is_running(self) -> Form:
        """The condition that the index is in its range."""
        return Form.of(Atom("positive", Form.of(Atom("within", self.index))))


@dataclass(frozen=True)
class Repeated:
    """What loops of unknown length add to a list: `value`, wherever `condition` holds."""

    loops: tuple[Loop, ...]
    condition: Form
    value: Any

    @staticmethod
    def of(entry: Any, loops: tuple[Loop, ...] = (), condition: Form = ONE) -> "Repeated":
        if isinstance(entry, Repeated):
            return Repeated(loops + entry.loops, condition * entry.condition, entry.value)
        return Repeated(loops, condition, entry)

    @property
    def guard(self) -> Form:
        return product([self.condition, *(loop.is_running for loop in self.loops)])


@dataclass(frozen=True)
class PickedList:
    """An entry of a list of lists, by an index that is not known."""

    lists: Any
    index: Form


def leaves(value: Any, depth: int = 0) -> Iterator[tuple[Any, int]]:
    """What nested lists hold in the end, each with the number of indices that lead to it."""
    if isinstance(value, PickedList):
        yield from leaves(value.lists, depth - 1)
    elif isinstance(value, tuple):
        for entry in value:
            inner = Repeated.of(entry).value
            yield from [(None, depth)] if inner == () else leaves(inner, depth + 1)
    else:
        yield value, depth


def construct(name: str, /, *arguments: Any, **keywords: Any) -> Construct:
    return Construct(name, (*enumerate(arguments), *keywords.items()))


def sites_of(systems: Any) -> tuple[Support, ...]:
    """Empty, which stands for all, unless it is a list of known length."""
    return tuple(system.site for system in systems) if is_listed(systems) else ()


def is_listed(value: Any) -> bool:
    """Whether it is a list of known length."""
    return isinstance(value, tuple) and not any(isinstance(entry, Repeated) for entry in value)


def are_numbers(entries: tuple[Any, ...]) -> bool:
    values = (Repeated.of(entry).value for entry in entries)
    return all(isinstance(value, Form) and value.is_number for value in values)


def opaque(name: str, *arguments: Any, is_number: bool = False) -> Form:
    """A value of which nothing is known, but that it is the same for the same arguments."""
    return Form.of(Atom(name, *arguments, sites=None if is_number else ()))
