"""Outcomes that are reported as other outcomes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from qenvs._suggest import suggestion
from qenvs.definition.parameters import real_number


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
