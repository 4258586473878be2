"""Measurements with back-action: by Kraus operators, projective, and weak."""

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs import keys
from qenvs.definition.claims import Claim
from qenvs.definition.schedule import Scheduled
from qenvs.engines.amplitudes.densities import Densities
from qenvs.engines.amplitudes.eigenbasis import Eigenbasis
from qenvs.engines.amplitudes.kraus import kraus_maps
from qenvs.engines.amplitudes.layout import Layout
from qenvs.envs.stages.base import Flow
from qenvs.envs.stages.operation import ListedStage
from qenvs.expressions.deferred import Symbol, symbols_of
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import constant, dot
from qenvs.numerics.sampling import at_quantile, categorical, from_uniform
from qenvs.numerics.threefry import for_drawing
from qenvs.operators.scaling import Scales

_MATCH = 1e-6  # of the largest reading: a record that went through float32 still replays
# Of a density matrix's rounding in float64. That of float32 is as large as chances that matter.
_RESIDUE = 4 * 2.0**-52


class Reading(NamedTuple):
    x: Array  # conditioned and normalised; as it was, if the reading is impossible
    value: Array
    log_probability: Array


class Measurement(ListedStage):
    def __init__(
        self, listed: Scheduled, layout: Layout, scales: Scales, claims: Sequence[Claim]
    ) -> None:
        super().__init__(listed, scales, claims)
        self.layout, self.place, self.name = layout, listed.place, listed.stage.name
        self.confusion = listed.confusion

    @abc.abstractmethod
    def read(self, x: Array, flow: Flow, key: Array, given: Array | None) -> Reading:
        """Draws a reading with `key`, unless one is `given`."""

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        is_due, given = self.is_due(flow), flow.replayed.get(self.name)
        counts = flow.running & is_due
        given = None if given is None else jnp.where(counts, given, 0)
        key = for_drawing(keys.outcome_key(flow.key, flow.step, self.place))
        reading = self.read(self.checked(flow), flow, key, given)
        return flow.bound(
            {Symbol("outcome", self.name): jnp.where(is_due, reading.value, 0)},
            x=self.changed(flow, reading.x),
            log_probability=flow.log_probability + jnp.where(counts, reading.log_probability, 0),
        ), None

    def _reported(
        self, chances: Array, values: Array, flow: Flow, key: Array, given: Array | None
    ) -> tuple[Array, Array, Array]:
        """A report, the chance of it given each true outcome, and its own chance."""
        # What is left by rounding, as after a pi pulse, is no chance at all.
        floor = (16 * float(jnp.finfo(chances.dtype).eps)) ** 2
        floor = max(floor, _RESIDUE) if isinstance(self.layout, Densities) else floor
        chances, confusion = jnp.where(chances <= floor, 0, chances), self._confusion(flow)
        reported = chances if confusion is None else dot(chances, confusion)
        index = categorical(reported, key) if given is None else jnp.argmin(abs(values - given))
        picked = constant(np.arange(len(values)) == index)
        value, chance = dot(picked, values), dot(picked, reported)
        if given is not None:
            chance = jnp.where(abs(value - given) > _MATCH * abs(values).max(), 0, chance)
        # A NaN must show, wherever it came from.
        spoilt = 0 * jax.lax.stop_gradient(chance + (0 if given is None else given))
        weights = picked if confusion is None else dot(confusion, picked)
        return value + spoilt, weights, chance + spoilt

    def _confusion(self, flow: Flow) -> Array | None:
        if self.confusion is None:
            return None
        entries = [entry for row in self.confusion for entry in row]
        if not symbols_of(*entries):
            return constant(np.real(self.confusion))
        return jnp.stack(numbers(entries, flow.bindings)).reshape(len(self.confusion), -1)

    def _conditioned(self, before: Array, branch: Array, value: Array, chance: Array) -> Reading:
        safe = jnp.where(chance == 0, 1, chance)
        size = safe if isinstance(self.layout, Densities) else jnp.sqrt(safe)
        x = jnp.where(chance == 0, before, branch / size)
        return Reading(x, value, jnp.where(chance == 0, -jnp.inf, jnp.log(safe)))


