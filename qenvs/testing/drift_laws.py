"""What theory says of a drift at given times, with none of the code that samples it."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr

from qenvs.definition.spectral_density import FREQUENCY, flat_pieces
from qenvs.distributions import OrnsteinUhlenbeck, SpectralNoise, Telegraph
from qenvs.expressions.evaluation import evaluate
from qenvs.testing.pytrees import assert_close

Known = OrnsteinUhlenbeck | Telegraph | SpectralNoise
_NODES, _CHUNK = 4, 4_000  # Gauss's, in a piece of the band; pieces that are summed at once


class DriftLaw:
    """Ranks are values of a distribution function, and so uniform."""

    def __init__(self, drift: Known, random: np.random.Generator) -> None:
        self.drift, self.random = drift, random
        self.is_markov = not isinstance(drift, SpectralNoise)
        # A spectrum is sampled to 1e-6 of its size, which would show where theory leaves no
        # freedom at all. So each comparison adds noise of its own, and allows for the rest.
        self.blur, self.slack = (1e-5, 0.0) if self.is_markov else (1e-2, 1e-3)
        if isinstance(drift, SpectralNoise):
            self.size = drift.strength * math.sqrt(sum(p.sum() for _, p in _powers(drift, 0.0)))
        else:
            self.size = drift.size if isinstance(drift, Telegraph) else drift.std

    def correlation(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Between the offset at each of the `first` times and that at each of the `second`."""
        lags = abs(first[:, None] - second)
        match self.drift:
            case OrnsteinUhlenbeck():
                return np.exp(-lags / self.drift.correlation_time)
            case Telegraph():
                return np.exp(-2 * self.drift.rate * lags)
        total = np.zeros(lags.shape)
        for f, power in _powers(self.drift, lags.max()):
            left, right = (np.exp(2j * np.pi * np.outer(times, f)) for times in (first, second))
            total += (power * left).view(float) @ right.view(float).T  # cos cos + sin sin
        return np.clip(total * (self.drift.strength / self.size) ** 2, -1, 1)

    def ranks(self, offsets: np.ndarray) -> np.ndarray:
        """Of offsets at any one time."""
        if not isinstance(self.drift, Telegraph):
            return ndtr(offsets / self.size)
        assert_close(abs(offsets), self.size, 1e-12 * self.size, "The size of a telegraph signal")
        return ((offsets > 0) + self.random.uniform(size=offsets.shape)) / 2

    def ranks_given(self, earlier: np.ndarray, later: np.ndarray, rho: np.ndarray) -> np.ndarray:
        """Of `later` offsets, given `earlier` ones with which they have the correlation `rho`."""
        if not isinstance(self.drift, Telegraph):
            return self.normal_ranks(later - rho * earlier, 1 - rho**2)
        up, spare = (1 + rho * np.sign(earlier)) / 2, self.random.uniform(size=later.shape)
        return np.where(later > 0, 1 - spare * up, spare * (1 - up))

    def normal_ranks(self, sums: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Of weighted sums of offsets, whose `variance` is given over that of one offset."""
        blurred = sums / self.size + self.blur * self.random.normal(size=sums.shape)
        return ndtr(blurred / np.sqrt(variance + self.blur**2))


def _powers(drift: SpectralNoise, longest: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Frequencies and S df, fine enough for lags up to `longest`."""
    low, high = drift.band
    even = np.linspace(low, high, 2 + math.ceil(4 * (high - low) * longest))
    # The pieces rest on bounds of S, so no peak is too narrow to be met.
    edges = np.union1d(even, flat_pieces(drift.density, drift.band))
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    for first in range(0, len(edges) - 1, _CHUNK):
        part = edges[first : first + _CHUNK + 1, None]
        half = np.diff(part, axis=0) / 2
        f = part[:-1] + half * (1 + nodes)
        density = np.maximum(np.real(evaluate([drift.density.value], {FREQUENCY: f})[0]), 0)
        yield f.ravel(), (half * weights * density).ravel()
