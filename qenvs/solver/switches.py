"""Where coefficients jump or bend in time."""

from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.algebra.deferred import TIME, Deferred
from qenvs.algebra.evaluation import Bindings
from qenvs.algebra.switches import branch, switches_of
from qenvs.solver.backend import JAX

_CELLS = 1024  # of a step, in which a change of branch is looked for as an episode runs
_MOST_CHANGES = 16  # of one switch in one step; the solver's error control meets the rest


def switches_in_time(values: Iterable[Any]) -> list[Deferred]:
    """Each after those that it depends on."""
    return [switch for switch in switches_of(values) if TIME in switch.symbols]


def switch_times(switches: list[Deferred], bindings: Bindings, start: Array, dt: float) -> Array:
    """The times after `start` at which `switches` change under these controls; padded with dt."""
    bindings = jax.lax.stop_gradient(dict(bindings))
    found = jnp.zeros(0, start.dtype)
    for switch in switches:

        def at(times: Array, switch: Deferred = switch) -> Array:
            return branch(switch, {**bindings, TIME: start + times}, JAX)

        def halve(_: int, span: tuple[Array, Array], at: Any = at) -> tuple[Array, Array]:
            low, high = span
            middle = (low + high) / 2
            same = at(middle) == at(low)
            return jnp.where(same, middle, low), jnp.where(same, high, middle)

        # A window such as abs(t - a) < w contains the inner switch, however narrow it is.
        grid = jnp.sort(jnp.concatenate([np.linspace(0, dt, _CELLS + 1, dtype=start.dtype), found]))
        (cells,) = jnp.nonzero(jnp.diff(at(grid)), size=_MOST_CHANGES, fill_value=-1)
        high = jax.lax.fori_loop(0, 50, halve, (grid[cells], grid[cells + 1]))[1]
        found = jnp.concatenate([found, jnp.where(cells < 0, dt, high)])
    return jnp.sort(found)
