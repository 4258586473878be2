"""Outcomes that are reported as other outcomes."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.definition.parameters import real_number
from qenvs.measurement.multinomial import Multinomials
from qenvs.numerics.kernels import constant
from qenvs.numerics.threefry import fold_in
from qenvs.support import limits
from qenvs.support.suggest import suggestion


def errors_by_name(error: Any, names: Sequence[str]) -> dict[str, Any]:
    """`error` is for every observable, or a mapping for some of them."""
    if not isinstance(error, Mapping):
        return {} if error is None else dict.fromkeys(names, error)
    for name in error:
        if name not in names:
            hint = suggestion(name, names, "Measured")
            raise ValueError(f"readout_error names {name!r}, which is not measured. {hint}")
    return dict(error)


def confusion(error: Any, name: str, outcomes: int) -> np.ndarray:
    """C[i, j]: the probability that the i-th lowest eigenvalue is reported as the j-th lowest."""
    what = f"The readout_error of {name}"
    limits.refuse_above(outcomes**2, limits.READOUT_ENTRIES, "A confusion matrix has {} entries")
    if not isinstance(error, list | tuple) and np.ndim(error) == 0:
        wrong = real_number(error, what)
        if not 0 <= wrong <= 1:
            raise ValueError(f"{what} is a probability, from 0 to 1, not {error!r}.")
        if outcomes == 1:
            return np.eye(1)
        return np.where(np.eye(outcomes), 1 - wrong, wrong / (outcomes - 1))
    matrix = np.array(error, dtype=object)
    if matrix.shape != (outcomes, outcomes):
        raise ValueError(
            f"{what} has shape {matrix.shape}, but {name} has {outcomes} distinct eigenvalues. "
            "A mapping from names gives each observable a matrix of its own."
        )
    matrix = np.array([[real_number(entry, what) for entry in row] for row in matrix])
    if matrix.min() < 0 or abs(matrix.sum(axis=1) - 1).max() > 1e-6:
        raise ValueError(
            f"{what} needs rows of probabilities that add up to 1: entry [i][j] is for the true "
            f"outcome i and the reported one j. Its rows add up to {matrix.sum(axis=1).tolist()}."
        )
    return matrix / matrix.sum(axis=1, keepdims=True)


def misread(
    true: Array, confusions: Sequence[np.ndarray], keys: Array, shots: int, sampler: str
) -> Array:
    """The shots of each true outcome, spread over the reported ones.

    The counts of all matrices lie end to end, and there is a key a matrix.
    """
    rows = sparse.block_diag([sparse.csr_array(m) for m in confusions], format="csr")
    sizes = np.array([len(matrix) for matrix in confusions])
    owners, starts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
    reported = rows.indices - starts[owners[rows.indices]]
    spread = Multinomials(np.split(reported, rows.indptr[1:-1]), sampler)
    leaves = jax.vmap(fold_in)(keys[owners], np.arange(len(owners)) - starts[owners])
    moved = spread(leaves, constant(rows.data), jnp.nan_to_num(true), shots)
    return (0 * true).at[rows.indices].add(moved)
