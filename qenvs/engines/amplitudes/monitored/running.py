"""Simpson's rule with panels that are counted at each step, for operators without a bound."""

from dataclasses import replace
from typing import Any

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.physics import Dissipator
from qenvs.engines.amplitudes.method import Watched
from qenvs.engines.amplitudes.monitored.estimate import errors_at
from qenvs.engines.amplitudes.monitored.parts import Parts, Planner, varies_in_time
from qenvs.engines.amplitudes.monitored.splitting import Splitting
from qenvs.expressions.deferred import TIME, Symbol, substituted, symbol
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import constant
from qenvs.support import limits

_START, _LENGTH = Symbol("clock", "a drift's start"), Symbol("clock", "a drift's length")


class Running(Splitting):
    """`fewest` panels follow whatever varies with t."""

    def __init__(
        self, parts: Parts, dt: float, horizon: int, tolerance: float, fewest: int, plan: Planner
    ) -> None:
        what = "A monitored model with a coefficient or an operator without a bound has {} states"
        limits.refuse_above(parts.frame.side, limits.DENSE_DIMENSION, what)
        length = symbol(_LENGTH)
        clock = {TIME: symbol(_START) + length * symbol(TIME)}
        stretched = replace(
            parts.drift,
            hamiltonian=parts.drift.whole_hamiltonian.substituted(clock) * length,
            dissipators=[
                Dissipator(operator.substituted(clock), substituted(rate, clock) * length)
                for operator, rate in parts.drift.jumps
            ],
        )
        ranges = {**parts.ranges, TIME: (0.0, 1.0), _START: (0.0, dt * horizon)}
        ranges[_LENGTH] = (0.0, dt / (2 * fewest))
        super().__init__(
            parts, dt, plan(stretched, 1.0, 1, ranges, ()) if parts.has_drift else None
        )
        self.duration, self.tolerance, self.fewest = dt * horizon, tolerance, fewest

    def placement(self) -> str:
        return "read at nodes of Simpson's rule that are counted as it runs"

    def drifted(self, x: Array, bindings: Bindings, index: Array) -> Array:
        return super().drifted(x, bindings, jnp.zeros((), int))

    def cross(self, x: Array, bindings: Bindings, step: Array, key: Array) -> Watched:
        needed = self._panels(jax.lax.stop_gradient(dict(bindings)), step)
        message = f"A monitored step needs over {limits.MONITOR_PANELS:,} panels. Shorten dt."
        x = eqx.error_if(x, needed > limits.MONITOR_PANELS, message)
        panels = jnp.where(needed <= limits.MONITOR_PANELS, needed, 1).astype(int)
        length, most = self.dt / constant(2 * panels), eqxi.unvmap_max(panels)

        def visit(carry: tuple[Array, Watched]) -> tuple[Array, Watched]:
            index, so_far = carry
            start = constant(step) * self.dt + constant(jnp.minimum(index, 2 * panels) - 1) * length
            timed = {**bindings, _START: start, _LENGTH: length}
            made = self.node(so_far, timed, step, key, index, panels)
            is_due = index <= 2 * panels
            return index + 1, jax.tree.map(lambda a, b: jnp.where(is_due, a, b), made, so_far)

        # This loop, unlike JAX's own, has derivatives in both directions.
        return eqxi.while_loop(
            lambda carry: carry[0] <= 2 * most,
            visit,
            (jnp.zeros((), int), self.parts.unread(x)),
            max_steps=2 * limits.MONITOR_PANELS + 1,
            kind="bounded",
            base=35,
        )[1]

    def _panels(self, bindings: Bindings, step: Array) -> Array:
        parts = self.parts
        terms, split = [*parts.drifting, *parts.watched], len(parts.drifting)

        def needed(share: Any) -> Array:
            now = self.at(bindings, step, share)
            rates = numbers([rate for _, rate in terms], now)
            made = [
                jnp.sqrt(abs(r)) * op.dense(now) for (op, _), r in zip(terms, rates, strict=True)
            ]
            found = errors_at(
                made[0], made[1:split], made[split:], parts.is_rough, self.duration, jnp
            )
            return found.panels(self.dt, self.tolerance, jnp)

        if not varies_in_time(terms):
            return needed(0.5)
        shares = constant(np.linspace(0, 1, 2 * self.fewest + 1))
        return jnp.maximum(jax.lax.map(needed, shares).max(), self.fewest)
