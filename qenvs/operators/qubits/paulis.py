"""Products of Pauli operators as bits, and sums of them. Bit q belongs to the q-th qubit."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from qenvs.expressions.deferred import Deferred, Scalar
from qenvs.support import limits

Word = tuple[int, int]  # a Hermitian product: where it has X or Y, and where Z or Y
Terms = Mapping[Word, Scalar]  # a coefficient for each
IDENTITY: Word = (0, 0)
POWERS_OF_I = (1, 1j, -1, -1j)
_RESIDUE = 1e-14  # of the largest number that went into a coefficient


class Pauli(NamedTuple):
    """i^phase X^x Z^z."""

    x: int
    z: int
    phase: int = 0

    @staticmethod
    def of(word: Word, is_negative: bool = False) -> "Pauli":
        return Pauli(*word, ((word[0] & word[1]).bit_count() + 2 * is_negative) % 4)

    def times(self, other: "Pauli") -> "Pauli":
        phase = self.phase + other.phase + 2 * (self.z & other.x).bit_count()
        return Pauli(self.x ^ other.x, self.z ^ other.z, phase % 4)

    @property
    def rows(self) -> tuple[int, ...]:
        """Its factors as rows of a tableau, which has X of qubit q at 2 q and then its Z."""
        return tuple(sorted([*(2 * q for q in ones(self.x)), *(2 * q + 1 for q in ones(self.z))]))

    @property
    def flipped_rows(self) -> list[int]:
        """The rows that it anticommutes with."""
        return [row ^ 1 for row in self.rows]


def generator(row: int) -> Pauli:
    """The X or the Z that this row of a tableau stands for."""
    return Pauli(0, 1 << row // 2) if row % 2 else Pauli(1 << row // 2, 0)


def anticommute(first: Word | Pauli, second: Word | Pauli) -> bool:
    return bool(((first[0] & second[1]) ^ (first[1] & second[0])).bit_count() % 2)


def ones(bits: int) -> Iterator[int]:
    """The places of the bits that are set, rising."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def spread(bits: int, places: Sequence[int]) -> int:
    """With bit k moved to `places[k]`."""
    return sum(1 << places[k] for k in ones(bits))


def support(words: Iterable[Word | Pauli]) -> int:
    """The qubits that any of them acts on."""
    found = 0
    for word in words:
        found |= word[0] | word[1]
    return found


def times(first: Word, second: Word) -> tuple[Word, complex]:
    """Their product, as a word and a power of i."""
    (x, z), (u, v) = first, second
    ys = (x & z).bit_count() + (u & v).bit_count() - ((x ^ u) & (z ^ v)).bit_count()
    return (x ^ u, z ^ v), POWERS_OF_I[(ys + 2 * (z & u).bit_count()) % 4]


def added(left: Terms, right: Terms) -> Terms:
    total = dict(left)
    for word, weight in right.items():
        total[word] = summed = total.get(word, 0) + weight
        if not isinstance(summed, Deferred) and abs(summed) <= _RESIDUE * _size(weight):
            del total[word]
    limits.refuse_above(len(total), limits.PAULI_TERMS, "This sum has {} Pauli products")
    return total


def multiplied(left: Terms, right: Terms) -> Terms:
    pairs = len(left) * len(right)
    limits.refuse_above(pairs, limits.PAULI_TERMS, "This multiplies out to {} Pauli products")
    total: dict[Word, Scalar] = {}
    for first, a in left.items():
        for second, b in right.items():
            word, phase = times(first, second)
            total[word] = total.get(word, 0) + phase * a * b
    return without_residue(total, _RESIDUE if pairs > 1 else 0)


def without_residue(terms: Terms, share: float) -> Terms:
    """Less the known coefficients of at most this share of the largest."""
    floor = share * max(map(_size, terms.values()), default=0)
    # Not a comparison that NaN would fail: the rules have to see it.
    return {w: c for w, c in terms.items() if isinstance(c, Deferred) or not abs(c) <= floor}


def _size(coefficient: Scalar) -> float:
    is_known = not isinstance(coefficient, Deferred) and abs(coefficient) < float("inf")
    return abs(coefficient) if is_known else 0.0  # type: ignore[arg-type]
