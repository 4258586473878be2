"""The blocks of the space that a large gate's own inputs can reach."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from qenvs.definition.physics import Physics
from qenvs.definition.targets import GateTarget
from qenvs.engines.amplitudes import reach
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.layout import Layout, Readout
from qenvs.engines.amplitudes.plan import layout_for
from qenvs.numerics.kernels import LinearMap, constant, real_form
from qenvs.operators.tensor import Tensor

_SMALLEST = 21  # coordinates; a smaller map is stepped quickly as it is
_MOST_SECTORS = 4  # each is compiled on its own


def sectors_of(
    target: GateTarget, physics: Physics, whole: Layout
) -> list[tuple[Layout, Readout, Readout]]:
    """Each sector's layout, and the functions from the whole map to its states and back."""
    kets, power = target.kets(physics.space), 2 if isinstance(whole, Densities) else 1
    is_small = whole.size < _SMALLEST or 2 * len(kets) ** power > whole.columns
    if is_small or not all(ket.is_constant for ket in kets):
        return []

    def reached(kets: Sequence[Tensor]) -> Layout:
        touched = Tensor.of(sum(map(reach.pattern, kets)), "ket", whole.sites)
        return layout_for(replace(physics, initial_state=touched), False, None)

    if power == 2 and not isinstance(reached(kets), Densities):
        return []  # only a mixed initial state made the whole map a channel
    # Kets in different blocks of a conserved parity or number never meet.
    groups: dict[Layout | None, list[Tensor]] = {}
    for ket in kets:
        groups.setdefault(reached([ket]) if power == 1 else None, []).append(ket)
    return [
        _sector(own, reached(own).of_map(len(own) ** power), whole)
        for own in (groups.values() if len(groups) <= _MOST_SECTORS else [kets])
    ]


def _sector(kets: list[Tensor], own: Layout, whole: Layout) -> tuple[Layout, Readout, Readout]:
    columns = np.hstack([ket.matrix.toarray() for ket in kets])
    if isinstance(own, Densities):
        assert isinstance(whole, Densities)
        # An orthonormal basis of the Hermitian operators on the kets' span.
        dyads = [(1 + 1j) / 2 * np.outer(a, b.conj()) for a in columns.T for b in columns.T]
        back = np.array([whole.coordinates(dyad + dyad.conj().T).real for dyad in dyads])
        inputs, places = back.T, own.rows * own.dimension + own.cols
        place = sparse.eye_array(whole.size, format="csc")[:, places]
    else:
        inputs, back = (np.vstack([m.real, m.imag]) for m in (columns, columns.conj().T))
        place = real_form(sparse.eye_array(whole.dimension, format="csc")[:, own.states])
    placed, picked = LinearMap(place), LinearMap(place.T)
    return (
        own,
        lambda x: picked(whole.compose(x, constant(inputs))),
        lambda x: whole.compose(placed(x), constant(back)),
    )
