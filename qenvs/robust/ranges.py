"""The values that a metric can take, from the task's definition."""

import numpy as np

from qenvs.definition.targets import BatteryTarget
from qenvs.engines.amplitudes.generator import hermitian_terms
from qenvs.envs.episode import Episode
from qenvs.expressions.deferred import Deferred, Scalar
from qenvs.expressions.intervals import EVERYTHING, Interval, Ranges, bounds
from qenvs.operators.qubits.forms import PauliForm
from qenvs.operators.qubits.paulis import IDENTITY
from qenvs.operators.spectra import block_eigh, block_labels
from qenvs.operators.states import real_part
from qenvs.operators.tensor import Sparse, Tensor

_DIAGONALISED_UP_TO = 1024  # states in a block


def metric_range(episode: Episode, name: str) -> Interval:
    """Bounds on the entry `name` of `info`; infinite where none is known."""
    task, ranges = episode.drawn, episode.scales.ranges
    if name in task.reported_observables:
        return _expectations(
            task.model.space.local_operator(task.reported_observables[name]), ranges
        )
    if isinstance(value := task.quantities.get(name), Deferred) and value.op == "symbol":
        is_purity = value.data.role == "reduced" and value.data.name.startswith("purity(")
        return (0.0, 1.0) if is_purity else EVERYTHING
    if name not in task.target.quantities or name == "power":
        return EVERYTHING
    if isinstance(task.target, BatteryTarget) and name != "purity":
        low, high = _expectations(task.target.placed(task.model.space), ranges)
        return (low, high) if name == "energy" else (0.0, high - low)
    return 0.0, 1.0


def _expectations(operator: Tensor, ranges: Ranges) -> Interval:
    """The sum of each term's bounds.

    That is exact for a constant matrix, and for Pauli products that are independent and commute.
    """
    if operator.opaque is not None:
        return EVERYTHING
    terms: list[tuple[Scalar, Interval]]
    if isinstance(operator, PauliForm) and operator.size > _DIAGONALISED_UP_TO:
        terms = [(real_part(c), (1 if w == IDENTITY else -1, 1)) for w, c in operator.words.items()]
    else:
        terms = [(c, _spectrum(matrix)) for c, matrix in hermitian_terms(operator)]
    low = high = 0.0
    for coefficient, spectrum in terms:
        ends = [c * e if e else 0.0 for c in bounds(coefficient, ranges) for e in spectrum]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _spectrum(matrix: Sparse) -> Interval:
    if np.bincount(block_labels(matrix)).max() <= _DIAGONALISED_UP_TO:
        values = block_eigh(matrix)[0]
        return float(values.min()), float(values.max())
    centres = matrix.diagonal().real  # Gershgorin's discs
    radii = abs(matrix).sum(axis=1) - abs(centres)
    return float((centres - radii).min()), float((centres + radii).max())
