"""The exponential of a sum of Pauli products, as a product of turns."""

import cmath
import itertools
import math
from collections.abc import Sequence

from qenvs.expressions.deferred import Deferred, Scalar, apply
from qenvs.operators.qubits import paulis
from qenvs.operators.qubits.forms import PauliChoice, PauliForm, PauliSum
from qenvs.operators.qubits.paulis import IDENTITY, Terms, Word
from qenvs.support import limits


def exponential(exponent: PauliForm) -> PauliForm | None:
    """None unless its terms commute, but for sets of known ones that all anticommute."""
    if isinstance(exponent, PauliChoice):
        options = [exponential(option) for option in exponent.options]
        is_found = all(option is not None for option in options)
        return PauliChoice.among(exponent.index, options) if is_found else None
    words = [word for word in exponent.words if word != IDENTITY]
    limits.refuse_above(
        len(words), 2 * limits.CIRCUIT_QUBITS, "This exponent has {} Pauli products"
    )
    factors = []
    for clashing in _clashing_sets(words):
        if (turn := _turn({word: exponent.words[word] for word in clashing})) is None:
            return None
        factors.append(PauliSum.of_words(turn, exponent.space))
    phase = exponent.identity() * _exp(exponent.words.get(IDENTITY, 0))
    return math.prod(factors, start=phase)  # type: ignore[type-var, return-value]


def _clashing_sets(words: Sequence[Word]) -> list[list[Word]]:
    """The smallest sets of which each commutes with all the others."""
    left, found = list(words), []
    while left:
        found.append(own := [left.pop(0)])
        for word in own:  # which grows
            if met := [other for other in left if paulis.anticommute(word, other)]:
                own += met
                left = [other for other in left if other not in met]
    return found


def _turn(terms: Terms) -> Terms | None:
    """The exponential of terms that all anticommute, so that their sum squares to a number."""
    angle, *others = weights = list(terms.values())
    axis: Terms = dict.fromkeys(terms, 1)
    if others:
        is_known = not any(isinstance(weight, Deferred) for weight in weights)
        if not is_known or not all(
            paulis.anticommute(*p) for p in itertools.combinations(terms, 2)
        ):
            return None
        if not (angle := cmath.sqrt(sum(c * c for c in weights))):  # type: ignore[arg-type]
            return None
        axis = {word: c / angle for word, c in terms.items()}
    rising, falling = _exp(angle), _exp(-angle)
    odd = {word: c * (rising - falling) / 2 for word, c in axis.items()}
    return paulis.without_residue({IDENTITY: (rising + falling) / 2, **odd}, 1e-14)


def _exp(value: Scalar) -> Scalar:
    return apply("exp", value) if isinstance(value, Deferred) else cmath.exp(value)
