"""A step's propagator as a Chebyshev polynomial in the controls, worked out once."""

import functools
import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse
from scipy.fft import dctn
from scipy.linalg import expm
from scipy.special import ive

from qenvs.algebra.evaluation import Bindings
from qenvs.solver.generator import Generator
from qenvs.solver.kernels import constant, dot, real_form
from qenvs.solver.kets import Kets
from qenvs.solver.method import Method

_MOST_NODES = 6_000
_MOST_ENTRIES = 4_000_000
_MOST_SETUP = 1e9  # nodes × size³, about a second
_LARGEST_NORM = 500.0  # beyond it SciPy's rounding would pass the tolerance
_BATCHED_SPEED = 4  # one product serves all episodes, so it runs near the processor's peak


class Table(Method):
    def __init__(self, generator: Generator, tolerance: float) -> None:
        self.generator, self.tolerance = generator, tolerance
        self.cost = math.inf
        if generator.norm > _LARGEST_NORM:
            return
        self.degrees = [_degree(norm, tolerance) for norm in generator.norms[1:]]
        layout, nodes = generator.layout, math.prod(degree + 1 for degree in self.degrees)
        entries = layout.size * generator.stored(np.empty(layout.size)).size
        if nodes <= _MOST_NODES and nodes * entries <= _MOST_ENTRIES:
            # Only about 1/k! of the grid's terms survive in k dimensions.
            terms = nodes / math.factorial(len(self.degrees))
            if nodes * layout.size**3 <= _MOST_SETUP:
                self.cost = terms * (entries / _BATCHED_SPEED + 4) + layout.size**2 * layout.columns

    def describe(self) -> str:
        return f"Chebyshev table of the propagator, {len(self._expansion[0])} terms"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        degrees, matrices = self._expansion
        weights = self.generator.weights(bindings)
        factors = [
            _chebyshev(weights[axis + 1], int(wanted.max()))[wanted]
            for axis, wanted in enumerate(degrees.T)
        ]
        values = functools.reduce(jnp.multiply, factors, weights[:1])
        change = dot(values, constant(matrices.reshape(len(matrices), -1)))
        return x + self.generator.layout.compose(change.reshape(matrices.shape[1:]), x)

    @functools.cached_property
    def _expansion(self) -> tuple[np.ndarray, np.ndarray]:
        """The degrees of each kept term, and its matrix; together they give propagator − 1."""
        generator, size = self.generator, self.generator.layout.size
        counts = [degree + 1 for degree in self.degrees]
        grid = generator.constant.toarray()
        for count, term in zip(counts, generator.terms, strict=True):
            nodes = np.cos(np.pi * (np.arange(count) + 0.5) / count)
            grid = grid[..., None, :, :] + nodes[:, None, None] * term.toarray()
        values = expm(grid)
        if isinstance(generator.layout, Kets):
            values = (
                real_form(np.exp(1j * generator.phase) * sparse.eye_array(size // 2)).toarray()
                @ values
            )
        change = generator.stored(values - np.eye(size))
        matrices = dctn(change, axes=range(len(counts))).reshape(-1, *change.shape[-2:])
        degrees = np.array(list(np.ndindex(*counts)), dtype=int)
        matrices /= (math.prod(counts) * 2.0 ** (degrees == 0).sum(axis=1))[:, None, None]
        sizes = abs(matrices).max(axis=(1, 2))
        kept = (sizes > self.tolerance / 4) | (degrees.sum(axis=1) <= 1)
        return degrees[kept], matrices[kept]


def _degree(norm: float, tolerance: float) -> int:
    """Coefficient n of a contraction's exp(A + ξB) is at most 2 I_n(‖B‖)."""
    degree = 1
    while 2 * ive(degree + 1, norm) * math.exp(norm) > tolerance / 4:
        degree += 1
    return degree


def _chebyshev(x: Array, degree: int) -> Array:
    values = [jnp.ones_like(x), x]
    for n in range(2, degree + 1):
        # Doubling keeps each value a short formula, which XLA may repeat wherever it is used.
        values.append(2 * values[n // 2] * values[(n + 1) // 2] - values[n % 2])
    return jnp.stack(values)
