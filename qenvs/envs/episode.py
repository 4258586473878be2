"""The episode loop, written once for every task."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from qenvs import keys
from qenvs.algebra.deferred import TIME, Symbol
from qenvs.algebra.evaluation import Bindings
from qenvs.definition.bound import BoundDefinition
from qenvs.definition.claims import holds
from qenvs.definition.draws import drawn_task
from qenvs.definition.parameters import real_number
from qenvs.definition.rules import task_faults
from qenvs.definition.targets import BatteryTarget, GateTarget
from qenvs.definition.task import Channel, Reward, Task
from qenvs.distributions import Distribution
from qenvs.envs import objectives
from qenvs.envs.base import EnvState, Packed, TimeStep
from qenvs.envs.gate_objective import gate_objective
from qenvs.envs.rescaling import rescaled_physics, scales_of
from qenvs.models.base import Model
from qenvs.numerics.backend import numbers
from qenvs.numerics.kernels import clip, constant, real_dtype
from qenvs.solver import precision
from qenvs.solver.plan import Plan

_warned: weakref.WeakSet[BoundDefinition] = weakref.WeakSet()  # adding draws plans a recipe again


class EpisodeState(EnvState):
    done: Array
    score: Array  # the value whose gain is rewarded
    applied: Array  # the controls of the last step
    offsets: dict[str, Array]  # of the drawn parameters

    def __init__(self, stored: Packed, t: Array, step: Array, key: Array, **rest: Any) -> None:
        super().__init__(stored, t, step, key)
        self.done, self.score = rest["done"], rest["score"]
        self.applied, self.offsets = rest["applied"], rest["offsets"]


class Episode:
    """A task, planned. It holds only NumPy constants, so one serves both precisions.

    `task` is nominal, and gives the timing, the limits and a target state or gate. `drawn` is
    the same task with the parameters in `draws` deferred, and gives everything physical.
    """

    def __init__(
        self,
        recipe: BoundDefinition[Task],
        model: Model,
        reward: str | None = None,
        method: Any = None,
        draws: Mapping[str, Distribution] | None = None,
    ) -> None:
        self.recipe, self.model, self.reward, self.method = recipe, model, reward, method
        self.draws = dict(draws or {})
        self.task = self.drawn = self._rewarded(recipe.built)
        faults = task_faults(self.task)
        faults.raise_if_any()
        reach = self._reach_of_draws()
        ranges = self.task.ranges | {Symbol("parameter", name): reach[name] for name in reach}
        claims = faults.undecided + [holds(*each) for each in recipe.parameters.pending]
        if self.draws:
            drawn, claims = drawn_task(recipe, reach)
            self.drawn = self._rewarded(drawn)
        self.scales, self._outputs = scales_of(self.drawn, ranges)
        self.plan = Plan(
            rescaled_physics(self.drawn.physics, self.scales),
            dt=self.task.dt,
            horizon=self.task.horizon,
            ranges=ranges,
            is_map=isinstance(self.task.target, GateTarget),
            solver=method,
            claims=[claim.rewritten(self.scales.rescaled) for claim in claims],
        )
        self.layout, space, rescaled = self.plan.layout, self.task.model.space, self.scales.rescaled
        self._observables = {
            name: objectives.expectation(rescaled(space.operator(operator)), self.layout)
            for name, operator in self.drawn.reported_observables.items()
        }
        self.objective = self._objective()
        self.filtered = [k for k, c in enumerate(self.task.channels) if c.lowpass is not None]
        self.reset, self.step = _compiled(self._reset), _compiled(self._step)
        self.info = _compiled(self._info)
        self._warn_of_float32()

    def __reduce__(self) -> tuple[Any, ...]:
        return Episode, (self.recipe, self.model, self.reward, self.method, self.draws)

    def __repr__(self) -> str:
        return repr(self.recipe)

    def bindings(self, state: EpisodeState) -> dict[Symbol, Array]:
        """The time, and this episode's parameters."""
        return self._parameters(state.offsets) | {TIME: state.t}

    def controls(self, applied: Array, role: Any = "control") -> dict[Symbol, Array]:
        return {Symbol(role, name): applied[k] for k, name in enumerate(self.task.model.controls)}

    def numbers(self, values: list[Any], bindings: Bindings) -> list[Array]:
        """The real values of the task's expressions."""
        return numbers([self.scales.rescaled(value) for value in values], bindings)

    def applied(self, action: Array, before: Array) -> Array:
        pairs = enumerate(self.task.channels)
        return jnp.stack([_amplitude(c, action[k], before[k], self.task.dt) for k, c in pairs])

    def evolved(self, x: Array, bindings: Bindings) -> Array:
        """The stored state; for a gate, the map applied to the initial state."""
        if not self.plan.is_map:
            return x
        return self.layout.compose(x, self.plan.stored(self.plan.physics.start, bindings))

    def score(self, state: EpisodeState, measured: dict[Symbol, Array]) -> Array:
        """The value whose gain is rewarded, if the quantities were `measured`."""
        return self.numbers([self.drawn.reward.gain], self.bindings(state) | measured)[0]

    def pay(
        self, before: EpisodeState, after: EpisodeState, score: Array, measured: dict[Symbol, Array]
    ) -> tuple[Array, Array]:
        """The next score and the reward of a step, if the quantities were `measured`."""
        controls = self.controls(after.applied) | self.controls(before.applied, "previous")
        bindings = self.bindings(after) | controls | measured
        return self._paid(bindings, score, ~before.done, after.done)

    def _reset(self, key: Array) -> tuple[EpisodeState, TimeStep]:
        self._warn_of_float32()
        offsets = {name: d.sample(keys.parameter_key(key, name)) for name, d in self.draws.items()}
        zero, no = constant(0), jnp.asarray(False)
        bindings = self._parameters(offsets) | {TIME: zero}
        x = self.plan.initial(bindings)
        info, bindings = self._read(x, bindings)
        (score,) = self.numbers([self.drawn.reward.gain], bindings)
        applied = constant(np.zeros(len(self.task.channels)))
        rest = {"done": no, "score": score, "applied": applied, "offsets": offsets}
        state = EpisodeState(Packed(x, self.layout), zero, jnp.zeros((), int), key, **rest)
        return state, TimeStep(self._observe(state), zero, no, info)

    def _step(self, state: EpisodeState, action: Array) -> tuple[EpisodeState, TimeStep]:
        task, running = self.drawn, ~state.done
        applied = jnp.where(running, self.applied(action, state.applied), state.applied)
        bindings = self.bindings(state) | self.controls(applied)
        moved = self.plan.advance(state.stored.values, bindings, state.step)
        x, step = jnp.where(running, moved, state.stored.values), state.step + running.astype(int)
        t = constant(step) * self.task.dt
        after = self.controls(state.applied, "previous") | {TIME: t}
        info, bindings = self._read(x, bindings | after)
        (stop,) = self.numbers([task.stop_when], bindings)
        done = state.done | (step >= self.task.horizon) | (stop != 0)
        score, reward = self._paid(bindings, state.score, running, done)
        rest = {"done": done, "score": score, "applied": applied, "offsets": state.offsets}
        state = EpisodeState(Packed(x, self.layout), t, step, state.key, **rest)
        return state, TimeStep(self._observe(state), reward, done, info)

    def _paid(
        self, bindings: Bindings, score_before: Array, running: Array, done: Array
    ) -> tuple[Array, Array]:
        reward = self.drawn.reward
        score, each_step, final = self.numbers([reward.gain, reward.step, reward.final], bindings)
        total = score - score_before + each_step + jnp.where(done, final, 0)
        return score, jnp.where(running, total, 0)

    def _info(self, state: EpisodeState) -> dict[str, Array]:
        return self._read(state.stored.values, self.bindings(state))[0]

    def _read(
        self, x: Array, bindings: dict[Symbol, Array]
    ) -> tuple[dict[str, Array], dict[Symbol, Array]]:
        """`info`, and `bindings` with its entries added."""
        evolved = self.evolved(x, bindings)
        info = {name: read(evolved, bindings) for name, read in self._observables.items()}
        info |= self.objective(x, bindings)
        bindings = bindings | {Symbol("measured", name): value for name, value in info.items()}
        for name, value in self.drawn.quantities.items():
            info[name] = bindings[Symbol("measured", name)] = self.numbers([value], bindings)[0]
        return info, bindings

    def _observe(self, state: EpisodeState) -> Array:
        elapsed = constant(state.step)[None] / self.task.horizon
        flat = self.layout.flat(state.stored.values)
        return jnp.concatenate([flat, elapsed, *(state.applied[k, None] for k in self.filtered)])

    def _parameters(self, offsets: Mapping[str, Array]) -> dict[Symbol, Array]:
        nominal = self.model.parameter_values()
        return {Symbol("parameter", n): nominal[n] + offsets[n] for n in self.draws}

    def _warn_of_float32(self) -> None:
        if real_dtype() == np.float32 and self.recipe not in _warned:
            losses = precision.losses(self.task, self.plan, self.scales, self._outputs)
            if message := precision.complaint(losses):
                precision.warn(message)
                _warned.add(self.recipe)

    def _rewarded(self, task: Task) -> Task:
        if self.reward is None:
            return task
        return dataclasses.replace(task, reward=Reward.gain_of(self.reward))

    def _objective(self) -> objectives.Objective:
        target, space = self.task.target, self.task.model.space
        if isinstance(target, GateTarget):
            return gate_objective(target, space, self.layout)
        if isinstance(target, BatteryTarget):
            assert isinstance(self.drawn.target, BatteryTarget)
            return objectives.battery_objective(self.drawn.target, space, self.layout, self.scales)
        return objectives.state_objective(target, space, self.layout)

    def _reach_of_draws(self) -> dict[str, tuple[float, float]]:
        """Where each drawn parameter can land."""
        self.model.refuse_unknown_parameters(*self.draws)
        ends = {}
        for name, distribution in self.draws.items():
            nominal = real_number(self.model.parameter_values()[name], name)
            distribution.check_support(name, nominal, self.model.parameter_specs()[name])
            ends[name] = (nominal + distribution.reach[0], nominal + distribution.reach[1])
        return ends


def _compiled(function: Callable[..., Any]) -> Any:
    """Products inside a spec's own expressions must not fall to a GPU's TF32 either."""

    @functools.wraps(function)
    def precise(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    return jax.jit(precise)


def _amplitude(channel: Channel, action: Array, before: Array, dt: float) -> Array:
    amplitude = clip(action, channel.low, channel.high)
    if channel.values is not None:
        allowed = constant(channel.values)
        nearest = allowed[jnp.argmin(abs(allowed - amplitude))]
        amplitude = jnp.where(jnp.isnan(action), jnp.nan, nearest)
    if channel.lowpass is None:
        return amplitude
    memory = float(np.exp(-dt / channel.lowpass))
    return memory * before + (1 - memory) * amplitude
