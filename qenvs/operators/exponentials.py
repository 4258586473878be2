"""The exponential of an operator, in the cheapest form that its algebra allows."""

import functools
import itertools
import math
import operator as op
from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.linalg import schur

from qenvs.expressions.deferred import FIXED_ROLES, Deferred, node
from qenvs.expressions.evaluation import Backend
from qenvs.expressions.intervals import bounds
from qenvs.operators import dense, scalars
from qenvs.operators.adjoints import is_surely_hermitian
from qenvs.operators.choices import pick
from qenvs.operators.layers import DIAGONAL_SIDE
from qenvs.operators.sites import dimension, joined
from qenvs.operators.spectra import block_eigh
from qenvs.operators.tensor import Sparse, Tensor
from qenvs.operators.trees import is_surely_diagonal
from qenvs.support import limits

Number = complex | Deferred
_DIAGONALISED_UP_TO, _PROJECTED_UP_TO = 256, 4  # states
_SUMMED_UP_TO = 3  # distinct eigenvalues
_MOST_DISTINCT, _DIAGONAL_WORK = 256, 4_000_000  # entries of a diagonal, and those × states


def exponential(exponent: Tensor) -> Tensor:
    if exponent.choice is not None and exponent.is_large_choice:
        index, options = exponent.choice
        return pick([exponential(option) for option in options], index)
    # Phases on so many states are applied in parts, and never listed.
    is_layer = exponent.size > limits.DENSE_DIMENSION and exponent.summands and exponent.symbols
    if not is_layer and (diagonal := of_diagonal(exponent, scalars.exp, np.exp)) is not None:
        return diagonal
    if exponent.opaque is not None:
        function = dense.Bounded(lambda backend, m: backend.expm(m), exponent.shape, math.inf)
        return exponent.through(function)
    if exponent.size > dense.SMALL_SIDE and len(parts := _commuting_parts(exponent)) > 1:
        is_wide = exponent.size > DIAGONAL_SIDE
        factors = (
            _recorded(part)
            if is_wide and part.symbols and is_surely_diagonal(part)
            else exponential(part)
            for part in parts
        )
        return functools.reduce(op.mul, factors).on(exponent.sites)
    if exponent.is_constant:
        return _of_constant(exponent)
    if (axis := _normal_axis(exponent)) is not None:
        return _along_one_axis(exponent, *axis)
    return _recorded(exponent)


def _of_constant(exponent: Tensor) -> Tensor:
    if exponent.size <= _DIAGONALISED_UP_TO or not is_surely_hermitian(1j * exponent, 1e-14):
        return exponent.through(lambda backend, matrix: backend.expm(matrix))
    levels, vectors = block_eigh(1j * exponent.matrix)
    return exponent.with_terms([(1, vectors @ _diagonal(np.exp(-1j * levels)) @ vectors.conj().T)])


def _recorded(exponent: Tensor, function: Callable[..., np.ndarray] | None = None) -> Tensor:
    """`function` gives the dense value more quickly than a general exponential does."""
    linear = exponent.as_combination()

    def general(backend: Backend, *weights: np.ndarray) -> np.ndarray:
        return backend.expm(linear.data(backend, *weights))

    parts = (linear.data.constant, linear.data.matrices)
    recorded = dense.Exponentiated(function or general, exponent.shape, _growth(exponent), *parts)
    return exponent.with_terms([], opaque=node("array", linear.args, recorded))


def _growth(exponent: Tensor) -> float:
    """A bound on the norm of its exponential, from its Hermitian part."""
    if is_surely_hermitian(1j * exponent, 1e-13):
        return 1.0
    parts = ((exponent + exponent.dag()) / 2).weighted()
    rate = sum(bounds(scalars.abs(c), {})[1] * abs(m).sum(axis=0).max() for c, m in parts)
    return math.exp(rate) if rate < 10 else math.inf


def _commuting_parts(exponent: Tensor) -> list[Tensor]:
    """Sums of its summands, each of which commutes with all others whatever the coefficients."""
    every = exponent.local_summands()
    diagonal = set(filter(is_surely_diagonal, every))

    def clash(a: Tensor, b: Tensor) -> bool:
        return not ({a, b} <= diagonal or set(a.sites).isdisjoint(b.sites) or _commute(a, b))

    groups: list[list[Tensor]] = []
    for summand in every:
        met = [group for group in groups if any(clash(summand, other) for other in group)]
        groups = [group for group in groups if not any(group is each for each in met)]
        groups.append([*itertools.chain(*met), summand])
    # One diagonal costs less than several.
    phases = [each for group in groups if diagonal.issuperset(group) for each in group]
    others = [group for group in groups if not diagonal.issuperset(group)]
    return [functools.reduce(op.add, group) for group in (*_in_parts(phases), *others)]


