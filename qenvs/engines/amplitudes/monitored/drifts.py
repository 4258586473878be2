"""Quicker ways to take a planned drift, which a monitored step repeats many times."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import expm

from qenvs.engines.amplitudes.generator import Generator
from qenvs.engines.amplitudes.method import Method
from qenvs.engines.amplitudes.stepping.table import Table
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import written_out

_WRITTEN_OUT_UP_TO = 9  # coordinates


def quickened(method: Method) -> Method:
    if isinstance(method, Table) and not method.generator.terms:
        is_small = method.generator.layout.size <= _WRITTEN_OUT_UP_TO
        return Constant(method.generator) if is_small else method
    return method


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
