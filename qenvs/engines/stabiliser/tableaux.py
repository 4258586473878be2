"""Bit-packed tableaux in JAX. Their rows mean what those of `SymbolicTableau` do.

No X or Z bit ever depends on a sign, so under `vmap` episodes that differ only in signs share them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.operators.qubits.paulis import Pauli
from qenvs.support import limits

WORD = 32  # bits


class Rows(NamedTuple):
    """Pauli products i^phase X^x Z^z. A tableau has 2 n of them, and then the identity."""

    x: Array  # with the words on the last axis
    z: Array
    phase: Array  # only its two lowest bits count

    def at(self, index: Array | np.ndarray | slice) -> "Rows":
        return Rows(*(part.at[index].get(mode="promise_in_bounds") for part in self))

    def times(self, other: "Rows") -> "Rows":
        phase = self.phase + other.phase + 2 * _ones(self.z & other.x)
        return Rows(self.x ^ other.x, self.z ^ other.z, phase)

    @property
    def is_random(self) -> Array:
        return (self.x != 0).any(axis=-1)

    @property
    def is_negative(self) -> Array:
        """The value of one that is not random."""
        return self.phase & 2 != 0


class Products(NamedTuple):
    """Products of a tableau's rows, each times a power of i."""

    factors: Array  # on the last axis, in the order in which `of` multiplies them
    phase: Array

    @staticmethod
    def listing(products: Sequence[tuple[Sequence[int], int]], identity: int) -> "Products":
        """From the rows and the phase of each. Short ones are filled with the row `identity`."""
        depth = max(max(len(rows) for rows, _ in products) - 1, 0).bit_length()
        what = "The stages of this circuit take a table of {} numbers"
        limits.refuse_above(len(products) << depth, limits.TABLE_ENTRIES, what)
        factors = np.full((len(products), 1 << depth), identity, np.int32)
        for own, (rows, _) in zip(factors, products, strict=True):
            own[: len(rows)] = rows
        # With the bits of their places reversed, neighbours lie half the list apart.
        order = np.arange(1 << depth).reshape([2] * depth).T.ravel()
        return Products(factors[:, order], np.array([p for _, p in products], np.uint32))  # type: ignore[arg-type]

    @staticmethod
    def of_paulis(paulis: Sequence[Pauli], identity: int) -> "Products":
        return Products.listing([(each.rows, each.phase) for each in paulis], identity)

    def at(self, index: Array) -> "Products":
        return Products(*(jnp.asarray(p).at[index].get(mode="promise_in_bounds") for p in self))

    def of(self, tableau: Rows) -> Rows:
        rows = tableau.at(jnp.moveaxis(self.factors, -1, 0))
        while half := len(rows.phase) // 2:
            rows = Rows(*(p[:half] for p in rows)).times(Rows(*(p[half:] for p in rows)))
        return Rows(rows.x[0], rows.z[0], rows.phase[0] + self.phase)


def packed(paulis: Sequence[Pauli], qubits: int) -> Rows:
    """In NumPy, with the identity appended."""
    size, listed = 4 * -(-qubits // WORD), [*paulis, Pauli(0, 0)]
    x, z = (
        np.frombuffer(b"".join(each[k].to_bytes(size, "little") for each in listed), "<u4")
        for k in (0, 1)
    )
    phases = np.array([each.phase for each in listed], np.uint32)
    return Rows(x.reshape(len(listed), -1), z.reshape(len(listed), -1), phases)  # type: ignore[arg-type]


def measured(tableau: Rows, image: Rows, coin: Array) -> tuple[Rows, Array]:
    """The state after a product with this `image` is measured, and whether that read −1.

    Where the outcome is random, `coin` gives it.
    """
    is_negative = jnp.where(image.is_random, coin, image.is_negative)
    is_first = jnp.arange(image.x.shape[-1]) == jnp.argmax(image.x != 0)
    pivot = jnp.where(is_first, image.x & -image.x, 0)
    axis = Rows(image.x[None], (image.z ^ pivot)[None], image.phase + 2 * coin.astype(jnp.uint32))
    turns = image.is_random & (_ones(tableau.x & axis.z ^ tableau.z & axis.x) & 1 != 0)
    turned = tableau.times(axis)
    x, z = (jnp.where(turns[:, None], turned[k], tableau[k]) for k in (0, 1))
    return Rows(x, z, jnp.where(turns, turned.phase, tableau.phase)), is_negative


def projected(tableau: Rows, products: Products) -> tuple[Array, Array]:
    """Measure them in turn, taking +1 wherever there is a choice: which read −1, and had one."""

    def measure(tableau: Rows, product: Products) -> tuple[Rows, tuple[Array, Array]]:
        image = product.of(tableau)
        tableau, is_negative = measured(tableau, image, jnp.asarray(False))
        return tableau, (is_negative, image.is_random)

    return jax.lax.scan(measure, tableau, products)[1]


def unpacked(words: Array, count: int) -> Array:
    """The first `count` bits of the words on the last axis."""
    places = np.arange(count, dtype=np.uint32)
    shifts = jnp.expand_dims(places % WORD, range(words.ndim - 1))
    return words[..., places // WORD] >> shifts & 1 != 0


def _ones(words: Array) -> Array:
    return jax.lax.population_count(words).sum(axis=-1, dtype=jnp.uint32)
