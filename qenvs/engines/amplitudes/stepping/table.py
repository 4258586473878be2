"""A step's propagator as a Chebyshev polynomial in the controls, worked out once."""

import functools
import math

import jax
import numpy as np
from jax import Array
from numpy.polynomial.chebyshev import chebder
from scipy import sparse
from scipy.fft import dctn
from scipy.linalg import expm
from scipy.special import ive

from qenvs.engines.amplitudes.generator import Generator
from qenvs.engines.amplitudes.kets import Kets
from qenvs.engines.amplitudes.method import SteadyMethod
from qenvs.numerics.batch_last import batch_last
from qenvs.numerics.derivatives import CustomJvp, keeping_its_rule
from qenvs.numerics.kernels import BATCH_LAST_SIDE, added, constant, dot, real_form
from qenvs.numerics.polynomials import basis_products, chebyshev_sum
from qenvs.support.threads import one_thread

_Pair = tuple[Array, Array]
_MOST_NODES = 6_000
MOST_ENTRIES = 4_000_000
_MOST_SETUP = 1e9  # nodes × size³, about a second
_RESIDUE = 4e-16
_LARGEST_NORM = 500.0  # beyond it SciPy's rounding would pass the tolerance
BATCHED_SPEED = 4  # one product serves all episodes, so it runs near the processor's peak


class Table(SteadyMethod):
    tabulated_pieces = 1

    def __init__(self, generator: Generator, tolerance: float) -> None:
        self.generator, self.tolerance = generator, tolerance
        self.cost = math.inf
        if generator.norm > _LARGEST_NORM:
            return
        self.degrees = [_degree(norm, tolerance) for norm in generator.norms[1:]]
        layout, nodes = generator.layout, math.prod(degree + 1 for degree in self.degrees)
        entries = generator.entries
        if nodes <= _MOST_NODES and nodes * entries <= MOST_ENTRIES:
            # Only about 1/k! of the grid's terms survive in k dimensions.
            terms = nodes / math.factorial(len(self.degrees))
            if layout.size > BATCH_LAST_SIDE and layout.columns == 1:
                entries = layout.size**2  # `_on_state` multiplies by the whole real form
            if nodes * layout.size**3 <= _MOST_SETUP:
                self.cost = terms * (entries / BATCHED_SPEED + 4) + layout.size**2 * layout.columns

    def describe(self) -> str:
        return f"Chebyshev table of the propagator, {len(self._terms[0])} terms"

    def propagate(self, x: Array, weights: Array) -> Array:
        layout = self.generator.layout
        if layout.size > BATCH_LAST_SIDE:
            take = self._on_state if layout.columns == 1 else self._on_columns
            return jax.checkpoint(take)(x, weights[1:])
        small = CustomJvp(batch_last(self._on_columns))
        small.defjvp(self._with_tangent)
        return small(x, weights[1:])

    def _on_columns(self, x: Array, xi: Array) -> Array:
        return x + self.generator.layout.compose(chebyshev_sum(*self._terms, xi), x)

    def _on_state(self, x: Array, xi: Array) -> Array:
        """One product for the whole batch, with no matrix for each episode."""
        degrees, matrices = self._terms
        if isinstance(self.generator.layout, Kets):
            real, imag = np.split(matrices, 2, axis=1)
            matrices = np.block([[real, -imag], [imag, real]])
        scaled = basis_products(degrees, xi, is_chebyshev=True)[:, None] * x.T
        return x + dot(scaled.ravel(), constant(np.hstack(list(matrices)).T))[:, None]

    def _with_tangent(self, primals: _Pair, tangents: _Pair) -> _Pair:
        """A table of the derivatives costs less than differentiating each polynomial."""
        compose, (dx, dxi) = self.generator.layout.compose, tangents

        def linearised(x: Array, xi: Array) -> tuple[Array, ...]:
            change, *slopes = chebyshev_sum(*self._terms_with_slopes, xi)
            return change, x + compose(change, x), *(compose(slope, x) for slope in slopes)

        change, moved, *slopes = keeping_its_rule(batch_last(linearised), *primals)
        driven = [each * slope for each, slope in zip(dxi, slopes, strict=True)]
        return moved, added([dx + compose(change, dx), *driven])

    @functools.cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        return _used(self._table, len(self.degrees))

    @functools.cached_property
    def _terms_with_slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each matrix is followed by its part in the derivative by each ξ."""
        count = len(self.degrees)
        padded = np.pad(self._table, [(0, 1)] * count + [(0, 0)] * 2)
        parts = [padded, *(chebder(padded, axis=axis) for axis in range(count))]
        inner = tuple(map(slice, self._table.shape))
        return _used(np.stack([part[inner] for part in parts], axis=count), count)

    @functools.cached_property
    def _table(self) -> np.ndarray:
        """The Chebyshev coefficients of the propagator − 1, with an axis for each ξ."""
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
        matrices[~kept] = 0
        kinds = (degrees % 2) @ 2 ** np.arange(len(counts))
        for kind in np.unique(kinds):  # what rounding left of the zeros that a symmetry gives
            own = matrices[kinds == kind]
            is_residue = abs(own).max(axis=0) <= _RESIDUE * abs(change).max()
            matrices[kinds == kind] = np.where(is_residue, 0, own)
        return matrices.reshape(change.shape)


def _used(table: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The degrees and the matrices of the terms that are not 0, and of the first in any case."""
    is_used = np.array(table.any(axis=tuple(range(count, table.ndim))))
    is_used.flat[0] = True
    return np.argwhere(is_used), table[is_used]


def _degree(norm: float, tolerance: float) -> int:
    """Coefficient n of a contraction's exp(A + ξB) is at most 2 I_n(‖B‖)."""
    degree = 1
    while 2 * ive(degree + 1, norm) * math.exp(norm) > tolerance / 4:
        degree += 1
    return degree
