"""The outcomes of Pauli sums, found without a matrix on the qubits that they act on."""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qenvs.measurement.outcomes import Basis
from qenvs.operators.qubits.decomposition import words_in
from qenvs.operators.qubits.forms import PauliSum
from qenvs.operators.qubits.paulis import IDENTITY, Pauli, Word, anticommute, generator
from qenvs.operators.sites import Site
from qenvs.operators.tensor import Sparse
from qenvs.support import limits

Weights = Mapping[Word, float]  # a Hermitian operator
_Signed = dict[Word, tuple[Word, int]]
_CLOSE = 1e-12  # of an operator's norm: eigenvalues that are one outcome


class Outcomes(NamedTuple):
    """Of commuting observables. `eigenvalues` and `readings` are as in a `Basis`."""

    eigenvalues: tuple[np.ndarray, ...]
    readings: np.ndarray
    projectors: Sequence[Weights]


def independent(words: Iterable[Word]) -> list[Word]:
    """The first that are no products of earlier ones."""
    by_leading_bit: dict[int, int] = {}
    found = []
    for word in words:
        bits = word[0] << limits.CIRCUIT_QUBITS | word[1]
        while bits.bit_length() in by_leading_bit:
            bits ^= by_leading_bit[bits.bit_length()]
        if bits:
            by_leading_bit[bits.bit_length()] = bits
            found.append(word)
    return found


def all_commute(words: Iterable[Word]) -> bool:
    return not any(itertools.starmap(anticommute, itertools.combinations(words, 2)))


def outcomes_of(sums: Sequence[Weights], generators: Sequence[Word]) -> Outcomes:
    """Diagonalises them on a few virtual qubits, whose X and Z multiply like `generators`."""
    to_virtual = _to_virtual(generators)
    to_real = {virtual: (word, sign) for word, (virtual, sign) in to_virtual.items()}
    virtual = tuple(tuple(_translated(each, to_virtual).items()) for each in sums)
    found = _diagonalised(virtual, max(1, len(generators)))
    return found._replace(projectors=[_translated(each, to_real) for each in found.projectors])


def signed_sums(weights: Weights, most: int) -> np.ndarray:
    """The distinct eigenvalues of independent, commuting products; it stops at more than `most`."""
    values = np.array([weights.get(IDENTITY, 0.0)])
    close = _CLOSE * sum(map(abs, weights.values()))
    for word, weight in weights.items():
        if word != IDENTITY and len(values) <= most:
            values = np.sort(np.concatenate([values - weight, values + weight]))
            values = values[np.diff(values, prepend=-np.inf) > close]
    return values


def _to_virtual(generators: Sequence[Word]) -> _Signed:
    """Every product of them, by the symplectic Gram-Schmidt process."""
    left, products, qubit = list(generators), [(Pauli(0, 0), Pauli(0, 0))], 0
    while left:
        z = left.pop(0)
        images = {z: generator(2 * qubit + 1)}
        if x := next((word for word in left if anticommute(word, z)), None):
            left.remove(x)
            left = [_times(word, z) if anticommute(word, x) else word for word in left]
            left = [_times(word, x) if anticommute(word, z) else word for word in left]
            images[x] = generator(2 * qubit)
        for word, image in images.items():
            products += [(a.times(Pauli.of(word)), b.times(image)) for a, b in products]
        qubit += 1
    return {(a.x, a.z): ((b.x, b.z), 1 if _turns(a) == _turns(b) else -1) for a, b in products}


def _times(first: Word, second: Word) -> Word:
    return first[0] ^ second[0], first[1] ^ second[1]


def _turns(pauli: Pauli) -> int:
    """The power of i by which it differs from its Hermitian word."""
    return (pauli.phase - (pauli.x & pauli.z).bit_count()) % 4


def _translated(weights: Weights, table: _Signed) -> dict[Word, float]:
    """A product outside the table can only be rounding."""
    return {table[w][0]: table[w][1] * c for w, c in weights.items() if w in table}


@functools.lru_cache(maxsize=16)  # the checks of a code are all the same virtual operator
def _diagonalised(sums: tuple[tuple[tuple[Word, float], ...], ...], generators: int) -> Outcomes:
    sites = tuple(Site(k, f"virtual[{k}]", 2) for k in range(generators))
    bases = (Basis.of(PauliSum.of_words(dict(each), sites).with_matrix()) for each in sums)
    basis = functools.reduce(Basis.together_with, bases)
    what = "Its eigenspaces take {} Pauli products"
    limits.refuse_above(len(basis.readings) << generators, limits.PROJECTOR_TERMS, what)
    projectors = []
    for outcome in range(len(basis.readings)):
        own = basis.vectors.matrix[:, np.flatnonzero(basis.outcomes == outcome)]
        words = words_in(Sparse(own @ own.conj().T), basis.vectors.sites)
        projectors.append({word: c.real for word, c in words.items()})
    return Outcomes(basis.eigenvalues, basis.readings, projectors)
