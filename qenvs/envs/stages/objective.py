"""What a step achieved: `info`, the reward, and whether the episode ends."""

from typing import Any

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import Array

from qenvs.definition.targets import BatteryTarget, GateTarget, StateTarget
from qenvs.definition.task import Task
from qenvs.engines.base import Engine, Readings, State
from qenvs.envs.quantities import of_battery, of_reduced_state
from qenvs.envs.stages.base import Flow, Stage
from qenvs.expressions.deferred import Symbol, symbols_of
from qenvs.expressions.evaluation import Bindings
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import constant
from qenvs.operators.scaling import Scales

_COSTLY_FROM = 16_384  # numbers in a state


class Objective(Stage):
    """Carries the score, the value whose gain is rewarded. `Episode` explains the two tasks."""

    carry_name = "score"

    def __init__(self, task: Task, drawn: Task, engine: Engine[State], scales: Scales) -> None:
        self.horizon, self.drawn, self.scales = task.horizon, drawn, scales
        space, start = task.model.space, scales.rescaled(drawn.physics.start)
        self.reported = drawn.info_names
        self._output = engine.outputs([start]) if engine.is_map else None
        operators = {n: space.local_operator(o) for n, o in drawn.reported_observables.items()}
        self._names = list(operators)
        self._observables = engine.expectations([*map(scales.rescaled, operators.values())])
        self.of_target: Readings[State] = lambda x, bindings: {}
        if isinstance(drawn.target, BatteryTarget):
            self.of_target = of_battery(drawn.target, space, engine, scales)
        elif isinstance(task.target, StateTarget | GateTarget):
            self.of_target = engine.fidelity(task.target)
        read = sorted(symbols_of(*drawn.quantities.values()))
        self._reduced = {
            key: of_reduced_state(key, space, engine) for key in read if key.role == "reduced"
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
        score, reward = self.paid(bindings, carry, flow.running, done, self._final(flow, done))
        return flow.bound(bindings, info=flow.info | info, reward=reward, done=done), score

    def _final(self, flow: Flow, done: Array) -> Array | None:
        """For a large state, the final reward. It is read only when an episode of a batch ends."""
        size = sum(part.size for part in jax.tree.leaves(flow.x))
        if size < _COSTLY_FROM or not symbols_of(self.drawn.reward.final):
            return None

        def read() -> Array:
            bindings = self.read(flow.x, flow.bindings, flow.judged)[1]
            return self.numbers([self.drawn.reward.final], bindings)[0]

        return jax.lax.cond(eqxi.unvmap_any(done), read, lambda: constant(0))

    def read(
        self, x: State, bindings: dict[Symbol, Array], judged: State | None = None
    ) -> tuple[dict[str, Array], dict[Symbol, Array]]:
        """`info`, and `bindings` with its entries added."""
        evolved = self.evolved(x, bindings)
        info = dict(zip(self._names, self._observables(evolved, bindings), strict=True))
        info |= self.of_target(x if judged is None else judged, bindings)
        bindings = bindings | {Symbol("measured", name): value for name, value in info.items()}
        bindings |= {key: read(evolved) for key, read in self._reduced.items()}
        for name, value in self.drawn.quantities.items():
            info[name] = bindings[Symbol("measured", name)] = self.numbers([value], bindings)[0]
        return {name: info[name] for name in self.reported}, bindings

    def paid(
        self,
        bindings: Bindings,
        score_before: Array,
        running: Array,
        done: Array,
        final: Array | None = None,
    ) -> tuple[Array, Array]:
        """The next score, and the reward."""
        reward = self.drawn.reward
        score, each_step, at_end = self.numbers([reward.gain, reward.step, reward.final], bindings)
        total = (
            score
            - score_before
            + each_step
            + jnp.where(done, at_end if final is None else final, 0)
        )
        return score, jnp.where(running, total, 0)

    def numbers(self, values: list[Any], bindings: Bindings) -> list[Array]:
        """The real values of the task's expressions."""
        return numbers([self.scales.rescaled(value) for value in values], bindings)

    def evolved(self, x: State, bindings: Bindings) -> State:
        """The stored state; for a gate, the map applied to the initial state."""
        if self._output is None:
            return x
        return jax.tree.map(lambda stacked: stacked[0], self._output(x, bindings))


class Lookback(Stage):
    """Binds the entries of `info` before a step. It reads them again, so it carries nothing."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def advance(self, flow: Flow, carry: None) -> tuple[Flow, None]:
        info = self.objective.read(flow.x, flow.bindings)[0]
        return flow.bound({Symbol("before", name): value for name, value in info.items()}), None
