"""Draws as values of their distribution functions, which are uniform if the draws are right.

A form may read earlier draws. Its rank is taken given those, so the ranks are independent too.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr

from qenvs.definition.random import Between, Choice, Draw, Gaussian
from qenvs.expressions.deferred import Symbol, symbols_of
from qenvs.expressions.evaluation import evaluate
from qenvs.testing import reference
from qenvs.testing.pytrees import assert_close

Values = Mapping[str, np.ndarray]  # by name, with episodes on the first axis
_ROUNDING = 1e-12
_NARROW = 1e-8  # of its ends; a shorter interval holds too few numbers to be uniform


def of_draw(name: str, draw: Draw, values: Values, random: np.random.Generator) -> dict[str, Any]:
    """By what they are ranks of. The first two are independent of each other."""
    found = values[name]
    # It spreads the rank of a value that has a probability of its own.
    spare = random.uniform(size=len(found))
    match draw:
        case Between():
            low, high = _numbers(draw.between, values)
            size = np.maximum(abs(low), abs(high))
            inside = np.clip(found, low, high)
            assert_close(found, inside, _ROUNDING * size.max(), f"{name}, outside its interval,")
            is_wide = high - low > _NARROW * size
            return {name: np.divide(inside - low, high - low, out=spare, where=is_wide)}
        case Gaussian():
            (std,) = _numbers([draw.normal], values)
            assert_close(found[std == 0], 0, 0, f"{name}, whose width is 0,")
            return {name: np.where(std == 0, spare, ndtr(found / np.where(std == 0, 1, std)))}
        case Choice():
            return {name: _of_choice(name, draw, values, spare)}
    return _of_haar(name, found.reshape(len(found), draw.shape[0], -1), random)


def _of_choice(name: str, draw: Choice, values: Values, spare: np.ndarray) -> np.ndarray:
    options, found = _numbers(draw.choice, values), values[name]
    weights = _numbers([1] * len(options) if draw.weights is None else draw.weights, values)
    nearest = options[abs(options - found).argmin(axis=0), np.arange(len(found))]
    assert_close(
        found, nearest, _ROUNDING * abs(options).max(), f"{name}, from its nearest choice,"
    )
    is_same = abs(options - nearest) <= _ROUNDING * abs(nearest)
    own, below = (
        (weights * mask).sum(axis=0) for mask in (is_same, (options < nearest) & ~is_same)
    )
    if not (own > 0).all():
        raise AssertionError(f"{name} is {found[own <= 0][0]:g}, whose weight is 0.")
    return np.minimum((below + spare * own) / weights.sum(axis=0), 1)


def _of_haar(name: str, matrices: np.ndarray, random: np.random.Generator) -> dict[str, Any]:
    """For unit vectors, |⟨v|U|w⟩|² is Beta(1, d − 1), which has the moments 1 / C(d + n − 1, n)."""
    _, rows, columns = matrices.shape
    products = matrices.conj().swapaxes(1, 2) @ matrices
    assert_close(products, np.eye(columns), _ROUNDING, f"{name}†{name}")
    left, right = (reference.random_ket(n, int(random.integers(2**32))) for n in (rows, columns))
    entries = {
        f"the first entry of {name}": matrices[:, 0, 0],
        f"the last entry of {name}": matrices[:, -1, -1],
        f"an entry of {name} in another basis": (left.conj().T @ matrices @ right)[:, 0, 0],
    }
    found = {}
    for label, entry in entries.items():
        found[f"the phase of {label}"] = _turns(entry)
        if rows > 1:
            found[f"the size of {label}"] = 1 - np.maximum(1 - abs(entry) ** 2, 0) ** (rows - 1)
    if rows > 1:
        relative = matrices[:, 0, 0] * matrices[:, -1, -1].conj()
        found[f"the phase between the first and last entries of {name}"] = _turns(relative)
    if columns > 1:  # nothing above tells U(k) from SU(k)
        found[f"the phase of the determinant of {name}"] = _turns(np.linalg.det(matrices))
    return found


def _turns(values: np.ndarray) -> np.ndarray:
    return np.angle(values) / (2 * np.pi) + 0.5


def _numbers(listed: Sequence[Any], values: Values) -> np.ndarray:
    """A row for each of `listed`, and a column for each episode."""
    read = {key: values[key.name] for key in symbols_of(*listed)}
    count = len(next(iter(values.values())))
    if all(value.ndim == 1 for value in read.values()):
        return np.real([np.broadcast_to(row, count) for row in evaluate(list(listed), read)]) * 1.0

    def of_episode(index: int) -> list[Any]:  # functions of matrices do not broadcast
        known: dict[Symbol, Any] = {key: value[index] for key, value in read.items()}
        return evaluate(list(listed), known)

    return np.real([of_episode(index) for index in range(count)]).T * 1.0
