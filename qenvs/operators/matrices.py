"""The language's functions of operators, and its plain matrices."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse

from qenvs.expressions.deferred import Deferred, Scalar, is_scalar
from qenvs.expressions.evaluation import Backend
from qenvs.expressions.functions import FUNCTIONS
from qenvs.operators import dense, scalars
from qenvs.operators.adjoints import is_surely_hermitian
from qenvs.operators.arrays import Vector
from qenvs.operators.drawn_arrays import generic_value
from qenvs.operators.eigen import Dense, Hermitian, Precise
from qenvs.operators.exponentials import exponential, of_diagonal
from qenvs.operators.qubits import forms, turns
from qenvs.operators.scalars import Same
from qenvs.operators.sites import Sites, dimension, reindex, without
from qenvs.operators.tensor import Sparse, Tensor, describe, multiplies_densely, refuse_entries


def dag(value: Same) -> Same:
    """The adjoint of an operator or ket, or the conjugate of a number."""
    if not (is_scalar(value) or isinstance(value, Tensor)):
        raise TypeError(f"dag takes an operator, a ket or a number, not {describe(value)}.")
    return value.dag() if isinstance(value, Tensor) else value.conjugate()  # type: ignore[return-value]


def plus_hc(value: Same) -> Same:
    """A + A†."""
    return value + dag(value)


def expm(value: Same) -> Same:
    """The matrix exponential."""
    if is_scalar(value):
        return scalars.exp(value)
    if isinstance(value, forms.PauliForm):
        found = turns.exponential(value)
        return forms.by_matrices(exponential, value) if found is None else found  # type: ignore[return-value]
    return exponential(require_operator(value, "expm"))  # type: ignore[return-value]


def call(name: str, *values: Any) -> Any:
    """The function that has this name in the table, of numbers or of a Hermitian operator."""
    row = FUNCTIONS[name]
    if not (row.takes_operators and isinstance(values[0], Tensor)):
        return scalars.call(name, *values)
    if isinstance(values[0], forms.PauliForm):
        return forms.by_matrices(functools.partial(call, name), values[0])
    operator, of_number = require_operator(values[0], name), functools.partial(scalars.call, name)
    if operator.opaque is None and not is_surely_hermitian(operator, 1e-11):
        raise ValueError(f"{name} needs a Hermitian operator; this one is not Hermitian.")
    if (diagonal := of_diagonal(operator, of_number, getattr(np, row.op))) is not None:
        return diagonal
    if name in ("sin", "cos") and not operator.is_constant:
        # Unlike eigenvectors, these have a derivative where eigenvalues meet.
        turn = expm(1j * operator)
        return (turn + turn.dag()) / 2 if name == "cos" else (turn - turn.dag()) / 2j
    precise = Precise(functools.partial(_by_eigenvalues, row.op), operator)
    return operator.through(precise, *precise.others)


def _by_eigenvalues(name: str, backend: Backend, operator: Hermitian) -> Dense:
    dense = operator.matrix
    if name == "sqrt" and "root of a matrix" in backend.replacements:
        return backend.replacements["root of a matrix"](dense)
    levels, vectors = backend.xp.linalg.eigh(dense)
    levels = backend.xp.where(abs(levels) < 1e-14 * abs(levels).max(), 0, levels)
    return (vectors * getattr(backend.xp, name)(levels + 0j)[None, :]) @ vectors.conj().T


sin, cos, sqrt = (functools.partial(call, name) for name in ("sin", "cos", "sqrt"))


def matrix(rows: Sequence[Sequence[Scalar]]) -> Tensor:
    """A plain square matrix from a list of rows."""
    square = isinstance(rows, list) and rows and all(isinstance(row, list) for row in rows)
    if not square or any(len(row) != len(rows) for row in rows):
        raise ValueError("matrix takes n rows of n numbers, as in matrix([[0, 1], [1, 0]]).")
    entries = {(i, j): entry for i, row in enumerate(rows) for j, entry in enumerate(row)}
    return from_entries(entries, Tensor("operator", len(rows)))


def diag(entries: object) -> Tensor:
    """A plain diagonal matrix."""
    entries = list(entries) if isinstance(entries, Vector) else entries
    if not isinstance(entries, list | range) or not entries:
        raise TypeError("diag takes a list of numbers, as in diag([1, -1]).")
    placed = {(i, i): entry for i, entry in enumerate(entries)}
    return from_entries(placed, Tensor("operator", len(entries)))


def kron(first: Tensor, *others: Tensor) -> Tensor:
    """The Kronecker product, as a plain matrix."""
    factors = [plain(require_operator(factor, "kron")) for factor in (first, *others)]
    return functools.reduce(outer, factors)


def from_entries(entries: dict[tuple[int, int], Scalar], like: Tensor) -> Tensor:
    """A tensor placed as `like`, from plain or deferred entries by row and column."""
    for entry in entries.values():
        if not is_scalar(entry):
            raise TypeError(f"The entries of a matrix are numbers, not {describe(entry)}.")

    def placed(values: dict[tuple[int, int], Scalar]) -> Sparse:
        rows, columns = np.array(list(values), dtype=int).reshape(-1, 2).T
        return Sparse((np.array(list(values.values()), complex), (rows, columns)), like.shape)

    known = {at: entry for at, entry in entries.items() if not isinstance(entry, Deferred)}
    waiting = [(entry, placed({at: 1})) for at, entry in entries.items() if at not in known]
    return like.with_terms([(1, placed({at: v for at, v in known.items() if v != 0})), *waiting])


def outer(left: Tensor, right: Tensor) -> Tensor:
    """The tensor product of two tensors of one kind."""
    sites = left.sites + right.sites
    placed = {"size": left.size * right.size, "sites": sites, "space": sites}
    refuse_entries(left.size * right.size)
    if multiplies_densely(left, right):
        return left.through(dense.outer, right, **placed)
    pairs = [(c * d, a, b) for c, a in left.weighted() for d, b in right.weighted()]
    refuse_entries(sum(a.nnz * b.nnz for _, a, b in pairs))
    return left.with_terms(((c, sparse.kron(a, b, format="csr")) for c, a, b in pairs), **placed)


def plain(value: Tensor) -> Tensor:
    """`value` on its whole space, forgetting the systems."""
    return replace(value.on(value.space), sites=(), space=(), summands=(), choice=None)


def trimmed(value: Tensor) -> Tensor:
    """An operator stored only on the sites where it differs from the identity."""
    if value.opaque is not None:
        return _trimmed_opaque(value)
    for site in value.sites:
        kept = without(value.sites, (site,))
        if kept:
            block = _first_block(value, kept)
            blocks = ((c, m[block][:, block]) for c, m in value.weighted())
            smaller = value.with_terms(blocks, size=dimension(kept), sites=kept)
            scale = max((abs(m).max() for m in value.terms.values()), default=0.0)
            errors = (smaller.on(value.sites) - value).terms.values()
            if all(abs(error).max() <= 64 * value.rounding * scale for error in errors):
                value = smaller
    return value


def _trimmed_opaque(value: Tensor) -> Tensor:
    """Only a Haar draw's plain matrix spreads over systems on which it does nothing."""
    assert value.opaque is not None
    example = generic_value(value.opaque)
    if example is None:
        return value
    kept = trimmed(value.with_terms([(1, Sparse(example))], opaque=None)).sites
    if kept == value.sites:
        return value
    block = np.ix_(*[_first_block(value, kept)] * 2)
    return value.through(lambda _, matrix: matrix[block], size=dimension(kept), sites=kept)


def require_operator(value: object, function: str) -> Tensor:
    if not isinstance(value, Tensor) or value.kind != "operator":
        raise TypeError(f"{function} takes an operator, not {describe(value)}.")
    return value.with_matrix() if isinstance(value, forms.PauliForm) else value


def _first_block(value: Tensor, kept: Sites) -> np.ndarray:
    """The indices at which all other sites are in level 0."""
    dropped = reindex(np.arange(value.size), value.sites, without(value.sites, kept))
    return np.flatnonzero(dropped == 0)


gates = SimpleNamespace(
    I=diag([1, 1]),
    X=matrix([[0, 1], [1, 0]]),
    Y=matrix([[0, -1j], [1j, 0]]),
    Z=diag([1, -1]),
    H=matrix([[1, 1], [1, -1]]) / 2**0.5,
    S=diag([1, 1j]),
    T=diag([1, (1 + 1j) / 2**0.5]),
    SX=matrix([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2,
    CZ=diag([1, 1, 1, -1]),
    CNOT=matrix([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]),
    SWAP=matrix([[1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]]),
    ISWAP=matrix([[1, 0, 0, 0], [0, 0, 1j, 0], [0, 1j, 0, 0], [0, 0, 0, 1]]),
)
