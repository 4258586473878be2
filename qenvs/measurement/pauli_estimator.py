"""Means over shots on a stabiliser state that is too large for amplitudes.

Where an experiment's Pauli products have few generators, its outcomes are listed and counted, as on
amplitudes. Many commuting products are read shot by shot. No compiled code is per observable.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import sparse

from qenvs.engines.base import CircuitEngine, Engine, State
from qenvs.measurement.estimator import Estimator, share
from qenvs.measurement.multinomial import Multinomials
from qenvs.measurement.pauli_outcomes import (
    Outcomes,
    Weights,
    all_commute,
    independent,
    outcomes_of,
    signed_sums,
)
from qenvs.measurement.readout import confusion, misread
from qenvs.numerics.kernels import LinearMap, constant, indices
from qenvs.operators.qubits.cliffords import as_form
from qenvs.operators.qubits.forms import PauliSum
from qenvs.operators.qubits.paulis import IDENTITY, Word
from qenvs.operators.sites import Sites
from qenvs.operators.tensor import Tensor
from qenvs.support import limits

_FEW_GENERATORS = 6  # with more, reading each shot is cheaper than listing the outcomes
_RESIDUE = 8  # epsilons that a sum of expectations can hold in place of 0
_SIGNS_AT_ONCE = 4_096
_TOLD_APART = 1e-5  # of an operator's norm: eigenvalues that float32 cannot mistake
Entries = list[tuple[int, int, float]]  # of a sparse matrix


def estimator_for(
    engine: Engine[State],
    space: Sites,
    operators: Mapping[str, Tensor],
    groups: Sequence[Sequence[str]],
    errors: Mapping[str, ArrayLike],
    sampler: str,
    shots: int | None,
) -> "Estimator | PauliEstimator":
    if engine.storage.has_amplitudes:
        return Estimator(engine, operators, groups, errors, sampler)
    assert isinstance(engine, CircuitEngine)
    sums = {
        name: {word: complex(c).real for word, c in as_form(operator, space).words.items()}  # type: ignore[arg-type]
        for name, operator in operators.items()
    }
    return PauliEstimator(engine, space, sums, groups, errors, sampler, shots)


class PauliEstimator:
    """As an `Estimator`, for `estimates` from so many `shots`, or with None for `means`.

    `eigenvalues` lacks those of the sums that are read shot by shot and without error.
    """

    def __init__(
        self,
        engine: CircuitEngine[State],
        space: Sites,
        sums: Mapping[str, Weights],
        groups: Sequence[Sequence[str]],
        errors: Mapping[str, ArrayLike],
        sampler: str,
        shots: int | None,
    ) -> None:
        groups = groups if shots else [[name] for name in errors]
        self.names, self.groups, self._sampler, self._sums = list(sums), groups, sampler, sums
        self.eigenvalues: dict[str, np.ndarray] = {}
        self._listed: dict[int, Outcomes] = {}  # by the place of the group
        self._by_length: dict[int, dict[int, list[Word]]] = defaultdict(dict)  # the other groups
        for place, group in enumerate(groups):
            try:
                self._plan(place, [name for name in group if name in errors], shots or 0)
            except ValueError as fault:
                together = " and those that share its shots" if len(group) > 1 else ""
                raise ValueError(
                    f"{group[0]}{together} cannot be measured on a stabiliser state of "
                    f"{len(space)} qubits. {fault}"
                ) from None
        self._confusions = {n: confusion(e, n, len(self.eigenvalues[n])) for n, e in errors.items()}
        read = self._projectors() if shots else self._reported()
        self._read = engine.expectations([PauliSum.of_words(each, space) for each in read])
        if shots:
            self._plan_counts(engine)

    def means(self, x: State) -> Array:
        return jnp.asarray(self._read(x, {}))

    def estimates(self, x: State, shots: int, keys: Array, readout_keys: Array | None) -> Array:
        counts, signs = constant(np.zeros(self._size)), []
        if self._listed:
            chances = jnp.asarray(self._read(x, {}))
            chances = jnp.where(chances < _RESIDUE * jnp.finfo(chances.dtype).eps, 0, chances)
            own, each = keys[np.array(list(self._listed))], np.full(len(self._listed), 1.0 * shots)
            counts += self._marginals(self._draw(own, chances, each, shots)[:, None])[:, 0]
        for experiments in self._shot_by_shot:
            counts, means = experiments(x, shots, keys, counts)
            signs.append(means)
        if self._confusions:
            assert readout_keys is not None
            own = readout_keys[np.array([self.names.index(name) for name in self._confusions])]
            at = np.concatenate([self._places[name] for name in self._confusions])
            matrices = list(self._confusions.values())
            counts = counts.at[at].set(misread(counts[at], matrices, own, shots, self._sampler))
        return self._weighed(jnp.concatenate([share(counts, shots), *signs])[:, None])[:, 0]

    def scored(
        self, x: State, shots: int, keys: Array, readout_keys: Array | None
    ) -> tuple[Array, Array]:
        """A tableau has no derivative, so the log-likelihood of its shots counts as a constant."""
        return self.estimates(x, shots, keys, readout_keys), constant(0)

    def _plan(self, place: int, with_errors: Sequence[str], shots: int) -> None:
        group = self.groups[place]
        sums = [self._sums[name] for name in group]
        words = list(dict.fromkeys(word for each in sums for word in each))
        generators = independent(words)
        do_commute = all_commute(generators)
        most = _FEW_GENERATORS if do_commute and not with_errors else limits.PAULI_GENERATORS
        if len(generators) <= most:
            self._listed[place] = outcomes_of(sums, generators)
            self.eigenvalues.update(zip(group, self._listed[place].eigenvalues, strict=True))
            return
        if not do_commute:
            raise ValueError(
                f"Its Pauli products do not all commute, and {len(generators)} of them are "
                f"independent; the limit is then {most}. Make observables of parts that commute, "
                "or observe it exactly, without shots and readout errors."
            )
        what, remedy = "It has {} Pauli products", "Split it, or observe it with shots=None."
        limits.refuse_above(len(words), limits.SAMPLED_PRODUCTS, what, remedy)
        what = "It is read shot by shot, which makes {} readings of a Pauli product"
        limits.refuse_above(shots * len(words), limits.SAMPLED_SIGNS, what, "Take fewer shots.")
        self.eigenvalues.update({name: _spectrum(name, self._sums[name]) for name in with_errors})
        length = 1 << (len(words) - 1).bit_length()
        self._by_length[length][place] = words + [IDENTITY] * (length - len(words))

    def _projectors(self) -> list[Weights]:
        return [projector for each in self._listed.values() for projector in each.projectors]

    def _reported(self) -> list[Weights]:
        """For each name, the operator whose eigenvalues are the means of what is reported."""
        reported, values = dict(self._sums), self.eigenvalues
        means = {name: matrix @ values[name] for name, matrix in self._confusions.items()}
        for place, outcomes in self._listed.items():
            (name,), total = self.groups[place], defaultdict[Word, float](float)
            for value, projector in zip(means.pop(name), outcomes.projectors, strict=True):
                for word, weight in projector.items():
                    total[word] += value * weight
            reported[name] = total
        for name, mean in means.items():
            slope, offset = np.polyfit(values[name], mean, 1)
            if abs(offset + slope * values[name] - mean).max() > 1e-12 * abs(values[name]).max():
                raise ValueError(
                    f"This confusion matrix needs the chance of each outcome of {name}, which on "
                    "so many qubits can only be sampled. Give `shots`, or a single probability."
                )
            scaled = {word: slope * weight for word, weight in reported[name].items()}
            reported[name] = scaled | {IDENTITY: scaled.get(IDENTITY, 0.0) + offset}
        return list(reported.values())

    def _plan_counts(self, engine: CircuitEngine[State]) -> None:
        """An estimate weighs the shares of its eigenvalues, or else its products' mean signs."""
        rows = {name: row for row, name in enumerate(self.names)}
        weighed: Entries = []
        self._places: dict[str, np.ndarray] = {}  # of its eigenvalues, among all that are counted
        for name, values in self.eigenvalues.items():
            self._places[name] = places = len(weighed) + np.arange(len(values))
            weighed += [(rows[name], *each) for each in zip(places.tolist(), values, strict=True)]
        self._size = column = len(weighed)
        marginals: Entries = []
        joint = 0
        for place, outcomes in self._listed.items():
            for name, readings in zip(self.groups[place], outcomes.readings.T, strict=True):
                marginals += [
                    (at, k, 1) for k, at in enumerate(self._places[name][readings], joint)
                ]
            joint += len(outcomes.readings)
        if self._listed:
            self._marginals = _linear(marginals, self._size, joint)
            possible = [np.arange(len(each.readings)) for each in self._listed.values()]
            self._draw = Multinomials(possible, self._sampler)
        self._shot_by_shot = []
        for length, experiments in self._by_length.items():
            counted = []
            for number, (place, words) in enumerate(experiments.items()):
                columns = {word: k for k, word in enumerate(words, number * length)}
                for name in self.groups[place]:
                    own = {columns[word]: weight for word, weight in self._sums[name].items()}
                    if name in self.eigenvalues:
                        counted.append((own, self.eigenvalues[name], self._places[name][0]))
                    else:
                        weighed += [(rows[name], column + k, weight) for k, weight in own.items()]
            self._shot_by_shot.append(_ShotByShot(engine, experiments, counted))
            column += length * len(experiments)
        self._weighed = _linear(weighed, len(rows), column)


