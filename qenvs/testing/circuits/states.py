"""Reading the state of a stabiliser engine in NumPy.

The state is U|0...0⟩. Row 2 q of its tableau is U† X U for the qubit q, and the next row U† Z U.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from qenvs.engines.stabiliser.tableaux import Rows
from qenvs.envs.base import Packed
from qenvs.testing.budget import compiled
from qenvs.testing.circuits.tableau import Episodes, Word
from qenvs.testing.circuits.walk import episodes_of
from qenvs.testing.pytrees import with_fields
from qenvs.testing.task_under_test import TaskUnderTest


def rows_of(stored: Any) -> Rows:
    return stored.layout.tableau(stored.values.bits)


def tableaux(tested: TaskUnderTest, stored: Packed) -> Rows:
    """Of a batch of states."""
    return tested.once("tableaux", lambda: compiled(jax.vmap(rows_of)))(stored)


def means(rows: Rows, words: Sequence[Word]) -> np.ndarray:
    """−1, 0 or 1 for each of `words`, on the last axis."""
    found = []
    for x, z in words:
        factors = np.flatnonzero(np.stack([_bits(own, x | z) for own in (x, z)], axis=1))
        xs, zs = (np.asarray(part)[..., factors, :] for part in (rows.x, rows.z))
        earlier = np.bitwise_xor.accumulate(zs, axis=-2) ^ zs
        phase = np.asarray(rows.phase)[..., factors].sum(axis=-1, dtype=int) + (x & z).bit_count()
        phase += 2 * np.bitwise_count(earlier & xs).sum(axis=(-1, -2), dtype=int)
        found.append(np.where(np.bitwise_xor.reduce(xs, -2).any(axis=-1), 0, 1 - (phase & 2)))
    return np.stack(found, axis=-1).astype(np.int8)


def stabilisers(rows: Rows) -> list[tuple[Word, Episodes]]:
    """U Z U† for each qubit. It anticommutes with a Pauli whose row has an X there."""
    words = [(episodes_of(own[1::2]), episodes_of(own[::2])) for own in unpacked(rows.x).T]
    return [(word, -int(mean < 0)) for word, mean in zip(words, means(rows, words), strict=True)]


def unpacked(part: Any) -> np.ndarray:
    """The X or the Z bits of one tableau, with a column for each qubit."""
    octets = np.ascontiguousarray(part[:-1], "<u4").view(np.uint8)
    return np.unpackbits(octets, axis=1, count=len(octets) // 2, bitorder="little")


def scrambled(stored: Packed, random: np.random.Generator) -> Packed:
    """A batch of states, each after a random Pauli product."""
    kept: Any = stored.values
    if isinstance(bits := kept.bits, Rows):
        turns = random.integers(0, 2, bits.phase.shape, np.uint32)
        turns[..., -1] = 0
        bits = bits._replace(phase=bits.phase + 2 * turns)
    else:
        bits = bits._replace(signs=random.integers(0, 2, bits.signs.shape).astype(bits.signs.dtype))
    return with_fields(stored, values=kept._replace(bits=bits))


def _bits(number: int, longest: int) -> np.ndarray:
    octets = np.frombuffer(number.to_bytes(longest.bit_length() // 8 + 1, "little"), np.uint8)
    return np.unpackbits(octets, bitorder="little")
