"""Which entries of a state the dynamics can ever make non-zero.

It follows from where the operators have entries, whatever their coefficients, so it holds for
every control and for every draw of a parameter.
"""

import numpy as np
from scipy import sparse

from qenvs.algebra.spectra import block_labels
from qenvs.algebra.tensor import Sparse, Tensor
from qenvs.definition.physics import Physics
from qenvs.support import limits


def is_structured(physics: Physics) -> bool:
    """Whether the places of all operators' entries are known ahead."""
    operators = [physics.whole_hamiltonian, *(operator for operator, _ in physics.jumps)]
    return all(operator.opaque is None for operator in operators)


def reachable_states(physics: Physics) -> np.ndarray:
    """The basis states that a model without dissipation can populate."""
    labels = _blocks(physics)
    return np.flatnonzero(np.isin(labels, labels[pattern(physics.start).nonzero()[0]]))


def reachable_entries(physics: Physics) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the entries that the density matrix can populate."""
    labels = _blocks(physics)
    members = Sparse((np.ones(len(labels)), (np.arange(len(labels)), labels)))
    start = members.T @ pattern(physics.start)
    reached = (start @ start.T if physics.start.kind == "ket" else start @ members) > 0
    hops = [members.T @ pattern(operator) @ members for operator, _ in physics.jumps]
    sizes, frontier = np.bincount(labels).astype(float), reached
    while frontier.nnz:
        refuse_state(sizes @ reached @ sizes)
        grown = sum((hop @ frontier @ hop.T for hop in hops), reached.astype(float)) > 0
        frontier, reached = grown > reached, grown
    return (members @ reached @ members.T).nonzero()


def refuse_state(entries: float) -> None:
    remedy = "Use fewer or smaller systems, or a state target in place of a gate."
    what = f"The state would hold {{}} real numbers ({8e-9 * entries:.2g} GB a copy in float64)"
    limits.refuse_above(entries, limits.STATE_ENTRIES, what, remedy)


def _blocks(physics: Physics) -> np.ndarray:
    """Blocks of basis states that only a jump can leave."""
    links = pattern(physics.whole_hamiltonian)
    for operator, _ in physics.jumps:
        links = links + pattern(operator).T @ pattern(operator)
    return block_labels(links)


def pattern(value: Tensor) -> Sparse:
    if value.opaque is not None:
        return Sparse(np.ones(value.shape))
    total = sum((abs(m) for m in value.terms.values()), sparse.csr_array(value.shape))
    return (total > 0).astype(float)
