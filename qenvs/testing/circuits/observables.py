"""What the shots of a Pauli sum can read, and their law on a stabiliser state."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from qenvs.operators.qubits.forms import PauliForm
from qenvs.testing.circuits.tableau import Tableau, Word, clashing, times

_DENSE_QUBITS, _MOST_VALUES = 8, 1_024


def eigenvalues(form: PauliForm) -> np.ndarray | None:
    """All of them; for products that depend on each other some more. None if they are too many."""
    if len(form.sites) <= _DENSE_QUBITS:
        return np.unique(np.linalg.eigvalsh(form.matrix.toarray()).round(12))
    middle, rest = _parts(form)
    values = np.array([middle])
    for word, weight in rest.items():
        values = np.unique(np.add.outer(values, [-weight, weight]).round(12))
        if len(values) > _MOST_VALUES or clashing(list(rest), word):
            return None
    return values


def law(form: PauliForm, state: Tableau) -> tuple[np.ndarray, np.ndarray]:
    """A shot's values and their chances, for a + b P.

    For a longer sum they have its mean and its variance, and bound its reach and its tails.
    """
    middle, rest = _parts(form)
    shift = sum(weight * state.mean(word) for word, weight in rest.items())
    norm = sum(map(abs, rest.values()))
    if len(rest) <= 1:
        odds = shift / (norm or 1)
        return np.array([middle - norm, middle + norm]), np.array([1 - odds, 1 + odds]) / 2
    # Products that anticommute with the same stabilisers lead to the same state, up to a phase.
    first: dict[tuple[int, ...], Word] = {}
    amplitudes: dict[Word, complex] = defaultdict(complex)
    for word, weight in rest.items():
        if syndrome := tuple(clashing(state.stabilisers, word)):
            product, phase = times(first.setdefault(syndrome, word), word)
            amplitudes[first[syndrome]] += weight * phase * state.mean(product)
    reach = norm + abs(shift)
    tails = sum(abs(amplitude) ** 2 for amplitude in amplitudes.values()) / reach**2
    return middle + shift + reach * np.arange(-1, 2), np.array([tails / 2, 1 - tails, tails / 2])


def _parts(form: PauliForm) -> tuple[float, Mapping[Word, float]]:
    rest = dict(zip(form.words, np.real([*form.words.values()]).tolist(), strict=True))  # type: ignore[arg-type]
    return rest.pop((0, 0), 0.0), rest
