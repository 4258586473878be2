"""From matrices and kets on a few qubits to Pauli products, and back.

In a matrix the first of its `sites` is the highest bit of an index.
"""

from collections.abc import Sequence

import numpy as np

from qenvs.operators.qubits.paulis import POWERS_OF_I, Pauli, Word, spread
from qenvs.operators.sites import Sites
from qenvs.operators.tensor import Sparse
from qenvs.support import limits

TOLERANCE = 1e-11  # within which a gate or a state counts as a Clifford one


def words_in(matrix: Sparse, sites: Sites) -> dict[Word, complex]:
    """The coefficients of the Pauli products that add up to `matrix`."""
    entries, size, places = matrix.tocoo(), matrix.shape[0], _places(sites)
    flips, labels = np.unique(entries.row ^ entries.col, return_inverse=True)
    what = "Taking this operator apart into Pauli products needs {} numbers"
    limits.refuse_above(len(flips) * size, limits.STATE_ENTRIES, what)
    table = np.zeros((len(flips), size), complex)
    np.add.at(table, (labels, entries.col), entries.data)
    for bit in range(len(sites)):  # the Walsh-Hadamard transform
        low, high = np.moveaxis(table.reshape(len(flips), size >> bit + 1, 2, 1 << bit), 2, 0)
        table = np.stack([low + high, low - high], axis=2).reshape(len(flips), size) / 2
    rows, columns = np.nonzero(~(abs(table) <= 1e-14 * abs(table).max(initial=0)))
    limits.refuse_above(len(rows), limits.PAULI_TERMS, "This sum has {} Pauli products")
    found = zip(flips[rows].tolist(), columns.tolist(), table[rows, columns].tolist(), strict=True)
    return {
        (spread(x, places), spread(z, places)): c * POWERS_OF_I[-(x & z).bit_count() % 4]
        for x, z, c in found
    }


def matrix_of(pauli: Pauli, sites: Sites) -> Sparse:
    x, z = (sum((b >> q & 1) << k for k, q in enumerate(_places(sites))) for b in pauli[:2])
    columns = np.arange(2 ** len(sites))
    entries = complex(POWERS_OF_I[pauli.phase]) * _signs(columns & z)
    return Sparse((entries, (columns ^ x, columns)), shape=(len(columns),) * 2)


def generators_of(ket: np.ndarray, sites: Sites) -> list[Pauli]:
    """Those of a stabiliser state. In a product state each is on one qubit."""
    ket = np.where(abs(ket) > TOLERANCE * abs(ket).max(), ket, 0)
    filled, places = np.flatnonzero(ket), _places(sites)
    # The filled states of such a ket are the first of them, flipped by any sum of these.
    first = int(filled[0])
    flips = [int(filled[1 << k]) ^ first for k in range(len(filled).bit_length() - 1)]
    leading = {1 << flip.bit_length() - 1: flip for flip in flips}
    found = []
    for bit in (1 << k for k in range(len(sites))):
        if x := leading.get(bit, 0):
            ratios = {b: ket[first ^ f ^ x] * ket[first ^ f].conj() for b, f in leading.items()}
            z = sum(
                b for b, r in ratios.items() if (r * ket[first] * ket[first ^ x].conj()).real < 0
            )
        else:
            z = bit + sum(b for b, flip in leading.items() if flip & bit)
        image = _signs(filled & z) * POWERS_OF_I[(x & z).bit_count() % 4] * ket[filled]
        is_negative = np.vdot(ket[filled ^ x], image).real < 0
        if not abs(image - (-1) ** is_negative * ket[filled ^ x]).max() <= TOLERANCE:
            raise ValueError("This is no stabiliser state.")
        found.append(Pauli.of((spread(x, places), spread(z, places)), bool(is_negative)))
    return found


def ket_of(generators: Sequence[Pauli], sites: Sites) -> np.ndarray:
    """The state on which each of them is +1. Its first amplitude that is not 0 is positive."""
    matrices = [matrix_of(each, sites) for each in generators]
    ket = np.zeros(2 ** len(sites), complex)
    ket[_a_filled_state(generators, sites)] = 1
    for matrix in matrices:  # whole numbers, so that zeros are exact
        ket = ket + matrix @ ket
    first = ket[np.flatnonzero(ket)[0]]
    return ket * (abs(first) / first) / np.linalg.norm(ket)


def _a_filled_state(generators: Sequence[Pauli], sites: Sites) -> int:
    """A basis state on which every product of them that has no X is +1."""
    by_leading_flip: dict[int, Pauli] = {}
    is_filled = np.ones(2 ** len(sites), bool)
    for each in generators:
        while each.x.bit_length() in by_leading_flip:
            each = each.times(by_leading_flip[each.x.bit_length()])
        if each.x:
            by_leading_flip[each.x.bit_length()] = each
        else:
            is_filled &= matrix_of(each, sites).diagonal().real > 0
    return int(is_filled.argmax())


def _places(sites: Sites) -> list[int]:
    return [site.position for site in reversed(sites)]


def _signs(bits: np.ndarray) -> np.ndarray:
    return 1.0 - 2 * (np.bitwise_count(bits) & 1)
