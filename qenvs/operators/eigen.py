"""Functions of an operator's eigenvectors, for operators that wait for draws or controls.

Rounding a matrix to float32 splits its degenerate levels and mixes close ones. So the matrix is
built again from its inputs, and diagonalised, in float64. What is left is the inputs' own rounding.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from qenvs.expressions.deferred import Deferred, apply, in_order, node
from qenvs.expressions.evaluation import Backend
from qenvs.expressions.functions import DECISIONS
from qenvs.operators.scalars import Operand
from qenvs.operators.tensor import Tensor

if TYPE_CHECKING:
    from jax import Array

Dense: TypeAlias = "Array"  # or NumPy's, under that backend
ROUNDED = ("symbol", "traced")
_EPS = float(np.finfo(float).eps)
_DEGENERATE = 256 * _EPS  # gap relative to the largest eigenvalue
_MOST_DOUBT = 1e-3  # in a state's amplitudes, and so 1e-6 in its fidelity


class Hermitian(NamedTuple):
    matrix: Dense
    shifts: tuple[Dense, ...] = ()  # what rounding its inputs to float32 may have added


class Precise:
    """`function(backend, Hermitian, *others)` in float64, as a function of `operator` and `others`.

    Those end in its `inputs`: the numbers from which all of them are computed.
    """

    def __init__(self, function: Callable[..., object], operator: Tensor, *others: Operand) -> None:
        values = (v.as_node() if isinstance(v, Tensor) else v for v in (operator, *others))
        self.function, self.values = function, apply("arguments", *values).args
        # These keep their value in the working precision: a drawn 0.1 equals 0.1 only there.
        decided = [each for each in in_order(self.values) if each.op in DECISIONS]
        reached = list(in_order(self.values, decided))
        read = {argument for each in reached for argument in each.args} | set(self.values)
        self.inputs = [each for each in reached if each.op in ROUNDED]
        self.inputs += [each for each in decided if each in read]
        self.operator, self.others = operator, (*others, *self.inputs)

    def __call__(self, backend: Backend, *arguments: Dense) -> object:
        (matrix, *others), inputs = arguments[: len(self.values)], arguments[len(self.values) :]
        if "in double" in backend.replacements and np.finfo(matrix.dtype).eps > _EPS:
            return backend.replacements["in double"](self, inputs)
        return self.function(backend, Hermitian(matrix), *others)

    def as_node(self) -> Deferred:
        return node("array", (*self.values, *self.inputs), self)


class Eigen:
    """Rising `levels`, and `vectors` as columns. The rest has an entry for each pair of them."""

    def __init__(self, backend: Backend, operator: Hermitian) -> None:
        self.backend, self.shifts = backend, operator.shifts
        eigh = backend.replacements.get("eigh", lambda matrix: (*np.linalg.eigh(matrix), 0))
        # `within` is 0, but its derivative couples equal levels, whose vectors have none.
        self.levels, self.vectors, self.within = eigh(operator.matrix)
        self.is_shared = are_shared(self.levels)

    def doubt(self, own: Dense, sizes: Dense) -> Dense:
        """How far rounding can move the part, in the levels `own`, of amplitudes with `sizes`."""
        xp, levels = self.backend.xp, self.levels
        moved = (self.vectors.conj().T @ shift @ self.vectors for shift in self.shifts)
        mixing, closing = (_EPS * abs(levels).max()) ** 2, 0.0
        for shift in moved:
            mixing += abs(shift) ** 2
            closing += abs(shift.diagonal()[:, None] - shift.diagonal()[None]) ** 2
        across = own[:, None] & ~own[None]
        gaps = xp.where(across, abs(levels[:, None] - levels[None]), xp.inf)
        turned = mixing**0.5 / gaps * (sizes[:, None] + sizes[None])
        # Two levels that may be one, or in the other order, put all of the other in doubt.
        return xp.where(gaps < 2 * closing**0.5, sizes[None] + turned, turned).max()

    def resolved(self, state: Dense, doubt: Dense, function: str) -> Dense:
        precision, remedy = (
            ("float32", "Switch on x64, or take") if self.shifts else ("float64", "Take")
        )
        message = (
            f"The levels in {function} lie too close for {precision} to tell their states apart. "
            f"{remedy} a large common energy out of the operator, or split the levels further."
        )
        return refused_if(self.backend, state, doubt > _MOST_DOUBT, message)


def are_shared(levels: Dense) -> Dense:
    """For each pair of eigenvalues, whether only rounding keeps them apart."""
    return abs(levels[:, None] - levels[None]) <= _DEGENERATE * abs(levels).max()


def refused_if(backend: Backend, value: Dense, is_wrong: Dense, message: str) -> Dense:
    """`value`, or an error as it is computed."""
    if "error_if" in backend.replacements:
        return backend.replacements["error_if"](value, is_wrong, message)
    if is_wrong:
        raise ValueError(message)
    return value