class _ShotByShot:
    """Experiments with equally many products, by the places of their keys.

    Of each sum whose eigenvalues are `counted`: its weights, those values, and where counts go.
    """

    def __init__(
        self,
        engine: CircuitEngine[State],
        experiments: Mapping[int, Sequence[Word]],
        counted: Sequence[tuple[Mapping[int, float], np.ndarray, int]],
    ) -> None:
        self.places, self.prepare = (
            np.array(list(experiments)),
            engine.shots([*experiments.values()]),
        )
        self.width = sum(map(len, experiments.values()))
        entries = [(row, *each) for row, own in enumerate(counted) for each in own[0].items()]
        self.values = _linear(entries, len(counted), self.width) if counted else None
        self.starts = np.array([start for _, _, start in counted], np.int32)
        self.edges = np.full((len(counted), max((len(e[1]) for e in counted), default=0)), np.inf)
        for edges, (_, values, _) in zip(self.edges, counted, strict=True):
            edges[: len(values) - 1] = (values[:-1] + values[1:]) / 2

    def __call__(self, x: State, shots: int, keys: Array, counts: Array) -> tuple[Array, Array]:
        """`counts` with these shots added, and the mean sign of each product."""
        draw, keys = self.prepare(x), keys[indices(self.places)]
        rounds = math.ceil(shots / max(1, _SIGNS_AT_ONCE // self.width))
        size = math.ceil(shots / rounds)

        def add(number: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
            (counts, lows), numbers = totals, number * size + jnp.arange(size)
            signs = jax.vmap(lambda shot: draw(keys, shot).ravel(), out_axes=1)(numbers)
            is_due = constant(numbers < shots)[None]
            if self.values is not None:
                is_above = self.values(signs)[:, :, None] > constant(self.edges.copy())[:, None]
                counts = counts.at[indices(self.starts)[:, None] + is_above.sum(axis=2)].add(is_due)
                counts += 0 * signs[0, 0]  # a NaN state reads NaN
            return counts, lows + (is_due * (1 - signs) / 2).sum(axis=1)

        counts, lows = jax.lax.fori_loop(0, rounds, add, (counts, constant(np.zeros(self.width))))
        return counts, 1 - 2 * share(lows, shots)


def _spectrum(name: str, weights: Weights) -> np.ndarray:
    """Of commuting products. With dependent ones it is a code's list of weights, which is hard."""
    generators = independent(weights)
    if len(generators) <= _FEW_GENERATORS:
        return outcomes_of([weights], generators).eigenvalues[0]
    need = f"A readout error needs the eigenvalues of {name}"
    remedy = "Leave it out, with a mapping from names to errors."
    if len(generators) < len(weights.keys() - {IDENTITY}):
        raise ValueError(f"{need}, and some of its many products are products of others. {remedy}")
    values = signed_sums(weights, most := math.isqrt(limits.READOUT_ENTRIES))
    if len(values) > most or np.diff(values).min() < _TOLD_APART * abs(values).max():
        raise ValueError(f"{need}, and they are more than {most}, or too close. {remedy}")
    return values


def _linear(entries: Entries, height: int, width: int) -> LinearMap:
    rows, columns, weights = np.array(entries, float).reshape(-1, 3).T
    at = rows.astype(int), columns.astype(int)
    return LinearMap(sparse.coo_array((weights, at), (height, width)))
