"""Exact diagnostics of a model along a piecewise-constant pulse."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qenvs.definition.parameters import is_traced, positive_number
from qenvs.definition.physics import Dissipator
from qenvs.definition.rules import physics_faults
from qenvs.definition.thresholds import expressions, of_dynamics
from qenvs.definition.variables import variable_names
from qenvs.engines.base import State
from qenvs.engines.choice import engine_for
from qenvs.expressions.deferred import TIME, Symbol
from qenvs.expressions.subdivision import Domain
from qenvs.models.base import Model
from qenvs.numerics.arrays import DynamiqsMethod, QArray
from qenvs.numerics.kernels import constant

__all__ = ["rollout_metrics"]
Metric = Callable[[Model, QArray], ArrayLike]


def rollout_metrics(
    model: Model,
    actions: ArrayLike,
    *,
    dt: float,
    metrics: Mapping[str, Metric],
    method: DynamiqsMethod = None,
) -> tuple[Array, dict[str, Array]]:
    """The times dt, 2 dt, ..., and each `metric(model, state)` at those times.

    `actions` has shape (steps, n_controls) and holds physical amplitudes, which are never
    clipped. Only `actions` may be traced. `method` is a dynamiqs method, or None for the
    built-in propagator. Monitored dissipators act unwatched, so the state is the mean over all
    records.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be a qenvs.models.Model, not {model!r}.")
    if is_traced(dt):
        raise TypeError("dt cannot be traced; capture it outside jit.")
    dt, pulse = positive_number(dt, "dt"), _pulse(actions, model.n_controls)
    if not isinstance(metrics, Mapping) or not all(map(callable, metrics.values())):
        raise TypeError("metrics must map names to functions (model, state) -> real scalar.")
    if not metrics:
        raise ValueError("metrics is empty; name at least one function (model, state).")
    physics, steps = model.physics(), len(pulse)
    if physics.random:
        raise ValueError(
            f"The model draws {', '.join(physics.random)}, so it has no one trajectory. Play a "
            "task on it with qenvs.unroll(env, pulse, key, draws=...)."
        )
    if kept := variable_names(*expressions(of_dynamics(physics))):
        raise ValueError(
            f"The model reads the variable {kept[0]}, which only a task's stages set. Play a task "
            "on it with qenvs.unroll(env, pulse, key)."
        )
    if physics.monitors:
        physics = replace(physics, dissipators=[Dissipator(*each) for each in physics.dissipators])
    controls = [Symbol("control", name) for name in physics.controls]
    ranges = dict.fromkeys(controls, (-math.inf, math.inf)) | {TIME: (0.0, steps * dt)}
    faults = physics_faults(physics, Domain(ranges))
    faults.raise_if_any()
    engine = engine_for(physics, solver=method)
    evolve = engine.evolver(physics, dt, steps, ranges, faults.undecided).evolve
    key = jax.random.key(0)  # nothing is monitored, so nothing is drawn

    def step(x: State, k: Array) -> tuple[State, list[Array]]:
        bindings = dict(zip(controls, pulse[k], strict=True)) | {TIME: constant(k) * dt}
        x = evolve(x, bindings, k, key).x
        state = engine.storage.qarray(x)
        return x, [_scalar(name, metric(model, state)) for name, metric in metrics.items()]

    _, values = jax.lax.scan(step, engine.prepare({TIME: constant(0)}, key).x, jnp.arange(steps))
    return constant(jnp.arange(1, steps + 1)) * dt, dict(zip(metrics, values, strict=True))


def _pulse(actions: ArrayLike, n_controls: int) -> Array:
    pulse = jnp.asarray(actions)
    if pulse.ndim != 2 or pulse.shape[1] != n_controls or not len(pulse):
        raise ValueError(
            f"actions must have shape (steps, {n_controls}) with steps >= 1, not {pulse.shape}."
        )
    if not jnp.issubdtype(pulse.dtype, jnp.floating):
        raise ValueError(f"actions must be real floating-point numbers, not {pulse.dtype}.")
    return constant(pulse)


def _scalar(name: str, value: ArrayLike) -> Array:
    array = jnp.asarray(value)
    if array.shape != () or not jnp.issubdtype(array.dtype, jnp.floating):
        raise ValueError(
            f"The metric {name!r} must return a real floating-point scalar, not {array.dtype} "
            f"of shape {array.shape}."
        )
    return array
