"""A task as a stabiliser circuit, and the parts that keep a task from being one."""

from collections.abc import Sequence
from dataclasses import dataclass

from qenvs.definition import operations
from qenvs.definition.claims import Faults
from qenvs.definition.instructions import Flip, Instruction, Reading, instructions
from qenvs.definition.physics import MonitoredDissipator, Physics
from qenvs.definition.schedule import Schedule
from qenvs.definition.stages import EvolveStage, SetStage
from qenvs.definition.targets import NoTarget, StateTarget
from qenvs.definition.task import Task
from qenvs.expressions.deferred import Deferred, Real, Symbol, symbols_of
from qenvs.operators.qubits import kets
from qenvs.operators.qubits.cliffords import as_form
from qenvs.operators.qubits.forms import PauliForm
from qenvs.operators.qubits.paulis import Pauli
from qenvs.operators.systems import Space

Segment = Sequence[Instruction]  # none of them reads an outcome of another


@dataclass(frozen=True, eq=False)
class Circuit:
    space: Space
    start: Sequence[Pauli]  # its generators
    segments: Sequence[Segment]
    horizon: int
    hides_draws: bool


def circuit_of(task: Task, schedule: Schedule) -> Circuit:
    """Raises at the first part that is not that of a stabiliser circuit."""
    space, faults = task.model.space, Faults()
    if set(space.dims) != {2}:
        raise ValueError("systems: Not all have two levels.")
    dynamics_faults(task.model).raise_first()
    task_faults(task).raise_first()
    segments: list[list[Instruction]] = [[]]
    measured: set[Symbol] = set()
    for listed in schedule.stages:
        with faults.at("step", listed.place):
            own = listed.instructions or instructions(
                listed.place, listed.stage, listed.when, space, schedule.values
            )
        faults.raise_first()
        read = symbols_of(*(number for each in own for number in numbers_in(each)))
        if isinstance(listed.stage, SetStage | EvolveStage) or not measured.isdisjoint(read):
            segments.append([])
            measured = set()
        segments[-1] += own
        measured |= {Symbol("outcome", e.name) for e in own if isinstance(e, Reading) and e.name}
    start = kets.generators(task.physics.start)
    return Circuit(space, start, [*filter(None, segments)], task.horizon, task.physics.is_open)


def numbers_in(instruction: Instruction) -> list[Real]:
    if isinstance(instruction, Flip):
        return [instruction.when, *instruction.chances]
    misread = instruction.misread if isinstance(instruction, Reading) else ()
    return [instruction.when, instruction.options.chosen, *misread]


def dynamics_faults(physics: Physics) -> Faults:
    faults = Faults()
    with faults.at("hamiltonian"):
        hamiltonian = physics.space.local_operator(physics.hamiltonian)
        if (
            hamiltonian.words
            if isinstance(hamiltonian, PauliForm)
            else hamiltonian.terms or hamiltonian.atoms
        ):
            raise ValueError("A stabiliser circuit has no Hamiltonian.")
    for place, entry in enumerate(physics.dissipators):
        with faults.at("dissipators", place):
            if (
                isinstance(entry.rate, Deferred)
                or entry.rate
                or isinstance(entry, MonitoredDissipator)
            ):
                raise ValueError("A stabiliser circuit has no dissipators. Use a `channel`.")
    return faults


def task_faults(task: Task) -> Faults:
    """Of all but its dynamics and its stages' operators."""
    space, faults = task.model.space, Faults()
    with faults.at("initial_state"):
        kets.generators(task.physics.start)
    with faults.at("target"):
        if isinstance(task.target, StateTarget):
            kets.generators(task.target.placed(space))
        elif not isinstance(task.target, NoTarget):
            raise ValueError("The target of a stabiliser circuit is a stabiliser state.")
    losing = (k for k, s in enumerate(task.stages) if s.can_act and operations.loses_information(s))
    if not task.trajectories and (place := next(losing, None)) is not None:
        with faults.at("step", place):
            raise ValueError("This stage mixes the state. `trajectories: true` keeps it a ket.")
    groups = {"observables": task.all_observables, "correlations": task.model.correlations}
    for group, operators in groups.items():
        for name, operator in operators.items():
            with faults.at(group, name):
                as_form(space.local_operator(operator), space.sites).words  # noqa: B018
    for name, value in task.quantities.items():
        with faults.at("quantities", name):
            for key in (key for key in symbols_of(value) if key.role == "reduced"):
                raise ValueError(f"{key.name.partition('(')[0]} needs amplitudes.")
    return faults
