"""A ket or a unitary that is drawn anew for each episode."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qenvs.algebra.deferred import Deferred, Symbol, node, symbol
from qenvs.algebra.evaluation import Backend


@dataclass(frozen=True)
class DrawnArray:
    """It has orthonormal columns. An episode binds its symbol to the array.

    Rules are tried at points, so there the symbol is a number, which seeds an example.
    """

    rows: int
    columns: int

    def named(self, key: Symbol) -> Deferred:
        return node("array", (symbol(key),), self)

    def __call__(self, backend: Backend, value: Any) -> Any:
        if value.ndim:
            return value.reshape(self.rows, self.columns)
        seeded = np.random.default_rng(np.float64(value).view(np.uint64))
        real, imag = seeded.normal(size=(2, self.rows, self.columns))
        return np.linalg.qr(real + 1j * imag)[0]
