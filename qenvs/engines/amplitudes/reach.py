"""Which entries of a state the dynamics can ever make non-zero.

It follows from where the operators have entries, whatever their coefficients, so it holds for
every control and for every draw of a parameter.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import filterfalse

import numpy as np
from scipy import sparse

from qenvs.definition.physics import Physics
from qenvs.operators import trees
from qenvs.operators.layers import on_sites
from qenvs.operators.spectra import block_labels
from qenvs.operators.tensor import Sparse, Tensor
from qenvs.support import limits

_WHOLE_PATTERN_UP_TO = 32  # states of an opaque operator; a larger one is read part by part


def is_structured(physics: Physics) -> bool:
    """Whether the places of all operators' entries are known ahead."""
    operators = [physics.whole_hamiltonian, *(operator for operator, _ in physics.jumps)]
    return all(operator.opaque is None for operator in operators)


def reachable_states(physics: Physics) -> np.ndarray:
    """The basis states that a model that keeps its kets can populate."""
    jumps = (operator for operator, _ in physics.jumps)
    sites, parts = physics.space.sites, _parts(physics.applied)
    blocks = [(_members(block_labels(pattern(part))), part.sites) for part in parts]
    blocks.append((_members(_blocks(physics, list(jumps))), sites))
    reached, count = np.zeros(physics.space.size, bool), 0
    reached[pattern(physics.start).nonzero()[0]] = True
    while count < (count := int(reached.sum())) < len(reached):
        for members, own in blocks:
            reached = on_sites(lambda r, m=members: m @ (m.T @ r) > 0, reached, own, sites)  # type: ignore[misc]
    return np.flatnonzero(reached)


def _members(labels: np.ndarray) -> Sparse:
    """A row for each state, with a 1 in the column of its block."""
    return Sparse((np.ones(len(labels)), (np.arange(len(labels)), labels)))


def reachable_entries(physics: Physics) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the entries that the density matrix can populate."""
    labels = _blocks(physics, _parts(filter(_is_large, physics.applied)))
    members = _members(labels)
    start = members.T @ pattern(physics.start)
    reached = (start @ start.T if physics.start.kind == "ket" else start @ members) > 0
    moving = [
        *filterfalse(_is_large, physics.applied),
        *(operator for operator, _ in physics.jumps),
    ]
    hops = [members.T @ _whole_pattern(operator, physics) @ members for operator in moving]
    sizes, frontier = np.bincount(labels).astype(float), reached
    while frontier.nnz:
        refuse_state(sizes @ reached @ sizes)
        grown = sum((hop @ frontier @ hop.T for hop in hops), reached.astype(float)) > 0
        frontier, reached = grown > reached, grown
    return (members @ reached @ members.T).nonzero()


def under_evolution(physics: Physics, populated: np.ndarray) -> np.ndarray:
    """The basis states that the Hamiltonian and the dissipators can reach from those."""
    labels = _blocks(replace(physics, measured=()))
    hops = [pattern(operator) for operator, _ in physics.jumps]
    while True:
        closed = np.isin(labels, labels[populated])
        populated = sum((hop @ closed for hop in hops), closed) > 0
        if (populated == closed).all():
            return closed


def after_stage(
    physics: Physics, kraus: Sequence[Tensor], observable: Tensor | None, populated: np.ndarray
) -> np.ndarray:
    """The same for one stage, which applies those operators or measures that one."""

    def image(tree: trees.Tree, own: np.ndarray) -> np.ndarray:
        match tree:
            case trees.Product(factors):
                return functools.reduce(lambda moved, f: image(f, moved), reversed(factors), own)
            case trees.Sum(terms):
                return np.any([image(term, own) for term in terms], axis=0)
            case trees.Scaled():
                return image(tree.tree, own)
            case trees.Leaf(operator):
                return _whole_pattern(operator, physics) @ own > 0
        labels = block_labels(_whole_pattern(tree.exponent, physics))
        return np.isin(labels, labels[own])

    if observable is None:
        return image(trees.Sum(tuple(map(trees.tree_of, kraus))), populated)
    # Like an exponential, a projector stays within the blocks of its operator.
    return image(trees.Exponential(_as_measured(observable)), populated)


def _is_large(operator: Tensor) -> bool:
    return operator.opaque is not None and operator.size > _WHOLE_PATTERN_UP_TO


def _parts(operators: Iterable[Tensor]) -> list[Tensor]:
    """Operators that join the same basis states or more, and have no large dense pattern."""
    return [
        part
        for each in operators
        for part in (
            map(trees.written, trees.leaves(trees.tree_of(each)))
            if _is_large(each) or each.is_large_choice
            else [each]
        )
    ]


def _as_measured(operator: Tensor) -> Tensor:
    """The eigenvectors of one that varies are found at run time, and keep to no blocks."""
    return operator if operator.is_constant else replace(operator, opaque=operator.as_node())


def refuse_state(entries: float) -> None:
    remedy = "Use fewer or smaller systems, or a state target in place of a gate."
    what = f"The state would hold {{}} real numbers ({8e-9 * entries:.2g} GB a copy in float64)"
    limits.refuse_above(entries, limits.STATE_ENTRIES, what, remedy)


def _blocks(physics: Physics, joining: Sequence[Tensor] = ()) -> np.ndarray:
    """Blocks of basis states that only a jump or a stage can leave."""
    links = pattern(physics.whole_hamiltonian)
    for operator, _ in physics.jumps:
        links = links + pattern(operator).T @ pattern(operator)
    # A measured operator, and a current, act on one side of the density matrix at a time.
    currents = [m.operator for m in physics.monitors if m.monitor == "homodyne"]
    for acting in (*joining, *map(_as_measured, physics.measured), *currents):
        links = links + _whole_pattern(physics.space.local_operator(acting), physics)
    return block_labels(links)


def _whole_pattern(operator: Tensor, physics: Physics) -> Sparse:
    local = Tensor.of(pattern(operator), "operator", operator.sites, operator.space)
    return pattern(local.on(physics.space.sites))


def pattern(value: Tensor) -> Sparse:
    if value.opaque is not None:
        return Sparse(np.ones(value.shape))
    total = sum((abs(m) for m in value.terms.values()), sparse.csr_array(value.shape))
    return (total > 0).astype(float)
