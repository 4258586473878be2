"""What there is to measure in an environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.kets import Kets
from qenvs.engines.amplitudes.layout import Layout, Readout
from qenvs.envs.episode import Episode
from qenvs.envs.objectives import local_bras
from qenvs.measurement.outcomes import Basis, are_same, resolution
from qenvs.models.base import Model
from qenvs.numerics.arrays import to_array
from qenvs.numerics.kernels import constant
from qenvs.operators.tensor import Tensor
from qenvs.support.suggest import suggestion


class Measurables:
    """The nominal observables of a planned task, or of a hand-written environment's model."""

    def __init__(self, source: Episode | Model) -> None:
        self.episode = source if isinstance(source, Episode) else None
        if isinstance(source, Episode):
            physics, self.layout = source.task.physics, source.layout
            self.observables = source.task.all_observables
            self.default = source.task.default_observables
        else:
            physics = source.physics()
            self.layout = whole_layout(physics.space, physics.is_open)
            self.observables = dict(physics.observables)
            self.default = tuple(self.observables)
        self.space, self.correlations = physics.space, dict(physics.correlations)
        self.declared = self.observables | self.correlations

    def stored(self, state: Any) -> Array:
        if self.episode is not None:
            return state.stored.values
        return self.layout.pack(constant(to_array(state.qstate) + 0j)[None])

    def chosen(self, names: Sequence[str] | None, correlations: bool) -> dict[str, Tensor]:
        """The operators to measure, each on its own systems."""
        listed = list(self.default if names is None else names)
        for name in listed:
            if name in self.correlations:
                raise ValueError(f'{name} is a correlation; observation="correlations" adds them.')
            if name not in self.observables:
                hint = suggestion(name, self.observables, "The observables are")
                raise ValueError(f"There is no observable {name!r}. {hint}")
            if listed.count(name) > 1:
                raise ValueError(f"{name} is listed twice, and would count its shots twice.")
        listed += self.correlations if correlations else ()
        if not listed:
            raise ValueError('There is no observable to measure. observation="time" needs none.')
        operators = {name: self.space.local_operator(self.declared[name]) for name in listed}
        self._refuse_repeats(operators)
        return operators

    def probabilities(self, basis: Basis) -> tuple[np.ndarray, Readout]:
        """The outcomes that can occur, and a function for their probabilities."""
        bras = local_bras(basis.vectors.conj().T, basis.like, self.space)
        copies = bras.shape[0] // len(basis.outcomes)
        return self.layout.probabilities(bras, np.repeat(basis.outcomes, copies))

    def _refuse_repeats(self, operators: dict[str, Tensor]) -> None:
        # Equal operators have equal expectations in any state, which spares most comparisons.
        ket = np.random.default_rng(0).normal(size=(self.space.size, 2)) @ np.array([1, 1j])
        ket /= np.linalg.norm(ket)
        seen: dict[str, float] = {}
        for name, operator in operators.items():
            if not operator.is_constant:
                continue
            mean = np.vdot(ket, self.space.operator(operator).matrix @ ket).real
            near = 1e4 * resolution(operator)
            for other, its_mean in seen.items():
                if abs(mean - its_mean) <= near and are_same(operator, operators[other]):
                    raise ValueError(
                        f"{other} and {name} are the same operator, and would count its shots "
                        "twice. Choose one of them with observables=(...)."
                    )
            seen[name] = mean


def whole_layout(space: Any, is_open: bool) -> Layout:
    if is_open:
        return Densities(space.sites, *np.divmod(np.arange(space.size**2), space.size), "density")
    return Kets(space.sites, np.arange(space.size), 1, "ket")
