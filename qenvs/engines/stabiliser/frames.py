"""The engine for episodes that share a tableau. Each keeps only its signs: a Pauli frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.circuit import Circuit
from qenvs.definition.instructions import Flip, Instruction, Reading
from qenvs.definition.stages import STEP_INDEX
from qenvs.engines.base import Evolved, Segment
from qenvs.engines.stabiliser.chance import Flips, Rescale
from qenvs.engines.stabiliser.engine import Advanced, Stabiliser
from qenvs.engines.stabiliser.parities import Parities
from qenvs.engines.stabiliser.shared_run import Variant, shared_run, with_flips
from qenvs.engines.stabiliser.storage import Kept, StabiliserStorage
from qenvs.engines.stabiliser.tableaux import Rows, packed
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import constant
from qenvs.operators.qubits.paulis import ones
from qenvs.operators.qubits.tableau import SymbolicTableau


class Frame(NamedTuple):
    signs: Array  # for each row, whether it is negated
    shape: Array  # the place of its tableau among the shared ones


@dataclass(frozen=True)
class _Storage(StabiliserStorage[Frame]):
    count: int  # of the shared tableaux
    shared: tuple[bytes, ...] = field(repr=False)  # their X bits, Z bits and phases

    @property
    def stored_numbers(self) -> int:
        return 2 * self.qubits

    def tableau(self, bits: Frame) -> Rows:
        shape = (self.count, 2 * self.qubits + 1, -1)
        tables = (np.frombuffer(part, np.uint32).reshape(shape) for part in self.shared)
        own = Rows(*(_entry(table, bits.shape) for table in tables))
        return own._replace(
            phase=own.phase[:, 0] + 2 * jnp.pad(bits.signs, (0, 1)).astype(jnp.uint32)
        )


class Frames(Stabiliser[Frame]):
    """Raises `NotShared` unless the episodes can differ only by Pauli products."""

    def __init__(self, circuit: Circuit, start: SymbolicTableau, rescaled: Rescale) -> None:
        super().__init__(circuit, rescaled)
        segments = [
            (own, Flips([each for each in own if isinstance(each, Flip)], rescaled))
            for own in map(with_flips, circuit.segments)
        ]
        run = shared_run(circuit, start, segments)
        parts = zip(*(packed(shape, self.qubits) for shape in run.shapes), strict=True)
        shared = tuple(np.array(part, np.uint32).tobytes() for part in parts)
        self.storage = _Storage(self.qubits, len(run.shapes), shared)
        self.signs, self.shape_after = np.array([r.phase > 1 for r in start.rows]), run.shape_after
        self.segments = [
            self._segment(*segment, variants, variant_in)
            for segment, variants, variant_in in zip(
                segments, run.variants, run.variant_in, strict=True
            )
        ]

    def prepare(self, bindings: Bindings, key: Array) -> Evolved[Kept[Frame]]:
        return Evolved(Kept(Frame(jnp.asarray(self.signs), jnp.zeros((), jnp.int32)), constant(0)))

    def _kind(self) -> str:
        return "a Pauli frame on a shared stabiliser tableau, since only Pauli gates are chosen"

    def _segment(
        self,
        instructions: Sequence[Instruction],
        flips: Flips,
        variants: Sequence[Variant],
        variant_in: np.ndarray,
    ) -> Segment[Kept[Frame]]:
        readings = [each for each in instructions if isinstance(each, Reading)]
        is_random = np.array([each.is_random for each in variants], bool)
        is_due = np.array([each.is_due for each in variants], bool)
        tossed = len(readings) if is_random.any() else 0
        lists = [[list(ones(mask)) for mask in each.outputs] for each in variants]
        parities = Parities(lists, 1 + 2 * self.qubits + flips.size + tossed)

        def advance(x: Frame, bindings: Bindings, bits: Array, coins: Array) -> Advanced[Frame]:
            step = bindings[STEP_INDEX].astype(jnp.int32)
            variant = _entry(variant_in, step)
            inputs = [jnp.ones(1, bool), x.signs, bits, *([coins] if tossed else [])]
            is_low, signs = jnp.split(parities(jnp.concatenate(inputs), variant), [len(readings)])
            after = Frame(signs, _entry(self.shape_after, step))
            return Advanced(after, is_low, _entry(is_random, variant), _entry(is_due, variant))

        return self.segment(instructions[0].place, readings, flips, advance)


def _entry(table: np.ndarray, place: Array) -> Array:
    """If all are the same it is a constant, which the episodes of a batch then share."""
    return jnp.asarray(table[0]) if (table == table[0]).all() else jnp.asarray(table)[place]
