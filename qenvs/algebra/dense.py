"""The operations on dense arrays that an opaque operator records, by name, so it can be read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from qenvs.algebra.evaluation import Backend


def added(_: Backend, left: Any, right: Any) -> Any:
    return left + right


def scaled(_: Backend, matrix: Any, factor: Any) -> Any:
    return matrix * factor


def kept_if(backend: Backend, matrix: Any, flag: Any) -> Any:
    return backend.xp.where(flag != 0, matrix, 0)


def multiplied(_: Backend, left: Any, right: Any) -> Any:
    return left @ right


def outer(backend: Backend, left: Any, right: Any) -> Any:
    return backend.xp.kron(left, right)


def adjoint(_: Backend, matrix: Any) -> Any:
    return matrix.conj().T


@dataclass(frozen=True, eq=False)
class Placed:
    """With the identity on further systems, and in another order."""

    copies: int
    rows: np.ndarray
    columns: np.ndarray

    def __call__(self, backend: Backend, matrix: Any) -> Any:
        spread = backend.xp.kron(matrix, backend.xp.eye(self.copies, dtype=matrix.dtype))
        return spread[np.ix_(self.rows, self.columns)]


@dataclass(frozen=True, eq=False)
class Combined:
    """A constant sparse matrix, and one more for each argument, which is its coefficient."""

    constant: Any
    matrices: tuple[Any, ...]
    function: Callable[..., Any]

    def __call__(self, backend: Backend, *weights: Any) -> Any:
        return self.function(backend, *weights)


@dataclass(frozen=True, eq=False)
class Bounded:
    """A function that cannot be read, but whose value has at most this spectral norm."""

    function: Callable[..., Any]
    shape: tuple[int, int]
    norm: float

    def __call__(self, backend: Backend, *arguments: Any) -> Any:
        return self.function(backend, *arguments)
