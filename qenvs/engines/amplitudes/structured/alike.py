"""The small gates of a circuit. Those that differ only in coefficients are compiled once."""

from collections import defaultdict
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from qenvs.engines.amplitudes.generator import Terms, hermitian_terms, real_terms
from qenvs.engines.amplitudes.structured import leaves
from qenvs.expressions.deferred import Symbol, symbol
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import dot
from qenvs.numerics.split_complex import Split
from qenvs.numerics.stacking import stacked
from qenvs.operators import trees
from qenvs.operators.adjoints import is_unitary_tree
from qenvs.operators.dense import SMALL_SIDE

_Gate = trees.Leaf | trees.Exponential


def is_small_gate(leaf: _Gate) -> bool:
    """Whether `small_gates` gives its matrix, or its diagonal if that is all it has."""
    own = trees.written(leaf)
    if isinstance(leaf, trees.Leaf):
        return own.size <= SMALL_SIDE and own.opaque is None and not own.is_constant
    return own.size <= SMALL_SIDE and not trees.is_diagonal(leaf)


def small_gates(tree: trees.Tree) -> Callable[[Bindings], dict[_Gate, Split]]:
    kinds: dict[tuple, dict[_Gate, Terms]] = defaultdict(dict)
    for gate in filter(is_small_gate, trees.leaves(tree)):
        terms = _terms(gate)
        kinds[type(gate), *((m.toarray() + 0j).tobytes() for _, m in terms)][gate] = terms
    planned = [(kind, _from_weights(*next(iter(kind.items())))) for kind in kinds.values()]

    def at(bindings: Bindings) -> dict[_Gate, Split]:
        found: dict[_Gate, Split] = {}
        for kind, from_weights in planned:
            weights = stacked([c for terms in kind.values() for c, _ in terms], bindings)
            every = from_weights(weights.reshape(len(kind), -1)).stored()
            found |= {gate: every.at(k) for k, gate in enumerate(kind)}
        return found

    return at


def _terms(gate: _Gate) -> Terms:
    """An exponent's have real coefficients, and keep it anti-Hermitian whatever those are."""
    if isinstance(gate, trees.Leaf):
        return gate.operator.weighted()
    if is_unitary_tree(gate):
        return [(c, -1j * matrix) for c, matrix in hermitian_terms(1j * gate.exponent)]
    return real_terms(gate.exponent.weighted())


def _from_weights(gate: _Gate, terms: Terms) -> Callable[[Split], Split]:
    """Gates like this one, from a row of coefficients for each."""
    if isinstance(gate, trees.Leaf):
        table = np.stack(
            [m.diagonal() if trees.is_diagonal(gate) else m.toarray() for _, m in terms]
        )
        flat = table.reshape(len(table), -1)
        return lambda weights: weights.times(Split.of(flat), dot).reshape(-1, *table.shape[1:])
    slots = [Symbol("traced", f"coefficient {k} of an exponent") for k in range(len(terms))]
    general = zip(map(symbol, slots), (matrix for _, matrix in terms), strict=True)
    rule = leaves.of_exponential(trees.Exponential(gate.exponent.with_terms(general)))

    def matrix(weights: jax.Array) -> Split:
        identity = Split.of(np.eye(gate.exponent.size)[None])
        return rule.at(dict(zip(slots, jnp.unstack(weights), strict=True)))(identity).at(0)

    return lambda weights: jax.vmap(matrix)(weights.real)
