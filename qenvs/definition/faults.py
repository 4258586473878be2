"""What is wrong with a definition, and where."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from qenvs.definition.claims import Claim

Place = tuple[str | int, ...]  # keys from the top of a spec down to an entry


class Fault(NamedTuple):
    place: Place
    message: str


class Faults(list[Fault]):
    def __init__(self) -> None:
        self.undecided: list[Claim] = []  # rules to guard as the state evolves
        self.of_stages: dict[int, list[Claim]] = {}  # and before each other stage, by its place

    @contextmanager
    def at(self, *place: str | int) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError, ArithmeticError) as error:
            self.append(Fault(place, str(error)))

    def raise_if_any(self) -> None:
        if self:
            lines = (f"{'.'.join(map(str, place))}: {message}" for place, message in self)
            raise ValueError("\n".join(lines))
