"""A ket or a unitary that is drawn anew for each episode."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qenvs.expressions.deferred import Deferred, Symbol, in_order, node, symbol
from qenvs.expressions.evaluation import NUMPY, Backend
from qenvs.operators import dense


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


def generic_value(matrix: Deferred) -> np.ndarray | None:
    """With an unrelated number for each coefficient, so what vanishes here vanishes always.

    None unless it holds a drawn array.
    """
    nodes = list(in_order([matrix]))
    is_known = all(each.op != "traced" for each in nodes)
    if not is_known or not any(isinstance(each.data, DrawnArray) for each in nodes):
        return None
    rng, found = np.random.default_rng(0), dict[Deferred, Any]()
    for each in nodes:
        if each.op == "array":
            # Branches get unrelated weights too, since what cancels in their sum does not vanish.
            function = dense.scaled if each.data is dense.kept_if else each.data
            found[each] = function(NUMPY, *(found[argument] for argument in each.args))
        else:
            found[each] = np.asarray(rng.uniform(0.5, 1))
    return found[matrix]
