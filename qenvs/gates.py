"""Gates as JAX arrays, and how close a map comes to one. All work under `jit` and `grad`.

A superoperator acts on a density matrix's stacked columns. `subspace` lists the basis states that
a gate acts on; by default, the first ones. `TARGETS` maps each gate's name to its rows.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from qenvs.numerics.arrays import to_array
from qenvs.numerics.kernels import constant, dot
from qenvs.operators import matrices
from qenvs.support.suggest import suggestion

__all__ = [
    "TARGETS", "apply_superop", "average_gate_fidelity", "gate", "leakage", "rz",
    "superop_average_gate_fidelity", "superop_leakage", "superop_process_fidelity",
    "unitary_to_superop",
]  # fmt: skip
Subspace = Sequence[int] | None
TARGETS = {
    name: tuple(map(tuple, value.matrix.toarray().tolist()))
    for name, value in vars(matrices.gates).items()
}


def gate(name: str) -> Array:
    """The gate that a spec calls `gates.<name>`."""
    if name not in TARGETS:
        raise ValueError(f"There is no gate {name!r}. {suggestion(name, TARGETS, 'The gates are')}")
    return constant(np.array(TARGETS[name], complex))


def rz(theta: ArrayLike) -> Array:
    """exp(−i θ Z / 2)."""
    return jnp.diag(jnp.exp(0.5j * constant(theta) * constant([-1, 1])))


def average_gate_fidelity(u: Any, target: Any, *, subspace: Subspace = None) -> Array:
    """Of the unitary `u` with the k × k `target`. Leakage counts as error."""
    goal = _square(target, "target")
    block, k = _block(u, len(goal), subspace), len(goal)
    return (_size(block) + _size((goal.conj() * block).sum())) / (k * (k + 1))


def leakage(u: Any, k: int = 2, *, subspace: Subspace = None) -> Array:
    """The mean population that `u` takes out of the first `k` states, or out of `subspace`."""
    block = _block(u, k if subspace is None else len(subspace), subspace)
    return 1 - _size(block) / len(block)


def unitary_to_superop(u: Any) -> Array:
    """ρ ↦ u ρ u†."""
    unitary = _square(u, "u")
    return jnp.kron(unitary.conj(), unitary)


def apply_superop(s: Any, rho: Any) -> Array:
    """The density matrix that `s` makes of `rho`."""
    channel, state = _square(s, "s"), _square(rho, "rho")
    if len(channel) != state.size:
        raise ValueError(f"s has shape {channel.shape}, which does not fit rho's {state.shape}.")
    return dot(channel, state.T.ravel()).reshape(state.shape).T


def superop_leakage(s: Any, k: int = 2, *, subspace: Subspace = None) -> Array:
    """`leakage`, for a superoperator."""
    k = k if subspace is None else len(subspace)
    return 1 - _super_block(s, k, subspace)[:: k + 1, :: k + 1].sum().real / k


def superop_process_fidelity(s: Any, target: Any, *, subspace: Subspace = None) -> Array:
    """The overlap of the Choi states of `s` and of the unitary `target`."""
    ideal = unitary_to_superop(target)
    return (ideal.conj() * _super_block(s, math.isqrt(len(ideal)), subspace)).sum().real / len(
        ideal
    )


def superop_average_gate_fidelity(s: Any, target: Any, *, subspace: Subspace = None) -> Array:
    """`average_gate_fidelity`, for a superoperator."""
    k, process = len(to_array(target)), superop_process_fidelity(s, target, subspace=subspace)
    return (k * process + 1 - superop_leakage(s, k, subspace=subspace)) / (k + 1)


def _square(value: Any, name: str) -> Array:
    matrix = constant(to_array(value) + 0j)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix, not of shape {matrix.shape}.")
    return matrix


def _places(k: int, subspace: Subspace, size: int) -> np.ndarray:
    places = np.arange(k) if subspace is None else np.array(subspace)
    if places.shape != (k,) or not k or len(set(places.tolist()) & set(range(size))) != k:
        raise ValueError(f"The subspace needs {k} distinct indices below {size}, not {places}.")
    return places.astype(int)


def _block(u: Any, k: int, subspace: Subspace) -> Array:
    unitary = _square(u, "u")
    return unitary[np.ix_(*[_places(k, subspace, len(unitary))] * 2)]


def _super_block(s: Any, k: int, subspace: Subspace) -> Array:
    channel = _square(s, "s")
    if (size := math.isqrt(len(channel))) ** 2 != len(channel):
        raise ValueError(f"A superoperator's side is a square number, not {len(channel)}.")
    places = _places(k, subspace, size)
    return channel[np.ix_(*[np.add.outer(size * places, places).ravel()] * 2)]


def _size(values: Array) -> Array:
    return (values.real**2 + values.imag**2).sum()
