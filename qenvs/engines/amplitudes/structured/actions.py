"""An operator's tree as a function of kets. Each rule here is a fact of algebra."""

import functools
from collections.abc import Sequence

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from scipy import sparse

from qenvs.engines.amplitudes.reach import pattern
from qenvs.engines.amplitudes.structured import leaves
from qenvs.engines.amplitudes.structured.alike import is_small_gate, small_gates
from qenvs.engines.amplitudes.structured.axes import (
    Apply,
    KetMap,
    by_diagonal,
    by_matrix,
    by_rows,
    on_axes,
)
from qenvs.engines.amplitudes.structured.grouping import grouped
from qenvs.engines.amplitudes.structured.leaves import Varying
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.numerics.backend import JAX, numbers
from qenvs.numerics.kernels import GATHER_COST, LinearMap
from qenvs.numerics.split_complex import Split
from qenvs.operators import trees
from qenvs.operators.dense import SMALL_SIDE
from qenvs.operators.layers import DIAGONAL_SIDE
from qenvs.operators.scalars import only_where
from qenvs.operators.sites import Sites, dimension, reindex, without
from qenvs.operators.tensor import Tensor
from qenvs.operators.trees import Tree

_MOST_CONTROL_LEVELS, _MOST_CONTROLLED_SITES = 4, 3
_MOST_LISTED_ROWS = 2_000_000  # of all the options of a choice
_WORTH_SKIPPING = 20_000  # multiply-adds for one ket


def action(tree: Tree, every: Sites) -> KetMap:
    """For kets with an axis for each of `every`."""
    small, planned = small_gates(tree), _planned(tree, every)
    return KetMap(lambda bindings: planned.at({**bindings, **small(bindings)}), planned.cost)


def _planned(tree: Tree, every: Sites) -> KetMap:
    own = trees.support(tree)
    if isinstance(tree, trees.Leaf | trees.Exponential):
        return _leaf(tree, every)
    if own != every and trees.is_diagonal(tree) and dimension(own) <= DIAGONAL_SIDE:
        inner, ones = _planned(tree, own), np.ones((1, *(site.size for site in own)))
        return _diagonal(lambda b: inner.at(b)(Split.of(ones)).stored(), own, every)
    if own != every and dimension(own) <= SMALL_SIDE:
        return _small(_matrix(tree, own), own, every)
    match tree:
        case trees.Product(factors):
            conditioned = _conditioned(factors, every)
            return conditioned or _in_turn([_planned(f, every) for f in grouped(tree, every)])
        case trees.Selection():
            return _choice(tree, every)
        case trees.Sum():
            return _sum([_planned(term, every) for term in grouped(tree, every)])
    return _scaled(tree, _planned(tree.tree, every), every)


def _leaf(leaf: trees.Leaf | trees.Exponential, every: Sites) -> KetMap:
    own = trees.written(leaf).sites
    if is_small_gate(leaf):
        place = _diagonal if trees.is_diagonal(leaf) else _small
        return place(lambda bindings: bindings[leaf], own, every)
    if trees.is_diagonal(leaf):
        return _diagonal(leaves.diagonal(leaf), own, every)
    if isinstance(leaf, trees.Leaf):
        return _placed(leaves.of_operator(leaf.operator), own, every)
    if (branches := _by_control(leaf.exponent)) is not None:
        return _planned(branches, every)
    return _placed(leaves.of_exponential(leaf), own, every)


def _placed(rule: KetMap, own: Sites, every: Sites) -> KetMap:
    return KetMap(lambda b: functools.partial(on_axes, rule.at(b), own=own, every=every), rule.cost)


def _diagonal(entries: Varying, own: Sites, every: Sites) -> KetMap:
    return KetMap(lambda b: functools.partial(by_diagonal, entries(b), own=own, every=every), 4)


def _small(matrix: Varying, own: Sites, every: Sites) -> KetMap:
    rule = KetMap(lambda b: functools.partial(by_matrix, matrix(b)), 4 * dimension(own))
    return _placed(rule, own, every)


def _matrix(tree: Tree, own: Sites) -> Varying:
    """Of a small tree, from what it makes of each basis state."""
    side = dimension(own)
    if isinstance(tree, trees.Leaf) and tree.operator.is_constant:
        return lambda _: Split.of(tree.operator.on(own).matrix.toarray())
    inner, basis = _planned(tree, own), np.eye(side).reshape(side, *(site.size for site in own))
    return lambda b: inner.at(b)(Split.of(basis)).reshape(side, side).map(jnp.transpose).stored()


def _by_control(exponent: Tensor) -> Tree | None:
    """If it keeps each level k of a small system, the sum of |k⟩⟨k| times an exponential."""
    rows, columns = pattern(exponent).nonzero()
    for control in exponent.sites if len(exponent.sites) <= _MOST_CONTROLLED_SITES else ():
        rest = without(exponent.sites, (control,))
        if control.size > _MOST_CONTROL_LEVELS or dimension(rest) <= SMALL_SIDE:
            continue
        levels = reindex(np.arange(exponent.size), exponent.sites, (control,))
        if (levels[rows] == levels[columns]).all():
            terms = []
            for k, level in enumerate(np.eye(control.size)):
                kept = np.flatnonzero(levels == k)
                blocks = ((c, matrix[kept][:, kept]) for c, matrix in exponent.weighted())
                block = exponent.with_terms(blocks, size=len(kept), sites=rest)
                projector = Tensor.of(np.diag(level), "operator", (control,), exponent.space)
                terms.append(trees.Product((trees.Leaf(projector), trees.Exponential(block))))
            return trees.Sum(tuple(terms))
    return None


