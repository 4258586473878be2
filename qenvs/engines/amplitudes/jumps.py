"""Quantum jumps, exact in law: a ket decays until its squared norm falls to a uniform draw.

Newton's method finds that time, with any stepping method planned for stretches of every length.
Times and choices carry no derivative. The score function does: the squared norm that the ket
would have without renormalising is the likelihood of its jumps.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.claims import Claim
from qenvs.definition.physics import Physics
from qenvs.engines.amplitudes import readings
from qenvs.engines.amplitudes.kraus import kraus_maps
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.plan import Plan
from qenvs.engines.base import Evolved
from qenvs.expressions.deferred import TIME, Deferred, Symbol, symbol, symbols_of
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.intervals import Ranges, bounds
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import BATCH_LAST_SIDE, constant, dot, real_dtype, weighted_sum
from qenvs.numerics.sampling import at_quantile, from_uniform
from qenvs.numerics.threefry import fold_in, for_drawing
from qenvs.numerics.uneven_loop import uneven_while
from qenvs.operators import scalars
from qenvs.operators.scaling import norm

Planner = Callable[[Physics, float, int, Ranges, Sequence[Claim]], Plan]
_FROM, _FOR = Symbol("clock", "the start of a stretch"), Symbol("clock", "the length of a stretch")
_CLOSE = {8: 1e-8, 4: 3e-5}  # to the drawn logarithm of the norm, by the bytes in a float
_NEWTON_TRIES = 8  # after so many, every other try halves the bracket
_TRIES_FOR_A_JUMP = 4  # usually
_UNKNOWN_JUMPS = 2_000  # what a derivative makes room for where a rate has no bound


class _Search(NamedTuple):
    x: Array  # normalised
    elapsed: Array
    hazard: Array  # by how much the logarithm of the squared norm must still fall
    trial: Array  # the length of the next stretch
    too_long: Array  # a length that is known to pass the jump
    tries: Array  # since one was first passed
    jumps: Array
    score: Array


class _Given(NamedTuple):
    values: list[Array]  # of the symbols
    start: Array
    key: Array


class Jumps:
    """`horizon` steps of `dt`. `planned` gives the evolution between jumps, in `layout`."""

    def __init__(
        self,
        physics: Physics,
        dt: float,
        horizon: int,
        ranges: Ranges,
        claims: Sequence[Claim],
        layout: Layout,
        planned: Planner,
    ) -> None:
        self.dt, self.horizon, self.layout = dt, horizon, layout
        operators, self.rates = (list(each) for each in zip(*physics.jumps, strict=True))
        self.maps = kraus_maps(operators, layout)
        decay = physics.decay
        self.total_rate = readings.expectation(decay, layout)
        sizes = (
            max(map(abs, bounds(scalars.abs(c), ranges))) * norm(m) for c, m in decay.weighted()
        )
        self.most_jumps = math.inf if decay.opaque is not None else dt * sum(sizes)  # on average
        self.most_jumps = self.most_jumps if math.isfinite(self.most_jumps) else _UNKNOWN_JUMPS
        read = symbols_of(physics.whole_hamiltonian, decay, *operators, *self.rates)
        read = read.union(*(symbols_of(claim.margin()) for claim in claims))
        self.symbols = sorted(key for key in read if key.role not in ("time", "traced"))
        stretched, moved = _without_offset(physics, layout).on_clock(symbol(_FROM), symbol(_FOR))
        claims = [claim.rewritten(moved) for claim in claims]

        def in_pieces(count: int) -> tuple[float, int, Plan]:
            # Lengths about 0 leave the generator no constant part, which halves a sparse product.
            is_sparse = layout.size > BATCH_LAST_SIDE and TIME not in read
            lengths = (-dt / count if is_sparse else 0.0, dt / count)
            clock = {_FROM: (0.0, horizon * dt), _FOR: lengths, TIME: (0.0, 1.0)}
            plan = planned(stretched, 1.0, 1, {**ranges, **clock}, claims)
            return (count + self.most_jumps) * plan.method().cost, count, plan

        # A try costs as much as the longest stretch, so many jumps may be cheaper in shorter ones.
        counts = sorted({1, math.ceil(self.most_jumps / _TRIES_FOR_A_JUMP) or 1})
        _, pieces, self.plan = min(map(in_pieces, counts), key=lambda option: option[:2])
        self.longest, self.most_turns = dt / pieces, 200 + pieces + 20 * self.most_jumps

    def __call__(self, x: Array, bindings: Bindings, step: Array, key: Array) -> Evolved[Array]:
        start = constant(jnp.minimum(step, self.horizon - 1)) * self.dt
        if jax.random.key_impl(key) == jax.random.key_impl(jax.random.key(0)):
            key = jax.random.key_data(key)  # JAX 0.10.0 cannot transpose a loop with a typed key
        given = _Given([constant(bindings[name]) for name in self.symbols], start, key)
        zero, never, none = constant(0), constant(np.inf), jnp.zeros((), jnp.uint32)
        hazard, _ = _drawn(key, none, jnp.ones(1))
        search = _Search(x, zero, hazard, zero, never, none, none, zero)
        rate = self.total_rate(x, self._bindings(given, zero))
        search = self._aimed(search, hazard / jax.lax.stop_gradient(rate))
        search = uneven_while(
            lambda search: search.elapsed < self.dt, self._tried, search, given, self.most_turns
        )
        return Evolved(search.x, {}, search.score)

    def _bindings(self, given: _Given, elapsed: Array) -> dict[Symbol, Array]:
        return dict(zip(self.symbols, given.values, strict=True)) | {TIME: given.start + elapsed}

    @jax.named_scope("quantum jumps")
    def _tried(self, search: _Search, given: _Given) -> _Search:
        """Evolve for the trial's length. Keep the result unless it passed the jump."""
        x, elapsed, hazard, trial, too_long, tries, jumps, score = search
        clock = {_FROM: given.start + elapsed, _FOR: trial, TIME: constant(0)}
        y = self.plan.advance(x, self._bindings(given, elapsed) | clock, jnp.zeros((), int))
        y, survival = _normalised(y)
        reached = jnp.where(trial >= self.dt - elapsed, self.dt, elapsed + trial)
        now = self._bindings(given, reached)
        weights, weighed = self.maps.outcomes(y, now)
        chances = jnp.maximum(jnp.stack(numbers(self.rates, now)), 0) * weights
        left, odds = jax.lax.stop_gradient((hazard + survival, chances))

        is_found = abs(left) <= _CLOSE[real_dtype().itemsize] * jnp.minimum(odds.sum() * self.dt, 1)
        is_found |= too_long <= 16 * jnp.finfo(real_dtype()).eps * self.dt
        is_kept, has_jumped = is_found | ~(left < 0), is_found & (odds.sum() > 0)  # a NaN is kept
        next_hazard, channel = _drawn(given.key, jumps + 1, odds)
        picked = constant(np.arange(len(self.rates)) == channel)
        y = jnp.where(has_jumped, _normalised(weighed(picked))[0], y)
        left = jnp.where(is_found, next_hazard, left)
        gained = survival + jnp.log(jnp.where(has_jumped, dot(picked, chances), 1))

        shorter, tries = jnp.where(is_found, jnp.inf, too_long - trial), tries * ~is_found
        kept = _Search(y, reached, left, trial, shorter, tries, jumps + is_found, score + gained)
        passed = search._replace(too_long=trial)
        search = jax.tree.map(lambda a, b: jnp.where(is_kept, a, b), kept, passed)
        rate = jax.lax.stop_gradient(self.total_rate(y, now))
        return self._aimed(search, jnp.where(is_kept, 0, trial) + left / rate)

    def _aimed(self, search: _Search, guess: Array) -> _Search:
        """With `guess` as the next trial if it is usable, and else half the bracket."""
        tries = search.tries + jnp.isfinite(search.too_long)
        is_slow = (tries > _NEWTON_TRIES) & (tries % 2 == 1)
        is_usable = (guess > 0) & (guess < search.too_long) & ~is_slow
        room = jnp.minimum(self.dt - search.elapsed, self.longest)
        trial = jnp.minimum(jnp.where(is_usable, guess, search.too_long / 2), room)
        return search._replace(trial=jax.lax.stop_gradient(trial), tries=tries)


