"""The operations on dense arrays that an opaque operator records, by name, so it can be read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from qenvs.expressions.evaluation import Backend
from qenvs.operators.sites import Sites, dimension, without
from qenvs.support import limits

SMALL_SIDE = 16  # states up to which an operator is best applied as one dense matrix


def added(_: Backend, left: Any, right: Any) -> Any:
    return left + right


def scaled(_: Backend, matrix: Any, factor: Any) -> Any:
    return matrix * factor


def kept_if(backend: Backend, matrix: Any, flag: Any) -> Any:
    return backend.xp.where(flag != 0, matrix, 0)


def chosen(backend: Backend, index: Any, *matrices: Any) -> Any:
    """NaN unless the index is the place of one of them."""
    return backend.xp.select([index == k for k in range(len(matrices))], matrices, np.nan)


def multiplied(_: Backend, left: Any, right: Any) -> Any:
    return left @ right


def outer(backend: Backend, left: Any, right: Any) -> Any:
    return backend.xp.kron(left, right)


def adjoint(_: Backend, matrix: Any) -> Any:
    return matrix.conj().T


def multiplied_out(_: Backend, ket: Any, bra: Any) -> Any:
    """A product that is no product of operators."""
    return ket @ bra


@dataclass(frozen=True, eq=False)
class Placed:
    """A value on `sites`, with the identity on the rest of `onto`, and in that order."""

    sites: Sites
    onto: Sites
    shape: tuple[int, int]  # of the result

    def order(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the columns of the result, as those of value ⊗ identity."""
        axes = self.sites + without(self.onto, self.sites)
        states = np.arange(dimension(axes)).reshape([site.size for site in axes])
        order = states.transpose([axes.index(site) for site in self.onto]).ravel()
        return order[: self.shape[0]], order[: self.shape[1]]

    def __call__(self, backend: Backend, matrix: Any) -> Any:
        refuse_dense(min(self.shape))
        identity = backend.xp.eye(dimension(self.onto) // dimension(self.sites), dtype=matrix.dtype)
        return backend.xp.kron(matrix, identity)[np.ix_(*self.order())]


def refuse_dense(side: int) -> None:
    limits.refuse_above(side, limits.DENSE_DIMENSION, "This needs {} dense rows")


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


@dataclass(frozen=True, eq=False)
class Exponential(Bounded):
    """Of the sum that `Combined` would make of the same matrices and arguments."""

    constant: sparse.csr_array
    matrices: tuple[sparse.csr_array, ...]
