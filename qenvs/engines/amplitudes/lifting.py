"""Planning a step although a drawn value stands inside a function of a matrix.

Such a matrix stays as it is through a step, and its norm is bounded. So each of its entries can
become a symbol, which leaves the operator a sum of constant matrices like any other.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from qenvs.definition.physics import Physics
from qenvs.expressions.deferred import FIXED_ROLES, Deferred, Scalar, Symbol, in_order, node, symbol
from qenvs.expressions.evaluation import NUMPY, Bindings, evaluate
from qenvs.expressions.intervals import Interval
from qenvs.numerics.backend import JAX
from qenvs.numerics.kernels import constant
from qenvs.operators import dense
from qenvs.operators.drawn_arrays import DrawnArray
from qenvs.operators.scalars import only_where
from qenvs.operators.tensor import Sparse, Tensor, Term

_MOST_ENTRIES = 300  # of a Hamiltonian; planning more would take longer than it saves
_MOST_OF_A_JUMP = 9  # which enters squared
_MOST_STATES = 256


class _Part(NamedTuple):
    """`coefficient` × a matrix that is constant, or depends on draws alone."""

    coefficient: Scalar
    matrix: np.ndarray | Deferred
    sizes: np.ndarray  # a bound on each entry
    norm: float


class Lifted:
    """`physics` with symbols for such entries, where that leaves no operator opaque."""

    def __init__(self, physics: Physics) -> None:
        self.physics, self.ranges = physics, dict[Symbol, Interval]()
        self._entries: dict[Symbol, tuple[Deferred, int, int, bool]] = {}
        operators = [physics.whole_hamiltonian, *(operator for operator, _ in physics.jumps)]
        most = [_MOST_ENTRIES, *[_MOST_OF_A_JUMP] * len(physics.jumps)]
        opaque = [(o, n) for o, n in zip(operators, most, strict=True) if o.opaque is not None]
        if opaque and all(_can_lift(operator, entries) for operator, entries in opaque):
            self.physics = physics.rewritten(
                self._written_out(physics.whole_hamiltonian),
                lambda operator, rate: (self._written_out(operator), rate),
                lambda efficiency: efficiency,
            )

    @property
    def matrices(self) -> list[Deferred]:
        return list(dict.fromkeys(entry[0] for entry in self._entries.values()))

    def bound(self, bindings: Bindings) -> Bindings:
        """`bindings`, and the entries."""
        if not self._entries:
            return bindings
        values = dict(zip(self.matrices, evaluate(self.matrices, bindings, JAX), strict=True))
        entries: dict[Symbol, Array] = {}
        for key, (matrix, i, j, is_real) in self._entries.items():
            entry = values[matrix][i, j]
            entries[key] = constant(entry.real if is_real else entry.imag)
        return {**bindings, **entries}

    def _written_out(self, operator: Tensor) -> Tensor:
        parts = None if operator.opaque is None else _parts(operator.opaque)
        if parts is None:
            return operator
        terms = []
        for part in parts:
            if not isinstance(part.matrix, Deferred):
                terms.append((part.coefficient, Sparse(part.matrix)))
                continue
            for i, j in np.argwhere(part.sizes).tolist():
                real, imag = (self._entry(part, i, j, is_real) for is_real in (True, False))
                unit = Sparse(([1.0 + 0j], ([i], [j])), shape=operator.shape)
                terms.append((part.coefficient * (real + 1j * imag), unit))
        return operator.with_terms(terms, opaque=None)

    def _entry(self, part: _Part, i: int, j: int, is_real: bool) -> Deferred:
        assert isinstance(part.matrix, Deferred)
        key = Symbol("draw", f"entry {len(self._entries)} of a drawn matrix")
        size = float(min(part.sizes[i, j], part.norm))
        self._entries[key], self.ranges[key] = (part.matrix, i, j, is_real), (-size, size)
        return symbol(key)


def _can_lift(operator: Tensor, most: int) -> bool:
    assert operator.opaque is not None
    parts = _parts(operator.opaque) if operator.size <= _MOST_STATES else None
    drawn = [part for part in parts or () if isinstance(part.matrix, Deferred)]
    return parts is not None and sum(int(np.count_nonzero(part.sizes)) for part in drawn) <= most


def _parts(value: Deferred) -> list[_Part] | None:
    """Their sum is `value`. None if a control or the time stands inside a function of a matrix."""
    found: dict[Deferred, list[_Part] | None] = {}
    for current in in_order([value]):
        if current.op == "array":
            parts = _expanded(current, [found.get(argument) for argument in current.args])
            found[current] = parts if parts is None or len(parts) <= _MOST_ENTRIES else None
    return found.get(value)


def _expanded(current: Deferred, inner: list[list[_Part] | None]) -> list[_Part] | None:
    function = current.data
    if isinstance(function, dense.Combined):
        if any(each.op == "array" for each in in_order(current.args)):
            return None
        weighted: list[Term] = [(1, function.constant)]
        weighted += zip(current.args, function.matrices, strict=True)
        return [_known(weight, matrix.toarray()) for weight, matrix in weighted if matrix.nnz]
    if isinstance(function, DrawnArray):
        return [_Part(1, current, np.ones((function.rows, function.columns)), 1.0)]
    if isinstance(function, dense.Bounded):
        is_drawn = all(key.role in FIXED_ROLES for key in current.symbols)
        if not is_drawn or not np.isfinite(function.norm):
            return None
        return [_Part(1, current, np.full(function.shape, function.norm), function.norm)]
    if not inner or (first := inner[0]) is None:
        return None
    if function is dense.adjoint or isinstance(function, dense.Placed):
        return [_mapped(function, part) for part in first]
    if function in (dense.scaled, dense.kept_if):
        given = current.args[1]
        if any(each.op == "array" for each in in_order([given])):
            return None
        factor: Scalar = given if given.symbols else complex(evaluate([given], {})[0])
        if function is dense.kept_if:
            return [p._replace(coefficient=only_where(factor, p.coefficient)) for p in first]
        return [part._replace(coefficient=factor * part.coefficient) for part in first]
    binary = (dense.added, dense.multiplied, dense.multiplied_out, dense.outer)
    if function not in binary or (second := inner[1]) is None:
        return None
    if function is dense.added:
        return first + second
    return [_product(function, left, right) for left in first for right in second]


def _known(coefficient: Scalar, matrix: np.ndarray) -> _Part:
    return _Part(coefficient, matrix, abs(matrix), float(np.linalg.norm(matrix, 2)))


def _mapped(function: Callable[..., np.ndarray], part: _Part) -> _Part:
    own = part.matrix
    matrix = node("array", (own,), function) if isinstance(own, Deferred) else function(NUMPY, own)
    weight = part.coefficient.conjugate() if function is dense.adjoint else part.coefficient
    return _Part(weight, matrix, function(NUMPY, part.sizes), part.norm)


def _product(function: Callable[..., np.ndarray], left: _Part, right: _Part) -> _Part:
    coefficient, matrices = left.coefficient * right.coefficient, (left.matrix, right.matrix)
    if not any(isinstance(matrix, Deferred) for matrix in matrices):
        return _known(coefficient, function(NUMPY, *matrices))
    nodes = tuple(m if isinstance(m, Deferred) else _as_node(m) for m in matrices)
    made = node("array", nodes, function)
    return _Part(
        coefficient, made, function(NUMPY, left.sizes, right.sizes), left.norm * right.norm
    )


def _as_node(matrix: np.ndarray) -> Deferred:
    # A copy, since JAX remembers the type that an array had in the other precision.
    return node("array", (), lambda backend: backend.xp.asarray(matrix.copy()))
