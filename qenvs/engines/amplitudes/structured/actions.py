"""An operator's tree as a function of kets. Each rule here is a fact of algebra."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.generator import hermitian_terms
from qenvs.engines.amplitudes.structured.axes import Local, by_entries, by_matrix, on_axes
from qenvs.engines.amplitudes.structured.rotations import rotation
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.numerics.backend import JAX, dense
from qenvs.numerics.exponential import expm
from qenvs.numerics.kernels import GATHER_COST, LinearMap, added, constant, real_form
from qenvs.numerics.split_complex import Split, phase
from qenvs.numerics.stacking import stacked
from qenvs.operators import dense as dense_forms
from qenvs.operators import trees
from qenvs.operators.adjoints import is_surely_hermitian
from qenvs.operators.exponentials import is_diagonal
from qenvs.operators.sites import Sites, dimension
from qenvs.operators.tensor import Sparse, Tensor
from qenvs.operators.trees import Tree

Apply = Callable[[Split], Split]  # of kets with the shape (kets, *levels)
_JOINED_UP_TO = 16  # states on which neighbouring factors become one matrix


class Action(NamedTuple):
    """`at` works out what the bindings decide, and gives the function that applies it."""

    at: Callable[[Bindings], Apply]
    cost: float  # real multiply-adds for each amplitude


def action(tree: Tree, every: Sites) -> Action:
    """For kets with an axis for each of `every`."""
    own = trees.support(tree)
    is_rotation = isinstance(tree, trees.Exponential)
    if dimension(own) <= _JOINED_UP_TO and own != every and (is_rotation or not _is_leaf(tree)):
        return _as_one_matrix(tree, own, every)
    match tree:
        case trees.Product(factors):
            return _product(factors, every)
        case trees.Sum(terms):
            return _sum([action(term, every) for term in terms])
        case trees.Scaled():
            return _scaled(tree, action(tree.tree, every))
    operator = trees.written(tree)
    local, cost = _exponential(operator) if is_rotation else _operator(operator)
    return _placed(local, cost, operator.sites, every)


def _is_leaf(tree: Tree) -> bool:
    return isinstance(tree, trees.Leaf)


def _placed(local: Callable[[Bindings], Local], cost: float, own: Sites, every: Sites) -> Action:
    return Action(lambda b: functools.partial(on_axes, local(b), own=own, every=every), cost)


def _as_one_matrix(tree: Tree, own: Sites, every: Sites) -> Action:
    inner, side = action(tree, own), dimension(own)

    def local(bindings: Bindings) -> Local:
        basis = Split.of(np.eye(side)).reshape(side, *(site.size for site in own))
        transposed = inner.at(bindings)(basis).reshape(side, side)
        return functools.partial(by_matrix, transposed.map(jnp.transpose))

    return _placed(local, 4 * side, own, every)


def _product(factors: Sequence[Tree], every: Sites) -> Action:
    if (conditioned := _conditioned(factors, every)) is not None:
        return conditioned
    is_small = dimension(every) <= _JOINED_UP_TO
    groups = reversed(factors) if is_small else _joined(factors[::-1])
    steps = [action(group, every) for group in groups]

    def at(bindings: Bindings) -> Apply:
        each = [step.at(bindings) for step in steps]
        return lambda x: functools.reduce(lambda moved, apply: apply(moved), each, x)

    return Action(at, sum(step.cost for step in steps))


def _joined(factors: Sequence[Tree]) -> Iterator[Tree]:
    """Runs of factors on few states, as one each. They are given in the order of acting."""
    run: list[Tree] = []
    for factor in (*factors, None):
        longer = factor and trees.product(factor, *run)
        if run and not (longer and dimension(trees.support(longer)) <= _JOINED_UP_TO):
            yield trees.Product(tuple(run)) if len(run) > 1 else run[0]
            run = []
        run = [factor, *run] if factor else run


def _conditioned(factors: Sequence[Tree], every: Sites) -> Action | None:
    """|i⟩⟨j| on one system, times factors on others: those act on the slice j alone."""
    for place, factor in enumerate(factors):
        others = trees.Product((*factors[:place], *factors[place + 1 :]))
        if not isinstance(factor, trees.Leaf) or not others.factors:
            continue
        operator = factor.operator
        is_dyad = len(operator.sites) == 1 and operator.is_constant and operator.matrix.nnz == 1
        if is_dyad and operator.sites[0] not in trees.support(others):
            return _on_a_slice(operator, action(others, every), every)
    return None


def _on_a_slice(dyad: Tensor, inner: Action, every: Sites) -> Action:
    entry, axis = dyad.matrix.tocoo(), 1 + every.index(dyad.sites[0])
    row, column, weight = int(entry.row[0]), int(entry.col[0]), complex(entry.data[0])
    padding = [(0, 0)] * (1 + len(every))
    padding[axis] = (row, dyad.size - 1 - row)

    def at(bindings: Bindings) -> Apply:
        apply = inner.at(bindings)

        def on_slice(x: Split) -> Split:
            moved = apply(x.map(lambda p: jax.lax.slice_in_dim(p, column, column + 1, axis=axis)))
            moved = moved if weight == 1 else moved.times(Split.of(weight))
            return moved.map(lambda part: jnp.pad(part, padding))

        return on_slice

    return Action(at, inner.cost / dyad.size)


def _sum(terms: Sequence[Action]) -> Action:
    def at(bindings: Bindings) -> Apply:
        each = [term.at(bindings) for term in terms]
        return lambda x: functools.reduce(Split.plus, [apply(x) for apply in each])

    return Action(at, sum(term.cost for term in terms))


def _scaled(tree: trees.Scaled, inner: Action) -> Action:
    def at(bindings: Bindings) -> Apply:
        apply, (factor,) = inner.at(bindings), evaluate([tree.factor], bindings, JAX)
        if tree.is_choice:
            return lambda x: apply(x).map(lambda part: jnp.where(factor != 0, part, 0))
        return lambda x: apply(x).times(Split.of(factor))

    return Action(at, inner.cost + 4)


def _exponential(exponent: Tensor) -> tuple[Callable[[Bindings], Local], float]:
    hamiltonian = 1j * exponent
    if is_surely_hermitian(hamiltonian, 1e-14):
        if all(map(is_diagonal, exponent.terms.values())):
            return _phases(hamiltonian), 4
        if (found := rotation(hamiltonian)) is not None:
            return found.at, 2 * found.basis.cost + 12
    dense_forms.refuse_dense(exponent.size)
    return _dense(lambda bindings: expm(dense(exponent, bindings))), 4 * exponent.size


def _phases(hamiltonian: Tensor) -> Callable[[Bindings], Local]:
    terms = [(c, matrix.diagonal().real) for c, matrix in hermitian_terms(hamiltonian)]

    def local(bindings: Bindings) -> Local:
        weights = evaluate([c for c, _ in terms], bindings, JAX)
        angles = [w * constant(-levels) for w, (_, levels) in zip(weights, terms, strict=True)]
        return functools.partial(by_entries, phase(added(angles)))

    return local


def _dense(matrix: Callable[[Bindings], Array]) -> Callable[[Bindings], Local]:
    return lambda bindings: functools.partial(by_matrix, Split.of(matrix(bindings)))


def _operator(operator: Tensor) -> tuple[Callable[[Bindings], Local], float]:
    if operator.opaque is not None or not operator.terms:
        dense_forms.refuse_dense(operator.size)
        return _dense(functools.partial(dense, operator)), 4 * operator.size
    coefficients, matrices = zip(*operator.weighted(), strict=True)
    is_thin = all(map(is_diagonal, matrices))
    links = LinearMap(sparse.eye_array(operator.size) if is_thin else sum(map(abs, matrices)))
    is_dense = not is_thin and operator.size <= GATHER_COST * links.width
    columns = np.indices(operator.shape)[0] if is_dense else links.by_rows()[0]
    # Padding repeats a column, whose entry must count once.
    is_new = np.ones(columns.shape, bool) if is_dense else links.by_rows()[1] != 0
    rows = np.broadcast_to(np.arange(operator.size), columns.shape).ravel()
    table = [Sparse((matrix[rows, columns.ravel()] * is_new.ravel())[None]) for matrix in matrices]
    combine = LinearMap(real_form(Sparse(sparse.vstack(table).T)))

    def local(bindings: Bindings) -> Local:
        if operator.is_constant:
            entries = Split.of(table[0].toarray().reshape(columns.shape))
        else:
            weights = jnp.concatenate(stacked(coefficients, bindings))[:, None]
            entries = Split(*combine(weights).reshape(2, *columns.shape))
        if is_thin:
            return functools.partial(by_entries, entries)
        if is_dense:
            return functools.partial(by_matrix, entries.map(jnp.transpose))
        return functools.partial(_gathered, entries, columns)

    return local, 4 * min(operator.size, links.width * (1 if is_thin else GATHER_COST))


def _gathered(entries: Split, columns: np.ndarray, x: Split) -> Split:
    """Row i of the matrix has `entries[k, i]` in the column `columns[k, i]`."""
    terms = (
        by_entries(Split(entries.real[k], entries.imag[k]), Split(x.real[:, own], x.imag[:, own]))
        for k, own in enumerate(columns)
    )
    return functools.reduce(Split.plus, terms)
