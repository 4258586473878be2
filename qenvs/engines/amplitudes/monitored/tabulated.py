"""`Expanded` for a small constant monitor: its maps are worked out ahead, and written out."""

import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial.hermite_e import herme2poly

from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.monitored import draws
from qenvs.engines.amplitudes.monitored.expanded import (
    MOMENTS,
    PHOTONS,
    Expanded,
    count,
    quadrature,
)
from qenvs.engines.amplitudes.monitored.instrument import Duration, Monitor, Reading
from qenvs.expressions.deferred import symbols_of
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import added, real_form, written_out
from qenvs.operators.tensor import Sparse

_LARGEST_SIZE = 9  # coordinates
# Row n holds the coefficients of He[n] / √n!.
_HERMITE = np.array(
    [
        np.pad(herme2poly(row), (0, PHOTONS - n)) / math.sqrt(math.factorial(n))
        for n, row in enumerate(np.eye(PHOTONS + 1))
    ]
)


def can_tabulate(monitor: Monitor) -> bool:
    operator = monitor.operator
    is_constant = operator.tensor.is_constant and not symbols_of(monitor.rate)
    return is_constant and operator.frame.layout.size <= _LARGEST_SIZE


class Tabulated(Expanded):
    def read(self, x: Array, bindings: Bindings, time: Duration, noise: draws.Noise) -> Reading:
        if not time.choices:
            return super().read(x, bindings, time, noise)
        tables = zip(*map(self._tables, time.choices), strict=True)
        maps, forms = (np.array(table) for table in tables)
        state = list(x[:, 0])
        # Chances and moments are linear in a density matrix, and quadratic in a ket.
        inputs = [a * b for a, b in itertools.product(state, state)] if self.frame.is_ket else state
        statistics = written_out(forms, inputs, time.index)
        if self.monitor.is_counting:
            signal, score, chosen = count(jnp.stack(statistics), noise)
            weights: list[Any] = list(chosen)
        else:
            value = quadrature(statistics, noise.normal)
            signal, score = value * time.value**0.5, jnp.zeros_like(value)
            weights = [value**power for power in range(maps.shape[1])]
        terms = [
            [weight * entry for entry in written_out(maps[:, n], state, time.index)]
            for n, weight in enumerate(weights)
            if maps[:, n].any()
        ]
        return Reading(
            self._normalised([added(each) for each in zip(*terms, strict=True)]), signal, score
        )

    def _normalised(self, state: list[Array]) -> Array:
        layout = self.frame.layout
        if isinstance(layout, Densities):
            size = added([state[k] for k in np.flatnonzero(layout.rows == layout.cols)])
        else:
            size = jnp.sqrt(added([entry * entry for entry in state]))
        inverse = 1 / size
        return jnp.stack([entry * inverse for entry in state])[:, None]

    def _tables(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        """The map for each count or each power of z, and the form for each chance or moment."""
        (operator,) = self.monitor.operator.matrices
        jump = math.sqrt(self.monitor.rate * time) * operator.toarray()
        quarter = jump.conj().T @ jump / 4
        damping = np.eye(len(jump)) - quarter + quarter @ quarter / 2
        kraus = np.array(
            [
                damping @ np.linalg.matrix_power(jump, n) @ damping / math.sqrt(math.factorial(n))
                for n in range(PHOTONS + 1)
            ]
        )
        counts = np.eye(PHOTONS + 1)
        pairing = counts[:, None] * counts if self.monitor.is_counting else MOMENTS
        effects = np.einsum("kmn,mji,njl->kil", pairing, kraus.conj(), kraus)
        factors = kraus if self.monitor.is_counting else np.tensordot(_HERMITE, kraus, (0, 0))
        layout = self.frame.layout
        if not isinstance(layout, Densities):
            forms = np.array([real_form(Sparse(effect)).toarray() for effect in effects])
            upper = np.triu(forms) + np.triu(forms, 1)
            maps = np.array([real_form(Sparse(factor)).toarray() for factor in factors])
            return _cleaned(maps), _cleaned(upper.reshape(len(upper), -1))
        whole = [self.frame.placed(factor) for factor in factors]
        maps = np.zeros((2 * PHOTONS + 1, layout.size, layout.size))
        for m, n in itertools.product(range(PHOTONS + 1), repeat=2):
            if not self.monitor.is_counting:
                maps[m + n] += layout.sandwich(whole[m], whole[n]).real.toarray()
            elif m == n:
                maps[n] = layout.sandwich(whole[n], whole[n]).real.toarray()
        forms = np.array([layout.coordinates(self.frame.placed(each)).real for each in effects])
        return _cleaned(maps), _cleaned(forms)


def _cleaned(table: np.ndarray) -> np.ndarray:
    return np.where(abs(table) > 1e-17, table, 0)
