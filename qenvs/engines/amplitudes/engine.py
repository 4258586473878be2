"""The engine of amplitudes: kets, density matrices and their maps, as real arrays."""

import math
from collections.abc import Mapping, Sequence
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
    Evolved,
    Evolver,
    Measure,
    Operation,
    Reading,
    Readings,
    Sector,
    StagewiseEngine,
)
from qenvs.expressions.deferred import Symbol
from qenvs.expressions.evaluation import Bindings
from qenvs.expressions.intervals import Ranges
from qenvs.numerics.double import in_double
from qenvs.numerics.kernels import real_dtype
from qenvs.operators.scalars import Operand
from qenvs.operators.scaling import Scales
from qenvs.operators.sites import Sites
from qenvs.operators.tensor import Tensor

if TYPE_CHECKING:
    from dynamiqs.method import Method


class Amplitudes(StagewiseEngine[Array]):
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

    def prepare(self, bindings: Bindings, key: Array) -> Evolved[Array]:
        if self.is_map:
            return Evolved(jnp.eye(self.layout.size, self.layout.columns, dtype=real_dtype()))
        return Evolved(self.layout.stored(self.physics.start, bindings))

    def evolver(
        self, physics: Physics, dt: float, horizon: int, ranges: Ranges, claims: Sequence[Claim]
    ) -> Evolver[Array]:
        lifted = Lifted(physics)
        plan = self._plan(lifted.physics, dt, horizon, {**ranges, **lifted.ranges}, claims)
        self.plans.append(plan)

        def evolve(x: Array, bindings: Bindings, step: Array, key: Array) -> Evolved[Array]:
            known = lifted.bound(bindings)
            if not plan.coefficients:  # the other methods take symbols alone
                known = {name: value for name, value in known.items() if isinstance(name, Symbol)}
            if physics.monitors:
                return Evolved(*plan.watch(x, known, step, key))
            return Evolved(plan.advance(x, known, step))

        return Evolver(lambda: [*lifted.matrices, *plan.coefficients], evolve)

    def _plan(
        self, physics: Physics, dt: float, horizon: int, ranges: Ranges, claims: Sequence[Claim]
    ) -> Plan:
        return Plan(
            physics,
            dt=dt,
            horizon=horizon,
            ranges=ranges,
            is_map=self.is_map,
            solver=self.solver,
            claims=claims,
            layout=self.layout,
            tolerance=self.tolerance,
        )

    def operation(self, stages: Sequence[Scheduled]) -> Operation[Array]:
        apply = in_a_row(stages, self.layouts)
        return lambda x, bindings, key: Evolved(apply(x, bindings))

    def measurement(self, stage: Scheduled) -> Measure[Array]:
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

    def outputs(self, inputs: Sequence[Tensor]) -> Reading[Array]:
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

    def warn_of_float32(self, task: Task, scales: Scales, outputs: Mapping[str, Operand]) -> bool:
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
        stored, whole = layout.stored_numbers, 2 * math.prod(layout.shape)
        methods = dict.fromkeys(plan.describe().partition("; ")[2] for plan in self.plans)
        return {
            "engine": f"{self._kind()}; {stored} real numbers for the {layout.form}'s {whole}",
            "propagator": "; then ".join(methods) or "no method, since nothing evolves",
        }

    def _kind(self) -> str:
        if isinstance(self.layout, Kets):
            cause = "only the start is mixed" if self.physics.is_open else "the state stays pure"
            return f"kets, since {cause}"
        cause = "a dissipator goes unseen" if self.physics.jumps else "the start is mixed"
        cause = "a stage loses information" if self.physics.loses_information else cause
        return f"density matrices, since {cause}"
