"""One step, stage by stage: given its readings, averaged over them, or as a list of them."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from qenvs.definition.stages import STEP_INDEX, EvolveStage, MeasureStage, SetStage
from qenvs.definition.task import Task
from qenvs.definition.thresholds import expressions, of_dynamics
from qenvs.expressions.deferred import TIME, Symbol, symbols_of
from qenvs.expressions.entries import owner_of
from qenvs.testing import reference
from qenvs.testing.budget import LOOKUP, Meter, TooMuchWork
from qenvs.testing.dense.master_equation import MasterEquation
from qenvs.testing.dense.stage_maps import DenseInstrument, number, operated

Known = dict[Symbol, Any]
Frequencies = Mapping[str, np.ndarray]
_NEGLIGIBLE = 1e-9  # a branch's probability
# Readings of a lattice to a standard deviation. The sum of a Gaussian over it is right to 5e-11.
_SUMMING = 1 / 0.9


class Followed(NamedTuple):
    state: np.ndarray
    t: float
    log_probability: float
    magnification: float  # of an error, by normalising the state


class Branch(NamedTuple):
    states: np.ndarray  # one for each frequency; not normalised
    known: Known


def read_by(stages: Iterable[object]) -> frozenset[Symbol]:
    """The symbols in the fields of these stages."""
    return symbols_of(*jax.tree.leaves([vars(stage) for stage in stages]))


def deciding(task: Task, first: int = 0) -> list[Symbol]:
    """The outcomes and variables on which the state depends, from the stage `first` on."""
    found = set[Symbol]()
    for stage in reversed(task.stages[first:]):
        if isinstance(stage, SetStage):
            for name, value in reversed(list(stage.set.items())):
                if Symbol("variable", name) in found:
                    found |= {owner_of(key)[0] for key in symbols_of(value, stage.when)}
        else:
            acting = expressions(of_dynamics(task.model)) if isinstance(stage, EvolveStage) else ()
            found |= {owner_of(key)[0] for key in read_by([stage]) | symbols_of(*acting)}
    return sorted(key for key in found if key.role in ("outcome", "variable"))


def label_of(known: Known, keys: Iterable[Symbol]) -> tuple[bytes, ...]:
    return tuple((np.asarray(known[key], float) + 0.0).tobytes() for key in keys)


class DenseStep:
    """Step number `index`, from the time `t`, at the controls `applied`.

    `drawn` has the draws, and the variables unless they are at their starts.
    """

    def __init__(
        self, task: Task, applied: np.ndarray, drawn: Known, index: int, t: float, meter: Meter
    ) -> None:
        self.task, self.space, self.meter = task, task.model.space, meter
        self.stages, self.index, self.t = list(task.stages), index, t
        self.known: Known = {Symbol("outcome", name): 0.0 for name in task.outcome_names}
        self.known |= reference.controls(task.model, applied) | {STEP_INDEX: float(index), TIME: t}
        self.known |= reference.kept(task, reference.starts(task, drawn)) | drawn
        self.coarseness = 0.0  # how far a threshold between two points of a lattice moves a mean
        self._instruments: dict[tuple, DenseInstrument] = {}
        self._evolutions = {p: s for p, s in enumerate(self.stages) if isinstance(s, EvolveStage)}
        waits = ((stage.evolve, stage.when) for stage in self._evolutions.values())
        self.has_a_steady_clock = not symbols_of(*itertools.chain(*waits))

    def followed(self, state: np.ndarray, readings: Mapping[str, Any] | None) -> Followed:
        """Conditioned on the `readings`, for a task without monitors. None only counts the work."""
        states, known, logarithm, magnification = state[None], self.known, 0.0, 1.0
        for place, stage in enumerate(self.stages):
            if not self._is_due(stage, known):
                if isinstance(stage, MeasureStage) and readings and readings[stage.name] != 0:
                    raise AssertionError(f"{stage.name} is skipped, but it does not read 0.")
            elif isinstance(stage, EvolveStage):
                if length := self._length(stage, known):
                    evolution = MasterEquation(self.task.model, known, length, self.meter)
                    states = evolution.of(states, {}, 1e-12)
                known = self.later(place, known)
            elif isinstance(stage, SetStage):
                known = self._set(stage, known)
            elif isinstance(stage, MeasureStage) and readings is None:
                states = self._instrument(place, known).averaged(states, np.zeros(1))
            elif isinstance(stage, MeasureStage) and readings is not None:
                instrument, reading = self._instrument(place, known), float(readings[stage.name])
                nearest = abs(instrument.values - reading).min()
                if instrument.noise is None and not nearest <= 1e-8 * abs(instrument.values).max():
                    raise AssertionError(f"{stage.name} cannot read {reading!r}.")
                states = instrument.after(states, reading)
                if not (chance := np.trace(states[0]).real) > 0:
                    raise AssertionError(f"{stage.name} reads {reading!r}, whose chance is 0.")
                states, logarithm = states / chance, logarithm + np.log(chance)
                magnification += 1 / (chance * (instrument.noise or 1))
                known = known | {Symbol("outcome", stage.name): reading}
            else:
                states = operated(stage, states, self.space, known, self.meter)
        return Followed(states[0], known[TIME], logarithm, magnification)

    def variables(self, readings: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Their values after the step, which follow from its `readings` without the state."""
        known = self.known
        for place, stage in enumerate(self.stages):
            if isinstance(stage, SetStage):
                known = self._set(stage, known)
            elif isinstance(stage, EvolveStage):
                read = {
                    Symbol("outcome", m.name): readings[m.name] for m in self.task.model.monitors
                }
                known = self.later(place, known) | read
            elif isinstance(stage, MeasureStage):
                known = known | {Symbol("outcome", stage.name): readings[stage.name]}
        return {name: known[Symbol("variable", name)] for name in self.task.variables}

    def averaged(self, state: np.ndarray, frequencies: Frequencies, lattice: float) -> np.ndarray:
        """The mean of exp(i Σ k Y) ρ, for each column of `frequencies`. The first is all 0.

        Y is a reading, or a monitor's clicks or integrated current. A continuous Y that a later
        stage reads is summed over `lattice` points to a standard deviation.
        """
        count = len(next(iter(frequencies.values())))
        branches = [Branch(np.stack([state + 0j] * count), self.known)]
        for place in range(len(self.stages)):
            read = deciding(self.task, place + 1)
            # Branches that no later stage can tell apart go on as one.
            merged: dict[tuple, Branch] = {}
            for branch in branches:
                for states, known in self._split(place, branch, read, frequencies, lattice):
                    if abs(np.trace(states[0])) > _NEGLIGIBLE:
                        label = label_of(known, [TIME, *read])
                        earlier = merged[label].states if label in merged else 0
                        merged[label] = Branch(earlier + states, known)
            branches = list(merged.values())
        return np.sum([branch.states for branch in branches], axis=0)

    def records(self, most: int) -> list[tuple[Known, float]]:
        """Every record of the `measure` stages, with the volume that it stands for."""
        found = [(self.known, 1.0)]
        for place, stage in enumerate(self.stages):
            if isinstance(stage, EvolveStage):
                found = [(self.later(place, known), volume) for known, volume in found]
            elif isinstance(stage, SetStage) and deciding(self.task, place + 1):
                found = [(self._set(stage, known), volume) for known, volume in found]
            elif isinstance(stage, MeasureStage):
                before, found, key = found, [], Symbol("outcome", stage.name)
                for known, volume in before:
                    values, width = np.zeros(1), 1.0
                    if self._is_due(stage, known):
                        values, width = self._instrument(place, known).readings(_SUMMING)
                    found += [(known | {key: value}, volume * width) for value in values]
                    if len(found) > most:
                        raise TooMuchWork
        return found

    def _split(
        self, place: int, branch: Branch, read: list[Symbol], k: Frequencies, lattice: float
    ) -> list[Branch]:
        stage, (states, known) = self.stages[place], branch
        if not self._is_due(stage, known):
            return [branch]
        if isinstance(stage, EvolveStage):
            return list(self._watched(place, branch, read, k, lattice))
        if isinstance(stage, SetStage):
            return [Branch(states, self._set(stage, known))]
        if not isinstance(stage, MeasureStage):
            return [Branch(operated(stage, states, self.space, known, self.meter), known)]
        instrument, key = self._instrument(place, known), Symbol("outcome", stage.name)
        if key not in read:
            return [Branch(instrument.averaged(states, k[stage.name]), known)]
        values, width = instrument.readings(lattice)
        weights = width * np.exp(1j * np.outer(values, k[stage.name]))[:, :, None, None]
        found = [
            Branch(weight * instrument.after(states, value), known | {key: value})
            for value, weight in zip(values, weights, strict=True)
        ]
        if instrument.noise is not None:
            self.coarseness += max(abs(np.trace(each.states[0])) for each in found)
        return found

    def _watched(
        self, place: int, branch: Branch, read: list[Symbol], k: Frequencies, lattice: float
    ) -> Iterator[Branch]:
        """An evolution. Fourier's inversion parts it by the signals that later stages read."""
        (states, known), monitors = branch, self.task.model.monitors
        if not (length := self._length(self.stages[place], known)):
            yield branch
            return
        evolution = MasterEquation(self.task.model, known, length, self.meter)
        parted = [monitor for monitor in monitors if Symbol("outcome", monitor.name) in read]
        inversions = [evolution.inversion(monitor, lattice) for monitor in parted]
        signals, waves, matrices = ([each[part] for each in inversions] for part in range(3))
        self.meter.spend(10 * np.prod([float(each.size) for each in matrices]) * states.size)
        grid = np.array(list(itertools.product(*waves)))
        tilts = {monitor.name: np.tile(k[monitor.name], len(grid)) for monitor in monitors}
        tilts |= {m.name: np.repeat(grid[:, j], len(states)) for j, m in enumerate(parted)}
        means = evolution.of(np.tile(states, (len(grid), 1, 1)), tilts, 1e-8)
        inverse = functools.reduce(np.kron, [np.eye(1), *matrices])
        pieces = np.tensordot(inverse, means.reshape(len(grid), *states.shape), 1)
        if any(monitor.monitor == "homodyne" for monitor in parted):
            self.coarseness += abs(np.trace(pieces[:, 0], axis1=1, axis2=2)).max()
        later, passed = self.later(place, known), known[TIME] - self.t
        for values, piece in zip(itertools.product(*signals), pieces, strict=True):
            phases, outcomes = np.ones(len(states), complex), {}
            for monitor, signal in zip(parted, values, strict=True):
                key = Symbol("outcome", monitor.name)
                phases *= np.exp(1j * k[monitor.name] * signal)
                mean = (known[key] * passed + signal) / (passed + length)
                outcomes[key] = known[key] + signal if monitor.monitor == "counting" else mean
            yield Branch(phases[:, None, None] * piece, later | outcomes)

    def _set(self, stage: SetStage, known: Known) -> Known:
        for name, value in stage.set.items() if self._is_due(stage, known) else ():
            self.meter.spend(LOOKUP / 20 + 20 * self.task.variables[name].size)
            new = reference.assigned(self.task, name, value, known)
            known = known | reference.kept(self.task, {name: new})
        return known

    def _is_due(self, stage: Any, known: Known) -> bool:
        self.meter.spend(LOOKUP / 20)
        return number(stage.when, known) != 0

    def _length(self, stage: Any, known: Known) -> float:
        return max(number(stage.evolve, known), 0.0) if self._is_due(stage, known) else 0.0

    def later(self, place: int, known: Known) -> Known:
        """After the evolution at `place`."""
        if not self.has_a_steady_clock:
            return known | {TIME: known[TIME] + self._length(self.stages[place], known)}
        # A steady clock is a product, as in the episode, so that `when: t >= 0.3` agrees.
        lengths = {p: self._length(stage, known) for p, stage in self._evolutions.items()}
        left = sum(length for p, length in lengths.items() if p > place)
        return known | {TIME: (self.index + 1) * sum(lengths.values()) - left}

    def _instrument(self, place: int, known: Known) -> DenseInstrument:
        stage: Any = self.stages[place]
        varying = (key for key in read_by([stage]) if key.role not in ("draw", "parameter"))
        label = (place, label_of(known, sorted(varying)))
        if label not in self._instruments:
            self._instruments[label] = DenseInstrument(stage, self.space, known, self.meter)
        return self._instruments[label]
