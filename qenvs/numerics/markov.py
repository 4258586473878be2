"""Drifts whose future depends on their present value alone, and so are exact over any wait."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.distribution import Process, Sampled
from qenvs.definition.random import NORMAL_REACH
from qenvs.numerics.kernels import clip, constant
from qenvs.numerics.sampling import from_uniform, normal
from qenvs.numerics.threefry import for_drawing


class Relaxing(Process):
    """Ornstein-Uhlenbeck."""

    def __init__(self, std: float, correlation_time: float, step_length: float | None) -> None:
        self.std, self.correlation_time, self.step_length = std, correlation_time, step_length

    def start(self, key: Array) -> tuple[Array, None]:
        return self.std * normal(for_drawing(key)), None

    def advance(
        self, key: Array, kept: Any, offset: Array, step: Array, t: Array, elapsed: Array
    ) -> Sampled:
        age = _waited(self.step_length, step, elapsed) / self.correlation_time
        fresh = jnp.where(age == 0, 0, jnp.sqrt(-jnp.expm1(-2 * jnp.where(age == 0, 1, age))))
        moved = offset + jnp.expm1(-age) * offset + self.std * fresh * normal(for_drawing(key))
        # The step is planned for this range, which the process leaves once in 5e16 samples.
        return Sampled(clip(moved, -NORMAL_REACH * self.std, NORMAL_REACH * self.std))


class Switching(Process):
    """A telegraph signal."""

    def __init__(self, size: float, rate: float, step_length: float | None) -> None:
        self.size, self.rate, self.step_length = size, rate, step_length

    def start(self, key: Array) -> tuple[Array, None]:
        return constant(jnp.where(_happens(key, 0.5), self.size, -self.size)), None

    def advance(
        self, key: Array, kept: Any, offset: Array, step: Array, t: Array, elapsed: Array
    ) -> Sampled:
        odd = -jnp.expm1(-2 * self.rate * _waited(self.step_length, step, elapsed)) / 2
        flips = _happens(key, odd)
        likelihood = jnp.log(jnp.where(flips, odd, 1 - odd)) if self.step_length is None else 0.0
        return Sampled(jnp.where(flips, -offset, offset), likelihood)


def _waited(step_length: float | None, step: Array, elapsed: Array) -> Array:
    """A known length is better than a difference of two late times."""
    return elapsed if step_length is None else constant(step > 0) * step_length


def _happens(key: Array, chance: ArrayLike) -> Array:
    return from_uniform(jnp.less, for_drawing(key), chance)
