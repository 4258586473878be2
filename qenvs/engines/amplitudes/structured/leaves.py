"""A sum of sparse terms, or the exponential of one, as a function of amplitudes."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.reach import pattern
from qenvs.engines.amplitudes.structured.axes import (
    Apply,
    Blocks,
    KetMap,
    by_entries,
    by_matrix,
    by_rows,
    taken,
)
from qenvs.engines.amplitudes.structured.rotations import rotation
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import dense
from qenvs.numerics.exponential import expm
from qenvs.numerics.kernels import GATHER_COST, LinearMap, added, constant, dot, real_form
from qenvs.numerics.split_complex import Split, phase
from qenvs.numerics.stacking import stacked
from qenvs.operators import trees
from qenvs.operators.adjoints import is_unitary_tree
from qenvs.operators.dense import SMALL_SIDE, refuse_dense
from qenvs.operators.tensor import Sparse, Tensor

Varying = Callable[[Bindings], Split]
_ALWAYS_GATHERED = 4  # entries of a row, in a large matrix
_SERIES_BELOW = 1e-5  # the square of an angle


def entries_at(operator: Tensor, rows: np.ndarray, columns: np.ndarray) -> Varying:
    """Its entries at these places, and 0 where a row or a column is −1."""
    coefficients, matrices = zip(*operator.weighted() or [(1, operator.at({}))], strict=True)
    i, j = rows.ravel(), columns.ravel()
    picked = (Sparse((matrix[i, j] * (i >= 0) * (j >= 0))[None]) for matrix in matrices)
    shares = Sparse(sparse.vstack(list(picked)).T)  # of each coefficient, in each entry
    if operator.is_constant:
        return lambda _: Split.of(shares.toarray().reshape(rows.shape))
    if np.diff(shares.indptr).max() <= 1 and len(i) <= 2 * len(matrices):
        # Most entries have a coefficient of their own, as in a function of a diagonal.
        own, factors = [coefficients[k] for k in abs(shares).argmax(axis=1)], shares.sum(axis=1)
        return lambda b: stacked(own, b).times(Split.of(factors)).reshape(*rows.shape)
    table = LinearMap(real_form(shares))

    def at(bindings: Bindings) -> Split:
        weights = jnp.concatenate(stacked(coefficients, bindings))
        if len(weights) <= GATHER_COST * table.width:
            both = dot(weights, constant(table.matrix.T.toarray()))
        else:
            both = added([constant(w) * weights[k] for k, w in zip(*table.by_rows(), strict=True)])
        return Split(*both.reshape(2, *rows.shape)).stored()

    return at


def diagonal(leaf: trees.Leaf | trees.Exponential) -> Varying:
    """The entries of a diagonal one."""
    states = np.arange(trees.written(leaf).size)
    entries = entries_at(trees.written(leaf), states, states)
    if isinstance(leaf, trees.Leaf):
        return entries
    if is_unitary_tree(leaf):
        return lambda bindings: phase(entries(bindings).imag)
    return lambda bindings: Split.of(jnp.exp(jax.lax.complex(*entries(bindings))))


def of_operator(operator: Tensor) -> KetMap:
    if operator.opaque is not None:
        refuse_dense(operator.size)
        return KetMap(
            lambda bindings: functools.partial(by_matrix, Split.of(dense(operator, bindings))),
            4 * operator.size,
        )
    links = pattern(operator)
    columns, is_entry = LinearMap(links).by_rows()
    widest = max(SMALL_SIDE, GATHER_COST * len(columns))  # of a block that costs less than gathers
    is_filled = len(columns) > _ALWAYS_GATHERED or operator.size <= widest
    if is_filled and (blocks := Blocks(links)).side <= widest:
        entries = entries_at(operator, blocks.rows, blocks.columns)
        return KetMap(lambda b: functools.partial(blocks.applied, entries(b)), 4 * blocks.side)
    entries = entries_at(operator, np.indices(columns.shape)[1], np.where(is_entry, columns, -1))
    cost = 4 * GATHER_COST * len(columns)
    return KetMap(lambda b: functools.partial(by_rows, entries(b), columns), cost)


def of_exponential(leaf: trees.Exponential) -> KetMap:
    exponent, links = leaf.exponent, pattern(leaf.exponent)
    if is_unitary_tree(leaf):
        hops = sparse.triu(links, 1) + sparse.tril(links, -1)
        if (hops + hops.T > 0).sum(axis=1).max() <= 1:
            return _in_pairs(1j * exponent, *hops.nonzero())
        if (found := rotation(1j * exponent)) is not None:
            return found
    blocks = Blocks(links)
    refuse_dense(blocks.side)
    entries = entries_at(exponent, blocks.rows, blocks.columns)

    def at(bindings: Bindings) -> Apply:
        exponentials = jax.vmap(expm)(jax.lax.complex(*entries(bindings)))
        return functools.partial(blocks.applied, Split.of(exponentials))

    return KetMap(at, 4 * blocks.side)


def _in_pairs(hamiltonian: Tensor, rows: np.ndarray, columns: np.ndarray) -> KetMap:
    """exp(−i H), where H joins each state to at most one other.

    On a pair, H is its mean m plus a part K whose square is a number ω². So the exponential is
    exp(−i m) (cos ω − i K sin(ω) / ω).
    """
    states, partners = np.arange(hamiltonian.size), np.arange(hamiltonian.size)
    partners[rows], partners[columns] = columns, rows
    hop = entries_at(hamiltonian, states, np.where(partners == states, -1, partners))
    both = np.stack([states, partners])
    has_levels = any(matrix.diagonal().any() for matrix in hamiltonian.terms.values())
    levels = entries_at(hamiltonian, both, both)

    def at(bindings: Bindings) -> Apply:
        coupling = hop(bindings)
        own, other = levels(bindings).real if has_levels else np.zeros(2)
        detuning = (own - other) / 2
        cosine, sinc = _of_root(detuning**2 + coupling.real**2 + coupling.imag**2)
        stay = Split(cosine, -sinc * detuning)
        move = Split(sinc * coupling.imag, -sinc * coupling.real)
        if has_levels:
            mean = phase(constant(-(own + other) / 2))
            stay, move = stay.times(mean), move.times(mean)
        return lambda x: by_entries(stay, x).plus(by_entries(move, taken(x, partners)))

    return KetMap(at, 8 + 2 * GATHER_COST)


def _of_root(square: Array) -> tuple[Array, Array]:
    """cos ω and sin(ω) / ω from ω². Near 0 a series keeps their derivatives, which ω lacks."""
    is_near = square < _SERIES_BELOW
    angle = jnp.sqrt(jnp.where(is_near, 1, square))
    cosine, sine = phase(angle)
    return (
        jnp.where(is_near, 1 - square / 2 + square**2 / 24, cosine),
        jnp.where(is_near, 1 - square / 6 + square**2 / 120, sine / angle),
    )
