"""A step's propagator as a Chebyshev polynomial in the controls, worked out once."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.chebyshev import chebder
from scipy import sparse
from scipy.fft import dctn
from scipy.linalg import expm
from scipy.special import ive

from qenvs.engines.amplitudes.generator import Generator
from qenvs.engines.amplitudes.kets import Kets
from qenvs.engines.amplitudes.method import Method
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.batch_last import batch_last
from qenvs.numerics.blocks import combined_by_kind
from qenvs.numerics.kernels import BATCH_LAST_SIDE, added, combined, constant, dot, real_form
from qenvs.support.threads import one_thread

_MOST_NODES = 6_000
MOST_ENTRIES = 4_000_000
_MOST_SETUP = 1e9  # nodes × size³, about a second
_RESIDUE = 4e-16
_LARGEST_NORM = 500.0  # beyond it SciPy's rounding would pass the tolerance
BATCHED_SPEED = 4  # one product serves all episodes, so it runs near the processor's peak


class Table(Method):
    tabulated_pieces = 1

    def __init__(self, generator: Generator, tolerance: float) -> None:
        self.generator, self.tolerance = generator, tolerance
        self.cost = math.inf
        if generator.norm > _LARGEST_NORM:
            return
        self.degrees = [_degree(norm, tolerance) for norm in generator.norms[1:]]
        layout, nodes = generator.layout, math.prod(degree + 1 for degree in self.degrees)
        entries = layout.size * generator.stored(np.empty(layout.size)).size
        if nodes <= _MOST_NODES and nodes * entries <= MOST_ENTRIES:
            # Only about 1/k! of the grid's terms survive in k dimensions.
            terms = nodes / math.factorial(len(self.degrees))
            if layout.size > BATCH_LAST_SIDE and layout.columns == 1:
                entries = layout.size**2  # `_on_state` multiplies by the whole real form
            if nodes * layout.size**3 <= _MOST_SETUP:
                self.cost = terms * (entries / BATCHED_SPEED + 4) + layout.size**2 * layout.columns

    def describe(self) -> str:
        return f"Chebyshev table of the propagator, {len(self._expansion[0])} terms"

    def advance(self, x: Array, bindings: Bindings, step: Array) -> Array:
        return self.propagate(x, self.generator.weights(bindings))

    def propagate(self, x: Array, weights: Array) -> Array:
        layout = self.generator.layout
        change = jax.custom_jvp(self._change)
        change.defjvp(self._change_and_slope)

        def take(x: Array, weights: Array) -> Array:
            return x + layout.compose(change(weights), x)

        if layout.size <= BATCH_LAST_SIDE:
            return batch_last(take, take)(x, weights)
        return jax.checkpoint(self._on_state if layout.columns == 1 else take)(x, weights)

    def _on_state(self, x: Array, weights: Array) -> Array:
        """One product for the whole batch, with no matrix for each episode."""
        degrees, matrices = self._expansion
        if isinstance(self.generator.layout, Kets):
            real, imag = np.split(matrices, 2, axis=1)
            matrices = np.block([[real, -imag], [imag, real]])
        scaled = _products(degrees, weights)[:, None] * x.T
        return x + dot(scaled.ravel(), constant(np.hstack(list(matrices)).T))[:, None]

    def _change(self, weights: Array) -> Array:
        """The propagator − 1."""
        degrees, matrices = self._expansion
        if weights.ndim == 1:
            return combined(matrices, _products(degrees, weights))
        # A symmetry of the model often makes an entry even or odd in a control.
        return combined_by_kind(matrices, degrees % 2, lambda k: _products(degrees[k], weights))

    def _change_and_slope(
        self, primals: tuple[Array], tangents: tuple[Array]
    ) -> tuple[Array, Array]:
        """A table of the derivatives costs less than differentiating each polynomial."""
        degrees, matrices = self._with_slopes
        products = _products(degrees, primals[0])
        if self.generator.layout.size <= BATCH_LAST_SIDE:
            change, *slopes = combined(matrices, products)
        else:  # apart, so that the forward pass of a checkpoint leaves the slopes out
            change, slopes = self._change(primals[0]), list(combined(matrices[:, 1:], products))
        return change, added(
            [
                0 * tangents[0][0] * change,
                *(t * s for t, s in zip(tangents[0][1:], slopes, strict=True)),
            ]
        )

    @functools.cached_property
    def _with_slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """As `_expansion`; each matrix is followed by its part in the derivative by each ξ."""
        degrees, matrices = self._expansion
        full = np.zeros((*(degrees.max(axis=0) + 2), *matrices.shape[1:]))
        full[tuple(degrees.T)] = matrices
        inner = tuple(slice(size - 1) for size in full.shape[:-2])
        parts = [full, *(chebder(full, axis=axis) for axis in range(degrees.shape[1]))]
        stacked = np.stack([part[inner] for part in parts], axis=-3)
        needed = stacked.any(axis=(-3, -2, -1))  # a mask, which works with no ξ at all too
        return np.argwhere(needed), stacked[needed]

    @functools.cached_property
    def _expansion(self) -> tuple[np.ndarray, np.ndarray]:
        """The degrees of each kept term, and its matrix; together they give propagator − 1."""
        generator, size = self.generator, self.generator.layout.size
        counts = [degree + 1 for degree in self.degrees]
        grid = generator.constant.toarray()
        for count, term in zip(counts, generator.terms, strict=True):
            nodes = np.cos(np.pi * (np.arange(count) + 0.5) / count)
            grid = grid[..., None, :, :] + nodes[:, None, None] * term.toarray()
        with one_thread():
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
        degrees, matrices = degrees[kept], matrices[kept]
        kinds = (degrees % 2) @ 2 ** np.arange(len(counts))
        for kind in np.unique(kinds):  # what rounding left of the zeros that a symmetry gives
            own = matrices[kinds == kind]
            is_residue = abs(own).max(axis=0) <= _RESIDUE * abs(change).max()
            matrices[kinds == kind] = np.where(is_residue, 0, own)
        return degrees, matrices


def _degree(norm: float, tolerance: float) -> int:
    """Coefficient n of a contraction's exp(A + ξB) is at most 2 I_n(‖B‖)."""
    degree = 1
    while 2 * ive(degree + 1, norm) * math.exp(norm) > tolerance / 4:
        degree += 1
    return degree


def _products(degrees: np.ndarray, weights: Array) -> Array:
    """For each row of `degrees`, the product of those Chebyshev polynomials of ξ."""
    factors = [
        _chebyshev(weights[axis + 1], int(wanted.max()))[wanted]
        for axis, wanted in enumerate(degrees.T)
    ]
    return functools.reduce(jnp.multiply, factors) if factors else weights[:1]


def _chebyshev(x: Array, degree: int) -> Array:
    values = [jnp.ones_like(x), x]
    for n in range(2, degree + 1):
        # Doubling keeps each value a short formula, which XLA may repeat wherever it is used.
        values.append(2 * values[n // 2] * values[(n + 1) // 2] - values[n % 2])
    return jnp.stack(values)
