"""Measurements with back-action: by Kraus operators, projective, and weak."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.definition.claims import Claim
from qenvs.definition.schedule import Scheduled
from qenvs.definition.stages import MeasureStage
from qenvs.engines.base import MATCH, Branches, StagewiseEngine, State
from qenvs.engines.guards import guarded
from qenvs.envs.stages.base import Flow, Stage
from qenvs.envs.stages.operation import is_due
from qenvs.expressions.deferred import Deferred, Symbol
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import constant, dot
from qenvs.numerics.sampling import at_quantile, categorical, from_uniform
from qenvs.numerics.threefry import for_drawing


class Measurement(Stage):
    """A `measure` stage with finitely many outcomes, which may be misread."""

    def __init__(
        self, engine: StagewiseEngine[State], listed: Scheduled, claims: Sequence[Claim]
    ) -> None:
        assert isinstance(listed.stage, MeasureStage)
        self.listed, self.name, self.claims = listed, listed.stage.name, claims
        self.measure = engine.measurement(listed)

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        name, due = self.name, is_due(self.listed, flow)
        counts, given = flow.running & due, flow.replayed.get(name)
        given = None if given is None else jnp.where(counts, given, 0)
        key = for_drawing(keys.outcome_key(flow.key, flow.step, self.listed.place))
        hidden = keys.hidden_key(flow.key, flow.step + 1, self.listed.place)
        branches = self.measure(guarded(flow.x, self.claims, flow.bindings), flow.bindings, hidden)
        value, weights, chance, log_scale = self.read(branches, flow, key, given)
        logarithm = jnp.where(chance == 0, -jnp.inf, jnp.log(jnp.where(chance == 0, 1, chance)))
        flow = flow.moved(branches.conditioned(weights, jnp.where(due, chance, 0)))
        return flow.bound(
            {Symbol("outcome", name): jnp.where(due, value, 0)},
            log_probability=flow.log_probability + jnp.where(counts, logarithm + log_scale, 0),
        ), None

    def read(
        self, branches: Branches[State], flow: Flow, key: Array, given: Array | None
    ) -> tuple[Array, Array, Array, Array | float]:
        """Draw a report, unless one is `given`.

        Returns:
            It, the arguments of `conditioned`, and the logarithm of a factor that its chance lacks.
        """
        values, confusion = jax.lax.stop_gradient(branches.values), self._confusion(flow)
        reported = branches.chances if confusion is None else dot(branches.chances, confusion)
        index = categorical(reported, key) if given is None else jnp.argmin(abs(values - given))
        picked = constant(np.arange(len(values)) == index)
        value, chance = dot(picked, values), dot(picked, reported)
        if given is not None:
            chance = jnp.where(abs(value - given) > MATCH * abs(values).max(), 0, chance)
        # A NaN must show, wherever it came from.
        spoilt = 0 * jax.lax.stop_gradient(chance + (0 if given is None else given))
        weights = picked if confusion is None else dot(confusion, picked)
        return value + spoilt, weights, chance + spoilt, 0.0

    def _confusion(self, flow: Flow) -> Array | None:
        if (confusion := self.listed.confusion) is None:
            return None
        entries = [entry for row in confusion for entry in row]
        if not any(isinstance(entry, Deferred) for entry in entries):
            return constant(np.array(confusion).real)
        return jnp.stack(numbers(entries, flow.bindings)).reshape(len(confusion), -1)


class WeakMeasurement(Measurement):
    """It reports an eigenvalue plus normal noise."""

    def read(
        self, branches: Branches[State], flow: Flow, key: Array, given: Array | None
    ) -> tuple[Array, Array, Array, Array]:
        (levels, chances, _), value = branches, given
        (noise,) = numbers([self.listed.noise], flow.bindings)
        noise = jnp.where(is_due(self.listed, flow), noise, 1)
        if value is None:
            # Its density carries the derivative.
            law = jax.lax.stop_gradient((chances, levels, noise))
            value = from_uniform(_weak_reading, key, *law, shape=(2,))
        exponents = -(((value - levels) / (2 * noise)) ** 2)
        # Scaled so that the likeliest group has weight 1, however far out the reading lies.
        shift = jax.lax.stop_gradient((exponents + jnp.log(chances) / 2).max())
        empty_cap = -math.log(jnp.finfo(chances.dtype).eps) / 4
        amplitudes = jnp.exp(
            jnp.minimum(exponents - shift, jnp.where(chances > 0, jnp.inf, empty_cap))
        )
        log_scale = 2 * shift - jnp.log(noise) - math.log(2 * math.pi) / 2
        return value, amplitudes, dot(chances, amplitudes**2), log_scale


def _weak_reading(uniforms: Array, chances: Array, levels: Array, noise: Array) -> Array:
    normal = jax.scipy.special.ndtri(uniforms[1] + 2.0**-54)
    return levels[at_quantile(uniforms[0], chances)] + noise * normal + 0 * chances.sum()
