"""Counts of outcomes, by halving each list of outcomes with one binomial draw."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.measurement.binomial import binomial
from qenvs.solver.kernels import constant

_RESIDUE = 64  # epsilons; a smaller probability is what rounding left of an eigenstate


class _Level(NamedTuple):
    """One round of halving. Indices refer to the parts before it, or to those after it."""

    split: np.ndarray  # the parts before that are halved
    experiments: np.ndarray  # whose they are
    tags: np.ndarray  # which key each draw takes from its experiment's
    first: np.ndarray  # for each part before, its first part after
    sources: np.ndarray  # for each part after, its place in (parts before, lefts, rights)


class Multinomials:
    """Independent experiments, drawn side by side.

    `possible[e]` lists, rising, the outcomes that experiment e can have. Halving follows their
    binary digits, so leaving an impossible outcome out of the list changes no draw.
    """

    def __init__(self, possible: Sequence[np.ndarray]) -> None:
        self._owners = np.repeat(np.arange(len(possible)), [len(p) for p in possible])
        outcomes = np.concatenate(possible).astype(np.int64)
        self._levels: list[_Level] = []
        starts = np.flatnonzero(np.diff(self._owners, prepend=-1))
        while len(starts) < len(outcomes):
            ends = np.append(starts[1:], len(outcomes))
            split = np.flatnonzero(ends - starts > 1)
            lowest, highest = outcomes[starts[split]], outcomes[ends[split] - 1]
            digit = np.floor(np.log2(lowest ^ highest)).astype(np.int64)
            tags, experiments = highest >> digit << digit, self._owners[starts[split]]
            cuts = np.searchsorted((self._owners << 32) + outcomes, (experiments << 32) + tags)
            after = np.union1d(starts, cuts)
            first, sources = np.searchsorted(after, starts), np.empty(len(after), int)
            sources[first] = np.arange(len(starts))
            sources[first[split]] = len(starts) + np.arange(len(split))
            sources[first[split] + 1] = len(starts) + len(split) + np.arange(len(split))
            self._levels.append(_Level(split, experiments, tags, first, sources))
            starts = after

    def __call__(self, keys: Array, probabilities: Array, shots: ArrayLike, most: int) -> Array:
        """The count of every outcome. Experiment e has `keys[e]` and `shots[e]` ≤ `most`."""
        probabilities = jax.lax.stop_gradient(probabilities)
        residue = _RESIDUE * jnp.finfo(probabilities.dtype).eps
        mass, halves = jnp.where(probabilities >= residue, probabilities, 0), []
        for level in reversed(self._levels):
            lefts, rights = mass[level.first[level.split]], mass[level.first[level.split] + 1]
            halves.append((lefts, rights))
            mass = mass[level.first].at[level.split].set(lefts + rights, unique_indices=True)
        counts = constant(shots)
        for level, (lefts, rights) in zip(self._levels, reversed(halves), strict=True):
            leaves = jax.vmap(jax.random.fold_in)(keys[level.experiments], level.tags)
            trials = counts[level.split]
            left = binomial(leaves, trials, lefts, rights, most)
            counts = jnp.concatenate([counts, left, trials - left])[level.sources]
        return jnp.where(jnp.isfinite(probabilities), counts, jnp.nan)
