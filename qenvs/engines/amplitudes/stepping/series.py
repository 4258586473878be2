"""A step as a Chebyshev series applied to the state: for large sparse systems."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import jv

from qenvs.engines.amplitudes.generator import Generator, norm_bound
from qenvs.engines.amplitudes.method import SteadyMethod
from qenvs.numerics.batch_last import batch_last
from qenvs.numerics.kernels import LinearMap, added, constant
from qenvs.support import limits

_LONGEST = 200.0  # the norm that one series covers
_GROWTH = 50.0  # how far the terms may outgrow their sum, since rounding grows with them
_LOOP_COST = 200
_MOST_GATHERS = 32  # each is written out, and so compiled


class Series(SteadyMethod):
    """exp(G) x = Σ (2 − δ_n0) J_n(θ) y_n, where y_{n+1} = 2 (G / θ) y_n + y_{n−1}."""

    def __init__(self, generator: Generator, tolerance: float) -> None:
        self.generator, self.cost, matrices = generator, math.inf, generator.matrices
        turning = norm_bound([(m - m.T) / 2 for m in matrices])
        damping = norm_bound([(m + m.T) / 2 for m in matrices])
        radius = max(turning, damping, 1e-3)
        # G's numerical range lies in a rectangle; y_n grows as the ellipse through its corner.
        corner = complex(turning, damping) / radius
        growth = abs(corner + np.sqrt(corner - 1) * np.sqrt(corner + 1))
        exponent = radius * (growth - 1 / growth) / 2
        self.substeps = math.ceil(max(radius / _LONGEST, exponent / math.log(_GROWTH)))
        self.radius, angle = radius, radius / self.substeps
        orders = np.arange(int(3 * angle) + 60)
        coefficients = np.where(orders == 0, 1, 2) * jv(orders, angle)
        tails = np.cumsum((abs(coefficients) * growth**orders)[::-1])[::-1]
        needed = int(np.sum(2.5 * tails > tolerance / self.substeps))
        # An even count, since the loop takes two terms in a turn.
        self.coefficients = coefficients[: max(needed + needed % 2, 2)]
        products = self.substeps * len(self.coefficients)
        if products <= limits.STEP_PRODUCTS:
            self.cost = products * (generator.combine.cost * generator.layout.columns + _LOOP_COST)

    def describe(self) -> str:
        return f"Chebyshev series on the state, {self.substeps} × {len(self.coefficients)} terms"

    def propagate(self, x: Array, weights: Array) -> Array:
        scaled = weights / self.radius
        return self.summed(
            x, lambda y: self.generator.combine(jnp.concatenate([w * y for w in scaled]))
        )

    def summed(self, x: Array, apply: Callable[[Array], Array]) -> Array:
        """The series by Clenshaw's recurrence, where `apply` multiplies by G / `radius`."""
        first, *middle, last = self.coefficients.tolist()

        @jax.checkpoint
        def substep(x: Array) -> Array:
            def lower(carry: tuple[Array, Array], c: Array) -> tuple[tuple[Array, Array], None]:
                before, current = carry
                return (current, c * x + 2 * apply(current) + before), None

            # Two terms in a turn let the arrays swap places without a copy.
            carry = jax.lax.scan(lower, (0 * x, last * x), constant(middle[::-1]), unroll=2)[0]
            # The change is summed apart from x, beside which its small terms would be lost.
            return x + ((first - 1) * x + apply(carry[1]) + carry[0])

        return self.generator.rotate(
            jax.lax.fori_loop(0, self.substeps, lambda _, x: substep(x), x)
        )


class SparseBatch(SteadyMethod):
    """`series` for a batch on a CPU, and `method` for one episode, a derivative or a GPU.

    With the episodes along the last axis a sparse product adds whole rows. That costs far less
    than gathering single entries, and often less than a dense table's product.
    """

    def __init__(self, method: SteadyMethod, series: Series) -> None:
        self.method, self.series = method, series
        self.generator, self.cost, self.batch_cost = method.generator, method.cost, math.inf
        maps = [(k, LinearMap(m)) for k, m in enumerate(self.generator.matrices) if m.nnz]
        gathers, layout = sum(each.width for _, each in maps), self.generator.layout
        if 0 < gathers <= _MOST_GATHERS and math.isfinite(series.cost):
            self._rows = [(k, *each.by_rows()) for k, each in maps]
            terms = series.substeps * len(series.coefficients)
            self.batch_cost = terms * gathers * layout.size * layout.columns

    def describe(self) -> str:
        if self.method is self.series:
            return self.series.describe()
        return f"{self.method.describe()} (in a batch on a CPU, {self.series.describe()})"

    def propagate(self, x: Array, weights: Array) -> Array:
        return batch_last(self._kernel, self.method.propagate)(x, weights)

    def _kernel(self, x: Array, weights: Array) -> Array:
        scaled = weights[:, None, None] / self.series.radius

        def term(y: Array, sources: np.ndarray, entries: np.ndarray) -> Array:
            rows = [y.at[each].get(mode="promise_in_bounds") for each in sources]
            pairs = zip(entries[..., None, None], rows, strict=True)
            return added([constant(entry) * row for entry, row in pairs])

        x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, weights.shape[-1:]))
        return self.series.summed(
            x, lambda y: added([scaled[k] * term(y, *rows) for k, *rows in self._rows])
        )
