"""A step's propagator by scaling and squaring: for small systems, however stiff."""

import math

import jax
import numpy as np
from jax import Array

from qenvs.engines.amplitudes.generator import Generator
from qenvs.engines.amplitudes.method import SteadyMethod
from qenvs.numerics import exponential
from qenvs.numerics.batch_last import batch_last, unfused
from qenvs.numerics.exponential import taylor_order, taylor_products
from qenvs.numerics.kernels import BATCH_LAST_SIDE, combined

_LARGEST_SIZE = 2_500


class Squaring(SteadyMethod):
    def __init__(self, generator: Generator, tolerance: float) -> None:
        self.generator = generator
        fewest = max(0, math.ceil(math.log2(max(generator.norm, 1e-30) / 2)))
        self._options = [
            (s, taylor_order(generator.norm / 2**s, tolerance / 2**s))
            for s in range(fewest, fewest + 6)
        ]
        self.squarings, self.order = min(self._options, key=lambda p: p[0] + taylor_products(p[1]))
        size, products = generator.layout.size, self.squarings + taylor_products(self.order)
        work = size * (products * generator.entries + size * generator.layout.columns)
        self.cost = work if size <= _LARGEST_SIZE else math.inf

    def describe(self) -> str:
        return f"Taylor polynomial of degree {self.order} with {self.squarings} squarings"

    def propagate(self, x: Array, weights: Array) -> Array:
        take, layout = jax.checkpoint(self._take), self.generator.layout
        if layout.size <= BATCH_LAST_SIDE:
            take = batch_last(self._take_unitary if self.generator.is_unitary else self._take, take)
        return take(x, weights)

    def _take(self, x: Array, weights: Array) -> Array:
        compose, scaled = self.generator.layout.compose, self._scaled(self.squarings)
        change = exponential.expm1_taylor(combined(scaled, weights), self.order, compose)
        x = self.generator.rotate(x)  # first, since XLA would otherwise compute the product twice
        return x + compose(self._squared(change, self.squarings), x)

    def _take_unitary(self, x: Array, weights: Array) -> Array:
        """For a batch. A degree costs so little here that the fewest squarings are best."""
        squarings, order = self._options[0]
        real, imag = np.split(self._scaled(squarings), 2, axis=1)  # of −i H
        change = exponential.expm1_hermitian(combined(real - imag, weights), order)
        change, compose = self._squared(change, squarings), self.generator.layout.compose
        return unfused(lambda c, x: x + compose(c, x), change, self.generator.rotate(x))

    def _scaled(self, squarings: int) -> np.ndarray:
        stack = np.stack([matrix.toarray() for matrix in self.generator.matrices])
        return self.generator.stored(stack) / 2.0**squarings

    def _squared(self, change: Array, squarings: int) -> Array:
        compose = self.generator.layout.compose
        return jax.lax.fori_loop(0, squarings, lambda _, c: exponential.doubled(c, compose), change)
