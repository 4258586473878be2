"""Reading expectations, probabilities and a state's fidelity off the stored state."""

import numpy as np
from jax import Array
from scipy import sparse

from qenvs.engines.amplitudes.generator import hermitian_terms
from qenvs.engines.amplitudes.kets import Kets
from qenvs.engines.amplitudes.kraus import keeps_structure
from qenvs.engines.amplitudes.layout import Layout, Readout
from qenvs.engines.amplitudes.structured.maps import structured_expectation
from qenvs.engines.base import Reading
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.numerics.backend import JAX, dense
from qenvs.numerics.fidelity import square_root_factor
from qenvs.numerics.kernels import added, constant, dot
from qenvs.operators.eigen import Precise
from qenvs.operators.sites import Sites, dimension, reindex, without
from qenvs.operators.spectra import factor
from qenvs.operators.tensor import Sparse, Tensor
from qenvs.operators.trees import tree_of

_SPARSE_UP_TO = 2_048  # states; on more, an observable is applied to kets by its structure


def expectation(operator: Tensor, layout: Layout) -> Reading[Array]:
    """The operator is Hermitian and on the whole space. It may depend on drawn parameters."""

    def of_dense(x: Array, bindings: Bindings) -> Array:
        matrix, states = dense(operator, bindings), layout.unpack(x)
        densities = dot(states, states.conj().mT) if states.shape[2] == 1 else states
        return (matrix.T[None] * densities).sum().real

    is_large = operator.opaque is not None or len(layout.states) > _SPARSE_UP_TO
    if is_large and isinstance(layout, Kets) and keeps_structure(operator, layout):
        return structured_expectation(tree_of(operator), layout)
    if operator.opaque is not None:
        return of_dense
    terms = [(c, layout.expectation(matrix)) for c, matrix in hermitian_terms(operator)]

    def read(x: Array, bindings: Bindings) -> Array:
        weights = evaluate([c for c, _ in terms], bindings, JAX)
        values = [w * term(x) for w, (_, term) in zip(weights, terms, strict=True)]
        return added(values) if values else 0 * x[0, 0]

    return read


def probabilities(
    vectors: Tensor, outcomes: np.ndarray, layout: Layout
) -> tuple[np.ndarray, Readout]:
    bras = _whole_bras(vectors.matrix, vectors.sites, layout)
    return layout.probabilities(bras, np.repeat(outcomes, bras.shape[0] // len(outcomes)))


def state_fidelity(goal: Tensor, layout: Layout) -> Reading[Array]:
    """The systems that `goal` is not on are traced out."""
    columns = None
    if goal.is_constant:
        columns = goal.matrix if goal.kind == "ket" else factor(goal.matrix, goal.rounding)
        if columns.shape[1] == 1:
            bras = _whole_bras(columns, goal.sites, layout)
            overlap = layout.probabilities(bras, np.zeros(bras.shape[0], int))[1]
            return lambda x, _: overlap(x).sum() + 0 * x[0, 0]
    elif goal.kind == "ket":
        with_goal = layout.overlap(goal.sites)
        return lambda x, bindings: with_goal(x, dense(goal, bindings))
    root_fidelity = layout.root_fidelity(goal.sites)
    if columns is not None:
        return lambda x, _: root_fidelity(x, constant(columns.toarray())) ** 2
    # Taken before the matrix is rounded, its root keeps the small weights of a thermal tail.
    root = Precise(lambda _, density: square_root_factor(density.matrix), goal).as_node()
    return lambda x, bindings: root_fidelity(x, evaluate([root], bindings, JAX)[0]) ** 2


def _whole_bras(kets: Sparse, sites: Sites, layout: Layout) -> Sparse:
    """The bras of kets on `sites`, each joined with every basis bra of the other systems."""
    rest = without(layout.sites, sites)
    order = reindex(np.arange(layout.dimension), layout.sites, sites + rest)
    return sparse.kron(kets.conj().T, sparse.eye_array(dimension(rest)), format="csr")[:, order]
