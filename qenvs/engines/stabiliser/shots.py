"""Shots of commuting Pauli products, which leave the state as it is.

On U|0...0⟩ their outcomes are uniform over an affine space: any one that is possible, changed as a
random product of Z before U would change it.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from qenvs.engines.base import Shots
from qenvs.engines.stabiliser.storage import Kept, StabiliserStorage, T
from qenvs.engines.stabiliser.tableaux import Products, Rows, measured
from qenvs.numerics.kernels import constant
from qenvs.numerics.threefry import fold_in, random_words
from qenvs.operators.qubits.paulis import Pauli, Word


def shots_of(
    experiments: Sequence[Sequence[Word]], storage: StabiliserStorage[T]
) -> Callable[[Kept[T]], Shots]:
    paulis = [Pauli.of(word) for words in experiments for word in words]
    products = Products.of_paulis(paulis, 2 * storage.qubits)

    def prepare(x: Kept[T]) -> Shots:
        found = products.of(storage.tableau(x.bits))
        images = Rows(*(part.reshape(len(experiments), -1, *part.shape[1:]) for part in found))
        reference = jax.vmap(_a_possible_outcome)(images)

        def draw(keys: Array, shot: Array) -> Array:
            flips = jax.vmap(_random_flips, (0, 0, None))(images.x, keys, shot)
            return constant(jnp.where(reference ^ flips, -1, 1)) + x.fault

        return draw

    return prepare


def _a_possible_outcome(images: Rows) -> Array:
    """Whether each reads −1, if +1 is taken wherever there is a choice."""

    def measure(images: Rows, place: Array) -> tuple[Rows, Array]:
        return measured(images, images.at(place), jnp.asarray(False))

    return jax.lax.scan(measure, images, jnp.arange(len(images.phase)))[1]


def _random_flips(x: Array, key: Array, shot: Array) -> Array:
    z = random_words(fold_in(key, shot), x.shape[1])
    return jax.lax.population_count(x & z[None]).sum(axis=1, dtype=jnp.uint32) & 1 != 0
