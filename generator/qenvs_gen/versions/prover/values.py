"""What a symbolic run handles beside forms. A list is a tuple of these, and text is itself."""

from dataclasses import dataclass
from typing import Any

from qenvs_gen.versions.prover.forms import ONE, Atom, Form, Site, product


@dataclass(frozen=True)
class System:
    """One system, or with a `count` an array of them."""

    site: Site
    size: Form
    is_spin: bool
    level_names: tuple[str, ...]
    count: Form | None


@dataclass(frozen=True)
class Space:
    systems: tuple[System, ...]


@dataclass(frozen=True)
class Record:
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
class Run:
    """What loops of unknown length add to a list: `value`, wherever `condition` holds."""

    loops: tuple[Loop, ...]
    condition: Form
    value: Any

    @staticmethod
    def of(entry: Any, loops: tuple[Loop, ...] = (), condition: Form = ONE) -> "Run":
        if isinstance(entry, Run):
            return Run(loops + entry.loops, condition * entry.condition, entry.value)
        return Run(loops, condition, entry)

    @property
    def guard(self) -> Form:
        return product([self.condition, *(loop.is_running for loop in self.loops)])


def is_listed(value: Any) -> bool:
    """Whether it is a list of known length."""
    return isinstance(value, tuple) and not any(isinstance(entry, Run) for entry in value)


def are_numbers(entries: tuple[Any, ...]) -> bool:
    values = (Run.of(entry).value for entry in entries)
    return all(isinstance(value, Form) and value.is_number for value in values)


def opaque(name: str, *arguments: Any, is_number: bool = False) -> Form:
    """A value of which nothing is known, but that it is the same for the same arguments."""
    return Form.of(Atom(name, *arguments, sites=None if is_number else ()))
