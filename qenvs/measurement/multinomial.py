"""Counts of outcomes, by halving each list of outcomes with one binomial draw."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.measurement.binomial import binomial, randomness, rarer
from qenvs.measurement.tabulated import TABULATED_UP_TO, tabulated
from qenvs.numerics.kernels import constant, indices
from qenvs.numerics.threefry import fold_in

SAMPLERS = ("default", "fast")


class Multinomials:
    """Independent experiments, drawn side by side.

    `possible[e]` lists, rising, the outcomes that experiment e can have. Halving follows their
    binary digits, so leaving an impossible outcome out of the list changes no draw. A run of
    outcomes keeps its probability and its count at the place of its first one.
    """

    def __init__(self, possible: Sequence[np.ndarray], sampler: str = "default") -> None:
        self.sampler = sampler
        self._owners = np.repeat(np.arange(len(possible)), [len(p) for p in possible])
        outcomes, rounds = np.concatenate(possible).astype(np.int64), []
        starts = np.flatnonzero(np.diff(self._owners, prepend=-1))
        while len(starts) < len(outcomes):
            lasts = np.append(starts[1:], len(outcomes)) - 1
            lefts, lasts = starts[lasts > starts], lasts[lasts > starts]
            digit = np.floor(np.log2(outcomes[lefts] ^ outcomes[lasts])).astype(np.int64)
            tags, ranks = outcomes[lasts] >> digit << digit, self._owners << 32
            rights = np.searchsorted(ranks + outcomes, ranks[lefts] + tags)
            rounds.append(np.stack([lefts, rights, tags]))
            starts = np.union1d(starts, rights)
        # Rounds are filled up with repeats to one width, so that they compile as one loop.
        self._widths = [halved.shape[1] for halved in rounds]
        width = max(self._widths, default=0)
        padded = [np.pad(r, ((0, 0), (0, width - r.shape[1])), "edge") for r in rounds]
        table = np.array(padded, np.int32).reshape(len(rounds), 3, width)
        self._lefts, self._rights, self._tags = table.transpose(1, 0, 2)

    def __call__(self, keys: Array, probabilities: Array, shots: ArrayLike, most: int) -> Array:
        """The count of every outcome. Experiment e has `keys[e]` and `shots[e]` ≤ `most`."""
        probabilities = jax.lax.stop_gradient(probabilities)
        counts = constant(shots)[indices(self._owners)]
        if len(self._lefts) and self.sampler == "fast" and most <= TABULATED_UP_TO:
            is_full = isinstance(shots, np.ndarray) and bool((shots == most).all())
            counts = self._from_tables(keys, counts, *self._odds(probabilities), most, is_full)
        elif len(self._lefts):
            leaves = jax.vmap(fold_in)(keys[self._owners[self._lefts.ravel()]], self._tags.ravel())
            random = randomness(leaves, most)
            random = random.reshape(*self._lefts.shape, *random.shape[1:])

            def halve(counts: Array, step: tuple[Array, ...]) -> tuple[Array, None]:
                lefts, sources, random, hits, misses = step
                left = binomial(random, counts[lefts], hits, misses, most)
                return jnp.concatenate([counts, left, counts[lefts] - left])[sources], None

            sources = self._sources(self._lefts, self._rights)
            steps = (self._lefts, sources, random, *self._odds(probabilities))
            counts = jax.lax.scan(halve, counts, steps)[0]  # type: ignore[arg-type]
        return jnp.where(jnp.isfinite(probabilities), counts, jnp.nan)

    def _from_tables(
        self, keys: Array, counts: Array, hits: Array, misses: Array, most: int, is_full: bool
    ) -> Array:
        for k, width in enumerate(self._widths):
            lefts, rights, tags = (a[k, :width] for a in (self._lefts, self._rights, self._tags))
            n, odds = counts[lefts], (hits[k, :width], misses[k, :width])
            own = keys[self._owners[lefts]]
            rare = tabulated(own, tags, n, rarer(*odds), most, is_full and k == 0)
            left = jnp.where(odds[0] <= odds[1], rare, n - rare)
            sources = self._sources(lefts[None], rights[None])[0]
            counts = jnp.concatenate([counts, left, n - left])[sources]
        return counts

    def _odds(self, probabilities: Array) -> tuple[Array, Array]:
        """The probabilities of the two halves of every run."""
        mass, hits, misses = jnp.where(probabilities > 0, probabilities, 0), [], []
        for lefts, rights, sources in reversed(
            list(zip(self._lefts, self._rights, self._sources(self._lefts), strict=True))
        ):
            hits.append(mass[lefts])
            misses.append(mass[rights])
            mass = jnp.concatenate([mass, hits[-1] + misses[-1]])[sources]
        return jnp.stack(hits[::-1]), jnp.stack(misses[::-1])

    def _sources(self, *targets: np.ndarray) -> np.ndarray:
        """For each round, where to read (old values, new ones for each of `targets`) from."""
        size, places = len(self._owners), np.hstack(targets)
        sources = np.tile(np.arange(size, dtype=np.int32), (len(places), 1))
        np.put_along_axis(sources, places, size + np.arange(places.shape[1]), axis=1)
        return sources
