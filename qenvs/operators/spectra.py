"""Diagonalising sparse Hermitian matrices one invariant block at a time."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from qenvs.operators.tensor import Sparse
from qenvs.support import limits


def block_labels(pattern: Sparse) -> np.ndarray:
    """For each index, the block that the entries of `pattern` join it to."""
    return connected_components(abs(pattern) > 0, directed=False)[1]


def block_eigh(matrix: Sparse) -> tuple[np.ndarray, Sparse]:
    """Eigenvalues, in no order, and the eigenvectors as sparse columns."""
    labels = block_labels(matrix)
    sizes = np.bincount(labels)
    largest = int(sizes.max())
    limits.refuse_above(largest, limits.DENSE_DIMENSION, "A block of {} states is diagonalised")
    by_block, starts = np.argsort(labels, kind="stable"), np.cumsum(sizes) - sizes
    values, parts = np.empty(len(labels)), []
    for size in np.unique(sizes):
        members = by_block[starts[sizes == size][:, None] + np.arange(size)]
        row, column = (a.ravel() for a in np.broadcast_arrays(members[..., None], members[:, None]))
        blocks = np.asarray(matrix[row, column]).reshape(-1, size, size)
        values[members], vectors = np.linalg.eigh(blocks)
        parts.append((vectors.ravel(), row, column))
    entries, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return values, Sparse((entries, (rows, columns)), shape=matrix.shape)


def factor(density: Sparse, rounding: float) -> Sparse:
    """W with W W† = `density`, and no more columns than its rank."""
    weights, vectors = block_eigh(density)
    # An exact small weight, as in a thermal tail, is kept; diagonalising leaves noise of this size.
    is_exact = np.diff(vectors.tocsc().indptr) == 1
    kept = np.flatnonzero(weights > np.where(is_exact, 0, 16 * rounding * weights.max()))
    return Sparse(vectors[:, kept] @ sparse.diags_array(np.sqrt(weights[kept])))