class KrausMeasurement(Measurement):
    def __init__(self, listed: Scheduled, layout: Layout, scales: Scales, *rest: Any) -> None:
        super().__init__(listed, layout, scales, *rest)
        self.maps = kraus_maps([scales.rescaled(operator) for operator in listed.kraus], layout)
        self.trace = layout.expectation(sparse.eye_array(layout.dimension, format="csr"))

    def read(self, x: Array, flow: Flow, key: Array, given: Array | None) -> Reading:
        branches = self.maps.each(x, flow.bindings)
        chances, values = jax.vmap(self.trace)(branches), constant(np.arange(len(branches)))
        value, weights, chance = self._reported(chances, values, flow, key, given)
        return self._conditioned(x, (weights[:, None, None] * branches).sum(axis=0), value, chance)


class ProjectiveMeasurement(Measurement):
    def __init__(self, listed: Scheduled, layout: Layout, scales: Scales, *rest: Any) -> None:
        super().__init__(listed, layout, scales, *rest)
        self.basis = Eigenbasis(scales.rescaled(listed.observable), listed.spectrum, layout)

    def read(self, x: Array, flow: Flow, key: Array, given: Array | None) -> Reading:
        turned = self.basis.turned(x, flow.bindings)
        levels = jax.lax.stop_gradient(turned.levels)
        value, weights, chance = self._reported(turned.populations, levels, flow, key, given)
        return self._conditioned(x, turned.back(self.basis.mixed(turned.x, weights)), value, chance)


class WeakMeasurement(Measurement):
    def __init__(self, listed: Scheduled, layout: Layout, scales: Scales, *rest: Any) -> None:
        super().__init__(listed, layout, scales, *rest)
        observable, self.noise = map(scales.rescaled, (listed.observable, listed.stage.noise))
        self.basis = Eigenbasis(
            observable, listed.spectrum if observable.is_constant else None, layout
        )

    def read(self, x: Array, flow: Flow, key: Array, given: Array | None) -> Reading:
        turned, (noise,) = self.basis.turned(x, flow.bindings), numbers([self.noise], flow.bindings)
        noise = jnp.where(self.is_due(flow), noise, 1)
        chances, value = jnp.where(turned.populations < 0, 0, turned.populations), given
        if value is None:
            # Its density carries the derivative.
            law = jax.lax.stop_gradient((chances, turned.levels, noise))
            value = from_uniform(_weak_reading, key, *law, shape=(2,))
        exponents = -(((value - turned.levels) / (2 * noise)) ** 2)
        # Scaled so that the likeliest group has weight 1, however far out the reading lies.
        shift = jax.lax.stop_gradient((exponents + jnp.log(chances) / 2).max())
        empty_cap = -math.log(jnp.finfo(x.dtype).eps) / 4
        amplitudes = jnp.exp(
            jnp.minimum(exponents - shift, jnp.where(chances > 0, jnp.inf, empty_cap))
        )
        branch = turned.back(self.basis.weighed(turned.x, amplitudes))
        x, _, logarithm = self._conditioned(x, branch, value, dot(chances, amplitudes**2))
        return Reading(x, value, logarithm + 2 * shift - jnp.log(noise) - math.log(2 * math.pi) / 2)


def _weak_reading(uniforms: Array, chances: Array, levels: Array, noise: Array) -> Array:
    normal = jax.scipy.special.ndtri(uniforms[1] + 2.0**-54)
    return levels[at_quantile(uniforms[0], chances)] + noise * normal + 0 * chances.sum()


def measurement(
    listed: Scheduled, layout: Layout, scales: Scales, claims: Sequence[Claim]
) -> Measurement:
    if listed.observable is None:
        return KrausMeasurement(listed, layout, scales, claims)
    kind = ProjectiveMeasurement if listed.stage.noise is None else WeakMeasurement
    return kind(listed, layout, scales, claims)
