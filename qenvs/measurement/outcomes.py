"""The distinct eigenvalues of observables, alone or measured together."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from qenvs.expressions.deferred import Scalar
from qenvs.operators.qubits import paulis
from qenvs.operators.qubits.forms import PauliForm, PauliSum
from qenvs.operators.sites import joined
from qenvs.operators.spectra import block_eigh
from qenvs.operators.tensor import Sparse, Tensor


@dataclass(frozen=True)
class Basis:
    """A measurement that gives the value of one or several commuting observables."""

    vectors: Tensor  # as the columns of an operator
    outcomes: np.ndarray  # of each vector
    eigenvalues: tuple[np.ndarray, ...]  # of each observable: distinct, and rising
    readings: np.ndarray  # [outcome, observable]: an index into its eigenvalues

    @classmethod
    def of(cls, observable: Tensor) -> Self:
        values, vectors = block_eigh(observable.matrix)
        rising = np.sort(values)
        starts = np.flatnonzero(np.diff(rising, prepend=-np.inf) > resolution(observable))
        middles = (starts + np.append(starts[1:], len(rising))) // 2
        outcomes = np.searchsorted(rising[starts], values, side="right") - 1
        return cls(
            observable.with_terms([(1, vectors)]),
            outcomes,
            (rising[middles],),
            np.arange(len(starts))[:, None],
        )

    def together_with(self, other: "Basis") -> "Basis":
        # Whole-numbered labels keep outcomes apart, however close the eigenvalues are.
        both = self._labels() * len(other.readings) + other._labels()
        values, vectors = block_eigh(both.matrix)
        pairs, outcomes = np.unique(np.rint(values).astype(int), return_inverse=True)
        own, others = np.divmod(pairs, len(other.readings))
        readings = np.hstack([self.readings[own], other.readings[others]])
        return Basis(
            both.with_terms([(1, vectors)]),
            outcomes,
            self.eigenvalues + other.eigenvalues,
            readings,
        )

    def _labels(self) -> Tensor:
        labels, vectors = sparse.diags_array(self.outcomes.astype(float)), self.vectors.matrix
        return self.vectors.with_terms([(1, Sparse(vectors @ labels @ vectors.conj().T))])


def resolution(observable: Tensor) -> float:
    """The difference below which two of its eigenvalues, or entries, are the same."""
    return _precision(observable) * _norm(observable)


def commute(a: Tensor, b: Tensor) -> bool:
    if isinstance(a, PauliForm) and isinstance(b, PauliForm):
        if not a.qubits & b.qubits:
            return True
        commutator: Tensor = _commutator(a, b)
    elif set(a.sites) & set(b.sites):
        commutator = a * b - b * a
    else:
        return True
    return _norm(commutator) <= max(_precision(a), _precision(b)) * _norm(a) * _norm(b)


def are_same(a: Tensor, b: Tensor) -> bool:
    if not (isinstance(a, PauliForm) or isinstance(b, PauliForm)):
        sites = joined(a.sites, b.sites)
        a, b = a.on(sites), b.on(sites)
    return _norm(a - b) <= max(resolution(a), resolution(b))


def _commutator(a: PauliForm, b: PauliForm) -> PauliSum:
    total: dict[paulis.Word, Scalar] = {}
    for (first, c), (second, d) in itertools.product(a.words.items(), b.words.items()):
        if paulis.anticommute(first, second):
            word, phase = paulis.times(first, second)
            total[word] = total.get(word, 0) + 2 * phase * c * d
    return PauliSum.of_words(total, a.space)


def _precision(observable: Tensor) -> float:
    return max(1e-12, 16 * observable.rounding)


def _norm(operator: Tensor) -> float:
    if isinstance(operator, PauliForm):
        return float(np.abs(np.array(list(operator.words.values()), complex)).sum())
    return float(abs(operator.matrix).sum(axis=1).max())
