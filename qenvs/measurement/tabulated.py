"""Exact binomial draws from alias tables (Walker, 1977), for the sampler "fast".

A trial succeeds at the chance q just below p on a grid, and else gets a second try at the chance
(p − q) / (1 − q). The first tries come from tables, in groups of trials. The second ones seldom
succeed, so a few terms invert their law.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import gammaln, xlog1py, xlogy

from qenvs.measurement.binomial import one_less
from qenvs.numerics.batch_last import flattened, unfused
from qenvs.numerics.kernels import added, constant
from qenvs.numerics.threefry import hash_of

TABULATED_UP_TO = 4096  # shots
_GRID = 128  # parts of [0, 1]
_SMALL, _LARGE = 32, 1024  # a group has under 32 trials, or a multiple of 32 up to 1024
_CELLS = 256  # outcomes of a row, which reach 8 standard deviations to either side
_UNUSUAL = 1e-3  # a bound on the chance that a draw needs more than the usual terms
_SHARE_BITS = 56  # of a draw's 64; the other 8 pick the cell


class _Aliases:
    """A row for each number of `trials`, and each chance of the grid up to 1/2."""

    def __init__(self, trials: tuple[int, ...]) -> None:
        self.cells = min(_CELLS, 2 ** max(trials).bit_length())
        n = np.repeat(trials, _GRID // 2 + 1)[:, None]
        q = np.tile(np.arange(_GRID // 2 + 1) / _GRID, len(trials))[:, None]
        k = np.maximum(n * q // 1 - self.cells // 2, 0) + np.arange(self.cells)
        failures = np.maximum(n - k, 0)
        logs = xlogy(k, q) + xlog1py(failures, -q) - gammaln(k + 1) - gammaln(failures + 1)
        masses = np.exp(logs + gammaln(n + 1)) * (k <= n)
        shares, aliases = _paired(masses * self.cells / masses.sum(axis=1, keepdims=True))
        kept = np.minimum((shares * 2.0**_SHARE_BITS).astype(np.uint64), 2**_SHARE_BITS - 1)
        packed = (aliases.astype(np.uint64) << np.uint64(_SHARE_BITS) | kept).ravel()
        self.words = np.stack([packed >> np.uint64(32), packed], axis=1).astype(np.uint32).ravel()

    def draw(self, group: Array, trials: Array, grid: Array, high: Array, low: Array) -> Array:
        """Of `trials`, which is entry `group` of the table's, at the chance `grid` / _GRID."""
        cell = (high >> 24).astype(jnp.int32) & (self.cells - 1)
        place = 2 * ((group * (_GRID // 2 + 1) + grid) * self.cells + cell)
        table = jnp.asarray(self.words)
        upper, lower = (table.at[place + k].get(mode="promise_in_bounds") for k in (0, 1))
        drawn, share = high & 0xFFFFFF, upper & 0xFFFFFF
        stays = (drawn < share) | ((drawn == share) & (low < lower))
        first = jnp.maximum(trials * grid // _GRID - self.cells // 2, 0)
        return first + jnp.where(stays, cell, (upper >> 24).astype(jnp.int32))


_aliases = functools.lru_cache(maxsize=8)(_Aliases)


def _paired(masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's own share, and the outcome that fills the rest. A row's masses average 1."""
    rows, order = np.arange(len(masses)), np.argsort(masses, axis=1)
    left, aliases = np.take_along_axis(masses, order, axis=1), order.copy()
    poor, rich = np.zeros_like(rows), np.full_like(rows, masses.shape[1] - 1)
    for _ in range(masses.shape[1] - 1):
        is_spent = left[rows, rich] < 1
        taker, giver = np.where(is_spent, rich, poor), np.where(is_spent, rich - 1, rich)
        aliases[rows, taker] = order[rows, giver]
        left[rows, giver] -= 1 - left[rows, taker]
        poor, rich = poor + ~is_spent, giver
    back = np.argsort(order, axis=1)
    return np.take_along_axis(left.clip(0, 1), back, 1), np.take_along_axis(aliases, back, 1)


def tabulated(keys: Array, tags: np.ndarray, n: Array, p: Array, most: int, is_full: bool) -> Array:
    """The successes in `n` ≤ `most` trials, for p ≤ 1/2. If it `is_full`, every n is `most`."""
    large = math.ceil((most - most % _SMALL) / _LARGE)
    multiples = tuple(range(0, min(most, _LARGE) + 1, _SMALL))

    def groups(n: Array) -> list[tuple[tuple[int, ...], Array, Array]]:
        if is_full and most <= _LARGE:
            return [((most,), 0 * n, n)]
        few = n % _SMALL
        many = [jnp.clip(n - few - k * _LARGE, 0, _LARGE) for k in range(large)]
        return [(tuple(range(_SMALL)), few, few), *((multiples, m // _SMALL, m) for m in many)]

    @flattened
    def draw(first: Array, second: Array, tags: Array, n: Array, p: Array) -> Array:
        grid, parts = (p * _GRID).astype(jnp.int32), groups(n.astype(jnp.int32))

        def hashed(*key: Array) -> tuple[Array, list[tuple[Array, Array]]]:
            last, *others = (hash_of(key, 8 * tags + use) for use in range(1 + len(parts)))
            return one_less(*last), others

        def first_tries(bits: list[tuple[Array, Array]]) -> Array:
            pairs = zip(parts, bits, strict=True)
            return constant(added([_aliases(t).draw(g, m, grid, *b) for (t, g, m), b in pairs]))

        uniform, bits = unfused(hashed, first, second)
        hits, q = unfused(first_tries, bits), constant(grid) / _GRID
        return hits + _seldom(uniform, n - hits, (p - q) / (1 - q), most / _GRID)

    first, second = jax.random.key_data(keys)[:, :2].T
    return draw(first, second, jnp.asarray(tags, jnp.uint32), n, p)


def _seldom(uniform: Array, n: Array, p: Array, mean: float) -> Array:
    """Spend 1 − `uniform` from 0 up, for p ≤ 1/64. Over all first tries its mean is ≤ `mean`."""
    usual, most = (_terms(mean, chance) for chance in (_UNUSUAL, float(jnp.finfo(p.dtype).eps)))

    def counted(uniform: Array, n: Array, p: Array, terms: int) -> Array:
        logarithm = -p * jnp.polyval(constant(1 / np.arange(9, 0, -1)), p)  # log1p(−p) is slow
        odds = p / (1 - p)

        def spend(carry: tuple[Array, ...], share: Array) -> tuple[tuple[Array, ...], None]:
            count, left, term = carry
            term *= (n + 1) * odds * share - odds
            return (count + constant(left > 0), left - term, term), None

        start: tuple[Array, ...] = (
            0 * n,
            -jnp.expm1(n * logarithm) - uniform,
            jnp.exp(n * logarithm),
        )
        shares = constant(1 / np.arange(1, terms + 1))
        return jax.lax.scan(spend, start, shares, unroll=terms == usual)[0][0]

    # The usual terms are written out. A loop over all of them runs only if a draw needs more.
    count = unfused(functools.partial(counted, terms=usual), uniform, n, p)
    again = functools.partial(counted, uniform, n, p, most + 1)
    count = jax.lax.cond((count == usual).any(), again, lambda: count)
    # Rounding can leave the probabilities a few epsilons short of 1.
    return jnp.where(count > most, jnp.floor(n * p), jnp.minimum(count, n))


def _terms(mean: float, chance: float) -> int:
    """A count that a binomial draw with that mean reaches with at most that chance, by Chernoff."""
    terms = math.ceil(mean) + 1
    while terms * (1 + math.log(mean / terms)) - mean > math.log(chance):
        terms += 1
    return terms
