"""The equation of motion over one step, as a real matrix that is linear in a few numbers."""

import itertools
import math
from collections.abc import Iterable
from functools import cached_property
from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.definition.physics import Physics
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.kets import Kets
from qenvs.engines.amplitudes.layout import Layout
from qenvs.expressions import deferred
from qenvs.expressions.deferred import TIME, Deferred, symbols_of
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.expressions.intervals import Ranges, bounds
from qenvs.numerics import kernels
from qenvs.numerics.backend import JAX
from qenvs.numerics.kernels import LinearMap, pruned
from qenvs.operators.states import real_part
from qenvs.operators.tensor import Sparse, Tensor, Term

Terms = list[Term]
_EXACT_NORM_UP_TO = 200  # rows
_CORNER_WORK = 3e6


class Generator:
    """One step is x ↦ exp(i phase) exp(`constant` + Σ ξ[k] `terms`[k]) x.

    If it `is_bounded`, every ξ[k] stays in [−1, 1]. The phase centres a Hamiltonian's spectrum.
    Unless it `is_centred`, ξ[k] is 0 where its term is off, so a tall pulse leaves no residue.
    """

    def __init__(
        self, physics: Physics, layout: Layout, dt: float, ranges: Ranges, is_centred: bool = True
    ) -> None:
        self.layout, self.is_unitary = layout, isinstance(layout, Kets) and not physics.jumps
        self.constant: Sparse = Sparse((layout.size, layout.size))
        self.terms: list[Sparse] = []
        self.coefficients: list[Deferred] = []
        self.is_bounded = True
        for coefficient, matrix in _merged(_terms(physics, layout)):
            low, high = bounds(coefficient, ranges)
            middle, half = (low + high) / 2, (high - low) / 2
            if half > 0 and not is_centred:
                middle, half = 0.0, max(-low, high)
            if not math.isfinite(half):
                middle, half, self.is_bounded = 0.0, 1.0, False
            self.constant = pruned(self.constant + dt * middle * matrix)
            if half > 0:
                self.terms.append(dt * half * matrix)
                self.coefficients.append(cast(Deferred, (coefficient - middle) / half))
        self.phase = self._centre() if isinstance(layout, Kets) else 0.0

    @property
    def depends_on_time(self) -> bool:
        return TIME in symbols_of(*self.coefficients)

    @property
    def matrices(self) -> list[Sparse]:
        return [self.constant, *self.terms]

    @property
    def entries(self) -> int:
        """How many numbers a stored propagator has."""
        return self.layout.size * self.stored(np.empty(self.layout.size)).size

    @cached_property
    def norms(self) -> np.ndarray:
        """Bounds on the spectral norm of the constant, then of each term."""
        return np.array([norm_bound([matrix]) for matrix in self.matrices])

    @cached_property
    def norm(self) -> float:
        return norm_bound(self.matrices)

    @cached_property
    def combine(self) -> LinearMap:
        """Stacked vectors ↦ the constant times the first, plus each term times its own."""
        return LinearMap(sparse.hstack(self.matrices))

    def weights(self, bindings: Bindings) -> Array:
        """1, then ξ."""
        values = evaluate([1.0, *self.coefficients], bindings, JAX)
        return jnp.stack(jnp.broadcast_arrays(*map(kernels.constant, values)))

    def stored(self, matrix: np.ndarray) -> np.ndarray:
        """The columns that `Layout.compose` needs: the real form repeats a complex matrix."""
        return matrix[..., : self.layout.size // 2] if isinstance(self.layout, Kets) else matrix

    def rotate(self, x: Array) -> Array:
        if self.phase == 0:
            return x
        # A rounded cosine near 1 would change the norm the same way at every step.
        shrink = 2 * math.sin(self.phase / 2) ** 2
        return x + (math.sin(self.phase) * kernels.times_i(x) - shrink * x)

    def _centre(self) -> float:
        half = self.layout.size // 2
        diagonal = self.constant.diagonal(-half)
        phase = float(diagonal.min() + diagonal.max()) / 2
        shift = kernels.real_form(1j * phase * sparse.eye_array(half))
        self.constant = pruned(self.constant - shift)
        return phase


def depends_on_time(physics: Physics) -> bool:
    return TIME in symbols_of(physics.whole_hamiltonian, *(x for j in physics.jumps for x in j))


def norm_bound(matrices: list[Sparse]) -> float:
    """A bound on the spectral norm of Σ ξ[k] matrices[k], for all |ξ[k]| ≤ 1."""
    sizes = sum(map(abs, matrices[1:]), abs(matrices[0]))
    bound = math.sqrt(sizes.sum(axis=0).max() * sizes.sum(axis=1).max())
    if not math.isfinite(bound):
        raise ValueError("The Hamiltonian or a rate, times dt, is too large to be represented.")
    if sizes.shape[0] <= _EXACT_NORM_UP_TO:
        separately = sum(np.linalg.norm(matrix.toarray(), 2) for matrix in matrices)
        bound = float(min(separately, np.linalg.norm(sizes.toarray(), 2)))
    if 2 ** (len(matrices) - 1) * (sizes.shape[0] ** 3 + 1_000) <= _CORNER_WORK:
        # A norm is convex, so it is largest at a corner.
        signs = np.array(list(itertools.product([1], *[(1, -1)] * (len(matrices) - 1))))
        corners = np.tensordot(signs, np.stack([matrix.toarray() for matrix in matrices]), 1)
        bound = np.linalg.norm(corners, 2, axis=(1, 2)).max()
    return float(bound)


def hermitian_terms(operator: Tensor) -> Terms:
    """The Hermitian part of `operator`, as real coefficients of Hermitian matrices."""
    return _merged(
        (coefficient, (matrix + matrix.conj().T) / 2)
        for coefficient, matrix in _real_coefficients(operator.weighted())
    )


def real_terms(terms: Terms) -> Terms:
    """The same sum, with real coefficients."""
    return _merged(_real_coefficients(terms))


def _terms(physics: Physics, layout: Layout) -> Iterable[Term]:
    for coefficient, matrix in hermitian_terms(physics.whole_hamiltonian):
        yield coefficient, layout.commutator(matrix)
    for operator, rate in physics.jumps:
        if not isinstance(layout, Densities):  # between jumps a sampled ket only decays
            damping = hermitian_terms(operator.dag() * operator)
            yield from ((rate * c, layout.commutator(-0.5j * matrix)) for c, matrix in damping)
            continue
        jumps = [
            (rate * c * d.conjugate(), layout.sandwich(a, b))
            for c, a in operator.weighted()
            for d, b in operator.weighted()
        ]
        yield from ((c, matrix.real) for c, matrix in _real_coefficients(jumps))
        for coefficient, matrix in hermitian_terms(operator.dag() * operator):
            yield rate * coefficient, layout.one_sided(-0.5 * matrix)


def _real_coefficients(terms: Terms) -> Iterable[Term]:
    for coefficient, matrix in terms:
        for atom, weight in deferred.parts(coefficient).items():
            yield (1.0 if atom is None else real_part(atom)), weight * matrix
            if atom is not None and atom.is_complex:
                yield deferred.apply("imag", atom), 1j * weight * matrix


def _merged(terms: Iterable[Term]) -> Terms:
    """Join the terms that share a coefficient, then those whose matrices are proportional."""
    by_atom: dict[Deferred | None, Sparse] = {}
    for coefficient, matrix in terms:
        for atom, weight in deferred.parts(coefficient).items():
            by_atom[atom] = by_atom.get(atom, 0) + weight * matrix
    by_direction: dict[object, Term] = {}
    for atom, total in by_atom.items():
        matrix = pruned(total)
        if matrix.nnz:
            first = matrix.data[0].real or matrix.data[0].imag
            direction = np.round(matrix.data / first, 14) + 0.0
            key = (atom is None, *(a.tobytes() for a in (matrix.indptr, matrix.indices, direction)))
            so_far, unit = by_direction.get(key, (0.0, matrix / first))
            by_direction[key] = (so_far + float(first) * (1.0 if atom is None else atom), unit)
    return list(by_direction.values())
