"""A step's propagator by scaling and squaring: for small systems, however stiff."""

import math

import jax
import numpy as np
from jax import Array

from qenvs.engines.amplitudes.generator import Generator
from qenvs.engines.amplitudes.method import Method
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.batch_last import batch_last
from qenvs.numerics.exponential import doubled, expm1_taylor, taylor_order, taylor_products
from qenvs.numerics.kernels import BATCH_LAST_SIDE, combined

_LARGEST_SIZE = 2_500


class Squaring(Method):
    def __init__(self, generator: Generator, tolerance: float) -> None:
        self.generator, self.tolerance = generator, tolerance
        fewest = max(0, math.ceil(math.log2(max(generator.norm, 1e-30) / 2)))
        plans = [
            (s, taylor_order(generator.norm / 2**s, tolerance / 2**s))
            for s in range(fewest, fewest + 6)
        ]
        self.squarings, self.order = min(plans, key=lambda p: p[0] + taylor_products(p[1]))
        size, columns = generator.layout.size, generator.layout.columns
        width = generator.stored(np.empty(size)).size
        products = self.squarings + taylor_products(self.order)
        self.cost = size**2 * (products * width + columns) if size <= _LARGEST_SIZE else math.inf

    def describe(self) -> str:
        return f"Taylor polynomial of degree {self.order} with {self.squarings} squarings"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        return self.propagate(x, self.generator.weights(bindings))

    def propagate(self, x: Array, weights: Array) -> Array:
        take = jax.checkpoint(self._take)
        if self.generator.layout.size <= BATCH_LAST_SIDE:
            take = batch_last(self._take, take)
        return take(x, weights)

    def _take(self, x: Array, weights: Array) -> Array:
        generator, compose = self.generator, self.generator.layout.compose
        stack = np.stack([m.toarray() for m in (generator.constant, *generator.terms)])
        scaled = combined(generator.stored(stack) / 2.0**self.squarings, weights)
        change = expm1_taylor(scaled, self.order, compose)
        change = jax.lax.fori_loop(0, self.squarings, lambda _, c: doubled(c, compose), change)
        x = generator.rotate(x)  # first, since XLA would otherwise compute the product twice
        return x + compose(change, x)
