"""What a stabiliser circuit does, without matrices.

Each Pauli product, Clifford gate and stabiliser state is known by a number that its bits decide.
"""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from qenvs.definition.circuit import circuit_of
from qenvs.definition.instructions import Flip, Gate, Instruction, Reading, instructions
from qenvs.definition.schedule import Schedule, Scheduled
from qenvs.definition.stages import GateStage, MeasureStage, SetStage
from qenvs.definition.targets import StateTarget
from qenvs.definition.task import Task
from qenvs.expressions.deferred import Deferred, Real, combination
from qenvs.expressions.intervals import Interval
from qenvs.operators.qubits import kets, paulis
from qenvs.operators.qubits.cliffords import Clifford, as_form
from qenvs.operators.qubits.paulis import Pauli
from qenvs.operators.scalars import Operand
from qenvs.operators.tensor import Tensor
from qenvs_gen.versions.witness.agreement import Function
from qenvs_gen.versions.witness.behaviour import FAR, Behaviour

_MANY_AMPLITUDES = 4_096  # states times stages


def behaviour_of(task: Task) -> Behaviour:
    """That of a circuit, if it is one and its amplitudes would be slow."""
    space = task.model.space
    if set(space.dims) == {2} and space.size * len(task.stages) > _MANY_AMPLITUDES:
        try:
            return CircuitBehaviour(task)
        except ValueError:
            if not space.fits_amplitudes:
                raise
    return Behaviour(task)


class CircuitBehaviour(Behaviour):
    """Raises unless the task is a stabiliser circuit. A global phase is left to the prover."""

    def _scheduled(self) -> Schedule:
        schedule = self.task.quick_schedule()
        schedule.errors.raise_if_any()
        self.circuit = circuit_of(self.task, schedule)
        return schedule

    def _element(self, operator: Operand) -> Operand:
        return combination((_number(word), c) for word, c in self._words(operator).items())

    def _spectrum(self, operator: Tensor) -> Interval:
        if not operator.is_constant:
            return -FAR, FAR
        words: dict[paulis.Word, Any] = dict(self._words(operator))
        middle, reach = words.pop(paulis.IDENTITY, 0).real, sum(map(abs, words.values()))
        return middle - reach, middle + reach

    def _words(self, operator: Operand) -> paulis.Terms:
        return as_form(self.space.local_operator(operator), self.space.sites).words

    def _dynamics(self) -> Operand:
        return 0

    def _start(self) -> Operand:
        return _number(_reduced(self.circuit.start))

    def _target(self) -> Any:
        if not isinstance(target := self.task.target, StateTarget):
            return None
        return _number(_reduced(kets.generators(target.placed(self.space))))

    def _stage(self, each: Scheduled) -> Any:
        stage = each.stage
        if each.time is not None or isinstance(stage, SetStage):
            return super()._stage(each)
        own: Sequence[Instruction] = each.instructions or instructions(
            each.place, stage, each.when, self.space, self.schedule.values
        )
        if isinstance(stage, GateStage):
            return self._gates([gate for gate in own if isinstance(gate, Gate)])
        readings = [reading for reading in own if isinstance(reading, Reading)]
        if isinstance(stage, MeasureStage):
            (read,) = readings
            measured = self._chosen(read.options.chosen, read.options.listed)
            return [stage.name, read.values, measured, read.misread]
        resets = [(_number(reset.options.listed), reset.when) for reset in readings]
        flips = (zip(f.paulis, f.chances, strict=True) for f in own if isinstance(f, Flip))
        return combination([*resets, *((_number(p), c) for pairs in flips for p, c in pairs)])

    def _gates(self, gates: Sequence[Gate]) -> Any:
        """A product is composed, so that the order of commuting factors counts for nothing."""
        varying = {g.options.chosen for g in gates if isinstance(g.options.chosen, Deferred)}
        if len(varying) > 1:
            return None  # the proof alone decides
        count = max((len(gate.options.listed) for gate in gates), default=1)
        lists = [gate.options.listed for gate in gates]
        composed = [_composed([own[k % len(own)] for own in lists]) for k in range(count)]
        return self._chosen(next(iter(varying), 0), composed)

    def _chosen(self, index: Real, options: Sequence[tuple]) -> float | Function:
        numbers = list(map(_number, options))
        if not isinstance(index, Deferred):
            return numbers[int(index)]
        return Function(index, self.task.model.controls, {}, np.array(numbers))


def _number(bits: tuple) -> float:
    """Between 1 and 2. Python's own hash of a whole number would repeat after 61 qubits."""
    digest = hashlib.blake2b(repr(bits).encode(), digest_size=6).digest()
    return 1 + int.from_bytes(digest) / 2**48


def _composed(gates: Sequence[Clifford]) -> tuple:
    """The rows of a tableau that these gates change, one after another, and what each becomes."""
    rows: dict[int, Pauli] = {}

    def image(factors: Sequence[int], phase: int) -> Pauli:
        known = (rows.get(row) or paulis.generator(row) for row in factors)
        return functools.reduce(Pauli.times, known, Pauli(0, 0, phase))

    for gate in gates:
        rows |= {change.row: image(change.factors, change.phase) for change in gate}
    return tuple(sorted((k, tuple(row)) for k, row in rows.items() if row != paulis.generator(k)))


def _reduced(generators: Sequence[Pauli]) -> tuple:
    """The one set of generators that a group has in reduced row echelon form."""
    width = paulis.support(generators).bit_length()
    by_pivot: dict[int, Pauli] = {}

    def bits(pauli: Pauli) -> int:
        return pauli.x << width | pauli.z

    for each in generators:
        while (pivot := bits(each).bit_length() - 1) in by_pivot:
            each = each.times(by_pivot[pivot])
        by_pivot[pivot] = each
    lower = 0
    for pivot in sorted(by_pivot):
        others = [by_pivot[k] for k in paulis.ones(bits(by_pivot[pivot]) & lower)]
        by_pivot[pivot] = functools.reduce(Pauli.times, others, by_pivot[pivot])
        lower |= 1 << pivot
    return tuple(tuple(by_pivot[pivot]) for pivot in sorted(by_pivot))
