"""A stabiliser state whose signs may be unknown, for planning (Fang and Ying, 2024).

The state is U|0...0⟩, and row 2 q holds U† X U for qubit q and the next row U† Z U. So a Pauli
product has a definite value if the product of its rows has no X (Gidney, 2021).
"""

from collections.abc import Iterable, Sequence

from qenvs.operators.qubits.cliffords import Clifford
from qenvs.operators.qubits.paulis import Pauli, generator


class SymbolicTableau:
    """A row is negated by the parity of some unknown bits. `unknowns` has a mask of those."""

    def __init__(self, rows: Iterable[Pauli]) -> None:
        self.rows = list(rows)
        self.unknowns = [0] * len(self.rows)

    @staticmethod
    def stabilized_by(generators: Sequence[Pauli], qubits: int) -> "SymbolicTableau":
        """Raises unless they commute and are independent."""
        tableau, taken = SymbolicTableau(map(generator, range(2 * qubits))), 0
        owners: dict[int, int] = {}  # by the bit of a qubit, the generator that has become its Z
        for number, each in enumerate(generators):
            image = tableau.product(each.rows, each.phase)[0]
            if clash := image.x & taken:
                raise ValueError(
                    f"The products at the places {owners[clash & -clash]} and {number} of this "
                    "list anticommute, so no state has a value for both."
                )
            if not (free := image.x or image.z & ~taken):
                raise ValueError(
                    f"The product at the place {number} of this list is, up to its sign, a product "
                    "of earlier ones. They must be independent."
                )
            pivot = free & -free
            if image.x:
                tableau._turn(image.times(Pauli(0, pivot)), 0)
            elif image != (0, pivot, 0):
                tableau._isolate(image, pivot)
            owners[pivot], taken = number, taken | pivot
        return tableau

    def product(self, rows: Iterable[int], phase: int) -> tuple[Pauli, int]:
        """i^phase times these rows, and its unknowns."""
        total, unknowns = Pauli(0, 0, phase), 0
        for row in rows:
            total, unknowns = total.times(self.rows[row]), unknowns ^ self.unknowns[row]
        return total, unknowns

    def apply(self, gate: Clifford) -> None:
        made = [self.product(change.factors, change.phase) for change in gate]
        for change, (row, unknowns) in zip(gate, made, strict=True):
            self.rows[change.row], self.unknowns[change.row] = row, unknowns

    def flip(self, pauli: Pauli, condition: int) -> None:
        """Apply `pauli` if the parity of the unknowns in `condition` is odd."""
        for row in pauli.flipped_rows:
            self.unknowns[row] ^= condition

    def measure(self, pauli: Pauli, coin: int, one: int) -> tuple[int, bool]:
        """The unknowns whose parity says that it reads −1, and whether `coin` decided that.

        The unknown `one` is always set.
        """
        image, unknowns = self.product(pauli.rows, pauli.phase)
        if not image.x:
            return unknowns ^ (one if image.phase else 0), False
        self._turn(image.times(Pauli(0, image.x & -image.x)), unknowns ^ coin)
        return coin, True

    def _turn(self, axis: Pauli, unknowns: int) -> None:
        """Put (1 + axis) / √2 before U. The square of `axis` is −1."""
        x, z, _ = axis
        for k, row in enumerate(self.rows):
            if (row.x & z ^ row.z & x).bit_count() & 1:
                self.rows[k] = row.times(axis)
                self.unknowns[k] ^= unknowns

    def _isolate(self, image: Pauli, pivot: int) -> None:
        """Put CNOTs and an X before U, which make `image`, a product of Z, the pivot's Z."""
        others = image.z ^ pivot
        for k, (x, z, phase) in enumerate(self.rows):
            x ^= pivot if (x & others).bit_count() & 1 else 0
            self.rows[k] = (
                Pauli(x, z ^ others, phase ^ image.phase) if z & pivot else Pauli(x, z, phase)
            )