def _in_parts(phases: list[Tensor]) -> list[list[Tensor]]:
    """Diagonal summands, in groups whose diagonals are short."""
    groups: list[list[Tensor]] = []
    for summand in phases:
        for group in groups:
            if dimension({s for each in (*group, summand) for s in each.sites}) <= DIAGONAL_SIDE:
                group.append(summand)
                break
        else:
            groups.append([summand])
    return groups


def _commute(left: Tensor, right: Tensor) -> bool:
    sites = joined(left.sites, right.sites)
    pairs = itertools.product(left.on(sites).terms.values(), right.on(sites).terms.values())
    return all(abs(a @ b - b @ a).max() <= 1e-15 * abs(a).max() * abs(b).max() for a, b in pairs)


def of_diagonal(
    value: Tensor, function: Callable[[Number], Number], of_array: np.ufunc
) -> Tensor | None:
    """A function of a diagonal operator, with a coefficient for each distinct entry.

    None if it is not diagonal, or has too many of those.
    """
    if not is_surely_diagonal(value):
        return None
    weighted = value.weighted()
    diagonals = np.array([m.diagonal() for _, m in weighted]).reshape(-1, value.size)
    if value.is_constant:
        return value.with_terms([(1, _diagonal(of_array(diagonals.sum(axis=0))))])
    most = min(_MOST_DISTINCT, _DIAGONAL_WORK // value.size)
    if any(len(np.unique(row)) > most for row in diagonals):
        return None
    distinct, labels = np.unique(diagonals.T, axis=0, return_inverse=True)
    if len(distinct) > most:
        return None
    entries = (
        sum(c * complex(e) for (c, _), e in zip(weighted, row, strict=True)) for row in distinct
    )
    entries = (
        entry.real if isinstance(entry, complex) and not entry.imag else entry for entry in entries
    )
    return value.with_terms(
        (function(entry), _diagonal(labels.ravel() == label)) for label, entry in enumerate(entries)
    )


def _diagonal(entries: np.ndarray) -> Sparse:
    return sparse.diags_array(entries.astype(complex), format="csr")


def _normal_axis(exponent: Tensor) -> tuple[Deferred, np.ndarray, np.ndarray] | None:
    """For c M with one deferred number and a normal matrix: c, and M's eigenvalues and vectors."""
    if len(exponent.terms) != 1 or exponent.is_constant or exponent.size > _DIAGONALISED_UP_TO:
        return None
    ((factor, axis),) = exponent.terms.items()
    assert factor is not None
    triangle, vectors = schur(axis.toarray(), output="complex")
    levels = triangle.diagonal()
    if abs(triangle - np.diag(levels)).max() > 1e-14 * abs(levels).max():
        return None
    # Rounding must not give a phase a modulus, which a large factor would magnify.
    real, imag = (
        np.where(abs(p) > 1e-14 * abs(levels).max(), p, 0) for p in (levels.real, levels.imag)
    )
    return factor, real + 1j * imag, vectors


def _along_one_axis(
    exponent: Tensor, factor: Deferred, levels: np.ndarray, vectors: np.ndarray
) -> Tensor:
    firsts = (abs(levels - levels[:, None]) <= 1e-14 * abs(levels).max()).argmax(axis=1)
    is_drawn = all(key.role in FIXED_ROLES for key in factor.symbols)
    if is_drawn and len(set(firsts)) <= _SUMMED_UP_TO:
        # As a sum of projectors it stays a part of a planned step.
        groups = ((complex(levels[k]), vectors[:, firsts == k]) for k in np.unique(firsts))
        return exponent.with_terms(
            (scalars.exp(level * factor), _without_rounding(own @ own.conj().T))
            for level, own in groups
        )

    def by_eigenvalues(backend: Backend, factor: np.ndarray) -> np.ndarray:
        # Copies, since JAX remembers the type that an array had in the other precision.
        phases = backend.xp.exp(factor * levels.copy())
        if len(vectors) > _PROJECTED_UP_TO:
            return (backend.xp.asarray(vectors.copy()) * phases[None]) @ vectors.conj().T
        # One product for a whole batch. Written out, XLA would repeat `exp` for every entry.
        return backend.xp.tensordot(phases, np.einsum("ik,jk->kij", vectors, vectors.conj()), 1)

    return _recorded(exponent, by_eigenvalues)


def _without_rounding(projector: np.ndarray) -> Sparse:
    real, imag = (np.where(abs(p) > 1e-15, p, 0) for p in (projector.real, projector.imag))
    return Sparse(real + 1j * imag)
