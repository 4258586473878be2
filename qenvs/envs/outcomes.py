"""How a step's outcomes are held: each by its name, or for a circuit as one array under `ALL`.

An array for each of some thousand outcomes would take minutes to compile.
"""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.expressions.entries import Row, row_key
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import constant

Held = dict[str, Array]
ALL = "all outcomes"  # no outcome's name has a space


def bound_row(bindings: Bindings) -> Row:
    """A circuit's outcomes of this step so far."""
    return bindings[row_key("outcome")]


def by_name(held: Mapping[str, Array], names: Sequence[str]) -> dict[str, Array]:
    if ALL not in held:
        return {name: held[name] for name in names}
    row = held[ALL]
    each = np.moveaxis(row, -1, 0) if isinstance(row, np.ndarray) else jnp.unstack(row, axis=-1)
    return dict(zip(names, each, strict=True))


def as_row(held: Mapping[str, Array], names: Sequence[str]) -> Array:
    """With the outcomes on the last axis."""
    if ALL in held:
        return held[ALL]
    return jnp.stack([held[name] for name in names], axis=-1) if names else constant(np.zeros(0))
