"""Average gate fidelity and leakage of an accumulated map (Wood and Gambetta, 2018)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.definition.targets import GateTarget
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.layout import Layout
from qenvs.engines.base import Readings
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import dense
from qenvs.numerics.kernels import (
    LinearMap,
    added,
    dot,
    real_form,
    to_complex,
    to_stacked,
    weighted_sum,
)
from qenvs.numerics.local_z import best_over_local_z
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Sparse, Tensor

Parts = Callable[[Array, Bindings], tuple[Array, Array]]  # Tr[P E(P)], and k² F_process


def gate_fidelity(target: GateTarget, space: Space, layout: Layout) -> Readings[Array]:
    """F = (Tr[P E(P)] + k² F_process) / (k (k + 1)), and leakage = 1 − Tr[P E(P)] / k.

    k² F_process is the sum of A[j, l] = ⟨v_j| E(|w_j⟩⟨w_l|) |v_l⟩, where v are the subspace's
    kets and w those that the gate takes to them. A final Z rotation only rephases A.
    """
    k = target.unitary().size
    parts = (_of_channel if isinstance(layout, Densities) else _of_unitary)(target, space, layout)

    def read(x: Array, bindings: Bindings) -> dict[str, Array]:
        kept, process = parts(x, bindings)
        return {"fidelity": (kept + process) / (k * (k + 1)), "leakage": 1 - kept / k}

    return read


def _of_channel(target: GateTarget, space: Space, layout: Layout) -> Parts:
    assert isinstance(layout, Densities)
    gate, kets = target.unitary(), target.kets(space)
    if target.up_to is None and all(part.is_constant for part in (gate, *kets)):
        # Both parts are then fixed linear functions of the map.
        basis = target.basis(space)
        sinks, sources = (
            np.array([layout.coordinates(np.outer(a, b.conj())) for a in own.T for b in own.T])
            for own in (basis, basis @ gate.matrix.toarray().conj().T)
        )
        inside = layout.coordinates(basis @ basis.conj().T).real
        retained, process = np.outer(inside, inside), (sinks.conj().T @ sources).real
        return lambda x, _: (weighted_sum(retained, x), weighted_sum(process, x))

    def dyads(columns: Array) -> Array:
        """The complex coordinates of |a⟩⟨b| for all pairs of columns, a column for each."""
        pairs = columns.T[:, None, :, None] * columns.T.conj()[None, :, None, :]
        pairs = pairs.reshape(-1, len(columns), len(columns))
        return jax.lax.complex(layout.pack(pairs), layout.pack(-1j * pairs))

    def read(x: Array, bindings: Bindings) -> tuple[Array, Array]:
        sinks = _columns(kets, bindings)
        sources = dyads(dot(sinks, dense(gate, bindings).conj().T))
        projector = layout.pack(dot(sinks, sinks.conj().T)[None])
        moved = jax.lax.complex(dot(x, sources.real), dot(x, sources.imag))
        overlaps = (dyads(sinks).conj() * moved).sum(axis=0).reshape(len(kets), -1)
        process = best_over_local_z(overlaps) if target.up_to else overlaps.sum().real
        return (projector * dot(x, projector)).sum(), process

    return read


def _of_unitary(target: GateTarget, space: Space, layout: Layout) -> Parts:
    gate, kets, restricted = target.unitary(), target.kets(space), None
    if all(ket.is_constant for ket in kets):
        basis = target.basis(space)
        if gate.is_constant and target.up_to is None and np.count_nonzero(basis) == len(kets):
            # The subspace is one of basis states, so its block need not be taken out.
            inside = (abs(basis) ** 2).sum(axis=1)
            retained = np.tile(np.outer(inside, inside), (2, 1))
            weights = (basis @ gate.matrix.toarray() @ basis.conj().T).conj().reshape(1, -1)
            trace = LinearMap(real_form(Sparse(weights)))
            return lambda x, _: (
                weighted_sum(retained, x * x),
                added(list(trace(x.reshape(-1, 1))[:, 0] ** 2)),
            )
        restricted = LinearMap(real_form(sparse.kron(Sparse(basis.conj().T), basis.T, "csr")))

    def read(x: Array, bindings: Bindings) -> tuple[Array, Array]:
        if restricted is None:
            sinks = _columns(kets, bindings)
            block = dot(sinks.conj().T, dot(to_complex(x), sinks))
        else:
            block = to_complex(restricted(x.reshape(-1, 1))).reshape(len(kets), -1)
        diagonal = (block * dense(gate, bindings).conj()).sum(axis=1)
        total, kept = diagonal.sum(), (to_stacked(block) ** 2).sum()
        if target.up_to:
            return kept, best_over_local_z(jnp.outer(diagonal, diagonal.conj()))
        return kept, total.real**2 + total.imag**2

    return read


def _columns(kets: list[Tensor], bindings: Bindings) -> Array:
    return jnp.hstack([dense(ket, bindings) for ket in kets])
