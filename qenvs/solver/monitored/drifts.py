"""Quicker ways to take a planned drift, which a monitored step repeats many times."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import expm

from qenvs.algebra.evaluation import Bindings
from qenvs.numerics.batch_last import in_lanes
from qenvs.numerics.kernels import LANE_SIDE, LinearMap, added, constant, written_out
from qenvs.solver.generator import Generator
from qenvs.solver.method import Method
from qenvs.solver.series import Series
from qenvs.solver.squaring import Squaring
from qenvs.solver.table import Table

_WRITTEN_OUT_UP_TO = 9  # coordinates
_MOST_GATHERS = 16


def quickened(method: Method) -> Method:
    if not isinstance(method, Table | Squaring | Series):
        return method
    generator = method.generator
    if isinstance(method, Table) and not generator.terms:
        return Constant(generator) if generator.layout.size <= _WRITTEN_OUT_UP_TO else method
    if generator.layout.size <= LANE_SIDE:
        return method
    lanes = SparseLanes(method)
    return lanes if lanes.cost < method.cost else method


class Constant(Method):
    def __init__(self, generator: Generator) -> None:
        self.generator = generator
        change = expm(generator.constant.toarray()) - np.eye(generator.layout.size)
        self._change = np.where(abs(change) > 1e-17, change, 0)

    def describe(self) -> str:
        return "constant propagator"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        state = list(x[:, 0])
        changes = written_out(self._change[None], state)
        moved = [entry + change for entry, change in zip(state, changes, strict=True)]
        return self.generator.rotate(jnp.stack(moved)[:, None])


class SparseLanes(Method):
    """`method`, but for a batch on a CPU the Chebyshev series, with the episodes side by side.

    A sparse product then adds whole rows, which costs far less than a dense table's product.
    """

    def __init__(self, method: Table | Squaring | Series) -> None:
        self.method, self.generator = method, method.generator
        self.series = Series(self.generator, method.tolerance)
        matrices = [self.generator.constant, *self.generator.terms]
        self._rows = [(k, *LinearMap(m).by_rows()) for k, m in enumerate(matrices) if m.nnz]
        gathers = sum(len(sources) for _, sources, _ in self._rows)
        terms = self.series.substeps * len(self.series.coefficients)
        self.cost = terms * gathers * self.generator.layout.size
        if gathers > _MOST_GATHERS or self.series.substeps > 1:
            self.cost = np.inf

    def describe(self) -> str:
        return f"{self.method.describe()} (in a batch on a CPU, {self.series.describe()})"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        if jax.default_backend() != "cpu":
            return self.method.advance(x, bindings, step)
        take = in_lanes(self._kernel, self.method.propagate)
        return take(x, self.generator.weights(bindings))

    def _kernel(self, x: Array, weights: Array) -> Array:
        """Clenshaw's recurrence."""
        x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, weights.shape[-1:]))
        weights = weights[:, None, None] / self.series.radius

        def apply(y: Array) -> Array:
            def term(sources: np.ndarray, entries: np.ndarray) -> Array:
                rows = [y.at[each].get(mode="promise_in_bounds") for each in sources]
                pairs = zip(entries[..., None, None], rows, strict=True)
                return added([constant(entry) * row for entry, row in pairs])

            return added([weights[k] * term(*rows) for k, *rows in self._rows])

        def lower(carry: tuple[Array, Array], c: Array) -> tuple[tuple[Array, Array], None]:
            before, current = carry
            return (current, c * x + 2 * apply(current) + before), None

        first, *middle, last = self.series.coefficients.tolist()
        # Two terms in a turn let the arrays swap places without a copy.
        carry = jax.lax.scan(lower, (0 * x, last * x), constant(middle[::-1]), unroll=2)[0]
        return self.generator.rotate(first * x + apply(carry[1]) + carry[0])
