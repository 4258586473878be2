"""The engine for any stabiliser circuit: each episode keeps a whole tableau."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.circuit import Circuit
from qenvs.definition.instructions import NOTHING, Flip, Gate, Instruction, Reading
from qenvs.engines.base import Evolved, Segment
from qenvs.engines.stabiliser.chance import Flips, Numbers, Rescale
from qenvs.engines.stabiliser.engine import Advance, Advanced, Stabiliser
from qenvs.engines.stabiliser.parities import Parities
from qenvs.engines.stabiliser.storage import Kept, StabiliserStorage
from qenvs.engines.stabiliser.tableaux import WORD, Products, Rows, measured, packed
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import constant
from qenvs.operators.qubits.paulis import Pauli
from qenvs.operators.qubits.tableau import SymbolicTableau
from qenvs.support import limits

_SMALL_GATE = 64  # factors in all its changes; a gate on four qubits has at most so many
_MOST_LOOPS = 16  # of a segment, if large gates get loops of their own


@dataclass(frozen=True)
class _Storage(StabiliserStorage[Rows]):
    @property
    def stored_numbers(self) -> int:
        return (2 * self.qubits + 1) * (2 * -(-self.qubits // WORD) + 1)

    def tableau(self, bits: Rows) -> Rows:
        return bits


class OwnTableaux(Stabiliser[Rows]):
    """`cause` says why its episodes share no tableau."""

    def __init__(self, circuit: Circuit, start: SymbolicTableau, rescaled: Rescale, cause: str):
        super().__init__(circuit, rescaled)
        self.storage, self.cause = _Storage(self.qubits), cause
        self.start, self.identity = packed(start.rows, self.qubits), 2 * self.qubits
        self.segments = [self._segment(own) for own in circuit.segments]

    def prepare(self, bindings: Bindings, key: Array) -> Evolved[Kept[Rows]]:
        return Evolved(Kept(Rows(*map(jnp.asarray, self.start)), constant(0)))

    def _kind(self) -> str:
        return f"a stabiliser tableau for each episode, since {self.cause}"

    def _segment(self, instructions: Sequence[Instruction]) -> Segment[Kept[Rows]]:
        flips = Flips([each for each in instructions if isinstance(each, Flip)], self.rescaled)
        runs = [list(run) for _, run in itertools.groupby(instructions, _kind_and_size)]
        if len(runs) > _MOST_LOOPS:
            runs = [list(run) for _, run in itertools.groupby(instructions, type)]
        what = "This step changes {} times between gates, channels and measurements"
        limits.refuse_above(len(runs), limits.COMPILED_STAGES, what)
        loops: list[Advance[Rows]] = []
        readings: list[Reading] = []
        for run in runs:
            if gates := [each for each in run if isinstance(each, Gate)]:
                loops.append(self._gates(gates))
            elif own := [each for each in run if isinstance(each, Reading)]:
                loops.append(self._readings(own, len(readings)))
                readings += own
            elif effects := [
                e for each in run if isinstance(each, Flip) for e in flips.effects[each]
            ]:
                loops.append(self._flips(effects, flips.size))

        def advance(x: Rows, bindings: Bindings, bits: Array, coins: Array) -> Advanced[Rows]:
            found = [_unread(x)]
            for loop in loops:
                found.append(loop(found[-1].bits, bindings, bits, coins))
            _, is_low, is_random, is_due, faults = zip(*found, strict=True)
            read = jnp.concatenate(is_low), jnp.concatenate(is_random), jnp.concatenate(is_due)
            return Advanced(found[-1].bits, *read, sum(faults))

        return self.segment(instructions[0].place, readings, flips, advance)

    def _gates(self, gates: Sequence[Gate]) -> Advance[Rows]:
        options, chosen = self._listed(gates, ())
        most = max(1, *map(len, options))
        nothing = (self.identity, (), 0)
        changes = [change for gate in options for change in (*gate, *[nothing] * most)[:most]]
        targets = np.array([row for row, _, _ in changes], np.int32).reshape(-1, most)
        flat = Products.listing([change[1:] for change in changes], self.identity)
        products = Products(*(part.reshape(-1, most, *part.shape[1:]) for part in flat))

        def apply(rows: Rows, option: Array) -> tuple[Rows, None]:
            changed, made = jnp.asarray(targets)[option], products.at(option).of(rows)
            pairs = zip(rows, made, strict=True)
            return Rows(*(a.at[changed].set(b, mode="promise_in_bounds") for a, b in pairs)), None

        def loop(x: Rows, bindings: Bindings, *_: Array) -> Advanced[Rows]:
            places, fault = chosen(bindings)
            rows = apply(x, places[0]) if len(gates) == 1 else jax.lax.scan(apply, x, places)
            return _unread(rows[0])._replace(fault=fault)

        return loop

    def _flips(self, effects: Sequence[tuple[int, Pauli]], inputs: int) -> Advance[Rows]:
        by_row: list[list[int]] = [[] for _ in range(self.identity + 1)]
        for bit, pauli in effects:
            for row in pauli.flipped_rows:
                by_row[row].append(bit)
        parities = Parities([by_row], inputs)

        def loop(x: Rows, bindings: Bindings, bits: Array, _: Array) -> Advanced[Rows]:
            phase = x.phase + 2 * parities(bits).astype(jnp.uint32)
            return _unread(x._replace(phase=phase))

        return loop

    def _readings(self, readings: Sequence[Reading], first: int) -> Advance[Rows]:
        options, chosen = self._listed(readings, NOTHING)
        products = Products.of_paulis(options, self.identity)
        # The correction of a reset is one X or one Z, and so flips one row.
        corrected = np.array(
            [[*each.correction.flipped_rows, -1][0] for each in readings], np.int32
        )
        when = Numbers([[each.when] for each in readings], self.rescaled)

        def measure(
            rows: Rows, own: tuple[Array, Array, Array]
        ) -> tuple[Rows, tuple[Array, Array]]:
            option, coin, row = own
            image = products.at(option).of(rows)
            rows, is_low = measured(rows, image, coin)
            flips = is_low & (jnp.arange(len(rows.phase)) == row)
            rows = rows._replace(phase=rows.phase + 2 * flips.astype(jnp.uint32))
            return rows, (is_low, image.is_random)

        def loop(x: Rows, bindings: Bindings, _: Array, coins: Array) -> Advanced[Rows]:
            places, fault = chosen(bindings)
            own = (places, coins[first : first + len(readings)], jnp.asarray(corrected))

            def in_turn() -> tuple[Rows, tuple[Array, Array]]:
                return jax.lax.scan(measure, x, own)

            if (corrected >= 0).any():
                rows, read = in_turn()
            else:  # outcomes that are certain change nothing, so they can be read at once
                images = products.at(places).of(x)
                certain = (x, (images.is_negative, images.is_random))
                is_needed = eqxi.unvmap_any(images.is_random.any())
                rows, read = jax.lax.cond(is_needed, in_turn, lambda: certain)
            is_due = jnp.broadcast_to(when(bindings)[0] != 0, len(readings))
            return Advanced(rows, *read, is_due, fault)

        return loop

    def _listed(
        self, run: Sequence[Gate] | Sequence[Reading], nothing: tuple
    ) -> tuple[list, Callable[[Bindings], tuple[Array, Array]]]:
        """All their options, after `nothing`; and a function that gives each one's place there."""
        options, starts, start_of = [nothing], [], dict[tuple, int]()
        for each in run:
            starts.append(start_of.setdefault(each.options.listed, len(options)))
            options += each.options.listed if starts[-1] == len(options) else ()
        when = Numbers([[each.when] for each in run], self.rescaled)
        index = Numbers([[each.options.chosen] for each in run], self.rescaled)

        def chosen(bindings: Bindings) -> tuple[Array, Array]:
            is_due, own = when(bindings)[0] != 0, jax.lax.stop_gradient(index(bindings)[0])
            is_lost = is_due & jnp.isnan(own)
            places = np.array(starts, np.int32) + own.astype(jnp.int32)
            fault = jnp.where(is_lost.any(), jnp.nan, constant(0))
            return jnp.where(is_due & ~is_lost, places, 0), fault

        return options, chosen


def _kind_and_size(instruction: Instruction) -> tuple[type, bool]:
    gates = instruction.options.listed if isinstance(instruction, Gate) else ()
    sizes = (len(gate) * max(len(c.factors) for c in gate) for gate in gates if gate)
    return type(instruction), max(sizes, default=0) > _SMALL_GATE


def _unread(x: Rows) -> Advanced[Rows]:
    return Advanced(x, none := jnp.zeros(0, bool), none, none)
