"""The engine of sampled trajectories: a ket, with a hidden draw wherever it would become mixed."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from qenvs.definition.claims import Claim
from qenvs.definition.physics import MonitoredDissipator, Physics
from qenvs.definition.schedule import Scheduled
from qenvs.definition.stages import GateStage
from qenvs.engines.amplitudes.engine import Amplitudes
from qenvs.engines.amplitudes.jumps import Jumps
from qenvs.engines.amplitudes.lifting import Lifted
from qenvs.engines.base import Branches, Evolved, Evolver, Measure, Operation
from qenvs.expressions.deferred import Deferred
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.intervals import Ranges
from qenvs.numerics.backend import dense, numbers
from qenvs.numerics.kernels import LinearMap, constant, dot, to_stacked
from qenvs.numerics.sampling import categorical
from qenvs.numerics.threefry import fold_in, for_drawing
from qenvs.operators import matrices
from qenvs.operators.spectra import factor
from qenvs.operators.tensor import Sparse


class SampledKets(Amplitudes):
    """The mean over its hidden draws is the density matrix. Each draw adds to the score."""

    hides_draws = True

    def prepare(self, bindings: Bindings, key: Array) -> Evolved[Array]:
        start, states = self.physics.start, self.layout.states
        if start.kind == "ket":
            return super().prepare(bindings, key)
        mixture: Callable[[Array], Array]
        if start.is_constant:  # the columns of a root stay sparse, since there may be very many
            root = Sparse(factor(start.matrix, start.rounding)[states])
            chances = constant(abs(root).power(2).sum(axis=0))
            mixture = LinearMap(sparse.vstack([root.real, root.imag]))
        else:
            columns = to_stacked(dense(matrices.sqrt(start), bindings)[states.copy()])
            chances, mixture = (columns**2).sum(axis=0), functools.partial(dot, columns)
        picked, chance = _picked(chances, key)
        return Evolved(mixture(picked[:, None]) / jnp.sqrt(chance), {}, jnp.log(chance))

    def evolver(
        self, physics: Physics, dt: float, horizon: int, ranges: Ranges, claims: Sequence[Claim]
    ) -> Evolver[Array]:
        if physics.monitors or not physics.jumps:
            return super().evolver(_all_watched(physics), dt, horizon, ranges, claims)
        lifted = Lifted(physics)
        ranges = {**ranges, **lifted.ranges}
        jumps = Jumps(lifted.physics, dt, horizon, ranges, claims, self.layout, self._plan)
        self.plans.append(jumps.plan)
        return Evolver(list, lambda x, known, *rest: jumps(x, lifted.bound(known), *rest))

    def operation(self, stages: Sequence[Scheduled]) -> Operation[Array]:
        parts: list[Operation[Array]] = []
        for are_gates, group in itertools.groupby(stages, lambda s: isinstance(s.stage, GateStage)):
            row = list(group)
            parts += [super().operation(row)] if are_gates else map(self._channel, row)

        def apply(x: Array, bindings: Bindings, key: Array) -> Evolved[Array]:
            total: Array | float = 0.0
            for number, part in enumerate(parts):
                x, _, score = part(x, bindings, fold_in(key, number))
                total += score
            return Evolved(x, {}, total)

        return apply

    def measurement(self, stage: Scheduled) -> Measure[Array]:
        measure = super().measurement(stage)

        def misread(x: Array, bindings: Bindings, key: Array) -> Branches[Array]:
            branches = measure(x, bindings, key)
            return branches._replace(conditioned=functools.partial(_one_branch, branches, key))

        return measure if stage.confusion is None else misread

    def _channel(self, listed: Scheduled) -> Operation[Array]:
        """A measurement whose report says nothing."""
        measure = super().measurement(listed)

        def apply(x: Array, bindings: Bindings, key: Array) -> Evolved[Array]:
            branches, (is_due,) = measure(x, bindings, key), numbers([listed.when], bindings)
            return _one_branch(branches, key, jnp.ones_like(branches.chances), is_due)

        return apply

    def _kind(self) -> str:
        return "sampled kets, since `trajectories` asks for them"


def _one_branch(
    branches: Branches[Array], key: Array, weights: Array, chance: Array
) -> Evolved[Array]:
    """Draw the true outcome behind a report, whose `chance` is 0 if nothing is to happen."""
    picked, joint = _picked(weights * branches.chances, key)
    own = jnp.where(chance == 0, 0, dot(picked, branches.chances))
    posterior = jnp.where(chance == 0, 1, joint) / jnp.where(chance == 0, 1, chance)
    return Evolved(branches.conditioned(picked, own).x, {}, jnp.log(posterior))


def _picked(weights: Array, key: Array) -> tuple[Array, Array]:
    """An indicator of the entry that is drawn, and its weight."""
    picked = constant(np.arange(len(weights)) == categorical(weights, for_drawing(key)))
    return picked, dot(picked, weights)


def _all_watched(physics: Physics) -> Physics:
    """With perfect monitors, and a hidden counter for all that they miss."""
    watched = []
    for number, entry in enumerate(physics.dissipators):
        operator, missed = entry.operator, entry.rate
        if isinstance(entry, MonitoredDissipator):
            watched.append(replace(entry, rate=entry.efficiency * entry.rate, efficiency=1))
            missed = (1 - entry.efficiency) * entry.rate
        if isinstance(missed, Deferred) or missed != 0:
            name = f"hidden counter {number}"
            watched.append(
                MonitoredDissipator(operator=operator, rate=missed, monitor="counting", name=name)
            )
    return replace(physics, dissipators=watched)
