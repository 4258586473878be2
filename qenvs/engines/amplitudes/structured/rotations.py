"""exp(−i H) for a family of Hamiltonians that all have the eigenvectors of one, up to phases.

That is so if H = r A for a fixed A. It is also so if H = z B + z* B†, and a diagonal N has
[N, B] = B: then H = |z| T (B + B†) T† with T = exp(i arg(z) N). Displacements, squeezing, beam
splitters and a qubit's turns are all of this kind, and so are their conditional forms.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse.csgraph import breadth_first_order

from qenvs.engines.amplitudes.generator import Terms, hermitian_terms
from qenvs.engines.amplitudes.structured.axes import Apply, Blocks, KetMap, by_entries
from qenvs.expressions.deferred import Deferred
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.numerics.backend import JAX
from qenvs.numerics.derivatives import CustomJvp
from qenvs.numerics.kernels import constant, dot, pruned
from qenvs.numerics.split_complex import Split, phase, phase_minus_one
from qenvs.operators.spectra import block_eigh, block_labels
from qenvs.operators.tensor import Sparse, Tensor

_ROUNDING = 1e-14
_NEAR_ZERO = {8: 1e-11, 4: 1e-6}  # radians, by the bytes in a float


def _rotated(amplitude: Deferred | complex, axis: Sparse, charges: np.ndarray | None) -> KetMap:
    """`amplitude` is r or z, `axis` is A or B + B†, and `charges` is the diagonal of N."""
    levels, found = block_eigh(axis if axis.imag.count_nonzero() else axis.real)
    blocks, top = Blocks(axis), float(abs(levels).max())
    rows, columns = blocks.rows.ravel(), blocks.columns.ravel()
    vectors = (found[rows, columns] * (rows >= 0) * (columns >= 0)).reshape(blocks.rows.shape)
    is_real = np.isrealobj(vectors)

    def times(matrices: np.ndarray, x: Split) -> Split:
        return blocks.times(constant(matrices) if is_real else Split.of(matrices), x)

    def at(bindings: Bindings) -> Apply:
        (z,) = evaluate([top * amplitude], bindings, JAX)  # about the largest angle
        turn, radius = None, constant(z.real)
        if charges is not None:
            real, imag = _off_zero(jnp.stack(Split.of(z)))
            turn = phase(_multiples(jnp.arctan2(imag, real), charges))
            radius = jnp.sqrt(real * real + imag * imag)
        # The change is applied apart from the state, or a small radius would lose its gradient.
        change = phase_minus_one(_multiples(-radius, levels[blocks.states] / top))

        def apply(x: Split) -> Split:
            turned = x if turn is None else by_entries(turn.conj(), x)
            spectrum = times(vectors.conj().swapaxes(1, 2), blocks.packed(turned))
            moved = blocks.unpacked(times(vectors, by_entries(change, spectrum)))
            return x.plus(moved if turn is None else by_entries(turn, moved))

        return apply

    return KetMap(at, blocks.side * (4 if is_real else 8) + 12)


def _multiples(number: Array, factors: np.ndarray) -> Array:
    """As a matrix product, whose gradient is one too. XLA's sums are far slower."""
    return dot(number[None], constant(factors[None]))


@CustomJvp
def _off_zero(point: Array) -> Array:
    """The identity. At 0 the angle has no derivative, so one is taken just beside it."""
    return point


@_off_zero.defjvp
def _beside_zero(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (point,), least = primals, _NEAR_ZERO[primals[0].dtype.itemsize]
    return point + jnp.where(abs(point).max() < least, 2 * least, 0), tangents[0]


def rotation(hamiltonian: Tensor) -> KetMap | None:
    """For a Hermitian operator that is not diagonal; None unless it is proved of such a form."""
    terms = hermitian_terms(hamiltonian)
    largest = [matrix / abs(matrix).max() for _, matrix in terms]
    axis, charges = largest[0], None
    weights = _weights(axis / 2, terms, is_real=True)
    if weights is None:
        raising = _raising(largest)
        if raising is None or (charges := _charges(raising)) is None:
            return None
        if (weights := _weights(raising, terms, is_real=False)) is None:
            return None
        axis = raising + raising.conj().T
    return _rotated(sum(w * c for w, (c, _) in zip(weights, terms, strict=True)), axis, charges)


def _weights(part: Sparse, terms: Terms, is_real: bool) -> list[complex] | None:
    """The w for which each term's matrix is w `part` + its adjoint, if there are such."""
    norm = abs(part.multiply(part.conj())).sum()
    weights = [complex(part.conj().multiply(matrix).sum() / norm) for _, matrix in terms]
    weights = [w.real / 2 for w in weights] if is_real else weights
    for weight, (_, matrix) in zip(weights, terms, strict=True):
        half = weight * part
        if abs(half + half.conj().T - matrix).max() > _ROUNDING * abs(matrix).max():
            return None
    return weights


def _raising(matrices: list[Sparse]) -> Sparse | None:
    """The combination of two of them that is 0 opposite the first one's largest entry."""
    entries = matrices[0].tocoo()
    i, j = (int(side[abs(entries.data).argmax()]) for side in entries.coords)
    other = max(matrices, key=lambda matrix: abs((matrix[j, i] * matrices[0][i, j]).imag))
    found = Sparse(matrices[0] * other[j, i] - other * matrices[0][j, i])
    if abs(found[i, j]) < 1e-6:
        return None
    found = found / found[i, j]
    real, imag = (part * (abs(part) > _ROUNDING) for part in (found.data.real, found.data.imag))
    return pruned(Sparse((real + 1j * imag, found.indices, found.indptr), shape=found.shape))


def _charges(raising: Sparse) -> np.ndarray | None:
    """Numbers that each entry of `raising` raises by 1, from its column to its row."""
    links = (abs(raising) > 0).astype(float)
    steps, charges = (links - links.T).todok(), np.zeros(raising.shape[0])
    for root in np.unique(block_labels(links), return_index=True)[1]:
        order, parents = breadth_first_order(links, root, directed=False)
        for state in order[1:]:
            charges[state] = charges[parents[state]] + steps[state, parents[state]]
    rows, columns = links.nonzero()
    return charges if (charges[rows] == charges[columns] + 1).all() else None
