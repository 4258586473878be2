"""What a stabiliser engine stores, and the ket that it stands for where that fits."""

import abc
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.engines.base import Storage
from qenvs.engines.stabiliser.tableaux import Products, Rows, projected, unpacked
from qenvs.numerics.kernels import constant
from qenvs.support import limits

if TYPE_CHECKING:
    from dynamiqs import QArray

T = TypeVar("T")


class Kept(NamedTuple, Generic[T]):
    """An episode's state. Bits cannot hold a NaN, so `fault` does."""

    bits: T
    fault: Array  # 0, or NaN once a number that the state rests on was NaN


@dataclass(frozen=True)
class StabiliserStorage(Storage[Kept[T]]):
    qubits: int
    form = "ket"

    @abc.abstractmethod
    def tableau(self, bits: T) -> Rows: ...

    @property
    def has_amplitudes(self) -> bool:  # type: ignore[override]
        return 2**self.qubits <= limits.DIMENSION

    @property
    def shape(self) -> tuple[int, int]:
        return (2**self.qubits if self.has_amplitudes else 0), 1

    def flat(self, x: Kept[T]) -> Array:
        if not self.has_amplitudes:
            return constant(np.zeros(0))
        ket = self.ket(x)[:, 0]
        return jnp.concatenate([ket.real, ket.imag])

    def qarray(self, x: Kept[T]) -> "QArray":
        import dynamiqs as dq

        read = self.ket
        for _ in range(jnp.ndim(x.fault)):
            read = jax.vmap(read)  # type: ignore[assignment]
        return dq.asqarray(jax.jit(read)(x), dims=(2,) * self.qubits)

    def from_array(self, value: Array) -> NoReturn:
        raise ValueError("A stabiliser circuit cannot take a state from its amplitudes.")

    def ket(self, x: Kept[T]) -> Array:
        """As a column. A tableau has no global phase: the first amplitude but 0 is positive."""
        if not self.has_amplitudes:
            raise ValueError(
                f"A state of {self.qubits} qubits has no amplitudes here: it is kept as a "
                "stabiliser tableau. Read its observables, with env.info(state)."
            )
        return _ket(self.tableau(x.bits), self.qubits)[:, None] + x.fault


def _ket(tableau: Rows, qubits: int) -> Array:
    """The first basis state that it holds, projected by each of its stabilisers U Z U†."""
    weights, states = 1 << np.arange(qubits, dtype=np.int32)[::-1], jnp.arange(2**qubits)
    each_z = Products.listing([((2 * q + 1,), 0) for q in range(qubits)], 2 * qubits)
    first = (weights * projected(tableau, each_z)[0]).sum()
    # Stabiliser k anticommutes with the Pauli of a row if that row has an X at k.
    anticommutes = unpacked(tableau.x[:-1], qubits).T
    has_factor = anticommutes[:, np.arange(2 * qubits) ^ 1]
    shape = Products.listing([(range(2 * qubits), 0)], 2 * qubits).factors
    factors = jnp.where(jnp.pad(has_factor, ((0, 0), (0, 1)))[:, shape[0]], shape, 2 * qubits)
    phases = Products(factors, jnp.zeros(qubits, jnp.uint32)).of(tableau).phase
    x, z = ((weights[None] * has_factor[:, k::2]).sum(axis=1) for k in (0, 1))
    undone = constant(np.array([1, -1j, -1, 1j]))[phases & 3]

    def project(ket: Array, stabiliser: tuple[Array, Array, Array]) -> tuple[Array, None]:
        x, z, factor = stabiliser
        signed = jnp.where(jax.lax.population_count(states & z) & 1, -ket, ket)
        return ket + factor * signed[states ^ x], None

    ket = jax.lax.scan(project, (states == first).astype(undone.dtype), (x, z, undone))[0]
    return ket / jnp.linalg.norm(ket)
