"""Stabiliser states as Aaronson and Gottesman (2004) keep them, in Python's integers.

Episodes that differ only in signs share a tableau. A set of episodes has a bit for each.
"""

import copy
import functools
from collections.abc import Sequence

Word = tuple[int, int]  # a Hermitian Pauli product: where it has X or Y, and where Z or Y
Sum = tuple[tuple[Word, complex], ...]
Episodes = int
EVERY: Episodes = -1
_TOLERANCE = 1e-9


class NotClifford(ValueError):
    pass


class Tableau:
    """The state with these `stabilisers`, each with the episodes in which it is −1."""

    def __init__(self, stabilisers: Sequence[tuple[Word, Episodes]]) -> None:
        self.stabilisers = [(0, 1 << q) for q in range(len(stabilisers))]
        self.destabilisers = [(1 << q, 0) for q in range(len(stabilisers))]
        self.signs, self.episodes, taken = [0] * len(stabilisers), EVERY, set[int]()
        for word, sign in stabilisers:
            if others := clashing(self.stabilisers, word):
                self.measure(word, sign)
                taken.add(others[0])
                continue
            factors = set(clashing(self.destabilisers, word))
            taken.add(pivot := min(factors - taken))
            for k in factors - {pivot}:
                self.destabilisers[k] = times(self.destabilisers[k], self.destabilisers[pivot])[0]
            self.stabilisers[pivot], self.signs[pivot] = word, sign

    def only(self, episodes: Episodes) -> "Tableau":
        """A copy for those of its episodes."""
        made = copy.copy(self)
        made.stabilisers, made.destabilisers = [*self.stabilisers], [*self.destabilisers]
        made.signs, made.episodes = [*self.signs], self.episodes & episodes
        return made

    def sign(self, word: Word) -> Episodes | None:
        """Where it is −1; None if it has no definite value."""
        if clashing(self.stabilisers, word):
            return None
        product, sign = (0, 0), 0
        for k in clashing(self.destabilisers, word):
            product, phase = times(product, self.stabilisers[k])
            sign ^= self.signs[k] ^ -(phase == -1)
        return sign

    def mean(self, word: Word) -> int:
        """In the first episode."""
        return 0 if (sign := self.sign(word)) is None else 1 - 2 * (sign & 1)

    def flip(self, word: Word, episodes: Episodes) -> None:
        for k in clashing(self.stabilisers, word):
            self.signs[k] ^= episodes

    def apply(self, gate: Sum) -> None:
        qubits = _support(gate)
        for rows in (self.stabilisers, self.destabilisers):
            for k, (x, z) in enumerate(rows):
                if (x | z) & qubits:
                    factor, weight = _factor(gate, (x & qubits, z & qubits))
                    rows[k], phase = times((x, z), factor)
                    if rows is self.stabilisers and (phase * weight).real < 0:
                        self.signs[k] ^= EVERY

    def measure(self, word: Word, coins: Episodes) -> tuple[Episodes, bool]:
        """Where it reads −1, and whether the `coins` decided that."""
        if (sign := self.sign(word)) is not None:
            return sign, False
        pivot, *others = clashing(self.stabilisers, word)
        old = self.stabilisers[pivot]
        for k in others:
            self.stabilisers[k], phase = times(self.stabilisers[k], old)
            self.signs[k] ^= self.signs[pivot] ^ -(phase == -1)
        for k in clashing(self.destabilisers, word):
            self.destabilisers[k] = times(self.destabilisers[k], old)[0]
        self.destabilisers[pivot], self.stabilisers[pivot], self.signs[pivot] = old, word, coins
        return coins, True


def times(first: Word, second: Word) -> tuple[Word, complex]:
    """XY, YZ and ZX each give a factor i, and their reverses −i."""
    (a, b), (c, d) = first, second
    forward = a & ~b & c & d | a & b & ~c & d | ~a & b & c & ~d
    backward = (a & d ^ b & c) & ~forward
    return (a ^ c, b ^ d), (1, 1j, -1, -1j)[(forward.bit_count() - backward.bit_count()) % 4]


@functools.lru_cache(maxsize=16_384)
def clifford(gate: Sum) -> Sum:
    """The same gate. Raises `NotClifford` if it is none."""
    qubits = _support(gate)
    for bit in (1 << q for q in range(qubits.bit_length()) if qubits >> q & 1):
        _factor(gate, (bit, 0))
        _factor(gate, (0, bit))
    return gate


@functools.lru_cache(maxsize=65_536)
def _factor(gate: Sum, word: Word) -> tuple[Word, complex]:
    """Q and its phase, where U P U† = P Q. So Q U = P U P, which is U with some terms negated."""
    negated = {w: -c if clashing([w], word) else c for w, c in gate}
    first, size = gate[0]
    for other, weight in negated.items():
        factor = times(other, first)[0]
        phase = weight / (size * times(factor, first)[1])
        moved = ((*times(factor, w), c) for w, c in gate)
        errors = (abs(phase * i * c - negated.get(w, 0)) for w, i, c in moved)
        if abs(phase**4 - 1) <= _TOLERANCE and all(error <= _TOLERANCE for error in errors):
            return factor, phase
    raise NotClifford("A gate does not map Pauli products to Pauli products.")


def _support(gate: Sum) -> int:
    return functools.reduce(int.__or__, (x | z for (x, z), _ in gate))


def clashing(rows: Sequence[Word], word: Word) -> list[int]:
    """The places of those that anticommute with it."""
    x, z = word
    return [k for k, (u, v) in enumerate(rows) if (u & z ^ v & x).bit_count() & 1]
