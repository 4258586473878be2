"""Average gate fidelity and leakage of an accumulated map (Wood and Gambetta, 2018)."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.targets import GateTarget
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.layout import Layout, Readout
from qenvs.envs.drawn_gate import Parts, drawn_parts
from qenvs.envs.local_z import best_over_local_z
from qenvs.envs.objectives import Objective
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.kernels import LinearMap, added, constant, dot, to_complex, weighted_sum
from qenvs.operators.systems import Space


def gate_objective(target: GateTarget, space: Space, layout: Layout) -> Objective:
    """F = (Tr[P E(P)] + k² F_process) / (k (k + 1)), and leakage = 1 − Tr[P E(P)] / k.

    k² F_process is the sum of A[j, l] = ⟨v_j| E(|w_j⟩⟨w_l|) |v_l⟩, where v are the subspace's
    kets and w those that the gate takes to them. A final Z rotation only rephases A.
    """
    k, summed = target.unitary().size, target.up_to is None
    is_drawn = not all(part.is_constant for part in (target.unitary(), *target.kets(space)))
    parts = drawn_parts(target, space, layout) if is_drawn else _parts(target, space, layout)

    def read(x: Array, bindings: Bindings) -> dict[str, Array]:
        kept, overlaps = parts(x, bindings)
        process = overlaps if summed else best_over_local_z(overlaps)
        return {"fidelity": (kept + process) / (k * (k + 1)), "leakage": 1 - kept / k}

    return read


def _parts(target: GateTarget, space: Space, layout: Layout) -> Parts:
    outputs, summed = target.basis(space), target.up_to is None
    inputs = outputs @ target.unitary().matrix.toarray().conj().T
    if isinstance(layout, Densities):
        retained, overlaps = _of_channel(inputs, outputs, layout, summed)
    else:
        retained, overlaps = _of_unitary(inputs, outputs, summed)
    return lambda x, _: (retained(x), overlaps(x))


def _of_unitary(inputs: np.ndarray, outputs: np.ndarray, summed: bool) -> tuple[Readout, Readout]:
    def functionals(weights: np.ndarray) -> Readout:
        """x ↦ the real, then the imaginary parts of Σ weights[n] ∘ U."""
        flat = weights.reshape(len(weights), -1)
        apply = LinearMap(np.block([[flat.real, -flat.imag], [flat.imag, flat.real]]))
        return lambda x: apply(x.reshape(-1, 1))[:, 0]

    projector = outputs @ outputs.conj().T
    if np.count_nonzero(projector) == outputs.shape[1]:
        inside = np.tile(np.outer(projector.diagonal(), projector.diagonal()).real, (2, 1))

        def retained(x: Array) -> Array:
            return weighted_sum(inside, x * x)
    else:

        def retained(x: Array) -> Array:
            block = dot(constant(outputs.conj().T), dot(to_complex(x), constant(outputs)))
            return (block.real**2 + block.imag**2).sum()

    if summed:
        trace = functionals((outputs.conj() @ inputs.T)[None])
        return retained, lambda x: added(list(trace(x) ** 2))
    diagonal = functionals(np.einsum("aj,bj->jab", outputs.conj(), inputs))
    return retained, lambda x: jnp.outer(to_complex(diagonal(x)), to_complex(diagonal(x)).conj())


def _of_channel(
    inputs: np.ndarray, outputs: np.ndarray, layout: Densities, summed: bool
) -> tuple[Readout, Readout]:
    def dyads(kets: np.ndarray) -> np.ndarray:
        return np.array([layout.coordinates(np.outer(a, b.conj())) for a in kets.T for b in kets.T])

    sources, sinks, k = dyads(inputs), dyads(outputs).conj(), outputs.shape[1]
    projector = layout.coordinates(outputs @ outputs.conj().T)
    retained = partial(weighted_sum, np.outer(projector, projector).real)
    if summed:
        return retained, partial(weighted_sum, (sinks.T @ sources).real)

    def overlaps(x: Array) -> Array:
        moved = dot(constant(sinks), jax.lax.complex(x, 0 * x))
        return (moved * constant(sources)).sum(axis=1).reshape(k, k)

    return retained, overlaps
