"""The master equation, with each monitor's signal Y weighed by exp(i k Y).

Itô's rule makes that mean obey a linear equation too. It adds (exp(i k) − 1) η L ρ L† for clicks,
and i k √η (L ρ + ρ L†) − k² ρ / 2 for the integral of a homodyne current.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.integrate import DOP853

from qenvs.definition.physics import MonitoredDissipator, Physics
from qenvs.expressions.deferred import TIME, symbols_of
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.testing import reference
from qenvs.testing.budget import LOOKUP, Meter
from qenvs.testing.dense.stage_maps import matrix

# −i H − Σ L†L / 2; and each dissipator, with its L and its efficiency.
_Terms = tuple[np.ndarray, list[tuple[Any, np.ndarray, float]]]


class MasterEquation:
    """From the time in `bindings` on, for `length`."""

    def __init__(self, physics: Physics, bindings: Bindings, length: float, meter: Meter) -> None:
        self.physics, self.bindings, self.length, self.meter = physics, bindings, length, meter
        self.start, self.is_timed = float(bindings[TIME]), _is_timed(physics)
        listed = [physics.hamiltonian, *(entry.operator for entry in physics.dissipators)]
        self._operators = [self._in_time(operator) for operator in listed]
        self._steady = None if self.is_timed else self._worked_out(0.0)

    def of(
        self, states: np.ndarray, frequencies: Mapping[str, np.ndarray], tolerance: float
    ) -> np.ndarray:
        """`frequencies` has, for each monitor, a k for each of `states`."""
        tilts = {name: k[:, None, None] for name, k in frequencies.items()}

        def slope(t: float, flat: np.ndarray) -> np.ndarray:
            rho, (damped, jumps) = flat.reshape(states.shape), self._terms(t)
            self.meter.products(4 + 4 * len(jumps), states)
            total = damped @ rho + rho @ damped.conj().T
            for entry, jump, efficiency in jumps:
                left, kind = jump @ rho, getattr(entry, "monitor", None)
                jumped = left @ jump.conj().T
                total += jumped
                if kind == "counting":
                    total += (np.exp(1j * tilts[entry.name]) - 1) * efficiency * jumped
                elif kind == "homodyne":
                    k = tilts[entry.name]
                    total += 1j * k * math.sqrt(efficiency) * (left + rho @ jump.conj().T)
                    total -= k**2 / 2 * rho
            return total.ravel()

        flat, edges = states.astype(complex).ravel(), [0.0, self.length]
        if self.is_timed:
            applied = {key: value for key, value in self.bindings.items() if key != TIME}
            edges[1:] = (
                reference.stops(self.physics, applied, self.start, self.length, 2) - self.start
            )
        for first, last in itertools.pairwise(edges):
            options = {"rtol": tolerance, "atol": tolerance / 10, "first_step": last - first}
            with np.errstate(all="ignore"):  # a trial step may be too long
                solver = DOP853(slope, first, flat, last, **options)
                while solver.status == "running":
                    complaint = solver.step()
            if solver.status == "failed":
                raise ValueError(f"The reference cannot integrate this step. {complaint}")
            flat = solver.y
        return flat.reshape(states.shape)

    def inversion(
        self, monitor: MonitoredDissipator, per_deviation: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Signals, frequencies, and the matrix from means at those to the part with each signal."""
        strength = max(
            math.sqrt(efficiency * self.length) * np.linalg.norm(jump, 2)
            for t in np.linspace(0, self.length, 9 if self.is_timed else 1)
            for entry, jump, efficiency in self._terms(t)[1]
            if entry is monitor
        )
        if monitor.monitor == "counting":
            count = math.ceil(strength**2 + 6 * strength + 6)
            signals, frequencies = np.arange(count), 2 * np.pi * np.arange(count) / count
            share = 1 / count
        else:  # in units of the white noise's deviation; the signal lies within `reach` of 0
            reach, root = 2 * strength + 5.5, math.sqrt(self.length)
            cells, waves = math.ceil(reach * per_deviation), math.ceil(5.5 * reach / np.pi)
            signals = (np.arange(-cells, cells) + 0.5) * reach / cells * root
            frequencies, share = np.arange(-waves, waves + 1) * np.pi / reach / root, 0.5 / cells
        self.meter.spend(100 * len(signals) * len(frequencies))
        return signals, frequencies, share * np.exp(-1j * np.outer(signals, frequencies))

    def _terms(self, t: float) -> _Terms:
        return self._steady or self._worked_out(t)

    def _worked_out(self, t: float) -> _Terms:
        self.meter.spend(LOOKUP / 4)
        edge = 4 * np.finfo(float).eps * (self.start + self.length)  # sin(t) / t has no value at 0
        now = {**self.bindings, TIME: self.start + min(max(t, edge), self.length - edge)}
        hamiltonian, *operators = (operator(now) for operator in self._operators)
        damped, jumps = -1j * hamiltonian, []
        for entry, operator in zip(self.physics.dissipators, operators, strict=True):
            rate, efficiency = np.real(evaluate([entry.rate, getattr(entry, "efficiency", 0)], now))
            if rate > 0 or isinstance(entry, MonitoredDissipator):
                jump = math.sqrt(max(rate, 0)) * operator
                damped -= jump.conj().T @ jump / 2
                jumps.append((entry, jump, float(efficiency)))
        return damped, jumps

    def _in_time(self, value: Any) -> Callable[[Bindings], Any]:
        """Its matrix, with the sparse arithmetic done ahead."""
        if TIME not in symbols_of(value):
            steady = matrix(value, self.physics.space, self.bindings, self.meter)
            return lambda _: steady
        whole = self.physics.space.operator(value)
        if whole.opaque is not None:
            return lambda now: matrix(whole, self.physics.space, now, self.meter)
        self.meter.spend(LOOKUP + 100 * len(whole.terms) * whole.size**2)
        weights, terms = zip(*((c, m.toarray()) for c, m in whole.weighted()), strict=True)
        return lambda now: sum(c * m for c, m in zip(evaluate(weights, now), terms, strict=True))


def _is_timed(physics: Physics) -> bool:
    efficiencies = (monitor.efficiency for monitor in physics.monitors)
    parts = (part for entry in physics.dissipators for part in entry)
    return TIME in symbols_of(physics.hamiltonian, *parts, *efficiencies)
