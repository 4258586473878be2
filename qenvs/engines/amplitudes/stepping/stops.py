"""Where an adaptive solver must stop, so that it cannot stride over a feature in t."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.engines.amplitudes.method import Equation
from qenvs.engines.amplitudes.stepping.meshes import Marcher, Timeline
from qenvs.expressions.deferred import timed_inputs
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.intervals import bounds
from qenvs.expressions.smoothness import Fit
from qenvs.numerics.kernels import constant

_MOST_STOPS = 1_024  # in a step, if they are found as it runs
_MOST_FIXED_STOPS = 20_000
_RESOLVED = 1e-7  # how closely a polynomial follows a value on a piece, relative to its size there
_NEGLIGIBLE = 1e-14  # of a value, relative to its largest


class Stops:
    """They follow every number that varies with t, also inside functions of matrices."""

    def __init__(self, equation: Equation) -> None:
        physics, ranges = equation.physics, equation.ranges
        operators = [physics.whole_hamiltonian, *(operator for operator, _ in physics.jumps)]
        inputs = timed_inputs([*(o.as_node() for o in operators), *(r for _, r in physics.jumps)])
        self.timeline = Timeline(inputs, equation.dt, equation.horizon, ranges, degree=10)
        sizes = np.array([max(map(abs, bounds(value, ranges))) for value in inputs])
        self._floors = np.where(sizes < np.inf, _NEGLIGIBLE * sizes, 0)

        def is_enough(found: Fit, _: float) -> np.ndarray:
            allowed = _RESOLVED * found.series[0] + self._floors[:, None]
            return (found.miss <= allowed).all(axis=0)

        self._mesh = None
        if np.isfinite(sizes).all():
            self._mesh = self.timeline.even_mesh(is_enough, _MOST_FIXED_STOPS)

    def edges(self, bindings: Bindings, step: Array) -> Array:
        """As shares of the step, from 0 to 1, and padded with 1."""
        if self._mesh is not None:
            return self._mesh.edges(step)
        marcher = Marcher(self.timeline, self._is_enough, bindings, step)

        def extend(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            count, edges = carry
            end = marcher.after(edges[count], marcher.piece(edges[count]))
            return count + 1, edges.at[count + 1].set(end)

        count, edges = jax.lax.while_loop(
            lambda carry: (carry[1][carry[0]] < 1) & (carry[0] < _MOST_STOPS),
            extend,
            (jnp.zeros((), int), constant(np.arange(_MOST_STOPS + 1) > 0)),
        )
        message = f"A step needs over {_MOST_STOPS:,} stops to follow t. Shorten dt."
        return eqx.error_if(edges, edges[count] < 1, message)

    def _is_enough(self, found: Fit, _: Array) -> Array:
        resolved = max(_RESOLVED, 10 * float(jnp.finfo(found.miss.dtype).eps))
        allowed = resolved * found.series[0] + constant(self._floors)
        return ((found.miss <= allowed) & jnp.isfinite(found.miss)).all()
