"""What gates, channels, resets and measurements do to a stack of density matrices."""

import math
from typing import Any

import numpy as np

from qenvs.definition.stages import GateStage, MeasureStage, ResetStage
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Tensor
from qenvs.testing.budget import LOOKUP, Meter

_REACH = 7  # standard deviations, beyond which a Gaussian holds 3e-12


def number(value: Any, bindings: Bindings) -> float:
    return float(np.real(evaluate([value], bindings)[0]))


def matrix(value: Any, space: Space, bindings: Bindings, meter: Meter) -> np.ndarray:
    meter.spend(LOOKUP + 10 * space.size**2)
    return space.operator(value).at(bindings).toarray()


def operated(
    stage: Any, states: np.ndarray, space: Space, bindings: Bindings, meter: Meter
) -> np.ndarray:
    """After a stage that reads nothing."""
    if isinstance(stage, ResetStage):
        meter.spend(LOOKUP + 10 * states.size)
        return _reset(stage, states, space, bindings)
    listed = [stage.gate] if isinstance(stage, GateStage) else stage.channel
    meter.products(2 * len(listed), states)
    kraus = (matrix(value, space, bindings, meter) for value in listed)
    return sum((k @ states @ k.conj().T for k in kraus), 0 * states)


def _reset(stage: ResetStage, states: np.ndarray, space: Space, bindings: Bindings) -> np.ndarray:
    own = space.only(stage.systems)
    new = np.eye(own.size, 1) if stage.to is None else own.state(stage.to).at(bindings).toarray()
    new = new @ new.conj().T if new.shape[1] == 1 else new
    first = [space.sites.index(site) for site in own.sites]
    places = np.moveaxis(np.arange(space.size).reshape(space.dims), first, range(len(first)))
    places = places.reshape(own.size, -1)
    rest = sum(states[:, row[:, None], row] for row in places)
    back = np.argsort(places.ravel())
    return np.kron(new[None], rest)[:, back[:, None], back]


class DenseInstrument:
    """A `measure` stage. `values` are its readings, or for a weak one the eigenvalues."""

    def __init__(self, stage: MeasureStage, space: Space, bindings: Bindings, meter: Meter) -> None:
        self.meter, self.kraus = meter, []
        self.noise = None if stage.noise is None else number(stage.noise, bindings)
        if isinstance(stage.measure, list | tuple):
            self.kraus = [matrix(value, space, bindings, meter) for value in stage.measure]
            self.values = np.arange(len(self.kraus), dtype=float)
        else:
            meter.spend(10 * space.size**3)
            self.levels, self.basis = np.linalg.eigh(matrix(stage.measure, space, bindings, meter))
            grain = 1e-9 * (abs(self.levels).max() or 1)
            self.labels = np.cumsum(np.diff(self.levels, prepend=self.levels[0]) > grain)
            means = np.bincount(self.labels, self.levels) / np.bincount(self.labels)
            # Rounded, since a later stage may compare a reading with a whole number.
            digits = -math.floor(math.log10(grain))
            self.values = np.array([round(mean, digits) for mean in means.tolist()])
        self.confusion = _confusion(stage.readout_error, len(self.values), bindings)

    def readings(self, per_deviation: float) -> tuple[np.ndarray, float]:
        """All that can be read, and the width that each stands for: 1, or a lattice's spacing."""
        if self.noise is None:
            return self.values, 1.0
        width, reach = self.noise / per_deviation, math.ceil(_REACH * per_deviation)
        near = np.rint(self.values / width)[:, None] + np.arange(-reach - 1, reach + 1)
        return (np.unique(near) + 0.5) * width, width

    def after(self, states: np.ndarray, reading: float) -> np.ndarray:
        """Not normalised: the trace is the reading's probability, or its density."""
        if self.noise is None:
            nearest = abs(self.values - reading).argmin()
            return self._mixed(states, self.confusion[None, :, nearest])
        exponents = -(((reading - self.levels) / self.noise) ** 2) / 4
        amplitudes = np.exp(exponents) / (2 * np.pi * self.noise**2) ** 0.25
        return self._masked(states, np.outer(amplitudes, amplitudes))

    def averaged(self, states: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        """The sum or integral over readings r of exp(i k r) `after`, with a k for each state."""
        if self.noise is None:
            phases = np.exp(1j * np.outer(frequencies, self.values))
            return self._mixed(states, phases @ self.confusion.T)
        k, a, b = frequencies[:, None, None], self.levels[:, None], self.levels[None, :]
        damping = ((a - b) / self.noise) ** 2 / 8 + (k * self.noise) ** 2 / 2
        return self._masked(states, np.exp(0.5j * k * (a + b) - damping))

    def _mixed(self, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """`weights` has a column for each true outcome."""
        if not self.kraus:
            together = self.labels[:, None] == self.labels
            return self._masked(states, weights[:, self.labels, None] * together)
        self.meter.products(2 * len(self.kraus), states)
        pairs = zip(weights.T, self.kraus, strict=True)
        return sum((w[:, None, None] * (k @ states @ k.conj().T) for w, k in pairs), 0 * states)

    def _masked(self, states: np.ndarray, mask: np.ndarray) -> np.ndarray:
        self.meter.products(4, states)
        basis, inverse = self.basis, self.basis.conj().T
        return basis @ (mask * (inverse @ states @ basis)) @ inverse


def _confusion(error: Any, count: int, bindings: Bindings) -> np.ndarray:
    """For each true outcome, the chance of each report."""
    if isinstance(error, Tensor):
        return error.at(bindings).toarray().real
    if isinstance(error, list | tuple):
        return np.array([[number(entry, bindings) for entry in row] for row in error])
    wrong = 0.0 if error is None or count == 1 else number(error, bindings)
    return np.where(np.eye(count), 1 - wrong, wrong / max(count - 1, 1))
