"""The intermediate form: a spec with its names resolved and its definitions put in order."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal

from qenvs.definition.rules import Place
from qenvs_gen.syntax.reading import Node
from qenvs_gen.syntax.tree import Expr

Loop = tuple[Expr, ...]  # "for" and "filter" clauses; empty for an entry that stands once
Named = tuple[tuple[str, Expr], ...]


def _node() -> Any:
    return field(compare=False, repr=False)


@dataclass(frozen=True)
class Parameter:
    name: str
    variable: str
    type: Literal["real", "integer", "flag", "choice"]  # the method of `Parameters` that reads it
    default: Expr
    bounds: Named  # min, max, above and spread, where given
    choices: tuple[str, ...]
    unit: str
    description: str
    source: Node = _node()


@dataclass(frozen=True)
class Let:
    name: str
    variable: str
    arguments: tuple[str, ...] | None  # None for a value
    value: Expr
    is_setting: bool = False  # horizon, dt or action_bound, which `make` can replace


@dataclass(frozen=True)
class Requirement:
    condition: Expr
    message: str


@dataclass(frozen=True)
class System:
    name: str
    variable: str
    constructor: Literal["Levels", "Spin"]
    size: Expr
    count: Expr | None
    source: Node = _node()


@dataclass(frozen=True)
class Systems:
    members: tuple[System, ...]


@dataclass(frozen=True)
class Placeholder:
    """A variable that stands for a value of the running episode."""

    variable: str
    function: Literal["control", "time", "previous", "measured"]
    name: str | None = None


Step = Let | Requirement | Systems


@dataclass(frozen=True)
class Dissipator:
    loop: Loop
    operator: Expr
    rate: Expr


@dataclass(frozen=True)
class Observable:
    name: tuple[str | Expr, ...]  # a family's name has its loop's variables between the texts
    loop: Loop
    operator: Expr
    source: Node = _node()


@dataclass(frozen=True)
class Model:
    name: str | None  # None if it is written in its task, which then holds its steps
    description: str
    version_note: str
    units: tuple[tuple[str, str], ...]
    parameters: tuple[Parameter, ...]
    steps: tuple[Step, ...]
    controls: tuple[str, ...]
    placeholders: tuple[Placeholder, ...]
    hamiltonian: Expr
    dissipators: tuple[Dissipator, ...]
    initial_state: Expr | None
    observables: tuple[Observable, ...]
    correlations: tuple[Observable, ...]
    source: Node = _node()
    damaged: frozenset[Place] = field(default=frozenset(), compare=False)  # by schema violations


@dataclass(frozen=True)
class Target:
    kind: str  # "state", "gate" or "battery"
    value: Expr
    of: Expr | None
    subspace: Expr | None
    up_to: str | None


@dataclass(frozen=True)
class Pulse:
    shapes: Named = ()
    samples: tuple[tuple[float, ...], ...] | None = None  # from a file, as are the next two
    dt: float | None = None
    file: Path | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Draw:
    name: str
    distribution: str  # a class of `qenvs.distributions`
    arguments: tuple[Expr, ...]


@dataclass(frozen=True)
class Check:
    name: str
    arguments: Named
    pulse: Pulse | None
    expect: Named
    tolerance: Expr | None


@dataclass(frozen=True)
class Task:
    id: str
    description: str
    version_note: str
    references: tuple[str, ...]
    deprecated: str | bool  # the successor's id, or whether it is deprecated
    model: Model
    new_defaults: Named
    parameters: tuple[Parameter, ...]
    steps: tuple[Step, ...]
    placeholders: tuple[Placeholder, ...]
    initial_state: Expr | None
    target: Target
    actions: tuple[tuple[str, Named], ...]
    selected: tuple[str, ...] | None
    observables: tuple[Observable, ...] | None
    quantities: Named
    reward: str | Named
    stop_when: Expr | None
    metric: str | None
    parameter_noise: tuple[Draw, ...]
    control_noise: tuple[Draw, ...]
    observation: Named
    reference_pulse: Pulse | None
    checks: tuple[Check, ...]
    source: Node = _node()
    damaged: frozenset[Place] = field(default=frozenset(), compare=False)

    @property
    def all_parameters(self) -> tuple[Parameter, ...]:
        return self.model.parameters + self.parameters

    @property
    def pulse_files(self) -> list[Path]:
        pulses = (self.reference_pulse, *(check.pulse for check in self.checks))
        return [pulse.file for pulse in pulses if pulse and pulse.file]

    def setting(self, name: str) -> Expr | None:
        lets = (step for step in self.steps if isinstance(step, Let) and step.is_setting)
        return next((let.value for let in lets if let.name == name), None)


def family(name: str) -> str:
    """A task's id or a model's name, less its version."""
    return name.rpartition("-v")[0]


def version(name: str) -> int:
    return int(name.rpartition("-v")[2])


def module_name(identifier: str) -> str:
    """transmon/CRGate-v0 → transmon_cr_gate_v0."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", identifier)
    return re.sub(r"\W", "_", words).lower()


def expressions(part: Any) -> Iterator[Expr]:
    """Every expression in a part of the intermediate form."""
    if isinstance(part, Expr):
        yield part
    elif isinstance(part, tuple):
        for entry in part:
            yield from expressions(entry)
    elif is_dataclass(part) and not isinstance(part, Node):
        for member in fields(part):
            yield from expressions(getattr(part, member.name))


def variables(part: Any) -> set[str]:
    return set().union(*(expr.variables for expr in expressions(part)))
