"""What both stabiliser engines do alike: reading a tableau, and reporting a segment's outcomes."""

import abc
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.definition.circuit import Circuit
from qenvs.definition.claims import Claim
from qenvs.definition.instructions import Reading as Measured
from qenvs.definition.physics import Physics
from qenvs.definition.targets import GateTarget, StateTarget
from qenvs.definition.task import Task
from qenvs.engines.amplitudes.engine import Amplitudes
from qenvs.engines.amplitudes.plan import layout_for
from qenvs.engines.base import (
    MATCH,
    Born,
    CircuitEngine,
    Evolved,
    Evolver,
    Played,
    Reading,
    Readings,
    Segment,
    Shots,
)
from qenvs.engines.stabiliser import chance
from qenvs.engines.stabiliser.chance import Flips, Misreadings, Rescale
from qenvs.engines.stabiliser.shots import shots_of
from qenvs.engines.stabiliser.storage import Kept, StabiliserStorage, T
from qenvs.engines.stabiliser.tableaux import Products, projected
from qenvs.expressions.deferred import Deferred
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.intervals import Ranges
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import LinearMap, constant, dot
from qenvs.numerics.threefry import fold_in
from qenvs.operators.arrays import entry_of, of_list
from qenvs.operators.qubits import kets
from qenvs.operators.qubits.cliffords import as_form
from qenvs.operators.qubits.paulis import Pauli, Word
from qenvs.operators.scalars import Operand
from qenvs.operators.scaling import Scales
from qenvs.operators.sites import Sites
from qenvs.operators.tensor import Tensor


class Advanced(NamedTuple, Generic[T]):
    """The state after a segment, and an entry for each of its readings, the hidden ones too."""

    bits: T
    is_low: Array
    is_random: Array
    is_due: Array
    fault: Array | float = 0.0


# Takes the state, the bindings, the bits of the flips, and a coin for each reading.
Advance = Callable[[T, Bindings, Array, Array], Advanced[T]]


