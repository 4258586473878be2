"""Input states on which a gate is measured."""

import itertools
from typing import Any

import numpy as np

from qenvs.definition.rules import require_state
from qenvs.definition.targets import GateTarget
from qenvs.definition.task import Task
from qenvs.numerics.arrays import dims_of, require_dims, to_tensor
from qenvs.operators.tensor import Tensor


def checked_probes(task: Task, probes: Any) -> list[Tensor]:
    """Each probe on the whole space; by default, k² that span the subspace's operators."""
    space, target = task.model.space, task.target
    assert isinstance(target, GateTarget)
    kets = target.kets(space)
    is_default = probes is None or probes is True
    is_list = isinstance(probes, list | tuple) or getattr(probes, "ndim", 0) > 1
    if not is_default and not (is_list and len(probes)):
        raise ValueError(f"probes must be a list of kets or density matrices, not {probes!r}.")
    checked = []
    for index, probe in enumerate(_spanning(len(kets)) if is_default else probes):
        state = to_tensor(probe, f"probes[{index}]")
        dims = dims_of(probe, f"probes[{index}]")
        if state.size == space.size or state.size != len(kets):
            require_dims(f"probes[{index}]", dims, space.dims)
        try:
            require_state(state)
            if is_default or state.size != space.size:
                if not all(ket.is_constant for ket in kets):
                    raise ValueError("The subspace is drawn, so give states of the whole space.")
                state = _embedded(state, target.basis(space))
        except ValueError as error:
            raise ValueError(f"probes[{index}]: {error}") from None
        checked.append(space.state(state))
    return checked


def _spanning(k: int) -> list[np.ndarray]:
    kets = np.eye(k, dtype=complex)
    pairs = itertools.combinations(kets, 2)
    return [*kets, *((a + phase * b) / np.sqrt(2) for a, b in pairs for phase in (1, 1j))]


def _embedded(state: Tensor, subspace: np.ndarray) -> Tensor:
    size, k = subspace.shape
    if state.size != k:
        raise ValueError(f"It has {state.size} states, but the subspace has {k}, of {size} in all.")
    placed = subspace @ state.matrix.toarray()
    return Tensor.of(placed if state.kind == "ket" else placed @ subspace.conj().T, state.kind)
