"""What a task asks for: a state, a gate or a charged battery."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from qenvs.operators import matrices
from qenvs.operators.scalars import Operand
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Tensor, describe
from qenvs.support import limits


@dataclass(frozen=True, eq=False)
class StateTarget:
    """A ket or density matrix, on the systems `of` if the rest is traced out."""

    state: Tensor
    of: Space | None = None
    quantities: ClassVar[tuple[str, ...]] = ("fidelity",)

    def placed(self, space: Space) -> Tensor:
        return (self.of or space).state(self.state)


@dataclass(frozen=True, eq=False)
class GateTarget:
    """A k × k unitary on k orthonormal kets."""

    gate: Tensor
    subspace: Sequence[Tensor] | None = None
    up_to: str | None = None
    quantities: ClassVar[tuple[str, ...]] = ("fidelity", "leakage")

    def unitary(self) -> Tensor:
        if not isinstance(self.gate, Tensor) or self.gate.kind != "operator":
            raise TypeError(f"A gate is a matrix such as gates.X, not {describe(self.gate)}.")
        limits.refuse_above(self.gate.size, limits.DENSE_DIMENSION, "The gate acts on {} states")
        return matrices.plain(self.gate)

    def refuse_too_large(self, space: Space) -> None:
        entries = self.unitary().size * space.size
        limits.refuse_above(entries, limits.OPERATOR_ENTRIES, "The gate's kets have {} entries")

    def kets(self, space: Space) -> list[Tensor]:
        """Those of the subspace."""
        size = self.unitary().size
        self.refuse_too_large(space)
        if self.subspace is None:
            if size > space.size:
                raise ValueError(
                    f"The gate is {size} × {size}, but the space has {space.size} states."
                )
            first = (sparse.eye_array(space.size, 1, k=-index) for index in range(size))
            return [Tensor.of(column, "ket", space.sites) for column in first]
        if not isinstance(self.subspace, list | tuple):
            raise TypeError(f"A subspace is a list of kets, not {describe(self.subspace)}.")
        kets = [space.state(ket) for ket in self.subspace]
        if any(ket.kind != "ket" for ket in kets):
            raise TypeError("A subspace is a list of kets, but this one holds an operator.")
        if len(kets) != size:
            raise ValueError(
                f"The gate is {size} × {size}, so it needs {size} kets, not {len(kets)}."
            )
        return kets

    def basis(self, space: Space) -> np.ndarray:
        """The same as columns, if they are constant."""
        return sparse.hstack([ket.matrix for ket in self.kets(space)]).toarray()


@dataclass(frozen=True, eq=False)
class BatteryTarget:
    """The stored-energy operator, and the systems that make up the battery."""

    operator: Operand
    of: Space | None = None
    reduce: Callable[..., tuple[Any, Any]] | None = None  # a hand-written `battery_reduced`
    quantities: ClassVar[tuple[str, ...]] = ("energy", "ergotropy", "power", "purity")

    def placed(self, space: Space) -> Tensor:
        """The operator on the battery's systems alone."""
        own = matrices.trimmed(space.local_operator(self.operator))
        return own.on(self.of.sites) if self.of else own


@dataclass(frozen=True)
class NoTarget:
    """The reward reads observables and outcomes alone."""

    quantities: ClassVar[tuple[str, ...]] = ()


Target = StateTarget | GateTarget | BatteryTarget | NoTarget
TARGETS: dict[str, type[Target]] = {
    "state": StateTarget,
    "gate": GateTarget,
    "battery": BatteryTarget,
}
