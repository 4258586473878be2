"""A large gate's own inputs, stepped apart from the whole map.

The fidelity reads these alone, so the compiler drops the whole map wherever nothing looks at it.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.definition.physics import Physics
from qenvs.definition.targets import GateTarget
from qenvs.engines.amplitudes import reach
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.amplitudes.plan import layout_for
from qenvs.envs.stages.base import Flow, Stage
from qenvs.envs.stages.dynamics import Dynamics
from qenvs.numerics.kernels import BATCH_LAST_SIDE, LinearMap, added, constant, real_form
from qenvs.operators.tensor import Tensor

_WORTH = 2  # how many times cheaper it must be, since whoever reads the whole map pays for both
_MOST_SECTORS = 4  # each is compiled on its own


class Inputs(NamedTuple):
    """For each sector, its states and its stages' carries."""

    sectors: tuple[tuple[Array, tuple[Any, ...]], ...] = ()  # none: read them off the whole map


def without_inputs(state: Any) -> Any:
    """A state less what follows from its whole map."""

    def is_inputs(part: Any) -> bool:
        return isinstance(part, Inputs)

    return jax.tree.map(lambda p: Inputs() if is_inputs(p) else p, state, is_leaf=is_inputs)


def subspace_stage(
    target: Any, physics: Physics, whole: Dynamics, planned: Callable[..., Dynamics]
) -> "Subspace | None":
    """None unless it saves work. `planned` gives the dynamics in another layout."""
    layout = whole.plans[0].layout
    if not isinstance(target, GateTarget) or layout.size <= BATCH_LAST_SIDE or not whole.cost:
        return None
    kets, power = target.kets(physics.space), 2 if isinstance(layout, Densities) else 1
    if _WORTH * len(kets) ** power > layout.columns or not all(k.is_constant for k in kets):
        return None

    def reached(kets: Sequence[Tensor]) -> Layout:
        touched = Tensor.of(sum(map(reach.pattern, kets)), "ket", layout.sites)
        return layout_for(replace(physics, initial_state=touched), False, None)

    if power == 2 and not isinstance(reached(kets), Densities):
        return None  # only a mixed initial state made the whole map a channel

    # Kets in different blocks of a conserved parity or number never meet.
    groups: dict[Layout | None, list[Tensor]] = {}
    for ket in kets:
        groups.setdefault(reached([ket]) if power == 1 else None, []).append(ket)
    sectors = []
    for own in groups.values() if len(groups) <= _MOST_SECTORS else [kets]:
        narrow = planned(layout=reached(own).of_map(len(own) ** power))
        sectors.append(_Sector(np.hstack([ket.matrix.toarray() for ket in own]), layout, narrow))
    costs = [sector.cost for sector in sectors]
    return Subspace(sectors) if all(costs) and _WORTH * sum(costs) <= whole.cost else None


class _Sector:
    def __init__(self, kets: np.ndarray, whole: Layout, narrow: Dynamics) -> None:
        self.whole, self.cost, self.stages = whole, narrow.cost, narrow.acting
        self.plans, own = narrow.plans, narrow.plans[0].layout
        if isinstance(own, Densities):
            assert isinstance(whole, Densities)
            self._inputs = np.array([whole.coordinates(m).real for m in _hermitian_basis(kets)]).T
            self._back, places = self._inputs.T, own.rows * own.dimension + own.cols
            place = sparse.eye_array(whole.size, format="csc")[:, places]
        else:
            self._inputs, self._back = (np.vstack([m.real, m.imag]) for m in (kets, kets.conj().T))
            place = real_form(sparse.eye_array(whole.dimension, format="csc")[:, own.states])
        self._placed, self._picked = LinearMap(place), LinearMap(place.T)

    def start(self, flow: Flow) -> tuple[Array, tuple[Any, ...]]:
        x = self._picked(self.whole.compose(flow.x, constant(self._inputs)))
        return x, tuple(stage.start(flow)[1] for stage in self.stages)

    def advance(self, flow: Flow, x: Array, carries: tuple[Any, ...]) -> tuple[Array, tuple]:
        flow, following = replace(flow, x=x), []
        for stage, before in zip(self.stages, carries, strict=True):
            flow, after = stage.advance(flow, before)
            following.append(after)
        return flow.x, tuple(following)

    def as_map(self, x: Array) -> Array:
        return self.whole.compose(self._placed(x), constant(self._back))


class Subspace(Stage):
    """It stands before the stages that it repeats, and leaves their result in `flow.judged`."""

    carry_name = "inputs"

    def __init__(self, sectors: list[_Sector]) -> None:
        self.sectors = sectors

    def start(self, flow: Flow) -> tuple[Flow, Inputs]:
        inputs = Inputs(tuple(sector.start(flow) for sector in self.sectors))
        return replace(flow, judged=self.as_map(inputs)), inputs

    def advance(self, flow: Flow, carry: Inputs | None) -> tuple[Flow, Inputs]:
        before = carry if carry and carry.sectors else self.start(flow)[1]
        pairs = zip(self.sectors, before.sectors, strict=True)
        inputs = Inputs(tuple(sector.advance(flow, *own) for sector, own in pairs))
        return replace(flow, judged=self.as_map(inputs)), inputs

    def as_map(self, inputs: Inputs | None) -> Array | None:
        """The map that agrees with the whole one on the subspace, and is 0 beside it."""
        if not inputs or not inputs.sectors:
            return None
        pairs = zip(self.sectors, inputs.sectors, strict=True)
        return added([sector.as_map(x) for sector, (x, _) in pairs])


def _hermitian_basis(kets: np.ndarray) -> list[np.ndarray]:
    """Of the operators on the span of `kets`; orthonormal."""
    dyads = [(1 + 1j) / 2 * np.outer(a, b.conj()) for a in kets.T for b in kets.T]
    return [dyad + dyad.conj().T for dyad in dyads]
