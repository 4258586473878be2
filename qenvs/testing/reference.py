"""Expected values from dense matrices on the whole space, with none of the planning."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import dynamiqs as dq  # at once: it changes a setting of JAX, after which everything compiles again
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.physics import Physics
from qenvs.definition.task import Task
from qenvs.engines.amplitudes.generator import depends_on_time
from qenvs.expressions.deferred import TIME, Symbol, in_order, timed_inputs
from qenvs.expressions.entries import owner_of
from qenvs.expressions.evaluation import Bindings, evaluate
from qenvs.expressions.intervals import enclosures
from qenvs.numerics.arrays import QArrayLike
from qenvs.numerics.backend import JAX, dense
from qenvs.operators.arrays import entry_of
from qenvs.operators.tensor import Tensor
from qenvs.testing.budget import compiled

_FEWEST_STOPS, _MOST_STOPS = 1_024, 250_000
_MOST_TURNING = 2_000  # radians in a step


class Eigenspaces:
    """An observable's distinct eigenvalues, rising, and their eigenvectors."""

    def __init__(self, operator: Tensor) -> None:
        self.matrix = operator.matrix.toarray()
        values, self.vectors = np.linalg.eigh(self.matrix)
        self.resolution = max(1e-10, 100 * operator.rounding) * abs(values).max()
        self.outcomes = np.cumsum(np.diff(values, prepend=values[0]) > self.resolution)
        self.values = np.bincount(self.outcomes, values) / np.bincount(self.outcomes)

    def chances(self, state: np.ndarray) -> np.ndarray:
        rotated = self.vectors.conj().T @ state
        is_ket = state.shape[1] == 1
        each = abs(rotated[:, 0]) ** 2 if is_ket else (rotated * self.vectors.T).sum(axis=1).real
        return np.bincount(self.outcomes, np.maximum(each, 0))


def density(state: np.ndarray) -> np.ndarray:
    return state @ state.conj().swapaxes(-1, -2) if state.shape[-1] == 1 else state


def expectation(operator: QArrayLike, state: np.ndarray) -> float:
    moved = operator @ state
    return float((np.vdot(state, moved) if state.shape[1] == 1 else np.trace(moved)).real)


def mapped(whole: np.ndarray, state: np.ndarray) -> np.ndarray:
    """A unitary, or a superoperator on stacked columns, applied to a ket or density matrix."""
    if len(whole) != len(state):
        return (whole @ density(state).ravel("F")).reshape(len(state), -1, order="F")
    return whole @ state if state.shape[1] == 1 else whole @ state @ whole.conj().T


def random_ket(size: int, seed: int) -> np.ndarray:
    ket = np.random.default_rng(seed).normal(size=(size, 2)) @ np.array([[1], [1j]])
    return ket / np.linalg.norm(ket)


def commands(task: Task, actions: np.ndarray) -> np.ndarray:
    """The actions clipped, and rounded to their values."""
    columns = []
    for channel, wanted in zip(task.channels, actions.T, strict=True):
        column = np.clip(wanted, channel.low, channel.high)
        if channel.values is not None:
            values = np.array(channel.values)
            column = values[abs(column[:, None] - values).argmin(axis=1)]
        columns.append(column)
    return np.stack(columns, axis=1)


def amplitudes(task: Task, actions: np.ndarray, before: Any = None) -> np.ndarray:
    """What reaches the system: the commands, through filters that start at `before` or 0."""
    applied = commands(task, actions)
    for k, channel in enumerate(task.channels):
        if channel.lowpass is not None:
            memory = np.exp(-task.dt / channel.lowpass)
            powers = memory ** np.arange(len(applied))
            applied[:, k] = np.convolve(applied[:, k], (1 - memory) * powers)[: len(applied)]
            applied[:, k] += 0 if before is None else before[k] * memory * powers
    return applied


def controls(physics: Physics, values: Any, role: Any = "control") -> dict[Symbol, Any]:
    return {Symbol(role, name): u for name, u in zip(physics.controls, values, strict=True)}


def kept(task: Task, values: Mapping[str, Any], role: Any = "variable") -> dict[Symbol, Any]:
    """The variables' `values` as bindings, with the entries that the task reads one by one."""
    found = {Symbol(role, name): np.asarray(value) for name, value in values.items()}
    for key in task.symbols if found else ():
        owner, place = owner_of(key)
        if owner in found and place is not None:
            found[key] = found[owner][..., place]
    return found


def assigned(task: Task, name: str, value: object, bindings: Bindings) -> np.ndarray:
    """What the variable holds once `value` is assigned to it."""
    variable = task.variables[name]
    parts = evaluate([entry_of(part) for part in (value, variable.min, variable.max)], bindings)
    low = -np.inf if parts[1] is None else parts[1]  # NumPy 2.0 needs one of the limits
    return np.clip(np.broadcast_to(np.real(parts[0]) + 0.0, variable.shape), low, parts[2])


def starts(task: Task, drawn: Bindings) -> dict[str, np.ndarray]:
    return {name: assigned(task, name, each.start, drawn) for name, each in task.variables.items()}


