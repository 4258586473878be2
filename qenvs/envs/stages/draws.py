"""The values that a task's `random` draws at a reset."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import Array

from qenvs import keys
from qenvs.definition.random import Between, Choice, Draw, Gaussian
from qenvs.envs.stages.base import Flow, Stage
from qenvs.expressions.deferred import Scalar, Symbol
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import added, clip, real_dtype
from qenvs.numerics.sampling import categorical, from_uniform, normal
from qenvs.numerics.threefry import for_drawing
from qenvs.operators.scaling import Scales

Values = dict[str, Array]
_WRITTEN_OUT = 4  # columns; up to here Gram-Schmidt beats a library call for each episode


class Draws(Stage):
    """Carries the values, and appends the shown ones to the observation."""

    carry_name = "draws"

    def __init__(self, draws: Mapping[str, Draw], scales: Scales) -> None:
        self.draws, self.scales = draws, scales

    def start(self, flow: Flow) -> tuple[Flow, Values]:
        values: Values = {}
        for name, draw in self.draws.items():
            key = for_drawing(keys.draw_key(flow.key, name))
            known = flow.bindings | self.bindings(values)
            values[name] = flow.fixed[name] if name in flow.fixed else self._drawn(draw, key, known)
        return self.advance(flow, values)

    def advance(self, flow: Flow, carry: Values) -> tuple[Flow, Values]:
        shown = [carry[name].ravel() for name, draw in self.draws.items() if draw.shown]
        parts = [[v.real, v.imag] if jnp.iscomplexobj(v) else [v] for v in shown]
        observation = (*flow.observation, *(part for pair in parts for part in pair))
        return flow.bound(self.bindings(carry), observation=observation), carry

    def bindings(self, carry: Values) -> dict[Symbol, Array]:
        return {Symbol("draw", name): value for name, value in carry.items()}

    def _drawn(self, draw: Draw, key: Array, bindings: Bindings) -> Array:
        def read(values: Sequence[Scalar]) -> Array:
            return jnp.stack(numbers([self.scales.rescaled(value) for value in values], bindings))

        match draw:
            case Between():
                return from_uniform(_between, key, *read(draw.between))
            case Gaussian():
                return read([draw.normal])[0] * normal(key)
            case Choice():
                weights = read([1] * len(draw.choice) if draw.weights is None else draw.weights)
                return read(draw.choice)[categorical(weights, key)]
        rows, columns = (*draw.shape, 1)[:2]
        gaussian = jax.lax.complex(*jax.random.normal(key, (2, rows, columns), real_dtype()))
        return _orthonormal(gaussian).reshape(draw.shape)


def _between(share: Array, low: Array, high: Array) -> Array:
    return clip(low + share * (high - low), low, high)


def _orthonormal(matrix: Array) -> Array:
    """The Q of Q R where R has a positive diagonal, which makes it Haar (Mezzadri, 2007)."""
    if matrix.shape[1] > _WRITTEN_OUT:
        q, r = jnp.linalg.qr(matrix)
        return q * (r.diagonal() / abs(r.diagonal()))[None, :]
    found: list[Array] = []
    for column in matrix.T:
        for _ in range(2 if found else 0):  # once leaves too much where columns nearly agree
            column = column - added([(unit.conj() * column).sum() * unit for unit in found])
        found.append(column / jnp.sqrt((column.real**2 + column.imag**2).sum()))
    return jnp.stack(found, axis=1)
