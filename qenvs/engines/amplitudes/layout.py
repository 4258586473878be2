"""How a state or a map is stored: a real array `x` of shape (size, columns)."""

import abc
import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.engines.base import Storage
from qenvs.expressions.evaluation import Bindings
from qenvs.operators.sites import Sites
from qenvs.operators.tensor import Sparse, Tensor

if TYPE_CHECKING:
    from dynamiqs import QArray

Readout = Callable[[Array], Array]


class Layout(Storage[Array]):
    """A choice of real coordinates. Its methods plan in NumPy and return functions of `x`."""

    sites: Sites
    dimension: int  # of the whole space
    states: np.ndarray  # the basis states that can be populated, rising
    size: int
    columns: int
    signature: tuple  # equal for layouts that read a stored array alike

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self.signature == other.signature

    def __hash__(self) -> int:
        return hash(self.signature)

    def __repr__(self) -> str:
        return f"<{self.form} in {self.size} × {self.columns} real numbers>"

    @property
    def shape(self) -> tuple[int, int]:
        side = self.dimension**2 if self.form == "superoperator" else self.dimension
        return side, 1 if self.form == "ket" else side

    @property
    def stored_numbers(self) -> int:
        return self.size * self.columns

    def of_map(self, columns: int) -> Self:
        """The same coordinates, for what a map makes of several states."""
        widened = copy.copy(self)
        widened.form = "propagator" if self.form == "ket" else "superoperator"
        widened.columns, widened.signature = columns, (*self.signature, columns)
        return widened

    @abc.abstractmethod
    def commutator(self, hamiltonian: Sparse) -> Sparse:
        """The generator of the evolution under a Hermitian operator."""

    @abc.abstractmethod
    def unpack(self, x: Array) -> Array:
        """Each column as a ket or density matrix on the whole space, stacked on the first axis."""

    @abc.abstractmethod
    def pack(self, states: Array) -> Array:
        """The inverse of `unpack`."""

    @abc.abstractmethod
    def stored(self, state: Tensor, bindings: Bindings) -> Array:
        """The coordinates of a ket or a density matrix on the whole space."""

    @abc.abstractmethod
    def expectation(self, operator: Sparse) -> Readout:
        """Of a Hermitian operator."""

    @abc.abstractmethod
    def probabilities(self, bras: Sparse, outcomes: np.ndarray) -> tuple[np.ndarray, Readout]:
        """Sums of ⟨b|ρ|b⟩ over the rows b of `bras` that share an outcome.

        Outcomes that cannot occur are left out; the first result lists those that can.
        """

    def resolved(self, probabilities: Readout) -> Readout:
        """The same probabilities, with 0 in place of what rounding may have left."""
        return probabilities  # a ket leaves only the square of its rounding, which no shots show

    @abc.abstractmethod
    def purity(self, x: Array) -> Array: ...

    @abc.abstractmethod
    def reduced_purity(self, kept: Sites) -> Readout:
        """Of the state reduced to `kept`."""

    @abc.abstractmethod
    def spectrum(self, kept: Sites) -> Readout:
        """Eigenvalues of the state reduced to `kept`, in no order; zeros may be left out."""

    @abc.abstractmethod
    def overlap(self, kept: Sites) -> Callable[[Array, Array], Array]:
        """(x, ψ) ↦ ⟨ψ|ρ|ψ⟩, for a column ψ and the state reduced to `kept`."""

    @abc.abstractmethod
    def root_fidelity(self, kept: Sites) -> Callable[[Array, Array], Array]:
        """(x, W) ↦ the root fidelity of the state reduced to `kept` with W W†."""

    @abc.abstractmethod
    def compose(self, left: Array, right: Array) -> Array:
        """Apply a stored map to a stored state or map."""

    def dense(self, x: Array) -> Array:
        real, imag = self.flat(x).reshape(2, *self.shape)
        return real + 1j * imag

    def qarray(self, x: Array) -> "QArray":
        import dynamiqs as dq

        whole = jnp.vectorize(self.dense, signature="(n,m)->(i,j)")(x)
        dims = tuple(site.size for site in self.sites)
        return dq.asqarray(whole, dims=dims * 2 if self.form == "superoperator" else dims)
