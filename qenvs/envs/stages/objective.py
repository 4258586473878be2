"""What a step achieved: `info`, the reward, and whether the episode ends."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from qenvs.definition.targets import BatteryTarget, GateTarget, StateTarget
from qenvs.definition.task import Task
from qenvs.engines.amplitudes.plan import Plan
from qenvs.envs import objectives
from qenvs.envs.gate_objective import gate_objective
from qenvs.envs.stages.base import Flow, Stage
from qenvs.expressions.deferred import Symbol, symbols_of
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import numbers
from qenvs.operators.scaling import Scales


class Objective(Stage):
    """Carries the score, the value whose gain is rewarded. `Episode` explains the two tasks."""

    carry_name = "score"

    def __init__(self, task: Task, drawn: Task, plan: Plan, scales: Scales) -> None:
        self.horizon, self.drawn, self.plan, self.scales = task.horizon, drawn, plan, scales
        target, space, layout = task.target, task.model.space, plan.layout
        self._observables = {
            name: objectives.expectation(scales.rescaled(space.operator(operator)), layout)
            for name, operator in drawn.reported_observables.items()
        }
        self.of_target: objectives.Objective
        if isinstance(target, GateTarget):
            self.of_target = gate_objective(target, space, layout)
        elif isinstance(target, BatteryTarget):
            assert isinstance(drawn.target, BatteryTarget)
            self.of_target = objectives.battery_objective(drawn.target, space, layout, scales)
        elif isinstance(target, StateTarget):
            self.of_target = objectives.state_objective(target, space, layout)
        else:
            self.of_target = lambda x, bindings: {}
        read = sorted(symbols_of(*drawn.quantities.values()))
        self._reduced = {
            key: objectives.of_reduced_state(key, layout) for key in read if key.role == "reduced"
        }
        reward = drawn.reward
        paid = symbols_of(reward.gain, reward.step, reward.final, drawn.stop_when)
        self.looks_back = any(key.role == "before" for key in paid)

    def start(self, flow: Flow) -> tuple[Flow, Array]:
        info, bindings = self.read(flow.x, flow.bindings, flow.judged)
        (score,) = self.numbers([self.drawn.reward.gain], bindings)
        return flow.bound(bindings, info=flow.info | info), score

    def advance(self, flow: Flow, carry: Array) -> tuple[Flow, Array]:
        info, bindings = self.read(flow.x, flow.bindings, flow.judged)
        (stop,) = self.numbers([self.drawn.stop_when], bindings)
        done = flow.done | (flow.steps_taken >= self.horizon) | (stop != 0)
        score, reward = self.paid(bindings, carry, flow.running, done)
        return flow.bound(bindings, info=flow.info | info, reward=reward, done=done), score

    def read(
        self, x: Array, bindings: dict[Symbol, Array], judged: Array | None = None
    ) -> tuple[dict[str, Array], dict[Symbol, Array]]:
        """`info`, and `bindings` with its entries added."""
        evolved = self.evolved(x, bindings)
        info = {name: read(evolved, bindings) for name, read in self._observables.items()}
        info |= self.of_target(x if judged is None else judged, bindings)
        bindings = bindings | {Symbol("measured", name): value for name, value in info.items()}
        bindings |= {key: read(evolved) for key, read in self._reduced.items()}
        for name, value in self.drawn.quantities.items():
            info[name] = bindings[Symbol("measured", name)] = self.numbers([value], bindings)[0]
        return info, bindings

    def paid(
        self, bindings: Bindings, score_before: Array, running: Array, done: Array
    ) -> tuple[Array, Array]:
        """The next score, and the reward."""
        reward = self.drawn.reward
        score, each_step, final = self.numbers([reward.gain, reward.step, reward.final], bindings)
        total = score - score_before + each_step + jnp.where(done, final, 0)
        return score, jnp.where(running, total, 0)

    def numbers(self, values: list[Any], bindings: Bindings) -> list[Array]:
        """The real values of the task's expressions."""
        return numbers([self.scales.rescaled(value) for value in values], bindings)

    def evolved(self, x: Array, bindings: Bindings) -> Array:
        """The stored state; for a gate, the map applied to the initial state."""
        if not self.plan.is_map:
            return x
        return self.plan.layout.compose(x, self.plan.stored(self.plan.physics.start, bindings))
