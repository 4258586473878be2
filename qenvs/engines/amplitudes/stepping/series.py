"""A step as a Chebyshev series applied to the state: for large sparse systems."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import jv

from qenvs.engines.amplitudes.generator import Generator, norm_bound
from qenvs.engines.amplitudes.method import Method
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import constant
from qenvs.support import limits

_LONGEST = 200.0  # the norm that one series covers
_GROWTH = 50.0  # how far the terms may outgrow their sum, since rounding grows with them
_LOOP_COST = 200


class Series(Method):
    """exp(G) x = Σ (2 − δ_n0) J_n(θ) y_n, where y_{n+1} = 2 (G / θ) y_n + y_{n−1}."""

    def __init__(self, generator: Generator, tolerance: float) -> None:
        self.generator, self.tolerance, self.cost = generator, tolerance, math.inf
        matrices = [generator.constant, *generator.terms]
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
        self.coefficients = coefficients[: max(needed, 2)]
        products = self.substeps * len(self.coefficients)
        if products <= limits.STEP_PRODUCTS:
            self.cost = products * (generator.combine.cost * generator.layout.columns + _LOOP_COST)

    def describe(self) -> str:
        return f"Chebyshev series on the state, {self.substeps} × {len(self.coefficients)} terms"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        return self.propagate(x, self.generator.weights(bindings))

    def propagate(self, x: Array, weights: Array) -> Array:
        first, second = self.coefficients[:2].tolist()

        @jax.checkpoint
        def substep(x: Array, weights: Array) -> Array:
            def apply(y: Array) -> Array:
                return self.generator.combine(jnp.concatenate([weight * y for weight in weights]))

            def add_term(carry: tuple[Array, ...], c: Array) -> tuple[tuple[Array, ...], None]:
                before, current, total = carry
                following = 2 * apply(current) + before
                return (current, following, total + c * following), None

            moved = apply(x)
            # The change is summed apart from x, beside which its small terms would be lost.
            start: tuple[Array, ...] = (x, moved, (first - 1) * x + second * moved)
            return x + jax.lax.scan(add_term, start, constant(self.coefficients[2:]))[0][2]

        weights = weights / self.radius
        x = jax.lax.fori_loop(0, self.substeps, lambda _, x: substep(x, weights), x)
        return self.generator.rotate(x)
