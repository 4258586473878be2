"""What a segment of a circuit draws: the flips of its channels, its coins and its misreadings."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.instructions import NOTHING, Flip, Reading
from qenvs.definition.stages import STEP_INDEX
from qenvs.engines.stabiliser.tableaux import WORD, unpacked
from qenvs.expressions import entries
from qenvs.expressions.deferred import Deferred, Real, symbols_of
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import numbers
from qenvs.numerics.batch_last import unfused
from qenvs.numerics.kernels import constant, real_dtype
from qenvs.numerics.threefry import fold_in, for_drawing, random_words
from qenvs.operators.qubits.paulis import Pauli

Rescale = Callable[[Real], Real]
_ROUNDING = 1e-6  # by which a chance may lie below 0
_is_fixed = ContextVar("is_fixed", default=False)
_MODULUS = 2**13 - 1  # a prime


@contextmanager
def fixed_choices() -> Iterator[None]:
    """Engines that are planned meanwhile follow `FixedChoices` in place of hidden draws."""
    token = _is_fixed.set(True)
    try:
        yield
    finally:
        _is_fixed.reset(token)


class FixedChoices:
    """Numbers between 0 and 1 that stand for the uniform draws of the stages at some places.

    They depend on the place and the step alone. Locks hold their results, so they must not change.
    """

    def __init__(self, places: Sequence[int], purpose: int) -> None:
        self.seeds = (2 * np.array(places, np.int32) + purpose) % _MODULUS

    @staticmethod
    def if_asked_for(places: Sequence[int], purpose: int = 0) -> "FixedChoices | None":
        return FixedChoices(places, purpose) if _is_fixed.get() else None

    def shares(self, bindings: Bindings) -> Array:
        step = bindings[STEP_INDEX].astype(jnp.int32) % _MODULUS
        mixed = (1237 * self.seeds + 4211 * step + 77) % _MODULUS
        return (constant((mixed * mixed % _MODULUS * mixed + 5) % _MODULUS) + 0.5) / _MODULUS

    def happen(self, chances: Array, bindings: Bindings) -> Array:
        """Squared, so that a short run holds rare events too."""
        return self.shares(bindings)[None] ** 2 < chances


class Numbers:
    """A column of numbers for each of some instructions. If all are the same there is one."""

    def __init__(self, columns: Sequence[Sequence[Real]], rescaled: Rescale) -> None:
        def key(column: Sequence[Real]) -> list[object]:
            return [id(each) if isinstance(each, Deferred) else (each,) for each in column]

        first = key(columns[0])
        columns = columns[:1] if all(key(each) == first for each in columns) else columns
        listed = [number for row in zip(*columns, strict=True) for number in row]
        self.shape, self.symbols = (len(columns[0]), len(columns)), symbols_of(*listed)
        is_known = not any(isinstance(each, Deferred) for each in listed)
        self._values = np.array(listed, float) if is_known else rescaled(entries.stack(listed))

    def __call__(self, bindings: Bindings) -> Array:
        if isinstance(self._values, np.ndarray):
            return constant(self._values.reshape(self.shape).copy())
        return numbers([self._values], bindings)[0].reshape(self.shape)

    @property
    def can_move(self) -> bool:
        """Whether a gradient could pass through them."""
        return any(key.role != "step" for key in self.symbols)


class Drawn(NamedTuple):
    bits: Array
    score: Array | float  # their log-likelihood, up to a constant
    fault: Array | float  # 0, or NaN if a chance was no number


class Flips:
    """Gives a bit for each Pauli product that the flips may apply, which `effects` lists.

    The bit k of a flip says that one of its first k + 1 products is applied. So each bit is one
    comparison, and the effects of those that are set multiply to that product.
    """

    def __init__(self, flips: Sequence[Flip], rescaled: Rescale) -> None:
        groups: dict[tuple[int, bool, bool], list[tuple[Flip, list[int]]]] = defaultdict(list)
        for flip in flips:
            if acting := [k for k, pauli in enumerate(flip.paulis) if pauli != NOTHING]:
                always_acts = len(acting) == len(flip.paulis)
                groups[len(acting), always_acts, flip.is_drawn].append((flip, acting))
        self.effects: dict[Flip, list[tuple[int, Pauli]]] = defaultdict(list)  # with their bits
        self._groups, self.size = [], 0
        for (count, always_acts, is_drawn), members in groups.items():
            for k, (flip, acting) in itertools.product(range(count), members):
                following = flip.paulis[acting[k + 1]] if k + 1 < count else NOTHING
                self.effects[flip].append((self.size, flip.paulis[acting[k]].times(following)))
                self.size += 1
            chances = Numbers([[f.chances[k] for k in own] for f, own in members], rescaled)
            when = Numbers([[flip.when] for flip, _ in members], rescaled)
            fixed = FixedChoices.if_asked_for([flip.place for flip, _ in members])
            self._groups.append((chances, when, len(members), always_acts, is_drawn, fixed))

    def __call__(self, bindings: Bindings, key: Array) -> Drawn:
        parts, score, fault = [jnp.zeros(0, bool)], constant(0), constant(0)
        for number, (listed, when, count, always_acts, is_drawn, fixed) in enumerate(self._groups):
            chances = jnp.where((is_due := when(bindings) != 0), listed(bindings), 0)
            below = _running_sums(chances)
            if always_acts:  # rounding must leave no chance that nothing happens
                below = below.at[-1].set(jnp.where(is_due[0], 1, below[-1]))
            if is_drawn and fixed:
                bits = fixed.happen(below, bindings)
            elif is_drawn:
                bits = happen(below, fold_in(key, number), count)
            else:
                bits = jnp.broadcast_to(below > 0.5, (len(below), count))
            if is_drawn and (fixed or listed.can_move):
                is_chosen = bits & ~jnp.pad(bits[:-1], ((1, 0), (0, 0)))
                own = jnp.where(is_chosen, chances, 0).sum(axis=0)
                score += jnp.log(jnp.where(bits[-1], own, 1 - below[-1])).sum()
            parts.append(bits.ravel())
            fault += _fault_of(chances) if listed.symbols else 0
        return Drawn(jnp.concatenate(parts), score, fault)


class Misreadings:
    def __init__(self, readings: Sequence[Reading], rescaled: Rescale) -> None:
        self.chances = Numbers([each.misread for each in readings], rescaled)
        wrong = (chance for each in readings for chance in each.misread)
        self.can_happen = any(isinstance(chance, Deferred) or chance for chance in wrong)
        self.fixed = FixedChoices.if_asked_for([each.place for each in readings])

    def __call__(self, is_low: Array, is_due: Array, bindings: Bindings, key: Array) -> Drawn:
        """Which of the true outcomes are reported as the other one."""
        if not self.can_happen:
            return Drawn(jnp.zeros_like(is_low), 0.0, 0.0)
        of_low, of_high = both = jnp.where(is_due[None], self.chances(bindings), 0)
        chances = jnp.where(is_low, of_low, of_high)
        if self.fixed:
            (is_wrong,) = self.fixed.happen(chances[None], bindings)
        else:
            (is_wrong,) = happen(chances[None], key, len(is_low))
        likelihoods = jnp.log(jnp.where(is_wrong, chances, 1 - chances))
        score = likelihoods.sum() if self.fixed or self.chances.can_move else 0.0
        return Drawn(is_wrong, score, _fault_of(both) if self.chances.symbols else 0.0)


def happen(chances: Array, key: Array, count: int) -> Array:
    """For `count` uniform numbers, whether each lies below the entries of its column.

    Each has 32 bits of its own. They share the next 32, so that a rare event keeps its chance.
    """
    words = random_words(key, count + 1).astype(real_dtype())
    uniform = words[:count] + words[count] * 2.0**-WORD
    chances = jax.lax.stop_gradient(chances)
    limits = jnp.where(chances >= 1, jnp.inf, chances * 2.0**WORD)
    # In loops of its own, XLA compares many at a time.
    return unfused(lambda uniform, limits: uniform[None] < limits, uniform, limits)


def hidden_coins(key: Array, count: int) -> Array:
    # One word of each hash: XLA never finishes compiling a gather from both words of a single one.
    needed = -(-count // WORD)
    return unpacked(random_words(key, 2 * needed)[:needed], count)


def coin(key: Array) -> Array:
    """Whether a fair measurement reads its lower value, just as on amplitudes with this key."""
    return jax.random.uniform(for_drawing(key), (), real_dtype()) < 0.5


def _running_sums(rows: Array) -> Array:
    if len(rows) > WORD:
        return jnp.cumsum(rows, axis=0)
    return jnp.stack(list(itertools.accumulate(rows)))


def _fault_of(chances: Array) -> Array:
    return jnp.where((chances >= -_ROUNDING).all(), constant(0), jnp.nan)
