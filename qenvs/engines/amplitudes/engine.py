"""The engine of amplitudes: kets, density matrices and their maps, as real arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs.definition.claims import Claim
from qenvs.definition.physics import Physics
from qenvs.definition.schedule import Scheduled
from qenvs.definition.targets import GateTarget, StateTarget
from qenvs.definition.task import Task
from qenvs.engines.amplitudes import precision, readings
from qenvs.engines.amplitudes.gate_fidelity import gate_fidelity
from qenvs.engines.amplitudes.kets import Kets
from qenvs.engines.amplitudes.layout import Layout, Readout
from qenvs.engines.amplitudes.lifting import Lifted
from qenvs.engines.amplitudes.measuring import branches
from qenvs.engines.amplitudes.narrowing import Layouts
from qenvs.engines.amplitudes.operations import in_a_row
from qenvs.engines.amplitudes.plan import Plan
from qenvs.engines.amplitudes.sectors import sectors_of
from qenvs.engines.base import (
    Born,
    Branches,
    Engine,
    Evolved,
    Evolver,
    Operation,
    Reading,
    Readings,
    Sector,
)
from qenvs.expressions.deferred import Deferred, Symbol
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.intervals import Ranges
from qenvs.numerics.double import in_double
from qenvs.numerics.kernels import constant, real_dtype
from qenvs.operators.scaling import Scales
from qenvs.operators.sites import Sites
from qenvs.operators.tensor import Tensor

if TYPE_CHECKING:
    from dynamiqs.method import Method


class Amplitudes(Engine[Array]):
    """`layout` holds all that a step of `stages` can reach. Between steps less may be stored."""

    def __init__(
        self,
        physics: Physics,
        stages: Sequence[Scheduled],
        layout: Layout,
        solver: "Method | None",
        tolerance: float | None,
    ) -> None:
        self.physics, self.stages, self.solver, self.tolerance = physics, stages, solver, tolerance
        self.layouts = Layouts(layout, physics, stages, may_narrow=solver is None)
        self.storage = self.layout = self.layouts.narrow
        self.plans: list[Plan] = []  # one for each evolution

    def prepare(self, bindings: Bindings) -> Array:
        if self.is_map:
            return jnp.eye(self.layout.size, self.layout.columns, dtype=real_dtype())
        return self.layout.stored(self.physics.start, bindings)

    def evolver(
        self, physics: Physics, dt: float, horizon: int, ranges: Ranges, claims: Sequence[Claim]
    ) -> Evolver[Array]:
        lifted = Lifted(physics)
        plan = Plan(
            lifted.physics,
            dt=dt,
            horizon=horizon,
            ranges={**ranges, **lifted.ranges},
            is_map=self.is_map,
            solver=self.solver,
            claims=claims,
            layout=self.layout,
            tolerance=self.tolerance,
        )
        self.plans.append(plan)
        return _Propagator(lifted, plan)

    def operation(self, stages: Sequence[Scheduled]) -> Operation[Array]:
        return in_a_row(stages, self.layouts)

    def measurement(self, stage: Scheduled) -> Callable[[Array, Bindings], Branches[Array]]:
        return branches(stage, *self.layouts.around([stage]))

    def expectation(self, operator: Tensor) -> Reading[Array]:
        return readings.expectation(operator.on(self.layout.sites), self.layout)

    def probabilities(self, vectors: Tensor, outcomes: np.ndarray) -> Born[Array]:
        possible, read = readings.probabilities(vectors, outcomes, self.layout)
        return Born(possible, read, self.layout.resolved(read))

    def fidelity(self, target: StateTarget | GateTarget) -> Readings[Array]:
        if isinstance(target, GateTarget):
            return gate_fidelity(target, self.physics.space, self.layout)
        read = readings.state_fidelity(target.placed(self.physics.space), self.layout)
        return lambda x, bindings: {"fidelity": read(x, bindings)}

    def purity(self, kept: Sites) -> Readout:
        return self.layout.purity if kept == self.layout.sites else self.layout.reduced_purity(kept)

    def spectrum(self, kept: Sites) -> Readout:
        return self.layout.spectrum(kept)

    def outputs(self, inputs: Sequence[Tensor]) -> Operation[Array]:
        def apply(x: Array, bindings: Bindings) -> Array:
            stored = [self.layout.stored(state, bindings) for state in inputs]
            width = max(each.shape[1] for each in stored)  # a mixed input may be several kets
            padded = [jnp.pad(each, ((0, 0), (0, width - each.shape[1]))) for each in stored]
            return jax.vmap(self.layout.compose, (None, 0))(x, jnp.stack(padded))

        return apply

    def sectors(self, target: GateTarget) -> list[Sector[Array]]:
        return [
            Sector(Amplitudes(self.physics, self.stages, own, self.solver, self.tolerance), *maps)
            for own, *maps in sectors_of(target, self.physics, self.layout)
        ]

    def precisely(self, read: Readout) -> Readout:
        # A ket's rounding enters its probabilities squared, and a density matrix's in full.
        return in_double(read) if isinstance(self.layout, Kets) else read

    def warn_of_float32(self, task: Task, scales: Scales, outputs: Mapping[str, object]) -> bool:
        still = replace(self.physics, hamiltonian=0, dissipators=())
        plans = self.plans or [Plan(still, dt=1, horizon=1, ranges={}, layout=self.layout)]
        losses = precision.losses(task, plans, scales, outputs)
        if message := precision.complaint(losses, precision.threshold(plans)):
            precision.warn(message)
        return message is not None

    @property
    def cost(self) -> float:
        costs = [plan.method().cost for plan in self.plans]
        return sum(costs) if all(costs) else 0

    def describe(self) -> dict[str, str]:
        layout = self.layout
        kind = "kets" if isinstance(layout, Kets) else "a density matrix"
        stored, whole = layout.stored_numbers, 2 * math.prod(layout.shape)
        methods = dict.fromkeys(plan.describe().partition("; ")[2] for plan in self.plans)
        return {
            "engine": f"amplitudes of {kind}, since {self._reason()}; "
            f"{stored} real numbers for the {layout.form}'s {whole}",
            "propagator": "; then ".join(methods) or "no method, since nothing evolves",
        }

    def _reason(self) -> str:
        if not self.physics.is_open:
            return "the state stays pure"
        if isinstance(self.layout, Kets):
            return "only the start is mixed"
        if self.physics.loses_information:
            return "a channel, a reset or a misreading loses information"
        return "a dissipator goes unseen" if self.physics.jumps else "the start is mixed"


class _Propagator(Evolver[Array]):
    def __init__(self, lifted: Lifted, plan: Plan) -> None:
        self.lifted, self.plan = lifted, plan

    @property
    def inputs(self) -> list[Deferred]:
        return [*self.lifted.matrices, *self.plan.coefficients]

    def __call__(self, x: Array, bindings: Bindings, step: Array, key: Array) -> Evolved[Array]:
        bindings = self.lifted.bound(bindings)
        if not self.plan.coefficients:  # the other methods take symbols alone
            bindings = {name: value for name, value in bindings.items() if isinstance(name, Symbol)}
        if self.plan.physics.monitors:
            return Evolved(*self.plan.watch(x, bindings, step, key))
        return Evolved(self.plan.advance(x, bindings, step), {}, constant(0))
