"""The operations on dense arrays that an opaque operator records, by name, so it can be read.

They take JAX's arrays just as they take NumPy's.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from qenvs.expressions.evaluation import Backend
from qenvs.operators.sites import Sites, dimension, without
from qenvs.support import limits

SMALL_SIDE = 16  # states up to which an operator is best applied as one dense matrix


def added(_: Backend, left: NDArray, right: NDArray) -> NDArray:
    return left + right


def scaled(_: Backend, matrix: NDArray, factor: NDArray) -> NDArray:
    return matrix * factor


def kept_if(backend: Backend, matrix: NDArray, flag: NDArray) -> NDArray:
    return backend.xp.where(flag != 0, matrix, 0)


def chosen(backend: Backend, index: NDArray, *matrices: NDArray) -> NDArray:
    """NaN unless the index is the place of one of them."""
    return backend.xp.select([index == k for k in range(len(matrices))], matrices, np.nan)


def multiplied(_: Backend, left: NDArray, right: NDArray) -> NDArray:
    return left @ right


def outer(backend: Backend, left: NDArray, right: NDArray) -> NDArray:
    return backend.xp.kron(left, right)


def adjoint(_: Backend, matrix: NDArray) -> NDArray:
    return matrix.conj().T


def multiplied_out(_: Backend, ket: NDArray, bra: NDArray) -> NDArray:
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

    def __call__(self, backend: Backend, matrix: NDArray) -> NDArray:
        refuse_dense(min(self.shape))
        identity = backend.xp.eye(dimension(self.onto) // dimension(self.sites), dtype=matrix.dtype)
        return backend.xp.kron(matrix, identity)[np.ix_(*self.order())]


def refuse_dense(side: int) -> None:
    limits.refuse_above(side, limits.DENSE_DIMENSION, "This needs {} dense rows")


@dataclass(frozen=True, eq=False)
class Combined:
    """A constant sparse matrix, and one more for each argument, which is its coefficient."""

    constant: sparse.csr_array
    matrices: tuple[sparse.csr_array, ...]
    function: Callable[..., NDArray]

    def __call__(self, backend: Backend, *weights: NDArray) -> NDArray:
        return self.function(backend, *weights)


@dataclass(frozen=True, eq=False)
class Bounded:
    """A function that cannot be read, but whose value has at most this spectral norm."""

    function: Callable[..., object]
    shape: tuple[int, int]
    norm: float

    def __call__(self, backend: Backend, *arguments: NDArray) -> object:
        return self.function(backend, *arguments)


@dataclass(frozen=True, eq=False)
class Exponentiated(Bounded):
    """Of the sum that `Combined` would make of the same matrices and arguments."""

    constant: sparse.csr_array
    matrices: tuple[sparse.csr_array, ...]
