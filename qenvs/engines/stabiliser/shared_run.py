"""A circuit run once ahead, with unknown signs, where episodes can differ only in those.

Each segment then is a linear map of bits: from the signs, the flips and the coins to its outcomes
and the next signs. That map and the tableau may differ from step to step.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qenvs.definition.circuit import Circuit, Segment
from qenvs.definition.instructions import Flip, Gate, Instruction, Reading, zero_unless_lost
from qenvs.definition.stages import STEP_INDEX
from qenvs.engines.stabiliser.chance import Flips
from qenvs.engines.stabiliser.parities import padded_width
from qenvs.expressions.deferred import Deferred, Real, symbols_of
from qenvs.expressions.evaluation import evaluate
from qenvs.operators import scalars
from qenvs.operators.qubits.cliffords import as_pauli
from qenvs.operators.qubits.paulis import Pauli
from qenvs.operators.qubits.tableau import SymbolicTableau

Shape = tuple[Pauli, ...]  # the rows of a tableau, less their signs
_ONE = 1  # the first input, which is always set
_LONGEST = 1_000_000  # steps, times the distinct conditions that read their index
_MOST_INPUTS = 50_000  # of a segment
_MOST_WORK = 20_000_000  # rows that are touched in planning, and entries of what it leaves
_OF_AN_INSTRUCTION = 30  # rows that take as long as one of these
_TOO_MANY = "they would share too many different ones"


class NotShared(Exception):
    """Its argument is the cause."""


class Variant(NamedTuple):
    """What a segment does in some steps. Its inputs are 1, the signs, the flips and the coins."""

    outputs: tuple[int, ...]  # for each reading and then each sign, a mask of inputs
    is_random: tuple[bool, ...]  # for each reading
    is_due: tuple[bool, ...]


class SharedRun(NamedTuple):
    shapes: list[Shape]  # between steps; the first is that of the start
    shape_after: np.ndarray  # for each step, a place in those
    variants: list[list[Variant]]  # for each segment
    variant_in: np.ndarray  # for each segment and step


def with_flips(segment: Segment) -> list[Instruction]:
    """With a flip for each gate that chooses among Pauli products."""

    def as_flip(gate: Gate) -> Instruction:
        chosen, paulis = gate.options.chosen, [*map(as_pauli, gate.options.listed)]
        if None in paulis or not symbols_of(gate.when, chosen):
            return gate
        chances = tuple((chosen == k) + zero_unless_lost(chosen) for k in range(len(paulis)))
        return Flip(gate.place, gate.when, tuple(paulis), chances, is_drawn=False)  # type: ignore[arg-type]

    return [as_flip(each) if isinstance(each, Gate) else each for each in segment]


def shared_run(
    circuit: Circuit, start: SymbolicTableau, segments: Sequence[tuple[Segment, Flips]]
) -> SharedRun:
    """Raises `NotShared` if the tableau depends on more than the step's index."""
    choices, program_in = _choices([each for own, _ in segments for each in own], circuit.horizon)
    runner = _Runner()
    shapes = {_unsigned(start.rows): 0}
    listed = list(shapes)
    variants: list[dict[Variant, int]] = [{} for _ in segments]
    known: dict[tuple[int, int], list[int]] = {}
    steps, shape = [], 0
    for program in program_in.tolist():
        if (shape, program) not in known:
            tableau, found = SymbolicTableau(listed[shape]), []
            for own, (segment, flips) in zip(variants, segments, strict=True):
                variant = runner.through(tableau, segment, flips, choices[program])
                found.append(own.setdefault(variant, len(own)))
            if (after := shapes.setdefault(tuple(tableau.rows), len(shapes))) == len(listed):
                listed.append(tuple(tableau.rows))
                runner.spend(len(tableau.rows) ** 2 // 32)
            known[shape, program] = [after, *found]
        steps.append(known[shape, program])
        shape = steps[-1][0]
    for own in variants:
        by_output = zip(*(variant.outputs for variant in own), strict=True)
        runner.spend(len(own) * sum(padded_width(max(map(int.bit_count, o))) for o in by_output))
    shape_after, *variant_in = np.array(steps, np.int32).T
    return SharedRun(listed, shape_after, [*map(list, variants)], np.array(variant_in))


def _choices(
    instructions: Sequence[Instruction], horizon: int
) -> tuple[list[dict[Instruction, int]], np.ndarray]:
    """For each distinct step the option that each one takes, or −1; and which each step is."""
    taken: dict[Instruction, Real] = {
        each: scalars.where(each.when, lambda: each.options.chosen, lambda: -1)  # noqa: B023
        for each in instructions
        if not isinstance(each, Flip)
    }
    varying = list(dict.fromkeys(v for v in taken.values() if isinstance(v, Deferred)))
    if others := sorted(symbols_of(*varying) - {STEP_INDEX}):
        raise NotShared(f"{others[0].name} chooses more than Pauli gates")
    if horizon * max(len(varying), 1) > _LONGEST:
        raise NotShared(_TOO_MANY)
    found = evaluate(varying, {STEP_INDEX: np.arange(float(horizon))})
    table = np.array([np.broadcast_to(each, horizon) for each in (0, *found)]).T
    if np.isnan(table).any():
        raise NotShared("an index leaves its list")
    programs, program_in = np.unique(table.astype(int), axis=0, return_inverse=True)
    if len(programs) * len(taken) * _OF_AN_INSTRUCTION > _MOST_WORK:
        raise NotShared(_TOO_MANY)
    choices: list[dict[Instruction, int]] = []
    for program in programs.tolist():
        value = dict(zip(varying, program[1:], strict=True))
        choices.append(
            {e: value[v] if isinstance(v, Deferred) else int(v) for e, v in taken.items()}
        )
    return choices, program_in.ravel()


class _Runner:
    def __init__(self) -> None:
        self.work = 0

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > _MOST_WORK:
            raise NotShared(_TOO_MANY)

    def through(
        self,
        tableau: SymbolicTableau,
        segment: Segment,
        flips: Flips,
        choices: dict[Instruction, int],
    ) -> Variant:
        """It leaves `tableau` as the segment does, less its signs."""
        size = len(tableau.rows)
        if 1 + size + flips.size + sum(isinstance(e, Reading) for e in segment) > _MOST_INPUTS:
            raise NotShared("a step draws too many bits to plan their effects ahead")
        self.spend(_OF_AN_INSTRUCTION * len(segment) + size)
        tableau.unknowns = [2 << row for row in range(size)]
        read: list[tuple[int, bool, bool]] = []
        for each in segment:
            if isinstance(each, Flip):
                for bit, pauli in flips.effects.get(each, ()):
                    tableau.flip(pauli, 2 << size + bit)
            elif choices[each] < 0:
                read += [(0, False, False)] if isinstance(each, Reading) else []
            elif isinstance(each, Gate):
                tableau.apply(each.options.listed[choices[each]])
            else:
                coin = 2 << size + flips.size + len(read)
                is_low, is_random = tableau.measure(each.options.listed[choices[each]], coin, _ONE)
                tableau.flip(each.correction, is_low)
                read.append((is_low, is_random, True))
                self.spend(size if is_random else 0)
        signs = [u ^ row.phase >> 1 for row, u in zip(tableau.rows, tableau.unknowns, strict=True)]
        tableau.rows = list(_unsigned(tableau.rows))
        outcomes, are_random, are_due = (tuple(each[k] for each in read) for k in range(3))
        return Variant((*outcomes, *signs), are_random, are_due)  # type: ignore[arg-type]


def _unsigned(rows: Sequence[Pauli]) -> Shape:
    return tuple(Pauli(x, z, phase & 1) for x, z, phase in rows)
