"""A stationary Gaussian process of any spectrum, drawn for a whole episode at its reset.

The band is cut into panels one Fourier bin wide. Over an episode the waves of a panel are, to
1e-6, a combination of `_ORDER` waves, whose amplitudes are jointly normal. So the process is
exactly Gaussian, and neither the episode's length nor the step's shows in its spectrum.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy import sparse
from scipy.fft import next_fast_len

from qenvs.definition.distribution import Clock, Process, Sampled
from qenvs.definition.spectral_density import Formula, flat_pieces, quadrature
from qenvs.expressions.intervals import Interval
from qenvs.numerics import sampling
from qenvs.numerics.kernels import clip, constant, dot, indices
from qenvs.numerics.threefry import for_drawing
from qenvs.support import limits

_ORDER = 9
_DIRECT_UP_TO = 256  # samples; one matrix then gives them from fewer normal numbers
# Where steps vary in length: samples in the shortest period, and those that give one offset.
_OVERSAMPLING, _STENCIL = 8, 12
_CHUNK = 20_000  # pieces that are integrated at once


class Spectral(Process):
    def __init__(
        self, density: Formula, band: Interval, strength: float, reach: float, clock: Clock
    ) -> None:
        self.reach, self.is_regular = reach, clock.step_length is not None
        self.spacing, self.count = clock.step_length or 0.0, clock.horizon
        if not self.is_regular:
            self.spacing = 1 / (_OVERSAMPLING * band[1])
            periods = (clock.horizon - 1) * clock.longest_step / self.spacing
            what, remedy = "This noise needs {} samples an episode", "Lower the top of its band."
            limits.refuse_above(periods, limits.SPECTRUM_SAMPLES, what, remedy)
            self.count = math.floor(periods) + _STENCIL + 1
        limits.refuse_above(self.count, limits.SPECTRUM_SAMPLES, "This noise needs {} samples")
        self.length = next_fast_len(self.count)
        self.bins, roots = _panels(density, band, self.length * self.spacing, self.length)
        self.roots = strength * roots
        centred = np.arange(self.count) - (self.count - 1) / 2
        self.waves = np.exp(1j * np.pi * np.outer(centred, chebpts1(_ORDER)) / self.length)
        self.matrix = self._as_matrix() if self.count <= _DIRECT_UP_TO else None

    def start(self, key: Array) -> tuple[Array, Array]:
        shape = (2, *self.roots.shape[:2]) if self.matrix is None else self.matrix.shape[:1]
        normal = sampling.normal(for_drawing(key), shape)
        if self.matrix is None:
            parts = jnp.einsum("jrs,pjs->prj", constant(self.roots), normal, precision="highest")
            spectra = jnp.zeros((_ORDER, self.length), jnp.result_type(complex))
            spectra = spectra.at[:, indices(self.bins)].set(jax.lax.complex(*parts))
            signals = self.length * jnp.fft.ifft(spectra)[:, : self.count]
            samples = (constant(self.waves.T) * signals).real.sum(axis=0)
        else:
            samples = dot(normal, constant(self.matrix))
        return self._at(samples, jnp.zeros((), int), constant(0)), samples

    def advance(
        self, key: Array, kept: Any, offset: Array, step: Array, t: Array, elapsed: Array
    ) -> Sampled:
        return Sampled(self._at(kept, step, t))

    def _at(self, samples: Array, step: Array, t: Array) -> Array:
        if self.is_regular:
            return clip(samples.at[step].get(mode="clip"), -self.reach, self.reach)
        place = t / self.spacing
        first = jnp.clip(jnp.floor(place), 0, self.count - _STENCIL)
        near = jax.lax.dynamic_slice(samples, (first.astype(int),), (_STENCIL,))
        nodes = np.arange(_STENCIL) - (_STENCIL // 2 - 1.0)
        lagrange = np.linalg.inv(np.vander(nodes, increasing=True))
        powers = jnp.stack([(place - first) ** k for k in range(_STENCIL)])
        return clip(dot(dot(powers, constant(lagrange)), near), -self.reach, self.reach)

    def _as_matrix(self) -> np.ndarray:
        carriers = np.exp(2j * np.pi * np.outer(np.arange(self.count), self.bins) / self.length)
        paths = np.einsum("nj,nr,jrs->jsn", carriers, self.waves, self.roots, optimize=True)
        paths = paths.reshape(-1, self.count)
        _, sizes, shapes = np.linalg.svd(np.vstack([paths.real, paths.imag]), full_matrices=False)
        # A sign is the library's choice, and a seed should give the same noise everywhere.
        signs = np.sign(shapes[:, :1] + 1e-300)
        return (signs * sizes[:, None] * shapes)[sizes >= 1e-7 * sizes[0]]


def _panels(
    density: Formula, band: Interval, period: float, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """The bins that hold any noise, and for each the root of its amplitudes' covariance."""
    remedy = "Lower the top of its band: what is faster than a step is only aliased."
    what = "The band of this noise spans {} cycles of an episode"
    limits.refuse_above((band[1] - band[0]) * period, limits.SPECTRUM_SAMPLES, what, remedy)
    between = np.arange(math.floor(band[0] * period + 0.5), band[1] * period - 0.5) + 0.5
    edges = np.union1d(flat_pieces(density, band), np.clip(between / (period or 1), *band))
    moments = np.zeros((length, 2 * _ORDER - 1))
    for first in range(0, len(edges) - 1, _CHUNK):
        frequencies, weights = quadrature(density, edges[first : first + _CHUNK + 1], _ORDER)
        centres = np.rint(frequencies.mean(axis=1) * period)
        basis = chebvander(2 * (frequencies * period - centres[:, None]), 2 * _ORDER - 2)
        at = (np.mod(centres, length).astype(int), np.arange(len(centres)))
        folded = sparse.csr_array((np.ones(len(centres)), at), shape=(length, len(centres)))
        moments += folded @ np.einsum("pk,pkd->pd", weights, basis)
    bins = np.flatnonzero((moments[:, 0] > 0) | (np.arange(length) == 0))
    a, b = np.indices((_ORDER, _ORDER))
    gram = (moments[bins][:, a + b] + moments[bins][:, abs(a - b)]) / 2  # of T_a T_b
    to_nodes = np.linalg.inv(chebvander(chebpts1(_ORDER), _ORDER - 1))
    levels, vectors = np.linalg.eigh(to_nodes.T @ gram @ to_nodes)
    return bins, vectors * np.sqrt(np.maximum(levels, 0))[:, None, :] @ vectors.swapaxes(1, 2)
