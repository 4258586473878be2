"""The parts of a gate's fidelity, where the gate or its subspace differs between episodes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from scipy import sparse

from qenvs.definition.targets import GateTarget
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.layout import Layout
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import dense
from qenvs.numerics.kernels import LinearMap, dot, real_form, to_complex, to_stacked
from qenvs.operators.systems import Space
from qenvs.operators.tensor import Sparse

Parts = Callable[[Array, Bindings], tuple[Array, Array]]


def drawn_parts(target: GateTarget, space: Space, layout: Layout) -> Parts:
    """Tr[P E(P)], and the overlaps A of `gate_objective`; their sum, unless it has `up_to`."""
    gate, kets, summed = target.unitary(), target.kets(space), target.up_to is None

    def outputs(bindings: Bindings) -> Array:
        return jnp.hstack([dense(ket, bindings) for ket in kets])

    def of_channel(x: Array, bindings: Bindings) -> tuple[Array, Array]:
        sinks = outputs(bindings)
        sources = _dyads(dot(sinks, dense(gate, bindings).conj().T), layout)
        projector = layout.pack(dot(sinks, sinks.conj().T)[None])
        moved = jax.lax.complex(dot(x, sources.real), dot(x, sources.imag))
        overlaps = (_dyads(sinks, layout).conj() * moved).sum(axis=0).reshape(len(kets), -1)
        return (projector * dot(x, projector)).sum(), overlaps.sum().real if summed else overlaps

    if isinstance(layout, Densities):
        return of_channel
    restricted = None
    if all(ket.is_constant for ket in kets):
        basis = Sparse(target.basis(space))
        restricted = LinearMap(real_form(sparse.kron(basis.conj().T, basis.T, format="csr")))

    def of_unitary(x: Array, bindings: Bindings) -> tuple[Array, Array]:
        if restricted is None:
            block = dot(outputs(bindings).conj().T, dot(to_complex(x), outputs(bindings)))
        else:
            block = to_complex(restricted(x.reshape(-1, 1))).reshape(len(kets), -1)
        diagonal = (block * dense(gate, bindings).conj()).sum(axis=1)
        trace, retained = diagonal.sum(), (to_stacked(block) ** 2).sum()
        if summed:
            return retained, trace.real**2 + trace.imag**2
        return retained, jnp.outer(diagonal, diagonal.conj())

    return of_unitary


def _dyads(kets: Array, layout: Layout) -> Array:
    """The complex coordinates of |a⟩⟨b| for all pairs of columns, a column for each."""
    dyads = (kets.T[:, None, :, None] * kets.T.conj()[None, :, None, :]).reshape(
        -1, len(kets), len(kets)
    )
    return jax.lax.complex(layout.pack(dyads), layout.pack(-1j * dyads))