def operators(physics: Physics, bindings: Bindings) -> list[np.ndarray]:
    """The Hamiltonian, then each jump operator times the root of its rate."""
    rates = evaluate([rate for _, rate in physics.jumps], bindings)
    jumps = [
        np.sqrt(max(np.real(rate), 0)) * jump.at(bindings).toarray()
        for (jump, _), rate in zip(physics.jumps, rates, strict=True)
    ]
    return [physics.whole_hamiltonian.at(bindings).toarray(), *jumps]


def stepper_work(task: Task, applied: np.ndarray, drawn: Bindings) -> float:
    """The work of a step by dynamiqs, from the fastest frequency or rate in mid-episode."""
    bindings = {**controls(task.model, applied), **drawn, TIME: task.horizon * task.dt / 2}
    bindings |= kept(task, starts(task, drawn))
    hamiltonian, *jumps = (abs(m).sum(axis=1).max() for m in operators(task.physics, bindings))
    angle, size = task.dt * (hamiltonian + sum(norm**2 for norm in jumps)), task.model.space.size
    product = size**3 * 2 * (1 + len(jumps)) if task.physics.is_open else size**2
    return 50 * (1 + angle) * (4 * product + 10_000) if angle <= _MOST_TURNING else np.inf


def stepper(physics: Physics, dt: float, work: float) -> Callable[..., np.ndarray]:
    """(state, controls and draws, t) ↦ the state at t + dt, by dynamiqs' Dopri8."""

    def steady(state: np.ndarray, known: Bindings, _: float) -> np.ndarray:
        hamiltonian, *jumps = operators(physics, known)
        return _steady_solve(hamiltonian, jumps, state, np.array([0.0, dt]))

    def timed(state: Array, known: Bindings, start: Array, times: Array) -> Array:
        def operator(value: Tensor, rate: Any, t: Array) -> Any:
            bindings = {**known, TIME: start + jnp.clip(t, edge, dt - edge)}
            root = jnp.sqrt(jnp.maximum(evaluate([rate], bindings, JAX)[0].real, 0))
            return dq.asqarray(root * dense(value, bindings))

        edge = 4 * np.finfo(float).eps * (start + dt)  # sin(t) / t has no value at 0 itself
        hamiltonian, *jumps = (
            dq.timecallable(functools.partial(operator, *term), discontinuity_ts=times)
            for term in [(physics.whole_hamiltonian, 1.0), *physics.jumps]
        )
        return _solve(hamiltonian, jumps, state, jnp.array([0, dt]))

    def with_stops(state: np.ndarray, known: Bindings, start: float) -> np.ndarray:
        times = stops(physics, known, start, dt) - start
        room = _FEWEST_STOPS  # each size is compiled
        while room < len(times):
            room *= 16
        return program(state, known, start, np.pad(times, (0, room - len(times)), "maximum"))

    program = compiled(timed, work)
    return with_stops if depends_on_time(physics) else steady


def stops(
    physics: Physics, applied: Bindings, start: float, dt: float, fewest: int = 16
) -> np.ndarray:
    """Times between which no part of a coefficient covers more than an eighth of its size.

    That rests on bounds, so no feature is too narrow to be met. It shares no mesh with the plan.
    """
    operators = [physics.whole_hamiltonian, *(jump for jump, _ in physics.jumps)]
    values = timed_inputs([*(o.as_node() for o in operators), *(rate for _, rate in physics.jumps)])
    parts = [node for node in in_order(values) if TIME in node.symbols]
    fixed = {key: (value, value) for key, value in applied.items() if not np.ndim(value)}
    edges = np.linspace(start, start + dt, fewest + 1)
    while len(edges) < _MOST_STOPS:
        found = enclosures(parts, {**fixed, TIME: (edges[:-1], edges[1:])})
        is_coarse = np.zeros(len(edges) - 1, bool)
        for span in (side for part in parts for side in (found[part].real, found[part].imag)):
            is_coarse |= span.width > np.max(span.size, where=span.size < np.inf, initial=0) / 8
        is_coarse &= np.diff(edges) > 16 * np.spacing(start + dt)
        if not is_coarse.any():
            return edges[1:]
        edges = np.union1d(edges, (edges[:-1] + edges[1:])[is_coarse] / 2)
    raise ValueError(f"The reference would need over {_MOST_STOPS:,} stops in a step.")


def _solve(hamiltonian: QArrayLike, jumps: list[QArrayLike], state: Array, times: Array) -> Array:
    method = dq.method.Dopri8(rtol=1e-13, atol=1e-13, max_steps=1_000_000)
    options: Any = {"method": method, "progress_meter": False}
    if state.shape[1] == 1 and not jumps:
        return dq.sesolve(hamiltonian, state, times, **options).states.to_jax()[-1]
    jumps = jumps or [dq.zeros(len(state))]
    return dq.mesolve(hamiltonian, jumps, state, times, **options).states.to_jax()[-1]


_steady_solve = compiled(_solve)