def _in_turn(steps: Sequence[KetMap]) -> KetMap:
    def at(bindings: Bindings) -> Apply:
        each = [step.at(bindings) for step in steps]
        return lambda x: functools.reduce(lambda moved, apply: apply(moved), each, x)

    return KetMap(at, sum(step.cost for step in steps))


def _conditioned(factors: Sequence[Tree], every: Sites) -> KetMap | None:
    """|i⟩⟨j| on one system, times factors on others: those act on the slice j alone."""
    for place, factor in enumerate(factors):
        others = trees.Product((*factors[:place], *factors[place + 1 :]))
        if not isinstance(factor, trees.Leaf) or not others.factors:
            continue
        operator = factor.operator
        is_dyad = len(operator.sites) == 1 and operator.is_constant and operator.matrix.nnz == 1
        if is_dyad and operator.sites[0] not in trees.support(others):
            return _on_a_slice(operator, _planned(others, every), every)
    return None


def _on_a_slice(dyad: Tensor, inner: KetMap, every: Sites) -> KetMap:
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

    return KetMap(at, inner.cost / dyad.size)


def _sum(terms: Sequence[KetMap]) -> KetMap:
    def at(bindings: Bindings) -> Apply:
        each = [term.at(bindings) for term in terms]
        return lambda x: functools.reduce(Split.plus, [apply(x) for apply in each])

    return KetMap(at, sum(term.cost for term in terms))


def _scaled(tree: trees.Scaled, inner: KetMap, every: Sites) -> KetMap:
    is_partial = tree.is_choice and trees.may_be_undefined(*trees.numbers_in(tree.tree))

    def at(bindings: Bindings) -> Apply:
        apply, (factor,) = inner.at(bindings), evaluate([tree.factor], bindings, JAX)
        if not tree.is_choice:
            return lambda x: apply(x).times(Split.of(factor).stored())
        if inner.cost * dimension(every) >= _WORTH_SKIPPING:
            # Within a batch it is skipped only if no episode takes it.
            is_taken = eqxi.unvmap_any(factor != 0)
            apply = functools.partial(jax.lax.cond, is_taken, apply, lambda x: x)

        def if_taken(x: Split) -> Split:
            return x.map(lambda part: jnp.where(factor != 0, part, 0))

        # A NaN in an option that is not taken would reach the state's gradient, as 0 × NaN.
        return lambda x: if_taken(apply(if_taken(x) if is_partial else x))

    return KetMap(at, inner.cost + 4)


def _choice(tree: trees.Selection, every: Sites) -> KetMap:
    """One matrix if the options share their systems, else the chosen rows, or each in turn."""
    own, supports = trees.support(tree), list(map(trees.support, tree.options))
    known = [o.operator for o in tree.options if isinstance(o, trees.Leaf) and o.operator.terms]
    most_states = _MOST_LISTED_ROWS // len(supports)
    if len(known) == len(supports) and len(set(supports)) == 1 and dimension(own) > SMALL_SIDE:
        terms = [only_where(tree.index == k, operator) for k, operator in enumerate(known)]
        inner = _planned(trees.Leaf(sum(terms[1:], terms[0])), every)
    elif max(map(dimension, supports)) <= SMALL_SIDE < dimension(own) <= most_states:
        inner = _placed(_chosen_alone(tree, own), own, every)
    else:
        inner = _sum([_planned(term, every) for term in tree.terms])

    def at(bindings: Bindings) -> Apply:
        apply, (index,) = inner.at(bindings), numbers([tree.index], bindings)
        return lambda x: apply(x).map(lambda part: part + 0 * index)  # so that a NaN shows

    return KetMap(at, inner.cost)


def _chosen_alone(tree: trees.Selection, own: Sites) -> KetMap:
    """Of small gates on different systems. The rows of the chosen one are looked up."""
    matrices, numbered, count = [], [], 1  # the number 0 is for padding
    for option in tree.options:
        sites = trees.support(option)
        matrices.append(_matrix(option, sites))
        places = count + np.arange(dimension(sites) ** 2).reshape(dimension(sites), -1)
        count += places.size
        if isinstance(option, trees.Leaf):
            places = places * pattern(option.operator.on(sites)).toarray()
        numbered.append(Tensor.of(places, "operator", sites).on(own).matrix.real)
    padded = LinearMap(sparse.vstack(numbered)).by_rows()
    columns, numbering = (p.reshape(len(p), len(matrices), -1).swapaxes(0, 1) for p in padded)
    is_constant = all(isinstance(o, trees.Leaf) and o.operator.is_constant for o in tree.options)

    def entries(bindings: Bindings, wanted: ArrayLike) -> Split:
        flat = [Split.of(np.zeros(1)), *(matrix(bindings).reshape(-1) for matrix in matrices)]
        return Split(*map(jnp.concatenate, zip(*flat, strict=True))).at(wanted)

    def at(bindings: Bindings) -> Apply:
        index = numbers([tree.index], bindings)[0].astype(np.int32)
        sources, wanted = (jnp.asarray(table, np.int32) for table in (columns, numbering))
        if is_constant:
            with jax.ensure_compile_time_eval():
                table = entries(bindings, wanted)
            return functools.partial(by_rows, table.at(index), sources[index])
        return functools.partial(by_rows, entries(bindings, wanted[index]).stored(), sources[index])

    return KetMap(at, 4 * GATHER_COST * columns.shape[1])
