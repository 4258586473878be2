"""A batch of sparse systems on a CPU: the Chebyshev series, with the episodes side by side.

A sparse product then adds whole rows, which costs far less than gathering single entries, and often
less than a dense table's product.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.engines.amplitudes.method import Method
from qenvs.engines.amplitudes.stepping.series import Series
from qenvs.engines.amplitudes.stepping.squaring import Squaring
from qenvs.engines.amplitudes.stepping.table import Table
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.batch_last import batch_last
from qenvs.numerics.kernels import BATCH_LAST_SIDE, LinearMap, added, constant

_MOST_GATHERS = 32  # each is written out, and so compiled


def for_batches(method: Method) -> Method:
    """`method`, with the series in its place for a batch if that costs less."""
    if not isinstance(method, Table | Squaring | Series):
        return method
    if method.generator.layout.size <= BATCH_LAST_SIDE:  # it is in lanes already
        return method
    lanes = SparseLanes(method)
    return lanes if lanes.cost < method.cost else method


class SparseLanes(Method):
    """One episode, a derivative and a GPU are left to `method`."""

    def __init__(self, method: Table | Squaring | Series) -> None:
        self.method, self.generator, self.cost = method, method.generator, math.inf
        self.series = (
            method if isinstance(method, Series) else Series(self.generator, method.tolerance)
        )
        matrices = [self.generator.constant, *self.generator.terms]
        maps = [(k, LinearMap(matrix)) for k, matrix in enumerate(matrices) if matrix.nnz]
        gathers, layout = sum(each.width for _, each in maps), self.generator.layout
        if 0 < gathers <= _MOST_GATHERS and math.isfinite(self.series.cost):
            self._rows = [(k, *each.by_rows()) for k, each in maps]
            terms = self.series.substeps * len(self.series.coefficients)
            self.cost = terms * gathers * layout.size * layout.columns

    def describe(self) -> str:
        if self.method is self.series:
            return self.series.describe()
        return f"{self.method.describe()} (in a batch on a CPU, {self.series.describe()})"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        if jax.default_backend() != "cpu":
            return self.method.advance(x, bindings, step)
        take = batch_last(self._kernel, self.method.propagate)
        return take(x, self.generator.weights(bindings))

    def _kernel(self, x: Array, weights: Array) -> Array:
        x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, weights.shape[-1:]))
        weights = weights[:, None, None] / self.series.radius
        x = jax.lax.fori_loop(0, self.series.substeps, lambda _, x: self._substep(x, weights), x)
        return self.generator.rotate(x)

    def _substep(self, x: Array, weights: Array) -> Array:
        """Clenshaw's recurrence."""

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
        # The change is summed apart from x, beside which its small terms would be lost.
        return x + ((first - 1) * x + apply(carry[1]) + carry[0])
