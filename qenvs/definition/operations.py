"""A stage worked out on a space: the operators that it applies, and what it can read."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from qenvs.definition.stages import ChannelStage, GateStage, MeasureStage, ResetStage, StepStage
from qenvs.expressions.deferred import Deferred, Scalar, combination, is_scalar, node, symbols_of
from qenvs.expressions.evaluation import Bindings
from qenvs.operators import matrices
from qenvs.operators.qubits.forms import PauliChoice
from qenvs.operators.scalars import Operand
from qenvs.operators.sites import joined
from qenvs.operators.spectra import block_eigh, factor
from qenvs.operators.systems import Space, System, SystemArray
from qenvs.operators.tensor import Sparse, Tensor, describe
from qenvs.support import limits

RESOLUTION = 1e-9  # of eigenvalues, relative to the largest


@dataclass(frozen=True, eq=False)
class Spectrum:
    """An observable's distinct eigenvalues, rising. The rest has an entry for each eigenvector."""

    values: np.ndarray
    labels: np.ndarray  # the place of its eigenvalue in `values`; they rise too
    vectors: Sparse  # as columns

    @staticmethod
    def of(observable: Tensor, point: Bindings) -> "Spectrum":
        levels, vectors = block_eigh(observable.at(point))
        order = np.argsort(levels, kind="stable")
        levels, scale = levels[order], float(abs(levels).max()) or 1.0
        labels = np.cumsum(np.diff(levels, prepend=levels[0]) > RESOLUTION * scale)
        means = np.bincount(labels, levels) / np.bincount(labels)
        digits = -int(np.floor(np.log10(RESOLUTION * scale)))
        values = np.array([round(mean, digits) + 0.0 for mean in means.tolist()])
        return Spectrum(values, labels, Sparse(vectors[:, order]))

    def projectors(self, like: Tensor) -> list[Tensor]:
        parts = (self.vectors[:, self.labels == label] for label in range(len(self.values)))
        return [like.with_terms([(1, Sparse(part @ part.conj().T))]) for part in parts]


def listed_operators(stage: StepStage) -> Sequence[Operand]:
    """The gate or the Kraus operators that are written in it."""
    listed: Sequence[Operand]
    match stage:
        case GateStage():
            return [stage.gate]
        case ChannelStage(channel=listed):
            if not isinstance(listed, list | tuple) or not listed:
                raise TypeError(f"A channel is a list of Kraus operators, not {describe(listed)}.")
        case MeasureStage(measure=list() | tuple() as listed):
            if not listed:
                raise ValueError("A measurement needs at least one Kraus operator.")
        case _:
            return []
    limits.refuse_above(len(listed), limits.KRAUS_OPERATORS, "This stage has {} Kraus operators")
    return listed


def kraus_operators(stage: StepStage, space: Space) -> list[Tensor]:
    """Those of `stage`, on the systems that any of them touches; none for an observable."""
    listed = _resetting(stage, space) if isinstance(stage, ResetStage) else listed_operators(stage)
    if not listed:
        return []
    local = [space.local_operator(operator) for operator in listed]
    sites = functools.reduce(joined, (operator.sites for operator in local))
    return [operator.on(sites) for operator in local]


def observable(stage: StepStage, space: Space) -> Tensor | None:
    if not isinstance(stage, MeasureStage) or isinstance(stage.measure, list | tuple):
        return None
    return space.local_operator(stage.measure)  # type: ignore[arg-type]


def options(operator: Tensor) -> Sequence[Tensor]:
    """The entries of the list that it is picked from, or else itself."""
    if isinstance(operator, PauliChoice):
        return [each for option in operator.options for each in options(option)]
    return operator.choice[1] if operator.choice else [operator]


def require_no_controls(observable: Tensor) -> None:
    read = symbols_of(*options(observable))
    if controls := sorted(key.name for key in read if key.role == "control"):
        raise ValueError(
            f"A measured operator cannot depend on the control {controls[0]}, except as an entry "
            "of a list. Turn the state with a gate first, or give a list of Kraus operators."
        )


def loses_information(stage: StepStage) -> bool:
    if isinstance(stage, MeasureStage):
        error = 0 if stage.readout_error is None else stage.readout_error
        rows = _rows(error) if isinstance(error, Sequence | Tensor) else [[0, error]]
        others = (entry for i, row in enumerate(rows) for j, entry in enumerate(row) if i != j)
        return any(isinstance(entry, Deferred) or entry != 0 for entry in others)
    return isinstance(stage, ChannelStage | ResetStage)


def confusion(stage: MeasureStage, count: int) -> list[list[Scalar]] | None:
    """For each true outcome, the chance of each report; None if the readout is perfect."""
    error = stage.readout_error
    if error is None:
        return None
    if stage.noise is not None:
        raise ValueError("A weak measurement has no readout error; raise its `noise` instead.")
    is_matrix = isinstance(error, list | tuple | Tensor)
    if isinstance(error, bool) or not (is_scalar(error) or is_matrix):
        raise TypeError(f"A readout error is a number or a matrix, not {describe(error)}.")
    limits.refuse_above(count**2, limits.READOUT_ENTRIES, "A confusion matrix has {} entries")
    if not isinstance(error, Sequence | Tensor):
        right, wrong = (1 - error, error / (count - 1)) if count > 1 else (1, 0)
        return [[right if i == j else wrong for j in range(count)] for i in range(count)]
    rows = _rows(error)
    if len(rows) != count or any(len(row) != count or not all(map(is_scalar, row)) for row in rows):
        raise ValueError(
            f"With {count} outcomes, the confusion matrix is {count} × {count} numbers."
        )
    return rows


def reset_state(stage: ResetStage, space: Space) -> Tensor:
    """What the systems are put in."""
    systems = stage.systems
    if not systems or not all(isinstance(each, System | SystemArray) for each in systems):
        raise TypeError(f"`reset` takes a system, such as q, not {describe(stage.reset)}.")
    own = space.only(systems)
    return own.ket(*[0] * len(systems)) if stage.to is None else own.state(stage.to)


def _resetting(stage: ResetStage, space: Space) -> list[Tensor]:
    """W |i⟩⟨j| for every j, where W W† is the new state."""
    state = reset_state(stage, space)
    limits.refuse_above(state.size, limits.KRAUS_OPERATORS, "This resets {} states")
    basis = sparse.eye_array(state.size, format="csr")
    kets = [Tensor.of(basis[:, [j]], "ket", state.sites) for j in range(state.size)]
    if state.kind == "ket":
        columns = [state]
    elif state.is_constant:
        root = factor(state.matrix, state.rounding)
        columns = [Tensor.of(root[:, [k]], "ket", state.sites) for k in range(root.shape[1])]
    else:
        columns = [matrices.sqrt(state) * ket for ket in kets]
    limits.refuse_above(len(columns) * len(kets), limits.KRAUS_OPERATORS, "This takes {} operators")
    return [replace(column * ket.dag(), space=space.sites) for column in columns for ket in kets]


def _rows(matrix: Sequence[Any] | Tensor) -> list[list[Scalar]]:
    if not isinstance(matrix, Tensor):
        return [list(row) if isinstance(row, list | tuple) else [row] for row in matrix]
    terms = [(c, m.toarray().tolist()) for c, m in matrix.weighted()]

    def entry(i: int, j: int) -> Scalar:
        if matrix.opaque is not None:
            return node("array", (matrix.opaque,), lambda _, dense: dense[i, j])
        return combination((m[i][j], c) for c, m in terms)

    rows, columns = map(range, matrix.shape)
    return [[entry(i, j) for j in columns] for i in rows]