class Stabiliser(CircuitEngine[Kept[T]], abc.ABC):
    storage: StabiliserStorage[T]

    def __init__(self, circuit: Circuit, rescaled: Rescale) -> None:
        self.circuit, self.rescaled, self.hides_draws = circuit, rescaled, circuit.hides_draws
        self.space, self.qubits = circuit.space, len(circuit.space.sites)

    def segment(
        self, place: int, readings: Sequence[Measured], flips: Flips, advance: Advance[T]
    ) -> Segment[Kept[T]]:
        shown = np.flatnonzero([each.name is not None for each in readings])
        named = [each for each in readings if each.name is not None]
        low, high = (np.array([each.values[end] for each in named]) for end in (0, -1))
        misreadings = Misreadings(named, self.rescaled) if named else None
        fixed = chance.FixedChoices.if_asked_for([each.place for each in readings], purpose=1)

        def play(
            x: Kept[T],
            bindings: Bindings,
            hidden: Array,
            outcome_key: Callable,
            given: Array | None,
        ) -> Played[Kept[T]]:
            bits, score, fault = flips(bindings, fold_in(hidden, 0))
            if given is not None:
                coins = (abs(given - low) <= abs(given - high)) & (low != high)
            elif self.hides_draws and fixed:
                coins = fixed.shares(bindings) < 0.5
            elif self.hides_draws:
                coins = chance.hidden_coins(fold_in(hidden, 1), len(readings))
            else:
                places = np.array([each.place for each in named], np.uint32)
                coins = jax.vmap(lambda place: chance.coin(outcome_key(place)))(places)
            moved = advance(x.bits, bindings, bits, coins)
            x = Kept(moved.bits, x.fault + fault + moved.fault)
            if misreadings is None:
                return Played(x, constant(np.zeros(0)), constant(np.zeros(0)), score)
            is_low, is_random, is_due = (
                e if len(e) == len(named) else e[shown] for e in moved[1:4]
            )
            wrong = misreadings(is_low, is_due, bindings, fold_in(hidden, 2))
            reported = is_low ^ wrong.bits if given is None else coins
            values = jnp.where(reported, constant(low.copy()), constant(high.copy()))
            logarithms, fault = jnp.where(is_random, constant(-math.log(2)), 0), wrong.fault
            if given is not None:
                is_near = ~(abs(values - given) > MATCH * np.maximum(abs(low), abs(high)))
                logarithms = jnp.where(is_near & (is_low == coins), logarithms, -jnp.inf)
                fault += jnp.where(is_due, 0 * jax.lax.stop_gradient(given), 0).sum()
            x = x._replace(fault=x.fault + fault)
            values, logarithms = (jnp.where(is_due, e + x.fault, 0) for e in (values, logarithms))
            return Played(x, values, logarithms, score + wrong.score)

        return Segment(place, [each.name or "" for each in named], play)

    def evolver(
        self, physics: Physics, dt: float, horizon: int, ranges: Ranges, claims: Sequence[Claim]
    ) -> Evolver[Kept[T]]:
        return Evolver(list, lambda x, *_: Evolved(x))  # only the clock moves

    def expectation(self, operator: Tensor) -> Reading[Kept[T]]:
        read = self.expectations([operator])
        return lambda x, bindings: read(x, bindings)[0]

    def expectations(self, operators: Sequence[Tensor]) -> Reading[Kept[T]]:
        sums = [as_form(operator, self.space.sites).words for operator in operators]
        words = sorted(dict.fromkeys(word for each in sums for word in each), key=_depth)
        if not words:
            return lambda x, _: constant(np.zeros(len(sums))) + x.fault
        column, values = {word: k for k, word in enumerate(words)}, self.pauli_values(words)
        terms = [(row, column[w], c) for row, each in enumerate(sums) for w, c in each.items()]
        known = [(r, k, c.real) for r, k, c in terms if not isinstance(c, Deferred)]
        rows, columns, weights = np.array(known).reshape(-1, 3).T
        at, shape = (rows.astype(int), columns.astype(int)), (len(sums), len(words))
        weighed = LinearMap(sparse.coo_array((weights, at), shape))
        waiting: dict[int, dict[int, Deferred]] = defaultdict(dict)
        for row, k, weight in (term for term in terms if isinstance(term[2], Deferred)):
            waiting[row][k] = weight  # type: ignore[assignment]

        def read(x: Kept[T], bindings: Bindings) -> Array:
            found = values(x)
            means = weighed(found[:, None])[:, 0]
            for row, own in waiting.items():
                (factors,) = numbers([entry_of(of_list(list(own.values())))], bindings)
                means = means.at[row].add(dot(factors, found[np.array(list(own))]))
            return means + x.fault

        return read

    def pauli_values(self, words: Sequence[Word]) -> Callable[[Kept[T]], Array]:
        """Read the mean of each, which is −1, 0 or 1. Those of like length should be neighbours."""
        groups = [
            Products.of_paulis([*map(Pauli.of, alike)], 2 * self.qubits)
            for _, alike in itertools.groupby(words, _depth)
        ]

        def read(x: Kept[T]) -> Array:
            images = [group.of(self.storage.tableau(x.bits)) for group in groups]
            signs = (jnp.where(e.is_random, 0, jnp.where(e.is_negative, -1, 1)) for e in images)
            return constant(jnp.concatenate(list(signs)))

        return read

    def fidelity(self, target: StateTarget | GateTarget) -> Readings[Kept[T]]:
        assert isinstance(target, StateTarget)
        generators = kets.generators(target.placed(self.space))
        products = Products.of_paulis(generators, 2 * self.qubits)

        def read(x: Kept[T], bindings: Bindings) -> dict[str, Array]:
            is_missed, is_random = projected(self.storage.tableau(x.bits), products)
            chance = jnp.where(is_missed.any(), 0, jnp.ldexp(constant(1), -is_random.sum()))
            return {"fidelity": chance + x.fault}

        return read

    def shots(self, experiments: Sequence[Sequence[Word]]) -> Callable[[Kept[T]], Shots]:
        return shots_of(experiments, self.storage)

    def probabilities(self, vectors: Tensor, outcomes: np.ndarray) -> Born[Kept[T]]:
        possible, exact, resolved = self._amplitudes.probabilities(vectors, outcomes)
        return Born(possible, self._of_the_ket(exact), self._of_the_ket(resolved))

    def purity(self, kept: Sites) -> Callable[[Kept[T]], Array]:
        return self._of_the_ket(self._amplitudes.purity(kept))

    def spectrum(self, kept: Sites) -> Callable[[Kept[T]], Array]:
        return self._of_the_ket(self._amplitudes.spectrum(kept))

    def warn_of_float32(self, task: Task, scales: Scales, outputs: Mapping[str, Operand]) -> bool:
        return False

    @property
    def cost(self) -> float:
        return 0

    def describe(self) -> dict[str, str]:
        return {"engine": self._kind(), "propagator": "no method, since nothing evolves"}

    @abc.abstractmethod
    def _kind(self) -> str: ...

    @functools.cached_property
    def _amplitudes(self) -> Amplitudes:
        if not self.storage.has_amplitudes:
            raise ValueError(f"This needs the amplitudes of a state of {self.qubits} qubits.")
        physics = Physics(space=self.space)
        return Amplitudes(physics, (), layout_for(physics, False, None, is_whole=True), None, None)

    def _of_the_ket(self, read: Callable[[Array], Array]) -> Callable[[Kept[T]], Array]:
        return lambda x: read(self._amplitudes.storage.from_array(self.storage.ket(x)))


def _depth(word: Word) -> int:
    """Of the tree that multiplies its factors."""
    return max(word[0].bit_count() + word[1].bit_count() - 1, 0).bit_length()