def _normalised(ket: Array) -> tuple[Array, Array]:
    """It, and the logarithm of its squared norm. Both have finite derivatives if that is 0."""
    size = weighted_sum(1, ket * ket)
    safe = jnp.where(size == 0, 1, size)
    return ket * jax.lax.rsqrt(safe), jnp.where(size == 0, -jnp.inf, jnp.log(safe))


def _drawn(key: Array, number: Array, odds: Array) -> tuple[Array, Array]:
    """The hazard that the next jump waits for, and the channel of this one."""

    def at(uniforms: Array, odds: Array) -> Array:
        return jnp.stack([-jnp.log1p(-uniforms[0]), at_quantile(uniforms[1], odds)])

    hazard, channel = from_uniform(at, for_drawing(fold_in(key, number)), odds, shape=(2,))
    return hazard, channel


def _without_offset(physics: Physics, layout: Layout) -> Physics:
    """A global phase means nothing to a sampled ket, and would lengthen every series."""
    hamiltonian = physics.whole_hamiltonian
    fixed = [c * m.diagonal() for c, m in hamiltonian.weighted() if not isinstance(c, Deferred)]
    levels = sum(fixed, np.zeros(layout.dimension)).real[layout.states]
    return replace(physics, hamiltonian=hamiltonian - float(levels.min() + levels.max()) / 2)
