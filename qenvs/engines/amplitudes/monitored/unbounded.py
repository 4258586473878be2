"""Simpson's rule with panels that are counted at each step, for operators without a bound."""

from dataclasses import replace

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.physics import Dissipator
from qenvs.engines.amplitudes.method import Watched
from qenvs.engines.amplitudes.monitored.ensemble import Ensemble, StepInputs
from qenvs.engines.amplitudes.monitored.estimate import errors_at
from qenvs.engines.amplitudes.monitored.split_model import SplitModel, varies_in_time
from qenvs.engines.amplitudes.monitored.splitting import Splitting
from qenvs.engines.amplitudes.stepping.choice import choose
from qenvs.expressions.deferred import TIME, Symbol, substituted, symbol
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import constant
from qenvs.support import limits

_START, _LENGTH = Symbol("clock", "the last node"), Symbol("clock", "the time between nodes")


class Unbounded(Splitting):
    """`fewest` panels follow whatever varies with t."""

    placement = "at nodes of Simpson's rule that are counted as it runs"
    shares_nodes = False

    def __init__(self, model: SplitModel, tolerance: float, fewest: int) -> None:
        dt, horizon = model.equation.dt, model.equation.horizon
        what = "A monitored model with a coefficient or an operator without a bound has {} states"
        limits.refuse_above(model.frame.side, limits.DENSE_DIMENSION, what)
        length = symbol(_LENGTH)
        clock = {TIME: symbol(_START) + length * symbol(TIME)}
        stretched = replace(
            model.unseen,
            hamiltonian=model.unseen.whole_hamiltonian.substituted(clock) * length,
            dissipators=[
                Dissipator(operator.substituted(clock), substituted(rate, clock) * length)
                for operator, rate in model.unseen.jumps
            ],
        )
        ranges = {**model.ranges, TIME: (0.0, 1.0), _START: (0.0, dt * horizon)}
        ranges[_LENGTH] = (0.0, dt / (2 * fewest))
        unseen = replace(
            model.equation, physics=stretched, dt=1.0, horizon=1, ranges=ranges, claims=()
        )
        super().__init__(model, dt, choose(unseen)[0] if model.has_unseen else None)
        self.tolerance, self.fewest = tolerance, fewest

    def evolved(
        self, x: Array, ensemble: Ensemble, count: Array | int, index: Array | int
    ) -> Array:
        def stretched(inputs: StepInputs) -> StepInputs:
            length = self.dt / constant(count)
            start = (
                constant(inputs.step) * self.dt + constant(jnp.minimum(index, count - 1)) * length
            )
            bindings = {**inputs.bindings, _START: start, _LENGTH: length}
            return inputs._replace(bindings=bindings, step=jnp.zeros((), int))

        return super().evolved(x, ensemble.changed(stretched), 1, 0)

    def cross(self, x: Array, ensemble: Ensemble) -> Watched:
        (needed,) = ensemble.map(lambda inputs: self._panels(jax.lax.stop_gradient(inputs)))
        message = f"A monitored step needs over {limits.MONITOR_PANELS:,} panels. Shorten dt."
        x = eqx.error_if(x, needed > limits.MONITOR_PANELS, message)
        panels = jnp.where(needed <= limits.MONITOR_PANELS, needed, 1).astype(int)
        most = eqxi.unvmap_max(panels)

        def visit(carry: tuple[Array, Watched]) -> tuple[Array, Watched]:
            index, so_far = carry
            made = self.node(so_far, ensemble, index, 2 * panels)
            is_due = index <= 2 * panels
            return index + 1, jax.tree.map(lambda a, b: jnp.where(is_due, a, b), made, so_far)

        # This loop, unlike JAX's own, has derivatives in both directions.
        return eqxi.while_loop(
            lambda carry: carry[0] <= 2 * most,
            visit,
            (jnp.zeros((), int), self.model.unread(x)),
            max_steps=2 * limits.MONITOR_PANELS + 1,
            kind="bounded",
            base=35,
        )[1]

    def _panels(self, inputs: StepInputs) -> Array:
        model = self.model
        terms = [*model.unseen_terms, *model.watched_terms]

        def needed(share: Array | float) -> Array:
            now = self.at(inputs, share).bindings
            rates = numbers([rate for _, rate in terms], now)
            made = [
                jnp.sqrt(abs(r)) * op.dense(now) for (op, _), r in zip(terms, rates, strict=True)
            ]
            return jnp.asarray(errors_at(model, made, jnp).panels(self.dt, self.tolerance, jnp))

        if not varies_in_time(terms):
            return jnp.maximum(needed(0.5), self.fewest)
        shares = constant(np.linspace(0, 1, 2 * self.fewest + 1))
        return jnp.maximum(jax.lax.map(needed, shares).max(), self.fewest)
