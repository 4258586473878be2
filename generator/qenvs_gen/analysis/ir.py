"""A lowered spec: statements, and one call that makes its `Physics` or its `Task`.

The interpreter runs this, the template prints it and the prover compares it. None knows a key.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from qenvs.definition.claims import Place
from qenvs.pulses.stored import StoredPulse
from qenvs_gen.syntax.diagnostics import Position
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import Expr

Named = tuple[tuple[str, Expr], ...]


@dataclass(frozen=True)
class Statement:
    """`variable = value`, or a function of `arguments`, or `value` for its effect alone."""

    variable: str | None
    value: Expr
    name: str = ""  # as the spec has it
    arguments: tuple[str, ...] | None = None
    export: Expr | None = None  # how a task's module gets it from that of a shared model
    is_optional: bool = False  # the language supplies it, and it is left out unless it is used

    @property
    def uses(self) -> set[str]:
        return self.value.variables - set(self.arguments or ())


@dataclass(frozen=True)
class Parameter:
    """What is documented of a keyword of `make`."""

    name: str
    variable: str
    type: Literal["real", "integer", "flag", "choice"]  # the method of `Parameters` that reads it
    default: Expr
    bounds: Named  # min, max, above and spread, where given
    choices: tuple[str, ...]
    unit: str
    description: str


class PulseFile(NamedTuple):
    path: Path
    content: StoredPulse


@dataclass(frozen=True, kw_only=True)
class Lowered:
    """What a model and a task both have."""

    source: Node
    damaged: frozenset[Place]  # by violations of the schema
    parameters: tuple[Parameter, ...]
    controls: tuple[str, ...]  # its own, with one name for a family
    statements: tuple[Statement, ...]
    result: Expr

    @property
    def description(self) -> str:
        return self.source.text_of("description")

    @property
    def version_note(self) -> str:
        return self.source.text_of("version_note")


@dataclass(frozen=True, kw_only=True)
class Model(Lowered):
    name: str | None  # None if it is written in its task, which then holds its statements
    units: tuple[tuple[str, str], ...]
    quadratures: tuple[tuple[str, str], ...]


@dataclass(frozen=True, kw_only=True)
class Task(Lowered):
    id: str
    references: tuple[str, ...]
    deprecated: str | bool  # the successor's id, or whether it is deprecated
    model: Model
    new_defaults: Named
    settings: Mapping[str, Expr]  # the defaults of horizon, dt and action_bound
    pulses: Mapping[Position, PulseFile]  # by where the spec has the pulse
    opening: tuple[Statement, ...]  # what comes before a shared model

    @property
    def all_parameters(self) -> tuple[Parameter, ...]:
        return self.model.parameters + self.parameters

    @property
    def pulse_files(self) -> list[Path]:
        return [pulse.path for pulse in self.pulses.values()]

    @property
    def program(self) -> tuple[Statement, ...]:
        """Every statement, a shared model's included."""
        shared = (*self.model.statements, Statement("model", self.model.result))
        return (*self.opening, *(shared if self.model.name else ()), *self.statements)

    def expressions(self) -> Iterator[Expr]:
        """Every part of every expression."""
        for whole in (*(statement.value for statement in self.program), self.result):
            yield from whole.walk()


def without_idle(statements: Sequence[Statement], result: Expr) -> tuple[Statement, ...]:
    used = result.variables.union(*(s.uses for s in statements if not s.is_optional))
    return tuple(s for s in statements if not s.is_optional or s.variable in used)


def family(name: str) -> str:
    """A task's id or a model's name, less its version."""
    return name.rpartition("-v")[0]


def version(name: str) -> int:
    return int(name.rpartition("-v")[2])


def module_name(identifier: str) -> str:
    """transmon/CRGate-v0 → transmon_cr_gate_v0."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", identifier)
    return re.sub(r"\W", "_", words).lower()
